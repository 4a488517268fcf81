// Launching: workspaces, streams, CUDA graphs, failures and limits. Then what NVRTC makes of the source.
#include <gmock/gmock.h>

#include "base/util.h"
#include "cuda/cuda_backend.h"
#include "cuda/library.h"
#include "cuda/nvrtc.h"
#include "support/errors.h"
#include "support/tensor/random_graph.h"
#include "tensor_gpu/device.h"

namespace onekernel::tensor {
namespace {

using testing::after_call;
using testing::Case;
using testing::dense_input;
using testing::dense_output;
using ::testing::HasSubstr;
using testing::make_call;
using testing::make_case;
using testing::Memory;
using ::testing::Not;
using testing::Placed;
using testing::random_memory;
using testing::same_elements;
using testing::throws;

// Two layers after a lookup, whose workers wait for each other. Its first argument has the indices.
Graph layers(std::int64_t rows, Element element = Element::float32, const std::string& scope = "lookup") {
  Graph graph;
  graph.set_scope(scope);
  const Value ids = graph.apply(Function::abs, {dense_input(graph, Element::int8, {rows})});
  Value x = graph.gather(dense_input(graph, element, {5, 32}), {ids});
  for (int layer = 0; layer < 2; ++layer) {
    x = graph.matmul(x, graph.permute(dense_input(graph, element, {32, 32}), {1, 0}), element);
    graph.set_scope("head");
  }
  dense_output(graph, x);
  return graph;
}

Case small_case(const GpuSettings& settings = {}) {
  return make_case(layers(2), 2, {.grain = 1e-2}, settings);
}

// A stream of the caller's, and the CUDA graph that it can capture, as PyTorch would have them.
class CallersStream {
 public:
  CallersStream() { EXPECT_EQ(call("cuStreamCreate", &stream_, 1U), 0); }
  CallersStream(const CallersStream&) = delete;
  CallersStream& operator=(const CallersStream&) = delete;
  ~CallersStream() {  // NOLINT(bugprone-exception-escape): every driver has these
    if (graph_ != nullptr) call("cuGraphExecDestroy", graph_);
    call("cuStreamDestroy_v2", stream_);
  }

  [[nodiscard]] void* handle() const { return stream_; }

  // In the strictest mode.
  void capture(const std::function<void()>& work) {
    ASSERT_EQ(call("cuStreamBeginCapture_v2", stream_, 0), 0);
    EXPECT_NO_THROW(work());
    void* captured = nullptr;
    ASSERT_EQ(call("cuStreamEndCapture", stream_, &captured), 0);
    ASSERT_EQ(call("cuGraphInstantiateWithFlags", &graph_, captured, 0ULL), 0);
    call("cuGraphDestroy", captured);
  }
  void replay() { ASSERT_EQ(call("cuGraphLaunch", graph_, stream_), 0); }

 private:
  template <class... Args>
  int call(const char* name, Args... args) const {
    const cuda::Call<Args...> function = library_.find(name);
    return function(args...);
  }

