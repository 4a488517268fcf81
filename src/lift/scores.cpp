// What happens to attention's scores between its two products: the scale, the mask and the softmax.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "base/util.h"
#include "lift/attention.h"

namespace onekernel::lift {
namespace {

using tensor::Element;
using tensor::Function;
using Phase = Scores::Phase;

// What a layout of scores is once a row's keys have been reduced, and the result repeated for each.
Layout for_every_key(Layout layout) {
  for (Axis& axis : layout.axes)
    if (axis.along == Along::key) axis = {axis.size, 0};
  return simplified(layout);
}

}  // namespace

void AttentionReader::follow(Value value) {
  namespace prim = tensor::prim;
  const tensor::Node& node = graph_[value];
  const auto count = std::ranges::count_if(node.inputs, [&](Value input) { return holds(input); });
  require(
      std::ranges::all_of(node.inputs, [&](Value input) { return holds(input) || !fixed_.uses_ids(input); }),
      "changes attention's scores by something that depends on the tokens");
  if (node.as<prim::View>() || node.as<prim::Reshape>() ||
      (node.as<prim::Cast>() && is_float(node.type.element))) {
    scores_[value] = viewed(node);
  } else if (node.as<prim::Concat>()) {
    scores_[value] = with_sinks(value);
  } else if (node.as<prim::Reduce>()) {
    scores_[value] = reduced(node);
  } else {
    require_softmax(node.as<prim::Apply>() != nullptr);
    scores_[value] = count == 1 ? changed(value) : combined(node);
  }
}

Scores AttentionReader::viewed(const tensor::Node& node) {
  Scores scores = scores_.at(node.inputs[0]);
  const auto* view = node.as<tensor::prim::View>();
  if (view) {
    const std::optional<Layout> layout = composed(scores.layout, layout_of(graph_, node));
    if (!layout || !without(*layout, Along::token, length_))
      fail<InputError>("shifts or cuts attention's scores, as relative positions do");
    scores.layout = *layout;
  }
  for (std::optional<Value>* each : {&scores.factor, &scores.bias})
    if (*each)
      *each = view ? fixed_.graph().view(**each, node.type.dims, view->walks, view->origin)
                   : fixed_.graph().reshape(**each, node.type.dims);
  return scores;
}

// All that its softmax takes in.
std::optional<Removed> AttentionReader::without_keys(const Scores& scores) const {
  return without(scores.layout, Along::key, length_ + (scores.sinks ? 1 : 0));
}

Scores AttentionReader::reduced(const tensor::Node& node) {
  Scores scores = scores_.at(node.inputs[0]);
  const std::optional<Removed> keys = without_keys(scores);
  const Function reduction = node.as<tensor::prim::Reduce>()->reduction;
  const bool is_total = scores.phase == Phase::exponentials && reduction == Function::add;
  if (!keys) refuse_weights();
  require_softmax(keys->pitch == 1 && node.type.size() == keys->rest.size() &&
                  (is_total || (scores.phase == Phase::scores && reduction == Function::maximum)));
  return {.phase = is_total ? Phase::total : Phase::maximum, .layout = keys->rest, .origin = scores.origin};
}

// A row less its maximum, over its total, or zero if it sees nothing.
Scores AttentionReader::combined(const tensor::Node& node) {
  const Function function = node.as<tensor::prim::Apply>()->function;
  if (function == Function::select) {
    // Every query sees its own key, so no row is empty.
    require_softmax(holds(node.inputs[0]) && scores_.at(node.inputs[0]).phase == Phase::emptiness &&
                    holds(node.inputs[2]));
    return scores_.at(node.inputs[2]);
  }
  Scores all = scores_.at(node.inputs[0]);
  Scores one = scores_.at(node.inputs[1]);
  if (function == Function::multiply && all.phase == Phase::inverse_total) std::swap(all, one);
  require_softmax(all.origin == one.origin && for_every_key(all.layout) == simplified(one.layout));
  if (function == Function::subtract && all.phase == Phase::scores && one.phase == Phase::maximum) {
    // A softmax ignores the shift. A soft cap would not, and is refused where there is a bias.
    if (!all.bias) all.bias = filled(0, node.inputs[0]);
    all.is_shifted = true;
    return all;
  }
  require_softmax(all.phase == Phase::exponentials &&
                  ((function == Function::divide && one.phase == Phase::total) ||
                   (function == Function::multiply && one.phase == Phase::inverse_total)));
  all.phase = Phase::shares;
  return all;
}

Value AttentionReader::widened(Value value) { return fixed_.graph().cast(value, Element::float32); }

Value AttentionReader::filled(float number, Value like) {
  return fixed_.graph().constant(number, {Element::float32, graph_[like].type.dims});
}

// By a function of one operand, or of others that are fixed.
Scores AttentionReader::changed(Value value) {
  const tensor::Node& node = graph_[value];
  const Function function = node.as<tensor::prim::Apply>()->function;
  const int side = static_cast<int>(
      std::ranges::find_if(node.inputs, [&](Value input) { return holds(input); }) - node.inputs.begin());
  Scores scores = scores_.at(node.inputs[side]);
  const Value other = node.inputs[side == 0 ? node.inputs.size() - 1 : 0];
  const float number = node.inputs.size() == 2 ? fixed_.only_number(other).value_or(NAN) : NAN;
  if (function == Function::multiply && number == 1.0F) return scores;
  if (function == Function::divide && side == 1 && number == 1.0F && scores.phase == Phase::total) {
    scores.phase = Phase::inverse_total;
    return scores;
  }
  if (function == Function::equal && number == -INFINITY && scores.phase == Phase::maximum) {
    scores.phase = Phase::emptiness;
    return scores;
  }
  require(scores.phase != Phase::shares, "changes attention's weights after the softmax");
  require_softmax(scores.phase == Phase::scores);
  if (function == Function::exp) return exponentials(value);
  require(!scores.sinks, "changes attention's scores after its sinks have joined them");
  if (function == Function::select) return masked(node, side);
  if (function == Function::multiply || (function == Function::divide && side == 0))
    return scaled(std::move(scores), function, other);
  if (function == Function::tanh) {
    require_softmax(!scores.bias && !scores.factor && !scores.inner_scale);
    scores.inner_scale = std::exchange(scores.scale, 1.0F);
  } else if (function == Function::add || (function == Function::subtract && side == 0)) {
    scores.bias = fixed_.graph().apply(function, {scores.bias.value_or(filled(0, value)), widened(other)});
  } else {
    // Some models keep the sum of two masks finite.
    require_softmax(function == Function::maximum && number < 2 * kHidden);
  }
  return scores;
}

Scores AttentionReader::masked(const tensor::Node& node, int side) {
  Scores scores = scores_.at(node.inputs[side]);
  tensor::Graph& graph = fixed_.graph();
  const Value like = node.inputs[side];
  // A replacement that does not hide the score becomes NaN, which no mask accepts.
  const Value fill = widened(node.inputs[3 - side]);
  const Value hides = graph.apply(Function::less, {fill, filled(kHidden, like)});
  std::vector<Value> operands(3, graph.apply(Function::select, {hides, fill, filled(NAN, like)}));
  operands[0] = node.inputs[0];
  operands[side] = scores.bias.value_or(filled(0, like));
  scores.bias = graph.apply(Function::select, operands);
  return scores;
}

Scores AttentionReader::scaled(Scores scores, Function function, Value operand) {
  tensor::Graph& graph = fixed_.graph();
  if (const std::optional<float> number = fixed_.only_number(operand)) {
    scores.scale = function == Function::multiply ? scores.scale * *number : scores.scale / *number;
  } else {
    scores.factor = graph.apply(function, {scores.factor.value_or(filled(1, operand)), widened(operand)});
  }
  if (scores.bias) scores.bias = graph.apply(function, {*scores.bias, widened(operand)});
  return scores;
}

Mask AttentionReader::mask_of(const Scores& scores, Value like) {
  const Layout layout = simplified(scores.layout);
  Grid grid{.bias = scores.bias.value_or(filled(0, like)), .factor = scores.factor, .length = length_};
  Layout heads{{}, layout.offset};
  const Dims pitches = tensor::dense_strides(layout.dims());
  for (int i = 0; i < count_of(layout.axes); ++i) {
    const Axis& axis = layout.axes[i];
    if (axis.along == Along::column) {
      heads.axes.push_back(axis);
      grid.heads.axes.push_back({axis.size, pitches[i]});
    } else {
      (axis.along == Along::key ? grid.key_pitch : grid.query_pitch) = pitches[i];
    }
  }
  auto known = masks_.find(grid);
  if (known == masks_.end()) known = masks_.emplace(grid, find_mask(fixed_, grid)).first;
  require(simplified(heads) == simplified(dense({scores.queries.size() / scores.size})),
          "reorders the heads of attention's scores");
  return known->second;
}

Scores AttentionReader::exponentials(Value value) {
  Scores scores = scores_.at(graph_[value].inputs[0]);
  require_softmax(without_keys(scores).has_value());
  if (!scores.sinks) scores.mask = mask_of(scores, value);
  scores.phase = Phase::exponentials;
  scores.origin = value;
  scores.bias = scores.factor = std::nullopt;
  return scores;
}

}  // namespace onekernel::lift
