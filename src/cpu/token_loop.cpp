#include "cpu/token_loop.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <limits>

#include "cpu/sampler.h"
#include "runtime/backend.h"
#include "runtime/round_steps.h"

namespace onekernel::cpu {
namespace {

struct Crew {
  static void each(int count, const auto& use) {
    for (int i = 0; i < count; ++i) use(i);
  }
  static void one(const auto& use) { use(); }
  static void raise(int& to, int value) { to = std::max(to, value); }
};

}  // namespace

TokenLoop::TokenLoop(const Mail& mail, const Plan& plan)
    : mail_(mail),
      plan_(&plan),
      rules_(plan.trees.value_or(TreeRules{})),
      vocabulary_(vocabulary_of(plan)),
      histories_(kMaxSeats) {}

Loop TokenLoop::loop() {
  return {rules_,      batch_,          round_,
          work_,       kMaxWidth,       mail_.tokens,
          mail_.pages, mail_.positions, static_cast<int>(plan_->layout.pages)};
}

Step TokenLoop::next_step() {
  if (batch_.version != mail_.box->host.version && !round_.is_under_way()) {
    batch_.version = mail_.box->version_seen = mail_.box->host.version;
    for (int seat = 0; seat < kMaxSeats; ++seat) take_wish(seat);
  }
  Seats decoding = 0;
  Seats reading = 0;
  for (int seat = 0; seat < kMaxSeats; ++seat)
    if (const int rows = batch_.seats[seat].ready(); rows > 0)
      (rows == 1 ? decoding : reading) |= Seats{1} << seat;
  Step step{};
  if (plan_->trees) {
    Crew crew;
    StepMaker(crew, loop(), decoding, reading, step).run();
    // Nothing is fetched ahead here, so a promise need not be kept.
    if (step.width == 0) {
      round_.begin_launch();
      StepMaker(crew, loop(), decoding, reading, step).run();
    }
    return step;
  }
  batch_.make_step(decoding, reading, step);
  for (int row = 0; row < step.width; ++row)
    if (step.id[row] == kNoToken) step.id[row] = mail_.tokens_of(step.seat[row])[step.position[row]];
  return step;
}

void TokenLoop::take_wish(int seat) {
  const Wish wish = mail_.box->wishes[seat];
  const Sequence& sequence = mail_.box->sequences[seat];
  if (wish.serial != batch_.seats[seat].serial) {
    batch_.seats[seat].enter(wish.serial, sequence);
    round_.enter(seat, sequence);
    std::vector<History>& history = histories_[seat] =
        std::vector<History>(sequence.sampling.adjusts() ? vocabulary_ : 0);
    for (int position = 0; position < sequence.given && !history.empty(); ++position) {
      unsigned& uses = history[mail_.tokens_of(seat)[position]].uses;
      uses = position < sequence.prompt_length ? History::kInPrompt : uses + 1;
    }
    for (const Bias& bias : std::span(mail_.biases_of(seat), sequence.sampling.biases))
      history[bias.id].bias = bias.value;
  }
  if (batch_.seats[seat].follow(wish.limit)) report({seat, kNoToken, Ending::left});
}

std::optional<Homes> TokenLoop::finish(const Step& step, const Outputs& outputs) {
  std::array<Outcome, kMaxWidth> outcomes{};
  std::optional<Homes> homes;
  if (plan_->trees) {
    Crew crew;
    const Loop own = loop();
    const StepResults results(
        crew, own, step, homes.emplace(),
        std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count());
    if (step.model > 0) {
      Offers offers{};
      // A row's branches are asked for in order.
      results.take_offers([&](int row, int branch) {
        const int seat = step.seat[row];
        const Proposer proposer(rules_, step, row, mail_.box->sequences[seat].sampling,
                                histories_[seat].data());
        if (branch == 0) offers = propose(draft_logits(step.model, row, outputs), proposer);
        return offers.at(branch);
      });
      return homes;
    }
    results.take_choices([&](int row) { return choose(step, row, outputs); }, outcomes.data());
    mail_.box->verifies = round_.verifies;
    mail_.box->verify_ns = round_.verify_ns;
  } else {
    for (int row = 0; row < step.width; ++row) {
      const Choice choice = choose(step, row, outputs);
      outcomes.at(row) = batch_.finish_row(step, row, choice.token, choice.is_stop_id);
    }
  }
  for (const Outcome& outcome : std::span(outcomes).first(step.width)) report(outcome);
  return homes;
}

Choice TokenLoop::choose(const Step& step, int row, const Outputs& outputs) {
  int choice = kNoToken;
  if (step.purpose[row] == Purpose::argmax) {
    // A row of NaN chooses token 0, so that is when the logits are worth a look.
    choice = outputs.argmax(row);
    if (choice == 0 && !std::isfinite(outputs.logits(0, row)[0])) choice = kNotFinite;
  } else if (step.purpose[row] != Purpose::none) {
    choice = sample_row(step, row, outputs);
  }
  const Sequence& sequence = mail_.box->sequences[step.seat[row]];
  const std::span stops(std::data(sequence.stop_ids), sequence.stop_count);
  return {choice, std::ranges::find(stops, choice) != stops.end()};
}

std::vector<float> TokenLoop::draft_logits(int model, int row, const Outputs& outputs) const {
  const std::vector<float> own = outputs.logits(model, row);
  const std::vector<std::int32_t>& ids = plan_->model(model).token_ids;
  std::vector<float> logits(vocabulary_, -std::numeric_limits<float>::infinity());
  for (int column = 0; column < std::min(count_of(own), vocabulary_); ++column)
    logits[ids.empty() ? column : ids[column]] = own[column];
  return logits;
}

int TokenLoop::sample_row(const Step& step, int row, const Outputs& outputs) {
  const int seat = step.seat[row];
  const int position = step.position[row];
  const Sampling& sampling = mail_.box->sequences[seat].sampling;
  Scores& scores = mail_.box->scores[(batch_.reports + row) % kReports];
  const std::vector<float> values = outputs.logits(0, row);
  if (step.purpose[row] == Purpose::score) {
    scores = score(values, mail_.tokens_of(seat)[position + 1], sampling.prompt_logprobs);
    return kNoToken;
  }
  if (sampling.masked != 0 && mail_.box->mask_position[seat] != position) return kMaskMissing;
  const History* history = histories_[seat].data();
  std::optional<Drawn> drawn;
  if (rules_.is_multi_step && step.path[row] != 0 && sampling.temperature > 0) {
    const Children children = Children::of(round_.forest, row);
    if (children.count > 0) {
      drawn = {children, draft_logits(1, children.draft_row, outputs), test_noise(step, row, sampling.seed)};
      // As the draft saw them, before this path was accepted.
      const auto count_path = [&](int by) {
        if (sampling.adjusts())
          step.for_path(row, [&](int other) { histories_[seat][step.id[other]].uses += by; });
      };
      count_path(-1);
      for (int id = 0; id < vocabulary_; ++id)
        drawn->logits[id] = Proposer::scaled(drawn->logits[id], id, sampling, history);
      count_path(1);
    }
  }
  const int choice = sample(values, sampling, position + 1, history,
                            sampling.masked != 0 ? mail_.mask_of(seat) : nullptr, drawn);
  if (choice == kNotFinite) return choice;
  if (sampling.adjusts()) ++histories_[seat][choice].uses;
  if (sampling.logprobs != kNoLogprobs) scores = score(values, choice, sampling.logprobs);
  return choice;
}

// The host reads them after every step, so the ring is never full.
void TokenLoop::report(const Outcome& outcome) {
  mail_.box->reports[batch_.reports++ % kReports] = outcome.word();
}

}  // namespace onekernel::cpu
