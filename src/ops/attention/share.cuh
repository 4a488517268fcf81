// How a team divides a step's attention.
//
// Positions come in rounds, and strand s has the rounds s, s + kStrands and so on. The members list the
// strands of all queries alike, and each takes a stretch of that list. Whoever has the first strand of some
// queries merges them all. The others have theirs at the start of their stretch, so no wait can cycle.
#pragma once

#include "device/math.cuh"
#include "device/shared.cuh"

namespace onekernel::device {

struct Place {
  int strand;  // among those that the queries have, in the order of their numbers
  int round;
};

// The strands from `begin` to `end` of up to kAttentionQueries of a sequence's queries for one KV head, which
// are counted by token and then by head.
template <class Shape>
struct Piece {
  int row;  // of the sequence's first token in the step
  int first;
  int count;
  int begin;
  int end;

  [[nodiscard]] __device__ bool exists() const { return begin < end; }
  [[nodiscard]] __device__ bool merges() const { return begin == 0; }
  [[nodiscard]] __device__ int token(int query) const { return (first + query) / Shape::kSharing; }
  [[nodiscard]] __device__ int first_position() const { return control().step.position[row]; }
  [[nodiscard]] __device__ bool is_tree() const { return Shape::kHasTrees && control().step.path[row] != 0; }
  [[nodiscard]] __device__ int depth_of(int node) const {
    return count_bits(control().step.path[row + node]) - 1;
  }
  // A node's depth is at most its number. Rounds that it does not see change none of its bits.
  [[nodiscard]] __device__ int first_round() const {
    if constexpr (Shape::kWindow == 0) return 0;
    return max(first_position() + (is_tree() ? 0 : token(0)) - Shape::window() + 1, 0) /
           Shape::kRoundPositions;
  }
  [[nodiscard]] __device__ int last_round() const {
    const int last = is_tree() ? min(token(count - 1), kMaxTreeDepth) : token(count - 1);
    return (first_position() + last) / Shape::kRoundPositions;
  }
  [[nodiscard]] __device__ int rounds() const { return last_round() - first_round() + 1; }
  [[nodiscard]] __device__ int strands() const { return min(rounds(), Shape::kStrands); }

  [[nodiscard]] __device__ Place start() const { return start_of(begin); }
  [[nodiscard]] __device__ Place after(Place place) const {
    const int round = place.round + Shape::kStrands;
    return round <= last_round() ? Place{place.strand, round} : start_of(place.strand + 1);
  }

 private:
  // Under a window, the strands with the lowest numbers may begin last.
  [[nodiscard]] __device__ Place start_of(int strand) const {
    if constexpr (Shape::kWindow == 0) return {strand, strand};
    const int early = min(Shape::kStrands - first_round() % Shape::kStrands, strands());
    const int late = strands() - early;
    return {strand, first_round() + (strand < late ? early + strand : strand - late)};
  }
};

// One member's pieces. For a whole warp, whose lanes work out a row each.
template <class Shape, int kRows>
class Share {
  // Queries are grouped by whole tokens, or one token's are cut into parts.
  static constexpr int kTokens =
      Shape::kSharing > kAttentionQueries ? 1 : kAttentionQueries / Shape::kSharing;
  static constexpr int kParts = ceil_div(Shape::kSharing, kAttentionQueries);
  static constexpr int kLaneRows = ceil_div(kRows, kLanes);

  // Of the group that begins at a row: which of its parts' strands are left. Bit fields would go to the
  // stack.
  struct Stretch {
    unsigned word = 0;

    [[nodiscard]] __device__ int begin() const { return static_cast<int>(word & 0x7FF); }
    [[nodiscard]] __device__ int end() const { return static_cast<int>(word >> 11 & 0x7FF); }
    [[nodiscard]] __device__ int token() const { return static_cast<int>(word >> 22 & 0x3F); }  // its first
    [[nodiscard]] __device__ int tokens() const { return static_cast<int>(word >> 28); }
  };
  static_assert(kParts * Shape::kStrands < 1 << 11);

