#include "cuda/tables.h"

#include <limits>
#include <utility>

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

// Adds one model's.
class TableMaker {
 public:
  TableMaker(const Plan& whole, int model, const MemoryMap& map, int rows, Tables& tables)
      : TableMaker(whole.model(model), model, map, rows, record_rows(whole) * kLanes, tables) {
    for (int earlier = 0; earlier < model; ++earlier) {
      first_body_ += count_of(whole.model(earlier).program.bodies);
      first_task_ += count_of(whole.model(earlier).tasks);
    }
  }

  void run() && {
    for (const Worker& worker : plan_.workers) {
      tables_.workers.push_back({count_of(tables_.tasks) / words_, count_of(worker.tasks),
                                 count_of(tables_.loads), count_of(worker.loads)});
      for (const int task : worker.tasks) add_task(task);
      for (const Load& load : worker.loads) add_load(load);
    }
    // A worker without tasks still fetches its first.
    tables_.tasks.resize(tables_.tasks.size() + words_);
    for (const Stage& stage : plan_.program.stages)
      if (const auto* op = std::get_if<ops::Attention>(&plan_.program.bodies[stage.body].anchor);
          op && model_ == 0)
        tables_.caches.push_back({offset_word(offset_of(stage.cache)), 2 * op->kv_heads,
                                  static_cast<int>(padded_depth(op->head_size) / 8)});
  }

 private:
  TableMaker(const Plan& plan, int model, const MemoryMap& map, int rows, int words, Tables& tables)
      : plan_(plan),
        model_(model),
        map_(map),
        rows_(rows),
        words_(words),
        tables_(tables),
        first_counter_(tables.counters),
        waits_(plan.tasks.size()),
        signals_(plan.tasks.size()),
        first_tasks_(plan.program.stages.size() + 1, count_of(plan.tasks)),
        exchanges_(exchange_offsets(plan.program)) {
    for (int task = count_of(plan.tasks) - 1; task >= 0; --task) first_tasks_[plan.tasks[task].stage] = task;
    rows == kBatchWidth ? link_stages() : link_events();
  }

  [[nodiscard]] std::int64_t offset_of(int tensor) const { return map_.offset_of(model_, rows_, tensor); }

  // A polled event needs nothing here: its consumers wait by reading.
  void link_events() {
    std::vector<Link> links(plan_.events.size());
    for (int event = 0; event < count_of(plan_.events); ++event) {
      if (plan_.events[event].hand_off != HandOff::counted) continue;
      const std::vector<int>& producers = plan_.events[event].producers;
      links[event] = {static_cast<unsigned>(tables_.counters++), static_cast<unsigned>(producers.size())};
      for (const int producer : producers) signals_[producer].push_back(links[event]);
    }
    for (int task = 0; task < count_of(plan_.tasks); ++task)
      for (const int event : plan_.tasks[task].waits)
        if (plan_.events[event].hand_off == HandOff::counted) waits_[task].push_back(links[event]);
  }

  // Each stage has a counter for its end, and after it one for its meeting.
  void link_stages() {
    const auto end_of = [&](int stage) {
      return Link{static_cast<unsigned>(first_counter_ + 2 * stage),
                  static_cast<unsigned>(first_tasks_[stage + 1] - first_tasks_[stage])};
    };
    for (int task = 0; task < count_of(plan_.tasks); ++task) {
      const int stage = plan_.tasks[task].stage;
      if (stage > 0) waits_[task] = {end_of(stage - 1)};
      signals_[task] = {end_of(stage)};
    }
    tables_.counters += 2 * count_of(plan_.program.stages);
  }

  // A matmul finds its input where attention finds its exchange.
  void add_batch_words(int index, unsigned* record) {
    const int stage_index = plan_.tasks[index].stage;
    const Stage& stage = plan_.program.stages[stage_index];
    record[kExchangeWord] = offset_word(map_.workspace(model_));
    record[kMeetingWord] = -1U;
    if (stage.cache >= 0 && !waits_[index].empty()) {
      record[kMeetingWord] = count_of(tables_.links);
      tables_.links.push_back(std::exchange(waits_[index], {}).front());
    }
    if (stage.matrix < 0) return;
    const std::optional<int> operand = plain_input(plan_.program.bodies[stage.body]);
    record[kExchangeWord] = offset_word(operand ? offset_of(stage.operands[*operand])
                                                : map_.workspace(model_) + plan_.batch.staged_offset);
    record[kMemberWord] = index - first_tasks_[stage_index];
    record[kMeetingWord] = first_counter_ + 2 * stage_index + 1;
  }

