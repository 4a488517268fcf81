#include "support/tensor/random_graph.h"

#include <numeric>
#include <set>

#include "base/util.h"
#include "support/random.h"
#include "support/tensor/custom.h"

namespace onekernel::testing {
namespace {

using tensor::Element;
using tensor::Function;
using tensor::product;
using tensor::Type;

constexpr std::int64_t kMostElements = 6000;

class Maker {
 public:
  explicit Maker(std::uint64_t seed) : random_(seed), has_customs_(seed % 4 == 3) {}

  tensor::Graph make() && {
    pool_.push_back(input({float_element(), dims(random_.between(1, 4))}));
    for (auto steps = random_.between(3, 24); steps > 0; --steps) {
      const Value x = random_.one_in(3) ? random_.pick(pool_) : pool_.back();
      if (const Value next = step(x); type(next).size() <= kMostElements) pool_.push_back(next);
    }
    output(pool_.back());
    for (auto others = random_.between(0, 3); others > 0; --others) output(random_.pick(pool_));
    for (const Value target : writable_)
      if (random_.one_in(4)) assign(target, alike(type(target)));
    return std::move(graph_);
  }

 private:
  [[nodiscard]] Type type(Value x) const { return graph_[x].type; }
  Element float_element() { return random_.pick({Element::float32, Element::bfloat16, Element::float16}); }
  Element element() { return static_cast<Element>(random_.below(tensor::kElements)); }
  Value number(std::int64_t value, Element element) { return graph_.constant(value, {element, {}}); }

  Dims dims(std::int64_t rank) {
    Dims all;
    while (count_of(all) < rank)
      all.push_back(std::min(random_.pick<std::int64_t>({1, 2, 3, 4, 5, 8, 16, 17, 32, 70, 300}),
                             std::max<std::int64_t>(kMostElements / 2 / product(all), 1)));
    random_.shuffle(all);
    return all;
  }

  std::vector<int> some_order(int rank) {
    std::vector<int> axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    random_.shuffle(axes);
    return axes;
  }

  Dims strides(const Dims& dims) {
    Dims all = tensor::dense_strides(dims);
    if (!random_.one_in(3)) return all;
    std::int64_t next = random_.between(1, 2);
    for (const int axis : some_order(count_of(dims))) {
      all[axis] = next;
      next *= dims[axis] + random_.between(0, 1);
    }
    return all;
  }

  Value input(const Type& type) {
    Dims steps = strides(type.dims);
    const bool repeats = type.rank() > 0 && random_.one_in(10);
    if (repeats) steps[random_.below(type.rank())] = 0;
    const Value x = graph_.input(type, steps);
    if (!repeats) writable_.push_back(x);
    small_.insert(x);
    return x;
  }

  void output(Value x) { graph_.output(x, strides(type(x).dims)); }
  void assign(Value target, Value x) {
    if (assigned_.insert(target).second) graph_.assign(target, x);
  }

  // Any value of this type.
  Value alike(const Type& wanted) {
    std::vector<Value> found;
    for (const std::vector<Value>* values : {&pool_, &writable_})
      for (const Value x : *values)
        if (type(x).size() == wanted.size()) found.push_back(x);
    if (found.empty() || random_.one_in(4))
      return graph_.cast(graph_.reshape(graph_.iota(wanted.size()), wanted.dims), wanted.element);
    return cast(graph_.reshape(random_.pick(found), wanted.dims), wanted.element);
  }

  Value operand(const Type& wanted) { return random_.one_in(2) ? input(wanted) : alike(wanted); }

  // A float that is NaN or too large has no integer that all devices agree on.
  Value cast(Value x, Element to) {
    return graph_.cast(is_float(type(x).element) && !is_float(to) ? small(x) : x, to);
  }

  // Whole numbers from -4 to 4, without a negative zero.
  Value small(Value x) {
    const Element element = type(x).element;
    if (small_.contains(x) || !is_float(element)) return x;
    const Value fits = graph_.apply(Function::less, {graph_.apply(Function::abs, {x}), number(5, element)});
    const Value whole = graph_.apply(Function::add, {graph_.apply(Function::trunc, {x}), number(0, element)});
    return *small_.insert(graph_.apply(Function::select, {fits, whole, number(3, element)})).first;
  }

  Value index(const Dims& dims, std::int64_t size) {
    if (product(dims) <= size && random_.one_in(3)) {
      const Value first = number(random_.between(0, size - product(dims)), Element::int64);
      return graph_.reshape(graph_.apply(Function::add, {graph_.iota(product(dims)), first}), dims);
    }
    const Value any =
        graph_.apply(Function::bit_and, {operand({Element::int32, dims}), number(0xFFFF, Element::int32)});
    return graph_.apply(Function::remainder, {any, number(size, Element::int32)});
  }

