// The token loop: where each sequence stands, and which of them go into the next step. The host and the
// device both compile this file.
#pragma once

#include "runtime/step.h"

// Device code has no std::array.
// NOLINTBEGIN(*-avoid-c-arrays)
namespace onekernel {

using Seats = unsigned long long;

// Why a sequence has given up its seat, if it has.
enum class Ending : unsigned char { none, stop, length, left, not_finite };

// In place of a choice.
constexpr int kMaskMissing = -2;
constexpr int kNotFinite = -3;
constexpr int kRejected = -4;

// What became of a row, or of a sequence that was asked to leave.
struct Outcome {
  int seat;
  int token;  // that it chose, or kNoToken, kRejected, or kMaskMissing if the row must run again
  Ending ending;
  bool is_accepted = false;  // it was proposed
  int proposed = 0;          // for a root, the other nodes of its tree
  int lag = 0;               // positions that the drafts lack; kLongLag stands for any more

  static constexpr int kLongLag = 0xFFFF;

  // Never 0.
  [[nodiscard]] ONEKERNEL_SHARED unsigned long long word() const {
    const unsigned high = 1U << 31 | lag << 15 | proposed << 10 | (is_accepted ? 1 << 9 : 0) |
                          static_cast<int>(ending) << 6 | seat;
    return static_cast<unsigned long long>(high) << 32 | static_cast<unsigned>(token);
  }
  ONEKERNEL_SHARED static Outcome from(unsigned long long word) {
    const auto high = static_cast<int>(word >> 32 & 0x7FFFFFFF);
    return {high & 0x3F,
            static_cast<int>(word & 0xFFFFFFFFU),
            static_cast<Ending>(high >> 6 & 7),
            (high >> 9 & 1) != 0,
            high >> 10 & 0x1F,
            high >> 15};
  }
};

// In place of a limit.
constexpr int kLeave = -1;

struct alignas(16) Seat {
  int serial;    // of its latest sequence
  int position;  // the next to run
  int known;     // tokens, given and chosen
  int last;      // the latest choice
  int given;
  int end;
  int limit;  // positions that have pages
  unsigned char most_rows;
  Purpose of_last_row;
  Purpose of_other_rows;
  enum : unsigned char { kEmpty, kRunning, kWaitingForMask } state;

  ONEKERNEL_SHARED void enter(int new_serial, const Sequence& sequence) {
    serial = new_serial;
    position = sequence.cached;
    known = given = sequence.given;
    end = sequence.end;
    limit = 0;
    most_rows = static_cast<unsigned char>(sequence.most_rows);
    of_last_row = sequence.sampling.is_argmax() ? Purpose::argmax : Purpose::sample;
    if (end == given) of_last_row = Purpose::none;
    of_other_rows = sequence.sampling.prompt_logprobs == kNoLogprobs ? Purpose::none : Purpose::score;
    state = kRunning;
  }

  // Takes the host's wish, whenever any has changed. Returns whether the sequence has left for it.
  ONEKERNEL_SHARED bool follow(int wished_limit) {
    if (state == kEmpty) return false;
    limit = wished_limit;
    state = limit == kLeave ? kEmpty : kRunning;
    return state == kEmpty;
  }

  // Rows that it could run now.
  [[nodiscard]] ONEKERNEL_SHARED int ready() const {
    return state == kRunning ? (known < limit ? known : limit) - position : 0;
  }
  // Those that one step may take.
  [[nodiscard]] ONEKERNEL_SHARED int offered() const { return ready() < most_rows ? ready() : most_rows; }
};

// All zeros is an empty one.
struct Batch {
  Seat seats[kMaxSeats];
  int next_decoder;
  int reader;        // the prompt that had rows last goes on, so that one at a time gets its first token
  unsigned reports;  // sent so far
  unsigned version;  // of the host's wishes, when they were last read

  // Every sequence with one row to run gets it, in turns if they do not all fit. Longer ones get the rest,
  // and at least half a step. A given token's id is left as kNoToken, since the host has those.
  ONEKERNEL_SHARED void make_step(Seats decoding, Seats reading, Step& step, int rows = kMaxWidth) {
    step.width = 0;
    int kept = 0;
    for (Seats left = reading; left != 0 && kept < rows / 2;) kept += seats[take(left, reader)].offered();
    const int for_decoders = rows - (kept < rows / 2 ? kept : rows / 2);
    while (decoding != 0 && step.width < for_decoders) {
      const int seat = take(decoding, next_decoder);
      add_rows(seat, step, rows);
      next_decoder = (seat + 1) % kMaxSeats;
    }
    while (reading != 0 && step.width < rows) {
      const int seat = take(reading, reader);
      add_rows(seat, step, rows);
      // Else whoever gets that seat next would go before those that have waited.
      reader = step.position[step.width - 1] + 1 == seats[seat].known ? (seat + 1) % kMaxSeats : seat;
    }
  }

  // Takes in a row that has run. It changes only that row's seat, and only for the seat's last row, so the
  // rows may be taken at the same time.
  ONEKERNEL_SHARED Outcome finish_row(const Step& step, int row, int choice, bool is_stop_id) {
    const int index = step.seat[row];
    if (row + 1 < step.width && step.seat[row + 1] == index) return {index, kNoToken, Ending::none};
    return advance(step, row, choice, is_stop_id);
  }

  // Moves a row's sequence on past that row.
  ONEKERNEL_SHARED Outcome advance(const Step& step, int row, int choice, bool is_stop_id) {
    const int index = step.seat[row];
    Seat& seat = seats[index];
    seat.position = step.position[row] + 1;
    Outcome outcome{index, kNoToken, Ending::none};
    if (step.purpose[row] == Purpose::none || step.purpose[row] == Purpose::score) {
      if (seat.position == seat.end) outcome.ending = Ending::length;
    } else if (choice == kMaskMissing) {
      --seat.position;
      seat.state = Seat::kWaitingForMask;
      outcome.token = kMaskMissing;
    } else if (choice == kNotFinite) {
      outcome.ending = Ending::not_finite;
    } else {
      outcome.token = seat.last = choice;
      if (++seat.known == seat.end) outcome.ending = Ending::length;
      if (is_stop_id) outcome.ending = Ending::stop;
    }
    if (outcome.ending != Ending::none) seat.state = Seat::kEmpty;
    return outcome;
  }

 private:
  // Removes the first seat from `from` on, going round.
  ONEKERNEL_SHARED static int take(Seats& among, int from) {
    const Seats later = among >> from << from;
    const int seat = lowest_bit(later != 0 ? later : among);
    among &= ~(Seats{1} << seat);
    return seat;
  }

  ONEKERNEL_SHARED void add_rows(int index, Step& step, int rows) const {
    const Seat seat = seats[index];
    const int end = seat.position + seat.offered();
    int row = step.width;
    for (int position = seat.position; position < end && row < rows; ++position, ++row) {
      step.id[row] = position < seat.given ? kNoToken : seat.last;
      step.position[row] = position;
      step.seat[row] = static_cast<unsigned char>(index);
      step.purpose[row] = position + 1 == seat.known ? seat.of_last_row : seat.of_other_rows;
    }
    step.width = row;
  }
};

}  // namespace onekernel
// NOLINTEND(*-avoid-c-arrays)
