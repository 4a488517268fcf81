#include "backend/subjects.h"

#include "base/check.h"
#include "compiler/compile.h"
#include "cpu/cpu_backend.h"
#include "cuda/cuda_backend.h"
#include "cuda/driver.h"
#include "emulator/kernels.h"
#include "support/decoder.h"
#include "support/mixture.h"

namespace onekernel::testing {
namespace {

Graph with_logits(Graph graph, Value logits) {
  graph.output(kLogits, logits);
  graph.output(kNextToken, graph.argmax(logits));
  return graph;
}

Graph attention_graph(const AttentionShape& shape) {
  Graph graph;
  const auto heads = [&](const char* name, std::int64_t count) {
    const Value table = graph.weight(name, {kAttentionIds, count * shape.size}, shape.dtype);
    return graph.reshape(graph.gather(table, graph.input(TokenField::id)), {count, shape.size});
  };
  const Value q = heads("q", shape.heads);
  const Value k = heads("k", shape.kv_heads);
  const Value v = heads("v", shape.kv_heads);
  const Value out = graph.attention(q, k, v, kAttentionScale, shape.window, shape.soft_cap);
  graph.output("out", out);
  if (!shape.has_logits) return graph;
  const Value logits = graph.cast(graph.reshape(out, {graph[out].type.columns()}), DType::float32);
  return with_logits(graph, logits);
}

Graph windows_graph() {
  Graph graph;
  for (const int window : {19, 0, 270}) {
    const Value table = graph.weight(fmt::format("table{}", window), {kAttentionIds, 8}, DType::float16);
    const Value x = graph.reshape(graph.gather(table, graph.input(TokenField::id)), {1, 8});
    graph.output(fmt::format("out{}", window), graph.attention(x, x, x, kAttentionScale, window));
  }
  return graph;
}

Graph table_graph(int ids, DType dtype) {
  Graph graph;
  const Value table = graph.weight("table", {kTableRows, ids}, dtype);
  const Value logits = graph.gather(table, graph.input(TokenField::position));
  return with_logits(graph, logits);
}

Graph counter_graph() {
  Graph graph;
  std::vector<float> ids(kCounterIds);
  for (int id = 0; id < kCounterIds; ++id) ids[id] = static_cast<float>(id - 1);
  const Value sum = graph.apply(Math::add, graph.input(TokenField::id), graph.input(TokenField::position));
  const Value distance = graph.apply(Math::subtract, sum, graph.constant(ids));
  const Value logits =
      graph.apply(Math::cos, graph.apply(Math::multiply, distance, graph.scalar(6.2831853F / kCounterIds)));
  return with_logits(graph, logits);
}

Graph odd_graph() {
  constexpr DType kType = DType::float16;
  constexpr std::int64_t kIds = 139;
  Graph graph;
  const auto weight = [&](const Dims& dims) {
    return graph.weight(fmt::format("odd{}", graph.size()), dims, kType);
  };
  const auto linear = [&](Value x, std::int64_t rows) {
    const Value product = graph.matmul(x, weight({rows, graph[x].type.columns()}));
    return graph.apply(Math::add, product, weight({rows}));
  };
  const Value x = graph.gather(weight({kIds, 21}), graph.input(TokenField::id));
  const Value centred = rms_norm(graph, graph.apply(Math::subtract, x, mean(graph, x)), weight({21}), 0.01F);
  const Value gate = graph.apply(Math::tanh, linear(centred, 32));
  const Value gated = graph.apply(Math::multiply, gate, linear(centred, 32));
  const Value logits = graph.cast(linear(gated, kIds), DType::float32);
  return with_logits(graph, logits);
}

Target target_of(const Subject& subject) {
  return test_target(is_emulated() ? subject.workers : subject.workers_on_gpu);
}

// A real GPU has a host with the cores to compile them all at once.
void compile_all() {
  // Else the driver would make a new one for each back end, which takes long.
  [[maybe_unused]] static const auto& context = *new cuda::Context;
  const Subjects& all = subjects();
  std::vector<std::string> sources;
  std::vector chosen{&all.shared_by_three,
                     &all.windowed_alone,
                     &all.shared_by_ten,
                     &all.large_heads,
                     &all.several_windows,
                     &all.decoder,
                     &all.counted_decoder,
                     &all.few_ids,
                     &all.many_ids,
                     &all.counter,
                     &all.odd,
                     &all.deep,
                     &all.mixture};
  for (const Subject& subject : all.more_mixtures) chosen.push_back(&subject);
  for (const Subject* subject : chosen) {
    const Plan plan = compile(subject->graph, target_of(*subject), 1, subject->tuning);
    std::ranges::move(loop_sources(plan), std::back_inserter(sources));
  }
  compile_kernels(KernelKind::step, sources);
}

}  // namespace

const Subjects& subjects() {
  constexpr DecoderShape kSmall{
      .layers = 1, .hidden = 40, .intermediate = 48, .vocabulary = 300, .tied = false};
  constexpr DecoderShape kDeep{.hidden = 1312,
                               .heads = 16,
                               .kv_heads = 4,
                               .head_size = 128,
                               .intermediate = 4608,
                               .vocabulary = 20'000,
                               .head_norm = true};
  const Tuning kCounted{.poll_limit_bytes = 0};
  static const Subjects all{
      .shared_by_three = {attention_graph(kSharedByThree), 3},
      .windowed_alone = {attention_graph(kWindowedAlone), 1, 1},
      .shared_by_ten = {attention_graph({.heads = 10, .size = 4, .window = 19, .has_logits = true}), 2, 132,
                        kCounted},
      .large_heads = {attention_graph({.size = 160, .window = 150, .soft_cap = 5, .has_logits = true})},
      .several_windows = {windows_graph()},
      .decoder = {decoder_graph(kSmall), 4},
      .counted_decoder = {decoder_graph(kSmall), 2, 7, kCounted},
      .few_ids = {table_graph(kFewIds, DType::float32), 3},
      .many_ids = {table_graph(kManyIds, DType::bfloat16)},
      .counter = {counter_graph()},
      .odd = {odd_graph(), 2, 5},
      .deep = {decoder_graph(kDeep), 3},
      .mixture = {mixture_graph({.hidden = 16, .inner = 8}), 3},
      .more_mixtures =
          {// Several chunks and groups of tiles; the most experts and choices; every expert chosen, with
           // counters;
           // fewer tiles than workers.
           {mixture_graph(
                {.hidden = 1096, .inner = 1064, .experts = 4, .chosen = 2, .dtype = DType::float16}),
            3, 7},
           {mixture_graph({.experts = kMaxExperts, .chosen = kMaxChosen, .is_skewed = false}), 5},
           {mixture_graph({.experts = 4, .chosen = 4, .has_attention = true}), 1, 1, kCounted},
           {mixture_graph({.hidden = 8, .inner = 8, .experts = 33, .chosen = 1, .is_skewed = false}), 5}},
  };
  return all;
}

bool OnBackend::is_real_gpu() { return GetParam() == Device::gpu && !is_emulated(); }

Plan OnBackend::plan_of(const Subject& subject, std::int64_t pages) {
  return compile(subject.graph, GetParam() == Device::cpu ? cpu_target(1) : target_of(subject), pages,
                 subject.tuning);
}

MakeBackend OnBackend::maker(const Capacity& capacity, int wait_limit_ms) {
  return [=](const std::shared_ptr<const Plan>& plan, const WeightSource& weights) {
    if (GetParam() == Device::cpu) return cpu::make_backend(plan, weights, {.capacity = capacity});
    if (is_real_gpu()) [[maybe_unused]]
      static const bool compiled = (compile_all(), true);
    return cuda::make_backend(plan, loop_kernels(*plan), weights,
                              {std::chrono::milliseconds(wait_limit_ms), capacity});
  };
}

std::unique_ptr<Backend> OnBackend::make(const Subject& subject, const WeightSource& weights,
                                         std::int64_t pages, const Capacity& capacity) {
  return maker(capacity)(std::make_shared<const Plan>(plan_of(subject, pages)), weights);
}

void OnBackend::look_away() {
  if (GetParam() == Device::gpu) cuda::Context().synchronize();
}

INSTANTIATE_TEST_SUITE_P(, OnBackend, both_devices(), device_name);

}  // namespace onekernel::testing
