#include "cpu/order.h"

#include <algorithm>
#include <numeric>

#include "base/check.h"
#include "base/util.h"

namespace onekernel::cpu {

std::vector<std::vector<int>> events_by_producer(const TaskGraph& plan) {
  std::vector<std::vector<int>> events(plan.tasks.size());
  for (int event = 0; event < count_of(plan.events); ++event)
    for (const int task : plan.events[event].producers) events[task].push_back(event);
  return events;
}

std::vector<int> random_order(const TaskGraph& plan, const DescribeTask& describe, std::mt19937_64& random) {
  const std::vector<std::vector<int>> signals = events_by_producer(plan);
  std::vector<int> missing;  // producers of each event
  missing.reserve(plan.events.size());
  for (const Event& event : plan.events) missing.push_back(count_of(event.producers));
  std::vector<std::vector<int>> blocked(plan.events.size());  // the workers that wait for each event
  std::vector<int> done(plan.workers.size());
  std::vector<int> awake(plan.workers.size());
  std::iota(awake.begin(), awake.end(), 0);

  std::vector<int> order;
  while (!awake.empty()) {
    std::swap(awake[random() % awake.size()], awake.back());
    const int worker = awake.back();
    const std::vector<int>& tasks = plan.workers[worker].tasks;
    awake.pop_back();
    // A worker mostly goes on for as long as it can, since getting far ahead is what shows a missing wait.
    for (; done[worker] < count_of(tasks); ++done[worker]) {
      const int task = tasks[done[worker]];
      const std::vector<int>& waits = plan.tasks[task].waits;
      const auto wait = std::ranges::find_if(waits, [&](int event) { return missing[event] > 0; });
      if (wait != waits.end() || random() % 4 == 0) {
        (wait != waits.end() ? blocked[*wait] : awake).push_back(worker);
        break;
      }
      order.push_back(task);
      for (const int event : signals[task])
        if (--missing[event] == 0) awake.insert(awake.end(), blocked[event].begin(), blocked[event].end());
    }
  }
  for (int worker = 0; worker < count_of(plan.workers); ++worker)
    if (const std::vector<int>& tasks = plan.workers[worker].tasks; done[worker] < count_of(tasks))
      fail<InternalError>("{} on worker {} would wait for ever", describe(tasks[done[worker]]), worker);
  return order;
}

}  // namespace onekernel::cpu
