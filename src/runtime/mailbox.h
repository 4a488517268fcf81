// What the host and a running token loop tell each other. On a GPU it lies in mapped memory, and both compile
// this file.
//
// Neither side ever waits for the other. The host states what it wishes for each seat, and then counts up the
// version. The loop looks at the wishes between steps, sends a report for each row, and ends when nothing can
// run. Each sequence gets exactly one report with an ending, and until then its seat and pages are in use.
#pragma once

#include "runtime/batch.h"

// Device code has no std::array.
// NOLINTBEGIN(*-avoid-c-arrays)
namespace onekernel {

// One word, so that its halves change together. All else of the seat is written before it.
struct alignas(8) Wish {
  int serial;  // another number brings another sequence
  int limit;   // positions that have pages, or kLeave
};

struct Bias {
  int id;
  float value;
};

struct Logprob {
  int id;
  float value;
};

// Of a row whose sequence asked for them.
struct Scores {
  float of_token;
  int count;
  Logprob likeliest[kMaxLogprobs];  // in no order
};

// A ring. The loop ends, and is started again, if the host falls so far behind.
constexpr unsigned kReports = 4096;
constexpr unsigned kMostReportsAtOnce = kBatchWidth + kMaxSeats;

// One word, which a GPU looks at every few microseconds.
struct alignas(8) HostState {
  static constexpr unsigned kHalt = 1U << 31;

  unsigned version;  // with kHalt, the loop ends after its step and keeps its sequences
  unsigned reports_read;
};

struct Mailbox {
  HostState host;
  Wish wishes[kMaxSeats];
  Sequence sequences[kMaxSeats];
  int mask_position[kMaxSeats];  // of the row whose choice the seat's mask is for

  // The loop writes these when it ends.
  unsigned version_seen;  // another one, if it ended with rows left to run
  int steps;
  int failed;
  unsigned long long verify_ns;  // of all steps over trees
  unsigned long long verifies;

  unsigned long long reports[kReports];  // an Outcome's word, or 0 until it is sent
  Scores scores[kReports];
};

// A GPU's sampler takes a row of logits, and of its mask, in parts of this many.
constexpr int kLogitPart = 256;

// The mailbox, and the tables that follow it, which have a row for each seat.
struct Mail {
  Mailbox* box;
  int* tokens;
  int* pages;
  unsigned* masks;  // a bit for each token id, set if it may be chosen
  Bias* biases;
  int positions;  // in a row of tokens: whole pages
  int mask_words;

  [[nodiscard]] ONEKERNEL_SHARED int* tokens_of(int seat) const { return tokens + 1LL * seat * positions; }
  [[nodiscard]] ONEKERNEL_SHARED long long pages_at(int seat) const {
    return 1LL * seat * (positions / kPagePositions);
  }
  [[nodiscard]] ONEKERNEL_SHARED unsigned* mask_of(int seat) const { return masks + 1LL * seat * mask_words; }
  [[nodiscard]] ONEKERNEL_SHARED Bias* biases_of(int seat) const { return biases + 1LL * seat * kMaxBiases; }
};

}  // namespace onekernel
// NOLINTEND(*-avoid-c-arrays)
