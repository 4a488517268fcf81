// Times ordinary generation beside a plain read of the same bytes.
#include <algorithm>

#include "base/check.h"
#include "base/statistics.h"
#include "engine/expert_bytes.h"
#include "engine/internals.h"

namespace onekernel {
namespace {

constexpr int kRuns = 5;
// Runs that take this long are steady enough for fewer.
constexpr double kEnoughSeconds = 4;

struct Run {
  double prefill_seconds = 0;
  double step_seconds = 0;
  std::int64_t launches = 0;
  double tokens_per_step = 1;
  std::vector<std::vector<std::int32_t>> sequences;  // of a batch: the tokens that went through its steps
};

std::vector<double> each_of(const std::vector<Run>& runs, double Run::* seconds) {
  std::vector<double> values(runs.size());
  std::ranges::transform(runs, values.begin(), seconds);
  return values;
}

// Runs jobs together, and gives each one's last update, with all its tokens.
std::vector<Update> finish(Runner& runner, std::vector<Job> jobs, const std::stop_token& stop) {
  std::vector<Update> results(jobs.size());
  const auto inbox = std::make_shared<Inbox>();
  const std::int64_t first = runner.submit(std::move(jobs), inbox);
  for (std::size_t open = results.size(); open > 0;) {
    if (!inbox->wait(stop) || stop.stop_requested()) {
      for (std::int64_t i = 0; i < std::ssize(results); ++i) runner.cancel(first + i);
      throw_if_stopped(stop);
    }
    for (Update& update : inbox->take()) {
      Update& result = results[update.request - first];
      update.token_ids.insert(update.token_ids.begin(), result.token_ids.begin(), result.token_ids.end());
      if (update.finish_reason) --open;
      result = std::move(update);
    }
  }
  for (const Update& result : results) throw_if_failed(result);
  return results;
}

std::int64_t launches_of(const std::vector<Update>& results) {
  return std::ranges::max_element(results, {}, &Update::launches)->launches;
}

Run run_alone(Runner& runner, Job job, const std::stop_token& stop) {
  job.takes_prefix = false;
  job.clock = {};
  const Stopwatch clock = job.clock;
  // The prompt's last step yields the first token.
  const int tokens = job.end - job.prompt_length - 1;
  const Update done = finish(runner, {std::move(job)}, stop).at(0);
  const auto steps = static_cast<double>(tokens - done.accepted_tokens);
  return {done.prefill_seconds, (clock.seconds() - done.prefill_seconds) / steps, done.launches,
          tokens / steps};
}

// Prompts are read one after another, so the first sequence could be finished before the last has begun. To
// time steps of the whole batch, all stop at their first token, and then go on together from the cache.
Run run_together(Runner& runner, std::vector<Job> jobs, const std::stop_token& stop) {
  std::vector<Job> prompts = jobs;
  for (Job& job : prompts) {
    job.end = job.prompt_length + 1;
    job.takes_prefix = false;
    job.gives_prefix = true;
  }
  const Stopwatch prefill;
  const std::vector<Update> begun = finish(runner, std::move(prompts), stop);
  Run run{.prefill_seconds = prefill.seconds()};

  // As for one sequence, taking the seats and launching are not part of a step.
  const int left = jobs[0].end - jobs[0].prompt_length - 1;
  const int untimed = left > 1 ? 1 : 0;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    jobs[i].tokens.push_back(begun[i].token_ids.at(0));
    jobs[i].takes_prefix = true;
    jobs[i].untimed = untimed;
    jobs[i].clock = {};
    run.sequences.push_back(jobs[i].tokens);
  }
  const std::vector<Update> done = finish(runner, std::move(jobs), stop);
  for (std::size_t i = 0; i < done.size(); ++i)
    run.sequences[i].insert(run.sequences[i].end(), done[i].token_ids.begin(), done[i].token_ids.end() - 1);
  const Update slowest = std::ranges::max(done, {}, &Update::decode_seconds);
  const auto steps = static_cast<double>(left - untimed - slowest.accepted_tokens);
  run.step_seconds = slowest.decode_seconds / steps;
  run.tokens_per_step = (left - untimed) / steps;
  run.launches = launches_of(begun) + launches_of(done);
  return run;
}

}  // namespace

Benchmark Engine::bench(std::int64_t prompt_tokens, std::int64_t new_tokens, const std::stop_token& stop) {
  return bench(Workload{.prompt_tokens = prompt_tokens, .new_tokens = new_tokens}, stop);
}

Benchmark Engine::bench(const Workload& workload, const std::stop_token& stop) {
  const Limits& limits = state_->limits;
  Runner& runner = *state_->runner;
  const std::int64_t positions = cache_for(limits, workload);
  require(positions <= state_->plan->layout.pages * kPagePositions,
          "a batch of {} does not fit in the KV cache: set kv_cache_tokens to at least {}", workload.batch,
          positions);
  std::vector<std::int32_t> prompt = timing_prompt(limits, workload.prompt_tokens, workload.new_tokens);
  std::vector<Job> jobs;
  for (std::int64_t i = 0; i < workload.batch; ++i) {
    jobs.push_back(state_->job_for(prompt, {.max_tokens = workload.new_tokens,
                                            .temperature = workload.temperature,
                                            .top_p = workload.top_p,
                                            .seed = i,
                                            .ignore_eos = true}));
    jobs.back().drafting = state_->plan->trees && workload.speculates ? Drafting::always : Drafting::never;
    for (std::int32_t& id : prompt) id = static_cast<std::int32_t>((id + 1) % limits.vocab_size);
  }
  const auto run = [&] {
    return jobs.size() == 1 ? run_alone(runner, jobs[0], stop) : run_together(runner, jobs, stop);
  };
  run();  // warms up
  Backend::Verifying before;
  runner.lend(0, stop,
              [&](Backend& backend, std::span<const int> /*pages*/) { before = backend.verifying(); });
  std::vector<Run> runs;
  for (const Stopwatch clock; count_of(runs) < kRuns && (runs.empty() || clock.seconds() < kEnoughSeconds);)
    runs.push_back(run());

  const std::int64_t steps = workload.new_tokens - 1;
  const std::int64_t weights = weight_bytes_per_step(state_->plan->program);
  const std::int64_t cache = bytes_per_step(workload.prompt_tokens + (steps - 1) / 2) - weights;
  Benchmark result{.us_per_step = median_of(each_of(runs, &Run::step_seconds)) * 1e6,
                   .bytes_per_step = weights + workload.batch * cache,
                   .prefill_ms = median_of(each_of(runs, &Run::prefill_seconds)) * 1e3,
                   .launches = runs.back().launches,
                   .tokens_per_step = runs.back().tokens_per_step};
  if (const Program& program = state_->plan->program; has_routes(program) && workload.batch > 1)
    runner.lend(std::min(kReplayedTokens, workload.prompt_tokens + steps), stop,
                [&](Backend& backend, std::span<const int> pages) {
                  result.bytes_per_step +=
                      extra_expert_bytes(program, backend, pages, runs.back().sequences,
                                         static_cast<int>(std::min<std::int64_t>(steps, kMaxWidth)));
                });
  runner.lend(0, stop, [&](Backend& backend, std::span<const int> /*pages*/) {
    result.plain_read_us = backend.plain_read_seconds(result.bytes_per_step) * 1e6;
    if (const Backend::Verifying after = backend.verifying(); after.steps > before.steps)
      result.verify_us = static_cast<double>(after.nanoseconds - before.nanoseconds) /
                         static_cast<double>(after.steps - before.steps) / 1e3;
  });
  return result;
}

}  // namespace onekernel
