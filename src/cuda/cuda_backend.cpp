#include "cuda/cuda_backend.h"

#include <array>
#include <atomic>
#include <limits>

#include "base/check.h"
#include "base/convert.h"
#include "base/util.h"
#include "cuda/driver.h"
#include "cuda/nvrtc.h"
#include "cuda/source.h"
#include "cuda/stall.h"
#include "cuda/tables.h"
#include "cuda/wide_launcher.h"

namespace onekernel::cuda {
namespace {

constexpr int kPlainReads = 9;

class CudaBackend final : public Backend {
 public:
  // `context` must be current.
  CudaBackend(const Context& context, std::shared_ptr<const Plan> plan, const Kernel& kernel,
              const Options& options)
      : Backend(*plan, options.capacity, kernel.wide_cubin.empty() ? 0 : plan->wide.rows),
        context_(context),
        plan_(std::move(plan)),
        options_(options),
        stream_(context_),
        function_(context_, kernel.cubin, kKernelName,
                  kControlBytes + plan_->scratch_bytes + plan_->ring_slots * kSlotBytes),
        mail_memory_(context_, mail_bytes(*plan_, options.capacity)),
        stuck_tasks_(context_, plan_->target.workers * static_cast<std::int64_t>(sizeof(int))),
        exchange_bytes_(exchange_offsets(plan_->program).back()) {
    place_mail(mail_memory_.data<void>());
    const Tables tables = make_tables(*plan_);
    counters_ = tables.counters;
    trace_ = allocate<device::TraceRecord>(count_of(plan_->tasks));
    const std::int64_t parts = std::int64_t{2} * kMaxWidth * device::logit_parts(vocabulary());
    arguments_ = {.memory = allocate<char>(plan_->layout.bytes),
                  .twin_distance = plan_->layout.twin_distance,
                  .exchange = allocate<char>(std::max(exchange_bytes_, plan_->wide.bytes)),
                  .workers = copy_to_device(tables.workers),
                  .tasks = copy_to_device(tables.tasks),
                  .loads = copy_to_device(tables.loads),
                  .links = copy_to_device(tables.links),
                  .counters = allocate<device::Counter>(counters_),
                  .wait_limit_ns = std::chrono::nanoseconds(options.wait_limit).count(),
                  .batch = allocate<Batch>(1),
                  .sequences = allocate<Sequence>(seats()),
                  .pages = allocate<int>(mail().pages_at(seats())),
                  .histories = allocate<History>(std::int64_t{seats()} * vocabulary()),
                  .sampler_logits = allocate<float>(parts * device::kLogitPart),
                  .logit_summaries = allocate<device::LogitSummary>(parts),
                  .samples = allocate<int>(kMaxWidth),
                  .mail = mail(),
                  .stuck_tasks = stuck_tasks_.data<int>()};
    // The two kernels never run at once, so they share this memory.
    if (!kernel.wide_cubin.empty())
      wide_ = std::make_unique<WideLauncher>(context_, stream_, *plan_, kernel.wide_cubin, arguments_.memory,
                                             arguments_.exchange, mail().positions, options.wait_limit);
    if (vocabulary() > 0) {
      const auto address = [&](const char* output) {
        return arguments_.memory + plan_->layout.buffers[plan_->program.outputs.at(output)].offset;
      };
      arguments_.logits = address(kLogits);
      arguments_.choices = reinterpret_cast<const int*>(address(kNextToken));
    }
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

  void load(const WeightSource& weights, const LoadProgress& progress) {
    const auto sink = [&](std::int64_t offset, std::span<const std::byte> bytes) {
      const auto entered = context_.enter();
      stream_.upload(arguments_.memory + offset, bytes);
      stream_.synchronize();
    };
    pack_weights(*plan_, weights, sink, progress);
  }

  std::vector<float> read(int tensor, Interval rows) override {
    const Tensor& activation = plan_->program.tensors[tensor];
    const Buffer& buffer = plan_->layout.buffers[tensor];
    const bool in_twin = buffer.polled && mail().box->steps % 2 == 0;
    const std::int64_t row_bytes = row_pitch(activation.columns) * size_of(activation.dtype);
    std::vector<std::byte> stored(rows.size() * row_bytes);
    const auto entered = context_.enter();
    stream_.download(stored, arguments_.memory + buffer.offset + (in_twin ? arguments_.twin_distance : 0) +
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

  // Every launch starts from reset hand-offs, so nothing that an aborted one left can matter.
  void start_loop(bool traced) override {
    const auto entered = context_.enter();
    if (std::exchange(must_reset_, false)) stream_.fill(arguments_.batch, 0, sizeof(Batch));
    if (std::exchange(must_mark_, false)) stream_.fill(arguments_.exchange, 0xFF, exchange_bytes_);
    stream_.fill(arguments_.counters, 0, counters_ * static_cast<std::int64_t>(sizeof(device::Counter)));
    stream_.fill(arguments_.memory + plan_->layout.polled_offset, 0xFF, 2 * plan_->layout.twin_distance);
    std::fill_n(arguments_.stuck_tasks, plan_->target.workers, device::kBetweenSteps);
    arguments_.trace = traced ? trace_ : nullptr;
    void* argument = &arguments_;
    stream_.launch_cooperative(function_, plan_->target.workers, device::kBlockThreads, &argument);
  }

  void start_chunk(int first_position, std::span<const int> ids, std::span<const int> pages) override {
    const auto entered = context_.enter();
    must_mark_ = true;
    wide_->launch(first_position, ids, pages);
  }

  bool follow_loop() override {
    const auto entered = context_.enter();
    if (!stream_.idle()) return true;
    if (wide_ && wide_->take_failure())
      fail<DeviceError>("the wide kernel gave up after waiting for {} ms", options_.wait_limit.count());
    if (mail().box->failed != 0)
      fail<DeviceError>("the kernel gave up after {} ms: {}", options_.wait_limit.count(),
                        describe_stall(*plan_, {arguments_.stuck_tasks, plan_->workers.size()}));
    return false;
  }

  void reset_loop() override { must_reset_ = must_mark_ = true; }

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
  Stream stream_;
  Function function_;
  MappedMemory mail_memory_;
  MappedMemory stuck_tasks_;
  std::int64_t exchange_bytes_;
  bool must_reset_ = true;
  bool must_mark_ = true;
  std::unique_ptr<WideLauncher> wide_;
  std::vector<DeviceMemory> allocations_;
  device::TraceRecord* trace_ = nullptr;
  int counters_ = 0;
  device::Arguments arguments_{};
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<const Plan> plan, const Kernel& kernel,
                                      const WeightSource& weights, const Options& options,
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
