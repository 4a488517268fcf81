#include "support/random_graph.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <string>

#include "base/check.h"
#include "base/util.h"
#include "support/decoder.h"
#include "support/random.h"

namespace onekernel::testing {
namespace {

// Keeps the naive evaluation of a matmul quick.
constexpr std::int64_t kMostMatrixElements = 60'000;

// Patterns take rows (per-token values with one axis) that earlier ones made, and make another.
class Generator {
 public:
  Generator(std::uint64_t seed, const GraphOptions& options) : random_(seed), options_(options) {}

  Graph generate() && {
    using Pattern = Value (Generator::*)(Value);
    const std::vector<Pattern> patterns = {
        &Generator::function,  &Generator::combine,       &Generator::broadcast,     &Generator::outer,
        &Generator::cut,       &Generator::join,          &Generator::reduce,        &Generator::norm,
        &Generator::linear,    &Generator::normed_linear, &Generator::normed_linear, &Generator::gated,
        &Generator::residual,  &Generator::tied_head,     &Generator::attend,        &Generator::choice,
        &Generator::rearrange, &Generator::mask,          &Generator::mixture,       &Generator::shuffled};
    rows_ = {graph_.gather(table_, graph_.input(TokenField::id))};
    for (auto left = random_.between(1, options_.most_patterns); left > 0; --left) {
      graph_.set_scope(fmt::format("pattern{}", rows_.size()));
      const Value x = take();
      rows_.push_back(flat((this->*random_.pick(patterns))(x)));
    }
    for (const Value row : rows_) {
      if (taken_.contains(row) && !random_.one_in(6)) continue;
      output(random_.one_in(4) ? folded(row) : row);
      if (random_.one_in(4)) output(graph_.argmax(row));
    }
    // A pattern may give back its input, which leaves every row taken.
    if (graph_.outputs().empty()) output(rows_.back());
    return std::move(graph_);
  }

 private:
  // ---- Sizes and weights ----

  std::int64_t size() {
    if (random_.one_in(8)) return random_.between(500, random_.one_in(4) ? 5000 : 1300);
    return random_.one_in(3) ? random_.pick({1, 2, 8, 32, 64, 96, 128}) : random_.between(3, 100);
  }
  std::int64_t size_beside(std::int64_t other) {
    return std::min(size(), ceil_div(kMostMatrixElements, other));
  }
  DType any_dtype() { return random_.pick({DType::bfloat16, DType::float16, DType::float32}); }
  DType anchor_dtype() {
    return options_.for_gpu ? random_.pick({DType::bfloat16, DType::float16}) : any_dtype();
  }
  DType usual_dtype() { return random_.one_in(6) ? anchor_dtype() : dtype_; }
  Value weight(Dims dims, DType dtype) {
    return graph_.weight(fmt::format("w{}", graph_.size()), std::move(dims), dtype);
  }

  Value matrix(std::int64_t rows, std::int64_t depth, DType dtype) {
    if (rows > 1 && random_.one_in(6)) {
      const std::int64_t upper = random_.between(1, rows - 1);
      return graph_.concat({matrix(upper, depth, dtype), matrix(rows - upper, depth, dtype)}, 0);
    }
    return random_.one_in(4) ? graph_.transpose(weight({depth, rows}, dtype)) : weight({rows, depth}, dtype);
  }

  Value constant(const Dims& dims) {
    std::vector<float> values(Type{.dims = dims}.columns(), random_.pick({0.0F, 1.0F, 1.0F}));
    if (!random_.one_in(4))
      for (float& value : values) value = random_.uniform(-1.5F, 1.5F);
    return graph_.reshape(graph_.constant(std::move(values)), dims);
  }

  // Not per token: weights and constants, behind views and functions.
  Value fixed(Dims dims) {
    const int axis = random_.below(dims.size());
    const std::int64_t length = dims[axis];
    switch (random_.below(12)) {
      case 0:
        return function(fixed(dims));
      case 1: {
        const Value a = constant(dims);
        return mix(a, fixed(dims));
      }
      case 2:
        dims[axis] += 3;
        return graph_.slice(fixed(dims), axis, 2, length + 2);
      case 3:
        if (dims.size() == 2) return graph_.transpose(fixed({dims[1], dims[0]}));
        [[fallthrough]];
      case 4:
      case 5:
        return constant(dims);
      default:
        return weight(dims, random_.one_in(4) ? any_dtype() : dtype_);
    }
  }

  // ---- Rows ----

