#include "cuda/cuda_backend.h"

#include <array>
#include <atomic>
#include <limits>
#include <map>

#include "base/check.h"
#include "base/convert.h"
#include "base/util.h"
#include "cuda/driver.h"
#include "cuda/nvrtc.h"
#include "cuda/prefill.h"
#include "cuda/source.h"
#include "cuda/stall.h"
#include "cuda/tables.h"

namespace onekernel::cuda {
namespace {

constexpr int kPlainReads = 9;

class CudaBackend final : public Backend {
 public:
  // `context` must be current.
  CudaBackend(const Context& context, std::shared_ptr<const Plan> plan, const Kernel& kernel,
              const Options& options)
      : Backend(*plan, options.capacity, kernel.wide_cubin.empty() ? 0 : plan->wide.rows,
                kernel.batch_cubin ? most_rows(*plan, options.capacity) : kMaxWidth),
        context_(context),
        plan_(std::move(plan)),
        options_(options),
        map_(*plan_, most_rows(*plan_, options.capacity)),
        stream_(context_),
        mail_memory_(context_, mail_bytes(*plan_, options.capacity)),
        stuck_tasks_(context_, plan_->target.workers * static_cast<std::int64_t>(sizeof(int))),
        batch_cubin_(kernel.batch_cubin) {
    place_mail(mail_memory_.data<void>());
    std::int64_t tasks = 0;
    for (int model = 0; model < plan_->models(); ++model) tasks += count_of(plan_->model(model).tasks);
    trace_ = allocate<device::TraceRecord>(tasks);
    const int rows = most_rows(*plan_, options.capacity);
    const int kinds = device::logit_kinds(plan_->trees && plan_->trees->is_multi_step);
    const std::int64_t parts = std::int64_t{kinds} * rows * device::logit_parts(vocabulary());
    arguments_ = {.memory = allocate<char>(map_.bytes()),
                  .wait_limit_ns = std::chrono::nanoseconds(options.wait_limit).count(),
                  .batch = allocate<Batch>(1),
                  .sequences = allocate<Sequence>(seats()),
                  .pages = allocate<int>(mail().pages_at(seats())),
                  .histories = allocate<History>(std::int64_t{seats()} * vocabulary()),
                  .sampler_logits = allocate<float>(parts * kLogitPart),
                  .logit_summaries = allocate<device::LogitSummary>(parts),
                  .samples = allocate<int>(rows),
                  .mail = mail(),
                  .stuck_tasks = stuck_tasks_.data<int>()};
    if (plan_->trees) add_trees(*plan_->trees);
    add_loop(kMaxWidth, kernel.cubin);
    prefill_ = std::make_unique<Prefill>(context_, stream_, *plan_, map_, arguments_.memory, kernel,
                                         mail().positions, options.wait_limit);
  }
  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;

  // A kernel must not outlive its memory.
  ~CudaBackend() override {
    std::atomic_ref(mail().box->host).store({HostState::kHalt, 0});
    try {
      const auto entered = context_.enter();
      stream_.synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): then no kernel runs
    }
  }

  void load(const Weights& weights, const LoadProgress& progress) {
    for (int model = 0; model < plan_->models(); ++model) {
      const auto sink = [&](std::int64_t offset, std::span<const std::byte> bytes) {
        const auto entered = context_.enter();
        stream_.upload(arguments_.memory + map_.start(model) + offset, bytes);
        stream_.synchronize();
      };
      pack_weights(plan_->model(model), weights.of(model), sink, progress);
    }
  }

  std::vector<float> read(int tensor, Interval rows) override {
    const Tensor& activation = plan_->program.tensors[tensor];
    const Buffer& buffer = plan_->layout.buffers[tensor];
    const bool in_twin = buffer.polled && mail().box->steps % 2 == 0;
    const std::int64_t row_bytes = row_pitch(activation.columns) * size_of(activation.dtype);
    std::vector<std::byte> stored(rows.size() * row_bytes);
    const auto entered = context_.enter();
    stream_.download(stored, arguments_.memory + buffer.offset + (in_twin ? plan_->layout.twin_distance : 0) +
                                 rows.begin * row_bytes);
    std::vector<float> values(rows.size() * activation.columns);
    for (std::int64_t row = 0; row < rows.size(); ++row)
      convert(&stored[row * row_bytes], activation.dtype, &values[row * activation.columns], DType::float32,
              activation.columns);
    return values;
  }

