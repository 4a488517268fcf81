// The passes from a program to a plan. Each fills in its part of the plan from the parts before it.
#pragma once

#include "compiler/tuning.h"
#include "plan/plan.h"

namespace onekernel {

// Gives the ring the shared memory that the tasks leave, or refuses a target that cannot run them.
void fit_target(Plan& plan, const Tuning& tuning, int least_scratch = kStepEndScratchBytes,
                int least_slot = 0);

// Places every tensor in one allocation, and decides which activations are polled.
void lay_out(Plan& plan, std::int64_t pages, const Tuning& tuning);

// Cuts each stage into at most one task a worker, and works out the regions of each.
void tile(Plan& plan, const Tuning& tuning);

// Makes a task wait for those that write what it reads. Tasks with the same producers share an event, and
// a wait that another one implies is dropped.
void derive_events(Plan& plan);

// Gives each task to a worker, balanced in bytes, and lists the loads that run ahead of it.
void schedule(Plan& plan, const Tuning& tuning);

// Adds the wide plan, if the target and the operators allow one.
void plan_wide(Plan& plan, const Tuning& tuning);

// Adds the batch plan, if the target has the shared memory for one.
void plan_batch(Plan& plan);

}  // namespace onekernel
