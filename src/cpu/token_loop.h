// The loop's side of the mailbox, and the choice of tokens: what device/conductor.cuh does on a GPU.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "plan/plan.h"
#include "runtime/mailbox.h"
#include "runtime/round_results.h"
#include "runtime/sampling.h"

namespace onekernel::cpu {

class TokenLoop {
 public:
  // What each model's last step has left in a row.
  struct Outputs {
    std::function<std::vector<float>(int model, int row)> logits;
    std::function<int(int row)> argmax;  // the target's
  };

  TokenLoop(const Mail& mail, const Plan& plan);

  void begin_launch() { round_.begin_launch(); }
  // Takes in the host's wishes first. Its width is 0 if nothing can run.
  Step next_step();
  // Chooses and reports. With trees, it says what must be kept.
  std::optional<Homes> finish(const Step& step, const Outputs& outputs);

 private:
  [[nodiscard]] Loop loop();
  void take_wish(int seat);
  Choice choose(const Step& step, int row, const Outputs& outputs);
  int sample_row(const Step& step, int row, const Outputs& outputs);
  // Of a draft's row, by the target's ids.
  [[nodiscard]] std::vector<float> draft_logits(int model, int row, const Outputs& outputs) const;
  void report(const Outcome& outcome);

  Mail mail_;
  const Plan* plan_;
  TreeRules rules_;
  int vocabulary_;
  Batch batch_{};
  Round round_{};
  Growth work_{};
  std::vector<std::vector<History>> histories_;
};

}  // namespace onekernel::cpu