  double plain_read_seconds(std::int64_t bytes) override {
    ensure(bytes > 0 && bytes <= plan_->layout.bytes,
           "a plain read of {} bytes does not fit the plan's memory", bytes);
    const Binary binary =
        compile_cubin(compilation_for("#include \"device/plain_read.cuh\"\n", plan_->target.architecture));
    const auto entered = context_.enter();
    const Function plain_read(context_, binary.cubin, "plain_read");
    std::int64_t vectors = ceil_div(bytes, 16);
    std::array<void*, 3> arguments{&arguments_.memory, &vectors, &arguments_.samples};
    const std::int64_t blocks = ceil_div(vectors, std::int64_t{device::kReadThreads} * device::kReadVectors);
    double best = std::numeric_limits<double>::infinity();
    for (int i = 0; i < kPlainReads; ++i)
      best = std::min(best, stream_.seconds_of([&] {
        stream_.launch(plain_read, blocks, device::kReadThreads, arguments.data());
      }));
    return best;
  }

 private:
  // A kernel that runs the token loop.
  struct Loop {
    Function function;
    device::Arguments arguments;
    int counters;
    std::vector<std::int64_t> exchange_bytes;  // of each model
  };

  template <class T>
  T* allocate(std::int64_t count) {
    return allocations_.emplace_back(context_, count * static_cast<std::int64_t>(sizeof(T))).data<T>();
  }

  template <class T>
  const T* copy_to_device(const std::vector<T>& items) {
    T* copy = allocate<T>(count_of(items));
    stream_.upload(copy, std::as_bytes(std::span(items)));
    stream_.synchronize();
    return copy;
  }

  void add_trees(const TreeRules& rules) {
    arguments_.trees = {.rules = rules,
                        .round = allocate<Round>(1),
                        .tokens = allocate<int>(std::int64_t{seats()} * mail().positions),
                        .branches = allocate<Branches>(1),
                        .offers = allocate<Offer>(std::int64_t{kBatchWidth} * kMaxBranches),
                        .spare_page = static_cast<int>(plan_->layout.pages)};
    stream_.fill(arguments_.trees.branches, 0, sizeof(Branches));
    for (int model = 1; model < plan_->models(); ++model) {
      const Plan& draft = plan_->model(model);
      if (draft.program.carried >= 0)
        arguments_.trees.carried =
            arguments_.memory + map_.offset_of(model, kMaxWidth, draft.program.carried);
      if (draft.token_ids.empty()) continue;
      std::vector<int> columns(vocabulary(), -1);
      for (int column = 0; column < count_of(draft.token_ids); ++column)
        columns[draft.token_ids[column]] = column;
      arguments_.models[model].token_ids = copy_to_device(draft.token_ids);
      arguments_.models[model].columns = copy_to_device(columns);
    }
  }

  [[nodiscard]] device::Rowset output_of(int model, int rows, const char* name) const {
    const Plan& own = plan_->model(model);
    if (!own.program.outputs.contains(name)) return {};
    const int tensor = own.program.outputs.at(name);
    return {arguments_.memory + map_.offset_of(model, rows, tensor),
            rows == kMaxWidth && own.layout.buffers[tensor].polled ? own.layout.twin_distance : 0,
            static_cast<int>(own.program.tensors[tensor].columns)};
  }

  void add_loop(int rows, const std::string& cubin) {
    const Plan& plan = *plan_;
    const Tables tables = make_tables(plan, map_, rows);
    device::Arguments arguments = arguments_;
    arguments.workers = copy_to_device(tables.workers);
    arguments.tasks = copy_to_device(tables.tasks);
    arguments.loads = copy_to_device(tables.loads);
    arguments.links = copy_to_device(tables.links);
    arguments.counters = allocate<device::Counter>(tables.counters);
    arguments.choices = reinterpret_cast<const int*>(output_of(0, rows, kNextToken).data);
    arguments.trees.caches = copy_to_device(tables.caches);
    arguments.trees.cache_count = count_of(tables.caches);
    const bool is_batch = rows == kBatchWidth;
    std::vector<std::int64_t> exchanges;
    for (int model = 0; model < plan.models(); ++model) {
      const Plan& own = plan.model(model);
      arguments.models[model].twin_distance = own.layout.twin_distance;
      arguments.models[model].logits = output_of(model, rows, kLogits);
      arguments.models[model].features = output_of(model, rows, kFeatures);
      exchanges.push_back(is_batch ? own.batch.staged_offset : exchange_offsets(own.program).back());
    }
    const int shared_bytes = is_batch ? plan.batch.shared_bytes()
                                      : kControlBytes + plan.scratch_bytes + plan.ring_slots * kSlotBytes;
    loops_.emplace(rows, Loop{Function(context_, cubin, kKernelName, shared_bytes), arguments,
                              tables.counters, exchanges});
  }

