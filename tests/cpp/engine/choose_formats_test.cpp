#include "engine/choose_formats.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <bit>

#include "base/convert.h"
#include "cuda/architectures.h"
#include "engine/placement.h"

namespace onekernel::test {
namespace {

// Their exponents take so many values in turn.
class SpreadWeights : public WeightSource {
 public:
  explicit SpreadWeights(unsigned exponents) : exponents_(exponents) {}

  void read(const std::string& /*name*/, std::int64_t /*first*/, DType dtype,
            std::span<std::byte> out) const override {
    ++reads;
    std::vector<float> values(out.size() / size_of(dtype));
    for (unsigned i = 0; i < values.size(); ++i)
      values[i] = std::bit_cast<float>((64 + i % exponents_) << 23);
    convert(values.data(), DType::float32, out.data(), dtype, std::ssize(values));
  }

  mutable std::atomic<int> reads = 0;

 private:
  unsigned exponents_;
};

struct DefaultFormat : ::testing::Test {
  // Whether a matrix of so many rows of 2 KB becomes lossless on two workers.
  bool is_lossless(int rows = 512) {
    Graph g;
    const Value x = g.gather(g.weight("table", {rows, 1024}, dtype), g.input(TokenField::id));
    const Value logits = g.cast(g.matmul(x, g.weight("head", {rows, 1024}, dtype)), DType::float32);
    g.output(kLogits, logits);
    g.output(kNextToken, g.argmax(logits));
    const Model model{
        .graph = g, .weights = weights, .dtype = dtype, .vocab_size = rows, .max_positions = 64};
    gpu.target.workers = 2;
    return depends_on_weights(*place(source_of(model, options), options, {}, [&] { return gpu; }).plan);
  }

  EngineOptions options{.device = Device::cuda, .tuned = false};
  cuda::Gpu gpu{"Hopper", cuda::named_target("sm_90")};
  DType dtype = DType::bfloat16;
  std::shared_ptr<SpreadWeights> weights = std::make_shared<SpreadWeights>(16);
};

TEST_F(DefaultFormat, IsLosslessOnlyForLargeTasks) {
  EXPECT_FALSE(is_lossless(64));
  EXPECT_EQ(weights->reads, 0);
  EXPECT_TRUE(is_lossless());
  EXPECT_GT(weights->reads, 0);
}

TEST_F(DefaultFormat, IsPlainIfThatIsAskedFor) {
  options.quantization = Quantization::none;
  EXPECT_FALSE(is_lossless());
}

TEST_F(DefaultFormat, IsPlainInFloat16) {
  dtype = DType::float16;
  EXPECT_FALSE(is_lossless());
}

TEST_F(DefaultFormat, IsPlainOnOtherDevicesAndWithADraft) {
  options.speculation.drafts = {kNgram};
  EXPECT_FALSE(is_lossless());
  options.speculation.drafts = {};
  gpu.target = cuda::named_target("sm_80");
  EXPECT_FALSE(is_lossless());
  options.device = Device::cpu;
  EXPECT_FALSE(is_lossless());
}

TEST_F(DefaultFormat, IsPlainForWeightsThatDoNotCompress) {
  weights = std::make_shared<SpreadWeights>(64);
  EXPECT_FALSE(is_lossless());
}

TEST_F(DefaultFormat, ReadsNoWeightsOfAModelThatCannotFit) {
  gpu.memory_bytes = 1 << 20;
  is_lossless();
  EXPECT_EQ(weights->reads, 0);
}

}  // namespace
}  // namespace onekernel::test
