#include <gtest/gtest.h>

#include "plan/small_plan.h"

namespace onekernel::testing {
namespace {

std::int64_t bytes_at(const DecoderShape& shape, std::int64_t position) {
  return bytes_per_step(compile(decoder_graph(shape), cpu_target(1), 1).program, position);
}

TEST(BytesPerStep, CountsEachWeightOnceAndUnpadded) {
  const DecoderShape shape;
  const std::int64_t attention = 2 * (shape.heads + shape.kv_heads) * shape.head_size;
  const std::int64_t layer = (attention + 3 * shape.intermediate + 2) * shape.hidden;
  const std::int64_t cache = 2 * shape.kv_heads * shape.head_size;
  const std::int64_t halves = shape.layers * (layer + cache) + (shape.vocabulary + 1) * shape.hidden;
  const std::int64_t frequencies = shape.head_size;
  EXPECT_EQ(bytes_at(shape, 0), 2 * halves + 4 * frequencies);
}

TEST(BytesPerStep, CountsOneRowOfATableThatIsOnlyLookedUp) {
  EXPECT_EQ(bytes_at({.tied = false}, 0) - bytes_at({.tied = true}, 0), 2 * DecoderShape{}.hidden);
}

TEST(BytesPerStep, GrowsWithThePositionUntilTheWindowIsFull) {
  const DecoderShape shape{.window = 10};
  const std::int64_t per_position = shape.kv_heads * shape.head_size * shape.layers * 2 * 2;
  EXPECT_EQ(bytes_at({}, 100) - bytes_at({}, 0), 100 * per_position);
  EXPECT_EQ(bytes_at(shape, 100) - bytes_at(shape, 0), 9 * per_position);
}

Plan two_stages() {
  Graph graph;
  graph.set_scope("head");
  const Value table = graph.weight("table", {16, 4}, DType::bfloat16);
  const Value logits = graph.matmul(graph.gather(table, graph.input(TokenField::id)), table);
  graph.set_scope("best");
  graph.output("best", graph.reduce(Reduction::max, logits));
  return compile(graph, gpu_target(2), 1, {.queue_depth = 2});
}

TEST(Printing, AProgramShowsItsTensorsBodiesAndStages) {
  EXPECT_EQ(to_string(two_stages().program),
            "t0 table : matrix bfloat16[16, 4], 16 rows of table\n"
            "t1 head : activation bfloat16[16]\n"
            "t2 best : activation float32[1]\n"
            "body 0 Matmul<1> : bfloat16[16]\n"
            "  prologue t0 = operand0[id][c]; t0 for c < 4\n"
            "  epilogue t0 = result0; t0 for c < 16\n"
            "body 1 Reduce<Reduction::max, 16> : float32[1]\n"
            "  prologue t0 = operand0[c]; t0 for c < 16\n"
            "  epilogue t0 = result0; t0 for c < 1\n"
            "stage 0 head : t1 = body 0 t0, matrix t0\n"
            "stage 1 best : t2 = body 1 t1\n"
            "output best = t2\n");
}

TEST(Printing, APlanShowsItsTasksEventsWorkersAndLayout) {
  const std::string text = to_string(two_stages());
  for (const char* line :
       {"plan for sm_90: 2 workers",
        "task 2 (best, columns 0-1): reads t1[0-16] writes t2[0-1] waits for events 0\n",
        "event 0: polled, after tasks 0..1\n", "worker 1: tasks 1",
        "load for task 1: 1 tiles of 512 bytes at 512, queue depth 2\n", "t0 table: 1024 bytes at 0\n"})
    EXPECT_NE(text.find(line), std::string::npos) << line << " is not in\n" << text;
}

}  // namespace
}  // namespace onekernel::testing
