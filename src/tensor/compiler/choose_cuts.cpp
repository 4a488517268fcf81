#include "tensor/compiler/choose_cuts.h"

#include <algorithm>
#include <set>

#include "base/util.h"

namespace onekernel::tensor {
namespace {

// The most nodes that a value may expand to, counting shared ones each time. This bounds a body's code, and
// the recursion that writes it.
constexpr std::int64_t kMostNodes = 600;
// Writing an element and reading it again, in terms.
constexpr double kStoreWork = 3;
// A function such as a sine or a logarithm, in terms.
constexpr double kFunctionWork = 8;
// A value that this many stages would compute, as every layer does a rotation's cosines, is stored however
// small it is. Its one hand-off is shorter than what it adds to all of theirs.
constexpr int kManyStages = 5;

double work_of(const Node& node) {
  if (is_view(node) || node.inputs.empty()) return 0;
  const auto* apply = node.as<prim::Apply>();
  return apply && is_long_function(apply->function) ? kFunctionWork : 1;
}

// The scatters that lead from one value to another, each with what it would do in place.
using Chain = std::map<Value, InPlace>;

// Empty if they do not.
Chain chain_between(const Graph& graph, Value first, Value last) {
  Chain chain;
  first = unshaped(graph, first);
  for (last = unshaped(graph, last); last != first; last = unshaped(graph, graph[last].inputs[0])) {
    const auto* scatter = graph[last].as<prim::Scatter>();
    if (!scatter) return {};
    Chain inner = scatter->slice ? chain_between(graph, *scatter->slice, graph[last].inputs[2]) : Chain{};
    chain[last] = inner.empty() ? InPlace::writes : InPlace::is_done;
    chain.merge(inner);
  }
  return chain;
}

Chain chain_of(const Graph& graph, const Argument& argument) {
  return argument.input && argument.result ? chain_between(graph, *argument.input, *argument.result)
                                           : Chain{};
}

class Chooser {
 public:
  Chooser(const Graph& graph, const Speeds& speeds) : graph_(graph), speeds_(speeds), facts_(graph.size()) {}

  Cuts run() && {
    find_users();
    for (Value value = 0; value < graph_.size(); ++value) measure_level(value);
    for (Value value = 0; value < graph_.size(); ++value)
      if (facts_[value].uses > 0) measure(value);
    for (Value value = graph_.size() - 1; value >= 0; --value)
      if (facts_[value].uses > 0) decide(value);
    for (int argument = 0; argument < count_of(graph_.arguments()); ++argument) place_assignment(argument);
    return std::move(cuts_);
  }

 private:
  struct Facts {
    std::vector<Value> users;
    int uses = 0;   // by those, and as a result
    int level = 0;  // matmuls on the longest path to it, itself included
    bool in_epilogue = false;
    std::optional<InPlace> link;  // if it is in the chain of an assigned input
    std::int64_t nodes = 1;       // that it expands to
    double work = 0;              // for one element, unless it is stored
    // How many elements each stage asks for. A stage is named by the value that it stores.
    std::map<Value, double> demand;
  };

  void store(Value value) { cuts_.stored.emplace(value, kNoMatmul); }
  [[nodiscard]] bool is_stored(Value value) const { return cuts_.stored.contains(value); }

  void find_users() {
    for (const Argument& argument : graph_.arguments()) {
      if (!argument.result || argument.type.size() == 0) continue;
      Value result = *argument.result;
      for (const auto& [scatter, link] : chain_of(graph_, argument)) {
        facts_[scatter].link = link;
        result = scatter;
      }
      ++facts_[result].uses;
      store(result);
    }
    for (Value value = graph_.size() - 1; value >= 0; --value) {
      if (facts_[value].uses == 0) continue;
      for (const Value input : graph_[value].inputs) {
        facts_[input].users.push_back(value);
        ++facts_[input].uses;
      }
    }
  }

