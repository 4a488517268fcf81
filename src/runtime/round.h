// Where the token loop of a plan with trees stands. The host and the device both compile this file.
//
// A round plants a root for each decoding sequence. In each of its passes, a draft runs the trees so far and
// offers children for their new nodes. Then the target runs them, and each sequence follows its choices down.
// The host's wishes wait until a round has ended.
#pragma once

#include "runtime/batch.h"
#include "runtime/forest.h"
#include "runtime/pacer.h"

// Device code has no std::array.
// NOLINTBEGIN(*-avoid-c-arrays)
namespace onekernel {

// All zeros is a fresh one, but for begin_launch().
struct alignas(16) Round {
  static constexpr int kAnyModel = -1;

  Forest forest;  // empty between rounds
  int depth;      // of this round
  int passes;     // that have begun
  int next_depth;
  int promised;  // the next step's model
  Seats seats;   // that the drafts run

  // Of the step that runs.
  unsigned char node_of[kBatchWidth];  // a row that proposes
  int sequences;                       // 0 while a prompt is read
  long long began;                     // in nanoseconds, or 0

  Drafting drafting[kMaxSeats];
  int drafted[kMaxDrafts][kMaxSeats];  // positions that each draft's cache holds
  Pacer pacer;
  long long verify_ns;  // in all
  long long verifies;

  [[nodiscard]] ONEKERNEL_SHARED bool is_under_way() const { return forest.count > 0; }

  ONEKERNEL_SHARED void begin_launch() {
    promised = kAnyModel;
    began = 0;
  }

  // Only the host knows the mask that would follow a proposed token.
  ONEKERNEL_SHARED void enter(int seat, const Sequence& sequence) {
    drafting[seat] = sequence.sampling.masked != 0 ? Drafting::never : sequence.drafting;
    for (auto& own : drafted) own[seat] = sequence.drafted;
  }
};

// What both halves of a step's end work on.
struct Loop {
  const TreeRules& rules;
  Batch& batch;
  Round& round;
  Growth& work;
  int rows;  // of a step

  // A row for each seat.
  int* tokens;
  const int* pages;
  int positions;
  int spare_page;

  [[nodiscard]] ONEKERNEL_SHARED int* tokens_of(int seat) const { return tokens + 1LL * seat * positions; }
  [[nodiscard]] ONEKERNEL_SHARED int place_of(int seat, int position) const {
    return pages[(1LL * seat * positions + position) / kPagePositions] * kPagePositions +
           position % kPagePositions;
  }
  [[nodiscard]] ONEKERNEL_SHARED int spare_place(int row) const { return spare_page * kPagePositions + row; }
};

}  // namespace onekernel
// NOLINTEND(*-avoid-c-arrays)
