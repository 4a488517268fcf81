#include "tune/device_trials.h"

#include <atomic>
#include <cstring>
#include <future>

#include "base/check.h"
#include "compiler/compile.h"
#include "cpu/cpu_backend.h"
#include "engine/pool_size.h"
#include "tune/cost_model.h"
#include "tune/moves.h"

namespace onekernel {
namespace {

// A sequence begins where `bench` does, and in a batch has as many steps at most.
constexpr int kFirstPosition = 32;
constexpr int kShortContext = 2 * kFirstPosition;
// Attention then needs 16 members of a team. A longer one would take more memory, and time to clear it.
constexpr int kLongContext = 4096;
constexpr int kLeastSteps = 4;
constexpr int kMostSteps = 128;
// The cost model is rough, so it prunes only what it takes to be clearly slower, or too small to matter.
constexpr double kMostPredictedLoss = 0.03;
constexpr double kLeastShare = 0.01;

// Another plan may give every activation a twin, and every task a counter.
std::int64_t spare_bytes_for(const Plan& plan) {
  std::int64_t bytes = (std::int64_t{1} << 20) + 256 * std::ssize(plan.program.stages) * plan.target.workers;
  for (int tensor = 0; tensor < count_of(plan.program.tensors); ++tensor)
    if (plan.program.tensors[tensor].role == Role::activation) bytes += plan.layout.buffers[tensor].bytes;
  return bytes;
}

template <class Work>
void in_parallel(int count, int jobs, Work work) {
  std::atomic<int> next = 0;
  std::vector<std::future<void>> threads(std::min(count, jobs));
  for (std::future<void>& thread : threads)
    thread = std::async(std::launch::async, [&] {
      for (int index = next++; index < count; index = next++) work(index);
    });
  for (std::future<void>& thread : threads) thread.get();
}

// What onekernel throws for work(), or nothing.
template <class Work>
std::string fault_in(Work work) {
  try {
    work();
    return "";
  } catch (const Error& error) {
    const std::string text = error.what();
    return text.substr(0, text.find('\n', 1));
  }
}

}  // namespace

DeviceTrials::DeviceTrials(const Placement& placement, Settings settings)
    : placement_(placement),
      settings_(std::move(settings)),
      context_(static_cast<int>(std::min<std::int64_t>(placement.limits.max_model_len, kLongContext))),
      vocabulary_(vocabulary_of(*placement.plan)),
      capacity_{.seats = capacity_of(placement.limits).seats},
      memory_(spare_bytes_for(*placement.plan)) {
  require(vocabulary_ > 0 && placement.model.weights,
          "tuning times decoding, which needs a model with weights and the outputs {} and {}", kLogits,
          kNextToken);
  require(context_ >= kShortContext, "tuning needs a context of {} tokens, and max_model_len is {}",
          kShortContext, context_);
  const bool is_gpu = placement.plan->target.is_gpu();
  // No run has a prompt.
  usual_.tuning.wide_rows = 0;
  const std::int64_t pages = ceil_div(std::max(context_, capacity_.seats * kShortContext), kPagePositions);
  usual_.plan = std::make_shared<const Plan>(
      with_pages(with_tuning(*placement.plan, usual_.tuning), pages, usual_.tuning));
  if (is_gpu) {
    settings_.on_start(Phase::compile, 0, 1);
    usual_.kernel = settings_.build(*usual_.plan);
    settings_.on_start(Phase::compile, 1, 1);
  }
  const LoadProgress progress = [&](std::int64_t done, std::int64_t total) {
    settings_.on_start(Phase::load, done, total);
  };
  logits_ = probe_logits(*start(usual_, progress), *usual_.plan, context_ - 1);
  clock_ = {};
  choose_scenes(decode(*start(usual_), {1, kFirstPosition, kLeastSteps}, vocabulary_).step_seconds);
}

void DeviceTrials::choose_scenes(double step_seconds) {
  const double most = std::min(kMostSteps, context_ - kFirstPosition);
  const auto steps =
      static_cast<int>(std::clamp<double>(settings_.run_seconds / step_seconds, kLeastSteps, most));
  const int rows = usual_.plan->target.is_gpu() ? cuda::most_rows(*usual_.plan, capacity_) : kMaxWidth;
  scenes_ = {
      {Scene::lone, {1, kFirstPosition, steps}},
      {Scene::long_context, {1, context_ - steps, steps}},
      {Scene::batch, {std::min(capacity_.seats, rows), kFirstPosition, std::min(steps, kFirstPosition)}}};
}

std::unique_ptr<Backend> DeviceTrials::start(const Candidate& candidate, const LoadProgress& progress) {
  const WeightSource& weights = *placement_.model.weights;
  if (!candidate.plan->target.is_gpu())
    return cpu::make_backend(candidate.plan, weights, {.capacity = capacity_, .kept = &memory_}, progress);
  return cuda::make_backend(candidate.plan, candidate.kernel, weights,
                            {.capacity = capacity_, .ranks = placement_.ranks, .kept = &memory_}, progress);
}

std::vector<Attempt> DeviceTrials::attempts_from(const Candidate& base) {
  settings_.on_trial(seconds());
  const std::vector<Stage>& stages = base.plan->program.stages;
  const CostModel model = fit_costs(*base.plan, trace_step(*start(base), kFirstPosition, vocabulary_));
  const double base_time = std::max(predict_step(model, *base.plan), 1.0);
  const std::vector<Move> moves = moves_of(*base.plan, base.tuning);
  std::vector<Attempt> attempts(moves.size());
  const auto foresee = [&](const Move& move, Attempt& attempt) {
    attempt.change = move.change;
    if (move.body >= 0) attempt.stage = std::ranges::find(stages, move.body, &Stage::body)->name;
    if (move.body >= 0 && model.bodies[move.body].share < kLeastShare) return Verdict::pruned;
    if (!move.reshapes) return Verdict::untried;
    attempt.fault = fault_in([&] {
      const Plan plan = with_tuning(*base.plan, with_choices(base.tuning, move.change));
      attempt.predicted_gain = 1 - predict_step(model, plan) / base_time;
    });
    if (!attempt.fault.empty()) return Verdict::failed;
    return attempt.predicted_gain < -kMostPredictedLoss ? Verdict::pruned : Verdict::untried;
  };
  // In parts, between which the caller can give up.
  for (int first = 0, part = 4 * jobs(); first < count_of(moves); first += part) {
    settings_.on_trial(seconds());
    in_parallel(std::min(part, count_of(moves) - first), jobs(), [&](int index) {
      attempts[first + index].verdict = foresee(moves[first + index], attempts[first + index]);
    });
  }
  return attempts;
}

Candidate DeviceTrials::build(const Tuning& tuning) const {
  Candidate candidate{.tuning = tuning};
  candidate.fault = fault_in([&] {
    candidate.plan = std::make_shared<const Plan>(with_tuning(*usual_.plan, tuning));
    if (candidate.plan->target.is_gpu()) candidate.kernel = settings_.build(*candidate.plan);
  });
  return candidate;
}

std::string DeviceTrials::check(const Candidate& candidate) {
  settings_.on_trial(seconds());
  return fault_in([&] {
    const std::vector<float> logits = probe_logits(*start(candidate), *candidate.plan, context_ - 1);
    if (std::memcmp(logits.data(), logits_.data(), logits.size() * sizeof(float)) != 0)
      throw Error("its logits differ from the default plan's");
  });
}

// Nothing is timed meanwhile, since that needs a core of its own.
std::vector<Candidate> DeviceTrials::prepare(const std::vector<Tuning>& tunings) {
  settings_.on_trial(seconds());
  std::vector<Candidate> candidates(tunings.size());
  in_parallel(count_of(tunings), jobs(), [&](int index) { candidates[index] = build(tunings[index]); });
  for (Candidate& candidate : candidates)
    if (candidate.fault.empty()) candidate.fault = check(candidate);
  return candidates;
}

double DeviceTrials::time(const Candidate& candidate, Scene scene) {
  settings_.on_trial(seconds());
  const auto run = [&](const Candidate& own) { return decode(*start(own), scenes_.at(scene), vocabulary_); };
  Decoded decoded;
  const std::string fault = fault_in([&] {
    decoded = run(candidate);
    if (!tokens_.contains(scene))
      tokens_[scene] = candidate.plan == usual_.plan ? decoded.tokens : run(usual_).tokens;
    if (decoded.tokens != tokens_[scene]) throw Error("its tokens differ from the default plan's");
  });
  if (!fault.empty()) throw CandidateFault(fault);
  return decoded.step_seconds;
}

}  // namespace onekernel
