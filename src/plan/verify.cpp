#include "plan/verify.h"

#include <algorithm>
#include <span>

#include "base/check.h"
#include "base/util.h"
#include "plan/verify_memory.h"

namespace onekernel {
namespace {

template <class... Args>
[[noreturn]] void refuse(const Plan& plan, int task, fmt::format_string<Args...> format, Args&&... args) {
  fail<InternalError>("plan: {} {}", describe_task(plan, task),
                      fmt::format(format, std::forward<Args>(args)...));
}

template <class Container>
bool has_index(const Container& items, int index) {
  return index >= 0 && index < count_of(items);
}

void verify_region(const Plan& plan, int task, const Region& region, bool written) {
  if (!has_index(plan.program.tensors, region.tensor))
    refuse(plan, task, "touches tensor {}, which does not exist", region.tensor);
  const Tensor& tensor = plan.program.tensors[region.tensor];
  const auto [begin, end] = region.columns;
  if (tensor.role != Role::activation && tensor.role != Role::cache)
    refuse(plan, task, "has a region of the weight {}", tensor.name);
  if (begin < 0 || begin >= end || end > tensor.columns)
    refuse(plan, task, "has a region {}-{} that is empty or outside {}", begin, end, tensor.name);
  if (region.earlier_steps && (written || tensor.role != Role::cache))
    refuse(plan, task, "reaches earlier steps of {}, which only a read of a cache can", tensor.name);
  // The mark is a 32-bit word, which two writers cannot share.
  if (written && plan.layout.buffers[region.tensor].polled && begin * size_of(tensor.dtype) % 4 != 0)
    refuse(plan, task, "starts writing the polled {} in the middle of a word", tensor.name);
}

// The other checks follow these indices without looking.
void verify_references(const Plan& plan) {
  const Program& program = plan.program;
  for (const Stage& stage : program.stages)
    ensure(has_index(program.bodies, stage.body), "plan: stage {} has no body", stage.name);
  for (const auto& [name, tensor] : program.outputs)
    ensure(has_index(program.tensors, tensor), "plan: output {} has no tensor", name);
  for (const Event& event : plan.events)
    for (const int task : event.producers)
      ensure(has_index(plan.tasks, task), "plan: an event waits for task {}, which does not exist", task);
  for (int index = 0; index < count_of(plan.tasks); ++index) {
    const Task& task = plan.tasks[index];
    ensure(has_index(program.stages, task.stage), "plan: task {} has no stage", index);
    for (const int event : task.waits)
      if (!has_index(plan.events, event))
        refuse(plan, index, "waits for event {}, which does not exist", event);
    for (const Region& region : task.reads) verify_region(plan, index, region, false);
    for (const Region& region : task.writes) verify_region(plan, index, region, true);
  }
}

// Where a task runs: `rank` tasks come before it on its worker.
struct Place {
  int worker = -1;
  int rank = 0;
};

std::vector<Place> find_places(const Plan& plan) {
  ensure(count_of(plan.workers) <= plan.target.workers, "plan: it has {} workers but the target has {}",
         plan.workers.size(), plan.target.workers);
  std::vector<Place> places(plan.tasks.size());
  for (int worker = 0; worker < count_of(plan.workers); ++worker) {
    int rank = 0;
    for (const int task : plan.workers[worker].tasks) {
      ensure(has_index(places, task), "plan: worker {} has task {}, which does not exist", worker, task);
      if (places[task].worker >= 0) refuse(plan, task, "is placed twice");
      places[task] = {worker, rank++};
    }
  }
  for (int task = 0; task < count_of(places); ++task)
    if (places[task].worker < 0) refuse(plan, task, "is on no worker");
  return places;
}

struct Write {
  Interval columns;
  int task = 0;
  Place place;
  std::int64_t unbroken_from = 0;  // every column from here to the end of this write is written
};

// For each tensor, its writes in the order of their columns.
using Writes = std::vector<std::vector<Write>>;

Writes sort_writes(const Plan& plan, const std::vector<Place>& places) {
  Writes writes(plan.program.tensors.size());
  for (int task = 0; task < count_of(plan.tasks); ++task)
    for (const Region& region : plan.tasks[task].writes)
      writes[region.tensor].push_back({region.columns, task, places[task], region.columns.begin});
  for (int tensor = 0; tensor < count_of(writes); ++tensor) {
    std::vector<Write>& row = writes[tensor];
    std::ranges::sort(row, {}, [](const Write& write) { return write.columns.begin; });
    for (std::size_t i = 1; i < row.size(); ++i) {
      if (row[i - 1].columns.end > row[i].columns.begin)
        refuse(plan, row[i].task, "and {} both write column {} of {}", describe_task(plan, row[i - 1].task),
               row[i].columns.begin, plan.program.tensors[tensor].name);
      if (row[i - 1].columns.end == row[i].columns.begin) row[i].unbroken_from = row[i - 1].unbroken_from;
    }
  }
  return writes;
}

// The writes that together cover `columns`, or none if they leave a gap.
std::span<const Write> covering(const std::vector<Write>& row, Interval columns) {
  const auto holder = [&](std::int64_t column) {
    return std::ranges::upper_bound(row, column, {}, [](const Write& write) { return write.columns.end; });
  };
  const auto last = holder(columns.end - 1);
  if (last == row.end() || last->unbroken_from > columns.begin) return {};
  return {holder(columns.begin), last + 1};
}

// Two vector clocks. Each says how many of each worker's tasks are behind some point of the step.
struct Past {
  std::vector<int> finished;  // through any hand-off
  std::vector<int> visible;   // through counted ones alone, so that all their writes can be read

  explicit Past(std::size_t workers) : finished(workers), visible(workers) {}

