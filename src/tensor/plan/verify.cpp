#include "tensor/plan/verify.h"

#include <algorithm>

#include "base/check.h"
#include "base/util.h"
#include "plan/rehearsal.h"

namespace onekernel::tensor {
namespace {

bool overlap(Interval a, Interval b) { return a.begin < b.end && b.begin < a.end; }

bool lies_within(Interval part, std::int64_t size) {
  return part.begin >= 0 && !part.empty() && part.end <= size;
}

// Each stage's tasks are neighbours, do not overlap, and together are the whole stage.
void verify_tasks(const Plan& plan) {
  const Program& program = plan.program;
  int next = 0;
  for (int index = 0; index < count_of(program.stages); ++index) {
    const Stage& stage = program.stages[index];
    ensure(has_index(program.bodies, stage.body), "plan: stage {} has no body", stage.name);
    ensure(std::ranges::count(stage.operands, stage.output) == 0, "plan: stage {} reads its output",
           stage.name);
    const PerLoop<std::int64_t>& extents = program.bodies[stage.body].extents;
    const std::int64_t rows = extents[Loop::batch] * extents[Loop::row];
    std::int64_t left = rows * extents[Loop::column];
    for (const int first = next; next < count_of(plan.tasks) && plan.tasks[next].stage == index; ++next) {
      const Task& task = plan.tasks[next];
      if (!lies_within(task.rows, rows) || !lies_within(task.columns, extents[Loop::column]))
        fail<InternalError>("plan: {} is empty or outside its stage", describe_task(plan, next));
      for (int other = first; other < next; ++other)
        if (overlap(task.rows, plan.tasks[other].rows) && overlap(task.columns, plan.tasks[other].columns))
          fail<InternalError>("plan: {} overlaps {}", describe_task(plan, next), describe_task(plan, other));
      left -= task.rows.size() * task.columns.size();
    }
    ensure(left == 0, "plan: the tasks of stage {} leave {} elements out", stage.name, left);
  }
  ensure(next == count_of(plan.tasks), "plan: task {} is not with its stage", next);
  for (const Event& event : plan.events)
    ensure(event.hand_off == HandOff::counted, "plan: an event is polled");
}

struct Touch {
  int task = 0;
  Interval span;
};

// In the order of the stages.
struct Touches {
  std::vector<Touch> reads;
  std::vector<Touch> writes;
  std::vector<int> displaced;  // the tensors whose memory it takes over
  std::vector<int> ends;       // for each worker, how many of its tasks it takes to be done with the tensor
};

std::vector<Touches> collect_touches(const Plan& plan, const std::vector<Place>& places) {
  const std::vector<Tensor>& tensors = plan.program.tensors;
  std::vector<Touches> touches(tensors.size(), {.ends = std::vector<int>(plan.workers.size())});
  for (int task = 0; task < count_of(plan.tasks); ++task) {
    for (const bool written : {false, true}) {
      for (const Region& region : written ? plan.tasks[task].writes : plan.tasks[task].reads) {
        if (!has_index(tensors, region.tensor) || !lies_within(region.columns, tensors[region.tensor].size))
          fail<InternalError>("plan: {} has a region that is empty or in no tensor",
                              describe_task(plan, task));
        Touches& own = touches[region.tensor];
        if (!written && own.writes.empty() && tensors[region.tensor].argument < 0)
          fail<InternalError>("plan: {} reads {}, which nothing has written", describe_task(plan, task),
                              tensors[region.tensor].name);
        (written ? own.writes : own.reads).push_back({task, region.columns});
        own.ends[places[task].worker] = std::max(own.ends[places[task].worker], places[task].rank + 1);
      }
    }
  }
  return touches;
}

// A tensor is written only once all are done with what it displaces. So that of each byte is enough: the ones
// before follow from it.
void find_displaced(const Plan& plan, std::vector<Touches>& touches) {
  const std::vector<Tensor>& tensors = plan.program.tensors;
  ensure(plan.offsets.size() == tensors.size(), "plan: not every tensor has an offset");
  std::vector<int> order;
  for (int tensor = plan.program.arguments; tensor < count_of(tensors); ++tensor)
    if (!touches[tensor].writes.empty()) order.push_back(tensor);
  std::ranges::sort(order, {}, [&](int tensor) { return touches[tensor].writes.front().task; });

  std::vector<std::pair<Interval, int>> owners;
  for (const int tensor : order) {
    const Interval bytes{plan.offsets[tensor], plan.offsets[tensor] + tensors[tensor].bytes()};
    ensure(lies_within(bytes, plan.workspace_bytes) && bytes.begin % kWorkspaceAlignment == 0,
           "plan: {} is misaligned or outside the workspace", tensors[tensor].name);
    std::vector<std::pair<Interval, int>> rests{{bytes, tensor}};
    std::erase_if(owners, [&](const std::pair<Interval, int>& owner) {
      const auto [held, other] = owner;
      if (!overlap(held, bytes)) return false;
      touches[tensor].displaced.push_back(other);
      for (const Interval rest : {Interval{held.begin, bytes.begin}, Interval{bytes.end, held.end}})
        if (!rest.empty()) rests.emplace_back(rest, other);
      return true;
    });
    owners.insert(owners.end(), rests.begin(), rests.end());
  }
}

}  // namespace

void verify(const Plan& plan) {
  verify_tasks(plan);
  const DescribeTask describe = describer_of(plan);
  const std::vector<Place> places = find_places(plan, plan.target.workers, describe);
  std::vector<Touches> touches = collect_touches(plan, places);
  find_displaced(plan, touches);

  rehearse(plan, places, describe, [&](int index, const Past& past) {
    const Task& task = plan.tasks[index];
    const auto follows = [&](const Region& region, const std::vector<Touch>& others, std::string_view verb) {
      for (const Touch& other : others)
        if (const auto [worker, rank] = places[other.task]; rank >= past.visible[worker] &&
                                                            overlap(other.span, region.columns) &&
                                                            plan.tasks[other.task].stage < task.stage)
          fail<InternalError>("plan: {} touches {} but does not wait for {}, which {} it", describe(index),
                              plan.program.tensors[region.tensor].name, describe(other.task), verb);
    };
    for (const Region& read : task.reads) follows(read, touches[read.tensor].writes, "writes");
    for (const Region& write : task.writes) {
      follows(write, touches[write.tensor].writes, "writes");
      follows(write, touches[write.tensor].reads, "reads");
      for (const int other : touches[write.tensor].displaced)
        if (!std::ranges::equal(touches[other].ends, past.visible, std::less_equal{}))
          fail<InternalError>("plan: {} reuses the memory of {} too early", describe(index),
                              plan.program.tensors[other].name);
    }
  });
}

}  // namespace onekernel::tensor
