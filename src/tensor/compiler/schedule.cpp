#include <algorithm>
#include <numeric>

#include "base/util.h"
#include "tensor/compiler/passes.h"

namespace onekernel::tensor {
namespace {

constexpr int kNoWorker = -1;

// Plays the plan with estimated times.
class Timeline {
 public:
  struct Done {
    double time = -1;
    int worker = kNoWorker;  // unless one did it all
  };

  Timeline(const Plan& plan, const Speeds& speeds)
      : plan_(plan), speeds_(speeds), tasks_(plan.tasks.size()), events_(plan.events.size()) {}

  // Its producers must have been run.
  const Done& event(int index) {
    Done& done = events_[index];
    if (done.time >= 0) return done;
    const std::vector<int>& producers = plan_.events[index].producers;
    done = tasks_[producers.front()];
    for (const int task : producers)
      done = {std::max(done.time, tasks_[task].time),
              tasks_[task].worker == done.worker ? done.worker : kNoWorker};
    return done;
  }

  double ready_at(int task, int worker = kNoWorker) {
    double ready = 0;
    for (const int wait : plan_.tasks[task].waits) {
      const bool is_own = worker != kNoWorker && event(wait).worker == worker;
      ready = std::max(ready, event(wait).time + (is_own ? 0 : speeds_.hand_off));
    }
    return ready;
  }

  // Returns when it ends.
  double run(int index, double start, int worker = kNoWorker) {
    const Task& task = plan_.tasks[index];
    const Body& body = plan_.program.bodies[plan_.program.stages[task.stage].body];
    // However small a task is, it takes about as long as a hand-off.
    tasks_[index] = {start + speeds_.hand_off + work_of(body, task.rows.size(), task.columns.size()), worker};
    return tasks_[index].time;
  }

 private:
  const Plan& plan_;
  Speeds speeds_;
  std::vector<Done> tasks_;
  std::vector<Done> events_;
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

void drop_unused_events(Plan& plan) {
  std::vector<Event> used;
  std::vector<int> numbers(plan.events.size(), -1);
  for (Task& task : plan.tasks)
    for (int& wait : task.waits) {
      if (numbers[wait] < 0) {
        numbers[wait] = count_of(used);
        used.push_back(std::move(plan.events[wait]));
      }
      wait = numbers[wait];
    }
  plan.events = std::move(used);
}

}  // namespace

// Every worker takes its tasks in that one order, so no wait can cycle. A task goes to the first worker that
// can start it in time, which keeps a small plan on few workers. But the one that made its input needs no
// hand-off, and gets it if that is sooner.
void schedule(Plan& plan, const Speeds& speeds) {
  Timeline timeline(plan, speeds);
  std::vector<double> free_at(speeds.workers);
  for (const int task : earliest_first(plan, speeds)) {
    const auto start_on = [&](int worker) {
      return std::max(timeline.ready_at(task, worker), free_at[worker]);
    };
    // Waiting this long for a busy worker is cheaper than waking another.
    const double latest = std::max(timeline.ready_at(task), std::ranges::min(free_at)) + speeds.task / 2;
    auto worker = static_cast<int>(
        std::ranges::find_if(free_at, [&](double time) { return time <= latest; }) - free_at.begin());
    std::vector<int>& waits = plan.tasks[task].waits;
    for (const int wait : waits)
      if (const int maker = timeline.event(wait).worker;
          maker != kNoWorker && start_on(maker) < start_on(worker))
        worker = maker;

    free_at[worker] = timeline.run(task, start_on(worker), worker);
    std::erase_if(waits, [&](int wait) { return timeline.event(wait).worker == worker; });
    plan.workers.resize(std::max(count_of(plan.workers), worker + 1));
    plan.workers[worker].tasks.push_back(task);
  }
  drop_unused_events(plan);
}

}  // namespace onekernel::tensor
