// What the host hands to the kernel, and what comes back. Both compile this file.
#pragma once

#include "runtime/step.h"

// Device code has no std::array.
// NOLINTBEGIN(*-avoid-c-arrays)
namespace onekernel::device {

constexpr int kLanes = 32;
constexpr int kTaskThreads = kWarps * kLanes;
// One more group of four warps holds the feeder and the watchdog.
constexpr int kBlockThreads = kTaskThreads + 4 * kLanes;
// The block starts with an even share of the SM's registers, which the two kinds of warp then redivide.
constexpr int kLaunchRegisters = 168;
constexpr int kTaskRegisters = 232;
constexpr int kServiceRegisters = 40;

// A task's record is rows of kLanes words, so that a warp fetches a row into one register, a task ahead.
// Tensors are given as offsets into the plan's memory, in units of kOffsetUnit.
enum RecordWord : int {  // NOLINT(performance-enum-size): these index registers
  kBodyWord,
  kTaskWord,
  kBeginWord,
  kEndWord,
  kLinksWord,  // where its links start: first the counted events that it waits for, then those it signals
  kWaitsWord,
  kSignalsWord,
  kOutputWord,
  kCacheWord,
  kOperandWords,
};
constexpr int kOffsetUnit = 256;

struct Link {
  unsigned counter;
  unsigned producers;
};

struct alignas(16) LoadRecord {
  unsigned offset;  // in units of kOffsetUnit
  unsigned tiles;
  unsigned tile_bytes;
  int queue_depth;
};

struct WorkerRecord {
  int first_task;
  int tasks;
  int first_load;
  int loads;
};

// On a line of its own, so that polling it slows nothing else.
struct alignas(128) Counter {
  unsigned value;
};

// Zero at launch.
enum ControlCounter : int {  // NOLINT(performance-enum-size): event counters follow
  kArrivals,                 // of workers at the ends of steps
  kDepartures,               // of workers into steps, once they have read the last step's choice
  kLastStep,                 // once the host has cancelled, how many steps the launch has
  kFailed,
  kEventCounters,
};

constexpr int kNoToken = -1;
// In place of a task: the worker is waiting for the others to end the step. Larger than any task.
constexpr int kBetweenSteps = 0x7FFFFFFF;

// In mapped host memory.
struct Mailbox {
  unsigned cancel;  // the host sets it
  int steps;        // that the launch ran
  int failed;
};

struct TraceRecord {
  long long started;
  long long inputs_ready;
  long long finished;
};

struct Arguments {
  Request request;
  char* memory;
  long long twin_distance;
  const int* choices;  // the output that holds each token's choice, if there is one
  const WorkerRecord* workers;
  const unsigned* tasks;
  const LoadRecord* loads;
  const Link* links;
  Counter* counters;
  TraceRecord* trace;  // for each task, or null
  long long wait_limit_ns;

  // In mapped host memory.
  Mailbox* mailbox;
  int* new_tokens;   // kNoToken until chosen
  int* stuck_tasks;  // after a failure, where each worker was
};

// A block of the plain read has so many threads, each of which reads so many times 16 bytes.
constexpr int kReadThreads = 512;
constexpr int kReadVectors = 4;

}  // namespace onekernel::device
// NOLINTEND(*-avoid-c-arrays)
