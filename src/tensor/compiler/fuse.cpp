#include <algorithm>
#include <numeric>
#include <utility>

#include "base/check.h"
#include "base/util.h"
#include "tensor/compiler/custom_stage.h"
#include "tensor/compiler/passes.h"
#include "tensor/compiler/stage_writer.h"

namespace onekernel::tensor {
namespace {

// Of a long reduction. Smaller parts would reach more workers, but leave more to merge.
constexpr std::int64_t kPartSize = 2048;

std::int64_t span_of(const Argument& argument) {
  if (argument.type.size() == 0) return 0;
  std::int64_t last = 0;
  for (int axis = 0; axis < argument.type.rank(); ++axis)
    last += (argument.type.dims[axis] - 1) * argument.strides[axis];
  return last + 1;
}

// Goes through all of `dims` in the column loop, in the order in which they lie in memory.
Position along_memory(StageWriter& writer, const Dims& dims, const Place& place) {
  writer.extents[Loop::column] = product(dims);
  std::vector<int> order(dims.size());
  std::iota(order.begin(), order.end(), 0);
  if (dims.size() == place.strides.size())
    std::ranges::stable_sort(order, std::greater{}, [&](int axis) { return place.strides[axis]; });
  Dims sorted(dims.size());
  std::ranges::transform(order, sorted.begin(), [&](int axis) { return dims[axis]; });
  const Position found = writer.position_of(writer.element(), sorted);
  Position position(dims.size());
  for (int i = 0; i < count_of(order); ++i) position[order[i]] = found[i];
  return position;
}

class Fuser {
 public:
  Fuser(const Graph& graph, const Speeds& speeds) : graph_(graph), cuts_(choose_cuts(graph, speeds)) {}
  Fuser(const Fuser&) = delete;
  Fuser& operator=(const Fuser&) = delete;

  Program run() && {
    const std::vector<Argument>& arguments = graph_.arguments();
    program_.arguments = count_of(arguments);
    for (int i = 0; i < program_.arguments; ++i) {
      const Argument& argument = arguments[i];
      program_.tensors.push_back(
          {fmt::format("argument {}", i), argument.type.element, span_of(argument), i});
      if (argument.input) places_[*argument.input] = place_of_argument(i);
      if (!argument.input && argument.result) outputs_[*argument.result].push_back(i);
    }
    for (const auto& [value, matmul] : cuts_.stored) store_with_outputs(value, matmul);
    // Last of all, since stages may read what these overwrite.
    for (int i = 0; i < program_.arguments; ++i) {
      const std::optional<Value> result = arguments[i].result;
      if (!arguments[i].input || !result || arguments[i].type.size() == 0) continue;
      const Value core = unshaped(graph_, *result);
      if (const auto found = cuts_.assigned.find(core); found != cuts_.assigned.end() && found->second == i)
        continue;
      const Value value = places_.contains(*result) ? *result : core;
      const Place& from = graph_[value].as<prim::Input>() ? saved_inputs_.at(value) : places_.at(value);
      if (from.tensor != i) copy(value, from, place_of_argument(i));
    }
    return std::move(program_);
  }

 private:
  [[nodiscard]] Place place_of_argument(int index) const {
    return {index, graph_.arguments()[index].type, graph_.arguments()[index].strides};
  }

  [[nodiscard]] std::string name_of_stage(Value value) const {
    const Node& node = graph_[value];
    return node.scope.empty() ? fmt::format("{}{}", name_of(node.primitive), value) : node.scope;
  }

  Place temporary(Value value, const Type& type) {
    program_.tensors.push_back({name_of_stage(value), type.element, type.size()});
    return {count_of(program_.tensors) - 1, type, dense_strides(type.dims)};
  }

  void add_stage(Value named_after, StageWriter::Finished finished) {
    program_.stages.push_back({name_of_stage(named_after), intern(program_.bodies, std::move(finished.body)),
                               std::move(finished.operands), finished.output});
  }

  // Where a view of an input, or of a scatter into one, lies without having been copied.
  [[nodiscard]] Place place_under(Value view) const {
    Value root = view;
    while (is_view(graph_[root])) root = graph_[root].inputs[0];
    if (root == unshaped(graph_, view)) return places_.at(root);
    const Type& type = graph_[view].type;
    return {places_.at(root).tensor, type, dense_strides(type.dims), view};
  }

