#include "tune/runs.h"

#include <algorithm>
#include <numeric>
#include <thread>

#include "base/statistics.h"
#include "engine/host.h"
#include "onekernel/model.h"

namespace onekernel {
namespace {

// With more, a disturbed one would be less likely to be the median.
constexpr int kTraces = 5;

std::vector<int> counting(int first, std::int64_t count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

// From the first pages, with made-up ids.
void run_tokens(Backend& backend, int position, int width, int vocabulary, int new_tokens = 0,
                std::vector<TaskTimes>* trace = nullptr) {
  std::vector<int> ids = counting(position + 1, width);
  for (int& id : ids) id %= vocabulary;
  const std::vector<int> pages = counting(0, ceil_div(position + width + new_tokens, kPagePositions));
  Launch launch = reading(ids, position, pages, {});
  launch.request.new_tokens = new_tokens;
  launch.trace = trace;
  backend.run(launch);
}

std::int64_t length_of(const std::vector<TaskTimes>& step) {
  return std::ranges::max(step, {}, &TaskTimes::finished).finished -
         std::ranges::min(step, {}, &TaskTimes::started).started;
}

}  // namespace

Decoded decode(Backend& backend, const Decoding& decoding, int vocabulary) {
  const int given = decoding.position + 1;
  for (int seat = 0; seat < decoding.sequences; ++seat)
    backend.enter(
        seat, {.cached = given - 1, .given = given, .prompt_length = given, .end = given + decoding.steps},
        std::vector{(seat + 1) % vocabulary}, counting(seat * decoding.pages_each(), decoding.pages_each()));

  Decoded decoded{.tokens = std::vector<std::vector<int>>(decoding.sequences)};
  const Stopwatch clock;
  std::vector<double> steps;
  std::size_t seen = 0;
  double seen_at = 0;
  std::vector<Report> reports;
  for (bool more = true; more; reports.clear()) {
    more = backend.poll(reports);
    const double now = clock.seconds();
    if (reports.empty()) std::this_thread::yield();
    for (const Report& report : reports) {
      if (report.ending == Ending::not_finite) throw Error(kNotFiniteMessage);
      if (report.token != kNoToken) decoded.tokens[report.seat].push_back(report.token);
    }
    // A poll may bring several steps.
    const std::size_t tokens = decoded.tokens.back().size();
    if (tokens == seen) continue;
    if (seen > 0)
      steps.insert(steps.end(), tokens - seen, (now - seen_at) / static_cast<double>(tokens - seen));
    seen = tokens;
    seen_at = now;
  }
  decoded.step_seconds = steps.empty() ? seen_at / decoding.steps : median_of(steps);
  return decoded;
}

std::vector<float> probe_logits(Backend& backend, const Plan& plan, int far) {
  std::vector<float> logits;
  for (const auto& [position, width] :
       {std::pair{0, kMaxWidth}, {kMaxWidth, 1}, {kMaxWidth + 1, 5}, {far, 1}}) {
    run_tokens(backend, position, width, vocabulary_of(plan));
    const std::vector<float> rows = backend.read(plan.program.outputs.at(kLogits), {0, width});
    logits.insert(logits.end(), rows.begin(), rows.end());
  }
  return logits;
}

// The first step of a launch begins with empty rings, so each is the second.
std::vector<TaskTimes> trace_step(Backend& backend, int position, int vocabulary) {
  std::vector<std::vector<TaskTimes>> steps(kTraces);
  for (std::vector<TaskTimes>& step : steps) run_tokens(backend, position, 1, vocabulary, 2, &step);
  std::ranges::sort(steps, {}, length_of);
  return steps[kTraces / 2];
}

}  // namespace onekernel