  [[nodiscard]] std::int64_t columns(Value x) const { return graph_[x].type.columns(); }
  [[nodiscard]] Dims dims(Value x) const { return graph_[x].type.dims; }
  Value flat(Value x) { return graph_.reshape(x, {columns(x)}); }
  Value with(Math math, Value x, float number) { return graph_.apply(math, x, graph_.scalar(number)); }
  void output(Value x) { graph_.output(fmt::format("out{}", graph_.outputs().size()), x); }

  Value take() {
    const Value x = random_.one_in(3) ? random_.pick(rows_) : rows_.back();
    taken_.insert(x);
    return x;
  }

  // With two or three axes.
  Value folded(Value x) {
    Dims shape{columns(x)};
    for (auto cuts = random_.between(1, 2); cuts > 0; --cuts) {
      std::int64_t divisor = random_.between(2, 12);
      while (shape.back() % divisor != 0) --divisor;
      shape.back() /= divisor;
      shape.insert(shape.end() - random_.below(2), divisor);
    }
    return graph_.reshape(x, shape);
  }

  Value fitted(Value x, std::int64_t wanted) {
    if (columns(x) == wanted) return x;
    if (columns(x) < wanted) return project(x, wanted, usual_dtype());
    const std::int64_t begin = random_.between(0, columns(x) - wanted);
    return graph_.slice(x, 0, begin, begin + wanted);
  }

  Value project(Value x, std::int64_t rows, DType dtype) {
    x = fitted(x, std::min(columns(x), ceil_div(4 * kMostMatrixElements, rows)));
    const Value y = graph_.matmul(x, matrix(rows, columns(x), dtype));
    return random_.one_in(4) ? graph_.apply(Math::add, y, weight({rows}, dtype)) : y;
  }

  // Another row, or one that comes straight from the token.
  Value partner(std::int64_t wanted) {
    if (!random_.one_in(4)) return fitted(take(), wanted);
    const Value position = graph_.input(TokenField::position);
    if (wanted < 500 && random_.one_in(2))
      return graph_.gather(matrix(kRandomGraphPositions, wanted, any_dtype()), position);
    const Value field = random_.one_in(3) ? graph_.input(TokenField::id) : position;
    return graph_.apply(Math::sin,
                        graph_.apply(Math::multiply, with(Math::divide, field, 16), constant({wanted})));
  }

  Value positive(Value x) { return with(Math::add, graph_.apply(Math::multiply, x, x), 0.5F); }

  Value mix(Value a, Value b) {
    const Math math = random_.pick({Math::add, Math::add, Math::subtract, Math::multiply, Math::multiply,
                                    Math::divide, Math::maximum, Math::minimum});
    if (random_.one_in(2)) std::swap(a, b);
    if (math == Math::divide) b = positive(b);
    if (math == Math::multiply && graph_[a].type.per_token && graph_[b].type.per_token)
      b = graph_.apply(Math::tanh, b);
    return graph_.apply(math, a, b);
  }

  // ---- Patterns ----

  Value shuffled(Value x) {
    const bool is_normed = random_.one_in(2);
    if (is_normed) x = flat(norm(x));
    x = graph_.permute(x, weight({columns(x)}, DType::float32));
    return is_normed ? linear(x) : x;
  }

  Value function(Value x) {
    if (random_.one_in(5)) return graph_.cast(x, any_dtype());
    if (random_.one_in(5)) return mix(x, graph_.scalar(random_.pick({0.0F, 1.0F, -1.0F, 0.75F})));
    const Math math = random_.pick({Math::negate, Math::exp, Math::sqrt, Math::rsqrt, Math::sin, Math::cos,
                                    Math::tanh, Math::erf, Math::sigmoid, Math::log});
    if (math == Math::exp) x = graph_.apply(Math::sin, x);
    if (math == Math::sqrt || math == Math::rsqrt || math == Math::log) x = positive(x);
    return graph_.apply(math, x);
  }

  Value combine(Value x) { return mix(x, partner(random_.one_in(4) ? 1 : columns(x))); }

  Value broadcast(Value x) {
    x = folded(x);
    Dims shape = dims(x);
    for (std::int64_t& dim : shape) dim = random_.one_in(3) ? 1 : dim;
    shape.erase(shape.begin(), shape.begin() + random_.below(shape.size()));
    if (random_.one_in(2)) return mix(x, fixed(shape));
    return mix(x, graph_.reshape(partner(Type{.dims = shape}.columns()), shape));
  }

  Value outer(Value x) {
    x = fitted(x, std::min(columns(x), random_.between(1, 40)));
    x = graph_.reshape(x, {columns(x), 1});
    return mix(x, partner(random_.between(1, 20)));
  }