  Value step(Value x) {
    if (type(x).rank() == 0) return graph_.expand(x, dims(2));
    if (has_customs_ && random_.one_in(4)) return custom(x);
    switch (random_.below(15)) {
      case 0:
        return cast(x, element());
      case 1:
        return reshape(x);
      case 2:
        return graph_.permute(x, some_order(type(x).rank()));
      case 3:
        return window(x);
      case 4:
        return concat(x);
      case 5:
        return gather(x);
      case 6:
        return update(x);
      case 7:
        return update_input(x);
      case 8:
        return reduce(x, {random_.below(type(x).rank()), random_.below(type(x).rank())});
      case 9:
        return normalise(x);
      case 10:
        return random_.one_in(2) ? append(matmul(x)) : matmul(x);
      case 11:
        return matmul(x);
      default:
        return apply(x);
    }
  }

  Value apply(Value x) {
    using enum Function;
    Type other = type(x);
    for (std::int64_t& dim : other.dims) dim = random_.one_in(4) ? 1 : dim;
    // The greater of the two zeros could be either.
    const Function function = is_float(other.element)
                                  ? random_.pick({negate, abs, sqrt, floor, round, add, add, subtract,
                                                  multiply, divide, less, select})
                                  : random_.pick({negate, add, subtract, multiply, maximum, minimum, bit_xor,
                                                  shift_left, equal, select});
    if (arity(function) == 1) return graph_.apply(function, {x});
    std::vector<Value> operands{x, operand(other)};
    random_.shuffle(operands);
    if (function == select) operands.insert(operands.begin(), operand({Element::boolean, type(x).dims}));
    return graph_.apply(function, operands);
  }

  Value reshape(Value x) {
    Dims dims;
    std::int64_t left = type(x).size();
    for (auto tries = random_.between(0, 3); tries > 0; --tries)
      left /= dims.emplace_back(std::gcd(left, random_.pick<std::int64_t>({2, 3, 4, 10, 16, 17, 60})));
    dims.push_back(left);
    random_.shuffle(dims);
    return graph_.reshape(x, dims);
  }

  // A slice in either direction, and perhaps windows along it.
  Value window(Value x) {
    const int axis = random_.below(type(x).rank());
    const std::int64_t step = random_.pick({1, 1, 2, 3, -1, -2});
    const std::int64_t begin = random_.below(type(x).dims[axis]);
    const std::int64_t room = (step > 0 ? type(x).dims[axis] - 1 - begin : begin) / std::abs(step) + 1;
    x = graph_.slice(x, axis, begin, random_.one_in(2) ? room : random_.between(1, room), step);
    if (random_.one_in(2)) return x;
    Dims dims = type(x).dims;
    std::vector<tensor::Walk> walks(dims.size());
    for (int i = 0; i < count_of(dims); ++i) walks[i] = {i, 1};
    const std::int64_t width = std::min(random_.between(2, 3), dims[axis]);
    dims[axis] -= width - 1;
    dims.push_back(width);
    walks.push_back({axis, random_.one_in(4) ? 0 : 1});
    return graph_.view(x, dims, walks, Dims(type(x).rank()));
  }

  Value concat(Value x) {
    const int axis = random_.below(type(x).rank());
    std::vector<Value> parts{x};
    for (int more = random_.pick({1, 1, 2, 7}); more > 0; --more) {
      Type part = type(x);
      part.dims[axis] = random_.one_in(2) ? part.dims[axis] : random_.between(1, 3);
      parts.push_back(random_.one_in(3) ? graph_.constant(2.0F, part) : operand(part));
    }
    random_.shuffle(parts);
    return graph_.concat(parts, axis);
  }

  Value gather(Value x) {
    const Dims shape = random_.pick<Dims>({{}, {1}, {3}, {2, 5}, {20}});
    std::vector<Value> indices;
    for (auto axes = random_.between(1, type(x).rank()); count_of(indices) < axes;)
      indices.push_back(index(shape, type(x).dims[indices.size()]));
    return graph_.gather(x, indices);
  }

  Value scatter(Value x) {
    const int axis = random_.below(type(x).rank());
    Type updates = type(x);
    updates.dims[axis] =
        random_.pick<std::int64_t>({1, 2, 5, std::min<std::int64_t>(updates.dims[axis], 40)});
    Dims shape(updates.rank(), 1);
    shape[axis] = updates.dims[axis];
    const Value where = index(random_.one_in(2) ? shape : updates.dims, type(x).dims[axis]);
    const Value values = operand(updates);
    if (random_.one_in(2)) return graph_.scatter(x, axis, where, values);
    return graph_.scatter(x, axis, where, values, Function::add);
  }

