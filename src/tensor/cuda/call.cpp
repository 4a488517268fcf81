#include "tensor/cuda/call.h"

#include <atomic>
#include <cstring>

#include "base/check.h"
#include "base/util.h"
#include "cuda/cuda_backend.h"
#include "tensor/plan/arguments.h"

namespace onekernel::tensor {
namespace {

constexpr std::int64_t kMostCounterSets = 32;
// A plan with more counters than this takes so long that resetting them does not show.
constexpr std::int64_t kCounterRoom = 256 << 10;
// Retired memory is freed in batches, since that waits for the GPU.
constexpr std::size_t kMostRetired = 64;
constexpr std::int64_t kMostRetiredBytes = 64 << 20;

// Appends a table, and returns where it starts.
template <class T>
std::size_t append(std::vector<std::byte>& tables, const std::vector<T>& items) {
  const std::size_t start = tables.size();
  const std::span<const std::byte> bytes = std::as_bytes(std::span(items));
  tables.insert(tables.end(), bytes.begin(), bytes.end());
  tables.resize(round_up(static_cast<std::int64_t>(tables.size()), kWorkspaceAlignment));
  return start;
}

void add_to_word(std::byte* at, const char* address) {
  device::Word word = 0;
  std::memcpy(&word, at, sizeof(word));
  word += reinterpret_cast<device::Word>(address);
  std::memcpy(at, &word, sizeof(word));
}

}  // namespace

GpuDevice::GpuDevice(int index) : target_(cuda::gpu_at(index).target), context_(index) {}

cuda::Function GpuDevice::load(const std::string& source, const Compile& compile) {
  std::unique_lock lock(mutex_);
  if (const auto found = functions_.find(source); found != functions_.end()) return found->second;
  lock.unlock();
  const cuda::Function function(context_, compile(source), kKernelName, target_.shared_bytes);
  lock.lock();
  return functions_.emplace(source, function).first->second;
}

void GpuDevice::retire(Memory memory, bool captured) {
  const std::scoped_lock lock(mutex_);
  (captured ? captured_ : retired_).push_back(std::move(memory));
}

void GpuDevice::free_retired() {
  std::vector<Memory> doomed;
  {
    const std::scoped_lock lock(mutex_);
    std::int64_t bytes = 0;
    for (const Memory& memory : retired_) bytes += memory.bytes;
    if (retired_.size() < kMostRetired && bytes < kMostRetiredBytes) return;
    doomed.swap(retired_);
  }
  context_.synchronize();
}

GpuCall::GpuCall(GpuDevice& device, Plan plan, const GpuSettings& settings, const GpuDevice::Compile& compile)
    : device_(device), plan_(std::move(plan)) {
  const Target& gpu = device.target();
  require(count_of(plan_.workers) <= gpu.workers && plan_.target.shared_bytes <= gpu.shared_bytes,
          "the plan is for {} SMs of {} bytes, and the GPU has {} of {}", plan_.workers.size(),
          plan_.target.shared_bytes, gpu.workers, gpu.shared_bytes);
  if (plan_.tasks.empty()) return;
  const Kernel kernel = write_kernel(plan_, settings);
  plan_.workspace_bytes = round_up(plan_.workspace_bytes, kWorkspaceAlignment);
  counter_bytes_ = kernel.counters * static_cast<std::int64_t>(sizeof(device::Counter));
  counter_sets_ = std::clamp<std::int64_t>(kCounterRoom / counter_bytes_, 1, kMostCounterSets);
  std::vector<std::byte> tables;
  const std::size_t workers = append(tables, kernel.workers);
  const std::size_t records = append(tables, kernel.records);
  const std::size_t spans = append(tables, kernel.spans);
  const std::size_t counters = append(tables, std::vector<std::byte>(counter_sets_ * counter_bytes_));
  const auto bytes = static_cast<std::int64_t>(tables.size());

  const cuda::Context& context = device.context_;
  const auto entered = context.enter();
  const auto allowed = cuda::allow_during_capture();
  function_ = device.load(kernel.source, compile).with_shared_bytes(kernel.shared_bytes());
  memory_ = {{context, bytes}, {context, sizeof(device::Mailbox)}, bytes};
  char* memory = memory_->tables.data();
  for (const std::size_t at : kernel.addresses) add_to_word(&tables[records + at], memory + records);
  const cuda::Stream stream(context);
  stream.upload(memory, tables);
  stream.synchronize();
  launch_ = {.workers = reinterpret_cast<const device::WorkerRecord*>(memory + workers),
             .records = memory + records,
             .spans = reinterpret_cast<const device::Span*>(memory + spans),
             .counters = reinterpret_cast<device::Counter*>(memory + counters),
             .mailbox = memory_->mailbox.data<device::Mailbox>(),
             .records_at = kernel.records_at,
             .record_bytes = kernel.record_bytes,
             .wait_polls = settings.wait_polls,
             .prefetch_bytes = settings.prefetch_bytes,
             .prefetch_bytes_per_cycle = settings.prefetch_bytes_per_cycle};
  *launch_.mailbox = {};
}

GpuCall::~GpuCall() {
  if (memory_) device_.retire(std::move(*memory_), captured_);
}

// Launches with the same workspace cannot overlap, so they can share a set of counters, which is then never
// reset. Once the sets are all taken, the counters lie in the workspace and cost the stream a reset.
device::Counter* GpuCall::counters_for(void* workspace, const cuda::Stream& stream) {
  const auto set = static_cast<std::size_t>(std::ranges::find(workspaces_, workspace) - workspaces_.begin());
  if (set < counter_sets_) {
    if (set == workspaces_.size()) workspaces_.push_back(workspace);
    return reinterpret_cast<device::Counter*>(reinterpret_cast<char*>(launch_.counters) +
                                              set * counter_bytes_);
  }
  char* counters = static_cast<char*>(workspace) + plan_.workspace_bytes;
  stream.fill(counters, 0, counter_bytes_);
  return reinterpret_cast<device::Counter*>(counters);
}

void GpuCall::launch(std::span<void* const> arguments, void* workspace, void* stream_handle,
                     device::TaskTimes* trace) {
  check();
  check_arguments(plan_.program, arguments);
  if (!function_) return;
  const cuda::Function& function = *function_;
  require(workspace != nullptr && reinterpret_cast<std::uintptr_t>(workspace) % kWorkspaceAlignment == 0,
          "the workspace must start at a multiple of {} bytes", kWorkspaceAlignment);

  const auto entered = device_.context_.enter();
  const cuda::Stream stream = cuda::Stream::borrowed(stream_handle);
  const bool capturing = stream.is_capturing();
  const std::scoped_lock lock(mutex_);
  captured_ = captured_ || capturing;
  if (!capturing && !std::exchange(launched_, true)) device_.free_retired();
  device::Launch launch = launch_;
  launch.counters = counters_for(workspace, stream);
  launch.trace = trace;
  bases_.assign(1, workspace);
  bases_.insert(bases_.end(), arguments.begin(), arguments.end());
  std::array<void*, 2> parameters{&launch, bases_.data()};
  stream.launch_cooperative(function, count_of(plan_.workers), device::kBlockThreads, parameters.data());
}

void GpuCall::check() const {
  if (launch_.mailbox == nullptr) return;
  const std::atomic_ref stuck_task(launch_.mailbox->stuck_task);
  const std::atomic_ref failed_stage(launch_.mailbox->failed_stage);
  if (stuck_task.load() == 0 && failed_stage.load() == 0) return;
  const int stage = failed_stage.exchange(0);
  // A worker that has given up reads garbage, so that comes first.
  if (const int task = stuck_task.exchange(0); task != 0)
    fail<DeviceError>("an earlier call on the GPU gave up: {} waited too long",
                      describe_task(plan_, task - 1));
  if (stage != 0) fail<InputError>("in an earlier call on the GPU, {}", describe_fault(plan_, stage - 1));
}

}  // namespace onekernel::tensor
