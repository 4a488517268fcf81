#include "compiler/fuse.h"

#include <limits>
#include <utility>

#include "base/check.h"
#include "base/util.h"
#include "compiler/choose_cuts.h"
#include "compiler/formula_writer.h"
#include "compiler/uses.h"
#include "ir/matrices.h"
#include "ir/print.h"

namespace onekernel {
namespace {

void collect_pieces(const Graph& graph, Value matrix, std::vector<Piece>& pieces) {
  const Node& node = graph[matrix];
  if (node.as<prim::Concat>() || node.as<prim::Reshape>()) {
    for (const Value part : node.inputs) collect_pieces(graph, part, pieces);
    return;
  }
  const bool transposed = node.as<prim::Transpose>() != nullptr;
  const Node& weight = transposed ? graph[node.inputs[0]] : node;
  const Dims& dims = node.type.dims;
  const std::int64_t rows = dims[dims.size() - 2];
  for (std::int64_t first = 0; first < node.type.columns(); first += rows * dims.back())
    pieces.push_back({weight.as<prim::Weight>()->name, rows, transposed, first});
}

Formula just(Term term, std::int64_t columns) { return {.columns = columns, .terms = {std::move(term)}}; }

class Fuser {
 public:
  explicit Fuser(const Graph& graph) : graph_(graph), uses_(graph), cuts_(choose_cuts(graph)) {}

  Program run() && {
    for (const auto& [value, anchor] : cuts_) activation(value);
    for (const auto& [name, value] : graph_.outputs()) program_.outputs[name] = activation(value);
    return std::move(program_);
  }

 private:
  // The tensor that holds a value. Its stage is added on first use, after those that it reads.
  int activation(Value value) {
    if (const auto known = activations_.find(value); known != activations_.end()) return known->second;
    const auto cut = cuts_.find(value);
    const Value anchor = cut == cuts_.end() ? kNoAnchor : cut->second;
    const Node& main = graph_[anchor == kNoAnchor ? value : anchor];
    Stage stage{.name =
                    main.scope.empty() ? fmt::format("{}{}", name_of(main.primitive), value) : main.scope};
    StageScope scope{graph_, cuts_, value, anchor, [&](Value operand) {
                       return intern(stage.operands,
                                     operand == anchor ? biases(main) : tensor_of(operand, value));
                     }};
    Body body = main.as<prim::Matmul>()      ? matmul_body(scope, stage)
                : main.as<prim::Attention>() ? attention_body(scope, stage)
                : main.as<prim::Experts>()   ? experts_body(scope, stage)
                : main.as<prim::Route>()     ? route_body(scope)
                : main.as<prim::Permute>()   ? permute_body(scope)
                : main.as<prim::Reduce>()    ? reduce_body(scope)
                : main.as<prim::Argmax>()    ? argmax_body(scope, stage)
                                             : Body{ops::Map{}, {}, epilogue(scope)};
    body.output_dtype = graph_[value].type.dtype;
    body.ranks = ranks_gathering(graph_, uses_, value);
    return activations_[value] = add_stage(std::move(stage), std::move(body));
  }

  int add_stage(Stage stage, Body body) {
    for (const int operand : stage.operands) {
      const Tensor& tensor = program_.tensors[operand];
      body.operands.push_back({tensor.role, tensor.dtype, tensor.columns, tensor.ranks});
    }
    if (stage.matrix >= 0) body.packing = program_.tensors[stage.matrix].packing;
    if (std::holds_alternative<ops::Map>(body.anchor) &&
        std::ranges::any_of(body.operands, [](const Signature& operand) { return operand.ranks > 1; }))
      stage.name += ".collect";
    const std::int64_t columns =
        body.ranks > 1 ? body.ranks * row_pitch(body.epilogue.columns) : body.epilogue.columns;
    stage.output =
        add_tensor({.name = stage.name, .dtype = body.output_dtype, .columns = columns, .ranks = body.ranks});
    stage.body = intern(program_.bodies, std::move(body));
    program_.stages.push_back(std::move(stage));
    return program_.stages.back().output;
  }

  int add_tensor(Tensor tensor) {
    program_.tensors.push_back(std::move(tensor));
    return count_of(program_.tensors) - 1;
  }

