#include "cuda/cuda_backend.h"

#include <atomic>

#include "base/check.h"
#include "base/convert.h"
#include "cuda/local_ranks.h"
#include "cuda/nvrtc.h"

namespace onekernel::cuda {
namespace {

MappedMemory map_memory(const Context& context, std::int64_t bytes) {
  const auto entered = context.enter();
  return {context, bytes};
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::shared_ptr<const Plan> plan, const Kernel& kernel, const Weights& weights,
              const Options& options, const LoadProgress& progress)
      : Backend(*plan, options.capacity, kernel.wide_cubin.empty() ? 0 : plan->wide.rows,
                kernel.batch_cubin ? most_rows(*plan, options.capacity) : kMaxWidth),
        plan_(std::move(plan)),
        where_(options.ranks),
        mail_memory_(map_memory(Context(where_.gpu_of(0)), mail_bytes(*plan_, options.capacity))),
        ranks_(*plan_, kernel, options, place_mail(mail_memory_.data<void>()), weights, progress) {}
  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;

  ~CudaBackend() override {
    std::atomic_ref(mail().box->host).store({HostState::kHalt, 0});
    if (where_.group) where_.group->send("");
  }

  std::vector<float> read(int tensor, Interval rows) override {
    const Tensor& activation = plan_->program.tensors[tensor];
    const Buffer& buffer = plan_->layout.buffers[tensor];
    const bool in_twin = buffer.polled && mail().box->steps % 2 == 0;
    const std::int64_t row_bytes = row_pitch(activation.columns) * size_of(activation.dtype);
    std::vector<std::byte> stored(rows.size() * row_bytes);
    ranks_.first().download(
        stored, buffer.offset + (in_twin ? plan_->layout.twin_distance : 0) + rows.begin * row_bytes);
    std::vector<float> values(rows.size() * activation.columns);
    for (std::int64_t row = 0; row < rows.size(); ++row)
      convert(&stored[row * row_bytes], activation.dtype, &values[row * activation.columns], DType::float32,
              activation.columns);
    return values;
  }

  // Ranks on one GPU would take turns at its memory.
  double plain_read_seconds(std::int64_t bytes) override {
    ensure(bytes > 0 && bytes <= plan_->layout.bytes,
           "a plain read of {} bytes does not fit the plan's memory", bytes);
    const Binary binary =
        compile_cubin(compilation_for("#include \"device/plain_read.cuh\"\n", plan_->target.runs_on()));
    return ranks_.first().plain_read_seconds(binary.cubin, bytes) *
           (where_.gpus.empty() ? plan_->target.ranks : 1);
  }

 private:
  void start(Order order) {
    // What another process's kernel may still write cannot be waited for.
    if (where_.group && has_failed_)
      fail<DeviceError>("a rank has failed, so all of their processes must be started again");
    if (where_.group) where_.group->send(to_message(order));
    ranks_.start(std::move(order));
  }

  void start_loop(int rows, bool traced) override {
    start({.rows = rows, .empties = std::exchange(must_empty_, false), .is_traced = traced});
  }

  void start_chunk(int first_position, std::span<const int> ids, std::span<const int> pages) override {
    start({.first_position = first_position,
           .given = sequence_of_chunk().given,
           .ids = {ids.begin(), ids.end()},
           .pages = {pages.begin(), pages.end()}});
  }

  int add_draft_chunks(Interval positions, std::span<const int> tokens, std::span<const int> pages) override {
    return ranks_.first().add_draft_chunks(positions, tokens, pages);
  }

  bool follow_loop() override { return !ranks_.are_idle(); }

  // The other processes then end with an error, so that whoever started them notices.
  void reset_loop() override {
    if (where_.group && !has_failed_) where_.group->send(to_message({.rows = Order::kHasFailed}));
    must_empty_ = has_failed_ = true;
  }

  std::vector<TaskTimes> read_trace() override { return ranks_.first().read_trace(); }

  std::shared_ptr<const Plan> plan_;
  Ranks where_;
  MappedMemory mail_memory_;
  LocalRanks ranks_;
  bool must_empty_ = true;
  bool has_failed_ = false;
};

void check_fit(const Plan& plan, const Options& options) {
  const Target gpu = find_gpu().target;
  const Target& target = plan.target;
  const int workers = target.workers * (options.ranks.gpus.empty() ? target.ranks : 1);
  require(
      target.runs_on() == gpu.runs_on() && workers <= gpu.workers && target.shared_bytes <= gpu.shared_bytes,
      "the plan is for {} with {} SMs of {} bytes, and the GPU is {} with {} of {}", target.architecture,
      workers, target.shared_bytes, gpu.architecture, gpu.workers, gpu.shared_bytes);
  if (options.kept == nullptr || options.kept->empty())
    check_memory(plan, options.capacity, free_bytes(options.ranks, target.ranks));
}

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<const Plan> plan, const Kernel& kernel,
                                      const Weights& weights, const Options& options,
                                      const LoadProgress& progress) {
  // Else the driver would make a new one for each step of this.
  const Context context(options.ranks.gpu_of(0));
  check_fit(*plan, options);
  return std::make_unique<CudaBackend>(std::move(plan), kernel, weights, options, progress);
}

void follow(const Plan& plan, const Kernel& kernel, const Weights& weights, const Options& options,
            const LoadProgress& progress) {
  RankGroup& group = *options.ranks.group;
  const Context context(options.ranks.gpu_of(group.rank()));
  check_fit(plan, options);
  LocalRanks ranks(plan, kernel, options, mail_for(plan, options.capacity), weights, progress);
  for (;;) {
    const std::string message = group.receive();
    ranks.synchronize();
    if (!ranks.are_idle() || message.empty()) return;
    Order order = order_in(message);
    if (order.rows == Order::kHasFailed) fail<DeviceError>("rank 0 has failed");
    ranks.start(std::move(order));
  }
}

}  // namespace onekernel::cuda
