#include "cpu/token_loop.h"

#include <algorithm>
#include <cmath>

#include "cpu/sampler.h"

namespace onekernel::cpu {

Step TokenLoop::next_step() {
  if (batch_.version != mail_.box->host.version) {
    batch_.version = mail_.box->version_seen = mail_.box->host.version;
    for (int seat = 0; seat < kMaxSeats; ++seat) take_wish(seat);
  }
  Seats decoding = 0;
  Seats reading = 0;
  for (int seat = 0; seat < kMaxSeats; ++seat)
    if (const int rows = batch_.seats[seat].ready(); rows > 0)
      (rows == 1 ? decoding : reading) |= Seats{1} << seat;
  Step step{};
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

void TokenLoop::finish(const Step& step, const Logits& logits, const std::function<int(int)>& argmax) {
  for (int row = 0; row < step.width; ++row) {
    int choice = kNoToken;
    if (step.purpose[row] == Purpose::argmax) {
      // A row of NaN chooses token 0, so that is when the logits are worth a look.
      choice = argmax(row);
      if (choice == 0 && !std::isfinite(logits(row)[0])) choice = kNotFinite;
    } else if (step.purpose[row] != Purpose::none) {
      choice = choose(step, row, logits);
    }
    const Sequence& sequence = mail_.box->sequences[step.seat[row]];
    const std::span stops(std::data(sequence.stop_ids), sequence.stop_count);
    report(batch_.finish_row(step, row, choice, std::ranges::find(stops, choice) != stops.end()));
  }
}

int TokenLoop::choose(const Step& step, int row, const Logits& logits) {
  const int seat = step.seat[row];
  const int position = step.position[row];
  const Sampling& sampling = mail_.box->sequences[seat].sampling;
  Scores& scores = mail_.box->scores[batch_.reports % kReports];
  const std::vector<float> values = logits(row);
  if (step.purpose[row] == Purpose::score) {
    scores = score(values, mail_.tokens_of(seat)[position + 1], sampling.prompt_logprobs);
    return kNoToken;
  }
  if (sampling.masked != 0 && mail_.box->mask_position[seat] != position) return kMaskMissing;
  const int choice = sample(values, sampling, position + 1, histories_[seat].data(),
                            sampling.masked != 0 ? mail_.mask_of(seat) : nullptr);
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
