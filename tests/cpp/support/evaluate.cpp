#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "base/check.h"
#include "base/convert.h"
#include "support/oracle.h"

namespace onekernel::testing {
namespace {

double calculate(Math math, double a, double b) {
  switch (math) {
    case Math::negate:
      return -a;
    case Math::exp:
      return std::exp(a);
    case Math::sqrt:
      return std::sqrt(a);
    case Math::rsqrt:
      return 1 / std::sqrt(a);
    case Math::sin:
      return std::sin(a);
    case Math::cos:
      return std::cos(a);
    case Math::tanh:
      return std::tanh(a);
    case Math::erf:
      return std::erf(a);
    case Math::sigmoid:
      return 1 / (1 + std::exp(-a));
    case Math::add:
      return a + b;
    case Math::subtract:
      return a - b;
    case Math::multiply:
      return a * b;
    case Math::divide:
      return a / b;
    case Math::maximum:
      return std::isunordered(a, b) ? NAN : std::max(a, b);
    case Math::minimum:
      return std::isunordered(a, b) ? NAN : std::min(a, b);
    case Math::less:
      return a < b ? 1 : 0;
    case Math::equal:
      return a == b ? 1 : 0;
    case Math::keep:
      return b == 0 ? 0 : a;
    case Math::log:
      return std::log(a);
  }
  fail<InternalError>("the oracle has no such function");
}

Dims coordinates(std::int64_t column, const Dims& dims) {
  Dims at(dims.size());
  for (std::size_t axis = dims.size(); axis-- > 0; column /= dims[axis]) at[axis] = column % dims[axis];
  return at;
}

// Axes line up from the end, and one of size 1 is broadcast.
std::int64_t column_at(const Dims& at, const Dims& dims) {
  std::int64_t column = 0;
  for (std::size_t axis = 0; axis < dims.size(); ++axis)
    column = column * dims[axis] + (dims[axis] == 1 ? 0 : at[at.size() - dims.size() + axis]);
  return column;
}

// Gives one node's numbers from those of the nodes before it.
struct Evaluator {
  const Graph& graph;
  const WeightSource& weights;
  const std::vector<int>& ids;
  Rounding rounding;
  const std::vector<Numbers>& values;
  const Node& node;

  [[nodiscard]] const Type& type_of(std::size_t input) const { return graph[node.inputs[input]].type; }

  [[nodiscard]] std::span<const double> row(std::size_t input, std::int64_t token) const {
    const Type& type = type_of(input);
    return std::span(values[node.inputs[input]])
        .subspan(type.per_token ? token * type.columns() : 0, type.columns());
  }

  [[nodiscard]] double summed(double sum) const {
    return rounding == Rounding::none ? sum : static_cast<float>(sum);
  }

  [[nodiscard]] double dot(const double* a, const double* b, std::int64_t count) const {
    double sum = 0;
    for (std::int64_t i = 0; i < count; ++i) sum = summed(sum + a[i] * b[i]);
    return sum;
  }

  [[nodiscard]] Numbers rounded(Numbers numbers) const {
    if (rounding == Rounding::every_node && node.type.dtype != DType::int32)
      for (double& number : numbers) number = round_to(node.type.dtype, static_cast<float>(number));
    return numbers;
  }

  template <class Element>
  [[nodiscard]] Numbers tabulate(const Element& element) const {
    const std::int64_t tokens = node.type.per_token ? std::ssize(ids) : 1;
    const std::int64_t columns = node.type.columns();
    Numbers numbers(tokens * columns);
    for (std::int64_t token = 0; token < tokens; ++token)
      for (std::int64_t column = 0; column < columns; ++column)
        numbers[token * columns + column] = static_cast<double>(element(token, column));
    return numbers;
  }

  Numbers operator()(const prim::Input& input) const {
    ensure(input.field != TokenField::given, "the oracle has no steps");
    return tabulate(
        [&](std::int64_t token, std::int64_t) { return input.field == TokenField::id ? ids[token] : token; });
  }

