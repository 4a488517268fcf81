// Gives a step graph the values that do not depend on the ids: as weights, constants, arithmetic on the
// position, or tables with a row for each position.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "lift/fixed.h"
#include "lift/rows.h"

namespace onekernel::lift {

// The model's own tensors are read where they lie. What is computed from them is kept here.
class Weights final : public WeightSource {
 public:
  struct Entry {
    int argument = -1;
    Layout layout;              // in the argument
    std::vector<float> values;  // if there is no argument
  };

  explicit Weights(Reader reader) : reader_(std::move(reader)) {}
  void read(const std::string& name, std::int64_t first, DType dtype,
            std::span<std::byte> out) const override;

  std::map<std::string, Entry> entries;
  // Vectors that are a matrix times a vector, both of them weights. They are computed as they are read.
  struct Product {
    std::string matrix;
    std::string vector;
    std::int64_t depth = 0;
  };
  std::map<std::string, Product> products;
  std::shared_ptr<const WeightSource> others;  // for names without an entry

 private:
  [[nodiscard]] std::vector<float> multiply(const Product& product, std::int64_t first,
                                            std::int64_t count) const;
  void copy(int argument, const Layout& layout, std::int64_t first, DType dtype,
            std::span<std::byte> out) const;

  Reader reader_;
};

class Leaves {
 public:
  // For an outline, every function of the position is a table of the first few.
  Leaves(const Trace& trace, Fixed& fixed, RowWriter& writer, DType dtype, bool outline);

  // A value whose tokens are `pitch` apart in its flat index.
  Rows rows(Value value, std::int64_t pitch);
  // `part` is for position 0, and each later one is `step` further on.
  Rows rows(const Part& part, std::int64_t step);
  // A part as a matrix of `rows` rows.
  Value matrix(const Part& part, std::int64_t rows);
  // A part as `count` such matrices.
  Value matrices(const Part& part, std::int64_t count, std::int64_t rows);
  // A row for each position, from their values.
  Rows table(std::vector<float> values, std::int64_t columns, const std::string& name);

  [[nodiscard]] std::int64_t positions() const { return positions_; }
  [[nodiscard]] const std::shared_ptr<Weights>& weights() const { return weights_; }

 private:
  Rows new_rows(const Part& part, std::int64_t step);
  std::optional<Rows> arithmetic(const Part& part, std::int64_t step);
  std::optional<Rows> multiple_of_position(const Part& part, std::int64_t step);
  Rows constant(std::vector<float> values);
  Value weight(const Part& part, const Dims& dims, DType dtype);

  const Trace& trace_;
  Fixed& fixed_;
  RowWriter& writer_;
  DType dtype_;
  bool outline_;
  std::int64_t length_;
  std::int64_t positions_;
  std::shared_ptr<Weights> weights_;
  std::map<std::pair<Part, std::int64_t>, Rows> rows_;
  std::map<std::tuple<Part, Dims, DType>, Value> known_weights_;
  std::map<std::string, int> uses_of_names_;
};

}  // namespace onekernel::lift
