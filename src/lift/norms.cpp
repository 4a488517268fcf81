#include "lift/norms.h"

#include <algorithm>
#include <functional>

#include "base/check.h"
#include "compiler/rewriter.h"
#include "ir/views.h"

namespace onekernel::lift {
namespace {

// The nodes of norms that feed nothing but matmuls, from their reductions to the matmuls' inputs.
std::vector<bool> norms_before_matmuls(const Graph& graph, const Uses& uses) {
  const auto is_cheap = [&](Value value) {
    return is_pointwise(graph[value]) || graph[value].as<prim::Reduce>();
  };
  std::vector<Value> anchor(graph.size(), -1);  // the last that each value depends on
  for (Value value = 0; value < graph.size(); ++value) {
    for (const Value input : graph[value].inputs) anchor[value] = std::max(anchor[value], anchor[input]);
    if (graph[value].type.per_token && !is_cheap(value) && !graph[value].as<prim::Input>())
      anchor[value] = value;
  }
  std::vector<bool> ends_in_matmuls(graph.size());
  for (Value value = graph.size() - 1; value >= 0; --value)
    ends_in_matmuls[value] =
        is_cheap(value) && graph[value].type.per_token && !uses.is_output[value] &&
        std::ranges::all_of(uses.users[value], [&](Value user) {
          return graph[user].as<prim::Matmul>() || (ends_in_matmuls[user] && anchor[user] == anchor[value]);
        });
  std::vector<bool> in_norm(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    const auto only_feeds_reduce =
        uses.users[value].size() == 1 && graph[uses.users[value].front()].as<prim::Reduce>();
    in_norm[value] = ends_in_matmuls[value] &&
                     (graph[value].as<prim::Reduce>() || only_feeds_reduce ||
                      std::ranges::any_of(graph[value].inputs, [&](Value input) { return in_norm[input]; }));
  }
  return in_norm;
}

// Two norms of one residual have the same mean and variance, and a trace has them once. Shared, they would
// be stages of their own, while each matmul can take them along for nothing.
Graph with_own_norms(const Graph& graph) {
  Rewriter rewriter(graph);
  Graph& to = rewriter.graph();
  const std::vector<bool> in_norm = norms_before_matmuls(graph, rewriter.uses());
  std::map<std::pair<Value, Value>, Value> copies;  // by the matmul's input, then the value
  const std::function<Value(Value, Value)> copy = [&](Value root, Value old) {
    if (!in_norm[old]) return rewriter.copy_of(old);
    if (const auto known = copies.find({root, old}); known != copies.end()) return known->second;
    Node node = graph[old];
    for (Value& input : node.inputs) input = copy(root, input);
    return copies[{root, old}] = to.append(std::move(node));
  };
  return rewriter.run([&](Value old) -> std::optional<Value> {
    const Node& node = graph[old];
    if (!node.as<prim::Matmul>()) return std::nullopt;
    const Value input = copy(node.inputs[0], node.inputs[0]);
    return to.matmul(input, rewriter.copy_of(node.inputs[1]));
  });
}

// The operands of an elementwise function, from under any casts.
std::optional<std::pair<Value, Value>> operands_of(const Graph& graph, Value value, Math math) {
  while (graph[value].as<prim::Cast>()) value = graph[value].inputs[0];
  const Node& node = graph[value];
  const auto* elementwise = node.as<prim::Elementwise>();
  if (!elementwise || elementwise->math != math || graph[node.inputs[0]].type.dims != node.type.dims)
    return std::nullopt;
  return std::pair{node.inputs[0], node.inputs[1]};
}

class Distributor {
 public:
  Distributor(const Graph& graph, Weights& weights)
      : from_(graph),
        weights_(weights),
        rewriter_(graph),
        to_(rewriter_.graph()),
        in_norm_(norms_before_matmuls(graph, rewriter_.uses())),
        replaced_(graph.size(), -1) {}

  Graph run() && {
    return rewriter_.run([&](Value old) -> std::optional<Value> {
      const Node& node = from_[old];
      if (!node.as<prim::Matmul>() || !in_norm_[node.inputs[0]]) return std::nullopt;
      // W (x + b) is W x + W b. A bias would take registers for each token in the prologue, and keep the
      // norm's scale out of the epilogue.
      const auto sum = operands_of(from_, node.inputs[0], Math::add);
      const bool has_bias = sum && is_vector(sum->second, node);
      const Value input = has_bias ? sum->first : node.inputs[0];
      std::optional<Value> result = centred_afterwards(node, input);
      if (!result) {
        const Value copy = rewriter_.copy_of(input);
        result = to_.matmul(copy, rewriter_.copy_of(node.inputs[1]));
      }
      if (has_bias) result = to_.apply(Math::add, *result, times_matrix(sum->second, node));
      return to_.cast(*result, node.type.dtype);
    });
  }