  cuda::Library library_{{"libcuda.so.1"}, "there is no driver"};
  cuda::Context context_;
  std::shared_ptr<void> entered_ = context_.enter();
  void* stream_ = nullptr;
  void* graph_ = nullptr;
};

// There are more of them than sets of counters, so the last ones have theirs in the workspace.
TEST(TensorCall, RunsAgainAndAgainOverManyWorkspacesOnTwoStreams) {
  const Case of = small_case();
  ASSERT_GT(write_kernel(of.plan, of.settings).counters, count_of(of.plan.workers));
  const auto call = make_call(of);
  const std::array<CallersStream, 2> streams;
  std::vector<Placed> placed;
  placed.reserve(34);
  for (int i = 0; i < 34; ++i) placed.emplace_back(random_memory(of.graph, 0), call->workspace_bytes());
  for (const int round : {0, 100}) {
    for (int i = 0; i < count_of(placed); ++i) placed[i].write(random_memory(of.graph, round + i));
    for (int i = 0; i < count_of(placed); ++i) placed[i].launch(*call, streams.at(i % 2).handle());
    for (int i = 0; i < count_of(placed); ++i)
      EXPECT_TRUE(same_elements(of.graph, placed[i].read(),
                                after_call(of.graph, random_memory(of.graph, round + i))));
  }
}

TEST(TensorCall, IsMadeAndDroppedDuringACaptureWhichCanStillBeReplayed) {
  const Case of = small_case();
  const Placed placed(random_memory(of.graph, 0), make_call(of)->workspace_bytes());
  CallersStream stream;
  stream.capture([&] {
    for (int i = 0; i < 100; ++i) make_call(of);
    placed.launch(*make_call(of), stream.handle());
  });
  placed.launch(*make_call(of));  // which frees the others
  EXPECT_NO_THROW(std::ignore = placed.read());
  for (const int seed : {1, 2, 3}) {
    const Memory memory = random_memory(of.graph, seed);
    placed.write(memory);
    stream.replay();
    EXPECT_TRUE(same_elements(of.graph, placed.read(), after_call(of.graph, memory)));
  }
}

TEST(TensorCall, ReportsABadIndexAtTheNextLaunchAndThenWorks) {
  const Case of = small_case();
  const auto call = make_call(of);
  const Memory good = random_memory(of.graph, 0);
  Memory bad = good;
  bad.arguments[0][1] = std::byte{5};
  const Placed placed(bad, call->workspace_bytes());
  placed.launch(*call);
  std::ignore = placed.read();
  EXPECT_TRUE(throws<InputError>([&] { placed.launch(*call); }, "out of range"));
  placed.write(good);
  placed.launch(*call);
  EXPECT_TRUE(same_elements(of.graph, placed.read(), after_call(of.graph, good)));
  EXPECT_NO_THROW(call->check());
}

TEST(TensorCall, EndsAndNamesTheTaskIfAWaitLastsTooLong) {
  // One task goes through a long scatter by itself, and the tasks of both workers wait for it.
  Graph graph;
  const Value places = graph.constant(std::int64_t{0}, {Element::int64, {2048}});
  const Value total = graph.scatter(dense_input(graph, Element::float32, {1}), 0, places,
                                    dense_input(graph, Element::float32, {2048}), Function::add);
  graph.set_scope("head");
  dense_output(graph, graph.apply(Function::add, {graph.expand(total, {4096}),
                                                  dense_input(graph, Element::float32, {4096})}));
  const Case of = make_case(std::move(graph), 2, {.grain = 1e-2}, {.wait_polls = 1});
  const auto call = make_call(of);
  const Placed placed(random_memory(of.graph, 0), call->workspace_bytes());
  // An event may have happened by the first look, but not every time.
  const auto launch_often = [&] {
    for (int i = 0; i < 50; ++i) {
      placed.launch(*call);
      std::ignore = placed.read();
    }
  };
  EXPECT_TRUE(throws<DeviceError>(launch_often, "(head, rows 0-1"));
  EXPECT_TRUE(testing::matches_oracle(small_case()));
}

TEST(TensorCall, TracesEachTaskAfterThoseThatItWaitsFor) {
  const Case of = small_case();
  const auto call = make_call(of);
  const Placed placed(random_memory(of.graph, 0), call->workspace_bytes());
  std::vector<device::TaskTimes> times(of.plan.tasks.size());
  const cuda::Context context;
  const cuda::DeviceMemory trace(context, count_of(times) * static_cast<std::int64_t>(sizeof(times[0])));
  placed.launch(*call, nullptr, trace.data<device::TaskTimes>());
  context.synchronize();
  cuda::Stream(context).download(std::as_writable_bytes(std::span(times)), trace.data());
  for (int task = 0; task < count_of(times); ++task) {
    EXPECT_GT(times[task].started, 0);
    EXPECT_GE(times[task].finished, times[task].inputs_ready);
    for (const int event : of.plan.tasks[task].waits)
      for (const int producer : of.plan.events[event].producers)
        EXPECT_GE(times[task].inputs_ready, times[producer].inputs_ready);
  }
}

TEST(TensorCall, DoesNothingForAGraphWithoutElements) {
  Graph graph;
  dense_output(graph, dense_input(graph, Element::float32, {0, 3}));
  const auto call = make_call(make_case(graph, 2));
  EXPECT_EQ(call->workspace_bytes(), 0);
  EXPECT_NO_THROW(call->launch(std::vector<void*>(2), nullptr, nullptr));
}

TEST(TensorCall, RefusesBadAddressesSettingsAndDevices) {
  const Case of = small_case();
  const auto call = make_call(of);
  alignas(256) std::array<char, 8> memory{};
  std::vector<void*> addresses(of.graph.arguments().size(), memory.data());
  EXPECT_TRUE(
      throws<InputError>([&] { call->launch({}, memory.data(), nullptr); }, "0 arguments instead of 5"));
  EXPECT_TRUE(throws<InputError>([&] { call->launch(addresses, &memory[4], nullptr); }, "multiple of 256"));
  addresses[1] = &memory[2];
  EXPECT_TRUE(throws<InputError>([&] { call->launch(addresses, memory.data(), nullptr); }, "argument 1"));
  EXPECT_TRUE(throws<InputError>([&] { make_call(small_case({.ring_slots = 0})); }, "ring_slots is 0"));
  EXPECT_TRUE(throws<InputError>([] { GpuDevice device(1000); }, "no usable GPU"));

  Graph wide;
  for (int i = 0; i < device::kMostArguments; ++i) dense_input(wide, Element::float32, {1});
  dense_output(wide, 0);
  EXPECT_TRUE(throws<InputError>([&] { make_call(make_case(wide, 1)); }, "4001 inputs and outputs"));
}

TEST(TensorTables, PrefetchEachByteOfAWeightOnceWhicheverWayItLies) {
  constexpr std::int64_t kSide = 1024;
  for (const Dims& strides : {Dims{1, kSide}, Dims{kSide, 1}}) {
    Graph graph;
    const Value weight = graph.input({Element::bfloat16, {kSide, kSide}}, strides);
    dense_output(graph,
                 graph.matmul(dense_input(graph, Element::bfloat16, {1, kSide}), weight, Element::bfloat16));
    const Plan plan = compile(graph, cuda::named_target("sm_90"));
    std::vector<int> times(kSide * kSide * 2);
    for (const device::Span& span : write_kernel(plan, {}).spans) {
      if (span.start >> device::kOffsetBits != 1) continue;
      for (int i = 0; i < span.lines * span.line_bytes; ++i)
        ++times.at(static_cast<std::uint32_t>(span.start) + i / span.line_bytes * span.pitch +
                   i % span.line_bytes);
    }
    EXPECT_EQ(std::ranges::count(times, 1), count_of(times));
    EXPECT_TRUE(write_kernel(plan, {.prefetch_bytes = 0}).spans.empty());
  }
}

std::string source_of(const Graph& graph, const GpuSettings& settings = {}) {
  return write_kernel(compile(graph, cuda::named_target("sm_90")), settings).source;
}

cuda::Binary binary_of(const Graph& graph, const GpuSettings& settings = {}) {
  return cuda::compile_cubin(cuda::compilation_for(source_of(graph, settings), "sm_90"));
}

TEST(TensorSource, IsTheSameForOtherSizesOnlyIfSizesVary) {
  EXPECT_NE(source_of(layers(2)), source_of(layers(7)));
  EXPECT_EQ(source_of(layers(2), {.sizes_vary = true}), source_of(layers(7), {.sizes_vary = true}));
  EXPECT_EQ(source_of(layers(20), {.sizes_vary = true}), source_of(layers(500), {.sizes_vary = true}));
}

TEST(TensorSource, HoldsNoNameFromTheGraph) {
  EXPECT_THAT(source_of(layers(2, Element::float32, "*/ }\n#error from_the_user")),
              Not(HasSubstr("from_the_user")));
}

TEST(TensorSource, OfMatmulsCompilesWithoutSpills) {
  EXPECT_EQ(binary_of(layers(1, Element::bfloat16)).spill_bytes, 0);
  EXPECT_EQ(binary_of(layers(9), {.sizes_vary = true}).spill_bytes, 0);
  EXPECT_EQ(binary_of(layers(90, Element::float16)).spill_bytes, 0);
}

TEST(TensorSource, CompilesWithTheMostArguments) {
  Graph graph;
  for (int i = 1; i < device::kMostArguments; ++i) dense_input(graph, Element::float32, {1});
  dense_output(graph, 0);
  EXPECT_EQ(binary_of(graph).spill_bytes, 0);
}

TEST(TensorSource, OfEveryFunctionAndOfRandomGraphsCompiles) {
  Graph graph;
  for (const Element element : {Element::float32, Element::int64}) {
    const Value other = dense_input(graph, element, {3});
    Value x = dense_input(graph, element, {3});
    for (int i = 0; i < static_cast<int>(Function::select); ++i) {
      const auto function = static_cast<Function>(i);
      if (domain_of(function) == (is_float(element) ? Domain::integers : Domain::floats)) continue;
      x = graph.cast(graph.apply(function, arity(function) == 1 ? std::vector{x} : std::vector{x, other}),
                     element);
    }
    for (int to = 0; to < kElements; ++to) dense_output(graph, graph.cast(x, static_cast<Element>(to)));
  }
  EXPECT_GT(binary_of(graph).registers, 0);
  for (const std::uint64_t seed : {1, 2})
    EXPECT_GT(binary_of(testing::random_tensor_graph(seed), {.sizes_vary = seed == 2}).registers, 0) << seed;
}

}  // namespace
}  // namespace onekernel::tensor
