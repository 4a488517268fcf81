#include <gtest/gtest.h>

#include <utility>

#include "cpu/toy_decoder.h"

namespace onekernel::cpu {
namespace {

constexpr int kLength = 50;  // past three pages and the window

// A NaN equals nothing, so equal logits are also free of poison.
class SameBits : public ::testing::TestWithParam<DType> {
 protected:
  Ids prompt = toy_prompt(kLength);
  std::shared_ptr<const Plan> plan = toy_plan(cpu_target(1), GetParam());
  std::vector<float> want = Toy(plan).logits(prompt, {1});
};

TEST_P(SameBits, AtEveryWidthOnEveryInstructionSet) {
  for (const Instructions instructions : {Instructions::portable, Instructions::avx2, Instructions::avx512}) {
    if (instructions > best_instructions()) continue;
    const std::vector<float> narrow = Toy(plan, {instructions}).logits(prompt, {1});
    for (const std::vector<int>& widths : {std::vector{16}, {16, 1, 16}, {3, 7, 2, 15}})
      EXPECT_TRUE(Toy(plan, {instructions}).logits(prompt, widths) == narrow);
  }
}

TEST_P(SameBits, WithAnyNumberOfWorkers) {
  for (const int workers : {2, 3, 7})
    EXPECT_TRUE(Toy(toy_plan(cpu_target(workers), GetParam())).logits(prompt, {16, 1, 5}) == want) << workers;
}

TEST_P(SameBits, InRandomOrdersOverPoisonedMemory) {
  const std::shared_ptr<const Plan> wide = toy_plan(cpu_target(5), GetParam());
  for (std::uint64_t seed = 0; seed < 3; ++seed)
    EXPECT_TRUE(Toy(wide, {.shuffle_seed = seed}).logits(prompt, {16, 1, 5}) == want) << seed;
}

TEST_P(SameBits, WhereverThePagesLie) {
  Toy toy(plan);
  toy.pages = {2, 0, 3, 1};
  EXPECT_TRUE(toy.logits(prompt, {11}) == want);
}

INSTANTIATE_TEST_SUITE_P(Dtypes, SameBits, ::testing::Values(DType::bfloat16, DType::float16, DType::float32),
                         [](const auto& test) { return std::string(name_of(test.param)); });

TEST(GpuPlan, GivesTheSameBitsOnFarMoreThreadsThanCores) {
  const Ids prompt = toy_prompt(20);
  const Target gpu{.architecture = "sm_90", .workers = 132, .shared_bytes = 227 << 10};
  EXPECT_TRUE(Toy(toy_plan(gpu)).logits(prompt, {16, 1}) == Toy(toy_plan(cpu_target(1))).logits(prompt, {1}));
}

TEST(Shuffle, ExposesTheMissingWaitsOfAnyOneStage) {
  const Ids prompt = toy_prompt(2);
  const std::shared_ptr<const Plan> good = toy_plan(cpu_target(4));
  const std::vector<float> want = Toy(good).logits(prompt, {2});
  const int head = good->program.outputs.at(kLogits);
  int tried = 0;
  for (int stage = 0; stage == 0 || good->program.stages[stage - 1].output != head; ++stage) {
    const auto broken = std::make_shared<Plan>(*good);
    std::size_t removed = 0;
    for (Task& task : broken->tasks)
      if (task.stage == stage) removed += std::exchange(task.waits, {}).size();
    if (removed == 0) continue;
    ++tried;
    bool exposed = false;
    for (std::uint64_t seed = 0; seed < 20 && !exposed; ++seed)
      exposed = Toy(broken, {.shuffle_seed = seed}).logits(prompt, {2}) != want;
    EXPECT_TRUE(exposed) << good->program.stages[stage].name;
  }
  EXPECT_GE(tried, 10);
}

}  // namespace
}  // namespace onekernel::cpu
