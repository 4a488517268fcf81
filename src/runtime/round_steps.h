// Makes the next step of a plan with trees. The host and the device both compile this file.
#pragma once

#include "runtime/ngram.h"
#include "runtime/tree_rows.h"

namespace onekernel {

template <class Crew>
class StepMaker {
 public:
  // The seats are as for Batch::make_step.
  ONEKERNEL_SHARED StepMaker(Crew& crew, const Loop& loop, Seats decoding, Seats reading, Step& step)
      : crew_(crew),
        loop_(loop),
        rules_(loop.rules),
        round_(loop.round),
        decoding_(decoding),
        reading_(reading),
        step_(step) {}

  // If the promised model has nothing to do, the width is 0 though some seats are ready.
  ONEKERNEL_SHARED void run() {
    crew_.each(loop_.rows, [&](int row) {
      step_.path[row] = 0;
      step_.carry[row] = 0;
      if (row == 0 && !round_.is_under_way()) decide();
    });
    if (rules_.has_ngram && round_.is_under_way() && round_.passes == 0) add_repeats();
    const int model = round_.promised;
    const bool has_trees = round_.is_under_way() && (model == 0 || round_.passes >= rules_.drafts);
    if (has_trees) TreeRows(loop_, model - 1, step_).add(crew_);
    crew_.one([&] {
      step_.model = model;
      if (!has_trees && model == 0) loop_.batch.make_step(decoding_, reading_, step_, loop_.rows);
      if (!has_trees && model > 0) catch_up(model - 1);
      round_.sequences = reading_ == 0 ? count_bits(decoding_) : 0;
      step_.next_model = round_.promised = model == 0 ? after_target() : after_draft();
    });
    crew_.each(step_.width, [&](int row) { complete(row, model - 1); });
  }

 private:
  [[nodiscard]] ONEKERNEL_SHARED int position_of(int seat) const { return loop_.batch.seats[seat].position; }
  ONEKERNEL_SHARED static int least(int a, int b) { return a < b ? a : b; }

  [[nodiscard]] ONEKERNEL_SHARED int deepest(int index) const {
    const Seat& seat = loop_.batch.seats[index];
    const int depth = least(round_.next_depth, least(seat.limit, rules_.positions) - 1 - seat.position);
    return round_.drafting[index] == Drafting::always ? depth : least(depth, seat.end - seat.known - 1);
  }

  // Each tree needs a row beside its root, and prompts come first.
  [[nodiscard]] ONEKERNEL_SHARED bool has_room() const {
    return 2 * count_bits(decoding_ | reading_) <= loop_.rows;
  }

  [[nodiscard]] ONEKERNEL_SHARED int depth_for(Seats seats) const {
    if (!has_room()) return 0;
    bool adapts = false;
    for (; seats != 0; seats &= seats - 1) {
      const int seat = lowest_bit(seats);
      if (position_of(seat) + 1 >= rules_.positions || (reading_ == 0 && !is_worth_it(seat))) continue;
      if (round_.drafting[seat] == Drafting::always) return rules_.depth;
      adapts |= round_.drafting[seat] == Drafting::adaptive;
    }
    return adapts ? round_.pacer.depth_for(rules_, count_bits(decoding_ | reading_)) : 0;
  }

  // The first position that a draft must run, up to that of the root, which it always must.
  [[nodiscard]] ONEKERNEL_SHARED int first_missing(int draft, int seat) const {
    return least(round_.drafted[draft][seat], position_of(seat) - rules_.shift_of(draft));
  }
  [[nodiscard]] ONEKERNEL_SHARED int missing(int draft, int seat) const {
    return position_of(seat) - rules_.shift_of(draft) + 1 - first_missing(draft, seat);
  }

  // The first draft that could not reach the roots in one step, or -1.
  [[nodiscard]] ONEKERNEL_SHARED int first_behind() const {
    for (int draft = 0; draft < rules_.drafts; ++draft) {
      int rows = 0;
      for (Seats left = round_.seats; left != 0; left &= left - 1) {
        const int own = missing(draft, lowest_bit(left));
        rows += own;
        if (own > kMaxWidth || rows > loop_.rows) return draft;
      }
    }
    return -1;
  }

  // All sequences wait while a draft catches up, so that must take less than half of what is left to save.
  [[nodiscard]] ONEKERNEL_SHARED bool is_worth_it(int index) const {
    if (rules_.drafts == 0 || round_.drafting[index] == Drafting::always || missing(0, index) <= kMaxWidth)
      return true;
    const Seat& seat = loop_.batch.seats[index];
    const int sequences = count_bits(decoding_);
    return static_cast<float>(missing(0, index)) * static_cast<float>(2 * sequences) *
               round_.pacer.row_time <=
           static_cast<float>(seat.end - seat.known) * round_.pacer.times_of(sequences).plain;
  }