  Numbers operator()(const prim::Weight& weight) const {
    std::vector<float> elements(node.type.columns());
    weights.read(weight.name, 0, DType::float32, std::as_writable_bytes(std::span(elements)));
    return tabulate(
        [&](std::int64_t, std::int64_t column) { return round_to(node.type.dtype, elements[column]); });
  }

  Numbers operator()(const prim::Constant& constant) const {
    return {constant.values.begin(), constant.values.end()};
  }

  Numbers operator()(const prim::Elementwise& elementwise) const {
    return tabulate([&](std::int64_t token, std::int64_t column) {
      const Dims at = coordinates(column, node.type.dims);
      const auto operand = [&](std::size_t input) {
        return row(input, token)[column_at(at, type_of(input).dims)];
      };
      return calculate(elementwise.math, operand(0), operand(node.inputs.size() - 1));
    });
  }

  Numbers operator()(const prim::Cast& /*cast*/) const { return values[node.inputs[0]]; }
  Numbers operator()(const prim::Reshape& /*reshape*/) const { return values[node.inputs[0]]; }

  Numbers operator()(const prim::Transpose& /*transpose*/) const {
    const Dims& dims = node.type.dims;
    const Numbers& from = values[node.inputs[0]];
    return tabulate([&](std::int64_t, std::int64_t column) {
      Dims at = coordinates(column, dims);
      std::swap(at[at.size() - 2], at.back());
      return from[column_at(at, type_of(0).dims)];
    });
  }

  Numbers operator()(const prim::Slice& slice) const {
    return tabulate([&](std::int64_t token, std::int64_t column) {
      Dims at = coordinates(column, node.type.dims);
      at[slice.axis] += slice.begin;
      return row(0, token)[column_at(at, type_of(0).dims)];
    });
  }

  Numbers operator()(const prim::View& view) const {
    return tabulate([&](std::int64_t token, std::int64_t column) {
      const Dims at = coordinates(column, node.type.dims);
      return row(0, token)[std::inner_product(at.begin(), at.end(), view.strides.begin(), view.offset)];
    });
  }

  Numbers operator()(const prim::Permute& /*permute*/) const {
    return tabulate([&](std::int64_t token, std::int64_t column) {
      return row(0, token)[static_cast<std::size_t>(row(1, token)[column])];
    });
  }

  Numbers operator()(const prim::Concat& concat) const {
    return tabulate([&](std::int64_t token, std::int64_t column) {
      Dims at = coordinates(column, node.type.dims);
      std::size_t part = 0;
      for (; at[concat.axis] >= type_of(part).dims[concat.axis]; ++part)
        at[concat.axis] -= type_of(part).dims[concat.axis];
      return row(part, token)[column_at(at, type_of(part).dims)];
    });
  }

  Numbers operator()(const prim::Reduce& reduce) const {
    const std::int64_t span = type_of(0).dims.back();
    const Math math = reduce.reduction == Reduction::sum ? Math::add : Math::maximum;
    return tabulate([&](std::int64_t token, std::int64_t column) {
      const auto numbers = row(0, token).subspan(column * span, span);
      double result = numbers[0];
      for (const double number : numbers.subspan(1)) result = summed(calculate(math, result, number));
      return result;
    });
  }

  Numbers operator()(const prim::Gather& /*gather*/) const {
    return tabulate([&](std::int64_t token, std::int64_t column) {
      return values[node.inputs[0]].at(static_cast<std::int64_t>(row(1, token)[0]) * node.type.dims[0] +
                                       column);
    });
  }

  Numbers operator()(const prim::Matmul& /*matmul*/) const {
    const Numbers x = rounded(values[node.inputs[0]]);
    const Numbers& matrix = values[node.inputs[1]];
    const std::int64_t depth = type_of(0).columns();
    return tabulate([&](std::int64_t token, std::int64_t column) {
      return dot(&x[token * depth], &matrix[column * depth], depth);
    });
  }