  void store_with_outputs(Value value, Value matmul) {
    const Node& node = graph_[value];
    std::vector<int> outputs = outputs_[value];
    if (node.as<prim::Input>()) {
      const auto takes_it = [&](const Argument& other) { return other.input && other.result == value; };
      if (std::ranges::any_of(graph_.arguments(), takes_it))
        copy(value, places_.at(value), saved_inputs_[value] = temporary(value, node.type));
    } else if (const auto link = cuts_.in_place.find(value); link != cuts_.in_place.end()) {
      const Place place = place_under(node.inputs[0]);
      if (link->second == InPlace::writes) add_scatter(value, matmul, place);
      places_[value] = place;
    } else if (const auto assigned = cuts_.assigned.find(value); assigned != cuts_.assigned.end()) {
      store(value, matmul, place_of_argument(assigned->second));
    } else if (outputs.empty()) {
      store(value, matmul, temporary(value, node.type));
    } else {
      store(value, matmul, place_of_argument(outputs.back()));
      outputs.pop_back();
    }
    for (const int output : outputs) copy(value, places_.at(value), place_of_argument(output));
  }

  const Place& store(Value value, Value matmul, const Place& place) {
    const Node& node = graph_[value];
    if (node.as<prim::Scatter>()) {
      add_map(node.inputs[0], place);
      add_scatter(value, matmul, place);
    } else if (matmul != kNoMatmul) {
      add_matmul(value, matmul, place);
    } else if (node.as<prim::Custom>()) {
      add_stage(value, write_custom_stage(storage_, node, place));
    } else if (has_many_parts(node)) {
      add_parts(value, place);
    } else if (is_long_reduction(graph_, node)) {
      add_long_reduction(value, place);
    } else {
      add_map(value, place);
    }
    return places_[value] = place;
  }

  const Place& store_aside(Value value) {
    return store(value, kNoMatmul, temporary(value, graph_[value].type));
  }

  Place dense_copy(Value value) {
    if (!places_.contains(value)) return store_aside(value);
    Place place = temporary(value, graph_[value].type);
    add_map(value, place);
    return place;
  }

  void copy(Value value, const Place& from, const Place& to) {
    StageWriter writer(storage_);
    const Position position = along_memory(writer, to.type.dims, to);
    add_stage(value, writer.finish(writer.read(from, position, to.type.dims), to, position, to.type.dims));
  }

  // The first reduction that computing `value` meets.
  [[nodiscard]] const Node* find_reduction(Value value) const {
    const Node& node = graph_[value];
    if (places_.contains(value)) return nullptr;
    if (node.as<prim::Reduce>()) return &node;
    for (const Value input : node.inputs)
      if (const Node* found = find_reduction(input)) return found;
    return nullptr;
  }

  // With a row for each result of that reduction, if it can then be a stat.
  void add_map(Value value, const Place& place) {
    const Type& type = graph_[value].type;
    if (const Node* reduction = find_reduction(value);
        reduction && type.size() % reduction->type.size() == 0) {
      StageWriter writer(storage_);
      writer.extents[Loop::row] = reduction->type.size();
      writer.extents[Loop::column] = type.size() / reduction->type.size();
      const Position position = writer.position_of(writer.element(), type.dims);
      const int term = writer.write(value, position);
      if (!writer.body.stats.empty())
        return add_stage(value, writer.finish(term, place, position, type.dims));
    }
    StageWriter writer(storage_);
    writer.takes_stats = false;
    const Position position = along_memory(writer, type.dims, place);
    add_stage(value, writer.finish(writer.write(value, position), place, position, type.dims));
  }

  void add_matmul(Value value, Value matmul, const Place& place) {
    StageWriter writer(storage_);
    writer.begin_matmul(matmul);
    const Dims& dims = graph_[value].type.dims;
    const Position position = writer.position_of(writer.element(), dims);
    add_stage(matmul, writer.finish(writer.write(value, position), place, position, dims));
  }

