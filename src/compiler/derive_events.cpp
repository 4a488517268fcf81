#include <map>

#include "base/util.h"
#include "compiler/event_maker.h"
#include "compiler/passes.h"

namespace onekernel {
namespace {

// One tensor's writes, in the order of their columns. Only a team's overlap, and those are equal, so two
// searches find the ones under a read.
struct Writes {
  std::vector<Interval> columns;
  int first_task = 0;

  [[nodiscard]] Interval tasks_under(Interval read) const {
    const auto first = std::ranges::upper_bound(columns, read.begin, {}, &Interval::end);
    const auto last = std::ranges::lower_bound(columns, read.end, {}, &Interval::begin);
    return {first_task + (first - columns.begin()), first_task + (last - columns.begin())};
  }
};

// A task's reads of a tensor that all ranks write.
void wait_for_ranks(Task& task, int index, const Plan& plan, const Writes& writes, EventMaker& maker) {
  const Tensor& tensor = plan.program.tensors[index];
  const std::int64_t part = tensor.part_columns();
  std::vector<TaskSet> of_ranks(tensor.ranks);
  TaskSet producers;
  for (const auto& [read, columns, earlier_steps] : task.reads)
    for (std::int64_t rank = columns.begin / part; read == index && rank * part < columns.end; ++rank) {
      producers.push_back(writes.tasks_under({columns.begin - rank * part, columns.end - rank * part}));
      of_ranks[rank].push_back(producers.back());
    }
  producers = joined(std::move(producers));
  const bool is_even =
      std::ranges::all_of(of_ranks, [&](const TaskSet& own) { return joined(own) == producers; });
  maker.wait_for(task, producers, plan.layout.buffers[index].polled ? HandOff::polled : HandOff::counted,
                 is_even ? Reach::all_ranks : Reach::some_ranks);
}

}  // namespace

void derive_events(Plan& plan) {
  EventMaker maker(plan);
  std::vector<Writes> written(plan.program.tensors.size());
  for (int index = 0; index < count_of(plan.tasks); ++index) {
    Task& task = plan.tasks[index];
    // Later tensors first, since only their events can imply the others.
    std::map<int, TaskSet, std::greater<>> producers;
    for (const Region& read : task.reads)
      if (!read.earlier_steps)
        producers[read.tensor].push_back(written[read.tensor].tasks_under(read.columns));
    for (auto& [tensor, runs] : producers) {
      if (plan.program.tensors[tensor].ranks > 1) {
        wait_for_ranks(task, tensor, plan, written[tensor], maker);
      } else {
        maker.wait_for(task, joined(std::move(runs)),
                       plan.layout.buffers[tensor].polled ? HandOff::polled : HandOff::counted);
      }
    }

    for (const Region& write : task.writes) {
      Writes& writes = written[write.tensor];
      if (writes.columns.empty()) writes.first_task = index;
      writes.columns.push_back(write.columns);
    }
  }
}

}  // namespace onekernel
