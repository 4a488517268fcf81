// The token loop on the GPU: what ends it, and that nothing else changes its bits.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "compiler/compile.h"
#include "cuda/gpu.h"
#include "support/decoder.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr int kPages = 2048;

std::vector<int> counting(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

struct Decoder {
  std::shared_ptr<const Plan> plan;
  std::unique_ptr<Backend> backend;
  std::vector<int> prompt = counting(48);
  std::vector<int> pages = counting(kPages);

  Decoder(const Graph& graph, Plan made, const MakeBackend& make_backend)
      : plan(std::make_shared<const Plan>(std::move(made))),
        backend(make_backend(plan, SeededWeights(graph, 1))) {}

  [[nodiscard]] Request request(int new_tokens, int prompt_width = kMaxWidth) const {
    return {prompt.data(), static_cast<int>(prompt.size()), 0, prompt_width, new_tokens, pages.data()};
  }

  [[nodiscard]] std::vector<int> generate(const Request& request,
                                          std::vector<TaskTimes>* trace = nullptr) const {
    std::vector<int> tokens;
    const auto collect = [&](int token) {
      tokens.push_back(token);
      return true;
    };
    backend->run({.request = request, .on_token = collect, .trace = trace});
    return tokens;
  }

  // After the prompt's last token.
  [[nodiscard]] std::vector<float> logits(int prompt_width) const {
    backend->run({.request = request(0, prompt_width)});
    const int row = (static_cast<int>(prompt.size()) - 1) % prompt_width;
    return backend->read(plan->program.outputs.at(kLogits), {row, row + 1});
  }
};

TEST_F(OnGpu, BitsDoNotDependOnTheWidthTheWorkersTheRingOrTheHandOffs) {
  const Graph graph =
      decoder_graph({.hidden = 1100, .head_size = 96, .intermediate = 2100, .head_norm = true});
  const Decoder usual(graph, compile(graph, target(), kPages), on_gpu());
  const Decoder small(graph, compile(graph, gpu_target(7, 99 << 10), kPages, {.poll_limit_bytes = 0}),
                      on_gpu());
  const std::vector<float> expected = usual.logits(1);
  for (const int width : {1, 2, 7, 15, 16}) {
    EXPECT_EQ(usual.logits(width), expected) << width;
    EXPECT_EQ(small.logits(width), expected) << width;
  }
}

// Wide steps flood the SM's load path, which is when a slot that is handed back too early gets overwritten.
TEST_F(OnGpu, WeightsThatStreamAtFullSpeedGiveTheSameBitsEveryTime) {
  const Graph graph = decoder_graph({.hidden = 2048, .heads = 16, .head_size = 128, .intermediate = 8192});
  const Decoder decoder(graph, compile(graph, target(), kPages, {.queue_depth = 4}), on_gpu());
  const std::vector<float> expected = decoder.logits(kMaxWidth);
  int different = 0;
  for (int run = 0; run < 2000; ++run) different += decoder.logits(kMaxWidth) != expected ? 1 : 0;
  EXPECT_EQ(different, 0);
}

TEST_F(OnGpu, ALaunchEndsAtAStopIdARefusalOrAnExceptionAndTheNextIsUnharmed) {
  const Graph graph = decoder_graph({.tied = false});
  const Decoder decoder(graph, compile(graph, target(), kPages), on_gpu());
  const std::vector<int> expected = decoder.generate(decoder.request(40));
  ASSERT_EQ(expected.size(), 40);

  Request stopping = decoder.request(40);
  stopping.stop_ids = {-7, expected[9]};
  EXPECT_EQ(decoder.generate(stopping),
            std::vector(expected.begin(), std::ranges::find(expected, expected[9]) + 1));

  const Request endless = decoder.request(kPages * kPagePositions - 100);
  int calls = 0;
  decoder.backend->run({.request = endless, .on_token = [&](int) { return ++calls < 3; }});
  EXPECT_EQ(calls, 3);
  EXPECT_THROW(
      decoder.backend->run({.request = endless, .on_token = [](int) -> bool { throw std::range_error(""); }}),
      std::range_error);

  std::vector<TaskTimes> trace;
  EXPECT_EQ(decoder.generate(decoder.request(40), &trace), expected);
  ASSERT_EQ(trace.size(), decoder.plan->tasks.size());
  for (const TaskTimes& times : trace)
    ASSERT_TRUE(times.started > 0 && times.started <= times.inputs_ready &&
                times.inputs_ready <= times.finished);
}

TEST_F(OnGpu, ACancelledLaunchStopsTheKernelAndNotJustTheCalls) {
  // Each step's output is its position, so the last one tells how far the kernel got.
  Graph graph;
  const Value position = graph.cast(graph.input(TokenField::position), DType::float32);
  graph.output(kLogits, position);
  graph.output(kNextToken, graph.argmax(position));
  constexpr int kSteps = 1'000'000;
  Decoder decoder(graph, compile(graph, target(), kSteps / kPagePositions + 4), on_gpu());
  decoder.pages = counting(kSteps / kPagePositions + 4);
  const auto reached = [&] {
    return decoder.backend->read(decoder.plan->program.outputs.at(kLogits), {0, 1})[0];
  };

  decoder.backend->run({.request = decoder.request(kSteps), .on_token = [](int) { return false; }});
  EXPECT_LT(reached(), kSteps / 2);

  std::stop_source source;
  source.request_stop();
  decoder.prompt = counting(kSteps);
  decoder.backend->run({.request = decoder.request(0, 1), .stop = source.get_token()});
  // It runs no step, so the output is still marked as not yet written.
  EXPECT_TRUE(std::isnan(reached()));
}

TEST_F(OnGpu, APlanThatDoesNotFitIsRefusedByName) {
  const Graph graph = decoder_graph();
  EXPECT_THAT(
      [&] { cuda::check_memory(compile(graph, target(), std::int64_t{1} << 27)); },
      ThrowsMessage<InputError>(AllOf(HasSubstr("too little GPU memory"), HasSubstr("--max-model-len"))));
  const auto larger = std::make_shared<const Plan>(compile(graph, gpu_target(target().workers + 1), 1));
  EXPECT_THAT([&] { return cuda::make_backend(larger, {}, SeededWeights(graph, 1)); },
              ThrowsMessage<InputError>(HasSubstr("SMs")));
}

}  // namespace
}  // namespace onekernel::testing
