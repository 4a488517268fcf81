// A plan as the GPU takes it: the kernel's source, and the tables that the kernel follows. Neither needs a
// GPU.
#pragma once

#include "tensor/cuda/settings.h"
#include "tensor/device/arguments.h"
#include "tensor/plan/plan.h"

namespace onekernel::tensor {

constexpr const char* kKernelName = "tensor_call";

struct Kernel {
  std::string source;

  std::vector<device::WorkerRecord> workers;
  std::vector<std::byte> records;
  std::vector<device::Span> spans;
  // Where `records` has words that are offsets into it, which become addresses once it has its memory.
  std::vector<std::size_t> addresses;
  int counters = 0;
  int records_at = 0;
  int record_bytes = 0;

  [[nodiscard]] int shared_bytes() const { return records_at + 2 * record_bytes; }
};

// Throws InputError for bad settings, or a plan that is past a limit.
Kernel write_kernel(const Plan& plan, const GpuSettings& settings);

}  // namespace onekernel::tensor