  Value cut(Value x) {
    if (random_.one_in(2)) x = folded(x);
    const int axis = random_.below(dims(x).size());
    const std::int64_t length = dims(x)[axis];
    const std::int64_t begin = random_.between(0, length / 2);
    return graph_.slice(x, axis, begin, random_.between(begin + 1, length));
  }

  // Permutes the axes, and may reverse one and repeat the whole.
  Value rearrange(Value x) {
    x = folded(fitted(x, std::min<std::int64_t>(columns(x), 1000)));
    std::vector<std::pair<std::int64_t, std::int64_t>> axes;  // sizes and strides
    std::int64_t stride = columns(x);
    for (const std::int64_t dim : dims(x)) axes.emplace_back(dim, stride /= dim);
    std::int64_t offset = 0;
    if (auto& [length, step] = axes[random_.below(axes.size())]; random_.one_in(3)) {
      offset = (length - 1) * step;
      step = -step;
    }
    if (random_.one_in(3)) axes.emplace_back(2, 0);
    random_.shuffle(axes);
    Dims shape;
    Dims strides;
    for (const auto& [length, step] : axes) {
      shape.push_back(length);
      strides.push_back(step);
    }
    return graph_.view(x, shape, strides, offset);
  }

  // It compares positions, which rounding cannot change.
  Value mask(Value x) {
    const Math math = random_.pick({Math::less, Math::equal});
    const Value position = graph_.input(TokenField::position);
    const Value holds = with(math, position, static_cast<float>(random_.between(0, 9)));
    return graph_.apply(Math::keep, x, with(Math::subtract, holds, 1));
  }

  Value join(Value x) {
    if (random_.one_in(2)) x = folded(x);
    Dims shape = dims(x);
    const int axis = random_.below(shape.size());
    std::vector<Value> parts{x};
    for (auto more = random_.between(1, 2); more > 0; --more) {
      shape[axis] = random_.between(1, shape[axis]);
      parts.push_back(random_.one_in(4) ? fixed(shape)
                                        : graph_.reshape(partner(Type{.dims = shape}.columns()), shape));
    }
    random_.shuffle(parts);
    return graph_.concat(parts, axis);
  }

  Value reduce(Value x) {
    if (!random_.one_in(3)) x = folded(x);
    const Value result = random_.one_in(2) ? graph_.reduce(Reduction::max, x) : mean(graph_, x);
    return random_.one_in(2) ? result : mix(x, result);
  }

  // Over the last axis: an RMS norm, a layer norm or a softmax.
  Value normalised(Value x) {
    if (random_.one_in(5)) {
      x = graph_.apply(Math::exp, graph_.apply(Math::subtract, x, graph_.reduce(Reduction::max, x)));
      return graph_.apply(Math::divide, x, graph_.reduce(Reduction::sum, x));
    }
    if (random_.one_in(3)) x = graph_.apply(Math::subtract, x, mean(graph_, x));
    x = rms_norm(graph_, x, weight({dims(x).back()}, dtype_), 0.1F);
    return random_.one_in(4) ? graph_.apply(Math::add, x, weight({dims(x).back()}, dtype_)) : x;
  }

  Value norm(Value x) { return normalised(random_.one_in(2) ? folded(x) : x); }
  Value linear(Value x) { return project(x, size_beside(columns(x)), usual_dtype()); }
  Value normed_linear(Value x) { return linear(normalised(x)); }
  Value residual(Value x) { return graph_.apply(Math::add, x, project(take(), columns(x), dtype_)); }
  Value tied_head(Value x) { return graph_.matmul(normalised(fitted(x, dims(table_)[1])), table_); }

  Value gated(Value x) {
    if (random_.one_in(2)) x = normalised(x);
    const std::int64_t rows = size_beside(2 * columns(x));
    if (random_.one_in(3)) {
      const Value both = project(x, 2 * rows, dtype_);
      const int axis = random_.below(2);
      const Value halves = graph_.reshape(both, axis == 0 ? Dims{2, rows} : Dims{rows, 2});
      const Value gate = graph_.slice(halves, axis, 0, 1);
      return mix(gate, graph_.slice(halves, axis, 1, 2));
    }
    Value y = function(project(x, rows, dtype_));
    for (int more = random_.one_in(4) ? 2 : 1; more > 0; --more) y = mix(y, project(x, rows, usual_dtype()));
    return y;
  }