  void add_task(int index) {
    const Task& task = plan_.tasks[index];
    const Stage& stage = plan_.program.stages[task.stage];
    tables_.tasks.resize(tables_.tasks.size() + words_);
    unsigned* record = &tables_.tasks[tables_.tasks.size() - words_];
    record[kBodyWord] = first_body_ + stage.body;
    record[kTaskWord] = first_task_ + index;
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
    record[kExchangeWord] = offset_word(map_.workspace(model_) + exchanges_[task.stage]);
    if (rows_ == kBatchWidth) add_batch_words(index, record);
    for (int i = 0; i < count_of(stage.operands); ++i)
      record[kOperandWords + i] = offset_word(offset_of(stage.operands[i]));

    record[kLinksWord] = count_of(tables_.links);
    tables_.links.insert(tables_.links.end(), waits_[index].begin(), waits_[index].end());
    record[kWaitsWord] = count_of(waits_[index]);
    tables_.links.insert(tables_.links.end(), signals_[index].begin(), signals_[index].end());
    record[kSignalsWord] = count_of(signals_[index]);
  }

  void add_load(const Load& load) {
    const int matrix = plan_.program.stages[plan_.tasks[load.task].stage].matrix;
    const Tensor& tensor = plan_.program.tensors[matrix];
    require(load.tile_bytes <=
                (plan_.has_formats ? TileShape<true>::kMostBytes : std::numeric_limits<int>::max()),
            "{} has too many columns for the GPU", tensor.name);
    const auto bytes = static_cast<unsigned>(load.tile_bytes);
    // For each of its feeders. The batch kernel's slots have fewer bytes in a smaller format, so all may be
    // in flight.
    const int depth = rows_ != kBatchWidth        ? load.queue_depth
                      : tensor.packing.is_plain() ? plan_.batch.queue_depth
                                                  : plan_.batch.ring_slots / kBatchFeeders;
    const unsigned routing =
        (load.is_routed ? LoadRecord::kRouted : 0) | (load.opens_route ? LoadRecord::kOpensRoute : 0);
    const Span span = span_of(tensor.packing, tensor.dtype);
    tables_.loads.push_back(
        {offset_word(offset_of(matrix) + load.offset), static_cast<unsigned>(load.tiles),
         plan_.has_formats ? TileShape<true>::of(bytes, span, plan_.target.has_feeders).word : bytes,
         static_cast<unsigned>(plan_.scout_slots << 16 | depth) | routing});
  }

  const Plan& plan_;
  int model_;
  const MemoryMap& map_;
  int rows_;
  int words_;  // in a record
  Tables& tables_;
  int first_counter_;
  int first_body_ = 0;
  int first_task_ = 0;
  // For each task.
  std::vector<std::vector<Link>> waits_;
  std::vector<std::vector<Link>> signals_;
  std::vector<int> first_tasks_;  // of each stage, and then their count
  std::vector<std::int64_t> exchanges_;
};

}  // namespace

int record_words(const Program& program) {
  int operands = 0;
  for (const Body& body : program.bodies) operands = std::max(operands, count_of(body.operands));
  return kOperandWords + operands;
}

int record_rows(const Plan& plan) {
  int words = 0;
  for (int model = 0; model < plan.models(); ++model)
    words = std::max(words, record_words(plan.model(model).program));
  return static_cast<int>(ceil_div(words, kLanes));
}

int most_counters(const Plan& plan) {
  int counters = kEventCounters;
  for (int model = 0; model < plan.models(); ++model) {
    const Plan& own = plan.model(model);
    counters += static_cast<int>(std::ranges::count(own.events, HandOff::counted, &Event::hand_off)) +
                2 * count_of(own.program.stages);
  }
  require(plan.target.ranks == 1 || counters < 1 << 16, "the model has too many stages for several GPUs");
  return counters;
}

Tables make_tables(const Plan& plan, const MemoryMap& map, int rows) {
  Tables tables;
  for (int model = 0; model < plan.models(); ++model) TableMaker(plan, model, map, rows, tables).run();
  return tables;
}

}  // namespace onekernel::cuda
