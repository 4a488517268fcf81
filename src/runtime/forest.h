// The trees of a round, and how they grow. The host and the device both compile this file.
//
// Both also run it as it is. A crew's each(count, use) calls use(i) for every i below the count, in any order
// or at once, and finishes all that came before it first. Its one(use) does so for a single call, and its
// raise(to, value) is an atomic maximum.
#pragma once

#include "runtime/tree_rules.h"

// Device code has no std::array.
// NOLINTBEGIN(*-avoid-c-arrays)
namespace onekernel {

// A draft's child for a node. With no chance, there is none.
struct alignas(8) Offer {
  int token;
  float chance;
};

struct TreeNode {
  int token;
  float score;           // the chance that its whole path is accepted
  unsigned char parent;  // a root's is itself
  unsigned char seat;
  unsigned char depth;
  unsigned char deepest;   // that its tree may grow
  unsigned char expanded;  // a bit for each draft that has offered its children
  unsigned char row;       // in the last draft's step that ran it
  unsigned char features;  // the row whose spare place has the carrier's for it
};

// A bit for each.
using Nodes = unsigned long long;

// Each node is followed by its offers.
constexpr int kNodeItems = 1 + kMaxBranches;

struct Growth {
  Offer offers[kBatchWidth][kMaxBranches];  // for each node
  float scores[kBatchWidth * kNodeItems];
  bool kept[kBatchWidth * kNodeItems];
  TreeNode nodes[kBatchWidth];
  int count;
  Nodes paths[kBatchWidth];  // while a step is made: those of the nodes that it is for
};

// One tree after another, each depth first.
struct Forest {
  int count;
  TreeNode nodes[kBatchWidth];

  // A node and its ancestors.
  [[nodiscard]] ONEKERNEL_SHARED Nodes path_of(int node) const {
    Nodes path = Nodes{1} << node;
    while (nodes[node].depth > 0) path |= Nodes{1} << (node = nodes[node].parent);
    return path;
  }

  // Calls use(child) for each, in order.
  template <class Use>
  ONEKERNEL_SHARED void for_children(int node, Use use) const {
    for (int other = node + 1; other < count && nodes[other].depth > nodes[node].depth; ++other)
      if (nodes[other].parent == node) use(other);
  }

  // Or -1.
  [[nodiscard]] ONEKERNEL_SHARED int child_with(int node, int token) const {
    int found = -1;
    for_children(node, [&](int child) { found = nodes[child].token == token ? child : found; });
    return found;
  }

  // Keeps the likeliest of the nodes and their offers: up to `most` in a tree, and `rows` in all. No child is
  // likelier than its parent, so what is dropped could never have come back.
  template <class Crew>
  ONEKERNEL_SHARED void grow(Crew& crew, Growth& work, int most, int rows) {
    const int items = count * kNodeItems;
    crew.each(items, [&](int item) { work.scores[item] = score_of(work, item); });
    crew.each(items, [&](int item) { work.kept[item] = is_kept(work, item, most, rows); });
    crew.each(items, [&](int item) { place(work, item); });
    crew.each(work.count, [&](int node) {
      nodes[node] = work.nodes[node];
      if (node == 0) count = work.count;
    });
  }

 private:
  // An offer that is a node already can only raise that one's score.
  [[nodiscard]] ONEKERNEL_SHARED float score_of(const Growth& work, int item) const {
    const int index = item / kNodeItems;
    const TreeNode node = nodes[index];
    if (item % kNodeItems > 0) {
      const Offer offer = work.offers[index][item % kNodeItems - 1];
      return offer.chance > 0 && child_with(index, offer.token) < 0 ? node.score * offer.chance : 0;
    }
    if (node.depth == 0) return 2;
    float score = node.score;
    for (const Offer offer : work.offers[node.parent])
      if (const float other = nodes[node.parent].score * offer.chance;
          offer.token == node.token && other > score)
        score = other;
    return score;
  }

  [[nodiscard]] ONEKERNEL_SHARED bool is_kept(const Growth& work, int item, int most, int rows) const {
    const float score = work.scores[item];
    if (score <= 0) return false;
    const int seat = nodes[item / kNodeItems].seat;
    for (int node = 0; node < count; ++node) {
      int ahead = 0;
      for (int i = 0; i < kNodeItems; ++i) {
        const int other = node * kNodeItems + i;
        ahead += work.scores[other] > score || (work.scores[other] == score && other < item) ? 1 : 0;
      }
      rows -= ahead;
      most -= nodes[node].seat == seat ? ahead : 0;
    }
    return rows > 0 && most > 0;
  }

  ONEKERNEL_SHARED void place(Growth& work, int item) const {
    const bool is_last = item + 1 == count * kNodeItems;
    if (!work.kept[item] && !is_last) return;
    const int index = item / kNodeItems;
    TreeNode node = nodes[index];
    if (item % kNodeItems > 0) {
      node.token = work.offers[index][item % kNodeItems - 1].token;
      node.parent = static_cast<unsigned char>(index);
      node.expanded = 0;
      ++node.depth;
    }
    if (node.depth > 0) node.score = work.scores[item];
    int own = 0;
    int parent = 0;
    for (int other = 0; other < item; ++other) {
      own += work.kept[other] ? 1 : 0;
      parent = other < node.parent * kNodeItems ? own : parent;
    }
    node.parent = static_cast<unsigned char>(parent);
    if (work.kept[item]) work.nodes[own++] = node;
    if (is_last) work.count = own;
  }
};

}  // namespace onekernel
// NOLINTEND(*-avoid-c-arrays)
