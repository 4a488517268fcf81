#include "compiler/shard.h"

#include <numeric>

#include "base/check.h"
#include "base/util.h"
#include "compiler/choose_portions.h"
#include "ir/print.h"
#include "ir/views.h"
#include "ops/layout.h"

namespace onekernel {
namespace {

// The indices of `portion` that lie in `range`, counted from its beginning.
Portion within(const Portion& portion, Interval range) {
  Portion inside{portion.axis};
  for (const std::vector<Interval>& runs : portion.runs) {
    std::vector<Interval>& own = inside.runs.emplace_back();
    for (auto run = std::ranges::upper_bound(runs, range.begin, {}, &Interval::end);
         run != runs.end() && run->begin < range.end; ++run)
      own.push_back(
          {std::max(run->begin, range.begin) - range.begin, std::min(run->end, range.end) - range.begin});
  }
  return inside;
}

bool is_in_order(const prim::View& view, const Dims& dims) {
  std::int64_t stride = 1;
  for (int axis = count_of(dims) - 1; axis >= 0; stride *= dims[axis--])
    if (dims[axis] > 1 && view.strides[axis] != stride) return false;
  return view.offset == 0;
}

class Sharder {
 public:
  Sharder(const Graph& from, int ranks)
      : from_(from),
        ranks_(ranks),
        divisions_(choose_portions(from, ranks)),
        copies_(from.size()),
        is_term_(from.size()) {}

  Sharded run() && {
    for (Value value = 0; value < from_.size(); ++value) {
      if (divisions_[value].split == Split::unused) continue;
      to_.set_scope(from_[value].scope);
      copies_[value] = copy(value);
    }
    for (const auto& [name, value] : from_.outputs()) to_.output(name, summed(value));
    return {std::move(to_), std::move(shards_)};
  }

 private:
  [[nodiscard]] Portion held(Value value) const {
    return divisions_[value].split == Split::kept ? divisions_[value].portion : Portion{};
  }

  Value copy(Value value) {
    const Division& division = divisions_[value];
    Node node = from_[value];
    if (node.as<prim::Weight>() || node.as<prim::Constant>()) return leaf(node, division.portion);
    if (passes_terms_on(value)) {
      is_term_[value] = true;
      for (Value& input : node.inputs) input = copies_[input];
      return to_.append(std::move(node));
    }
    if (is_view(node) && !division.portion.is_whole())
      return select(node.inputs[0], operand_map(from_, node, 0), node.type.dims, division.portion);

    for (int i = 0; i < count_of(node.inputs); ++i) {
      const Portion wanted = wanted_of(from_, from_[value], i, division, ranks_);
      node.inputs[i] =
          is_matrix_input(node, i) ? matrix(node.inputs[i], wanted) : take(node.inputs[i], wanted);
    }
    is_term_[value] = division.split == Split::summed;
    if (!is_term_[value]) node.type.dims = dims_of(node.type.dims, division.portion);
    const Value own = to_.append(std::move(node));
    return division.split == Split::gathered ? gathered(own, from_[value].type) : own;
  }

  // A sum over the ranks waits as long as what follows is linear, so that a token's experts need only one.
  [[nodiscard]] bool passes_terms_on(Value value) const {
    const Node& node = from_[value];
    const auto terms = std::ranges::count_if(node.inputs, [&](Value input) { return is_term_[input]; });
    const auto grows = [&](Value input) {
      return is_term_[input] && from_[input].type.columns() < node.type.columns();
    };
    if (terms == 0 || !held(value).is_whole() || std::ranges::any_of(node.inputs, grows)) return false;
    if (const auto* elementwise = node.as<prim::Elementwise>())
      return elementwise->math == (terms == 2 ? Math::add : Math::multiply);
    return is_view(node) || node.as<prim::Cast>();
  }

  // [ranks, pitch], in which each rank has a row.
  Value all_gather(Value own, DType dtype) {
    const Node node = to_[own];
    // What is sent has no other use, so it can be stored straight into the result.
    const Value sent = to_.append({prim::Cast{}, {own}, {dtype, true, node.type.dims}, node.scope});
    return to_.append(
        {prim::AllGather{}, {sent}, {dtype, true, {ranks_, row_pitch(node.type.columns())}}, node.scope});
  }

  Value gathered(Value own, const Type& whole) {
    const std::int64_t each = to_[own].type.columns();
    // A matmul's result may be wanted more precisely than its dtype has it, as logits are.
    const Value all = all_gather(own, to_[own].as<prim::Matmul>() ? DType::float32 : whole.dtype);
    const Value joined =
        to_.reshape(each == row_pitch(each) ? all : to_.slice(all, 1, 0, each), {ranks_ * each});
    return to_.cast(to_.reshape(to_.slice(joined, 0, 0, whole.columns()), whole.dims), whole.dtype);
  }

  // The value's copy, after adding up the ranks' terms in their order if it is one.
  Value summed(Value value) {
    if (!is_term_[value]) return copies_[value];
    const Type& type = from_[value].type;
    const Value all = all_gather(copies_[value], DType::float32);
    const auto term = [&](int rank) {
      return to_.view(all, {type.columns()}, {1}, rank * row_pitch(type.columns()));
    };
    Value sum = term(0);
    for (int rank = 1; rank < ranks_; ++rank) sum = to_.apply(Math::add, sum, term(rank));
    is_term_[value] = false;
    return copies_[value] = to_.cast(to_.reshape(sum, type.dims), type.dtype);
  }

  Value take(Value value, const Portion& wanted) {
    return held(value) == wanted ? summed(value) : select(value, {}, from_[value].type.dims, wanted);
  }

