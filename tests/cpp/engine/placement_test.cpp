#include "engine/placement.h"

#include "engine/counter.h"

namespace onekernel::test {
namespace {

cuda::Gpu large_gpu() {
  return {"Large", {.architecture = "sm_90", .workers = 132, .shared_bytes = 227 << 10}};
}
cuda::Gpu small_gpu() { return {"Small", {.architecture = "sm_90", .workers = 7, .shared_bytes = 99 << 10}}; }
cuda::Gpu useless_gpu() {
  return {"Useless", {.architecture = "sm_90", .workers = 4, .shared_bytes = 8 << 10}};
}
cuda::Gpu no_gpu() { throw InputError("no driver here"); }
cuda::Gpu must_not_ask() { throw std::logic_error("the driver was touched"); }

// Like a checkpoint that is stored as `own`.
Placement placed(const EngineOptions& options, cuda::Gpu (*find_gpu)(), DType own = DType::bfloat16) {
  const ModelSource source = [&](DType float32_becomes) {
    return counter(options.dtype.value_or(own == DType::float32 ? float32_becomes : own));
  };
  return place(source, options, {}, find_gpu);
}

void expect_cpu_because(const Placement& placement, const char* reason) {
  EXPECT_FALSE(placement.plan->target.is_gpu());
  ASSERT_EQ(placement.notices.size(), 1U);
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "running on the CPU", placement.notices[0]);
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, reason, placement.notices[0]);
}

TEST(Placement, AutoTakesTheGpuAndSaysSo) {
  const Placement placement = placed({}, large_gpu);
  EXPECT_EQ(placement.plan->workers.size(), 132U);
  EXPECT_EQ(placement.notices, std::vector<std::string>{"running on the GPU (Large)"});
}

TEST(Placement, AutoSaysWhyItTookTheCpu) {
  expect_cpu_because(placed({}, no_gpu), "no driver here");
  expect_cpu_because(placed({.dtype = DType::float32}, must_not_ask), "float32 was asked for");
  expect_cpu_because(placed({}, useless_gpu), "shared memory");
}

TEST(Placement, AGpuThatWasAskedForIsNeverReplaced) {
  EXPECT_REFUSED(placed({.device = Device::cuda}, no_gpu), "no driver here");
  EXPECT_REFUSED(placed({.device = Device::cuda, .dtype = DType::float32}, must_not_ask), "float32");
  EXPECT_REFUSED(placed({.device = Device::cuda}, useless_gpu), "shared memory");
}

TEST(Placement, TheCpuAndBadOptionsNeverTouchTheDriver) {
  EXPECT_TRUE(placed({.device = Device::cpu}, must_not_ask).notices.empty());
  EXPECT_REFUSED(placed({.max_model_len = 101}, must_not_ask), "max_model_len");
}

TEST(Placement, AFloat32CheckpointBecomesFloat16OnlyOnTheGpuAndWithANotice) {
  const Placement placement = placed({.device = Device::cuda}, large_gpu, DType::float32);
  EXPECT_EQ(placement.model.dtype, DType::float16);
  ASSERT_EQ(placement.notices.size(), 1U);
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "computes it in float16", placement.notices[0]);
  EXPECT_EQ(placed({}, useless_gpu, DType::float32).model.dtype, DType::float32);
}

TEST(Placement, ASmallerGpuGetsAPlanOfItsOwnSize) {
  const Placement placement = placed({.device = Device::cuda, .max_model_len = 33}, small_gpu);
  const Plan& plan = *placement.plan;
  EXPECT_EQ(plan.workers.size(), 7U);
  EXPECT_LE(plan.ring_slots * kSlotBytes + plan.scratch_bytes + kControlBytes, 99 << 10);
  EXPECT_EQ(plan.layout.pages, 3);
}

}  // namespace
}  // namespace onekernel::test