  // Scatters into `x` or into a slice of it, or replaces a slice.
  Value update(Value x) {
    if (random_.one_in(2)) return scatter(x);
    const int axis = random_.below(type(x).rank());
    const std::int64_t begin = random_.below(type(x).dims[axis]);
    const std::int64_t step = random_.between(1, 2);
    const Value old =
        graph_.slice(x, axis, begin, random_.between(1, ceil_div(type(x).dims[axis] - begin, step)), step);
    const Value part =
        random_.one_in(3) ? operand(type(old)) : update(random_.one_in(3) ? reshape(old) : old);
    if (random_.one_in(3)) pool_.push_back(part);
    return graph_.replace_slice(x, axis, begin, step, graph_.reshape(part, type(old).dims));
  }

  // Puts `x` in one place of a new cache, or of one that it may have been computed from.
  Value append(Value x) {
    Type cache = type(x);
    const int axis = random_.below(cache.rank());
    Dims one = cache.dims;
    one.insert(one.begin() + axis, 1);
    cache.dims.insert(cache.dims.begin() + axis, 3);
    const Value target = input(cache);
    const bool writable = !writable_.empty() && writable_.back() == target;
    const Value where = index({}, 3);
    x = graph_.reshape(x, one);
    if (random_.one_in(3)) x = graph_.apply(Function::add, {x, graph_.slice(target, axis, 1, 1)});
    const Value changed = graph_.scatter(target, axis, where, x);
    if (writable && !random_.one_in(4)) assign(target, changed);
    return changed;
  }

  // As a KV cache is used: perhaps through a reshape, several times, and with readers in between.
  Value update_input(Value x) {
    if (writable_.empty()) return x;
    const Value target = random_.pick(writable_);
    Value changed = target;
    for (auto times = random_.between(1, 2); times > 0 && type(target).rank() > 0; --times)
      pool_.push_back(changed = update(random_.one_in(4) ? reshape(changed) : changed));
    assign(target, graph_.reshape(changed, type(target).dims));
    return changed;
  }

  Value reduce(Value x, const std::vector<int>& axes) {
    const Function reduction =
        random_.pick({Function::add, Function::add, Function::maximum, Function::minimum});
    return graph_.reduce(is_float(type(x).element) || !random_.one_in(5) ? reduction : Function::multiply,
                         small(x), axes);
  }

  Value normalise(Value x) {
    const int axis = random_.one_in(4) ? random_.below(type(x).rank()) : type(x).rank() - 1;
    Dims kept = type(x).dims;
    kept[axis] = 1;
    for (auto times = random_.pick({1, 1, 2, 5}); times > 0; --times)
      x = graph_.apply(Function::subtract, {x, graph_.reshape(reduce(x, {axis}), kept)});
    return x;
  }

  Value matmul(Value x) {
    if (type(x).rank() == 1) x = graph_.reshape(x, {1, type(x).size()});
    if (!is_float(type(x).element)) x = graph_.cast(x, float_element());
    x = small(random_.one_in(3) ? normalise(x) : x);
    Type other = type(x);
    const bool on_right = random_.one_in(4);
    const std::int64_t depth = other.dims.end()[on_right ? -2 : -1];
    const std::int64_t side = std::min(random_.pick<std::int64_t>({1, 5, 8, 24, 65, 130}),
                                       std::max<std::int64_t>(kMostElements * depth / other.size(), 1));
    other.dims.resize(random_.one_in(2) ? 0 : other.rank() - 2);
    const bool transposed = random_.one_in(2);
    other.dims.insert(other.dims.end(),
                      {transposed != on_right ? side : depth, transposed != on_right ? depth : side});
    Value y = small(random_.one_in(4) ? alike(other) : input(other));
    std::vector<int> axes(other.rank());
    std::iota(axes.begin(), axes.end(), 0);
    std::swap(axes.back(), axes.end()[-2]);
    if (transposed) y = graph_.permute(y, axes);
    return graph_.matmul(on_right ? y : x, on_right ? x : y, float_element());
  }

  Value custom(Value x) {
    const Type result{type(x).element, random_.one_in(2) ? type(x).dims : dims(random_.between(0, 3))};
    const Value other = cast(random_.pick(pool_), result.element);
    return graph_.custom(random_picker(random_, result, type(x).dims, type(other).dims), {x, other});
  }

  Random random_;
  bool has_customs_;
  tensor::Graph graph_;
  std::vector<Value> pool_;
  std::vector<Value> writable_;  // inputs
  std::set<Value> assigned_;
  std::set<Value> small_;
};

}  // namespace

tensor::Graph random_tensor_graph(std::uint64_t seed) { return Maker(seed).make(); }

}  // namespace onekernel::testing
