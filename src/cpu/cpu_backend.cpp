#include "cpu/cpu_backend.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>
#include <limits>

#include "base/check.h"
#include "cpu/resident.h"
#include "cpu/token_loop.h"

namespace onekernel::cpu {
namespace {

// Processors differ in how many streams a core needs to get all that memory can give, and in whether
// prefetching helps, so each way is tried.
constexpr int kMaxStreams = 8;
constexpr int kReadsEach = 6;  // every other one with prefetching

class CpuBackend final : public Backend {
 public:
  CpuBackend(std::shared_ptr<const Plan> plan, const Weights& weights, const Options& options,
             const LoadProgress& progress)
      : Backend(*plan, options.capacity),
        team_(options.shuffle_seed ? 1 : plan->target.ranks * count_of(plan->workers)),
        plan_(std::move(plan)),
        instructions_(options.instructions),
        mail_memory_(mail_bytes(*plan_, options.capacity), 0) {
    place_mail(mail_memory_.data());
    loop_ = std::make_unique<TokenLoop>(mail(), *plan_);
    if (options.shuffle_seed) shuffle_.emplace(*options.shuffle_seed);
    for (int model = 0; model < plan_->models(); ++model) {
      Resident& own = models_.emplace_back(plan_->model(model), weights.of(model), options, progress);
      if (shuffle_) own.executor().poison(Role::cache);
    }
  }

  std::vector<float> read(int tensor, Interval rows) override { return models_[0].read(tensor, rows); }

  double plain_read_seconds(std::int64_t bytes) override {
    ensure(bytes >= 0 && bytes <= plan_->layout.bytes, "cannot read {} of the plan's {} bytes", bytes,
           plan_->layout.bytes);
    const Kernels kernels = kernels_for(instructions_, DType::float32);
    constexpr std::int64_t kUnit = std::int64_t{kMaxStreams} * kReadUnit;
    const int workers = std::max(team_.size() / plan_->target.ranks, 1);
    const auto boundary = [&](int worker) { return ceil_div(bytes, kUnit) * worker / workers * kUnit; };
    std::atomic<std::uint32_t> sum = 0;  // so that the reads have an effect
    double best = std::numeric_limits<double>::infinity();
    for (int streams = 1; streams <= kMaxStreams; streams *= 2) {
      for (int i = 0; i < kReadsEach; ++i) {
        const auto start = std::chrono::steady_clock::now();
        team_.run([&](int thread) {
          const auto [rank, worker] = std::div(thread, workers);
          sum += kernels.read(models_[0].memory(rank) + boundary(worker),
                              boundary(worker + 1) - boundary(worker), streams, i % 2 == 1);
        });
        best =
            std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      }
    }
    return best;
  }

 private:
  void start_loop(int /*rows*/, bool traced) override {
    times_.assign(traced ? plan_->tasks.size() : 0, {});
    loop_->begin_launch();
  }

  bool follow_loop() override {
    const Step step = loop_->next_step();
    if (step.width == 0) return false;
    const Tokens tokens{step, mail().pages, mail().positions / kPagePositions, plan_->layout.pages,
                        std::data(mail().box->sequences)};
    TaskTimes* times = times_.empty() || step.model > 0 ? nullptr : times_.data();
    Executor& executor = models_[step.model].executor();
    shuffle_ ? executor.run_shuffled(tokens, *shuffle_, times) : executor.run(tokens, team_, times);
    const auto logits = [&](int model, int token) {
      return models_[model].read(plan_->model(model).program.outputs.at(kLogits), {token, token + 1});
    };
    const auto argmax = [&](int token) {
      std::int32_t choice = 0;
      std::memcpy(&choice, models_[0].row(plan_->program.outputs.at(kNextToken), token), sizeof(choice));
      return choice;
    };
    if (const std::optional<Homes> homes = loop_->finish(step, {logits, argmax})) keep(*homes, step.width);
    return true;
  }

  void keep(const Homes& homes, int width) {
    const int carrier = plan_->trees.value_or(TreeRules{}).carrier;
    for (int row = 0; row < width; ++row) {
      if (homes.place[row] == Homes::kNone) continue;
      if (homes.is_moved[row])
        models_[0].move_cached(static_cast<int>(plan_->layout.pages * kPagePositions) + row,
                               homes.place[row]);
      if (carrier >= 0) models_[carrier + 1].carry(models_[homes.model], row, homes.place[row]);
    }
  }

  void reset_loop() override { loop_ = std::make_unique<TokenLoop>(mail(), *plan_); }

  std::vector<TaskTimes> read_trace() override { return times_; }

  Team team_;
  std::shared_ptr<const Plan> plan_;
  Instructions instructions_;
  Memory mail_memory_;
  std::deque<Resident> models_;
  std::unique_ptr<TokenLoop> loop_;
  std::vector<TaskTimes> times_;
  std::optional<std::mt19937_64> shuffle_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<const Plan> plan, const Weights& weights,
                                      const Options& options, const LoadProgress& progress) {
  return std::make_unique<CpuBackend>(std::move(plan), weights, options, progress);
}

}  // namespace onekernel::cpu
