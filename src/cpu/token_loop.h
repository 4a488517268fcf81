// The loop's side of the mailbox, and the choice of tokens: what device/conductor.cuh does on a GPU.
#pragma once

#include <functional>
#include <vector>

#include "runtime/mailbox.h"
#include "runtime/sampling.h"

namespace onekernel::cpu {

class TokenLoop {
 public:
  // A row of the logits that the step has left.
  using Logits = std::function<std::vector<float>(int row)>;

  TokenLoop(const Mail& mail, int vocabulary) : mail_(mail), vocabulary_(vocabulary), histories_(kMaxSeats) {}

  // Takes in the host's wishes first. Its width is 0 if nothing can run.
  Step next_step();
  // Chooses and reports. `argmax` has a choice for each row.
  void finish(const Step& step, const Logits& logits, const std::function<int(int row)>& argmax);

 private:
  void take_wish(int seat);
  int choose(const Step& step, int row, const Logits& logits);
  void report(const Outcome& outcome);

  Mail mail_;
  int vocabulary_;
  Batch batch_{};
  std::vector<std::vector<History>> histories_;
};

}  // namespace onekernel::cpu
