// Generating, compiling and caching kernels. These need NVRTC, but no GPU.
#include <gmock/gmock.h>

#include <fstream>

#include "compiler/compile.h"
#include "cuda/cubin_cache.h"
#include "cuda/gpu.h"
#include "cuda/source.h"
#include "cuda/stall.h"
#include "cuda/tables.h"
#include "device/arguments.h"
#include "support/decoder.h"
#include "support/random_graph.h"

namespace onekernel::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

cuda::Compilation storing(int number) {
  return {"#include \"number.h\"\nextern \"C\" __global__ void store(int* to) { *to = kNumber; }",
          {{"number.h", "constexpr int kNumber = " + std::to_string(number) + ";"}},
          cuda::compilation_for("", "sm_90").flags};
}

class CubinCache : public ::testing::Test {
 protected:
  cuda::CachedBinary compile(const cuda::Compilation& compilation) {
    return cuda::compile_cached(compilation, folder.path(),
                                [&](const std::string& text) { notices.push_back(text); });
  }

  TemporaryFolder folder;
  std::vector<std::string> notices;
};

TEST_F(CubinCache, HitsOnlyForTheSameSourceHeadersAndFlags) {
  const cuda::CachedBinary first = compile(storing(1));
  const cuda::CachedBinary again = compile(storing(1));
  EXPECT_FALSE(first.from_cache);
  EXPECT_TRUE(again.from_cache);
  EXPECT_EQ(again.binary.cubin, first.binary.cubin);
  EXPECT_EQ(again.binary.registers, first.binary.registers);

  cuda::Compilation other_source = storing(1);
  other_source.source += '\n';
  cuda::Compilation other_flags = storing(1);
  other_flags.flags.emplace_back("-DUNUSED");
  for (const cuda::Compilation& other : {storing(2), other_source, other_flags})
    EXPECT_FALSE(compile(other).from_cache);
  EXPECT_THAT(notices, IsEmpty());
}

TEST_F(CubinCache, RebuildsAnEntryThatIsCutShortOrHasAChangedByte) {
  const std::string cubin = compile(storing(1)).binary.cubin;
  const fs::path entry = *fs::directory_iterator(folder.path());
  const std::uintmax_t size = fs::file_size(entry);
  const auto expect_rebuilt = [&] {
    notices.clear();
    EXPECT_EQ(compile(storing(1)).binary.cubin, cubin);
    EXPECT_THAT(notices, ElementsAre(HasSubstr("damaged")));
    EXPECT_TRUE(compile(storing(1)).from_cache);
  };
  for (const std::uintmax_t at : {std::uintmax_t{0}, std::uintmax_t{17}, size / 2, size - 1}) {
    fs::resize_file(entry, at);
    expect_rebuilt();
    std::fstream(entry, std::ios::in | std::ios::out).seekp(static_cast<std::streamoff>(at)).put('\xA5');
    expect_rebuilt();
  }
}

TEST_F(CubinCache, CompilesWithoutAFolderThatItCannotMake) {
  std::ofstream(folder.path() / "file") << "in the way";
  const auto note = [&](const std::string& text) { notices.push_back(text); };
  EXPECT_THAT(cuda::compile_cached(storing(1), folder.path() / "file" / "cache", note).binary.cubin,
              Not(IsEmpty()));
  EXPECT_THAT(notices, ElementsAre(HasSubstr("ONEKERNEL_CACHE_DIR")));
}

TEST(Nvrtc, ReportsAStackFrameAsASpillAndAnErrorOnOneLine) {
  const auto compile = [](const std::string& source) {
    return cuda::compile_cubin(cuda::compilation_for(source, "sm_90"));
  };
  EXPECT_EQ(cuda::compile_cubin(storing(1)).spill_bytes, 0);
  EXPECT_GE(
      compile("extern \"C\" __global__ void k(int* p) { volatile int a[64]; a[p[0]] = 1; p[1] = a[p[2]]; }")
          .spill_bytes,
      256);
  EXPECT_THAT(
      [&] { return compile("nonsense here"); },
      ::testing::ThrowsMessage<DeviceError>(::testing::AllOf(HasSubstr("nonsense"), Not(HasSubstr("\n")))));
}

TEST(Source, DoesNotGrowWithTheLayers) {
  const auto source = [](int layers) {
    return cuda::generate_source(compile(decoder_graph({.layers = layers}), gpu_target(), 1));
  };
  EXPECT_EQ(source(2), source(30));
}

TEST(Source, HoldsNoNameFromTheGraph) {
  const std::string name = "*/ }\n#error from_the_user";
  Graph graph;
  graph.set_scope(name);
  graph.output(name, graph.gather(graph.weight(name, {4, 4}, DType::bfloat16), graph.input(TokenField::id)));
  EXPECT_THAT(cuda::generate_source(compile(graph, gpu_target(), 1)), Not(HasSubstr("from_the_user")));
}

TEST(Source, OfRandomGraphsCompiles) {
  const TemporaryFolder folder;
  for (const std::uint64_t seed : {1, 2, 3}) {
    const Plan plan = compile(random_graph(seed, {.for_gpu = true, .most_patterns = 4}), gpu_target(), 1);
    EXPECT_THAT(cuda::build_kernel(plan, folder.path()).cubin, Not(IsEmpty())) << seed;
  }
}

TEST(Stall, IsBlamedOnTheEarliestTaskThatWasStuck) {
  const Plan plan = compile(decoder_graph(), gpu_target(3), 1);
  const int last = static_cast<int>(plan.tasks.size()) - 1;
  EXPECT_THAT(cuda::describe_stall(plan, std::vector{device::kBetweenSteps, last, last - 1}),
              HasSubstr(describe_task(plan, last - 1) + " on worker 2 waited for columns 512-601 of "));
}

}  // namespace
}  // namespace onekernel::testing
