// The graphs that these tests run, and the back ends that they run on. Each graph costs a compilation.
#pragma once

#include <gtest/gtest.h>

#include "support/harness.h"

namespace onekernel::testing {

constexpr int kAllWorkers = 1 << 20;

struct Subject {
  Graph graph;
  int workers = 2;                   // few, since each takes the emulator as long as any other
  int workers_on_gpu = kAllWorkers;  // a real one
  Tuning tuning;
};

// Attention alone, as the output "out". Its inputs are rows of the tables "q", "k" and "v", by token id.
struct AttentionShape {
  int heads = 1;
  int kv_heads = 1;
  int size = 8;
  int window = 0;
  DType dtype = DType::bfloat16;
  float soft_cap = 0;
  bool has_logits = false;  // which are its result
};
constexpr int kAttentionIds = 1024;
constexpr float kAttentionScale = 0.5F;

// The logits after position p are row p of the one weight.
constexpr int kTableRows = 48;
constexpr int kFewIds = 601;
// More parts than a worker has threads, in 16 bits and too many to poll.
constexpr int kManyIds = 70'001;

// After id i, it chooses (i + position + 1) % kCounterIds.
constexpr int kCounterIds = 61;

struct Subjects {
  Subject shared_by_three;
  Subject windowed_alone;
  Subject shared_by_ten;
  Subject large_heads;
  Subject several_windows;  // which share one body's code
  Subject decoder;
  Subject counted_decoder;
  Subject few_ids;
  Subject many_ids;
  Subject counter;
  // Matmuls with stats before them and with a plain input, whose ends lie inside a tile and a block.
  Subject odd;
  Subject deep;  // too large for the emulator
  Subject mixture;
  // These are too large or too many for the emulator in every run.
  std::vector<Subject> more_mixtures;
};
const Subjects& subjects();

constexpr AttentionShape kSharedByThree{.heads = 3, .size = 12, .dtype = DType::float16, .has_logits = true};
constexpr AttentionShape kWindowedAlone{
    .heads = 2, .kv_heads = 2, .window = 300, .dtype = DType::float16, .has_logits = true};

enum class Device : std::uint8_t { cpu, gpu };
inline auto both_devices() { return ::testing::Values(Device::cpu, Device::gpu); }
inline std::string device_name(const ::testing::TestParamInfo<Device>& info) {
  return info.param == Device::cpu ? "Cpu" : "Gpu";
}

class OnBackend : public ::testing::TestWithParam<Device> {
 protected:
  static bool is_real_gpu();
  // For counts that only a real GPU has the time for.
  static int scaled(int usual, int on_real_gpu) { return is_real_gpu() ? on_real_gpu : usual; }

  static Plan plan_of(const Subject& subject, std::int64_t pages);
  // The emulator's clock is slow.
  static MakeBackend maker(const Capacity& capacity = {}, int wait_limit_ms = scaled(50, 1000));
  static std::unique_ptr<Backend> make(const Subject& subject, const WeightSource& weights,
                                       std::int64_t pages, const Capacity& capacity = {});
  // Lets a GPU's loop run as far as it can without the host.
  static void look_away();
};

}  // namespace onekernel::testing
