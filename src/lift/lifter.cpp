#include "lift/lifter.h"

#include <algorithm>

#include "base/check.h"
#include "base/util.h"

namespace onekernel::lift {
namespace {

using tensor::Element;
using tensor::Function;

// A matmul for each head is a stage for each, so more of them would be slower than no kernel at all.
constexpr std::int64_t kMostMatmuls = 128;

[[noreturn]] void refuse_mixing(std::string_view how) {
  fail<InputError>("mixes tokens other than by attention: it {}", how);
}

void require_own_token(bool condition, std::string_view how) {
  if (!condition) refuse_mixing(how);
}

std::int64_t size_from(const Dims& dims, int axis) {
  return tensor::product({dims.begin() + axis, dims.end()});
}

}  // namespace

Lifter::Lifter(const Trace& trace, DType dtype, bool outline)
    : trace_(trace),
      graph_(trace.graph),
      dtype_(dtype),
      length_(graph_.arguments().at(0).type.size()),
      users_(graph_.size()),
      fixed_(trace),
      leaves_(trace, fixed_, writer_, dtype, outline),
      attention_(trace, fixed_, writer_, leaves_, dtype),
      routes_(writer_),
      experts_(trace, fixed_, writer_, leaves_, routes_) {
  ensure(length_ >= 2 && (dtype == trace.dtype || trace.dtype == DType::float32),
         "a trace of {} tokens in {} cannot be lifted to {}", length_, name_of(trace.dtype), name_of(dtype));
  for (Value value = trace.logits; value >= 0; --value) {
    if (value != trace.logits && users_[value].empty()) continue;
    if (const TopK* top = top_k_with(value)) {
      users_[value == top->indices ? top->scores : top->indices].push_back(value);
    } else {
      for (const Value input : graph_[value].inputs) users_[input].push_back(value);
    }
  }
}

const TopK* Lifter::top_k_with(Value result) const {
  const auto found = std::ranges::find_if(
      trace_.top_ks, [&](const TopK& top) { return result == top.indices || result == top.largest; });
  return found == trace_.top_ks.end() ? nullptr : &*found;
}

std::pair<Graph, std::shared_ptr<Weights>> Lifter::run() && {
  for (Value value = 0; value <= trace_.logits; ++value) {
    if ((value != trace_.logits && users_[value].empty()) || !fixed_.uses_ids(value)) continue;
    const std::string& scope = graph_[value].scope;
    try {
      writer_.graph().set_scope(scope);
      lift(value);
      if (lifted_.contains(value)) check_exact(value);
    } catch (const InputError& refusal) {
      fail<InputError>("{} {}", scope.empty() ? "it" : scope, refusal.what());
    }
  }
  Graph& graph = writer_.graph();
  for (const auto& [name, value] : trace_.layers)
    if (const std::optional<Value> row = row_of(value)) graph.output(name, *row);
  const std::optional<Value> row = row_of(trace_.logits);
  if (!row) fail<InputError>("its result is not a row of logits for each token");
  const Value logits = graph.cast(*row, DType::float32);
  graph.output(kLogits, logits);
  graph.set_scope("argmax");
  graph.output(kNextToken, graph.argmax(logits));
  return {std::move(graph), leaves_.weights()};
}

std::optional<Value> Lifter::row_of(Value value) {
  // A view that nothing else needs has not been lifted.
  while (!lifted_.contains(value) && graph_[value].as<tensor::prim::Reshape>())
    value = graph_[value].inputs[0];
  const auto found = lifted_.find(value);
  if (found == lifted_.end()) return std::nullopt;
  const auto& [rows, pitch] = found->second;
  if (pitch != rows.size() || !writer_.graph()[rows.value].type.per_token) return std::nullopt;
  return writer_.value_of(rows, {pitch});
}

void Lifter::lift(const TopK& top, Value result) {
  if (result == top.largest) {
    lifted_[result] = experts_.weights(top.indices);
    return;
  }
  require(!attention_.holds(top.scores), "takes a top k of attention's scores, as sparse attention does");
  require(lifted_.contains(top.scores), "takes a top k of what an earlier one has chosen");
  const PerToken& scores = lifted_.at(top.scores);
  require_own_token(scores.pitch % graph_[top.scores].type.dims.back() == 0, "takes a top k of the tokens");
  experts_.begin(result, scores);
}

void Lifter::lift(Value value) {
  const tensor::Node& node = graph_[value];
  const auto is_scores = [&](Value input) { return attention_.holds(input); };
  const auto is_lifted = [&](Value input) { return lifted_.contains(input); };
  const auto is_chosen = [&](Value input) { return experts_.holds(input); };
  if (const TopK* top = top_k_with(value)) {
    lift(*top, value);
  } else if (node.as<tensor::prim::Matmul>() && is_scores(node.inputs[0]) && is_lifted(node.inputs[1])) {
    lifted_[value] = attention_.end(value, lifted_.at(node.inputs[1]));
  } else if (std::ranges::any_of(node.inputs, is_scores)) {
    attention_.follow(value);
  } else if (std::ranges::any_of(node.inputs, is_chosen)) {
    if (const auto other = std::ranges::find_if(node.inputs, is_lifted); other != node.inputs.end()) {
      lifted_[value] = experts_.end(value, lifted_.at(*other));
    } else {
      experts_.follow(value);
    }
  } else if (node.as<tensor::prim::Matmul>() && std::ranges::all_of(node.inputs, is_lifted)) {
    if (const std::optional<PerToken> product = own_product(node)) {
      lifted_[value] = *product;
    } else {
      attention_.begin(value, lifted_.at(node.inputs[0]), lifted_.at(node.inputs[1]));
    }
  } else if (node.as<tensor::prim::Matmul>() && is_lifted(node.inputs[0]) &&
             lifted_.at(node.inputs[0]).pitch == 1 && graph_[node.inputs[0]].type.dims.back() == length_) {
    lifted_[value] = running_count(value);
  } else {
    lifted_[value] = std::visit(
        Match{[&](const tensor::prim::Input&) {
                return PerToken{writer_.whole(writer_.field(TokenField::id)), 1};
              },
              [&](const tensor::prim::Reshape&) { return lifted_.at(node.inputs[0]); },
              [&](const tensor::prim::View&) {
                return view(lifted_.at(node.inputs[0]), layout_of(graph_, node));
              },
              [&](const tensor::prim::Apply&) { return apply(value); },
              [&](const tensor::prim::Cast&) { return cast(node); },
              [&](const tensor::prim::Concat&) { return concat(node); },
              [&](const tensor::prim::Reduce&) { return reduce(node); },
              [&](const tensor::prim::Gather&) { return gather(node); },
              [&](const tensor::prim::Matmul&) { return linear(node); },
              [&](const auto&) -> PerToken { fail<InputError>("writes activations at computed indices"); }},
        node.primitive);
  }
}

// A model that was traced in float32 says nothing of what may be rounded, so there the weights decide.
std::optional<DType> Lifter::dtype_of(Value value) const {
  if (dtype_ != trace_.dtype) return std::nullopt;
  const std::vector<Value>& users = users_[value];
  const bool is_rounded = users.size() == 1 && graph_[users[0]].as<tensor::prim::Cast>() &&
                          graph_[users[0]].type.element == element_of(dtype_);
  return is_rounded || graph_[value].type.element == element_of(dtype_) ? dtype_ : DType::float32;
}

Rows Lifter::operand(Value value, std::int64_t pitch) {
  if (const auto found = lifted_.find(value); found != lifted_.end()) {
    require_own_token(found->second.pitch == pitch, "combines each token with the others");
    return found->second.rows;
  }
  return leaves_.rows(value, pitch);
}

PerToken Lifter::view(const PerToken& x, const Layout& layout) {
  // In terms of the rows' own columns, whatever order those are in.
  const std::int64_t outer = x.rows.size() / x.pitch;
  const std::optional<Layout> seen =
      composed({{{outer, x.pitch}, {length_, 1, Along::token}, {x.pitch, 1}}}, layout);
  const std::optional<Removed> tokens = seen ? without(*seen, Along::token, length_) : std::nullopt;
  if (!tokens) refuse_mixing("shifts, cuts or steps through the sequence");
  return {writer_.pick(x.rows, tokens->rest), tokens->pitch};
}

PerToken Lifter::apply(Value value) {
  const tensor::Node& node = graph_[value];
  const Function function = node.as<tensor::prim::Apply>()->function;
  const std::int64_t pitch =
      lifted_.at(*std::ranges::find_if(node.inputs, [&](Value input) { return lifted_.contains(input); }))
          .pitch;
  std::vector<Rows> operands;
  operands.reserve(node.inputs.size());
  for (const Value input : node.inputs) operands.push_back(operand(input, pitch));
  writer_.graph().set_scope(node.scope);

  if (function == Function::divide)
    if (const std::optional<Rows> weights = routes_.normalised(operands[0], operands[1]))
      return {*weights, pitch};
  const std::optional<Rows> result = writer_.apply(function, operands, dtype_of(value));
  if (!result) fail<InputError>("takes {} of activations, which a step cannot compute", name_of(function));
  return {*result, pitch};
}

PerToken Lifter::cast(const tensor::Node& node) {
  PerToken x = lifted_.at(node.inputs[0]);
  const Element to = node.type.element;
  if (to == Element::boolean) {
    x.rows = writer_.apply(Function::not_equal, {x.rows, writer_.number(0, x.rows.size())}).value_or(x.rows);
  } else if (to == element_of(dtype_) && to != Element::float32) {
    x.rows = writer_.cast(x.rows, dtype_);
  }
  // Formulas are float32 anyway. As a node, a cast to that would get the wider value stored.
  return x;
}

PerToken Lifter::concat(const tensor::Node& node) {
  const int axis = node.as<tensor::prim::Concat>()->axis;
  const std::int64_t inner = size_from(node.type.dims, axis + 1);
  const auto run = [&](Value part) { return graph_[part].type.dims[axis] * inner; };
  const Value first =
      *std::ranges::find_if(node.inputs, [&](Value input) { return lifted_.contains(input); });
  const std::int64_t pitch = lifted_.at(first).pitch;
  const bool tokens_inside = inner % (pitch * length_) == 0;
  require_own_token(tokens_inside || pitch % run(first) == 0, "pads or extends the sequence");
  const auto pitch_for = [&](std::int64_t columns) {
    return tokens_inside ? pitch : pitch / run(first) * columns;
  };

  std::vector<Rows> parts;
  parts.reserve(node.inputs.size());
  for (const Value part : node.inputs) parts.push_back(operand(part, pitch_for(run(part))));
  writer_.graph().set_scope(node.scope);
  const std::int64_t whole = node.type.dims[axis] * inner;
  return {writer_.concat(parts, node.type.size() / whole / (tokens_inside ? 1 : length_)), pitch_for(whole)};
}

PerToken Lifter::reduce(const tensor::Node& node) {
  const auto& [rows, pitch] = lifted_.at(node.inputs[0]);
  const std::int64_t span = graph_[node.inputs[0]].type.dims.back();
  const Function reduction = node.as<tensor::prim::Reduce>()->reduction;
  require_own_token(pitch % span == 0, "sums or compares along the sequence");
  require(reduction != Function::multiply, "takes a product over activations, which a step cannot compute");
  if (reduction == Function::add)
    if (const std::optional<Rows> sums = routes_.combined(rows, span)) return {*sums, pitch / span};
  if (reduction != Function::minimum)
    return {writer_.reduce(reduction == Function::add ? Reduction::sum : Reduction::max, rows, span),
            pitch / span};
  const Rows largest = writer_.reduce(Reduction::max, writer_.apply(Math::negate, {rows}), span);
  return {writer_.apply(Math::negate, {largest}), pitch / span};
}

// Of two matrices that each token has for itself.
std::optional<PerToken> Lifter::own_product(const tensor::Node& node) {
  const PerToken& a = lifted_.at(node.inputs[0]);
  const PerToken& b = lifted_.at(node.inputs[1]);
  const std::int64_t rows = node.type.dims.end()[-2];
  const std::int64_t depth = graph_[node.inputs[0]].type.dims.back();
  const std::int64_t columns = node.type.dims.back();
  const std::int64_t after = a.pitch / (rows * depth);
  if (a.pitch != after * rows * depth || b.pitch != after * depth * columns) return std::nullopt;
  const std::int64_t batches = a.rows.size() / (rows * depth);
  const Rows left = writer_.pick(a.rows, {{{batches * rows, depth}, {columns, 0}, {depth, 1}}});
  const Rows right =
      writer_.pick(b.rows, {{{batches, depth * columns}, {rows, 0}, {columns, 1}, {depth, columns}}});
  if (const std::optional<Rows> sums = routes_.combined(left, right, depth))
    return PerToken{*sums, after * rows * columns};
  const Rows products = writer_.apply(Math::multiply, {left, right}, DType::float32);
  return PerToken{writer_.reduce(Reduction::sum, products, depth), after * rows * columns};
}

// The weights may be on either side, and may differ from head to head.
PerToken Lifter::linear(const tensor::Node& node) {
  const bool weights_first = lifted_.contains(node.inputs[1]);
  const Value input = node.inputs[weights_first ? 1 : 0];
  const Value weights = node.inputs[weights_first ? 0 : 1];
  const PerToken x =
      weights_first ? view(lifted_.at(input), transposed(graph_[input].type.dims)) : lifted_.at(input);
  Dims dims = node.type.dims;
  if (weights_first) std::swap(dims.back(), dims.end()[-2]);
  const std::int64_t depth = graph_[node.inputs[0]].type.dims.back();
  const std::int64_t outputs = dims.back();
  const std::int64_t rows = dims.end()[-2];
  require_own_token(x.pitch % depth == 0, "multiplies the sequence by a matrix");

  const std::int64_t count = x.rows.size() / depth;
  const std::int64_t after = x.pitch / depth;
  require(count <= kMostMatmuls, "has {} small matmuls a token, and the limit is {}", count, kMostMatmuls);
  const std::int64_t batches = graph_[weights].type.size() / (depth * outputs);
  require(rows % (after * length_) == 0 || !fixed_.may_vary({weights, dense({batches, depth * outputs})}),
          "multiplies each position by a matrix of its own");
  std::vector<Rows> products;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t batch = (i / after * length_ * after + i % after) / rows;
    Layout layout = weights_first ? dense({outputs, depth}) : transposed({depth, outputs});
    layout.offset = batch * depth * outputs;
    const Value row = writer_.value_of(writer_.pick(x.rows, {{{depth, 1}}, i * depth}), {depth});
    products.push_back(
        writer_.whole(writer_.graph().matmul(row, leaves_.matrix({weights, layout}, outputs))));
  }
  const PerToken result{count == 1 ? products[0] : writer_.concat(products, 1), after * outputs};
  return weights_first ? view(result, transposed(dims)) : result;
}

}  // namespace onekernel::lift
