#include "cuda/tables.h"

#include <limits>

#include "base/check.h"
#include "base/util.h"

namespace onekernel::cuda {
namespace {

using namespace device;  // NOLINT(google-build-using-namespace): the record's words

unsigned offset_word(std::int64_t offset) {
  ensure(offset % kOffsetUnit == 0 && offset / kOffsetUnit <= std::numeric_limits<unsigned>::max(),
         "offset {} does not fit in a task's record", offset);
  return static_cast<unsigned>(offset / kOffsetUnit);
}

class TableMaker {
 public:
  explicit TableMaker(const Plan& plan)
      : plan_(plan),
        words_(record_rows(plan.program) * kLanes),
        links_(plan.events.size()),
        signals_(plan.tasks.size()),
        exchanges_(exchange_offsets(plan.program)) {
    // A polled event needs nothing here: its consumers wait by reading.
    for (int event = 0; event < count_of(plan.events); ++event) {
      if (plan.events[event].hand_off != HandOff::counted) continue;
      const std::vector<int>& producers = plan.events[event].producers;
      links_[event] = {static_cast<unsigned>(tables_.counters++), static_cast<unsigned>(producers.size())};
      for (const int producer : producers) signals_[producer].push_back(links_[event]);
    }
  }

  Tables run() && {
    for (const Worker& worker : plan_.workers) {
      tables_.workers.push_back({count_of(tables_.tasks) / words_, count_of(worker.tasks),
                                 count_of(tables_.loads), count_of(worker.loads)});
      for (const int task : worker.tasks) add_task(task);
      for (const Load& load : worker.loads) add_load(load);
    }
    // A worker without tasks still fetches its first.
    tables_.tasks.resize(tables_.tasks.size() + words_);
    return std::move(tables_);
  }

 private:
  [[nodiscard]] std::int64_t offset_of(int tensor) const { return plan_.layout.buffers[tensor].offset; }

  void add_task(int index) {
    const Task& task = plan_.tasks[index];
    const Stage& stage = plan_.program.stages[task.stage];
    tables_.tasks.resize(tables_.tasks.size() + words_);
    unsigned* record = &tables_.tasks[tables_.tasks.size() - words_];
    record[kBodyWord] = stage.body;
    record[kTaskWord] = index;
    record[kBeginWord] = static_cast<unsigned>(task.columns.begin);
    record[kEndWord] = static_cast<unsigned>(task.columns.end);
    record[kOutputWord] = offset_word(offset_of(stage.output));
    if (stage.cache >= 0) {
      record[kCacheWord] = offset_word(offset_of(stage.cache));
      const auto& stages = plan_.program.stages;
      const auto next = std::find_if(stages.begin() + task.stage + 1, stages.end(),
                                     [&](const Stage& other) { return other.body == stage.body; });
      record[kNextCacheWord] = offset_word(offset_of((next == stages.end() ? stage : *next).cache));
    }
    record[kMemberWord] = task.team.member;
    record[kExchangeWord] = offset_word(exchanges_[task.stage]);
    for (int i = 0; i < count_of(stage.operands); ++i)
      record[kOperandWords + i] = offset_word(offset_of(stage.operands[i]));

    record[kLinksWord] = count_of(tables_.links);
    for (const int event : task.waits)
      if (plan_.events[event].hand_off == HandOff::counted) tables_.links.push_back(links_[event]);
    record[kWaitsWord] = count_of(tables_.links) - record[kLinksWord];
    tables_.links.insert(tables_.links.end(), signals_[index].begin(), signals_[index].end());
    record[kSignalsWord] = count_of(signals_[index]);
  }

  void add_load(const Load& load) {
    const int matrix = plan_.program.stages[plan_.tasks[load.task].stage].matrix;
    require(load.tile_bytes <= std::numeric_limits<int>::max(), "{} has too many columns for the GPU",
            plan_.program.tensors[matrix].name);
    tables_.loads.push_back({offset_word(offset_of(matrix) + load.offset), static_cast<unsigned>(load.tiles),
                             static_cast<unsigned>(load.tile_bytes), load.queue_depth});
  }

  const Plan& plan_;
  int words_;                               // in a record
  std::vector<Link> links_;                 // for each event
  std::vector<std::vector<Link>> signals_;  // for each task
  std::vector<std::int64_t> exchanges_;
  Tables tables_;
};

}  // namespace

int record_words(const Program& program) {
  int operands = 0;
  for (const Body& body : program.bodies) operands = std::max(operands, count_of(body.operands));
  return kOperandWords + operands;
}

int record_rows(const Program& program) { return static_cast<int>(ceil_div(record_words(program), kLanes)); }

std::int64_t exchange_bytes(const Body& body) {
  return std::visit(
      [](const auto& op) -> std::int64_t {
        if constexpr (requires { op.exchange_bytes(); }) return round_up(op.exchange_bytes(), kOffsetUnit);
        return 0;
      },
      body.anchor);
}

std::vector<std::int64_t> exchange_offsets(const Program& program) {
  std::vector<std::int64_t> offsets{0};
  for (const Stage& stage : program.stages)
    offsets.push_back(offsets.back() + exchange_bytes(program.bodies[stage.body]));
  return offsets;
}

Tables make_tables(const Plan& plan) { return TableMaker(plan).run(); }

}  // namespace onekernel::cuda