 public:
  __device__ Share(int member, int members, int lane) {
    // Decoding alone is the most urgent, and needs no list.
    if (kRows == kMaxWidth && control().step.width == 1) {
      const Stretch alone{1U << 28};
      const int strands = lane == 0 ? kParts * piece_of(0, alone, 0).strands() : 0;
      stretches_[0].word =
          alone.word | start_of(member + 1, members, strands) << 11 | start_of(member, members, strands);
    } else {
      divide(member, members, lane);
    }
  }

  // The next piece. It does not exist after the last.
  __device__ Piece<Shape> next(int lane) {
    const auto own = [&](int row) {
      return Stretch{row < kLanes ? stretches_[0].word : stretches_[kLaneRows - 1].word};
    };
    const Rows left = rows_where<kRows>(lane, [&](int row) { return own(row).begin() < own(row).end(); });
    if (left == 0) return {};
    const int row = first_of(left);
    const Stretch stretch{__shfl_sync(kAllLanes, own(row).word, row)};
    const int strands = piece_of(row, stretch, 0).strands();
    const int part = kParts == 1 ? 0 : stretch.begin() / strands;
    Piece<Shape> piece = piece_of(row, stretch, part);
    piece.begin = stretch.begin() - part * strands;
    piece.end = kParts == 1 ? stretch.end() : min(stretch.end() - part * strands, strands);
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i)
      if (i * kLanes + lane == row) stretches_[i].word += piece.end - piece.begin;
    return piece;
  }

 private:
  // Of a member's stretch. With little work, only the first members have any, and those are ready soonest.
  __device__ static int start_of(int member, int members, int total) {
    return max(min(member, total), member * total / members);
  }

  __device__ __forceinline__ void divide(int member, int members, int lane) {
    const Step& step = control().step;
    const Rows firsts = rows_where<kRows>(
        lane, [&](int row) { return row == 0 || row >= step.width || step.seat[row] != step.seat[row - 1]; });
    int strands[kLaneRows];
    int cost[kLaneRows];  // of each, in rounds
    int before[kLaneRows];
    int total = 0;
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const int row = min(i * kLanes + lane, kRows - 1);
      const int token = __clzll(static_cast<long long>(firsts << (63 - row)));
      const Rows later = firsts >> row >> 1;
      const int group = tokens_in_group(row - token, members);
      const unsigned tokens = min(later == 0 ? kRows - row : first_of(later) + 1, group);
      stretches_[i].word = tokens << 28 | token << 22;
      const Piece<Shape> whole = piece_of(row, stretches_[i], 0);
      strands[i] = i * kLanes + lane < step.width && token % group == 0 ? kParts * whole.strands() : 0;
      cost[i] = max(ceil_div(whole.rounds(), Shape::kStrands), 1);
      int sum = strands[i] * cost[i];
#pragma unroll
      for (int distance = 1; distance < lesser(kRows, kLanes); distance *= 2)
        if (const int other = __shfl_up_sync(kAllLanes, sum, distance); lane >= distance) sum += other;
      before[i] = total + sum - strands[i] * cost[i];
      total += __shfl_sync(kAllLanes, sum, lesser(kRows, kLanes) - 1);
    }
    const int from = start_of(member, members, total);
    const int to = start_of(member + 1, members, total);
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const auto strand_at = [&](int bound) {
        return min(ceil_div(max(bound - before[i], 0), cost[i]), strands[i]);
      };
      stretches_[i].word |= strand_at(to) << 11 | strand_at(from);
    }
  }

  // A tree's tokens each have other rows to work out, so they share a piece only for want of members.
  __device__ static int tokens_in_group(int root, int members) {
    const Piece<Shape> alone{root, 0, 1};
    if (!alone.is_tree()) return kTokens;
    return min(max(ceil_div(control().step.width * alone.strands(), members), 1), kTokens);
  }

  __device__ static Piece<Shape> piece_of(int row, Stretch stretch, int part) {
    return {row - stretch.token(), stretch.token() * Shape::kSharing + part * kAttentionQueries,
            min(stretch.tokens() * Shape::kSharing - part * kAttentionQueries, kAttentionQueries)};
  }

  Stretch stretches_[kLaneRows];
};

}  // namespace onekernel::device
