#include <numeric>

#include "base/util.h"
#include "compiler/attention_neighbours.h"
#include "compiler/passes.h"

namespace onekernel {
namespace {

// What a task without weights counts as, so that such tasks spread over the workers too.
constexpr std::int64_t kLightTaskBytes = kSlotBytes;

// More copies in flight keep memory busier, but every hand-off queues behind them. Where tasks are small,
// the hand-offs matter more.
constexpr std::int64_t kSmallTaskBytes = std::int64_t{6} * kSlotBytes;
int queue_depth_of(const Load& load) {
  return !load.is_routed && load.tiles * load.tile_bytes <= kSmallTaskBytes ? 3 : 4;
}

// Likewise. With a ring, these last through a batch's attention. More would crowd its pages out of L2. A
// scout cannot follow a route, and it slows formats, whose steps of several tokens are not bound by memory.
int scout_slots_of(const Plan& plan, const Tuning& tuning) {
  if (plan.has_routes || !plan.target.has_feeders) return 0;
  if (plan.ring_slots > 0 && tuning.scout_slots >= 0) return tuning.scout_slots;
  if (plan.has_formats) return 0;
  std::int64_t excess = 0;
  for (const Worker& worker : plan.workers)
    for (const Load& load : worker.loads) excess += load.tiles * load.tile_bytes - kSmallTaskBytes;
  return excess > 0 ? 12 : 0;
}

Load load_of(const Plan& plan, int index) {
  const Task& task = plan.tasks[index];
  const Stage& stage = plan.program.stages[task.stage];
  if (stage.matrix < 0) return {.task = index};
  const Tensor& matrix = plan.program.tensors[stage.matrix];
  const std::int64_t arms = count_of(matrix.arms);
  const std::int64_t tile_bytes = matrix.tile_bytes();
  if (const auto* experts = std::get_if<ops::Experts>(&plan.program.bodies[stage.body].anchor))
    return {.task = index,
            .tiles = experts->tiles(),
            .tile_bytes = tile_bytes,
            .is_routed = true,
            .opens_route = experts->opens_route};
  const std::int64_t first = task.columns.begin * arms / kTileRows;
  return {.task = index,
          .offset = first * matrix.tile_pitch(),
          .tiles = ceil_div(task.columns.end * arms, kTileRows) - first,
          .tile_bytes = tile_bytes};
}

std::int64_t cost_of(const Load& load) {
  return load.tiles > 0 ? load.tiles * load.tile_bytes : kLightTaskBytes;
}

// How many of the last workers a neighbour of attention leaves alone: the same members of all teams, since
// the stage ends with its slowest. After attention, only the one that merges is late.
int free_workers(const Plan& plan, int stage, int attention, const Tuning& tuning) {
  if (attention < 0) return 0;
  const auto tasks_of = [&](int own) { return std::ranges::equal_range(plan.tasks, own, {}, &Task::stage); };
  const int members = tasks_of(attention).front().team.members;
  const int teams = count_of(tasks_of(attention)) / members;
  const int room = (plan.target.workers - count_of(tasks_of(stage))) / teams;
  return teams * std::min({room, members, stage < attention ? tuning.free_members : 1});
}

}  // namespace

// Every worker takes its tasks in the order of the stages, so no wait can cycle. Within a stage the largest
// task goes to the worker that has streamed the least so far. Routed tasks are alike, and each worker has
// one. On a GPU, attention has the same workers in every layer, which then keep its code in their caches.
void schedule(Plan& plan, const Tuning& tuning) {
  plan.workers.resize(plan.target.workers);
  std::vector<std::int64_t> streamed(plan.target.workers);
  std::vector<int> idlest(plan.target.workers);
  std::iota(idlest.begin(), idlest.end(), 0);
  const std::vector<int> neighbours = attention_neighbours(plan, tuning);

  for (int next = 0; next < count_of(plan.tasks);) {
    std::vector<Load> loads;
    for (const int own = plan.tasks[next].stage; next < count_of(plan.tasks) && plan.tasks[next].stage == own;
         ++next)
      loads.push_back(load_of(plan, next));
    const auto member_of = [&](const Load& load) { return plan.tasks[load.task].team.member; };
    const int index = plan.tasks[next - 1].stage;
    const Stage& stage = plan.program.stages[index];
    const bool is_pinned = tuning.pins_attention && plan.ring_slots > 0 && stage.cache >= 0;
    if (is_pinned) {
      std::ranges::stable_sort(loads, {}, member_of);
    } else if (tuning.balances_workers) {
      std::ranges::stable_sort(loads, std::greater{}, cost_of);
    }
    if (tuning.balances_workers)
      std::ranges::stable_sort(idlest, {}, [&](int worker) { return streamed[worker]; });
    std::vector<int> takers = idlest;
    const int first_free = plan.target.workers - free_workers(plan, index, neighbours[index], tuning);
    std::erase_if(takers, [&](int worker) { return worker >= first_free; });
    const int depth = choice_for(stage.body, tuning.queue_depths, tuning.queue_depth);
    for (int i = 0; i < count_of(loads); ++i) {
      Load& load = loads[i];
      const int place = load.is_routed ? member_of(load)
                        : is_pinned    ? plan.target.workers - 1 - i
                                       : takers[i];
      Worker& worker = plan.workers[place];
      streamed[place] += cost_of(load);
      worker.tasks.push_back(load.task);
      load.queue_depth = std::min(depth > 0 ? depth : queue_depth_of(load), plan.ring_slots);
      if (load.tiles > 0 && plan.ring_slots > 0) worker.loads.push_back(load);
    }
  }
  plan.scout_slots = scout_slots_of(plan, tuning);
}

}  // namespace onekernel
