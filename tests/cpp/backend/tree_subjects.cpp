#include "backend/tree_subjects.h"

#include <deque>

#include "compiler/compile.h"
#include "cpu/cpu_backend.h"
#include "cuda/cuda_backend.h"
#include "cuda/source.h"
#include "emulator/kernels.h"
#include "support/decoder.h"
#include "support/mixture.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

Graph choosing(Graph graph, Value logits) {
  logits = graph.cast(logits, DType::float32);
  graph.output(kLogits, logits);
  graph.output(kNextToken, graph.argmax(logits));
  return graph;
}

Value looked_up(Graph& graph, std::int64_t ids) {
  const Value table = graph.weight("table", {ids, ids}, DType::float16);
  return graph.gather(table, graph.input(TokenField::id));
}

// Of the last `count` rows of x.
Value recent_sum(Graph& graph, Value x, int count) {
  const Value head = graph.reshape(x, {1, kCarryingIds});
  const Value zero = graph.apply(Math::multiply, head, graph.scalar(0));
  const Value mean = graph.reshape(graph.attention(zero, zero, head, 1, count), {kCarryingIds});
  return graph.apply(Math::multiply, mean, graph.scalar(static_cast<float>(count)));
}

TreeSubject carrying() {
  Graph target;
  const Value own = looked_up(target, kCarryingIds);
  target.output(kFeatures, own);
  const Value logits = recent_sum(target, own, 4);

  Graph draft;
  const Value last = looked_up(draft, kCarryingIds);
  draft.output(kFeatures, last);
  const Value before = recent_sum(draft, draft.carried(kCarryingIds, DType::float16), 3);
  const Value sum = draft.apply(Math::add, last, before);
  std::vector<Value> columns;
  std::vector<std::int32_t> ids;
  for (const int first : {32, 0}) {
    const int end = std::min(first + 32, kCarryingIds - 1);
    columns.push_back(draft.slice(sum, 0, first, end));
    for (int id = first; id < end; ++id) ids.push_back(id);
  }
  const Value joined = draft.concat(columns, 0);
  return {choosing(target, logits), {draft_of(choosing(draft, joined), ids)}, false, 2, true};
}

Graph markov(int ids) {
  Graph graph;
  const Value logits = looked_up(graph, ids);
  return choosing(graph, logits);
}

Plan plan_for(const TreeSubject& subject, TreeRules rules, Target target, int pages) {
  target.ranks = subject.ranks;
  rules.is_multi_step = subject.is_multi_step;
  const Tuning tuning{.wide_rows = subject.has_wide ? kWidePlotTokens : 0};
  return with_trees(compile(subject.target, target, pages, tuning), rules, subject.drafts, tuning);
}

Target gpu_for(const TreeSubject& subject) {
  return test_target(is_emulated() ? subject.workers : kAllWorkers, subject.ranks);
}

}  // namespace

void compile_together(const std::vector<TreeSubject>& subjects) {
  std::vector<std::string> sources;
  for (const TreeSubject& subject : subjects)
    std::ranges::move(loop_sources(plan_for(subject, {}, gpu_for(subject), 1)), std::back_inserter(sources));
  compile_kernels(KernelKind::step, sources);
}

Draft draft_of(Graph graph, std::vector<std::int32_t> token_ids) {
  return {{.graph = std::move(graph), .max_positions = 1 << 20}, std::move(token_ids)};
}

const TreeSubjects& tree_subjects() {
  static const TreeSubjects all = [] {
    const Graph small = decoder_graph(
        {.layers = 1, .hidden = 32, .heads = 3, .kv_heads = 1, .intermediate = 16, .vocabulary = 300});
    const Graph deep = decoder_graph({.hidden = 1024,
                                      .heads = 16,
                                      .kv_heads = 4,
                                      .head_size = 128,
                                      .intermediate = 3072,
                                      .vocabulary = 40'000,
                                      .head_norm = true,
                                      .tied = false});
    const Graph mixture = mixture_graph({.layers = 1, .hidden = 8, .inner = 8});
    const Graph& windowed = subjects().windowed_alone.graph;
    return TreeSubjects{.decoder = {small, {draft_of(small)}},
                        .windowed = {windowed, {draft_of(windowed), draft_of(windowed)}, false, 3},
                        .carrying = carrying(),
                        .markov = {markov(kMarkovIds), {draft_of(markov(kMarkovIds + 2))}, true},
                        .undrafted = {subjects().shared_by_ten.graph},
                        .mixture = {mixture, {draft_of(mixture)}},
                        .deep = {deep, {draft_of(deep)}}};
  }();
  return all;
}

std::unique_ptr<Backend> WithTrees::make(const TreeSubject& subject, TreeRules rules,
                                         const std::vector<int>& seeds) {
  const SeededWeights target(subject.target, kTargetSeed);
  Weights weights(target);
  std::deque<SeededWeights> others;
  for (int i = 0; i < count_of(seeds); ++i)
    weights.add(seeds[i] == kTargetSeed ? target
                                        : others.emplace_back(subject.drafts.at(i).model.graph, seeds[i]));
  return make(subject, rules, weights);
}

std::unique_ptr<Backend> WithTrees::make(const TreeSubject& subject, TreeRules rules,
                                         const Weights& weights) {
  const Capacity capacity{kMaxSeats, kPositions};
  if (rules.positions == 0) rules.positions = kPositions;
  if (GetParam() == Device::cpu)
    return cpu::make_backend(std::make_shared<const Plan>(plan_for(subject, rules, cpu_target(2), kPages)),
                             weights, {.shuffle_seed = 1, .capacity = capacity});
  if (const TreeSubjects& all = tree_subjects(); is_real_gpu() && subject.ranks == 1)
    compile_together(
        {all.decoder, all.windowed, all.carrying, all.markov, all.undrafted, all.mixture, all.deep});
  const auto plan = std::make_shared<const Plan>(plan_for(subject, rules, gpu_for(subject), kPages));
  const auto image = [](const std::string& source) { return kernel_image(KernelKind::step, source); };
  cuda::Kernel kernel = loop_kernels(*plan);
  if (!plan->wide.stages.empty()) {
    kernel.wide_cubin = image(cuda::generate_wide_source(*plan));
    for (const Plan& draft : plan->drafts)
      kernel.draft_wide_cubins.push_back(image(cuda::generate_wide_source(draft)));
  }
  return cuda::make_backend(plan, kernel, weights, {std::chrono::milliseconds(scaled(200, 1000)), capacity});
}

INSTANTIATE_TEST_SUITE_P(, WithTrees, both_devices(), device_name);

}  // namespace onekernel::testing
