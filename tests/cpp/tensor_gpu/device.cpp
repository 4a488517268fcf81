#include "tensor_gpu/device.h"

#include "base/check.h"
#include "base/util.h"
#include "emulator/kernels.h"

namespace onekernel::testing {
namespace {

constexpr std::byte kPoison{0xFF};

}  // namespace

tensor::GpuDevice& test_device() {
  load_test_driver();
  static auto& device = *new tensor::GpuDevice(0);
  return device;
}

Case make_case(tensor::Graph graph, int workers, const tensor::Tuning& tuning,
               const tensor::GpuSettings& settings, int shared_bytes) {
  tensor::Plan plan =
      compile(graph, {"sm_90", std::min(workers, test_device().target().workers), shared_bytes}, tuning);
  return {std::move(graph), std::move(plan), settings};
}

void compile_ahead(const std::vector<Case>& cases) {
  std::vector<std::string> sources;
  sources.reserve(cases.size());
  for (const Case& of : cases) sources.push_back(write_kernel(of.plan, of.settings).source);
  compile_kernels(KernelKind::tensor, sources);
}

std::unique_ptr<tensor::GpuCall> make_call(const Case& of) {
  return std::make_unique<tensor::GpuCall>(
      test_device(), of.plan, of.settings,
      [](const std::string& source) { return kernel_image(KernelKind::tensor, source); });
}

Placed::Placed(const Memory& memory, std::int64_t workspace_bytes, bool aligned)
    : entered_(context_.enter()), workspace_bytes_(workspace_bytes), workspace_(context_, workspace_bytes) {
  for (const std::vector<std::byte>& argument : memory.arguments) {
    const auto bytes = static_cast<std::int64_t>(argument.size());
    const std::int64_t capacity = round_up(bytes + 1, 256);
    arguments_.push_back(
        {{context_, capacity}, capacity, capacity - round_up(bytes, aligned ? 16 : 1), bytes});
  }
  write(memory);
}

void Placed::write(const Memory& memory) const {
  const cuda::Stream stream(context_);
  stream.fill(workspace_.data(), static_cast<std::uint8_t>(kPoison), workspace_bytes_);
  for (int i = 0; i < count_of(arguments_); ++i) {
    stream.fill(arguments_[i].memory.data(), static_cast<std::uint8_t>(kPoison), arguments_[i].capacity);
    stream.upload(arguments_[i].memory.data() + arguments_[i].offset, memory.arguments[i]);
  }
  stream.synchronize();
}

Memory Placed::read() const {
  context_.synchronize();
  const cuda::Stream stream(context_);
  Memory memory;
  for (const Argument& argument : arguments_) {
    std::vector<std::byte> all(argument.capacity);
    stream.download(all, argument.memory.data());
    const auto first = all.begin() + argument.offset;
    memory.arguments.emplace_back(first, first + argument.bytes);
    std::fill_n(first, argument.bytes, kPoison);
    if (std::ranges::count(all, kPoison) != argument.capacity)
      throw std::runtime_error("the kernel wrote outside of an argument");
  }
  return memory;
}

void Placed::launch(tensor::GpuCall& call, void* stream, tensor::device::TaskTimes* trace) const {
  std::vector<void*> addresses;
  addresses.reserve(arguments_.size());
  for (const Argument& argument : arguments_) addresses.push_back(argument.memory.data() + argument.offset);
  call.launch(addresses, workspace_.data(), stream, trace);
}

::testing::AssertionResult matches_oracle(const Case& of, std::uint64_t seed) {
  const std::unique_ptr<tensor::GpuCall> call = make_call(of);
  for (const bool aligned : {true, false}) {
    const Memory memory = random_memory(of.graph, 2 * seed + (aligned ? 0 : 1));
    const Placed placed(memory, call->workspace_bytes(), aligned);
    placed.launch(*call);
    ::testing::AssertionResult result = same_elements(of.graph, placed.read(), after_call(of.graph, memory));
    call->check();
    if (!result) return result << to_string(of.plan.program) << "seed " << seed << ", aligned " << aligned;
  }
  return ::testing::AssertionSuccess();
}

Value dense_input(tensor::Graph& graph, tensor::Element element, const Dims& dims) {
  return graph.input({element, dims}, tensor::dense_strides(dims));
}

void dense_output(tensor::Graph& graph, Value x) {
  graph.output(x, tensor::dense_strides(graph[x].type.dims));
}

}  // namespace onekernel::testing