  Value attend(Value x) {
    const std::int64_t kv_heads = random_.between(1, 3);
    const std::int64_t heads = kv_heads * random_.between(1, 3);
    const std::int64_t head_size =
        options_.for_gpu ? 4 * random_.between(1, random_.one_in(3) ? 32 : 10) : random_.between(1, 40);
    if (random_.one_in(2)) x = normalised(x);
    const bool head_norm = random_.one_in(2);
    const bool rotary = head_size % 2 == 0 && random_.one_in(2);
    const auto part = [&](std::int64_t count, bool is_value) {
      Value y = random_.one_in(6) ? partner(count * head_size) : project(x, count * head_size, dtype_);
      y = graph_.reshape(y, {count, head_size});
      if (is_value) return graph_.cast(y, usual_dtype());
      if (head_norm) y = normalised(y);
      return rotary ? rotate(graph_, y) : y;
    };
    const Value q = part(heads, false);
    const Value k = part(kv_heads, false);
    const Value v = part(kv_heads, true);
    const std::int64_t window = random_.one_in(2) ? 0 : random_.between(1, 35);
    const float soft_cap = random_.one_in(3) ? random_.uniform(0.5F, 3) : 0;
    const auto sinks = random_.one_in(3) ? std::optional(fixed({heads})) : std::nullopt;
    const Value y =
        graph_.attention(q, k, v, 1 / std::sqrt(static_cast<float>(head_size)), window, soft_cap, sinks);
    return random_.one_in(4) ? normalised(y) : y;
  }

  // An integer as an operand. It is the argmax of a table's row, which rounding cannot change.
  Value choice(Value x) {
    const std::int64_t count = random_.between(1, 700);
    const Value row = graph_.gather(weight({kRandomGraphPositions, count}, any_dtype()),
                                    graph_.input(TokenField::position));
    return mix(x, with(Math::divide, graph_.argmax(row), static_cast<float>(count)));
  }

  // With a matrix of `rows` for each of the route's experts.
  Value experts(Value x, Value route, std::int64_t rows) {
    const std::int64_t count = columns(graph_[route].inputs[0]);
    const std::int64_t depth = dims(x).back();
    const DType dtype = usual_dtype();
    const Value matrices = random_.one_in(3) ? weight({count, rows, depth}, dtype)
                           : random_.one_in(2)
                               ? graph_.transpose(weight({count, depth, rows}, dtype))
                               : graph_.reshape(matrix(count * rows, depth, dtype), {count, rows, depth});
    return graph_.experts(x, route, matrices,
                          random_.one_in(3) ? std::optional(weight({count, rows}, dtype)) : std::nullopt);
  }

  // Its scores come from a table, whose order rounding cannot change.
  Value mixture(Value x) {
    const auto small = [&] { return options_.for_gpu ? 8 * random_.between(1, 5) : random_.between(1, 40); };
    const std::int64_t count = random_.between(1, random_.one_in(4) ? 40 : 6);
    const auto k = static_cast<int>(random_.between(1, std::min<std::int64_t>(count, 5)));
    const Value logits = graph_.gather(weight({kRandomGraphPositions, count}, DType::bfloat16),
                                       graph_.input(TokenField::position));
    const Value route =
        graph_.route(with(Math::add, graph_.cast(logits, DType::float32), 2), k, random_.one_in(2));
    x = fitted(x, small());
    if (random_.one_in(2)) x = normalised(x);
    const std::int64_t rows = small();
    Value y = experts(x, route, 2 * rows);
    if (!random_.one_in(4)) {
      const std::int64_t stride = random_.between(1, 2);
      const auto half = [&](std::int64_t offset) {
        return graph_.view(y, {k, rows}, {2 * rows, stride}, offset);
      };
      const Value gate = function(half(0));
      y = mix(gate, half(stride == 1 ? rows : 1));
    }
    if (random_.one_in(2)) y = experts(random_.one_in(3) ? normalised(y) : y, route, small());
    if (random_.one_in(4)) return y;
    y = graph_.combine(y, route);
    return random_.one_in(2) ? y : mix(y, project(x, columns(y), dtype_));
  }

  Value table() {
    const std::int64_t rows = size() + 20;
    return matrix(rows, size_beside(rows), dtype_);
  }

  Random random_;
  GraphOptions options_;
  Graph graph_;
  DType dtype_ = anchor_dtype();
  Value table_ = table();
  std::vector<Value> rows_;
  std::set<Value> taken_;
};

}  // namespace

Graph random_graph(std::uint64_t seed, const GraphOptions& options) {
  return Generator(seed, options).generate();
}

}  // namespace onekernel::testing
