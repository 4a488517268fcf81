#include "tune/moves.h"

#include <set>

#include "base/check.h"
#include "base/util.h"
#include "compiler/compile.h"

namespace onekernel {
namespace {

// Longer rows take longer to mark on every step than any counter does.
constexpr std::int64_t kLongestPolledRow = std::int64_t{1} << 20;

// What a plan has made of a body.
struct BodyUse {
  int tasks = 0;  // of one stage, with a team as one
  int members = 1;
  std::set<std::int64_t> depths;
};

std::vector<BodyUse> uses_of(const Plan& plan) {
  const std::vector<Stage>& stages = plan.program.stages;
  std::vector<BodyUse> uses(plan.program.bodies.size());
  std::vector<int> tasks(stages.size());
  for (const Task& task : plan.tasks) {
    BodyUse& use = uses[stages[task.stage].body];
    if (task.team.member == 0) use.tasks = ++tasks[task.stage];
    use.members = task.team.members;
  }
  for (const Worker& worker : plan.workers)
    for (const Load& load : worker.loads)
      uses[stages[plan.tasks[load.task].stage].body].depths.insert(load.queue_depth);
  return uses;
}

class MoveLister {
 public:
  MoveLister(const Plan& plan, const Tuning& tuning) : plan_(plan), tuning_(tuning), uses_(uses_of(plan)) {}

  std::vector<Move> run() && {
    if (plan_.target.is_gpu() && plan_.target.has_feeders) add_queues();
    if (plan_.target.workers > 1) add_placements();
    if (plan_.target.is_gpu()) add_ring();
    if (plan_.target.is_gpu()) add_hand_offs();
    for (int body = 0; body < count_of(uses_); ++body) add_tiles(body);
    return std::move(moves_);
  }

 private:
  // `range` has the values that make sense, of which `now` is the plan's own.
  void add(const Move& knob, const std::set<std::int64_t>& values, Interval range, std::int64_t now) {
    const std::string name = knob.body < 0 ? knob.change : fmt::format("{}.{}", knob.change, knob.body);
    for (const std::int64_t value : values)
      if (value != now && value >= range.begin && value < range.end)
        moves_.push_back({fmt::format("{}={}", name, value), knob.body, knob.reshapes});
  }

  void add_queues() {
    const auto add_depths = [&](int body, const std::set<std::int64_t>& depths) {
      if (!depths.empty())
        add({"queue_depth", body}, {2, 3, 4, 6}, {1, plan_.ring_slots + 1},
            depths.size() == 1 ? *depths.begin() : 0);
    };
    std::set<std::int64_t> all;
    for (const BodyUse& use : uses_) all.insert(use.depths.begin(), use.depths.end());
    add_depths(-1, all);
    for (int body = 0; body < count_of(uses_); ++body) add_depths(body, uses_[body].depths);
  }

  void add_placements() {
    add({.change = "balances_workers", .reshapes = true}, {0, 1}, {0, 2}, tuning_.balances_workers);
    const auto has_cache = [](const Stage& stage) { return stage.cache >= 0; };
    if (!plan_.target.is_gpu() || std::ranges::none_of(plan_.program.stages, has_cache)) return;
    add({.change = "pins_attention", .reshapes = true}, {0, 1}, {0, 2}, tuning_.pins_attention);
    add_free_members();
  }

  // How many a plan has room for follows from its cuts, so most values give the plan that it is already.
  void add_free_members() {
    const std::string now = to_string(plan_);
    std::set<std::int64_t> values;
    Tuning other = tuning_;
    for (const int value : {0, 1, Tuning{}.free_members}) {
      other.free_members = value;
      if (other != tuning_ && to_string(with_tuning(plan_, other)) != now) values.insert(value);
    }
    add({.change = "free_members", .reshapes = true}, values, {0, Tuning{}.free_members + 1},
        tuning_.free_members);
  }

  void add_ring() {
    if (plan_.target.has_feeders && !plan_.has_routes)
      add({"scout_slots"}, {0, 6, 12, 18}, {0, 19}, plan_.scout_slots);
    const int slots = plan_.ring_slots;
    add({"ring_slots"}, {slots / 2, slots * 3 / 4}, {2, slots}, slots);
  }

  // Each limit is the size of some rows, so each gives another set of polled activations.
  void add_hand_offs() {
    std::set<std::int64_t> sizes{0};
    for (const Tensor& tensor : plan_.program.tensors)
      if (tensor.role == Role::activation && tensor.dtype != DType::int32 && tensor.ranks == 1)
        sizes.insert(tensor.columns * size_of(tensor.dtype));
    const auto above = sizes.upper_bound(tuning_.poll_limit_bytes);
    const auto now = std::prev(above);
    std::set<std::int64_t> limits{0};
    if (above != sizes.end()) limits.insert(*above);
    if (now != sizes.begin()) limits.insert(*std::prev(now));
    add({.change = "poll_limit_bytes", .reshapes = true}, limits, {0, kLongestPolledRow + 1}, *now);
  }

  // A stage ends with its largest task, so beside all workers, the counts are the least for some size of it.
  void add_tiles(int index) {
    const Body& body = plan_.program.bodies[index];
    const BodyUse& use = uses_[index];
    const Tiling tiling = std::visit([](const auto& op) { return op.tiling(); }, body.anchor);
    if (tiling.takes_all_workers || use.tasks == 0) return;
    if (plan_.target.is_gpu() && tiling.team_unit > 0)
      return add({"members", index, true}, {use.members / 4, use.members / 2}, {1, use.members}, use.members);
    const std::int64_t units = ceil_div(body.epilogue.columns, tiling.unit);
    const std::int64_t most = std::min<std::int64_t>(units, plan_.target.workers);
    const std::int64_t largest = ceil_div(units, use.tasks);
    const auto least_for = [&](std::int64_t size) { return ceil_div(units, size); };
    add({"tasks", index, true},
        {most, least_for(largest), least_for(largest + ceil_div(largest, 8)), least_for(2 * largest)},
        {1, most + 1}, use.tasks);
  }

  const Plan& plan_;
  const Tuning& tuning_;
  std::vector<BodyUse> uses_;
  std::vector<Move> moves_;
};

}  // namespace

std::vector<Move> moves_of(const Plan& plan, const Tuning& tuning) { return MoveLister(plan, tuning).run(); }

}  // namespace onekernel
