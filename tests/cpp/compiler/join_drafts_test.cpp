#include <gtest/gtest.h>

#include "compiler/compile.h"
#include "onekernel/error.h"
#include "plan/verify.h"
#include "support/decoder.h"
#include "support/errors.h"
#include "support/harness.h"

namespace onekernel::testing {
namespace {

Draft drafting(const DecoderShape& shape, std::int64_t positions = 1000) {
  Draft draft;
  draft.model = {.graph = decoder_graph(shape), .max_positions = positions};
  return draft;
}

Plan joined_with(const std::vector<Draft>& drafts, const Target& target = gpu_target(4),
                 int nodes = kMaxWidth) {
  return with_trees(compile(decoder_graph(), target, 8), {.nodes = nodes, .positions = 128}, drafts);
}

TEST(JoinDrafts, AllModelsGetTheRingThatTheLargestHeadsLeaveAndTheShortestContext) {
  const Plan plan = joined_with({drafting({.head_size = 256}, 100), drafting({.vocabulary = 500})});
  const Plan alone = compile(decoder_graph(), gpu_target(4), 8);
  EXPECT_LT(plan.ring_slots, alone.ring_slots);
  const TreeRules rules = plan.trees.value_or(TreeRules{});
  EXPECT_EQ(rules.positions, 100);
  EXPECT_EQ(rules.ids[1], 500);
  EXPECT_FALSE(plan.drafts[0].program.outputs.contains(kNextToken));
  EXPECT_EQ(cache_bytes(with_pages(plan, 16)), 2 * cache_bytes(plan));
}

TEST(JoinDrafts, WhatDoesNotFitIsRefused) {
  Draft mapped = drafting({.vocabulary = 3});
  for (const std::vector<std::int32_t>& ids : {std::vector{0, 1}, {0, 1, 1}, {0, 1, 601}, {-1, 0, 1}}) {
    mapped.token_ids = ids;
    EXPECT_TRUE(throws<InputError>([&] { joined_with({mapped}); }, "a token id of its own"));
  }
  Draft head;
  head.model.graph.output(
      kLogits, head.model.graph.cast(head.model.graph.carried(8, DType::bfloat16), DType::float32));
  EXPECT_TRUE(throws<InputError>([&] { joined_with({head}); }, "no output \"features\""));
  EXPECT_TRUE(
      throws<InputError>([&] { joined_with({}, gpu_target(4, 99 << 10), 17); }, "does not fit in a step"));
}

TEST(JoinDrafts, TheVerifierHoldsDraftsToTheirOwnRulesAndToTheTarget) {
  const Plan plan = joined_with({drafting({})});
  const auto refuses = [&](const auto& corrupt, std::string_view cause) {
    Plan changed = plan;
    corrupt(changed.drafts[0]);
    return throws<InternalError>([&] { verify(changed); }, cause);
  };
  EXPECT_TRUE(refuses([](Plan& draft) { draft.tasks.back().waits.clear(); }, "does not wait for"));
  EXPECT_TRUE(refuses([](Plan& draft) { --draft.layout.spare_pages; }, "the pages that trees need"));
  EXPECT_TRUE(refuses([](Plan& draft) { --draft.ring_slots; }, "does not share"));
}

}  // namespace
}  // namespace onekernel::testing
