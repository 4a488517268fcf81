#include "cpu/cpu_backend.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <limits>

#include "base/check.h"
#include "base/convert.h"
#include "cpu/executor.h"
#include "cpu/memory.h"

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
      : team_(options.shuffle_seed ? 1 : count_of(plan->workers)),
        plan_(std::move(plan)),
        instructions_(options.instructions),
        memory_(plan_->layout.bytes, weight_bytes(*plan_)),
        executor_(*plan_, memory_.data(), instructions_) {
    const auto place = [&](std::int64_t offset, std::span<const std::byte> bytes) {
      std::memcpy(memory_.data() + offset, bytes.data(), bytes.size());
    };
    pack_weights(*plan_, weights, place, progress);
    if (options.shuffle_seed) {
      shuffle_.emplace(*options.shuffle_seed);
      executor_.poison(Role::cache);
    }
  }

  void run(const Launch& launch) override {
    const Request& request = launch.request;
    ensure(request.new_tokens == 0 || plan_->program.outputs.contains(kNextToken),
           "new tokens need a plan with the output {}", kNextToken);
    if (launch.trace != nullptr) launch.trace->assign(plan_->tasks.size(), {});
    TaskTimes* times = launch.trace != nullptr ? launch.trace->data() : nullptr;

    TokenLoop loop;
    Step step{};
    loop.read_prompt(request, step);
    while (!launch.stop.stop_requested()) {
      const Tokens tokens{step.width, std::data(step.id), std::data(step.position), request.pages};
      shuffle_ ? executor_.run_shuffled(tokens, *shuffle_, times) : executor_.run(tokens, team_, times);
      std::int32_t choice = 0;
      if (loop.yields_token(request)) {
        std::memcpy(&choice, row(plan_->program.outputs.at(kNextToken), step.width - 1), sizeof(choice));
        if (launch.on_token && !launch.on_token(choice)) return;
      }
      if (!loop.advance(request, choice, step)) return;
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
  [[nodiscard]] const std::byte* row(int tensor, std::int64_t token) const {
    return memory_.data() + plan_->layout.buffers[tensor].offset +
           token * token_bytes(plan_->program.tensors[tensor]);
  }

  Team team_;
  std::shared_ptr<const Plan> plan_;
  Instructions instructions_;
  Memory memory_;
  Executor executor_;
  std::optional<std::mt19937_64> shuffle_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<const Plan> plan, const WeightSource& weights,
                                      const Options& options, const LoadProgress& progress) {
  return std::make_unique<CpuBackend>(std::move(plan), weights, options, progress);
}

}  // namespace onekernel::cpu
