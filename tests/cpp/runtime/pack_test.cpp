#include "runtime/pack.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "base/util.h"
#include "onekernel/error.h"

namespace onekernel {
namespace {

using Bytes = std::vector<std::byte>;

constexpr std::byte kUnwritten{0xAB};
constexpr std::int64_t kGap = 64;  // before each buffer

// Packing only moves elements, so any bits will do, as long as neighbours differ.
std::uint32_t bits_of(const std::string& weight, std::int64_t element) {
  return static_cast<std::uint32_t>((element * 31 + weight[0]) * 0x9E3779B97F4A7C15U >> 32);
}

class Source : public WeightSource {
 public:
  void read(const std::string& name, std::int64_t first, DType dtype,
            std::span<std::byte> out) const override {
    ++reads;
    if (name == "broken") throw InputError("broken is cut off");
    for (std::size_t at = 0; at < out.size(); at += size_of(dtype), ++elements) {
      const std::uint32_t bits = bits_of(name, first++);
      std::memcpy(&out[at], &bits, size_of(dtype));
    }
  }

  mutable std::atomic<std::int64_t> reads = 0;
  mutable std::atomic<std::int64_t> elements = 0;
};

IndexMap linear(std::int64_t offset, std::int64_t stride = 1) { return {{{offset, {{.stride = stride}}}}}; }

Tensor matrix(DType dtype, std::int64_t rows, std::int64_t columns, std::vector<Piece> pieces,
              std::vector<IndexMap> arms = {{}}) {
  return {"matrix", Role::matrix, dtype, columns, {}, rows, std::move(pieces), std::move(arms)};
}

Plan plan_of(std::vector<Tensor> tensors) {
  Plan plan;
  for (const Tensor& tensor : tensors) {
    const std::int64_t elements = tensor.role == Role::matrix
                                      ? round_up(tensor.rows, kTileRows) * padded_depth(tensor.columns)
                                      : tensor.columns;
    plan.layout.buffers.push_back({plan.layout.bytes + kGap, elements * size_of(tensor.dtype)});
    plan.layout.bytes += kGap + plan.layout.buffers.back().bytes;
  }
  plan.program.tensors = std::move(tensors);
  return plan;
}

Bytes pack(const Plan& plan, const Source& source = {}, const LoadProgress& progress = {}) {
  Bytes memory(plan.layout.bytes, kUnwritten);
  const auto sink = [&](std::int64_t offset, std::span<const std::byte> bytes) {
    EXPECT_LE(bytes.size(), 8U << 20);
    std::ranges::copy(bytes, memory.begin() + offset);
  };
  pack_weights(plan, source, sink, progress);
  return memory;
}

// The memory of a plan of one matrix, an element at a time.
Bytes expected(const Plan& plan) {
  const Tensor& tensor = plan.program.tensors.front();
  Bytes memory(plan.layout.bytes);
  std::fill_n(memory.begin(), kGap, kUnwritten);
  const int arms = count_of(tensor.arms);
  const int size = size_of(tensor.dtype);
  for (std::int64_t row = 0; row < tensor.rows; ++row) {
    std::int64_t from = tensor.arms[row % arms](row / arms);
    auto piece = tensor.pieces.begin();
    for (; from >= piece->rows; ++piece) from -= piece->rows;
    for (std::int64_t column = 0; column < tensor.columns; ++column) {
      const std::uint32_t bits = bits_of(
          piece->weight, piece->transposed ? column * piece->rows + from : from * tensor.columns + column);
      std::memcpy(&memory[kGap + packed_index(row, column, tensor.columns) * size], &bits, size);
    }
  }
  return memory;
}

void expect_packed(Tensor tensor, const Source& source = {}) {
  const Plan plan = plan_of({std::move(tensor)});
  EXPECT_TRUE(pack(plan, source) == expected(plan));
}

TEST(Pack, PadsRowsAndColumnsWithZeros) {
  for (const DType dtype : {DType::bfloat16, DType::float32})
    for (const bool transposed : {false, true})
      for (const std::int64_t rows : {1, 8, 13})
        for (const std::int64_t columns : {1, 32, 77})
          expect_packed(matrix(dtype, rows, columns, {{"a", rows, transposed}}));
}

TEST(Pack, InterleavesArmsAcrossPlainAndTransposedPieces) {
  expect_packed(
      matrix(DType::float16, 42, 45, {{"a", 10}, {"b", 21, true}, {"c", 11}}, {linear(21), linear(0)}));
}

TEST(Pack, FollowsArmsThatSkipOrRepeatRows) {
  for (const bool transposed : {false, true})
    for (const std::int64_t stride : {0, 3, 100})
      expect_packed(matrix(DType::bfloat16, 9, 40, {{"a", 1000, transposed}}, {linear(5, stride)}));
}

TEST(Pack, ReadsEachElementOfALargeMatrixOnceAndInLongRuns) {
  for (const bool transposed : {false, true}) {
    const Source source;
    expect_packed(matrix(DType::float32, 10006, 250, {{"a", 5003, transposed}, {"b", 5003, transposed}},
                         {linear(0), linear(5003)}),
                  source);
    EXPECT_EQ(source.elements, 10006 * 250);
    EXPECT_GT(source.elements / source.reads, 1000);
  }
}

TEST(Pack, TakesVectorsFromTheSourceOrFromTheirValuesAndSkipsTheRest) {
  const std::int64_t columns = 1'100'003;  // more than one job
  const Plan plan = plan_of({{"v", Role::vector, DType::float32, columns},
                             {"broken", Role::vector, DType::bfloat16, 2, {1.0F, -2.0F}},
                             {"broken", Role::activation, DType::float32, 8},
                             {"broken", Role::cache, DType::float32, 8}});
  Bytes want(plan.layout.bytes, kUnwritten);
  Source().read("v", 0, DType::float32, std::span(want).subspan(kGap, columns * 4));
  const std::array<std::uint16_t, 2> constants{0x3F80, 0xC000};
  std::memcpy(&want[plan.layout.buffers[1].offset], constants.data(), sizeof(constants));
  EXPECT_TRUE(pack(plan) == want);
}

Plan many_jobs(const std::string& last) {
  std::vector<Tensor> tensors(5, {"v", Role::vector, DType::float32, 300'000});
  tensors.back().name = last;
  return plan_of(tensors);
}

TEST(Pack, ReportsRisingProgressOnTheCallingThread) {
  const std::thread::id caller = std::this_thread::get_id();
  std::vector<std::int64_t> reports;
  pack(many_jobs("v"), {}, [&](std::int64_t done, std::int64_t total) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    EXPECT_EQ(total, 6'000'000);
    reports.push_back(done);
  });
  ASSERT_GE(reports.size(), 2U);
  EXPECT_TRUE(std::ranges::is_sorted(reports));
  EXPECT_EQ(reports.front(), 0);
  EXPECT_EQ(reports.back(), 6'000'000);
}

TEST(Pack, CarriesEachKindOfFailureToTheCaller) {
  EXPECT_THROW(pack(many_jobs("broken")), InputError);
  const auto full = [](std::int64_t, std::span<const std::byte>) { throw DeviceError("no room"); };
  EXPECT_THROW(pack_weights(many_jobs("v"), Source(), full), DeviceError);
  const auto give_up = [](std::int64_t done, std::int64_t) {
    if (done > 0) throw std::domain_error("enough");
  };
  EXPECT_THROW(pack(many_jobs("v"), {}, give_up), std::domain_error);
}

TEST(Pack, RefusesAnArmThatLeavesItsPieces) {
  EXPECT_THROW(pack(plan_of({matrix(DType::float32, 8, 8, {{"a", 8}}, {linear(1)})})), InternalError);
}

}  // namespace
}  // namespace onekernel
