// A request as the scheduler has it: what was asked, and how far it has come.
#pragma once

#include <memory>

#include "base/util.h"
#include "engine/host.h"
#include "engine/limits.h"
#include "engine/page_pool.h"
#include "onekernel/queue.h"
#include "runtime/backend.h"

namespace onekernel {

constexpr int kNoSeat = -1;

struct Job {
  std::vector<std::int32_t> tokens;  // the prompt, then those chosen
  int prompt_length = 0;
  int end = 0;   // it is finished with this many tokens
  int wide = 0;  // as in Sequence; it depends on the request alone, and stays after a pre-emption
  int short_context = kMaxPositions;
  bool is_long = false;  // whether it runs as a sequence with more tokens than that
  std::vector<std::int32_t> stop_ids;
  Sampling sampling;
  std::vector<Bias> biases;
  Drafting drafting = Drafting::never;
  bool takes_prefix = true;  // from the pool
  bool gives_prefix = true;
  int untimed = 0;  // new tokens after the first, whose time counts as the prompt's
  // If set, it is no sequence but a caller who wants the back end alone. This gets pages for `end` positions.
  std::shared_ptr<std::vector<int>> loan;

  // While it runs.
  int seat = kNoSeat;
  bool is_leaving = false;
  std::vector<int> pages;
  int published = 0;             // of its pages, those that it found or has offered to the pool
  Prefix prefix = kEmptyPrefix;  // that they hold
  int drafted = 0;               // of its pages, those that the drafts have filled too

  // These outlast a pre-emption.
  bool has_run = false;
  std::vector<unsigned> mask;             // for its next token, once that has come
  std::vector<Logprobs> prompt_logprobs;  // until they are complete
  std::optional<FinishReason> outcome;    // it ends so as soon as it has no seat
  std::int64_t last_launch = 0;
  Stopwatch clock;
  Update news;

  [[nodiscard]] bool is_scoring() const { return sampling.prompt_logprobs != kNoLogprobs; }
  // If so, nothing in its pages is of use any more.
  [[nodiscard]] bool has_outgrown() const { return !is_long && count_of(tokens) > short_context; }
  // For the tokens that it has, and for all that it may get. The last choice never runs.
  [[nodiscard]] int pages_now() const { return std::min(pages_for(count_of(tokens)), pages_ever()); }
  [[nodiscard]] int pages_ever() const { return pages_for(std::max(prompt_length, end - 1)); }
  static int pages_for(std::int64_t positions) {
    return static_cast<int>(ceil_div(positions, kPagePositions));
  }

  // Prefix reuse rests on these two alone: a page that one job published under a key serves any other job
  // that has the same key for it, and may reuse it.
  [[nodiscard]] PageKey key_of(int page, Prefix parent) const;
  [[nodiscard]] bool may_reuse(int page) const;

  // What takes the seat, when its pages hold `cached` positions.
  [[nodiscard]] Sequence sequence(int cached) const;
  // Takes in a row's report, which may set the outcome. Returns whether there is news.
  bool take(const Report& report);
  // The first outcome stays.
  void end_with(FinishReason reason);
  void fail(const std::string& error, bool is_device_error = false);
  // Leaves only the totals in `news`.
  Update take_news();
};

// Throws InputError.
Job make_job(const Limits& limits, std::span<const std::int32_t> prompt, const SamplingParams& params);

}  // namespace onekernel
