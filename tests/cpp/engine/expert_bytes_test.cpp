#include "engine/counter.h"

namespace onekernel::test {
namespace {

TEST(Bench, CountsEachExpertThatABatchChoosesOnce) {
  // Token i chooses expert i, and no two sequences are at the same token.
  Model model = counter();
  Graph& g = model.graph;
  const Value table = g.weight("one_hot", {kCounterTokens, kCounterTokens}, DType::float32);
  const Value x = g.gather(table, g.input(TokenField::id));
  g.output("experts",
           g.experts(x, g.route(x, 1, false), g.reshape(table, {kCounterTokens, 1, kCounterTokens})));
  const auto bytes = [](const Model& timed, int batch) {
    EngineOptions options = on_cpu();
    options.kv_cache_tokens = 256;
    return Engine(timed, options)
        .bench({.prompt_tokens = 20, .new_tokens = 5, .batch = batch})
        .bytes_per_step;
  };
  for (const int batch : {1, 3})
    EXPECT_EQ(bytes(model, batch) - bytes(counter(), batch), batch * kCounterTokens * 4);
}

}  // namespace
}  // namespace onekernel::test
