#include "tensor/compiler/stage_writer.h"

#include <algorithm>

#include "base/check.h"
#include "base/util.h"

namespace onekernel::tensor {
namespace {

// Each is a pass over the row. A layer norm has two, and its gradient two more.
constexpr int kMostStats = 4;

// Whether every result is a value of the operands' type, whatever that is.
bool is_exact(Function function, Element element) {
  using enum Function;
  return element == Element::float32 || element == Element::int64 || function == select ||
         function == maximum || function == minimum || function == bit_and || function == bit_or ||
         function == bit_xor || domain_of(function) == Domain::comparison ||
         (is_float(element) && (function == negate || function == abs));
}

bool holds_all_of(Element wide, Element narrow) {
  if (is_float(wide) != is_float(narrow)) return false;
  return narrow == Element::boolean || size_of(wide) > size_of(narrow);
}

// Points an operation at the terms' new numbers, which are in the old order.
void renumber(term::Operation& operation, const std::vector<int>& numbers) {
  std::visit(
      [&]<class T>(T& t) {
        if constexpr (std::is_same_v<T, term::Sum>) {
          for (term::Addend& addend : t.addends) addend.term = numbers[addend.term];
        } else if constexpr (std::is_same_v<T, term::Apply>) {
          for (int& operand : t.operands) operand = numbers[operand];
        } else if constexpr (std::is_same_v<T, term::Read>) {
          t.index = numbers[t.index];
        } else if constexpr (requires { t.of; }) {
          t.of = numbers[t.of];
        }
      },
      operation);
}

}  // namespace

Index StageWriter::element() {
  return offset_of({counter(Loop::batch), counter(Loop::row), counter(Loop::column)},
                   {extents[Loop::row] * extents[Loop::column], extents[Loop::column], 1});
}

Position StageWriter::reshaped(const Position& position, const Dims& from, const Dims& to) {
  return from == to ? position : position_of(offset_of(position, dense_strides(from)), to);
}

Position StageWriter::position_under(const Node& node, const Position& position) {
  const Type& from = storage_.graph[node.inputs[0]].type;
  const auto* view = node.as<prim::View>();
  if (!view) return reshaped(position, node.type.dims, from.dims);
  Position source(from.rank());
  for (int axis = 0; axis < from.rank(); ++axis) source[axis].offset = view->origin[axis];
  for (int i = 0; i < node.type.rank(); ++i)
    if (const auto [axis, step] = view->walks[i]; step != 0)
      source[axis] = plus(source[axis], position[i], step);
  return source;
}

int StageWriter::address(const Place& place, const Position& position, const Dims& dims) {
  Position inside = reshaped(position, dims, place.type.dims);
  if (!place.over) return term_of(offset_of(inside, place.strides));
  const Graph& graph = storage_.graph;
  Value value = *place.over;
  for (; is_view(graph[value]); value = graph[value].inputs[0]) inside = position_under(graph[value], inside);
  return address(*storage_.find(value), inside, graph[value].type.dims);
}

int StageWriter::read(const Place& place, const Position& position, const Dims& dims) {
  const int operand = intern(operands_, {place.tensor, place.type.element});
  return add(term::Read{operand, address(place, position, dims)}, is_float(place.type.element));
}

int StageWriter::convert(int term, Element to) {
  if (to == (terms()[term].is_float ? Element::float32 : Element::int64)) return term;
  if (const auto* known = terms()[term].as<term::Literal>()) return literal(converted(known->value, to));
  return add(term::Convert{term, to}, is_float(to));
}

int StageWriter::stat(Function reduction, int term) {
  return add(term::Stat{intern(body.stats, {reduction, term})}, terms()[term].is_float);
}

void StageWriter::begin_matmul(Value matmul) {
  const Node& node = storage_.graph[matmul];
  const Type& left = storage_.graph[node.inputs[0]].type;
  const Dims batches(left.dims.begin(), left.dims.end() - 2);
  extents = {{product(batches), left.dims.end()[-2], node.type.dims.back(), left.dims.back()}};
  matmul_ = matmul;
  body = {.kind = Kind::matmul, .factors = left.element};
  const auto operand = [&](int side, Loop first, Loop second) {
    Position position = position_of(counter(Loop::batch), batches);
    position.push_back(counter(first));
    position.push_back(counter(second));
    return write(node.inputs[side], position);
  };
  takes_stats = false;
  body.right = operand(1, Loop::depth, Loop::column);
  takes_stats = true;
  body.left = operand(0, Loop::row, Loop::depth);
}

int StageWriter::write(Value value, const Position& position) {
  for (const auto& [known, term] : written_[value])
    if (known == position) return term;
  const int term = write_new(value, position);
  written_[value].emplace_back(position, term);
  return term;
}

int StageWriter::write_new(Value value, const Position& position) {
  const Node& node = storage_.graph[value];
  if (const auto* constant = node.as<prim::Constant>()) return literal(constant->value);
  if (node.as<prim::Iota>()) return term_of(position[0]);
  if (const Place* place = storage_.find(value)) return read(*place, position, node.type.dims);
  if (value == matmul_) return convert(add(term::Product{}, true), node.type.element);
  if (const auto* apply = node.as<prim::Apply>()) return write_apply(node, apply->function, position);
  if (const auto* concat = node.as<prim::Concat>()) return write_concat(node, concat->axis, position);
  if (node.as<prim::Gather>()) return write_gather(node, position);
  if (node.as<prim::Reduce>()) {
    const std::optional<int> stat = write_stat(node, position);
    return stat ? *stat : read(storage_.store(value), position, node.type.dims);
  }

  const Value x = node.inputs.at(0);
  if (is_view(node)) return write(x, position_under(node, position));
  ensure(node.as<prim::Cast>() != nullptr, "{} is used before it is stored", name_of(node.primitive));
  const int term = write(x, position);
  return holds_all_of(node.type.element, storage_.graph[x].type.element) ? term
                                                                         : convert(term, node.type.element);
}

int StageWriter::write_apply(const Node& node, Function function, const Position& position) {
  std::vector<int> operands;
  operands.reserve(node.inputs.size());
  for (const Value input : node.inputs) operands.push_back(write(input, position));
  int result = apply(function, operands);
  if (!is_float(node.type.element) && (function == Function::divide || function == Function::remainder)) {
    const auto* divisor = terms()[operands[1]].as<term::Literal>();
    if (!divisor || identical(divisor->value, std::int64_t{0})) {
      const int by_zero = apply(Function::equal, {operands[1], literal(std::int64_t{0})});
      result = apply(Function::add, {result, term_of(checked(by_zero, 1))});
    }
  }
  return is_exact(function, node.type.element) ? result : convert(result, node.type.element);
}

int StageWriter::write_concat(const Node& node, int axis, const Position& position) {
  const Interval reach = bounds(position[axis]);
  std::optional<int> result;
  std::int64_t end = node.type.dims[axis];
  for (int part = count_of(node.inputs) - 1; part >= 0; --part) {
    const std::int64_t size = storage_.graph[node.inputs[part]].type.dims[axis];
    if (reach.begin < end && reach.end > end - size) {
      Position inside = position;
      inside[axis].offset -= end - size;
      inside[axis] = clamped(inside[axis], size);
      const int term = write(node.inputs[part], inside);
      if (result) {
        const int is_before = apply(Function::less, {term_of(position[axis]), term_of({end, {}})});
        result = apply(Function::select, {is_before, term, *result});
      } else {
        result = term;
      }
    }
    end -= size;
  }
  if (!result) fail<InternalError>("a position is in no part of a concat");
  return *result;
}

int StageWriter::write_gather(const Node& node, const Position& position) {
  const Dims& table = storage_.graph[node.inputs[0]].type.dims;
  const auto others = position.begin() + storage_.graph[node.inputs[1]].type.rank();
  Position source;
  for (int i = 1; i < count_of(node.inputs); ++i)
    source.push_back(checked(write(node.inputs[i], {position.begin(), others}), table[i - 1]));
  source.insert(source.end(), others, position.end());
  return write(node.inputs[0], source);
}

// A reduction can be a stat if it is as long as the depth, and each row wants a result of its own.
std::optional<int> StageWriter::write_stat(const Node& node, const Position& position) {
  const std::int64_t span = storage_.graph[node.inputs[0]].type.dims.back();
  const bool fits = extents[Loop::depth] == span || (body.kind == Kind::map && extents[Loop::depth] == 1);
  const bool is_for_row = std::ranges::none_of(position, [&](const Index& index) {
    return varies(index, Loop::column) || varies(index, Loop::depth);
  });
  if (!takes_stats || !fits || !is_for_row || stats_begun_ == kMostStats ||
      node.type.size() < extents[Loop::batch] * extents[Loop::row])
    return std::nullopt;
  ++stats_begun_;
  extents[Loop::depth] = span;
  Position along = position;
  along.push_back(counter(Loop::depth));
  return convert(stat(node.as<prim::Reduce>()->reduction, write(node.inputs[0], along)), node.type.element);
}

StageWriter::Finished StageWriter::finish(int value, const Place& output, const Position& position,
                                          const Dims& dims) {
  body.value = value;
  body.address = address(output, position, dims);
  body.extents = extents;
  body.output = output.type.element;
  std::vector<int*> roots{&body.value, &body.address};
  if (body.kind == Kind::matmul) roots.insert(roots.end(), {&body.left, &body.right});
  for (Stat& stat : body.stats) roots.push_back(&stat.term);
  std::vector<int> used(roots.size());
  std::ranges::transform(roots, used.begin(), [](const int* root) { return *root; });

  std::vector<int> numbers(terms().size());
  std::vector<int> tensors;
  for (const int old : terms_under(terms(), used)) {
    numbers[old] = count_of(body.terms);
    term::Operation& operation = body.terms.emplace_back(terms()[old]).operation;
    renumber(operation, numbers);
    if (auto* read = std::get_if<term::Read>(&operation)) {
      const auto [tensor, element] = operands_[read->operand];
      read->operand = intern(tensors, tensor);
      if (read->operand == count_of(body.operands)) body.operands.push_back(element);
    }
  }
  for (int* root : roots) *root = numbers[*root];
  return {std::move(body), std::move(tensors), output.tensor};
}

}  // namespace onekernel::tensor