  // A portion of the value with those dims whose columns `map` finds in `operand`.
  Value select(Value operand, const IndexMap& map, const Dims& dims, const Portion& portion) {
    const Value source = summed(operand);
    const Type type = to_[source].type;
    const Dims own_dims = dims_of(dims, portion);
    std::vector<std::pair<Dims, std::int64_t>> views;
    std::vector<int> view_of_rank;
    for (int rank = 0; rank < ranks_; ++rank) {
      const std::optional<prim::View> view =
          view_for(rank, portion, dims, map, held(operand), from_[operand].type.dims);
      if (!view) refuse(operand);
      view_of_rank.push_back(intern(views, {view->strides, view->offset}));
    }
    if (views.size() == 1) {
      const auto& [strides, offset] = views[0];
      const bool is_all =
          Type{.dims = own_dims}.columns() == type.columns() && is_in_order({strides, offset}, own_dims);
      return is_all ? to_.reshape(source, own_dims) : to_.view(source, own_dims, strides, offset);
    }
    // The ranks want different columns of what they all have. Each keeps one of the views.
    std::optional<Value> kept;
    for (int i = 0; i < count_of(views); ++i) {
      Portion ones;
      for (const int view : view_of_rank) ones.runs.push_back({view == i ? Interval{0, 1} : Interval{1, 2}});
      const Value mask = leaf({prim::Constant{{1}}, {}, {type.dtype, false, {1}}}, ones);
      const Value view =
          to_.apply(Math::keep, to_.view(source, own_dims, views[i].first, views[i].second), mask);
      kept = kept ? to_.apply(Math::add, *kept, view) : view;
    }
    return kept.value_or(source);
  }

  // The largest groups that lie in one of the whole's on every rank.
  [[nodiscard]] int group_of(const Node& node, const Portion& portion) const {
    const auto* weight = node.as<prim::Weight>();
    if (weight == nullptr || !is_scaled(weight->format.coding)) return 0;
    std::int64_t group = weight->format.group;
    if (portion.axis == count_of(node.type.dims) - 1)
      for (const std::vector<Interval>& runs : portion.runs)
        for (const Interval& run : runs)
          group = std::gcd(group, std::gcd(run.begin, run == runs.back() ? 0 : run.end));
    require(group >= kLeastGroup,
            "tensor_parallel_size {} cuts the {} columns of the quantised {} at no multiple of {}", ranks_,
            node.type.dims.back(), weight->name, kLeastGroup);
    return static_cast<int>(group);
  }

  Value leaf(const Node& node, const Portion& portion) {
    const auto* weight = node.as<prim::Weight>();
    const WeightFormat format = weight ? weight->format : WeightFormat{};
    if (portion.is_whole())
      return weight ? to_.weight(weight->name, node.type.dims, node.type.dtype, format) : to_.append(node);
    Shard part{weight ? weight->name : "",
               weight ? std::vector<float>{} : node.as<prim::Constant>()->values,
               node.type.dims,
               portion,
               format,
               group_of(node, portion)};
    for (int number = 1;; ++number) {
      const std::string name =
          fmt::format("{} (shard {})",
                      weight ? weight->name : fmt::format("{} constant", name_of(node.type.dtype)), number);
      if (const auto [known, is_new] = shards_.try_emplace(name, part); is_new || known->second == part)
        return to_.weight(name, dims_of(node.type.dims, portion), node.type.dtype,
                          {format.coding, part.own_group});
    }
  }

  Value matrix(Value value, const Portion& portion) {
    const Node& node = from_[value];
    const Dims& dims = node.type.dims;
    const int last = count_of(dims) - 1;
    if (node.as<prim::Weight>()) return leaf(node, portion);
    if (node.as<prim::Transpose>()) {
      const int axis = portion.axis < last - 1 ? portion.axis : 2 * last - 1 - portion.axis;
      return to_.transpose(matrix(node.inputs[0], portion.along(axis)));
    }
    if (node.as<prim::Reshape>()) {
      const Portion rows = portion.axis == last
                               ? portion.along(1)
                               : image_of(portion, {dims[0], dims[1]}, {}, {dims[0] * dims[1]});
      return to_.reshape(matrix(node.inputs[0], rows), dims_of(dims, portion));
    }
    std::vector<Value> parts;
    std::int64_t begin = 0;
    for (const Value part : node.inputs) {
      const Interval rows{begin, begin + from_[part].type.dims[0]};
      begin = rows.end;
      // Rows past the end are zeros, in every part.
      const bool is_split = !portion.is_whole() && portion.axis == 0;
      const bool has_zeros = is_split && portion.runs.back().back().end > dims[0];
      const Portion own = has_zeros  ? in_parts(0, rows.size(), ranks_)
                          : is_split ? within(portion, rows)
                                     : portion;
      if (is_split && !own.is_even()) refuse(part);
      parts.push_back(matrix(part, own));
    }
    return to_.concat(parts, 0);
  }

  [[noreturn]] void refuse(Value value) const {
    fail<InputError>("tensor_parallel_size {} does not divide {} in {} into parts of one shape", ranks_,
                     to_string(from_[value].type),
                     from_[value].scope.empty() ? "the graph" : from_[value].scope);
  }

  const Graph& from_;
  int ranks_;
  std::vector<Division> divisions_;
  Graph to_;
  Shards shards_;
  std::vector<Value> copies_;
  std::vector<bool> is_term_;  // its copy has yet to be added to those of the other ranks
};

}  // namespace

Sharded shard(const Graph& graph, int ranks) { return Sharder(graph, ranks).run(); }

}  // namespace onekernel
