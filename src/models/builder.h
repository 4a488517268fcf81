// Spells a Decoder with the graph's primitives. Each group of methods is defined in the file that heads it.
#pragma once

#include <array>
#include <map>
#include <string_view>

#include "models/decoder.h"

namespace onekernel {

// No call in it has two arguments that both add nodes: their order, and so the graph, would then depend on
// the C++ compiler.
class DecoderBuilder {
 public:
  DecoderBuilder(const Decoder& decoder, DType dtype, Graph graph = {}, FormFinder find_form = {})
      : decoder_(decoder),
        names_(decoder.names),
        dtype_(dtype),
        graph_(std::move(graph)),
        find_form_(std::move(find_form)) {}

  Graph build() &&;
  Graph build(const DraftHead& head) &&;
  Graph add_features(const DraftHead& head, const std::vector<Value>& residuals,
                     const std::string& prefix) &&;

 private:
  struct Turns {
    Value cos = -1;
    Value sin = -1;
  };

  Value add(Value a, Value b) { return graph_.apply(Math::add, a, b); }
  Value multiply(Value a, Value b) { return graph_.apply(Math::multiply, a, b); }
  Value plus(Value x, double constant) { return add(x, graph_.scalar(static_cast<float>(constant))); }
  Value times(Value x, double constant) { return multiply(x, graph_.scalar(static_cast<float>(constant))); }
  [[nodiscard]] std::int64_t width(Value x) const { return graph_[x].type.dims.back(); }
  Value mean(Value x) { return times(graph_.reduce(Reduction::sum, x), 1 / static_cast<double>(width(x))); }
  Value weight(const std::string& module, Dims dims) {
    return graph_.weight(module + ".weight", std::move(dims), dtype_);
  }
  Value table(const std::string& module, std::int64_t rows) {
    return matrix({MatrixRole::table, module + ".weight", module, {rows, decoder_.hidden_size}});
  }

  // builder.cpp
  void enter(std::string_view part);
  [[nodiscard]] std::string in_layer(const std::string& module) const;
  Value clamp(Value x, float limit);
  Value add_bias(Value x, const std::string& module);
  const MatrixForm& form_of(const MatrixUse& use);
  Value matrix(const MatrixUse& use);
  // The matrix times its input.
  Value product(const MatrixUse& use);
  Value linear(Value x, const std::string& module, std::int64_t outputs, bool bias,
               MatrixRole role = MatrixRole::linear);
  Value inverse_rms(Value x);
  Value norm(Value x, const std::string& module);

  // decoder.cpp
  Value embed();
  void predict(Value x, std::int64_t tokens);

  // build_attention.cpp
  Turns turns_of(const Rope& rope);
  void prepare_ropes();
  Value rotate(Value x);
  std::array<Value, 3> project_qkv(Value x);
  Value split_heads(Value x, const std::string& norm_module);
  Value attention(Value x);

  // build_mlp.cpp
  Value activate(Value x);
  Value gated(Value x, const std::string& gate, const std::string& up, std::int64_t size);
  // `both` has the gate's columns, and then the up's.
  Value gated_halves(Value both);
  Value mlp(Value x);

  // build_mixture.cpp
  [[nodiscard]] std::string in_mixture(const std::string& module) const;
  Value route(Value x);
  // The stack that `use` names, from a matrix for each part of each expert.
  Value joined_experts(const MatrixUse& use, const std::vector<std::string>& parts);
  // With each chosen expert's `parts`, which together have `outputs` and are the tensor `fused`.
  Value expert_linear(Value x, Value route, const std::string& fused, const std::vector<std::string>& parts,
                      std::int64_t outputs);
  Value gated_in_turns(Value both);
  Value shared_expert(Value x);
  Value mixture(Value x);

  // build_head.cpp
  // An RMS norm for each of the equal parts of `x`, with one reduction for all. `measured` equals `x`.
  Value norm_parts(Value x, Value measured, const std::vector<std::string>& modules);
  // An output is computed once. In a matmul's prologue, every task would read all parts of a concat for each
  // of its columns.
  Value stored(const std::string& name, Value x);

  const Decoder& decoder_;
  const TensorNames& names_;
  DType dtype_;
  Graph graph_;
  FormFinder find_form_;
  std::map<std::string, MatrixForm> forms_;
  // By input and order. Matmuls merge only if they read the same node.
  std::map<std::pair<Value, std::string>, Value> permuted_;
  int layer_ = 0;
  std::string layer_module_;
  Value position_ = -1;
  Turns turns_;
  Turns local_turns_;
};

}  // namespace onekernel
