#include "lift/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/check.h"
#include "base/convert.h"
#include "base/util.h"

namespace onekernel::lift {
namespace {

// Each run of `size` columns, `times` over.
Rows repeated(RowWriter& writer, const Rows& rows, std::int64_t times, std::int64_t size) {
  return writer.pick(rows, {{{rows.size() / size, size}, {times, 0}, {size, 1}}});
}

// How many heads in a row have the same columns.
std::int64_t sharing(const Rows& rows, std::int64_t size) {
  const std::optional<Halves> halves = split(rows.columns, size);
  if (!halves || halves->outer.axes.empty() || halves->outer.axes.back().stride != 0) return 1;
  return halves->outer.axes.back().size;
}

}  // namespace

AttentionReader::AttentionReader(const Trace& trace, Fixed& fixed, RowWriter& writer, Leaves& leaves,
                                 DType dtype)
    : graph_(trace.graph),
      fixed_(fixed),
      writer_(writer),
      leaves_(leaves),
      dtype_(dtype),
      length_(trace.graph.arguments()[0].type.size()) {}

void AttentionReader::refuse_weights() {
  fail<InputError>("weighs tokens by something other than a softmax of scaled and masked products");
}

void AttentionReader::require_softmax(bool condition) {
  if (!condition) refuse_weights();
}

void AttentionReader::begin(Value product, const PerToken& queries, const PerToken& keys) {
  const tensor::Node& node = graph_[product];
  const std::int64_t size = graph_[node.inputs[0]].type.dims.back();
  const std::int64_t rows = node.type.dims.end()[-2];
  // Heads that share their keys may be rows of one matrix, before or after the tokens.
  const std::int64_t after = queries.pitch / size;
  require(keys.pitch == 1 && node.type.dims.back() == length_ && queries.pitch % size == 0 &&
              rows % (after * length_) == 0,
          "multiplies two activations other than as attention's queries and keys");
  const std::int64_t heads = queries.rows.size() / size;
  Scores& scores = scores_[product];
  scores.layout.axes = {
      {heads / after, after}, {length_, 1, Along::token}, {after, 1}, {length_, 1, Along::key}};
  scores.origin = product;
  scores.queries = queries.rows;
  scores.keys = repeated(writer_, keys.rows, rows / length_, size);
  scores.size = size;
}

// A row's softmax is the same with slope * key's position as its bias, and that is a product of further
// columns. Each number is split in two, so that 16 bits hold its parts.
void AttentionReader::add_alibi(Scores& scores, float scale) {
  constexpr std::int64_t kBase = 256;
  constexpr std::int64_t kColumns = 4;
  require(!scores.inner_scale, "has both ALiBi and a soft cap");
  require(length_ <= kBase * kBase, "has ALiBi, which needs a max_model_len of at most {}", kBase * kBase);
  std::vector<float> slopes;
  for (const float slope : scores.mask.slopes) {
    const float most = round_to(dtype_, slope / scale);
    slopes.insert(slopes.end(), {most, most, slope / scale - most, slope / scale - most});
  }
  std::vector<float> digits;
  for (std::int64_t position = 0; position < leaves_.positions(); ++position) {
    const auto low = static_cast<float>(position % kBase);
    const auto high = static_cast<float>(position - position % kBase);
    digits.insert(digits.end(), {low, high, low, high});
  }
  const std::int64_t heads = count_of(scores.mask.slopes);
  const Rows positions =
      repeated(writer_, leaves_.table(std::move(digits), kColumns, "#positions"), heads, kColumns);
  scores.queries =
      writer_.concat({scores.queries, writer_.whole(writer_.graph().constant(std::move(slopes)))}, heads);
  scores.keys = writer_.concat({scores.keys, positions}, heads);
  scores.size += kColumns;
}

Rows AttentionReader::padded(const Rows& rows, std::int64_t heads, std::int64_t size) {
  if (rows.size() == heads * size) return rows;
  return writer_.concat({rows, writer_.number(0, heads * size - rows.size())}, heads);
}

PerToken AttentionReader::end(Value product, const PerToken& values) {
  const tensor::Node& node = graph_[product];
  Scores scores = scores_.at(node.inputs[0]);
  const std::int64_t heads = scores.queries.size() / std::max<std::int64_t>(scores.size, 1);
  const std::int64_t value_size = node.type.dims.back();
  const std::int64_t rows = node.type.dims.end()[-2];
  const std::optional<Removed> keys = without(scores.layout, Along::key, length_);
  const std::optional<Removed> queries = keys ? without(keys->rest, Along::token, length_) : std::nullopt;
  if (!keys || !queries) refuse_weights();
  require_softmax(scores.phase == Scores::Phase::shares && keys->pitch == 1 &&
                  graph_[node.inputs[0]].type.dims.back() == length_ && values.pitch == value_size &&
                  rows % (queries->pitch * length_) == 0 && queries->rest == simplified(dense({heads})));

  const float scale = scores.scale * scores.inner_scale.value_or(1);
  if (!scores.mask.slopes.empty()) add_alibi(scores, scale);
  const Rows all_values = repeated(writer_, values.rows, rows / length_, value_size);
  const std::int64_t shared = std::gcd(sharing(scores.keys, scores.size), sharing(all_values, value_size));
  // A GPU takes head sizes that are a multiple of 4, and keys and values of one size.
  const std::int64_t size = round_up(std::max(scores.size, value_size), 4);
  const auto operand = [&](const Rows& all, std::int64_t step) {
    const std::int64_t own = all.size() / heads;
    const Rows distinct = writer_.pick(all, {{{heads / step, step * own}, {own, 1}}});
    return writer_.value_of(padded(distinct, heads / step, size), {heads / step, size});
  };
  const Value q = operand(scores.queries, 1);
  const Value k = operand(scores.keys, shared);
  const Value v = writer_.graph().cast(operand(all_values, shared), dtype_);
  const std::int64_t window = scores.mask.window < leaves_.positions() ? scores.mask.window : 0;
  const Value result = writer_.graph().attention(
      q, k, v, scale, window, scores.inner_scale ? std::abs(scores.scale) : 0, scores.sinks);
  return {{result, simplified({{{heads, size}, {value_size, 1}}})}, queries->pitch * value_size};
}

}  // namespace onekernel::lift
