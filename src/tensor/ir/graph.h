// A tensor graph: one call of any function, over tensors of known sizes that lie in the caller's memory.
//
// Every node's value is rounded to its element type, so a result does not depend on what was fused.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "onekernel/graph.h"
#include "tensor/ir/function.h"

namespace onekernel::tensor {

std::int64_t product(const Dims& dims);
// Of a row-major tensor, in elements.
Dims dense_strides(const Dims& dims);

struct Type {
  Element element = Element::float32;
  Dims dims;

  [[nodiscard]] std::int64_t size() const { return product(dims); }
  [[nodiscard]] int rank() const { return static_cast<int>(dims.size()); }
  bool operator==(const Type&) const = default;
};

// One index more on an axis of a view is `step` more on the operand's `axis`. A step of 0 repeats the
// operand, and its axis means nothing.
struct Walk {
  int axis = 0;
  std::int64_t step = 0;
  bool operator==(const Walk&) const = default;
};

struct Custom;

// The primitives. Graph's methods say what each computes.
namespace prim {
struct Input {
  int argument;
};
struct Constant {
  Number value;
};
struct Iota {};
struct Apply {
  Function function;
};
struct Cast {};
struct Reshape {};
struct View {
  std::vector<Walk> walks;  // for each axis of the result; one of size 1 has step 0
  Dims origin;              // the operand's index under the result's first element
};
struct Concat {
  int axis;
};
struct Gather {};
struct Scatter {
  int axis;
  std::optional<Function> combine;
  std::optional<Value> slice;  // of the base, if the updates are known to replace exactly that
};
struct Reduce {  // over the last axis, which it removes
  Function reduction;
};
struct Matmul {};
struct Custom {
  int index;  // among the graph's, in the order of their first uses
  std::shared_ptr<const tensor::Custom> custom;
  bool operator==(const Custom&) const = default;
};
}  // namespace prim

using Primitive =
    std::variant<prim::Input, prim::Constant, prim::Iota, prim::Apply, prim::Cast, prim::Reshape, prim::View,
                 prim::Concat, prim::Gather, prim::Scatter, prim::Reduce, prim::Matmul, prim::Custom>;

struct Node {
  Primitive primitive;
  std::vector<Value> inputs;
  Type type;
  std::string scope;  // where in the function it is, for plans and errors

  template <class P>
  [[nodiscard]] const P* as() const {
    return std::get_if<P>(&primitive);
  }
};

// A tensor of the caller's. A call is given the address of each one's first element. One that the call
// writes must overlap no other.
struct Argument {
  Type type;
  Dims strides;                 // in elements, and not negative
  std::optional<Value> input;   // what it holds before the call, unless it is an output
  std::optional<Value> result;  // what it must hold afterwards, if the call writes it
};

// Each method checks its operands, and throws an InputError that names the primitive and the types. Axes
// count from the end when negative. The same computation gives the same value, so a method may return an
// earlier one: views of views are one view, and a value without elements is a constant.
class Graph {
 public:
  // These two add an argument each, in the order of the calls.
  Value input(Type type, Dims strides);
  void output(Value x, Dims strides);
  // The call leaves `x` in the memory of `input`. All uses of `input` still see its old elements. If `x`
  // scatters into that input, only the scattered elements are written.
  void assign(Value input, Value x);

  Value constant(Number value, Type type);
  // int64 [size]: 0, 1, 2 and so on.
  Value iota(std::int64_t size);

  // Operands broadcast as in NumPy, and have one element type: nothing is promoted. The first operand of
  // `select` is boolean. An integer division by zero fails the call.
  Value apply(Function function, std::vector<Value> operands);
  Value cast(Value x, Element element);

  Value reshape(Value x, Dims dims);
  // Any affine view: windows, reversals, repetitions. It must stay inside `x`.
  Value view(Value x, Dims dims, std::vector<Walk> walks, Dims origin);
  Value permute(Value x, const std::vector<int>& axes);
  Value expand(Value x, const Dims& dims);
  Value slice(Value x, int axis, std::int64_t begin, std::int64_t count, std::int64_t step = 1);
  Value concat(const std::vector<Value>& parts, int axis);

  // x[indices[0], indices[1], ...] as in NumPy: the indices broadcast, and the other axes of `x` follow
  // theirs. Here and in `scatter`, an index that is negative or too large fails the call.
  Value gather(Value x, std::vector<Value> indices);
  // `base`, with each of `updates` put at `index` along `axis`, or combined with what is there, in order.
  // `updates` has the dims of `base` but for that axis, and `index` broadcasts to them.
  Value scatter(Value base, int axis, Value index, Value updates, std::optional<Function> combine = {});
  // `base`, with `part` in place of a slice. A slice of an input that is scattered into and then put back
  // like this is updated in place too.
  Value replace_slice(Value base, int axis, std::int64_t begin, std::int64_t step, Value part);

  // Removes `axes`. It is computed in float32 or int64, and rounded once.
  Value reduce(Function reduction, Value x, const std::vector<int>& axes);
  // [..., M, K] times [..., K, N], both of one float type, whose other axes broadcast. Sums are in float32,
  // and rounded once, to `element`.
  Value matmul(Value a, Value b, Element element);
  // What the user's code makes of the inputs. custom.h has its terms.
  Value custom(std::shared_ptr<const Custom> custom, std::vector<Value> inputs);

  // Labels the nodes that are added from now on.
  void set_scope(std::string scope) { scope_ = std::move(scope); }

  [[nodiscard]] const Node& operator[](Value value) const;
  [[nodiscard]] int size() const { return static_cast<int>(nodes_.size()); }
  [[nodiscard]] const std::vector<Argument>& arguments() const { return arguments_; }

 private:
  Value add(Primitive primitive, std::vector<Value> inputs, Type type);

  std::vector<Node> nodes_;
  std::vector<Argument> arguments_;
  std::vector<std::shared_ptr<const Custom>> customs_;
  std::unordered_map<std::string, Value> known_;  // by their text
  std::string scope_;
};

std::string_view name_of(const Primitive& primitive);
std::string to_string(const Type& type);
// Without its scope. Two nodes of a graph have the same text exactly when they compute the same.
std::string to_string(const Node& node);
// One node a line, then the results.
std::string to_string(const Graph& graph);

}  // namespace onekernel::tensor
