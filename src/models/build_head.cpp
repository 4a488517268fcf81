// An EAGLE-3 head, and the features that its target makes for it.
#include "base/check.h"
#include "base/util.h"
#include "models/builder.h"
#include "onekernel/model.h"

namespace onekernel {

Value DecoderBuilder::norm_parts(Value x, Value measured, const std::vector<std::string>& modules) {
  const std::int64_t columns = width(x);
  const Dims parts = {count_of(modules), columns / count_of(modules)};
  const Value scales = inverse_rms(graph_.reshape(graph_.cast(measured, DType::float32), parts));
  x = graph_.cast(multiply(graph_.reshape(x, parts), scales), dtype_);
  x = graph_.reshape(x, {columns});
  std::vector<Value> gains;
  gains.reserve(modules.size());
  for (const std::string& module : modules) gains.push_back(weight(module, {parts[1]}));
  return multiply(x, graph_.concat(gains, 0));
}

Value DecoderBuilder::stored(const std::string& name, Value x) {
  graph_.output(name, x);
  return x;
}

Graph DecoderBuilder::build(const DraftHead& head) && {
  const std::int64_t hidden = decoder_.hidden_size;
  layer_module_ = head.layer;
  graph_.set_scope("input");
  const Value id = graph_.input(TokenField::id);
  position_ = graph_.input(TokenField::position);
  // Each stage looks up for itself. Sharing a lookup would store it, in a stage of its own.
  const auto look_up = [&] {
    const Value embedded = graph_.gather(table(names_.embedding, decoder_.vocab_size), id);
    return graph_.concat({embedded, graph_.carried(hidden, dtype_)}, 0);
  };
  const Value measured = look_up();
  const Value input = stored(
      "input", norm_parts(look_up(), measured, {in_layer(names_.attention_norm), in_layer("hidden_norm")}));
  prepare_ropes();
  enter("qkv");
  const Value attended = attention(input);
  Value x =
      head.norm_before_residual ? graph_.slice(input, 0, hidden, 2 * hidden) : graph_.carried(hidden, dtype_);
  x = add(x, attended);
  x = add(x, mlp(x));
  graph_.set_scope("features");
  graph_.output(kFeatures, head.norm_output ? norm(x, names_.final_norm) : x);
  graph_.set_scope("head");
  predict(norm(x, names_.final_norm), head.draft_vocab_size);
  return std::move(graph_);
}

Graph DecoderBuilder::add_features(const DraftHead& head, const std::vector<Value>& residuals,
                                   const std::string& prefix) && {
  graph_.set_scope("features.input");
  std::vector<Value> rows;
  std::vector<std::string> norms;
  for (const Value residual : residuals) {
    norms.push_back(fmt::format("{}fc_norm.{}", prefix, rows.size()));
    rows.push_back(graph_.reshape(residual, {graph_[residual].type.columns()}));
  }
  Value x = graph_.concat(rows, 0);
  if (head.norm_before_fc) x = norm(x, prefix + "input_norm");
  if (head.fc_norm) x = norm_parts(x, x, norms);
  x = stored("features.input", graph_.cast(x, dtype_));
  graph_.set_scope("features");
  graph_.output(kFeatures, graph_.matmul(x, weight(prefix + "fc", {decoder_.hidden_size, width(x)})));
  return std::move(graph_);
}

Graph build_graph(const DraftHead& head, DType dtype) {
  return DecoderBuilder(head.decoder, dtype).build(head);
}

Graph with_features(Graph target, const DraftHead& head, const std::vector<Value>& residuals,
                    const std::string& prefix, DType dtype) {
  return DecoderBuilder(head.decoder, dtype, std::move(target)).add_features(head, residuals, prefix);
}

}  // namespace onekernel
