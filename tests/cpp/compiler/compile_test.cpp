#include "compiler/compile.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "base/util.h"
#include "onekernel/error.h"
#include "support/decoder.h"
#include "support/errors.h"
#include "support/harness.h"
#include "support/random_graph.h"

namespace onekernel::testing {
namespace {

constexpr DecoderShape kLarge{.layers = 4,
                              .hidden = 4096,
                              .heads = 32,
                              .kv_heads = 8,
                              .head_size = 128,
                              .intermediate = 12288,
                              .vocabulary = 151936,
                              .head_norm = true,
                              .tied = false};

::testing::AssertionResult refused(const Graph& graph, const Target& target, std::string_view cause) {
  return throws<InputError>([&] { compile(graph, target, 1); }, cause);
}

TEST(Fusion, ADecoderHasFiveStagesALayerAndNoMoreBodiesWithDepth) {
  for (DecoderShape shape : {DecoderShape{}, DecoderShape{.dtype = DType::float16}, kLarge}) {
    shape.layers = 2;
    const Program shallow = compile(decoder_graph(shape), gpu_target(), 1).program;
    shape.layers = 7;
    const Program deep = compile(decoder_graph(shape), gpu_target(), 1).program;
    // Beside the layers: the embedding, the head and argmax's two.
    EXPECT_EQ(shallow.stages.size(), 2 * 5 + 4) << to_string(shallow);
    EXPECT_EQ(deep.stages.size(), 7 * 5 + 4);
    EXPECT_EQ(deep.bodies.size(), shallow.bodies.size());
  }
}

TEST(Fusion, ATiedTableIsStoredOnce) {
  const auto matrices = [](bool tied) {
    const Plan plan = compile(decoder_graph({.layers = 0, .tied = tied}), gpu_target(), 1);
    return std::ranges::count(plan.program.tensors, Role::matrix, &Tensor::role);
  };
  EXPECT_EQ(matrices(true), 1);
  EXPECT_EQ(matrices(false), 2);
}

TEST(Fusion, AFieldIsLimitedByItsShortestTable) {
  Graph graph;
  const Value id = graph.input(TokenField::id);
  graph.output("a", graph.gather(graph.weight("a", {7, 2}, DType::float32), id));
  graph.output("b", graph.gather(graph.weight("b", {9, 2}, DType::float32), id));
  EXPECT_EQ(compile(graph, cpu_target(1), 1).program.limits,
            (std::map<TokenField, std::int64_t>{{TokenField::id, 7}}));
}

bool reads_from(const Task& reader, const Task& writer) {
  for (const Region& read : reader.reads)
    for (const Region& write : writer.writes)
      if (!read.earlier_steps && read.tensor == write.tensor && read.columns.begin < write.columns.end &&
          write.columns.begin < read.columns.end)
        return true;
  return false;
}

// Events alone, without the workers' order, must give every overlap and wait for nothing else.
TEST(Events, EqualTheOverlapsOfAllPairsOfTasks) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    const Target target = seed % 2 == 0 ? gpu_target(13) : cpu_target(6);
    const Plan plan = compile(random_graph(seed, {.for_gpu = true}), target, 1, {.poll_limit_bytes = 300});
    std::int64_t overlaps = 0;
    std::vector<std::set<int>> ancestors(plan.tasks.size());
    for (int reader = 0; reader < count_of(plan.tasks); ++reader) {
      for (const int event : plan.tasks[reader].waits)
        for (const int producer : plan.events[event].producers) {
          ASSERT_TRUE(reads_from(plan.tasks[reader], plan.tasks[producer])) << "seed " << seed;
          ancestors[reader].insert(producer);
          ancestors[reader].insert(ancestors[producer].begin(), ancestors[producer].end());
        }
      for (int writer = 0; writer < count_of(plan.tasks); ++writer) {
        if (!reads_from(plan.tasks[reader], plan.tasks[writer])) continue;
        ++overlaps;
        ASSERT_TRUE(ancestors[reader].contains(writer)) << "seed " << seed;
      }
    }
    EXPECT_EQ(plan.dependencies, overlaps) << "seed " << seed;
  }
}

TEST(Events, AreSharedAndADecodersResidualAddsNoWait) {
  const Plan plan = compile(decoder_graph(kLarge), gpu_target(), 1);
  std::set<std::vector<int>> distinct;
  for (const Event& event : plan.events) distinct.insert(event.producers);
  EXPECT_EQ(distinct.size(), plan.events.size());
  for (const Task& task : plan.tasks) ASSERT_LE(task.waits.size(), 1);
}

TEST(Targets, WorkersStreamWithinOneTaskOfEachOther) {
  for (const int workers : {3, 58, 114, 132}) {
    const Plan plan = compile(decoder_graph(kLarge), gpu_target(workers), 1);
    ASSERT_EQ(plan.workers.size(), workers);
    std::vector<std::int64_t> streamed;
    std::int64_t largest = 0;
    for (const Worker& worker : plan.workers) {
      streamed.push_back(0);
      for (const Load& load : worker.loads) {
        streamed.back() += load.tiles * load.tile_bytes;
        largest = std::max(largest, load.tiles * load.tile_bytes);
      }
    }
    EXPECT_GT(std::ranges::min(streamed), 0);
    EXPECT_LE(std::ranges::max(streamed) - std::ranges::min(streamed), largest);
  }
}

TEST(Targets, TheRingShrinksWithSharedMemoryUntilThePlanIsRefused) {
  const Graph graph = decoder_graph();
  const Plan roomy = compile(graph, gpu_target(8), 1);
  const int reserved = roomy.scratch_bytes + kControlBytes;
  for (int slots = 2; slots <= kMaxSlots + 1; ++slots)
    EXPECT_EQ(compile(graph, gpu_target(8, reserved + slots * kSlotBytes), 1).ring_slots,
              std::min(slots, kMaxSlots));
  EXPECT_TRUE(refused(graph, gpu_target(8, reserved + 2 * kSlotBytes - 1), "bytes of shared memory"));
}

TEST(Targets, WhatOnlyTheCpuRunsIsRefusedForAGpu) {
  const Graph wide = decoder_graph({.dtype = DType::float32});
  const Graph odd = decoder_graph({.head_size = 6});
  EXPECT_NO_THROW(compile(wide, cpu_target(2), 1));
  EXPECT_NO_THROW(compile(odd, cpu_target(2), 1));
  EXPECT_TRUE(refused(wide, gpu_target(), "not float32"));
  EXPECT_TRUE(refused(odd, gpu_target(), "layers.0.attention: the GPU takes head sizes"));
}

TEST(Compile, RefusesToPlanNothing) {
  EXPECT_TRUE(refused(Graph{}, cpu_target(1), "no outputs"));
  EXPECT_TRUE(refused(decoder_graph(), cpu_target(0), "no workers"));
  EXPECT_TRUE(throws<InputError>([] { compile(decoder_graph(), cpu_target(1), 0); }, "cannot have 0 pages"));
}

TEST(Compile, RefusesAChainThatIsTooLongAndARowThatIsTooWide) {
  Graph graph;
  Value x = graph.input(TokenField::id);
  EXPECT_THROW(graph.apply(Math::add, x, graph.weight("wide", {1 << 14, 1 << 14}, DType::float16)),
               InputError);
  for (int i = 0; i < 100'000; ++i) x = graph.apply(Math::sin, x);
  graph.output("y", x);
  EXPECT_THROW(compile(graph, cpu_target(1), 1), InputError);
}

}  // namespace
}  // namespace onekernel::testing
