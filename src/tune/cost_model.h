// Predicts a step's time for other plans of a program, from a trace of one. It knows tasks, events and
// workers, and nothing of rings, caches or the memory's bandwidth. Times are in nanoseconds.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "runtime/launch.h"

namespace onekernel {

struct BodyCost {
  double fixed = 0;  // of a task
  double per_column = 0;
  double share = 0;  // that its stages had of the traced step
};

struct CostModel {
  std::vector<BodyCost> bodies;
  std::map<HandOff, double> hand_offs;  // from the last producer's end until a task that waits goes on
};

CostModel fit_costs(const Plan& plan, std::span<const TaskTimes> times);

double predict_step(const CostModel& model, const Plan& plan);

}  // namespace onekernel
