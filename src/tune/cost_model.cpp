#include "tune/cost_model.h"

#include <algorithm>

#include "base/check.h"
#include "base/statistics.h"
#include "base/util.h"

namespace onekernel {
namespace {

// Moments that are closer than this differ only in the rounding of their sums.
constexpr double kTieNs = 0.5;

// Of a body's tasks.
struct Means {
  double columns = 0;
  double run = 0;
};

std::vector<Means> means_of(const Plan& plan, std::span<const TaskTimes> times) {
  std::vector<Means> means(plan.program.bodies.size());
  std::vector<int> counts(means.size());
  for (int task = 0; task < count_of(times); ++task) {
    const int body = plan.program.stages[plan.tasks[task].stage].body;
    const int count = ++counts[body];
    Means& own = means[body];
    own.columns += (static_cast<double>(plan.tasks[task].columns.size()) - own.columns) / count;
    own.run += (static_cast<double>(times[task].finished - times[task].ready()) - own.run) / count;
  }
  return means;
}

// One body's tasks are too much alike to tell what part of their time is fixed. So that is where a line
// through all matmuls' times, by their weights, meets the axis.
double fixed_cost(const Program& program, const std::vector<Means>& means) {
  std::vector<double> weights;
  std::vector<double> runs;
  for (int body = 0; body < count_of(means); ++body)
    if (const auto* matmul = std::get_if<ops::Matmul>(&program.bodies[body].anchor)) {
      weights.push_back(means[body].columns * static_cast<double>(matmul->depth * matmul->arms));
      runs.push_back(means[body].run);
    }
  return runs.empty() ? 0 : std::max(intercept_of(weights, runs), 0.0);
}

// When each event happens, given when tasks finish. It is asked only once the producers have.
class EventTimes {
 public:
  EventTimes(const Plan& plan, const std::vector<double>& finished)
      : plan_(plan), finished_(finished), times_(plan.events.size(), -1) {}

  double of(int event) {
    if (times_[event] < 0)
      for (const int task : plan_.events[event].producers)
        times_[event] = std::max(times_[event], finished_[task]);
    return times_[event];
  }

 private:
  const Plan& plan_;
  const std::vector<double>& finished_;
  std::vector<double> times_;
};

// A kind that no task waited for is taken to cost what the others do.
std::map<HandOff, double> fit_hand_offs(const Plan& plan, std::span<const TaskTimes> times,
                                        const std::vector<double>& finished, std::int64_t origin) {
  EventTimes events(plan, finished);
  std::map<HandOff, std::vector<double>> delays;
  std::vector<double> all;
  for (int task = 0; task < count_of(times); ++task) {
    if (plan.tasks[task].waits.empty()) continue;
    const int last = std::ranges::max(plan.tasks[task].waits, {}, [&](int wait) { return events.of(wait); });
    if (events.of(last) <= static_cast<double>(times[task].started - origin)) continue;
    // Polled data arrives before its producer notes that it has finished.
    all.push_back(std::max(static_cast<double>(times[task].ready() - origin) - events.of(last), 0.0));
    delays[plan.events[last].hand_off].push_back(all.back());
  }
  std::map<HandOff, double> costs;
  for (const HandOff kind : {HandOff::polled, HandOff::counted})
    costs[kind] = all.empty() ? 0 : median_of(delays.contains(kind) ? delays[kind] : all);
  return costs;
}

}  // namespace

CostModel fit_costs(const Plan& plan, std::span<const TaskTimes> times) {
  ensure(!times.empty() && times.size() == plan.tasks.size(), "the back end timed {} of {} tasks",
         times.size(), plan.tasks.size());
  const std::int64_t origin = std::ranges::min(times, {}, &TaskTimes::started).started;
  std::vector<double> finished;
  for (const TaskTimes& task : times) finished.push_back(static_cast<double>(task.finished - origin));

  CostModel model{.hand_offs = fit_hand_offs(plan, times, finished, origin)};
  const std::vector<Means> means = means_of(plan, times);
  const double fixed = fixed_cost(plan.program, means);
  for (const auto& [columns, run] : means)
    model.bodies.push_back({std::min(fixed, run), std::max(run - fixed, 0.0) / std::max(columns, 1.0)});

  const double step = std::max(std::ranges::max(finished), 1.0);
  double reached = 0;
  for (int task = 0; task < count_of(times); ++task) {
    const double further = std::max(finished[task] - reached, 0.0);
    model.bodies[plan.program.stages[plan.tasks[task].stage].body].share += further / step;
    reached += further;
  }
  return model;
}

// Tasks are in the order of their stages, and so is each worker's list.
double predict_step(const CostModel& model, const Plan& plan) {
  std::vector<int> worker_of(plan.tasks.size());
  for (int worker = 0; worker < count_of(plan.workers); ++worker)
    for (const int task : plan.workers[worker].tasks) worker_of[task] = worker;
  std::vector<double> free(plan.workers.size());
  std::vector<double> finished(plan.tasks.size());
  EventTimes events(plan, finished);
  for (int index = 0; index < count_of(plan.tasks); ++index) {
    const Task& task = plan.tasks[index];
    const double started = free[worker_of[index]];
    double ready = started;
    for (const int wait : task.waits)
      if (events.of(wait) > started + kTieNs)
        ready = std::max(ready, events.of(wait) + model.hand_offs.at(plan.events[wait].hand_off));
    const BodyCost& cost = model.bodies[plan.program.stages[task.stage].body];
    free[worker_of[index]] = finished[index] =
        ready + cost.fixed + cost.per_column * static_cast<double>(task.columns.size());
  }
  return std::ranges::max(free);
}

}  // namespace onekernel
