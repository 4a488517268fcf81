// Which of a sequence's rows in the step a piece needs the keys and values of, and where it keeps them.
#pragma once

#include "ops/attention/share.cuh"

namespace onekernel::device {

// A chain's lie in the order of its tokens. Of a tree's, only those on the queries' paths are there.
template <class Shape>
class Paths {
 public:
  __device__ explicit Paths(const Piece<Shape>& piece) : row_(piece.row), is_tree_(piece.is_tree()) {
    const int last = piece.token(piece.count - 1);
    needed_ = is_tree_ ? 0 : (2U << last) - 1;
    for (int token = piece.token(0); is_tree_ && token <= last; ++token) needed_ |= path_of(token);
  }

  [[nodiscard]] __device__ int count() const { return count_bits(needed_); }
  [[nodiscard]] __device__ int token_at(int index) const {
    if (!is_tree_) return index;
    unsigned left = needed_;
    for (int i = 0; i < index; ++i) left &= left - 1;
    return lowest_bit(left);
  }

  // In a tree. Past the token's own depth, it is the token's.
  [[nodiscard]] __device__ int index_of_ancestor(int token, int depth) const {
    unsigned path = path_of(token);
    depth = min(depth, count_bits(path) - 1);
#pragma unroll
    for (int i = 0; i < kMaxTreeDepth; ++i) path &= i < depth ? path - 1 : path;
    return count_bits(needed_ & (path - 1) & ~path);
  }

 private:
  [[nodiscard]] __device__ unsigned path_of(int token) const { return control().step.path[row_ + token]; }

  int row_;
  bool is_tree_;
  unsigned needed_;
};

}  // namespace onekernel::device
