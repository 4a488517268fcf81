#include "models/decoder.h"

#include "base/check.h"
#include "base/util.h"
#include "models/builder.h"
#include "onekernel/model.h"

namespace onekernel {

Graph DecoderBuilder::build() && {
  Value x = embed();
  prepare_ropes();
  const auto add_to_residual = [&](Value y, const std::string& output_norm) {
    x = add(x, output_norm.empty() ? y : norm(y, in_layer(output_norm)));
  };
  for (int index = 0; index < count_of(decoder_.layers); ++index) {
    layer_ = index;
    layer_module_ = fmt::format("{}.{}", names_.layers, index);
    enter("qkv");
    add_to_residual(attention(norm(x, in_layer(names_.attention_norm))), names_.attention_output_norm);
    add_to_residual(decoder_.layers[index].has_mixture ? mixture(x) : mlp(x), names_.mlp_output_norm);
    graph_.output(fmt::format("layers.{}", index), x);
  }
  graph_.set_scope("head");
  predict(norm(x, names_.final_norm), decoder_.vocab_size);
  return std::move(graph_);
}

Value DecoderBuilder::embed() {
  graph_.set_scope("embedding");
  const Value id = graph_.input(TokenField::id);
  position_ = graph_.input(TokenField::position);
  Value x = graph_.gather(table(names_.embedding, decoder_.vocab_size), id);
  if (decoder_.embedding_scale != 1) x = times(x, decoder_.embedding_scale);
  if (names_.positions.empty()) return x;
  return add(x, graph_.gather(table(names_.positions, decoder_.max_positions), position_));
}

void DecoderBuilder::predict(Value x, std::int64_t tokens) {
  const MatrixUse head{MatrixRole::linear, names_.head + ".weight", names_.head, {tokens, width(x)}, x};
  Value logits = graph_.cast(product(head), DType::float32);
  if (const double cap = decoder_.logit_soft_cap; cap > 0)
    logits = times(graph_.apply(Math::tanh, times(logits, 1 / cap)), cap);
  graph_.output(kLogits, logits);
  graph_.set_scope("argmax");
  graph_.output(kNextToken, graph_.argmax(logits));
}

Graph build_graph(const Decoder& decoder, DType dtype, FormFinder find_form) {
  return DecoderBuilder(decoder, dtype, {}, std::move(find_form)).build();
}

}  // namespace onekernel