  // The tensor that the stage of `stored` reads for `value`.
  int tensor_of(Value value, Value stored) {
    const Node& node = graph_[value];
    if (node.as<prim::Gather>() && (value == stored || !cuts_.contains(value))) return table(node);
    if (node.type.per_token) return activation(node.as<prim::AllGather>() ? node.inputs[0] : value);
    require(node.type.columns() <= std::numeric_limits<std::int32_t>::max(),
            "{} is too large for anything but a matmul or a gather", to_string(node.type));
    Tensor tensor{
        .name = "constant", .role = Role::vector, .dtype = node.type.dtype, .columns = node.type.columns()};
    if (const auto* weight = node.as<prim::Weight>()) tensor.name = weight->name;
    if (const auto* constant = node.as<prim::Constant>()) tensor.values = constant->values;
    return intern(program_.tensors, std::move(tensor));
  }

  // A table is packed like any plain matrix, so a head that is tied to it finds the same tensor.
  int table(const Node& gather) {
    const TokenField field = graph_[gather.inputs[1]].as<prim::Input>()->field;
    if (field == TokenField::carry)
      return program_.carried = intern(program_.tensors, Tensor{.name = kCarried,
                                                                .role = Role::cache,
                                                                .dtype = gather.type.dtype,
                                                                .columns = row_pitch(gather.type.columns())});
    const std::int64_t rows = graph_[gather.inputs[0]].type.dims[0];
    std::int64_t& limit = program_.limits.try_emplace(field, rows).first->second;
    limit = std::min(limit, rows);
    return matrix(gather.inputs[0], {IndexMap{}}, rows);
  }

  int biases(const Node& experts) {
    return matrix(experts.inputs[3], {IndexMap{}}, graph_[experts.inputs[3]].type.dims[0]);
  }

  // In a stack, each matrix has that many rows.
  int matrix(Value value, std::vector<IndexMap> arms, std::int64_t rows, WeightFormat format = {}) {
    const Type& type = graph_[value].type;
    Tensor tensor{.role = Role::matrix,
                  .dtype = type.dtype,
                  .columns = type.dims.back(),
                  .rows = rows,
                  .arms = std::move(arms),
                  .packing = {format.coding, format.group}};
    if (type.dims.size() == 3) {
      tensor.experts = static_cast<int>(type.dims[0]);
      tensor.expert_rows = rows;
      tensor.rows = tensor.experts * round_up(rows, kTileRows);
    }
    collect_pieces(graph_, value, tensor.pieces);
    tensor.name = tensor.pieces.front().weight;
    return intern(program_.tensors, std::move(tensor));
  }

  Formula prologue(StageScope& scope, Value value, std::int64_t span = 0) {
    FormulaWriter writer(scope, graph_[value].type.columns(), span);
    writer.set_value(value);
    return writer.take();
  }

  Formula epilogue(StageScope& scope, FormulaWriter* stats_from = nullptr) {
    FormulaWriter writer(scope, graph_[scope.stored].type.columns(), 0, stats_from);
    writer.set_value(scope.stored);
    return writer.take();
  }

  Body matmul_body(StageScope& scope, Stage& stage) {
    const Node& node = graph_[scope.anchor];
    const std::int64_t depth = graph_[node.inputs[0]].type.columns();
    FormulaWriter input(scope, depth, depth);
    input.set_value(node.inputs[0]);
    Formula after = epilogue(scope, &input);
    const int arms = count_of(scope.arms);
    stage.matrix =
        matrix(node.inputs[1], scope.arms, after.columns * arms, format_of(graph_, node.inputs[1]));
    return {.anchor = ops::Matmul{depth, arms},
            .prologues = {input.take()},
            .epilogue = std::move(after),
            .anchor_dtype = node.type.dtype};
  }

