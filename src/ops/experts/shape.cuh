// The numbers of a stage of experts. A choice is numbered token * kChosen + its rank among the token's.
#pragma once

#include "device/formula.cuh"

namespace onekernel::device {

template <int kExpertCount, int kChosenCount, int kInputColumns, int kOutputColumns, int kArmCount,
          bool kSharesInput>
struct ExpertShape {
  static constexpr int kExperts = kExpertCount;
  static constexpr int kChosen = kChosenCount;
  static constexpr int kDepth = kInputColumns;
  static constexpr int kColumns = kOutputColumns;
  static constexpr int kArms = kArmCount;
  static constexpr int kTileColumns = kTileRows / kArms;
  static constexpr int kTiles = kColumns / kTileColumns;  // of each expert

  // Past its end, a choice's input stands for its last columns, so that nothing waits for the next choice's.
  __device__ static int input_column(int rank, int column) {
    return kSharesInput ? column : rank * kDepth + min(column, kDepth - 8 + column % 8);
  }
  __device__ static int output_column(int rank, int column) { return rank * kColumns + column; }

  // A route is garbage once a wait has been given up, and must not lead out of the matrix even then.
  template <class AnySite>
  __device__ static int expert_at(const AnySite& site) {
    return static_cast<int>(fminf(fmaxf(site.evaluate(kValue, 0), 0), kExperts - 1));
  }
};

}  // namespace onekernel::device
