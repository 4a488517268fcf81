// The worked example of a custom operator in the kernel, and what happens when a region is too small.
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/util.h"
#include "cuda/cuda_backend.h"
#include "cuda/nvrtc.h"
#include "onekernel/error.h"
#include "support/errors.h"
#include "tensor_gpu/device.h"

namespace onekernel::tensor {
namespace {

constexpr std::int64_t kTimes = 100;
constexpr std::int64_t kChannels = 70;

std::string median_source() {
  std::ostringstream text;
  text << std::ifstream(std::filesystem::path(__FILE__).parent_path() / "../../../examples/running_median.cu")
              .rdbuf();
  return text.str();
}

// The median of a sum, with the tiles and regions of examples/running_median.py.
testing::Case median_case(std::int64_t radius) {
  const Type type{Element::float32, {kTimes, kChannels}};
  Custom median{
      "example::running_median", median_source(), {Custom::Input{}, Number{radius}}, type, {32, 64}};
  for (int tile = 0; tile < count_tiles(type.dims, median.tile); ++tile) {
    Box box = box_of_tile(median, tile);
    box[0] = {std::max<std::int64_t>(box[0].begin - radius, 0), std::min(box[0].end + radius, kTimes)};
    median.regions.push_back({box});
  }
  Graph graph;
  const Value x = testing::dense_input(graph, type.element, type.dims);
  const Value sum = graph.apply(Function::add, {x, x});
  testing::dense_output(graph, graph.custom(std::make_shared<Custom>(std::move(median)), {sum}));
  // The radius is then no part of the source, so all cases share a kernel.
  return testing::make_case(std::move(graph), 3, {.grain = 1e-2}, {.sizes_vary = true});
}

float* floats_of(testing::Memory& memory, int argument) {
  return reinterpret_cast<float*>(memory.arguments[argument].data());
}

void put_medians(testing::Memory& memory, std::int64_t radius) {
  for (std::int64_t i = 0; i < kTimes * kChannels; ++i) {
    std::vector<float> window;
    for (std::int64_t row = i / kChannels - radius; row <= i / kChannels + radius; ++row)
      window.push_back(
          2 * floats_of(memory, 0)[std::clamp<std::int64_t>(row, 0, kTimes - 1) * kChannels + i % kChannels]);
    const bool has_nan = std::ranges::any_of(window, [](float x) { return std::isnan(x); });
    if (!has_nan) std::ranges::sort(window);
    floats_of(memory, 1)[i] = has_nan ? NAN : window[radius];
  }
}

TEST(CustomKernel, TheExampleGivesTheMediansOfSortedWindows) {
  for (const std::int64_t radius : {0, 2, 3}) {
    const testing::Case of = median_case(radius);
    ASSERT_FALSE(of.plan.events.empty());
    testing::Memory memory = testing::random_memory(of.graph, radius);
    floats_of(memory, 0)[31 * kChannels + 5] = NAN;
    const auto call = testing::make_call(of);
    const testing::Placed placed(memory, call->workspace_bytes());
    placed.launch(*call);
    put_medians(memory, radius);
    EXPECT_TRUE(testing::same_elements(of.graph, placed.read(), memory)) << "radius " << radius;
    call->check();
  }
}

TEST(CustomKernel, AnElementOutsideOfTheTileOrTheRegionsFailsTheCallByName) {
  constexpr const char* kSource = R"(
    template <class Out, class In>
    __device__ void run(Out out, In x, int mistake) {
      if (mistake == 1) out(0, 0) = x(1, 0);
      if (mistake == 2) out(0, -1) = 1;
      if (mistake == 3) out[0] = x[2];
      if (mistake == 4) out[4] = 1;
      if (mistake == 5) out[0] = x.size(2);
      out(1, 1) = x(0, 1) + x[1] + x.size(-2);
    })";
  for (std::int64_t mistake = 0; mistake <= 5; ++mistake) {
    const Type type{Element::float32, {2, 2}};
    const Box first_row{{0, 1}, {0, 2}};
    const Custom stray{"tests::stray", kSource, {Custom::Input{}, Number{mistake}},
                       type,           {2, 2},  {{first_row}}};
    Graph graph;
    const Value x = testing::dense_input(graph, type.element, type.dims);
    testing::dense_output(graph, graph.custom(std::make_shared<Custom>(stray), {x}));
    const testing::Case of = testing::make_case(std::move(graph), 1, {}, {.sizes_vary = true});
    const auto call = testing::make_call(of);
    const testing::Placed placed(testing::random_memory(of.graph, 1), call->workspace_bytes());
    placed.launch(*call);
    testing::Memory after = placed.read();
    EXPECT_EQ(floats_of(after, 1)[3], 2 * floats_of(after, 0)[1] + 1);
    if (mistake == 0) call->check();
    if (mistake == 0) continue;
    EXPECT_TRUE(testing::throws<InputError>([&] { call->check(); }, "tests::stray took an element outside"))
        << mistake;
  }
}

// The emulator cannot show this, since it has its own built-ins. With CUDA's barrier a GPU would hang.
TEST(CustomSource, GetsTheTaskThreadsInPlaceOfTheBlockFromNvrtc) {
  const auto cubin_with = [](const std::string& barrier) {
    const std::string source =
        "template <class Out> __device__ void run(Out out) {"
        "  static_assert(blockDim.x == 256); scratch<float>()[threadIdx.x] = 1;" +
        barrier + "; out() = scratch<float>()[9]; }";
    const Custom custom{"tests::meet", source, {}, {}, {}, {std::vector<Box>{}}};
    Graph graph;
    testing::dense_output(graph, graph.custom(std::make_shared<Custom>(custom), {}));
    const Kernel kernel = write_kernel(compile(graph, cuda::named_target("sm_90")), {});
    return cuda::compile_cubin(cuda::compilation_for(kernel.source, "sm_90")).cubin;
  };
  const std::string wanted = cubin_with("sync_task_threads()");
  EXPECT_TRUE(cubin_with("__syncthreads()") == wanted);
  EXPECT_FALSE(cubin_with("::__syncthreads()") == wanted);
}

}  // namespace
}  // namespace onekernel::tensor