  // If the updates are a matmul's epilogue, that stage stores them.
  void add_scatter(Value value, Value matmul, const Place& place) {
    const Node& node = graph_[value];
    const prim::Scatter& scatter = *node.as<prim::Scatter>();
    const Value index = node.inputs[1];
    const Value updates = node.inputs[2];
    Dims lanes = graph_[updates].type.dims;
    StageWriter writer(storage_);
    Position position;
    writer.takes_stats = false;
    if (matmul != kNoMatmul) {
      writer.begin_matmul(matmul);
      position = writer.position_of(writer.element(), lanes);
    } else if (scatter.slice) {
      // No two updates have the same place, so their order is free.
      position = along_memory(writer, lanes, place);
    } else {
      writer.body = {.kind = Kind::scatter, .combine = scatter.combine};
      writer.extents[Loop::depth] = std::exchange(lanes[scatter.axis], 1);
      position = along_memory(writer, lanes, place);
      position[scatter.axis] = writer.counter(Loop::depth);
    }
    const int update = writer.write(updates, position);
    position[scatter.axis] = writer.checked(writer.write(index, position), node.type.dims[scatter.axis]);
    StageWriter::Finished finished = writer.finish(update, place, position, node.type.dims);
    if (std::ranges::count(finished.operands, place.tensor) == 0)
      return add_stage(matmul == kNoMatmul ? value : matmul, std::move(finished));

    // The scatter is in place, and would read elements that it has changed.
    for (const Value input : {index, updates}) {
      const Place aside = temporary(input, graph_[input].type);
      input == updates&& matmul != kNoMatmul ? add_matmul(input, matmul, aside) : add_map(input, aside);
      set_aside_[input] = aside;
    }
    add_scatter(value, kNoMatmul, place);
    set_aside_.clear();
  }

  void add_parts(Value value, const Place& place) {
    const Node& node = graph_[value];
    const int axis = node.as<prim::Concat>()->axis;
    std::int64_t begin = 0;
    for (const Value part : node.inputs) {
      const Dims& dims = graph_[part].type.dims;
      StageWriter writer(storage_);
      writer.takes_stats = false;
      Position position = along_memory(writer, dims, place);
      const int term = writer.write(part, position);
      position[axis].offset += std::exchange(begin, begin + dims[axis]);
      add_stage(value, writer.finish(term, place, position, node.type.dims));
    }
  }

  void add_long_reduction(Value value, const Place& place) {
    const Node& node = graph_[value];
    const Function reduction = node.as<prim::Reduce>()->reduction;
    const bool of_floats = is_float(node.type.element);
    const std::int64_t span = graph_[node.inputs[0]].type.dims.back();
    const Dims dims{node.type.size(), ceil_div(span, kPartSize)};
    const Place parts = temporary(value, {of_floats ? Element::float32 : Element::int64, dims});

    StageWriter first(storage_);
    first.takes_stats = false;
    first.extents = {{1, product(dims), 1, kPartSize}};
    const Position part = first.position_of(first.element(), dims);
    const Index along = first.plus(first.counter(Loop::depth), part[1], kPartSize);
    Position source = first.position_of(part[0], node.type.dims);
    source.push_back(first.clamped(along, span));
    const int padded =
        first.apply(Function::select,
                    {first.apply(Function::less, {first.term_of(along), first.term_of({span, {}})}),
                     first.write(node.inputs[0], source), first.literal(identity(reduction, of_floats))});
    add_stage(value, first.finish(first.stat(reduction, padded), parts, part, dims));

    StageWriter second(storage_);
    second.extents = {{1, dims[0], 1, dims[1]}};
    const int merged =
        second.stat(reduction, second.read(parts, {second.element(), second.counter(Loop::depth)}, dims));
    add_stage(value,
              second.finish(second.convert(merged, node.type.element), place, {second.element()}, {dims[0]}));
  }

  [[nodiscard]] const Place* find(Value value) const {
    for (const std::map<Value, Place>* places : {&set_aside_, &places_})
      if (const auto found = places->find(value); found != places->end()) return &found->second;
    return nullptr;
  }

  const Graph& graph_;
  Cuts cuts_;
  Storage storage_{graph_, [this](Value value) { return find(value); },
                   [this](Value value) -> const Place& { return store_aside(value); },
                   [this](Value value) { return dense_copy(value); }};
  Program program_;
  std::map<Value, Place> places_;
  std::map<Value, Place> set_aside_;     // for one scatter
  std::map<Value, Place> saved_inputs_;  // that are assigned to other inputs
  std::map<Value, std::vector<int>> outputs_;
};

}  // namespace

Program fuse(const Graph& graph, const Speeds& speeds) { return Fuser(graph, speeds).run(); }

}  // namespace onekernel::tensor
