#include "cuda/rank.h"

#include <array>
#include <limits>

#include "base/check.h"
#include "base/util.h"
#include "cuda/source.h"
#include "cuda/stall.h"
#include "cuda/tables.h"
#include "runtime/rank_weights.h"

namespace onekernel::cuda {
namespace {

constexpr int kPlainReads = 9;

template <class T>
constexpr std::int64_t bytes_of(std::int64_t count = 1) {
  return count * static_cast<std::int64_t>(sizeof(T));
}

Stream stream_in(const Context& context, bool has_partners) {
  const auto entered = context.enter();
  return Stream(context, has_partners);
}

}  // namespace

Rank::Rank(int number, const Context& context, const Plan& plan, const Kernel& kernel, const Options& options,
           const Mail& mail)
    : context_(context),
      plan_(plan),
      wait_limit_(options.wait_limit),
      map_(plan, most_rows(plan, options.capacity)),
      batch_cubin_(kernel.batch_cubin),
      stream_(stream_in(context, plan.target.ranks > 1 && options.ranks.gpus.empty())) {
  const auto entered = context_.enter();
  std::int64_t tasks = 0;
  for (int model = 0; model < plan.models(); ++model) tasks += count_of(plan.model(model).tasks);
  trace_ = allocate<device::TraceRecord>(tasks);
  const int seats = options.capacity.seats;
  const int vocabulary = number == 0 ? vocabulary_of(plan) : 0;
  const int rows = most_rows(plan, options.capacity);
  const int kinds = device::logit_kinds(plan.trees && plan.trees->is_multi_step);
  const std::int64_t parts = std::int64_t{kinds} * rows * device::logit_parts(vocabulary);
  arguments_ = {.wait_limit_ns = std::chrono::nanoseconds(wait_limit_).count(),
                .batch = allocate<Batch>(1),
                .histories = allocate<History>(std::int64_t{seats} * vocabulary),
                .sampler_logits = allocate<float>(parts * kLogitPart),
                .logit_summaries = allocate<device::LogitSummary>(parts),
                .samples = allocate<int>(rows),
                .mail = mail,
                .stuck_tasks = mapped_.emplace_back(context_, bytes_of<int>(plan.target.workers)).data<int>(),
                .ranks = {.own = number, .delay_ns = static_cast<unsigned>(options.link_delay.count())}};
  if (number > 0)
    arguments_.mail.box = new (mapped_.emplace_back(context_, bytes_of<Mailbox>()).data<void>()) Mailbox{};
  if (plan.trees) add_trees(*plan.trees, seats);
  allocate_memory(seats, options.kept);
  add_loop(kMaxWidth, kernel.cubin);
  prefill_ = std::make_unique<Prefill>(context_, stream_, plan, map_, arguments_.memory, kernel,
                                       mail.positions, wait_limit_);
}

template <class T>
T* Rank::allocate(std::int64_t count) {
  return allocations_.emplace_back(context_, bytes_of<T>(count)).template data<T>();
}

template <class T>
const T* Rank::copy_to_device(const std::vector<T>& items) {
  T* copy = allocate<T>(count_of(items));
  stream_.upload(copy, std::as_bytes(std::span(items)));
  stream_.synchronize();
  return copy;
}

char* Rank::take_kept(KeptMemory& kept, std::int64_t bytes) {
  kept_ = &kept.take(arguments_.ranks.own, bytes, [&](std::int64_t most) {
    const auto memory = std::make_shared<DeviceMemory>(context_, most);
    return std::shared_ptr<void>(memory, memory->data());
  });
  char* const memory = static_cast<char*>(kept_->data.get());
  stream_.fill(memory + weight_bytes(plan_), 0, bytes - weight_bytes(plan_));
  return memory;
}

// What rank 0 tells the others follows the plan's memory.
void Rank::allocate_memory(int seats, KeptMemory* kept) {
  std::int64_t end = map_.bytes();
  const auto append = [&](std::int64_t bytes) {
    return std::exchange(end, end + round_up(bytes, device::kOffsetUnit));
  };
  const std::int64_t roll = append(bytes_of<unsigned long long>(kMaxRanks));
  const std::int64_t branches = append(bytes_of<Branches>());
  const std::int64_t counters = append(bytes_of<device::Counter>(most_counters(plan_)));
  const std::int64_t sequences = append(bytes_of<Sequence>(seats));
  const std::int64_t pages = append(bytes_of<int>(arguments_.mail.pages_at(seats)));
  char* const memory = arguments_.memory = kept != nullptr ? take_kept(*kept, end) : allocate<char>(end);
  arguments_.ranks.roll = reinterpret_cast<unsigned long long*>(memory + roll);
  arguments_.trees.branches = reinterpret_cast<Branches*>(memory + branches);
  arguments_.counters = reinterpret_cast<device::Counter*>(memory + counters);
  arguments_.sequences = reinterpret_cast<Sequence*>(memory + sequences);
  arguments_.pages = reinterpret_cast<int*>(memory + pages);
  stream_.fill(memory + roll, 0, counters - roll);
  for (int model = 1; model < plan_.models(); ++model)
    if (const int carried = plan_.model(model).program.carried; carried >= 0)
      arguments_.trees.carried = memory + map_.offset_of(model, kMaxWidth, carried);
}

void Rank::add_trees(const TreeRules& rules, int seats) {
  arguments_.trees = {.rules = rules,
                      .round = allocate<Round>(1),
                      .tokens = allocate<int>(std::int64_t{seats} * arguments_.mail.positions),
                      .offers = allocate<Offer>(std::int64_t{kBatchWidth} * kMaxBranches),
                      .spare_page = static_cast<int>(plan_.layout.pages)};
  for (int model = 1; model < plan_.models(); ++model) {
    const Plan& draft = plan_.model(model);
    if (draft.token_ids.empty()) continue;
    std::vector<int> columns(vocabulary_of(plan_), -1);
    for (int column = 0; column < count_of(draft.token_ids); ++column)
      columns[draft.token_ids[column]] = column;
    arguments_.models[model].token_ids = copy_to_device(draft.token_ids);
    arguments_.models[model].columns = copy_to_device(columns);
  }
}

device::Rowset Rank::output_of(int model, int rows, const char* name) const {
  const Plan& own = plan_.model(model);
  if (!own.program.outputs.contains(name)) return {};
  const int tensor = own.program.outputs.at(name);
  return {arguments_.memory + map_.offset_of(model, rows, tensor),
          rows == kMaxWidth && own.layout.buffers[tensor].polled ? own.layout.twin_distance : 0,
          static_cast<int>(own.program.tensors[tensor].columns)};
}

void Rank::add_loop(int rows, const std::string& cubin) {
  const Tables tables = make_tables(plan_, map_, rows);
  device::Arguments arguments = arguments_;
  arguments.workers = copy_to_device(tables.workers);
  arguments.tasks = copy_to_device(tables.tasks);
  arguments.loads = copy_to_device(tables.loads);
  arguments.links = copy_to_device(tables.links);
  arguments.choices = reinterpret_cast<const int*>(output_of(0, rows, kNextToken).data);
  arguments.trees.caches = copy_to_device(tables.caches);
  arguments.trees.cache_count = count_of(tables.caches);
  const bool is_batch = rows == kBatchWidth;
  std::vector<std::int64_t> exchanges;
  for (int model = 0; model < plan_.models(); ++model) {
    const Plan& own = plan_.model(model);
    arguments.models[model].twin_distance = own.layout.twin_distance;
    arguments.models[model].logits = output_of(model, rows, kLogits);
    arguments.models[model].features = output_of(model, rows, kFeatures);
    exchanges.push_back(is_batch ? own.batch.staged_offset : exchange_offsets(own.program).back());
  }
  const int shared_bytes = is_batch ? plan_.batch.shared_bytes() : plan_.shared_bytes();
  loops_.emplace(rows, Loop{Function(context_, cubin, kKernelName, shared_bytes), arguments, tables.counters,
                            exchanges});
}

void Rank::load(const Weights& weights, const LoadProgress& progress) {
  if (kept_ != nullptr && kept_->has_weights) return synchronize();
  for (int model = 0; model < plan_.models(); ++model) {
    const auto sink = [&](std::int64_t offset, std::span<const std::byte> bytes) {
      const auto entered = context_.enter();
      stream_.upload(arguments_.memory + map_.start(model) + offset, bytes);
      stream_.synchronize();
    };
    const Plan& own = plan_.model(model);
    pack_weights(own, RankWeights(weights.of(model), own.shards, arguments_.ranks.own), sink, progress);
  }
  synchronize();
  if (kept_ != nullptr) kept_->has_weights = true;
}

void Rank::connect(std::span<char* const> memories) {
  for (int rank = 0; rank < count_of(memories); ++rank)
    arguments_.ranks.distances[rank] =
        reinterpret_cast<std::intptr_t>(memories[rank]) - reinterpret_cast<std::intptr_t>(memory());
}

// Every launch starts from reset hand-offs, so nothing that an aborted one left can matter.
void Rank::prepare_loop(int rows, bool empties) {
  const auto entered = context_.enter();
  if (!loops_.contains(rows)) add_loop(rows, batch_cubin_());
  const Loop& loop = loops_.at(rows);
  if (empties) {
    marked_for_ = 0;
    stream_.fill(arguments_.batch, 0, sizeof(Batch));
    if (plan_.trees) stream_.fill(arguments_.trees.round, 0, sizeof(Round));
  }
  stream_.fill(arguments_.counters, 0, bytes_of<device::Counter>(loop.counters));
  for (int model = 0; model < plan_.models(); ++model) {
    const Layout& layout = plan_.model(model).layout;
    if (marked_for_ != rows)
      stream_.fill(arguments_.memory + map_.workspace(model), 0xFF, loop.exchange_bytes[model]);
    if (rows == kMaxWidth)
      stream_.fill(arguments_.memory + map_.start(model) + layout.polled_offset, 0xFF,
                   2 * layout.twin_distance);
  }
  marked_for_ = rows;
  std::fill_n(arguments_.stuck_tasks, plan_.target.workers, device::kBetweenSteps);
}

void Rank::start_loop(unsigned launch, int rows, bool traced) {
  const auto entered = context_.enter();
  Loop& loop = loops_.at(rows);
  arguments_.ranks.launch = launch;
  loop.arguments.ranks = arguments_.ranks;
  loop.arguments.trace = traced ? trace_ : nullptr;
  void* argument = &loop.arguments;
  stream_.launch_cooperative(loop.function, plan_.target.workers,
                             plan_.target.has_feeders ? device::kBlockThreads : device::kTaskThreads,
                             &argument);
}

void Rank::start_chunk(unsigned launch, int first_position, std::span<const int> ids,
                       std::span<const int> pages, int given) {
  const auto entered = context_.enter();
  marked_for_ = 0;
  arguments_.ranks.launch = launch;
  prefill_->start(first_position, ids, pages, given, arguments_.ranks);
}

int Rank::add_draft_chunks(Interval positions, std::span<const int> tokens, std::span<const int> pages) {
  const auto entered = context_.enter();
  return prefill_->add_drafts(positions, tokens, pages);
}

bool Rank::idle() const {
  const auto entered = context_.enter();
  return stream_.idle();
}

void Rank::synchronize() const {
  const auto entered = context_.enter();
  stream_.synchronize();
}

std::optional<Rank::Failure> Rank::take_failure() {
  const std::string whose = plan_.target.ranks > 1 ? fmt::format("rank {}'s", arguments_.ranks.own) : "the";
  if (prefill_->take_failure())
    return Failure{fmt::format("{} wide kernel gave up after waiting for {} ms", whose, wait_limit_.count()),
                   0};
  if (std::exchange(arguments_.mail.box->failed, 0) == 0) return std::nullopt;
  const std::span<const int> stuck(arguments_.stuck_tasks, plan_.workers.size());
  return Failure{fmt::format("{} kernel gave up after {} ms: {}", whose, wait_limit_.count(),
                             describe_stall(plan_, stuck)),
                 std::ranges::min(stuck)};
}

void Rank::download(std::span<std::byte> to, std::int64_t offset) const {
  const auto entered = context_.enter();
  stream_.download(to, arguments_.memory + offset);
}

std::vector<TaskTimes> Rank::read_trace() const {
  const auto entered = context_.enter();
  std::vector<device::TraceRecord> records(plan_.tasks.size());
  stream_.download(std::as_writable_bytes(std::span(records)), trace_);
  std::vector<TaskTimes> times;
  times.reserve(records.size());
  for (const device::TraceRecord& record : records)
    times.push_back({record.started, record.inputs_ready, record.finished});
  return times;
}

double Rank::plain_read_seconds(const std::string& cubin, std::int64_t bytes) const {
  const auto entered = context_.enter();
  const Function plain_read(context_, cubin, "plain_read");
  char* from = arguments_.memory;
  std::int64_t vectors = ceil_div(bytes, 16);
  int* sink = arguments_.samples;
  std::array<void*, 3> arguments{&from, &vectors, &sink};
  const std::int64_t blocks = ceil_div(vectors, std::int64_t{device::kReadThreads} * device::kReadVectors);
  double best = std::numeric_limits<double>::infinity();
  for (int i = 0; i < kPlainReads; ++i)
    best = std::min(best, stream_.seconds_of([&] {
      stream_.launch(plain_read, blocks, device::kReadThreads, arguments.data());
    }));
  return best;
}

}  // namespace onekernel::cuda
