#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "runtime/step.h"

namespace onekernel {
namespace {

using Ints = std::vector<int>;

struct History {
  Ints widths;
  Ints ids;
  Ints positions;
  Ints tokens;
};

// The prompt is 100, 101 and so on, and the model chooses the last id plus ten.
History run(Request request) {
  Ints prompt(request.prompt_length);
  std::iota(prompt.begin(), prompt.end(), 100);
  request.prompt = prompt.data();
  History history;
  TokenLoop loop;
  Step step{};
  loop.read_prompt(request, step);
  for (bool more = true; more;) {
    history.widths.push_back(step.width);
    history.ids.insert(history.ids.end(), std::data(step.id), &step.id[0] + step.width);
    history.positions.insert(history.positions.end(), std::data(step.position),
                             &step.position[0] + step.width);
    const int choice = history.ids.back() + 10;
    if (loop.yields_token(request)) history.tokens.push_back(choice);
    more = loop.advance(request, choice, step);
  }
  return history;
}

TEST(TokenLoop, ReadsThePromptInStepsAndThenFeedsBackEachChoice) {
  const History history = run({.prompt_length = 5, .first_position = 7, .prompt_width = 3, .new_tokens = 3});
  EXPECT_EQ(history.widths, (Ints{3, 2, 1, 1}));
  EXPECT_EQ(history.ids, (Ints{100, 101, 102, 103, 104, 114, 124}));
  EXPECT_EQ(history.positions, (Ints{7, 8, 9, 10, 11, 12, 13}));
  EXPECT_EQ(history.tokens, (Ints{114, 124, 134}));
}

TEST(TokenLoop, CutsPromptsAroundTheWidestStep) {
  const auto widths = [](int length) {
    return run({.prompt_length = length, .prompt_width = kMaxWidth, .new_tokens = 1}).widths;
  };
  EXPECT_EQ(widths(1), (Ints{1}));
  EXPECT_EQ(widths(15), (Ints{15}));
  EXPECT_EQ(widths(16), (Ints{16}));
  EXPECT_EQ(widths(17), (Ints{16, 1}));
}

TEST(TokenLoop, RunsOnlyThePromptWithoutNewTokens) {
  const History history = run({.prompt_length = 4, .prompt_width = 2});
  EXPECT_EQ(history.widths, (Ints{2, 2}));
  EXPECT_EQ(history.tokens, Ints{});
}

TEST(TokenLoop, YieldsAStopIdAndEndsThere) {
  const History history =
      run({.prompt_length = 1, .prompt_width = 1, .new_tokens = 9, .stop_count = 2, .stop_ids = {5, 120}});
  EXPECT_EQ(history.tokens, (Ints{110, 120}));
  EXPECT_EQ(history.ids, (Ints{100, 110}));
}

TEST(TokenLoop, IgnoresStopIdsInThePromptAndPastTheirCount) {
  const History history = run(
      {.prompt_length = 3, .prompt_width = 1, .new_tokens = 2, .stop_count = 2, .stop_ids = {101, 110, 112}});
  EXPECT_EQ(history.tokens, (Ints{112, 122}));
}

}  // namespace
}  // namespace onekernel
