// What the host hands to the wide kernel. Both compile this file.
#pragma once

#include "device/arguments.h"

namespace onekernel::device::wide {

// A stage's record is 64-bit words: addresses and numbers. Those from kOperandWords on are its operands.
enum StageWord : int {  // NOLINT(performance-enum-size): these index records
  kStageBody,
  kStageOutput,  // 0 if only its cache is wanted
  kStageCache,
  kStageMatrix,
  kStageTiles,    // of its matrix or of each expert's, or 0
  kStageBlocks,   // in each of those
  kStageMeeting,  // after how many meetings of the workers its matmul's input is there
  kStageExperts,  // or 0
  kStageChosen,
  kStageSends,      // its output to all ranks
  kStageSideBytes,  // of its matrix's spans
  kStageBlockBytes,
};
static_assert(int{kStageBlockBytes} < int{kOperandWords});

struct Arguments {
  const unsigned long long* stages;
  int stage_count;
  int stage_words;

  // One sequence's tokens.
  int width;
  int first_position;
  const int* ids;
  const int* pages;

  char* staged;       // a matmul's input, or attention's queries
  float* stats;       // kMaxStats for each token
  Counter* meetings;  // zero at launch
  long long wait_limit_ns;
  int* failed;  // in mapped host memory
  int given;    // as in Sequence
  Ranks ranks;
};

}  // namespace onekernel::device::wide