  void include(const Past& other, HandOff hand_off) {
    raise(finished, other.finished);
    if (hand_off == HandOff::counted) raise(visible, other.visible);
  }

 private:
  static void raise(std::span<int> clock, std::span<const int> other) {
    for (std::size_t i = 0; i < clock.size(); ++i) clock[i] = std::max(clock[i], other[i]);
  }
};

// Plays a step in one legal order. The clocks hold only what every legal order guarantees, so a read that
// passes here is safe in all of them.
class Rehearsal {
 public:
  Rehearsal(const Plan& plan, const Writes& writes)
      : plan_(plan),
        writes_(writes),
        workers_(plan.workers.size(), Past(plan.workers.size())),
        events_(plan.events.size(), {Past(plan.workers.size())}),
        produces_(plan.tasks.size()),
        polled_by_(plan.tasks.size(), -1) {
    for (int event = 0; event < count_of(events_); ++event) {
      events_[event].missing = count_of(plan.events[event].producers);
      for (const int task : plan.events[event].producers) produces_[task].push_back(event);
    }
  }

  void play() {
    for (int worker = 0; worker < count_of(workers_); ++worker) awake_.push_back(worker);
    while (!awake_.empty()) {
      const int worker = awake_.back();
      awake_.pop_back();
      advance(worker);
    }
    for (int worker = 0; worker < count_of(workers_); ++worker)
      if (next_task(worker) >= 0) refuse_cycle(worker);
  }

 private:
  struct Pending {
    Past past;
    int missing = 0;            // producers
    std::vector<int> sleepers;  // workers
  };

  [[nodiscard]] int next_task(int worker) const {
    const std::vector<int>& tasks = plan_.workers[worker].tasks;
    const int rank = workers_[worker].finished[worker];
    return rank < count_of(tasks) ? tasks[rank] : -1;
  }

  [[nodiscard]] int unmet_event(int task) const {
    for (const int event : plan_.tasks[task].waits)
      if (events_[event].missing > 0) return event;
    return -1;
  }

  void advance(int worker) {
    Past& past = workers_[worker];
    for (int task = next_task(worker); task >= 0; task = next_task(worker)) {
      if (const int event = unmet_event(task); event >= 0) {
        events_[event].sleepers.push_back(worker);
        return;
      }
      for (const int event : plan_.tasks[task].waits)
        past.include(events_[event].past, plan_.events[event].hand_off);
      for (const Region& region : plan_.tasks[task].reads) verify_read(task, region, past);
      verify_polled_waits(task);

      past.visible[worker] = ++past.finished[worker];
      for (const int event : produces_[task]) {
        Pending& pending = events_[event];
        pending.past.include(past, plan_.events[event].hand_off);
        if (--pending.missing == 0)
          awake_.insert(awake_.end(), pending.sleepers.begin(), pending.sleepers.end());
      }
    }
  }

  void verify_read(int task, const Region& region, const Past& past) {
    const std::string& name = plan_.program.tensors[region.tensor].name;
    const std::span<const Write> writes = covering(writes_[region.tensor], region.columns);
    if (writes.empty())
      refuse(plan_, task, "reads columns {}-{} of {}, which are not all written", region.columns.begin,
             region.columns.end, name);
    if (region.earlier_steps) return;

    const bool polled = plan_.layout.buffers[region.tensor].polled;
    const std::span<const int> clock = polled ? past.finished : past.visible;
    for (const Write& write : writes) {
      const auto [worker, rank] = write.place;
      if (rank >= clock[worker])
        refuse(plan_, task, "reads {} but {} {}, which writes it", name,
               rank < past.finished[worker] ? "no counted event leads from" : "does not wait for",
               describe_task(plan_, write.task));
      if (polled) polled_by_[write.task] = task;
    }
  }

  // A polled wait is nothing but the polling of data, so without such data it would order nothing.
  void verify_polled_waits(int task) const {
    for (const int event : plan_.tasks[task].waits) {
      if (plan_.events[event].hand_off != HandOff::polled) continue;
      for (const int producer : plan_.events[event].producers)
        if (polled_by_[producer] != task)
          refuse(plan_, task, "polls for {} but reads no polled region that it writes",
                 describe_task(plan_, producer));
    }
  }

  // Follows the waits from a stuck worker until they come round, so that the tasks named are in the cycle.
  [[noreturn]] void refuse_cycle(int worker) const {
    const std::vector<Place> places = find_places(plan_);
    std::vector<bool> seen(workers_.size());
    while (true) {
      const int task = next_task(worker);
      const int producer = *std::ranges::find_if(plan_.events[unmet_event(task)].producers, [&](int other) {
        return places[other].rank >= workers_[places[other].worker].finished[places[other].worker];
      });
      if (seen[worker]) refuse(plan_, task, "waits in a cycle, for {}", describe_task(plan_, producer));
      seen[worker] = true;
      worker = places[producer].worker;
    }
  }

  const Plan& plan_;
  const Writes& writes_;
  std::vector<Past> workers_;
  std::vector<Pending> events_;
  std::vector<std::vector<int>> produces_;  // for each task, its events
  std::vector<int> polled_by_;              // for each task, the latest task that polled its data
  std::vector<int> awake_;                  // workers
};

}  // namespace

void verify(const Plan& plan) {
  verify_layout(plan);
  verify_references(plan);
  const Writes writes = sort_writes(plan, find_places(plan));
  Rehearsal(plan, writes).play();
  for (const auto& [name, tensor] : plan.program.outputs)
    ensure(!covering(writes[tensor], {0, plan.program.tensors[tensor].columns}).empty(),
           "plan: output {} is not wholly written", name);
  verify_ring(plan);
}

}  // namespace onekernel
