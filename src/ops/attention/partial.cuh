// How the strands of a query meet. Their partial results are polled, like activations. They need no twin,
// since the one thread that reads a word marks it again.
#pragma once

#include "device/dtypes.cuh"
#include "device/shared.cuh"
#include "ops/attention/shape.cuh"

namespace onekernel::device {

// Two columns of a softmax's result over some positions, before the division.
struct Partial {
  float outputs[2] = {};
  float top = kNoScore;  // in units of ln 2
  float total = 0;

  // One over no positions changes no bit, on either side.
  __device__ void add(const Partial& other) {
    const float largest = fmaxf(top, other.top);
    const float own = fast_exp2(top - largest);
    const float theirs = fast_exp2(other.top - largest);
    top = largest;
    total = fmaf(theirs, other.total, own * total);
    outputs[0] = fmaf(theirs, other.outputs[0], own * outputs[0]);
    outputs[1] = fmaf(theirs, other.outputs[1], own * outputs[1]);
  }
};

// The places of one query's strands. It has `count` of them, which go round and end with `own`.
template <class Shape>
class Exchange {
  static constexpr int kFloats = partial_floats(Shape::kHeadSize);
  static constexpr int kAtOnce = lesser(Shape::kStrands, 8);

 public:
  __device__ Exchange(float* memory, int row, int head, int count, int own)
      : places_(memory + (row * Shape::kHeads + head) * Shape::kStrands * kFloats),
        count_(count),
        own_(own) {}

  __device__ void send(int column, const Partial& partial) const {
    float* place = places_ + own_ * kFloats;
    store_pair(place + column, Float32::word(partial.outputs[0]), Float32::word(partial.outputs[1]));
    if (column == 0)
      store_pair(place + Shape::kHeadSize, Float32::word(partial.top), Float32::word(partial.total));
  }

  // Waits for the other strands, and adds all in order. For a whole warp, whose lanes may not all `exist`.
  [[nodiscard]] __device__ __forceinline__ Partial gather(int column, const Partial& own, bool exists) const {
    Partial sum;
#pragma unroll 1
    for (int first = 0; first < count_; first += kAtOnce) {
      unsigned words[kAtOnce][4];
      wait_until([&] {
        bool missing = false;
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          const float* place = places_ + strand(min(first + i, count_ - 1)) * kFloats;
          load_relaxed<8>(words[i], place + column);
          load_relaxed<8>(words[i] + 2, place + Shape::kHeadSize);
        }
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i)
          missing |= is_other(first + i) &&
                     max(max(words[i][0], words[i][1]), max(words[i][2], words[i][3])) == kUnwritten;
        return !missing || !exists;
      });
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i >= count_) break;
        const auto number = [&](int word) { return __uint_as_float(words[i][word]); };
        sum.add(is_other(first + i) ? Partial{{number(0), number(1)}, number(2), number(3)} : own);
        if (exists && is_other(first + i))
          store_pair(places_ + strand(first + i) * kFloats + column, kUnwritten, kUnwritten);
      }
    }
    return sum;
  }

  // Once all columns have gathered.
  __device__ void clear_totals(int index) const {
    if (is_other(index))
      store_pair(places_ + strand(index) * kFloats + Shape::kHeadSize, kUnwritten, kUnwritten);
  }

 private:
  // In rising order.
  [[nodiscard]] __device__ int strand(int index) const {
    if (count_ <= own_ + 1) return own_ + 1 - count_ + index;
    return index <= own_ ? index : index + Shape::kStrands - count_;
  }
  [[nodiscard]] __device__ bool is_other(int index) const { return index < count_ && strand(index) != own_; }

  float* places_;
  int count_;
  int own_;
};

}  // namespace onekernel::device