  // Between rounds: begins one, unless the target is to go on alone or a draft must catch up first.
  ONEKERNEL_SHARED void decide() const {
    if (round_.promised == Round::kAnyModel) round_.next_depth = reading_ == 0 ? depth_for(decoding_) : 0;
    Seats able = 0;
    Seats growing = 0;
    int depth = 0;
    for (Seats left = round_.next_depth > 0 ? decoding_ : 0; left != 0; left &= left - 1) {
      const int index = lowest_bit(left);
      const Seat& seat = loop_.batch.seats[index];
      if (round_.drafting[index] == Drafting::never || seat.position < seat.given ||
          seat.position >= rules_.positions)
        continue;
      able |= Seats{1} << index;
      if (deepest(index) <= 0 || !is_worth_it(index)) continue;
      growing |= Seats{1} << index;
      const int own = round_.drafting[index] == Drafting::always ? round_.next_depth : deepest(index);
      depth = own > depth ? own : depth;
    }
    const bool is_wanted = growing != 0 && reading_ == 0 && has_room();
    if (!is_wanted) round_.next_depth = 0;
    round_.seats = is_wanted ? growing : able;
    const int behind = is_wanted ? first_behind() : -1;
    const int needed = !is_wanted || rules_.drafts == 0 ? 0 : 1 + (behind < 0 ? 0 : behind);
    if (round_.promised == Round::kAnyModel) round_.promised = needed;
    if (!is_wanted || behind >= 0 || round_.promised != needed) return;

    round_.depth = depth;
    round_.passes = 0;
    // Those that grow come first.
    for (Seats left = growing; left != 0; left &= left - 1)
      plant(lowest_bit(left), deepest(lowest_bit(left)));
    for (Seats left = decoding_ & ~growing; left != 0; left &= left - 1) plant(lowest_bit(left), 0);
  }

  ONEKERNEL_SHARED void plant(int seat, int depth) const {
    const int index = round_.forest.count++;
    TreeNode& root = round_.forest.nodes[index] = {kNoToken, 1};
    root.parent = static_cast<unsigned char>(index);
    root.seat = static_cast<unsigned char>(seat);
    root.deepest = static_cast<unsigned char>(depth);
  }

  // Gives each root a chain.
  ONEKERNEL_SHARED void add_repeats() const {
    Forest& forest = round_.forest;
    const int roots = forest.count;
    const auto word_of = [&](int root) -> int& { return loop_.work.offers[root][0].token; };
    crew_.each(roots, [&](int root) {
      loop_.work.nodes[root] = forest.nodes[root];
      word_of(root) = 0;
    });
    for (int root = 0; root < roots && forest.nodes[root].deepest > 0; ++root) {
      const int seat = forest.nodes[root].seat;
      const int last = position_of(seat);
      crew_.each(least(last, Repeat::kReach), [&](int i) {
        const Repeat repeat = Repeat::at(loop_.tokens_of(seat), last, i + 1);
        if (repeat.word != 0) crew_.raise(word_of(root), repeat.word);
      });
    }
    crew_.one([&] {
      const int longest = least(rules_.nodes, loop_.rows / roots) - 1;
      forest.count = 0;
      for (int root = 0; root < roots; ++root) {
        TreeNode node = loop_.work.nodes[root];
        const Repeat repeat{word_of(root)};
        const int length = repeat.word == 0 ? 0 : least(longest, node.deepest);
        for (; node.depth <= length; ++node.depth, node.score *= repeat.chance()) {
          node.parent = static_cast<unsigned char>(forest.count - (node.depth > 0 ? 1 : 0));
          if (node.depth > 0)
            node.token = repeat.token(loop_.tokens_of(node.seat), position_of(node.seat), node.depth);
          forest.nodes[forest.count++] = node;
        }
      }
    });
  }

  // The tokens that a draft lacks, as far as they fit. In a round they all do, and end with the roots.
  ONEKERNEL_SHARED void catch_up(int draft) const {
    int row = 0;
    int root = 0;
    for (Seats left = round_.seats; left != 0 && row < loop_.rows; left &= left - 1) {
      const int seat = lowest_bit(left);
      int position = first_missing(draft, seat);
      for (const int end = row + least(missing(draft, seat), least(kMaxWidth, loop_.rows - row)); row < end;
           ++row) {
        step_.id[row] = kNoToken;
        step_.position[row] = position++;
        step_.seat[row] = static_cast<unsigned char>(seat);
        step_.purpose[row] = Purpose::none;
      }
      round_.drafted[draft][seat] = position;
      if (!round_.is_under_way()) continue;
      while (round_.forest.nodes[root].seat != seat) ++root;
      step_.purpose[row - 1] = Purpose::propose;
      round_.node_of[row - 1] = static_cast<unsigned char>(root);
    }
    step_.width = row;
  }

  // These two give the model of the step after this one.
  [[nodiscard]] ONEKERNEL_SHARED int after_target() const {
    Seats unread = reading_;
    for (int row = 0; unread != 0 && row < step_.width; ++row)
      if (step_.position[row] + 1 == loop_.batch.seats[step_.seat[row]].known)
        unread &= ~(Seats{1} << step_.seat[row]);
    round_.next_depth = unread == 0 ? depth_for(decoding_ | reading_) : 0;
    return round_.next_depth > 0 && rules_.drafts > 0 ? 1 : 0;
  }
  [[nodiscard]] ONEKERNEL_SHARED int after_draft() const {
    if (round_.is_under_way())
      return ++round_.passes < round_.depth * rules_.drafts ? 1 + round_.passes % rules_.drafts : 0;
    const int behind = first_behind();
    return round_.next_depth == 0 ? 0 : 1 + (behind < 0 ? 0 : behind);
  }

  // Looks up what lies in the seat's tables.
  ONEKERNEL_SHARED void complete(int row, int draft) const {
    const int seat = step_.seat[row];
    const int shift = draft < 0 ? 0 : rules_.shift_of(draft);
    if (step_.id[row] == kNoToken) step_.id[row] = loop_.tokens_of(seat)[step_.position[row] + shift];
    if (draft < 0) return;
    // A table that is padded less than the target's lacks ids that no text has.
    if (step_.id[row] >= rules_.ids[draft]) step_.id[row] = 0;
    if (shift > 0 && !step_.is_tentative(row)) step_.carry[row] = loop_.place_of(seat, step_.position[row]);
  }

  Crew& crew_;
  const Loop loop_;
  const TreeRules& rules_;
  Round& round_;
  Seats decoding_;
  Seats reading_;
  Step& step_;
};

}  // namespace onekernel
