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

// The places of one query's `count` strands. The worker that merges them has the first `own` itself.
template <class Shape>
class Exchange {
  static constexpr int kFloats = partial_floats(Shape::kHeadSize);
  static constexpr int kAtOnce = lesser(Shape::kStrands, 8);

 public:
  __device__ Exchange(float* memory, int row, int head, int count, int own)
      : places_(memory + (row * Shape::kHeads + head) * Shape::kStrands * kFloats),
        count_(count),
        own_(own) {}

  __device__ void send(int strand, int column, const Partial& partial) const {
    float* place = places_ + strand * kFloats;
    store_pair(place + column, Float32::word(partial.outputs[0]), Float32::word(partial.outputs[1]));
    if (column == 0)
      store_pair(place + Shape::kHeadSize, Float32::word(partial.top), Float32::word(partial.total));
  }

  // Waits for the other strands, and adds them in order. For a whole warp, whose lanes may not all `exist`.
  __device__ __forceinline__ void gather(int column, Partial& sum, bool exists) const {
#pragma unroll 1
    for (int first = own_; first < count_; first += kAtOnce) {
      unsigned words[kAtOnce][4];
      wait_until([&] {
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          const float* place = places_ + min(first + i, count_ - 1) * kFloats;
          load_relaxed<8>(words[i], place + column);
          load_relaxed<8>(words[i] + 2, place + Shape::kHeadSize);
        }
        unsigned largest = 0;
#pragma unroll
        for (int i = 0; i < 4 * kAtOnce; ++i) largest = max(largest, words[i / 4][i % 4]);
        return largest != kUnwritten || !exists;
      });
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i >= count_) break;
        const auto number = [&](int word) { return __uint_as_float(words[i][word]); };
        sum.add({{number(0), number(1)}, number(2), number(3)});
        if (exists) store_pair(places_ + (first + i) * kFloats + column, kUnwritten, kUnwritten);
      }
    }
  }

  // Once all columns have gathered.
  __device__ void clear_totals(int strand) const {
    if (strand >= own_ && strand < count_)
      store_pair(places_ + strand * kFloats + Shape::kHeadSize, kUnwritten, kUnwritten);
  }

 private:
  float* places_;
  int count_;
  int own_;
};

}  // namespace onekernel::device
