#include "plan/verify_routes.h"

#include <algorithm>
#include <map>

#include "base/check.h"
#include "base/util.h"

namespace onekernel {

void verify_routes(const Plan& plan) {
  const Program& program = plan.program;
  // Only this operator promises choices that are in bounds and differ.
  std::map<int, ops::Route> routes;
  for (const Stage& stage : program.stages)
    if (const auto* route = std::get_if<ops::Route>(&program.bodies[stage.body].anchor))
      routes[stage.output] = *route;

  for (int worker = 0; worker < count_of(plan.workers); ++worker) {
    int open_route = -1;
    for (const int index : plan.workers[worker].tasks) {
      const Task& task = plan.tasks[index];
      const Stage& stage = program.stages[task.stage];
      const auto* experts = std::get_if<ops::Experts>(&program.bodies[stage.body].anchor);
      if (experts == nullptr) continue;
      const auto check = [&](bool holds, std::string_view fault) {
        if (!holds) fail<InternalError>("plan: {} {}", describe_task(plan, index), fault);
      };
      const auto route = routes.find(stage.route);
      check(route != routes.end() && route->second.chosen == experts->chosen &&
                route->second.experts == experts->experts && has_index(program.tensors, stage.matrix) &&
                program.tensors[stage.matrix].experts == experts->experts,
            "has no route among its matrix's experts");
      const auto holds_choices = [&](const Region& read) {
        return read.tensor == stage.route && read.columns.begin == 0 && read.columns.end >= experts->chosen;
      };
      check(std::ranges::any_of(task.reads, holds_choices), "does not read its route");
      check(task.team.member == worker && task.team.members == plan.target.workers,
            "is not its worker's member of a team of all");
      check(experts->opens_route || stage.route == open_route, "would get the weights of another route");
      check(plan.has_routes && plan.scout_slots == 0, "is in a kernel that cannot follow routes");
      open_route = stage.route;
    }
  }
}

}  // namespace onekernel