  Body experts_body(StageScope& scope, Stage& stage) {
    const Node& node = graph_[scope.anchor];
    const Dims& input = graph_[node.inputs[0]].type.dims;
    const std::int64_t chosen = node.type.dims[0];
    Body body{.prologues = {prologue(scope, node.inputs[0], input.back())}, .anchor_dtype = node.type.dtype};
    body.prologues.push_back(just(term::Read{scope.operand_of(node.inputs[1]), {}, std::nullopt}, chosen));
    body.epilogue = epilogue(scope);
    const std::int64_t columns = body.epilogue.columns / chosen;
    const int arms = count_of(scope.arms);
    stage.matrix = matrix(node.inputs[2], scope.arms, columns * arms, format_of(graph_, node.inputs[2]));
    stage.route = activation(node.inputs[1]);
    // By now, all stages before this one have been added.
    body.anchor = ops::Experts{.experts = program_.tensors[stage.matrix].experts,
                               .chosen = static_cast<int>(chosen),
                               .depth = input.back(),
                               .columns = columns,
                               .arms = arms,
                               .shares_input = input.size() == 1,
                               .opens_route = std::exchange(last_route_, stage.route) != stage.route};
    return body;
  }

  Body route_body(StageScope& scope) {
    const Node& node = graph_[scope.stored];
    const std::int64_t experts = graph_[node.inputs[0]].type.columns();
    return {ops::Route{static_cast<int>(experts), static_cast<int>(node.type.dims[1]),
                       node.as<prim::Route>()->normalise},
            {prologue(scope, node.inputs[0], experts)},
            just(term::Result{0}, node.type.columns())};
  }

  Body attention_body(StageScope& scope, Stage& stage) {
    const Node& node = graph_[scope.anchor];
    const ops::Attention attention{.heads = static_cast<int>(node.type.dims[0]),
                                   .kv_heads = static_cast<int>(graph_[node.inputs[1]].type.dims[0]),
                                   .head_size = static_cast<int>(node.type.dims[1]),
                                   .scale = node.as<prim::Attention>()->scale,
                                   .window = node.as<prim::Attention>()->window,
                                   .soft_cap = node.as<prim::Attention>()->soft_cap,
                                   .has_sinks = node.inputs.size() > 3};
    Body body{.anchor = attention, .anchor_dtype = node.type.dtype};
    for (const Value input : node.inputs)
      body.prologues.push_back(prologue(scope, input, attention.head_size));
    body.epilogue = epilogue(scope);
    stage.cache = add_tensor({.name = stage.name + ".cache",
                              .role = Role::cache,
                              .dtype = node.type.dtype,
                              .columns = attention.kv_heads * attention.cache_columns()});
    return body;
  }

  Body permute_body(StageScope& scope) {
    const Node& node = graph_[scope.stored];
    return {ops::Permute{node.type.columns()},
            {prologue(scope, node.inputs[0]), prologue(scope, node.inputs[1])},
            just(term::Result{0}, node.type.columns())};
  }

  Body reduce_body(StageScope& scope) {
    const Node& node = graph_[scope.stored];
    return {ops::Reduce{node.as<prim::Reduce>()->reduction, graph_[node.inputs[0]].type.dims.back()},
            {prologue(scope, node.inputs[0])},
            just(term::Result{0}, node.type.columns())};
  }

  // Adds the stage for the parts, and leaves `stage` to merge them.
  Body argmax_body(StageScope& scope, Stage& stage) {
    Formula row = prologue(scope, graph_[scope.stored].inputs[0]);
    const std::int64_t columns = row.columns;
    require(columns <= ops::ArgmaxParts::kMaxColumns, "argmax: {} columns are more than the {} that it takes",
            columns, ops::ArgmaxParts::kMaxColumns);
    const std::int64_t parts = ceil_div(columns, kArgmaxPart);
    stage.operands = {
        add_stage({.name = stage.name + ".parts", .operands = stage.operands},
                  {ops::ArgmaxParts{columns}, {std::move(row)}, just(term::Result{0}, 2 * parts)})};
    return {ops::ArgmaxMerge{parts},
            {just(term::Read{0, {}, std::nullopt}, 2 * parts)},
            just(term::Result{0}, 1)};
  }

  const Graph& graph_;
  Uses uses_;
  Cuts cuts_;
  Program program_;
  std::map<Value, int> activations_;
  int last_route_ = -1;
};

}  // namespace

Program fuse(const Graph& graph) {
  require(!graph.outputs().empty(), "the graph has no outputs");
  return Fuser(graph).run();
}

}  // namespace onekernel
