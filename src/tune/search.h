// Climbs from the default plan a knob at a time. A round screens neighbours with a few runs each, and then
// adds the promising ones to the best plan so far, each only if it wins a longer comparison.
#pragma once

#include "tune/trials.h"

namespace onekernel {

// The share of a step's time that is saved, over pairs of runs.
struct Gain {
  double mean = 0;
  double noise = 0;  // two equal plans exceed it once in 200 times
};

struct Found {
  std::string choices;  // none if the default plan won
  double default_seconds = 0;
  Gain gain;
  std::vector<Attempt> attempts;
};

// `earlier` are the choices of an earlier winner, which is tried first, whatever the budget.
Found search(Trials& trials, const Candidate& usual, const std::string& earlier, double budget_seconds);

}  // namespace onekernel
