#include "onekernel/graph.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/check.h"
#include "base/util.h"
#include "ir/math.h"
#include "ir/print.h"

namespace onekernel {
namespace {

// Tasks index all 16 rows of an activation with 32 bits. A matrix is indexed with 64.
constexpr std::int64_t kMaxColumns = std::int64_t{1} << 26;
constexpr std::int64_t kMaxElements = std::int64_t{1} << 40;
// A float32 holds every expert's or column's number up to here.
constexpr std::int64_t kMostRouted = std::int64_t{1} << 24;

void check_dims(const Type& type, std::string_view what) {
  const std::int64_t limit = type.per_token ? kMaxColumns : kMaxElements;
  std::int64_t elements = 1;
  for (const std::int64_t dim : type.dims) {
    require(dim > 0 && dim <= kMaxColumns && dim <= limit / elements, "{}: {} is empty or too large", what,
            to_string(type));
    elements *= dim;
  }
}

void check_format(const std::string& name, DType dtype, const WeightFormat& format) {
  const int group = format.group;
  require(is_scaled(format.coding)
              ? group >= kLeastGroup && group <= kLargestGroup && std::has_single_bit<unsigned>(group)
              : group == 0,
          "weight: {} cannot be {} in groups of {}", name, name_of(format.coding), group);
  require(format.coding != Coding::lossless || dtype == DType::bfloat16,
          "weight: {} is {}, and only bfloat16 can be lossless", name, name_of(dtype));
}

int checked_axis(const Type& type, int axis, std::string_view what) {
  const int rank = count_of(type.dims);
  require(axis >= -rank && axis < rank, "{}: {} has no axis {}", what, to_string(type), axis);
  return axis < 0 ? axis + rank : axis;
}

DType as_float(DType dtype) { return dtype == DType::int32 ? DType::float32 : dtype; }

DType promote(DType a, DType b) { return a == b ? as_float(a) : DType::float32; }

bool is_scalar(const Node& node) { return node.as<prim::Constant>() != nullptr && node.type.dims.empty(); }

bool is_matrix(const Graph& graph, Value value) {
  const Node& node = graph[value];
  if (node.type.dims.size() != 2) return false;
  if (node.as<prim::Transpose>()) return graph[node.inputs[0]].as<prim::Weight>() != nullptr;
  if (const auto* concat = node.as<prim::Concat>())
    return concat->axis == 0 && std::ranges::all_of(node.inputs, [&](Value part) {
             return is_matrix(graph, part) && graph[part].type.dtype == node.type.dtype;
           });
  return node.as<prim::Weight>() != nullptr;
}

const Type& matrix_type(const Graph& graph, Value value, std::string_view what) {
  require(is_matrix(graph, value),
          "{}: {} is not a matrix (a weight of two axes, its transpose, or such joined along axis 0)", what,
          to_string(graph[value].type));
  return graph[value].type;
}

bool is_stack(const Graph& graph, Value value) {
  const Node& node = graph[value];
  if (node.type.dims.size() != 3) return false;
  if (node.as<prim::Transpose>()) return graph[node.inputs[0]].as<prim::Weight>() != nullptr;
  if (node.as<prim::Reshape>())
    return is_matrix(graph, node.inputs[0]) && graph[node.inputs[0]].type.dims[1] == node.type.dims[2];
  return node.as<prim::Weight>() != nullptr;
}

std::int64_t choices_of(const Graph& graph, Value route, std::string_view what) {
  require(graph[route].as<prim::Route>() != nullptr, "{}: {} is not a route", what,
          to_string(graph[route].type));
  return graph[route].type.dims[1];
}

}  // namespace

std::int64_t Type::columns() const {
  std::int64_t product = 1;
  for (const std::int64_t dim : dims) product *= dim;
  return product;
}

const Node& Graph::operator[](Value value) const {
  require(value >= 0 && value < size(), "value {} is not in this graph", value);
  return nodes_[value];
}

Value Graph::append(Node node) {
  if (const auto* weight = node.as<prim::Weight>()) weights_.emplace(weight->name, size());
  nodes_.push_back(std::move(node));
  return size() - 1;
}

Value Graph::add(Primitive primitive, std::vector<Value> inputs, Type type) {
  check_dims(type, name_of(primitive));
  return append({std::move(primitive), std::move(inputs), std::move(type), scope_});
}

Value Graph::input(TokenField field) {
  require(field != TokenField::expert, "input: a token's experts come from a route");
  return add(prim::Input{field}, {}, {DType::int32, true, {1}});
}

Value Graph::weight(const std::string& name, Dims dims, DType dtype, WeightFormat format) {
  require(dtype != DType::int32, "weight: {} must have a floating-point dtype", name);
  check_format(name, dtype, format);
  Type type{dtype, false, std::move(dims)};
  const auto known = weights_.find(name);
  if (known == weights_.end()) return add(prim::Weight{name, format}, {}, std::move(type));
  const Node& earlier = nodes_[known->second];
  const WeightFormat earlier_format = earlier.as<prim::Weight>()->format;
  require(earlier.type == type && earlier_format == format, "weight: {} is both {}{} and {}{}", name,
          to_string(earlier.type), suffix_of(earlier_format), to_string(type), suffix_of(format));
  return known->second;
}

Value Graph::constant(std::vector<float> values) {
  Type type{DType::float32, false, {count_of(values)}};
  return add(prim::Constant{std::move(values)}, {}, std::move(type));
}

Value Graph::scalar(float value) { return add(prim::Constant{{value}}, {}, {}); }

Value Graph::apply(Math math, Value x) {
  require(arity(math) == 1, "{} takes two operands", name_of(math));
  Type type = (*this)[x].type;
  type.dtype = as_float(type.dtype);
  return add(prim::Elementwise{math}, {x}, std::move(type));
}

Value Graph::apply(Math math, Value a, Value b) {
  require(arity(math) == 2, "{} takes one operand", name_of(math));
  const Type& left = (*this)[a].type;
  const Type& right = (*this)[b].type;
  Type type{promote(is_scalar(nodes_[a]) ? right.dtype : left.dtype,
                    is_scalar(nodes_[b]) ? left.dtype : right.dtype),
            left.per_token || right.per_token, Dims(std::max(left.dims.size(), right.dims.size()), 1)};
  for (const Type* operand : {&left, &right}) {
    auto dim = type.dims.end() - count_of(operand->dims);
    for (const std::int64_t size : operand->dims) {
      require(size == 1 || *dim == 1 || size == *dim, "{}: {} and {} do not broadcast", name_of(math),
              to_string(left), to_string(right));
      *dim = std::max(*dim, size);
      ++dim;
    }
  }
  return add(prim::Elementwise{math}, {a, b}, std::move(type));
}

Value Graph::cast(Value x, DType dtype) {
  Type type = (*this)[x].type;
  if (type.dtype == dtype) return x;
  require(dtype != DType::int32, "cast: {} cannot become int32", to_string(type));
  type.dtype = dtype;
  return add(prim::Cast{}, {x}, std::move(type));
}

Value Graph::reshape(Value x, Dims dims) {
  const Type& from = (*this)[x].type;
  Type type{from.dtype, from.per_token, std::move(dims)};
  check_dims(type, "reshape");
  require(type.columns() == from.columns(), "reshape: {} cannot become {}", to_string(from), to_string(type));
  return type == from ? x : add(prim::Reshape{}, {x}, std::move(type));
}

Value Graph::transpose(Value x) {
  Type type = (*this)[x].type;
  const std::size_t rank = type.dims.size();
  require(!type.per_token && (rank == 2 || rank == 3), "transpose: {} is not a matrix", to_string(type));
  std::swap(type.dims[rank - 2], type.dims[rank - 1]);
  return add(prim::Transpose{}, {x}, std::move(type));
}

Value Graph::slice(Value x, int axis, std::int64_t begin, std::int64_t end) {
  Type type = (*this)[x].type;
  axis = checked_axis(type, axis, "slice");
  require(begin >= 0 && begin < end && end <= type.dims[axis], "slice: axis {} of {} has no range {}-{}",
          axis, to_string(type), begin, end);
  type.dims[axis] = end - begin;
  return add(prim::Slice{axis, begin}, {x}, std::move(type));
}

Value Graph::concat(const std::vector<Value>& parts, int axis) {
  require(!parts.empty(), "concat: there are no parts");
  Type type = (*this)[parts[0]].type;
  axis = checked_axis(type, axis, "concat");
  for (std::size_t i = 1; i < parts.size(); ++i) {
    const Type& part = (*this)[parts[i]].type;
    Dims dims = part.dims;
    if (dims.size() == type.dims.size()) dims[axis] = type.dims[axis];
    require(dims == type.dims, "concat: {} and {} differ beside axis {}", to_string(nodes_[parts[0]].type),
            to_string(part), axis);
    type.dims[axis] += part.dims[axis];
    type.dtype = promote(type.dtype, part.dtype);
    type.per_token |= part.per_token;
  }
  return add(prim::Concat{axis}, parts, std::move(type));
}

Value Graph::view(Value x, Dims dims, Dims strides, std::int64_t offset) {
  const Type& from = (*this)[x].type;
  Type type{from.dtype, from.per_token, std::move(dims)};
  check_dims(type, "view");
  const std::int64_t columns = from.columns();
  bool inside = strides.size() == type.dims.size() && offset >= 0 && offset < columns;
  std::int64_t least = offset;
  std::int64_t most = offset;
  for (std::size_t axis = 0; inside && axis < strides.size(); ++axis) {
    const std::int64_t longest = columns / std::max<std::int64_t>(type.dims[axis] - 1, 1);
    inside = strides[axis] >= -longest && strides[axis] <= longest;
    if (inside) (strides[axis] < 0 ? least : most) += strides[axis] * (type.dims[axis] - 1);
  }
  require(inside && least >= 0 && most < columns,
          "view: {} needs a stride for each axis, and must stay in {}", to_string(type), to_string(from));
  return add(prim::View{std::move(strides), offset}, {x}, std::move(type));
}

Value Graph::reduce(Reduction reduction, Value x) {
  Type type = (*this)[x].type;
  require(type.per_token && !type.dims.empty(), "reduce: {} is not per token, or has no axis",
          to_string(type));
  type.dims.back() = 1;
  type.dtype = DType::float32;
  return add(prim::Reduce{reduction}, {x}, std::move(type));
}

Value Graph::permute(Value x, Value order) {
  Type type = (*this)[x].type;
  const Node& table = (*this)[order];
  require(type.per_token && type.dims.size() == 1 && type.dims[0] <= kMostRouted &&
              table.as<prim::Weight>() && table.type == Type{DType::float32, false, type.dims},
          "permute: {} is not a float32 weight with a column for each of {}", to_string(table.type),
          to_string(type));
  type.dtype = as_float(type.dtype);
  return add(prim::Permute{}, {x, order}, std::move(type));
}

Value Graph::gather(Value matrix, Value index) {
  const Type& table = matrix_type(*this, matrix, "gather");
  const auto* input = (*this)[index].as<prim::Input>();
  require(input != nullptr && input->field != TokenField::given,
          "gather: the index must be a token's id or position");
  return add(prim::Gather{}, {matrix, index}, {table.dtype, true, {table.dims[1]}});
}

Value Graph::carried(std::int64_t columns, DType dtype) {
  const Value table = weight(kCarried, {1, columns}, dtype);
  return gather(table, input(TokenField::carry));
}

Value Graph::matmul(Value x, Value matrix) {
  const Type& weights = matrix_type(*this, matrix, "matmul");
  const Type& rows = (*this)[x].type;
  require(rows.per_token && rows.dims == Dims{weights.dims[1]}, "matmul: {} does not fit the matrix {}",
          to_string(rows), to_string(weights));
  return add(prim::Matmul{}, {x, matrix}, {weights.dtype, true, {weights.dims[0]}});
}

Value Graph::attention(Value q, Value k, Value v, float scale, std::int64_t window, float soft_cap,
                       std::optional<Value> sinks) {
  const Type& query = (*this)[q].type;
  const Type& key = (*this)[k].type;
  const Type& value = (*this)[v].type;
  require(query.per_token && key.per_token && value.per_token && query.dims.size() == 2 &&
              key.dims.size() == 2 && key.dims == value.dims && query.dims[1] == key.dims[1] &&
              query.dims[0] % key.dims[0] == 0,
          "attention: q {}, k {} and v {} do not fit together", to_string(query), to_string(key),
          to_string(value));
  require(std::isfinite(scale) && window >= 0 && window <= kMaxColumns,
          "attention: scale {} or window {} is out of range", scale, window);
  require(std::isfinite(soft_cap) && soft_cap >= 0, "attention: soft cap {} is out of range", soft_cap);
  std::vector<Value> inputs{q, k, v};
  if (sinks) {
    const Type& type = (*this)[inputs.emplace_back(*sinks)].type;
    require(!type.per_token && type.dims == Dims{query.dims[0]}, "attention: sinks {} do not fit q {}",
            to_string(type), to_string(query));
  }
  return add(prim::Attention{scale, window, soft_cap}, std::move(inputs),
             {as_float(value.dtype), true, query.dims});
}

Value Graph::argmax(Value x) {
  const Type& type = (*this)[x].type;
  require(type.per_token && type.dims.size() == 1, "argmax: {} is not one row a token", to_string(type));
  return add(prim::Argmax{}, {x}, {DType::int32, true, {1}});
}

Value Graph::route(Value scores, int k, bool normalise) {
  const Type& type = (*this)[scores].type;
  require(type.per_token && type.dims.size() == 1 && type.dims[0] <= kMostRouted,
          "route: {} is not one row a token, of at most {} scores", to_string(type), kMostRouted);
  require(k >= 1 && k <= type.dims[0], "route: {} cannot be chosen of {}", k, to_string(type));
  return add(prim::Route{normalise}, {scores}, {DType::float32, true, {2, k}});
}

Value Graph::experts(Value x, Value route, Value matrices, std::optional<Value> biases) {
  const std::int64_t k = choices_of(*this, route, "experts");
  const Type& scores = nodes_[nodes_[route].inputs[0]].type;
  const Type& stack = (*this)[matrices].type;
  require(
      is_stack(*this, matrices) && stack.dims[0] == scores.dims[0],
      "experts: {} is not a matrix for each of the scores {} (a weight of three axes, its transpose, or a "
      "reshaped matrix)",
      to_string(stack), to_string(scores));
  const Type& rows = (*this)[x].type;
  require(rows.per_token && (rows.dims == Dims{stack.dims[2]} || rows.dims == Dims{k, stack.dims[2]}),
          "experts: {} does not fit {} of the matrices {}", to_string(rows), k, to_string(stack));
  std::vector<Value> inputs{x, route, matrices};
  if (biases) {
    const Type& table = matrix_type(*this, inputs.emplace_back(*biases), "experts");
    require(table.dims == Dims{stack.dims[0], stack.dims[1]}, "experts: biases {} do not fit the matrices {}",
            to_string(table), to_string(stack));
  }
  return add(prim::Experts{}, std::move(inputs), {stack.dtype, true, {k, stack.dims[1]}});
}

Value Graph::combine(Value y, Value route) {
  const std::int64_t k = choices_of(*this, route, "combine");
  const Type type = (*this)[y].type;
  require(type.per_token && type.dims.size() == 2 && type.dims[0] == k,
          "combine: {} is not a row for each of {} choices", to_string(type), k);
  const Value scores = view(route, {k, 1}, {1, 0}, k);
  const Value weighted = cast(apply(Math::multiply, y, scores), as_float(type.dtype));
  const auto row = [&](std::int64_t choice) {
    return view(weighted, {type.dims[1]}, {1}, choice * type.dims[1]);
  };
  Value sum = row(0);
  for (std::int64_t choice = 1; choice < k; ++choice) sum = apply(Math::add, sum, row(choice));
  return sum;
}

void Graph::output(const std::string& name, Value x) {
  require((*this)[x].type.per_token, "output {}: {} is not per token", name, to_string(nodes_[x].type));
  require(outputs_.emplace(name, x).second, "output {} is named twice", name);
}

}  // namespace onekernel
