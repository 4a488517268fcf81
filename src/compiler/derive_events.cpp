#include <map>
#include <set>

#include "base/util.h"
#include "compiler/passes.h"

namespace onekernel {
namespace {

// Tasks, as sorted runs of their indices. A stage's tasks are neighbours, so the runs are few.
using TaskSet = std::vector<Interval>;

bool contains(const TaskSet& set, const TaskSet& subset) {
  return std::ranges::all_of(subset, [&](const Interval& run) {
    const auto found = std::ranges::lower_bound(set, run.end, {}, &Interval::end);
    return found != set.end() && found->begin <= run.begin;
  });
}

struct RunOrder {
  bool operator()(const TaskSet& a, const TaskSet& b) const {
    const auto key = [](const Interval& run) { return std::pair(run.begin, run.end); };
    return std::ranges::lexicographical_compare(a, b, {}, key, key);
  }
};

// One tensor's writes, in the order of their columns. They never overlap, so two searches find those under
// a read.
struct Writes {
  std::vector<Interval> columns;
  int first_task = 0;

  [[nodiscard]] Interval tasks_under(Interval read) const {
    const auto first = std::ranges::upper_bound(columns, read.begin, {}, &Interval::end);
    const auto last = std::ranges::lower_bound(columns, read.end, {}, &Interval::begin);
    return {first_task + (first - columns.begin()), first_task + (last - columns.begin())};
  }
};

// What a task knows once an event has happened.
struct Past {
  TaskSet finished;
  TaskSet visible;  // those whose unpolled writes it may read: only counted events pass them on
};

class EventMaker {
 public:
  explicit EventMaker(Plan& plan) : plan_(plan), writes_(plan.program.tensors.size()) {}

  void add(int index) {
    Task& task = plan_.tasks[index];
    // Later tensors first, since only their events can imply the others.
    std::map<int, TaskSet, std::greater<>> producers;
    for (const Region& read : task.reads)
      if (!read.earlier_steps)
        producers[read.tensor].push_back(writes_[read.tensor].tasks_under(read.columns));
    for (auto& [tensor, runs] : producers)
      wait_for(task, joined(std::move(runs)), plan_.layout.buffers[tensor].polled);

    for (const Region& write : task.writes) {
      Writes& writes = writes_[write.tensor];
      if (writes.columns.empty()) writes.first_task = index;
      writes.columns.push_back(write.columns);
    }
  }

 private:
  void wait_for(Task& task, const TaskSet& producers, bool polled) {
    for (const Interval& run : producers) plan_.dependencies += run.size();
    for (const int wait : task.waits)
      if (contains(polled ? pasts_[wait].finished : pasts_[wait].visible, producers)) return;
    const auto [event, is_new] = events_.try_emplace(producers, count_of(plan_.events));
    if (is_new) add_event(producers, polled);
    task.waits.push_back(event->second);
  }

  void add_event(const TaskSet& producers, bool polled) {
    Event event{.hand_off = polled ? HandOff::polled : HandOff::counted};
    std::set<int> earlier;
    for (const Interval& run : producers)
      for (auto task = static_cast<int>(run.begin); task < run.end; ++task) {
        event.producers.push_back(task);
        earlier.insert(plan_.tasks[task].waits.begin(), plan_.tasks[task].waits.end());
      }
    Past past{producers, polled ? TaskSet{} : producers};
    for (const int wait : earlier) {
      const Past& before = pasts_[wait];
      past.finished.insert(past.finished.end(), before.finished.begin(), before.finished.end());
      if (!polled) past.visible.insert(past.visible.end(), before.visible.begin(), before.visible.end());
    }
    pasts_.push_back({joined(std::move(past.finished)), joined(std::move(past.visible))});
    plan_.events.push_back(std::move(event));
  }

  Plan& plan_;
  std::vector<Writes> writes_;  // for each tensor
  std::map<TaskSet, int, RunOrder> events_;
  std::vector<Past> pasts_;  // for each event
};

}  // namespace

void derive_events(Plan& plan) {
  EventMaker maker(plan);
  for (int task = 0; task < count_of(plan.tasks); ++task) maker.add(task);
}

}  // namespace onekernel