  // Every launch starts from reset hand-offs, so nothing that an aborted one left can matter.
  void start_loop(int rows, bool traced) override {
    const auto entered = context_.enter();
    if (!loops_.contains(rows)) add_loop(rows, batch_cubin_());
    Loop& loop = loops_.at(rows);
    if (std::exchange(must_reset_, false)) {
      stream_.fill(arguments_.batch, 0, sizeof(Batch));
      if (plan_->trees) stream_.fill(arguments_.trees.round, 0, sizeof(Round));
    }
    stream_.fill(loop.arguments.counters, 0,
                 loop.counters * static_cast<std::int64_t>(sizeof(device::Counter)));
    for (int model = 0; model < plan_->models(); ++model) {
      const Layout& layout = plan_->model(model).layout;
      if (marked_for_ != rows)
        stream_.fill(arguments_.memory + map_.workspace(model), 0xFF, loop.exchange_bytes[model]);
      if (rows == kMaxWidth)
        stream_.fill(arguments_.memory + map_.start(model) + layout.polled_offset, 0xFF,
                     2 * layout.twin_distance);
    }
    marked_for_ = rows;
    std::fill_n(arguments_.stuck_tasks, plan_->target.workers, device::kBetweenSteps);
    loop.arguments.trace = traced ? trace_ : nullptr;
    void* argument = &loop.arguments;
    stream_.launch_cooperative(loop.function, plan_->target.workers, device::kBlockThreads, &argument);
  }

  void start_chunk(int first_position, std::span<const int> ids, std::span<const int> pages) override {
    const auto entered = context_.enter();
    marked_for_ = 0;
    prefill_->start(first_position, ids, pages, sequence_of_chunk().given);
  }

  int add_draft_chunks(Interval positions, std::span<const int> tokens, std::span<const int> pages) override {
    const auto entered = context_.enter();
    return prefill_->add_drafts(positions, tokens, pages);
  }

  bool follow_loop() override {
    const auto entered = context_.enter();
    if (!stream_.idle()) return true;
    if (prefill_->take_failure())
      fail<DeviceError>("the wide kernel gave up after waiting for {} ms", options_.wait_limit.count());
    if (mail().box->failed != 0)
      fail<DeviceError>("the kernel gave up after {} ms: {}", options_.wait_limit.count(),
                        describe_stall(*plan_, {arguments_.stuck_tasks, plan_->workers.size()}));
    return false;
  }

  void reset_loop() override {
    must_reset_ = true;
    marked_for_ = 0;
  }

  std::vector<TaskTimes> read_trace() override {
    const auto entered = context_.enter();
    std::vector<device::TraceRecord> records(plan_->tasks.size());
    stream_.download(std::as_writable_bytes(std::span(records)), trace_);
    std::vector<TaskTimes> times;
    times.reserve(records.size());
    for (const device::TraceRecord& record : records)
      times.push_back({record.started, record.inputs_ready, record.finished});
    return times;
  }

  Context context_;
  std::shared_ptr<const Plan> plan_;
  Options options_;
  MemoryMap map_;
  Stream stream_;
  MappedMemory mail_memory_;
  MappedMemory stuck_tasks_;
  std::function<std::string()> batch_cubin_;
  std::map<int, Loop> loops_;  // by their rows
  bool must_reset_ = true;
  int marked_for_ = 0;  // the rows of the loop whose exchange the workspace holds
  std::unique_ptr<Prefill> prefill_;
  std::vector<DeviceMemory> allocations_;
  device::TraceRecord* trace_ = nullptr;
  device::Arguments arguments_{};  // those that the loops share
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<const Plan> plan, const Kernel& kernel,
                                      const Weights& weights, const Options& options,
                                      const LoadProgress& progress) {
  const Target gpu = find_gpu().target;
  const Target& target = plan->target;
  require(target.architecture == gpu.architecture && target.workers <= gpu.workers &&
              target.shared_bytes <= gpu.shared_bytes,
          "the plan is for {} with {} SMs of {} bytes, and the GPU is {} with {} of {}", target.architecture,
          target.workers, target.shared_bytes, gpu.architecture, gpu.workers, gpu.shared_bytes);
  const Context context;
  check_memory(*plan, options.capacity);
  const auto entered = context.enter();
  auto backend = std::make_unique<CudaBackend>(context, std::move(plan), kernel, options);
  backend->load(weights, progress);
  return backend;
}

}  // namespace onekernel::cuda
