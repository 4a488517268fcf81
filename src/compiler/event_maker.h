// Turns what each task must wait for into few events.
#pragma once

#include <map>
#include <vector>

#include "plan/task_graph.h"

namespace onekernel {

// Tasks, as sorted runs of their indices. A stage's tasks are neighbours, so the runs are few.
using TaskSet = std::vector<Interval>;

// Whose tasks a wait is for: those of its own rank, the same on all ranks, or of some ranks that it may be
// none of.
enum class Reach : std::uint8_t { own_rank, all_ranks, some_ranks };

class EventMaker {
 public:
  explicit EventMaker(TaskGraph& graph) : graph_(graph) {}

  // Tasks with the same producers share an event, and a wait that one of the task's earlier waits implies
  // is dropped. The producers must have all their own waits by now.
  void wait_for(Task& task, const TaskSet& producers, HandOff hand_off, Reach reach = Reach::own_rank);

 private:
  struct RunOrder {
    bool operator()(const TaskSet& a, const TaskSet& b) const;
  };
  // What a task knows of its own rank once an event has happened.
  struct Past {
    TaskSet finished;
    TaskSet visible;  // those whose unpolled writes it may read: only counted events pass them on
  };

  void add_event(const TaskSet& producers, HandOff hand_off, Reach reach);

  TaskGraph& graph_;
  std::map<Reach, std::map<TaskSet, int, RunOrder>> events_;
  std::vector<Past> pasts_;  // for each event
};

}  // namespace onekernel
