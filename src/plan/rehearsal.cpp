#include "plan/rehearsal.h"

#include <algorithm>
#include <span>

#include "base/check.h"
#include "base/util.h"

namespace onekernel {
namespace {

// An empty clock is all zeros.
void raise(std::vector<int>& clock, std::span<const int> other) {
  if (clock.empty()) clock.resize(other.size());
  for (std::size_t i = 0; i < other.size(); ++i) clock[i] = std::max(clock[i], other[i]);
}

void include(Past& past, const Past& other, HandOff hand_off) {
  raise(past.finished, other.finished);
  if (hand_off == HandOff::counted) raise(past.visible, other.visible);
}

class Rehearsal {
 public:
  explicit Rehearsal(const TaskGraph& graph) : graph_(graph), produces_(graph.tasks.size()) {
    const Past start{std::vector<int>(graph.workers.size()), std::vector<int>(graph.workers.size())};
    workers_.assign(graph.workers.size(), start);
    for (int event = 0; event < count_of(graph.events); ++event) {
      events_.push_back({.missing = count_of(graph.events[event].producers)});
      for (const int task : graph.events[event].producers) produces_[task].push_back(event);
    }
    for (const Task& task : graph.tasks)
      for (const int event : task.waits) ++events_[event].waiters;
  }

  void play(const std::function<void(int, const Past&)>& check) {
    for (int worker = 0; worker < count_of(workers_); ++worker) awake_.push_back(worker);
    while (!awake_.empty()) {
      const int worker = awake_.back();
      awake_.pop_back();
      advance(worker, check);
    }
  }

  [[nodiscard]] int next_task(int worker) const {
    const std::vector<int>& tasks = graph_.workers[worker].tasks;
    const int rank = workers_[worker].finished[worker];
    return rank < count_of(tasks) ? tasks[rank] : -1;
  }

  // Follows the waits from a stuck worker until they come round, so that the tasks named are in the cycle.
  [[noreturn]] void refuse_cycle(int worker, const std::vector<Place>& places,
                                 const DescribeTask& describe) const {
    std::vector<bool> seen(workers_.size());
    while (true) {
      const int task = next_task(worker);
      const int producer = *std::ranges::find_if(graph_.events[unmet_event(task)].producers, [&](int other) {
        return places[other].rank >= workers_[places[other].worker].finished[places[other].worker];
      });
      if (seen[worker])
        fail<InternalError>("plan: {} waits in a cycle, for {}", describe(task), describe(producer));
      seen[worker] = true;
      worker = places[producer].worker;
    }
  }

 private:
  struct Pending {
    Past past;        // only from its first producer to its last waiter, or many ranks' would take gigabytes
    int missing = 0;  // producers
    int waiters = 0;
    std::vector<int> sleepers;  // workers
  };

  [[nodiscard]] int unmet_event(int task) const {
    for (const int event : graph_.tasks[task].waits)
      if (events_[event].missing > 0) return event;
    return -1;
  }

  void advance(int worker, const std::function<void(int, const Past&)>& check) {
    Past& past = workers_[worker];
    for (int task = next_task(worker); task >= 0; task = next_task(worker)) {
      if (const int event = unmet_event(task); event >= 0) {
        events_[event].sleepers.push_back(worker);
        return;
      }
      for (const int event : graph_.tasks[task].waits) {
        include(past, events_[event].past, graph_.events[event].hand_off);
        if (--events_[event].waiters == 0) events_[event].past = {};
      }
      check(task, past);

      past.visible[worker] = ++past.finished[worker];
      for (const int event : produces_[task]) {
        Pending& pending = events_[event];
        if (pending.waiters > 0) include(pending.past, past, graph_.events[event].hand_off);
        if (--pending.missing == 0)
          awake_.insert(awake_.end(), pending.sleepers.begin(), pending.sleepers.end());
      }
    }
  }

  const TaskGraph& graph_;
  std::vector<Past> workers_;
  std::vector<Pending> events_;
  std::vector<std::vector<int>> produces_;  // for each task, its events
  std::vector<int> awake_;                  // workers
};

}  // namespace

std::vector<Place> find_places(const TaskGraph& graph, int most_workers, const DescribeTask& describe) {
  for (const Event& event : graph.events)
    for (const int task : event.producers)
      ensure(has_index(graph.tasks, task), "plan: an event waits for task {}, which does not exist", task);
  ensure(count_of(graph.workers) <= most_workers, "plan: it has {} workers but the target has {}",
         graph.workers.size(), most_workers);
  std::vector<Place> places(graph.tasks.size());
  for (int worker = 0; worker < count_of(graph.workers); ++worker) {
    int rank = 0;
    for (const int task : graph.workers[worker].tasks) {
      ensure(has_index(places, task), "plan: worker {} has task {}, which does not exist", worker, task);
      if (places[task].worker >= 0) fail<InternalError>("plan: {} is placed twice", describe(task));
      places[task] = {worker, rank++};
    }
  }
  for (int task = 0; task < count_of(places); ++task) {
    if (places[task].worker < 0) fail<InternalError>("plan: {} is on no worker", describe(task));
    for (const int event : graph.tasks[task].waits)
      if (!has_index(graph.events, event))
        fail<InternalError>("plan: {} waits for event {}, which does not exist", describe(task), event);
  }
  return places;
}

void rehearse(const TaskGraph& graph, const std::vector<Place>& places, const DescribeTask& describe,
              const std::function<void(int task, const Past& past)>& check) {
  Rehearsal rehearsal(graph);
  rehearsal.play(check);
  for (int worker = 0; worker < count_of(graph.workers); ++worker)
    if (rehearsal.next_task(worker) >= 0) rehearsal.refuse_cycle(worker, places, describe);
}

}  // namespace onekernel
