#include "plan/verify.h"

#include <algorithm>
#include <span>

#include "base/check.h"
#include "base/util.h"
#include "plan/join_ranks.h"
#include "plan/rehearsal.h"
#include "plan/verify_memory.h"
#include "plan/verify_routes.h"

namespace onekernel {
namespace {

template <class... Args>
[[noreturn]] void refuse(const Plan& plan, int task, fmt::format_string<Args...> format, Args&&... args) {
  fail<InternalError>("plan: {} {}", describe_task(plan, task),
                      fmt::format(format, std::forward<Args>(args)...));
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
  for (int index = 0; index < count_of(plan.tasks); ++index) {
    const Task& task = plan.tasks[index];
    ensure(has_index(program.stages, task.stage), "plan: task {} has no stage", index);
    for (const Region& region : task.reads) verify_region(plan, index, region, false);
    for (const Region& region : task.writes) verify_region(plan, index, region, true);
  }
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
    std::ranges::stable_sort(row, {}, [](const Write& write) { return write.columns.begin; });
    for (std::size_t i = 1; i < row.size(); ++i) {
      const bool shared = plan.tasks[row[i].task].team.member > 0 && row[i].task == row[i - 1].task + 1 &&
                          row[i].columns == row[i - 1].columns;
      if (!shared && row[i - 1].columns.end > row[i].columns.begin)
        refuse(plan, row[i].task, "and {} both write column {} of {}", describe_task(plan, row[i - 1].task),
               row[i].columns.begin, plan.program.tensors[tensor].name);
      if (row[i - 1].columns.end >= row[i].columns.begin) row[i].unbroken_from = row[i - 1].unbroken_from;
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
  return {holder(columns.begin), holder(last->columns.end)};
}

// Holds each task's reads against what is sure to come before it.
class ReadChecker {
 public:
  ReadChecker(const Plan& plan, const Writes& writes)
      : plan_(plan), writes_(writes), polled_by_(plan.tasks.size(), -1) {}

  void operator()(int task, const Past& past) {
    for (const Region& region : plan_.tasks[task].reads) verify_read(task, region, past);
    verify_polled_waits(task);
  }

 private:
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

  const Plan& plan_;
  const Writes& writes_;
  std::vector<int> polled_by_;  // for each task, the latest task that polled its data
};

bool are_same(const std::vector<Region>& a, const std::vector<Region>& b) {
  return std::ranges::equal(a, b, [](const Region& x, const Region& y) {
    return x.tensor == y.tensor && x.columns == y.columns && x.earlier_steps == y.earlier_steps;
  });
}

// A member may wait for the others, so each must get to run. They do if every worker takes the stages in
// order, and no task waits for a later one.
void verify_teams(const Plan& plan) {
  bool has_teams = false;
  for (int index = 0; index < count_of(plan.tasks); ++index) {
    const Task& task = plan.tasks[index];
    const auto is_member = [&](int member) {
      const int other = index - task.team.member + member;
      return has_index(plan.tasks, other) && plan.tasks[other].stage == task.stage &&
             plan.tasks[other].columns == task.columns && plan.tasks[other].team.member == member &&
             plan.tasks[other].team.members == task.team.members;
    };
    const auto [member, members] = task.team;
    if (member < 0 || member >= members || !is_member(0) || !is_member((member + 1) % members))
      refuse(plan, index, "is member {} of {}, but its team is not whole", member, members);
    // Any member may get any of the work.
    const Task& first = plan.tasks[index - member];
    if (member > 0 && !(are_same(task.reads, first.reads) && are_same(task.writes, first.writes)))
      refuse(plan, index, "has other regions than the first of its team");
    has_teams |= members > 1;
  }
  if (!has_teams) return;
  std::vector<int> latest_stage(plan.events.size(), -1);
  for (int event = 0; event < count_of(plan.events); ++event)
    for (const int task : plan.events[event].producers)
      latest_stage[event] = std::max(latest_stage[event], plan.tasks[task].stage);
  for (const Worker& worker : plan.workers) {
    int before = -1;
    for (const int task : worker.tasks) {
      for (const int event : plan.tasks[task].waits) before = std::max(before, latest_stage[event]);
      if (before >= plan.tasks[task].stage)
        refuse(plan, task,
               "comes after a task of the same stage or a later one, so a team might wait for ever");
      before = plan.tasks[task].stage;
    }
  }
}

void verify_order(const Plan& plan) {
  const DescribeTask describe = describer_of(plan);
  const std::vector<Place> places = find_places(plan, plan.target.workers, describe);
  const Writes writes = sort_writes(plan, places);
  rehearse(plan, places, describe, ReadChecker(plan, writes));
  for (const auto& [name, tensor] : plan.program.outputs)
    ensure(!covering(writes[tensor], {0, plan.program.tensors[tensor].columns}).empty(),
           "plan: output {} is not wholly written", name);
}

// Joining follows these without looking, and a GPU has no counted hand-off between ranks.
void verify_ranks(const Plan& plan) {
  find_places(plan, plan.target.workers, describer_of(plan));
  for (const Stage& stage : plan.program.stages) {
    const Tensor& output = plan.program.tensors[stage.output];
    ensure(output.ranks == 1 || (output.ranks == plan.target.ranks &&
                                 plan.layout.buffers[stage.output].polled == plan.target.is_gpu()),
           "plan: {} is not handed on between the target's {} ranks", stage.name, plan.target.ranks);
  }
}

void verify_model(const Plan& plan) {
  verify_layout(plan);
  verify_references(plan);
  verify_ranks(plan);
  plan.target.ranks == 1 ? verify_order(plan) : verify_order(join_ranks(plan));
  verify_ring(plan);
  if (!plan.wide.stages.empty()) verify(plan.wide, plan.program);
  if (plan.batch.exists()) verify(plan.batch, plan.program, plan);
  verify_teams(plan);
  verify_routes(plan);
}

}  // namespace

// The workers meet between steps, so each model's can be verified alone.
void verify(const Plan& plan) {
  ensure(plan.trees ? plan.trees->drafts == count_of(plan.drafts) : plan.drafts.empty(),
         "plan: its rules are not for {} drafts", plan.drafts.size());
  for (int model = 0; model < plan.models(); ++model) {
    const Plan& own = plan.model(model);
    verify_model(own);
    if (!plan.trees) continue;
    ensure(own.layout.pages == plan.layout.pages && own.layout.spare_pages == kSparePages,
           "plan: model {} does not have the pages that trees need", model);
    ensure(own.target.workers == plan.target.workers && own.ring_slots == plan.ring_slots &&
               own.scratch_bytes == plan.scratch_bytes && own.batch.ring_slots == plan.batch.ring_slots &&
               (!own.target.is_gpu() || own.has_routes == plan.has_routes),
           "plan: model {} does not share the workers and the ring", model);
  }
}

}  // namespace onekernel