  void measure_level(Value value) {
    int& level = facts_[value].level;
    for (const Value input : graph_[value].inputs) level = std::max(level, facts_[input].level);
    if (graph_[value].as<prim::Matmul>()) ++level;
  }

  // Makes the cuts that there is no choice about.
  void measure(Value value) {
    const Node& node = graph_[value];
    Facts& own = facts_[value];
    if (node.as<prim::Matmul>()) return add_epilogue(value);
    if (node.as<prim::Scatter>() || node.as<prim::Custom>() || has_many_parts(node) ||
        is_long_reduction(graph_, node))
      store(value);
    own.work = work_of(node);
    for (const Value input : node.inputs) {
      own.nodes += is_stored(input) ? 1 : facts_[input].nodes;
      own.work += is_stored(input) ? 0 : facts_[input].work;
    }
    if (own.nodes > kMostNodes && !own.in_epilogue) store(value);
  }

  // A scatter with one update for each column only says where an epilogue's results go.
  [[nodiscard]] bool is_plain_store(Value value) const {
    const Node& node = graph_[value];
    const auto* scatter = node.as<prim::Scatter>();
    return scatter && !scatter->combine && graph_[node.inputs[2]].type.dims[scatter->axis] == 1;
  }

  // An epilogue reaches as far as all uses of the product flow through one value, in the product's order.
  // It takes in nothing of the matmul's own level, which would make siblings wait for each other.
  void add_epilogue(Value matmul) {
    std::set<Value> inside{matmul};
    std::set<Value> next(facts_[matmul].users.begin(), facts_[matmul].users.end());
    int open_uses = facts_[matmul].uses;
    Value end = matmul;
    while (!next.empty() && count_of(inside) < kMostNodes) {
      const Value value = next.extract(next.begin()).value();
      const Node& node = graph_[value];
      const auto is_there = [&](Value input) {
        return inside.contains(input) || facts_[input].level < facts_[matmul].level;
      };
      if (open_uses == 1 && is_plain_store(value) && inside.contains(node.inputs[2]) &&
          std::ranges::all_of(node.inputs, is_there)) {
        end = value;
        break;
      }
      if (!(node.as<prim::Apply>() || node.as<prim::Cast>() || node.as<prim::Reshape>()) ||
          !std::ranges::all_of(node.inputs, is_there))
        break;
      for (const Value input : node.inputs) open_uses -= inside.contains(input) ? 1 : 0;
      if (open_uses == 0) end = value;
      inside.insert(value);
      open_uses += facts_[value].uses;
      next.insert(facts_[value].users.begin(), facts_[value].users.end());
    }
    for (const Value value : inside) facts_[value].in_epilogue = value <= end;
    cuts_.stored[end] = matmul;
  }

  // Whether computing it again for every use costs more than a stage of its own.
  [[nodiscard]] bool worth_storing(Value value) const {
    const Node& node = graph_[value];
    const Facts& own = facts_[value];
    if (own.in_epilogue || is_view(node)) return false;
    const auto size = static_cast<double>(node.type.size());
    double repeats = -size;
    for (const auto& [stage, elements] : own.demand) repeats += elements;
    if (count_of(own.demand) >= kManyStages && repeats >= (kManyStages - 1) * size &&
        own.work >= kFunctionWork)
      return true;
    if (node.as<prim::Reduce>()) repeats *= static_cast<double>(graph_[node.inputs[0]].type.dims.back());
    return repeats * own.work > speeds_.hand_off * speeds_.workers + kStoreWork * size;
  }

