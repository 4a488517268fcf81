// The neighbours of a plan: each sets one knob to another value.
#pragma once

#include <string>
#include <vector>

#include "compiler/tuning.h"
#include "plan/plan.h"

namespace onekernel {

struct Move {
  std::string change;  // as with_choices() takes it
  int body = -1;       // unless it is for all
  // Whether it changes tasks, events or workers, which is all that the cost model sees.
  bool reshapes = false;
};

// `tuning` is what the plan was made with. Those that need no other kernel come first.
std::vector<Move> moves_of(const Plan& plan, const Tuning& tuning);

}  // namespace onekernel
