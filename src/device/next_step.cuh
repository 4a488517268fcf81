// How a step reaches the workers: as a word for each lane, tagged with the number of steps so far, so that
// waiting for it and reading it are one trip to L2.
#pragma once

#include "device/shared.cuh"

namespace onekernel::device {

static_assert(2 * kMaxWidth == kLanes && kReports <= 1 << 16);

__device__ inline unsigned long long* step_word(const Arguments& arguments, int lane) {
  return reinterpret_cast<unsigned long long*>(arguments.counters + kStepWords) + lane;
}

// Never 0, which the words start as.
__device__ inline unsigned step_tag() { return 0x80 | (control().steps_done & 0x7F); }

// For a whole warp. A width of 0 ends the launch. It releases all that the warp has seen.
__device__ inline void send_step(const Arguments& arguments, int lane, const Step& step,
                                 unsigned first_report) {
  const int row = lane % kMaxWidth;
  const unsigned low = lane < kMaxWidth ? step.id[row] : step.position[row];
  const unsigned rest = lane < kMaxWidth ? step.seat[row] | static_cast<unsigned>(step.purpose[row]) << 8
                                         : first_report % kReports;
  const unsigned high = step_tag() << 24 | step.width << 16 | rest;
  store_release(step_word(arguments, lane), static_cast<unsigned long long>(high) << 32 | low);
}

// For a whole warp.
__device__ inline void receive_step(const Arguments& arguments, int lane) {
  Control& shared = control();
  const unsigned tag = step_tag();
  unsigned long long word = 0;
  wait_until([&] { return (word = load_acquire(step_word(arguments, lane))) >> 56 == tag; });
  const bool has_come = __all_sync(kAllLanes, word >> 56 == tag);
  const int width = has_come ? static_cast<int>(word >> 48 & 0xFF) : 0;
  // A wide task also looks up rows for the tokens that the step lacks.
  const int row = lane % kMaxWidth;
  const int number = row < width ? static_cast<int>(word & 0xFFFFFFFFU) : 0;
  if (lane < kMaxWidth) {
    shared.step.id[row] = number;
    shared.step.seat[row] = static_cast<unsigned char>(word >> 32);
    shared.step.purpose[row] = static_cast<Purpose>(word >> 40 & 0xFF);
  } else {
    shared.step.position[row] = number;
  }
  if (lane == kMaxWidth) {
    shared.first_report = static_cast<unsigned>(word >> 32 & 0xFFFF);
    shared.previous_width = shared.step.width;
    shared.step.width = width;
  }
}

}  // namespace onekernel::device