 private:
  [[nodiscard]] bool is_vector(Value value, const Node& matmul) const {
    return from_[value].as<prim::Weight>() && from_[value].type.dims == from_[matmul.inputs[0]].type.dims;
  }

  Value times_matrix(Value vector, const Node& matmul) {
    const std::string& left = from_[matmul.inputs[1]].as<prim::Weight>()->name;
    const std::string& right = from_[vector].as<prim::Weight>()->name;
    const std::string name = fmt::format("{}@{}", left, right);
    weights_.products[name] = {left, right, from_[vector].type.columns()};
    return to_.weight(name, matmul.type.dims, DType::float32);
  }

  // W ((x - m) r g) is (W (x g) - m W g) r, so the product waits for no sum. In bfloat16 the cancellation
  // costs no more than rounding x did. Matmuls that share their input are merged, and keep their form.
  std::optional<Value> centred_afterwards(const Node& matmul, Value input) {
    if (matmul.type.dtype != DType::bfloat16 || rewriter_.uses().count(matmul.inputs[0]) != 1)
      return std::nullopt;
    const auto weighted = operands_of(from_, input, Math::multiply);
    if (!weighted || !is_vector(weighted->second, matmul)) return std::nullopt;
    const auto scaled = operands_of(from_, weighted->first, Math::multiply);
    if (!scaled || from_[scaled->second].type.dims != Dims{1}) return std::nullopt;
    const auto centred = operands_of(from_, scaled->first, Math::subtract);
    if (!centred || from_[centred->second].type.dims != Dims{1}) return std::nullopt;

    const Value x = to_.cast(rewriter_.copy_of(centred->first), DType::float32);
    const Value row = to_.apply(Math::multiply, x, rewriter_.copy_of(weighted->second));
    const Value product = to_.matmul(row, rewriter_.copy_of(matmul.inputs[1]));
    const Value mean = rewriter_.copy_of(centred->second);
    const Value shift = to_.apply(Math::multiply, mean, times_matrix(weighted->second, matmul));
    const Value difference = to_.apply(Math::subtract, product, shift);
    return to_.apply(Math::multiply, difference, uncentred(scaled->second, *centred));
  }

  // A copy in which the sum of (x - m)^2 is sum(x^2) - m (2 sum(x) - n m).
  Value uncentred(Value old, std::pair<Value, Value> centred) {
    if (!in_norm_[old]) return rewriter_.copy_of(old);
    if (replaced_[old] >= 0) return replaced_[old];
    Node node = from_[old];
    const auto* reduce = node.as<prim::Reduce>();
    if (!reduce) {
      for (Value& input : node.inputs) input = uncentred(input, centred);
      return replaced_[old] = to_.append(std::move(node));
    }
    const auto square = operands_of(from_, node.inputs[0], Math::multiply);
    if (reduce->reduction != Reduction::sum || !square || square->first != square->second ||
        operands_of(from_, square->first, Math::subtract) != centred)
      return rewriter_.copy_of(old);
    const Value x = to_.cast(rewriter_.copy_of(centred.first), DType::float32);
    const Value mean = rewriter_.copy_of(centred.second);
    const Value squares = to_.reduce(Reduction::sum, to_.apply(Math::multiply, x, x));
    const Value sum = to_.reduce(Reduction::sum, x);
    const Value means =
        to_.apply(Math::multiply, mean, to_.scalar(static_cast<float>(to_[x].type.columns())));
    const Value rest = to_.apply(Math::subtract, to_.apply(Math::add, sum, sum), means);
    const Value total = to_.apply(Math::subtract, squares, to_.apply(Math::multiply, mean, rest));
    return replaced_[old] = to_.apply(Math::maximum, total, to_.scalar(0));
  }

  const Graph& from_;
  Weights& weights_;
  Rewriter rewriter_;
  Graph& to_;
  std::vector<bool> in_norm_;
  std::vector<Value> replaced_;
};

}  // namespace

Graph with_norms_in_matmuls(const Graph& graph, Weights& weights) {
  const Graph own = with_own_norms(graph);
  return Distributor(own, weights).run();
}

}  // namespace onekernel::lift
