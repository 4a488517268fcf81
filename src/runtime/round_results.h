// Takes in a step of a plan with trees. The host and the device both compile this file.
#pragma once

#include "runtime/round.h"

namespace onekernel {

struct Choice {
  int token;
  bool is_stop_id;
};

template <class Crew>
class StepResults {
 public:
  // It fills in `homes`. `now` is in nanoseconds.
  ONEKERNEL_SHARED StepResults(Crew& crew, const Loop& loop, const Step& step, Homes& homes, long long now)
      : crew_(crew),
        loop_(loop),
        round_(loop.round),
        forest_(loop.round.forest),
        step_(step),
        homes_(homes),
        now_(now) {}

  // For a draft's step. `offer(row, branch)` is asked for the rows that propose.
  template <class GetOffer>
  ONEKERNEL_SHARED void take_offers(GetOffer offer) const {
    const int draft = step_.model - 1;
    const bool is_pass = round_.is_under_way();
    const bool carries = draft == loop_.rules.carrier;
    crew_.each(loop_.rows, [&](int row) {
      leave_homeless(row);
      for (Offer& each : loop_.work.offers[row]) each = {kNoToken, 0};
      if (row > 0) return;
      const float time = took();
      if (time == 0) return;
      if (is_pass) Pacer::note(round_.pacer.times_of(round_.sequences).pass, time);
      if (!is_pass && step_.width >= kMaxWidth)
        Pacer::note(round_.pacer.row_time, time / static_cast<float>(step_.width));
    });
    if (!is_pass) return;
    crew_.each(step_.width * kMaxBranches, [&](int item) {
      const int row = item / kMaxBranches;
      const int branch = item % kMaxBranches;
      const bool proposes = step_.purpose[row] == Purpose::propose;
      if (!proposes && step_.path[row] == 0) return;
      const int index = round_.node_of[row];
      if (proposes && branch < loop_.rules.branches) loop_.work.offers[index][branch] = offer(row, branch);
      if (branch > 0) return;
      TreeNode& node = forest_.nodes[index];
      if (proposes) node.expanded |= 1 << draft;
      node.row = static_cast<unsigned char>(row);
      if (!carries || !any_proposes()) return;
      node.features = node.row;
      homes_.place[row] = loop_.spare_place(row);
    });
    forest_.grow(crew_, loop_.work, loop_.rules.nodes, loop_.rows);
  }

  // For the target's. `choose(row)` gives a Choice. In a tree it is asked along the accepted path alone.
  template <class Choose>
  ONEKERNEL_SHARED void take_choices(Choose choose, Outcome* outcomes) const {
    crew_.each(loop_.rows, [&](int row) {
      leave_homeless(row);
      if (row < step_.width) outcomes[row] = {step_.seat[row], kRejected, Ending::none};
    });
    crew_.each(step_.width, [&](int first) {
      if (step_.is_tentative(first)) return;
      for (int row = first; row >= 0;) {
        const Choice choice = choose(row);
        const Outcome outcome = outcomes[row] = accept(
            row, step_.path[row] == 0 ? loop_.batch.finish_row(step_, row, choice.token, choice.is_stop_id)
                                      : loop_.batch.advance(step_, row, choice.token, choice.is_stop_id));
        const bool goes_on = step_.path[row] != 0 && outcome.token >= 0 && outcome.ending == Ending::none;
        row = goes_on ? forest_.child_with(row, outcome.token) : -1;
      }
    });
    crew_.one([&] { end_round(outcomes); });
  }

 private:
  // Else a GPU keeps no features.
  [[nodiscard]] ONEKERNEL_SHARED bool any_proposes() const {
    for (int row = step_.width - 1; row >= 0; --row)
      if (step_.purpose[row] == Purpose::propose) return true;
    return false;
  }

  ONEKERNEL_SHARED void leave_homeless(int row) const {
    homes_.place[row] = Homes::kNone;
    homes_.is_moved[row] = false;
    if (row == 0) homes_.model = step_.model;
  }

  // The step's time, or 0 for a launch's first. Once for each step.
  [[nodiscard]] ONEKERNEL_SHARED float took() const {
    const long long began = round_.began;
    round_.began = now_;
    return began == 0 || now_ <= began ? 0 : static_cast<float>(now_ - began);
  }

  [[nodiscard]] ONEKERNEL_SHARED Outcome accept(int row, Outcome outcome) const {
    const int seat = outcome.seat;
    const int position = step_.position[row];
    if (outcome.token >= 0 && position + 1 < loop_.positions)
      loop_.tokens_of(seat)[position + 1] = outcome.token;
    homes_.is_moved[row] = outcome.is_accepted = step_.is_tentative(row);
    if (outcome.is_accepted || loop_.rules.carrier >= 0) homes_.place[row] = loop_.place_of(seat, position);
    for (int draft = 0; draft < loop_.rules.drafts; ++draft)
      if (const int lag = position + 1 - round_.drafted[draft][seat]; lag > outcome.lag)
        outcome.lag = lag < Outcome::kLongLag ? lag : Outcome::kLongLag;
    return outcome;
  }

  ONEKERNEL_SHARED void end_round(Outcome* outcomes) const {
    const float time = took();
    const bool has_proposals = forest_.count > round_.sequences;
    if (has_proposals) round_.pacer.note_round();
    for (int root = 0, end = 0; has_proposals && root < forest_.count; root = end) {
      int reached = 0;
      for (end = root + 1; end < forest_.count && step_.is_tentative(end); ++end)
        reached += outcomes[end].is_accepted ? 1 : 0;
      outcomes[root].proposed = end - root - 1;
      if (end > root + 1 && outcomes[root].ending == Ending::none)
        round_.pacer.note_tree(forest_.nodes[root].deepest, reached);
    }
    // Passes that offered nothing have failed too.
    const bool was_round = has_proposals || (round_.is_under_way() && loop_.rules.drafts > 0);
    if (was_round && !has_proposals) round_.pacer.note_tree(1, 0);
    forest_.count = 0;
    if (time == 0 || round_.sequences == 0) return;
    Pacer::Times& times = round_.pacer.times_of(round_.sequences);
    Pacer::note(was_round ? times.verify : times.plain, time);
    round_.verify_ns += was_round ? static_cast<long long>(time) : 0;
    round_.verifies += was_round ? 1 : 0;
  }

  Crew& crew_;
  const Loop& loop_;
  Round& round_;
  Forest& forest_;
  const Step& step_;
  Homes& homes_;
  long long now_;
};

}  // namespace onekernel
