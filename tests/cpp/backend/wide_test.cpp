// The wide kernel only fills the cache, so these judge the steps that come after it.
#include <gmock/gmock.h>

#include <set>

#include "backend/jobs.h"
#include "backend/wide_subjects.h"
#include "onekernel/error.h"
#include "support/errors.h"

namespace onekernel::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

TEST(Wide, ADecoderAndStagesOfEveryKindWithOddSizesMatchTheOracle) {
  const WideSubjects& all = wide_subjects();
  const Plan plan = all.odd.plan();
  std::set<std::string> kinds;
  for (const WideStage& stage : plan.wide.stages) {
    const Body& body = plan.program.bodies[plan.program.stages[stage.stage].body];
    const std::string type = std::visit([](const auto& op) { return op.device_type(); }, body.anchor);
    kinds.insert(type.starts_with("Matmul") ? type : type.substr(0, type.find('<')));
  }
  EXPECT_THAT(kinds, ElementsAre("Attention", "Map", "Matmul<1>", "Matmul<2>", "Reduce"));
  for (const std::string& fault : wide_faults(std::vector{all.decoder, all.odd})) EXPECT_EQ(fault, "");
}

TEST(Wide, AttentionMatchesTheOracleWithHeadsOfEverySize) {
  for (const std::string& fault : wide_faults(wide_subjects().attentions)) EXPECT_EQ(fault, "");
}

TEST(Wide, ExpertsMatchTheOracleAndKeepTheirBitsInAnyChunkAndAfterAStall) {
  const WideSubject& subject = wide_subjects().mixture;
  EXPECT_THAT(wide_faults({&subject, 1}), ElementsAre(""));
  WideRun whole(subject);
  whole.fill(0, 80);
  WideRun pieces(subject, kWidePlotTokens, std::chrono::milliseconds(wide_scaled(1000, 200)));
  EXPECT_TRUE(throws<DeviceError>([&] { pieces.fill(0, kStallingWidth); }, "the wide kernel gave up"));
  EXPECT_THAT(drain(pieces.backend()), IsEmpty());
  pieces.fill(0, 70);
  pieces.fill(70, 80);
  EXPECT_TRUE(pieces.probe({5}) == whole.probe({5}));
}

TEST(Wide, AChunkAndAStepEachKnowHowManyTokensTheirSequenceBrought) {
  WideRun run(wide_subjects().given);
  run.fill(0, 80);
  // 80 positions of a sequence of 81 tokens, and 16 of one of 96.
  EXPECT_EQ(run.probe({5}).at("mean").back(), 83.5);
}

TEST(Wide, RandomGraphsMatchTheOracle) {
  ASSERT_FALSE(wide_subjects().random.empty());
  for (const std::string& fault : wide_faults(wide_subjects().random)) EXPECT_EQ(fault, "");
}

TEST(Wide, TheOracleNoticesAWindowThatIsTooLongByOne) {
  EXPECT_THAT(wide_faults({&wide_subjects().faulty, 1}), ElementsAre(HasSubstr("The error has norm")));
}

TEST(Wide, NoBitDependsOnWhereChunksBegin) {
  const WideSubjects& all = wide_subjects();
  for (const WideSubject* subject : {&all.decoder, &all.attentions[1]}) {
    const int end = subject->tokens - kPagePositions;
    const std::vector<int> probed{end / kPagePositions, 7};
    WideRun whole(*subject, subject->tokens);
    ASSERT_THAT(whole.fill(0, end), ElementsAre(end));
    const WideRun::Rows expected = whole.probe(probed);

    WideRun short_chunks(*subject, kWidePlotTokens);
    EXPECT_EQ(count_of(short_chunks.fill(0, end)), ceil_div(end, kWidePlotTokens));
    EXPECT_TRUE(short_chunks.probe(probed) == expected);

    // A prefix hit, then a sequence that was pre-empted inside a page, and last pages that come late.
    WideRun pieces(*subject);
    pieces.fill(0, 48);
    pieces.fill(48, 101);
    EXPECT_EQ(pieces.fill(101, end, 5).front(), 11 * kPagePositions);
    EXPECT_TRUE(pieces.probe(probed) == expected);
  }
}

TEST(Wide, AWaitThatGivesUpLeavesTheBackEndUsable) {
  WideRun run(wide_subjects().faulty, kWidePlotTokens, std::chrono::milliseconds(wide_scaled(1000, 200)));
  run.fill(0, 80);
  const WideRun::Rows expected = run.probe({5, 2});
  EXPECT_TRUE(throws<DeviceError>([&] { run.fill(0, kStallingWidth); }, "the wide kernel gave up"));
  EXPECT_THAT(drain(run.backend()), IsEmpty());
  run.fill(0, 80);
  EXPECT_TRUE(run.probe({5, 2}) == expected);
}

}  // namespace
}  // namespace onekernel::testing
