#include <algorithm>
#include <numeric>

#include "base/util.h"
#include "tensor/compiler/passes.h"

namespace onekernel::tensor {
namespace {

// Plays the plan with estimated times.
class Timeline {
 public:
  Timeline(const Plan& plan, const Speeds& speeds)
      : plan_(plan), speeds_(speeds), ends_(plan.tasks.size()), events_(plan.events.size(), -1) {}

  // All that the task waits for must have been run.
  double ready_at(int task) {
    double ready = 0;
    for (const int event : plan_.tasks[task].waits) {
      if (events_[event] < 0)
        for (const int producer : plan_.events[event].producers)
          events_[event] = std::max(events_[event], ends_[producer]);
      ready = std::max(ready, events_[event] + speeds_.hand_off);
    }
    return ready;
  }

  // Returns when it ends.
  double run(int index, double start) {
    const Task& task = plan_.tasks[index];
    const Body& body = plan_.program.bodies[plan_.program.stages[task.stage].body];
    // However small a task is, it takes about as long as a hand-off.
    return ends_[index] = start + speeds_.hand_off + work_of(body, task.rows.size(), task.columns.size());
  }

 private:
  const Plan& plan_;
  Speeds speeds_;
  std::vector<double> ends_;
  std::vector<double> events_;
};

// By when they could start if there were workers without end. A task comes after all that it waits for.
std::vector<int> earliest_first(const Plan& plan, const Speeds& speeds) {
  Timeline timeline(plan, speeds);
  std::vector<double> starts(plan.tasks.size());
  for (int task = 0; task < count_of(starts); ++task)
    timeline.run(task, starts[task] = timeline.ready_at(task));
  std::vector<int> order(starts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int task) { return starts[task]; });
  return order;
}

}  // namespace

// Every worker takes its tasks in that one order, so no wait can cycle. A task goes to the first worker that
// can start it in time, which keeps a chain of small ones together and a small plan on few workers.
void schedule(Plan& plan, const Speeds& speeds) {
  Timeline timeline(plan, speeds);
  std::vector<double> free_at(speeds.workers);
  for (const int task : earliest_first(plan, speeds)) {
    const double ready = timeline.ready_at(task);
    // Waiting this long for a busy worker is cheaper than waking another.
    const double start = std::max(ready, std::ranges::min(free_at)) + speeds.task / 2;
    const auto worker = std::ranges::find_if(free_at, [&](double time) { return time <= start; });
    *worker = timeline.run(task, std::max(ready, *worker));
    const auto index = static_cast<std::size_t>(worker - free_at.begin());
    plan.workers.resize(std::max(plan.workers.size(), index + 1));
    plan.workers[index].tasks.push_back(task);
  }
}

}  // namespace onekernel::tensor
