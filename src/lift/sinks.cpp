// A score for each head that joins attention's softmax, and whose share is dropped after it.
#include "base/check.h"
#include "lift/attention.h"

namespace onekernel::lift {
namespace {

[[noreturn]] void refuse_keys() {
  fail<InputError>("adds keys that are no tokens to its softmax, other than one last sink for each head");
}

}  // namespace

Scores AttentionReader::with_sinks(Value value) {
  const tensor::Node& node = graph_[value];
  const Value tokens = node.inputs[0];
  const Value sinks = node.inputs[1];
  if (node.inputs.size() != 2 || holds(sinks) || node.type.dims.back() != length_ + 1 ||
      graph_[tokens].type.dims.back() != length_)
    refuse_keys();
  Scores scores = scores_.at(tokens);
  scores.layout = simplified(scores.layout);
  const std::optional<Removed> keys = without(scores.layout, Along::key, length_);
  const std::optional<Removed> queries = keys ? without(keys->rest, Along::token, length_) : std::nullopt;
  if (!keys || !queries || keys->pitch != 1 || scores.phase != Scores::Phase::scores || scores.sinks)
    refuse_keys();

  scores.mask = mask_of(scores, tokens);
  // Beside a sink, it matters what a row's scores have in common.
  require(!scores.is_shifted && !scores.mask.shifts_rows && scores.mask.slopes.empty(),
          "has attention sinks beside scores that it has shifted or biased");
  const Rows rows = leaves_.rows(sinks, queries->pitch);
  if (writer_.graph()[rows.value].type.per_token) refuse_keys();
  scores.sinks = writer_.value_of(rows, {rows.size()});
  scores.bias = scores.factor = std::nullopt;
  scores.origin = value;
  ++scores.layout.axes.back().size;
  return scores;
}

}  // namespace onekernel::lift
