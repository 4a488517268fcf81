#include "cpu/cpu_backend.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <limits>

#include "base/check.h"
#include "base/convert.h"
#include "cpu/executor.h"
#include "cpu/memory.h"
#include "cpu/token_loop.h"

namespace onekernel::cpu {
namespace {

// Processors differ in how many streams a core needs to get all that memory can give, and in whether
// prefetching helps, so each way is tried.
constexpr int kMaxStreams = 8;
constexpr int kReadsEach = 6;  // every other one with prefetching

std::int64_t weight_bytes(const Plan& plan) {
  std::int64_t end = 0;
  for (int tensor = 0; tensor < count_of(plan.program.tensors); ++tensor) {
    const Role role = plan.program.tensors[tensor].role;
    const Buffer& buffer = plan.layout.buffers[tensor];
    if (role == Role::vector || role == Role::matrix) end = std::max(end, buffer.offset + buffer.bytes);
  }
  return end;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(std::shared_ptr<const Plan> plan, const WeightSource& weights, const Options& options,
             const LoadProgress& progress)
      : Backend(*plan, options.capacity),
        team_(options.shuffle_seed ? 1 : count_of(plan->workers)),
        plan_(std::move(plan)),
        instructions_(options.instructions),
        memory_(plan_->layout.bytes, weight_bytes(*plan_)),
        mail_memory_(mail_bytes(*plan_, options.capacity), 0),
        executor_(*plan_, memory_.data(), instructions_) {
    place_mail(mail_memory_.data());
    loop_ = std::make_unique<TokenLoop>(mail(), vocabulary());
    const auto place = [&](std::int64_t offset, std::span<const std::byte> bytes) {
      std::memcpy(memory_.data() + offset, bytes.data(), bytes.size());
    };
    pack_weights(*plan_, weights, place, progress);
    if (options.shuffle_seed) {
      shuffle_.emplace(*options.shuffle_seed);
      executor_.poison(Role::cache);
    }
  }

  std::vector<float> read(int tensor, Interval rows) override {
    const Tensor& source = plan_->program.tensors.at(tensor);
    ensure(
        source.role == Role::activation && rows.begin >= 0 && rows.begin <= rows.end && rows.end <= kMaxWidth,
        "{} has no rows {}-{} to read", source.name, rows.begin, rows.end);
    std::vector<float> values(rows.size() * source.columns);
    for (std::int64_t i = 0; i < rows.size(); ++i)
      convert(row(tensor, rows.begin + i), source.dtype, &values[i * source.columns], DType::float32,
              source.columns);
    return values;
  }

  double plain_read_seconds(std::int64_t bytes) override {
    ensure(bytes >= 0 && bytes <= plan_->layout.bytes, "cannot read {} of the plan's {} bytes", bytes,
           plan_->layout.bytes);
    const Kernels kernels = kernels_for(instructions_, DType::float32);
    constexpr std::int64_t kUnit = std::int64_t{kMaxStreams} * kReadUnit;
    const auto boundary = [&](int worker) { return ceil_div(bytes, kUnit) * worker / team_.size() * kUnit; };
    std::atomic<std::uint32_t> sum = 0;  // so that the reads have an effect
    double best = std::numeric_limits<double>::infinity();
    for (int streams = 1; streams <= kMaxStreams; streams *= 2) {
      for (int i = 0; i < kReadsEach; ++i) {
        const auto start = std::chrono::steady_clock::now();
        team_.run([&](int worker) {
          sum += kernels.read(memory_.data() + boundary(worker), boundary(worker + 1) - boundary(worker),
                              streams, i % 2 == 1);
        });
        best =
            std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      }
    }
    return best;
  }

 private:
  void start_loop(int /*rows*/, bool traced) override { times_.assign(traced ? plan_->tasks.size() : 0, {}); }

  bool follow_loop() override {
    const Step step = loop_->next_step();
    if (step.width == 0) return false;
    const Tokens tokens{step, mail().pages, mail().positions / kPagePositions};
    TaskTimes* times = times_.empty() ? nullptr : times_.data();
    shuffle_ ? executor_.run_shuffled(tokens, *shuffle_, times) : executor_.run(tokens, team_, times);
    const auto& outputs = plan_->program.outputs;
    loop_->finish(
        step, [&](int token) { return read(outputs.at(kLogits), {token, token + 1}); },
        [&](int token) {
          std::int32_t choice = 0;
          std::memcpy(&choice, row(outputs.at(kNextToken), token), sizeof(choice));
          return choice;
        });
    return true;
  }

  void reset_loop() override { loop_ = std::make_unique<TokenLoop>(mail(), vocabulary()); }

  std::vector<TaskTimes> read_trace() override { return times_; }

  [[nodiscard]] const std::byte* row(int tensor, std::int64_t token) const {
    return memory_.data() + plan_->layout.buffers[tensor].offset +
           token * token_bytes(plan_->program.tensors[tensor]);
  }

  Team team_;
  std::shared_ptr<const Plan> plan_;
  Instructions instructions_;
  Memory memory_;
  Memory mail_memory_;
  Executor executor_;
  std::unique_ptr<TokenLoop> loop_;
  std::vector<TaskTimes> times_;
  std::optional<std::mt19937_64> shuffle_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<const Plan> plan, const WeightSource& weights,
                                      const Options& options, const LoadProgress& progress) {
  return std::make_unique<CpuBackend>(std::move(plan), weights, options, progress);
}

}  // namespace onekernel::cpu
