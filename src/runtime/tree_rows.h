// Gives the nodes of a round their rows in a step. The host and the device both compile this file.
#pragma once

#include "runtime/round.h"

namespace onekernel {

// The target runs all nodes. A draft runs those that are due for children, and their ancestors again, which
// is simpler than finding those in its cache.
class TreeRows {
 public:
  // A draft of -1 is the target.
  ONEKERNEL_SHARED TreeRows(const Loop& loop, int draft, Step& step)
      : loop_(loop),
        forest_(loop.round.forest),
        step_(step),
        draft_(draft),
        carries_(draft >= 0 && draft == loop.rules.carrier),
        // The next step may need the features or the logits of any node.
        runs_all_(draft < 0 || carries_ || loop.rules.is_multi_step) {}

  template <class Crew>
  ONEKERNEL_SHARED void add(Crew& crew) const {
    const int count = forest_.count;
    if (runs_all_) {
      // Trees that do not grow come last.
      crew.each(count, [&](int node) {
        if (grows(node)) add_row(node, ~Nodes{0}, is_due(node), node + 1 == count || !grows(node + 1));
      });
      return;
    }
    Growth& work = loop_.work;
    crew.each(count, [&](int node) { work.paths[node] = is_due(node) ? forest_.path_of(node) : 0; });
    crew.each(count, [&](int node) { work.kept[node] = work.paths[node] != 0 && fits(node); });
    crew.each(count, [&](int node) {
      Nodes all = 1;
      for (int other = 0; other < count; ++other) all |= work.kept[other] ? work.paths[other] : 0;
      if ((all >> node & 1) != 0) add_row(node, all, work.kept[node], all >> node == 1);
    });
  }

 private:
  [[nodiscard]] ONEKERNEL_SHARED bool grows(int node) const {
    return draft_ < 0 || forest_.nodes[node].deepest > 0;
  }

  [[nodiscard]] ONEKERNEL_SHARED bool is_due(int index) const {
    const TreeNode& node = forest_.nodes[index];
    const auto has_expanded = [&](const TreeNode& any) { return (any.expanded >> draft_ & 1) != 0; };
    return draft_ >= 0 && !has_expanded(node) && node.depth < node.deepest &&
           (!carries_ || node.depth == 0 || has_expanded(forest_.nodes[node.parent]));
  }

  // Beside the likelier ones. A lone tree keeps to a draft's quick width, and its other nodes stay due.
  [[nodiscard]] ONEKERNEL_SHARED bool fits(int node) const {
    static_assert(kMaxTreeDepth <= kDraftWidth);
    if (loop_.rows > kMaxWidth || count_bits(loop_.round.seats) > 1) return true;
    const float score = forest_.nodes[node].score;
    Nodes all = 0;
    for (int other = 0; other < forest_.count; ++other) {
      const float its = forest_.nodes[other].score;
      all |= its > score || (its == score && other <= node) ? loop_.work.paths[other] : 0;
    }
    return count_bits(all) <= kDraftWidth;
  }

  // `all` are the nodes that get a row.
  ONEKERNEL_SHARED void add_row(int index, Nodes all, bool proposes, bool is_last) const {
    const auto row_of = [&](int any) { return count_bits(all & ((Nodes{1} << any) - 1)); };
    const TreeNode& node = forest_.nodes[index];
    const Seat& seat = loop_.batch.seats[node.seat];
    const int row = row_of(index);
    Nodes path = Nodes{1} << row;
    for (int other = index; forest_.nodes[other].depth > 0;)
      path |= Nodes{1} << row_of(other = forest_.nodes[other].parent);
    if (is_last) step_.width = row + 1;
    step_.id[row] = node.token;
    step_.position[row] = seat.position + node.depth - (carries_ ? 1 : 0);
    step_.seat[row] = node.seat;
    step_.path[row] = static_cast<unsigned>(path >> lowest_bit(path));
    if (draft_ < 0) {
      step_.purpose[row] = seat.position + 1 == seat.known ? seat.of_last_row : seat.of_other_rows;
      return;
    }
    step_.purpose[row] = proposes ? Purpose::propose : Purpose::none;
    if (carries_ && node.depth > 0) step_.carry[row] = loop_.spare_place(forest_.nodes[node.parent].features);
    loop_.round.node_of[row] = static_cast<unsigned char>(index);
  }

  const Loop& loop_;
  const Forest& forest_;
  Step& step_;
  int draft_;
  bool carries_;
  bool runs_all_;
};

}  // namespace onekernel
