#include <map>
#include <set>
#include <utility>

#include "base/util.h"
#include "compiler/event_maker.h"
#include "tensor/compiler/passes.h"

namespace onekernel::tensor {
namespace {

struct Access {
  int task = 0;
  Interval span;
};

struct History {
  std::vector<Access> reads;
  std::vector<Access> writes;
};

// For each tensor of the workspace, those that were the last to have any of its bytes.
std::vector<std::set<int>> previous_holders(const Plan& plan) {
  std::vector<std::set<int>> previous(plan.program.tensors.size());
  std::vector<bool> seen(previous.size());
  std::map<std::int64_t, int> holder_from{{0, -1}};
  for (const Stage& stage : plan.program.stages) {
    const std::int64_t begin = plan.offsets[stage.output];
    if (begin < 0 || seen[stage.output]) continue;
    seen[stage.output] = true;
    const auto boundary = [&](std::int64_t at) {
      return holder_from.emplace(at, std::prev(holder_from.upper_bound(at))->second).first;
    };
    const auto last = boundary(begin + plan.program.tensors[stage.output].bytes());
    for (auto part = boundary(begin); part != last; part = holder_from.erase(part))
      if (part->second >= 0) previous[stage.output].insert(part->second);
    holder_from[begin] = stage.output;
  }
  return previous;
}

}  // namespace

void derive_events(Plan& plan) {
  const std::vector<std::set<int>> previous = previous_holders(plan);
  std::vector<History> histories(plan.program.tensors.size());
  EventMaker maker(plan);
  for (int index = 0, recorded = 0; index < count_of(plan.tasks); ++index) {
    Task& task = plan.tasks[index];
    // The tasks of one stage never wait for each other.
    for (; plan.tasks[recorded].stage != task.stage; ++recorded) {
      for (const Region& region : plan.tasks[recorded].reads)
        histories[region.tensor].reads.push_back({recorded, region.columns});
      for (const Region& region : plan.tasks[recorded].writes)
        histories[region.tensor].writes.push_back({recorded, region.columns});
    }

    // By stage, later ones first, since only their events can imply the others.
    std::map<int, TaskSet, std::greater<>> before;
    const auto follow = [&](const std::vector<Access>& accesses, Interval span) {
      TaskSet* runs = nullptr;
      int stage = -1;
      for (const Access& access : accesses) {
        if (access.span.end <= span.begin || span.end <= access.span.begin) continue;
        if (std::exchange(stage, plan.tasks[access.task].stage) != plan.tasks[access.task].stage)
          runs = &before[stage];
        if (runs->empty() || runs->back().end != access.task) runs->push_back({access.task, access.task});
        ++runs->back().end;
      }
    };
    for (const Region& read : task.reads) follow(histories[read.tensor].writes, read.columns);
    const Region& write = task.writes[0];
    follow(histories[write.tensor].reads, write.columns);
    follow(histories[write.tensor].writes, write.columns);
    for (const int holder : previous[write.tensor]) {
      follow(histories[holder].reads, {0, plan.program.tensors[holder].size});
      follow(histories[holder].writes, {0, plan.program.tensors[holder].size});
    }
    for (auto& [stage, runs] : before) maker.wait_for(task, joined(std::move(runs)), HandOff::counted);
  }
}

}  // namespace onekernel::tensor
