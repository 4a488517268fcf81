#include "plan/join_ranks.h"

#include "base/check.h"
#include "base/util.h"

namespace onekernel {
namespace {

class RankJoiner {
 public:
  explicit RankJoiner(const Plan& plan)
      : plan_(plan),
        ranks_(plan.target.ranks),
        tasks_(count_of(plan.tasks)),
        tensors_(count_of(plan.program.tensors)) {}

  Plan run() && {
    all_.target = {plan_.target.architecture, ranks_ * plan_.target.workers};
    for (const Stage& stage : plan_.program.stages)
      for (int rank = 0; rank < ranks_; ++rank)
        all_.program.stages.push_back({fmt::format("{} of rank {}", stage.name, rank)});
    all_.program.outputs = plan_.program.outputs;
    all_.events.resize(ranks_ * plan_.events.size());
    for (int rank = 0; rank < ranks_; ++rank) add_rank(rank);
    return std::move(all_);
  }

 private:
  void add_rank(int rank) {
    for (const Tensor& tensor : plan_.program.tensors)
      all_.program.tensors.push_back({tensor.name, tensor.role, tensor.dtype, tensor.columns});
    all_.layout.buffers.insert(all_.layout.buffers.end(), plan_.layout.buffers.begin(),
                               plan_.layout.buffers.end());
    for (const Worker& worker : plan_.workers) all_.workers.push_back({tasks_of(rank, worker.tasks)});
    for (int event = 0; event < count_of(plan_.events); ++event)
      all_.events[event_of(rank, event)] = {plan_.events[event].hand_off,
                                            tasks_of(rank, plan_.events[event].producers)};
    for (int task = 0; task < tasks_; ++task) add_task(rank, task);
  }

  void add_task(int rank, int index) {
    Task task = plan_.tasks[index];
    task.stage = task.stage * ranks_ + rank;
    for (Region& read : task.reads) read.tensor += rank * tensors_;
    for (const Region& write : std::exchange(task.writes, {})) {
      if (plan_.program.tensors[write.tensor].ranks == 1) {
        task.writes.push_back({write.tensor + rank * tensors_, write.columns});
      } else {
        for (int to = 0; to < ranks_; ++to)
          task.writes.push_back({write.tensor + to * tensors_, sent_by(rank, write)});
      }
    }
    for (int i = 0; i < count_of(task.waits); ++i) {
      const int event = task.waits[i];
      // It has the same producers whichever rank waits.
      task.waits[i] = !plan_.events[event].spans_ranks ? event_of(rank, event)
                      : rank > 0 ? all_.tasks[index].waits[i]
                                 : add_spanning(plan_.events[event], plan_.tasks[index]);
    }
    all_.tasks.push_back(std::move(task));
  }

  // Polling waits only for those whose data is read.
  int add_spanning(const Event& event, const Task& waiting) {
    Event all{event.hand_off};
    for (int rank = 0; rank < ranks_; ++rank)
      for (const int producer : event.producers) {
        const auto is_read = [&](const Region& write) {
          const Interval sent = sent_by(rank, write);
          return std::ranges::any_of(waiting.reads, [&](const Region& read) {
            return read.tensor == write.tensor && read.columns.begin < sent.end &&
                   sent.begin < read.columns.end;
          });
        };
        if (event.hand_off == HandOff::counted || std::ranges::any_of(plan_.tasks[producer].writes, is_read))
          all.producers.push_back(rank * tasks_ + producer);
      }
    all_.events.push_back(std::move(all));
    return count_of(all_.events) - 1;
  }

  [[nodiscard]] Interval sent_by(int rank, const Region& write) const {
    const std::int64_t first = rank * plan_.program.tensors[write.tensor].part_columns();
    return {first + write.columns.begin, first + write.columns.end};
  }
  [[nodiscard]] int event_of(int rank, int event) const { return rank * count_of(plan_.events) + event; }
  [[nodiscard]] std::vector<int> tasks_of(int rank, std::vector<int> tasks) const {
    for (int& task : tasks) task += rank * tasks_;
    return tasks;
  }

  const Plan& plan_;
  int ranks_;
  int tasks_;  // of each
  int tensors_;
  Plan all_;
};

}  // namespace

Plan join_ranks(const Plan& plan) { return RankJoiner(plan).run(); }

}  // namespace onekernel