  Numbers operator()(const prim::Attention& attention) const {
    const Numbers q = rounded(values[node.inputs[0]]);
    const Numbers k = rounded(values[node.inputs[1]]);
    const Numbers v = rounded(values[node.inputs[2]]);
    const std::int64_t heads = type_of(0).dims[0];
    const std::int64_t kv_heads = type_of(1).dims[0];
    const std::int64_t size = type_of(0).dims[1];
    Numbers out(q.size());
    for (std::int64_t token = 0; token < std::ssize(ids); ++token) {
      const std::int64_t first =
          attention.window == 0 ? 0 : std::max<std::int64_t>(0, token - attention.window + 1);
      for (std::int64_t head = 0; head < heads; ++head) {
        const std::int64_t query = (token * heads + head) * size;
        const auto key = [&](std::int64_t seen) {
          return ((first + seen) * kv_heads + head / (heads / kv_heads)) * size;
        };
        Numbers shares(token - first + 1);
        for (std::int64_t seen = 0; seen < std::ssize(shares); ++seen)
          shares[seen] = summed(attention.scale * dot(&q[query], &k[key(seen)], size));
        if (const double cap = attention.soft_cap; cap != 0)
          for (double& share : shares) share = cap * std::tanh(share / cap);
        const double largest = std::ranges::max(shares);
        double total = 0;
        for (double& share : shares) total += share = std::exp(share - largest);
        if (node.inputs.size() > 3) total += std::exp(row(3, token)[head] - largest);
        for (std::int64_t seen = 0; seen < std::ssize(shares); ++seen)
          for (std::int64_t i = 0; i < size; ++i)
            out[query + i] = summed(out[query + i] + shares[seen] / total * v[key(seen) + i]);
      }
    }
    return out;
  }

  Numbers operator()(const prim::Argmax& /*argmax*/) const {
    return tabulate([&](std::int64_t token, std::int64_t) {
      const auto numbers = row(0, token);
      const auto nan = std::ranges::find_if(numbers, [](double number) { return std::isnan(number); });
      return (nan != numbers.end() ? nan : std::ranges::max_element(numbers)) - numbers.begin();
    });
  }

  Numbers operator()(const prim::AllGather& /*gather*/) const {
    throw std::logic_error("the oracle takes a graph before it is sharded");
  }

  Numbers operator()(const prim::Route& route) const {
    const std::int64_t k = node.type.dims[1];
    return tabulate([&](std::int64_t token, std::int64_t column) {
      const auto scores = row(0, token);
      std::vector<int> order(scores.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::greater{}, [&](int expert) {
        return std::pair(std::isnan(scores[expert]), std::isnan(scores[expert]) ? 0 : scores[expert]);
      });
      if (column < k) return static_cast<double>(order[column]);
      double total = 0;
      for (const int expert : std::span(order).first(k)) total = summed(total + scores[expert]);
      return scores[order[column - k]] / (route.normalise ? total : 1);
    });
  }

  Numbers operator()(const prim::Experts& /*experts*/) const {
    const Numbers x = rounded(values[node.inputs[0]]);
    const std::int64_t rows = node.type.dims[1];
    const std::int64_t depth = type_of(0).dims.back();
    return tabulate([&](std::int64_t token, std::int64_t column) {
      const std::int64_t choice = column / rows;
      const std::int64_t own = static_cast<std::int64_t>(row(1, token)[choice]) * rows + column % rows;
      const std::int64_t input =
          token * type_of(0).columns() + (type_of(0).dims.size() == 2 ? choice * depth : 0);
      const double product = dot(&x[input], &row(2, token)[own * depth], depth);
      return node.inputs.size() > 3 ? product + row(3, token)[own] : product;
    });
  }
};

}  // namespace

std::vector<Numbers> evaluate(const Graph& graph, const WeightSource& weights, const std::vector<int>& ids,
                              Rounding rounding) {
  std::vector<Numbers> values(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    const Evaluator evaluator{graph, weights, ids, rounding, values, graph[value]};
    values[value] = evaluator.rounded(std::visit(evaluator, graph[value].primitive));
  }
  return values;
}

}  // namespace onekernel::testing
