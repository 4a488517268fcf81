#include "cuda/architectures.h"

#include <gmock/gmock.h>

#include "compiler/compile.h"
#include "onekernel/error.h"
#include "support/decoder.h"

namespace onekernel::testing {
namespace {

TEST(Architectures, DecideTheRingAndWhichKernelsThereAre) {
  const auto kernels = [](const char* architecture) {
    const Plan plan = compile(decoder_graph(), cuda::named_target(architecture), 1);
    return std::tuple(plan.ring_slots, plan.batch.exists(), !plan.wide.stages.empty());
  };
  EXPECT_EQ(kernels("sm_80"), std::tuple(7, false, false));
  for (const char* small : {"sm_86", "sm_89", "sm_120"})
    EXPECT_EQ(kernels(small), std::tuple(3, false, false));
  for (const char* large : {"sm_90", "sm_100"}) EXPECT_EQ(kernels(large), std::tuple(11, true, true));
}

TEST(Architectures, RefuseAnOlderGpuByName) {
  EXPECT_THAT([] { return cuda::target_of("Tesla T4", "sm_75", 40, 64 << 10); },
              ::testing::ThrowsMessage<InputError>(
                  ::testing::StartsWith("Tesla T4 is sm_75, which is not supported")));
}

TEST(Architectures, LetAGpuStandInForOneThatHasLess) {
  const Target hopper = cuda::named_target("sm_90");
  const Target proxy = cuda::as_proxy(hopper, "sm_89:46");
  EXPECT_EQ(std::tie(proxy.architecture, proxy.workers, proxy.shared_bytes, proxy.runs_on()),
            std::tuple("sm_89", 46, 99 << 10, "sm_90"));
  EXPECT_EQ(cuda::as_proxy(hopper, "sm_100").workers, hopper.workers);
  for (const char* bad : {"sm_70", "sm_80:", "sm_80:0", "sm_80:133", "sm_80:7x"})
    EXPECT_THROW(cuda::as_proxy(hopper, bad), InputError) << bad;
  EXPECT_THROW(cuda::as_proxy(cuda::named_target("sm_80"), "sm_90"), InputError);
}

}  // namespace
}  // namespace onekernel::testing