  // How many elements of an operand one element of the node takes.
  [[nodiscard]] double share(const Node& node, int operand) const {
    const Dims& dims = node.type.dims;
    if (node.as<prim::Reduce>()) return static_cast<double>(graph_[node.inputs[0]].type.dims.back());
    if (const auto* view = node.as<prim::View>()) {
      // What is the same along a row is computed once for it.
      double repeats = 1;
      for (int axis = count_of(dims) - 1; axis >= 0 && view->walks[axis].step == 0; --axis)
        repeats *= static_cast<double>(dims[axis]);
      return 1 / repeats;
    }
    if (!node.as<prim::Matmul>() && !node.as<prim::Scatter>() && !node.as<prim::Custom>()) return 1;
    std::int64_t times = 1;
    if (node.as<prim::Matmul>()) {
      // Each tile evaluates its rows of the left operand, and its columns of the right one.
      const std::int64_t rows = dims.end()[-2];
      const std::int64_t workers = ceil_div(speeds_.workers, node.type.size() / rows / dims.back());
      times = rows > kFewRows ? ceil_div(operand == 0 ? dims.back() : rows, kMatmulSide)
              : operand == 0  ? std::min(ceil_div(dims.back(), 8), workers)
                              : 1;
    }
    return static_cast<double>(times) * static_cast<double>(graph_[node.inputs[operand]].type.size()) /
           static_cast<double>(node.type.size());
  }

  void decide(Value value) {
    const Node& node = graph_[value];
    if (worth_storing(value)) store(value);
    const std::map<Value, double> own{{value, static_cast<double>(node.type.size())}};
    // In place, a scatter does not read its base, and one that is done reads nothing. What it skips is a view
    // of an input or of a stored value, so no cut depends on whether it ends up in place.
    if (facts_[value].link == InPlace::is_done) return;
    for (int i = facts_[value].link ? 1 : 0; i < count_of(node.inputs); ++i) {
      for (const auto& [stage, elements] : is_stored(value) ? own : facts_[value].demand) {
        double& demand = facts_[node.inputs[i]].demand[stage];
        demand = std::max(demand, elements * share(node, i));
      }
    }
  }

  [[nodiscard]] Value last_reader(Value value) const {
    const std::map<Value, double>& demand = facts_[value].demand;
    return std::max(demand.empty() ? -1 : demand.rbegin()->first, is_stored(value) ? value : -1);
  }

  void place_assignment(int index) {
    const Argument& argument = graph_.arguments()[index];
    if (!argument.input || !argument.result || argument.type.size() == 0) return;
    Chain chain = chain_of(graph_, argument);
    const Value result = chain.empty() ? *argument.result : chain.rbegin()->first;
    if (cuts_.assigned.contains(result) || graph_[result].as<prim::Input>()) return;
    if (chain.empty() && last_reader(*argument.input) >= result) return;
    // Everything must have read the earlier states by the time that a scatter writes.
    Value last_read = last_reader(*argument.input);
    for (const auto& [scatter, link] : chain) {
      if (link == InPlace::writes && last_read > scatter) return;
      last_read = std::max(last_read, last_reader(scatter));
      // Other assignments are made last of all.
      const auto takes_it = [&, it = scatter](const Argument& other) {
        return other.input && other.result == it;
      };
      if (scatter != result && std::ranges::any_of(graph_.arguments(), takes_it)) return;
    }
    cuts_.assigned[result] = index;
    cuts_.in_place.merge(chain);
  }

  const Graph& graph_;
  Speeds speeds_;
  std::vector<Facts> facts_;
  Cuts cuts_;
};

}  // namespace

bool is_view(const Node& node) { return node.as<prim::Reshape>() || node.as<prim::View>(); }

bool has_many_parts(const Node& node) { return node.as<prim::Concat>() && node.inputs.size() > 6; }

bool is_long_reduction(const Graph& graph, const Node& node) {
  return node.as<prim::Reduce>() && graph[node.inputs[0]].type.dims.back() > 16384 && node.type.size() < 64;
}

Value unshaped(const Graph& graph, Value value) {
  return graph[value].as<prim::Reshape>() ? graph[value].inputs[0] : value;
}

Cuts choose_cuts(const Graph& graph, const Speeds& speeds) { return Chooser(graph, speeds).run(); }

}  // namespace onekernel::tensor
