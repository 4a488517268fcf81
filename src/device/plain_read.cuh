// The yardstick for benchmarks: reads memory once, in order, and does nothing else.
#pragma once

#include "device/arguments.h"

extern "C" __global__ void __launch_bounds__(onekernel::device::kReadThreads)
    plain_read(const uint4* memory, long long vectors, unsigned* sink) {
  using onekernel::device::kReadThreads;
  using onekernel::device::kReadVectors;
  const long long first = static_cast<long long>(blockIdx.x) * kReadThreads * kReadVectors + threadIdx.x;
  unsigned folded = 0;
#pragma unroll
  for (int i = 0; i < kReadVectors; ++i) {
    if (first + i * kReadThreads >= vectors) continue;
    const uint4 words = __ldcs(memory + first + i * kReadThreads);
    folded += words.x + words.y + words.z + words.w;
  }
  // Hardly ever true, but the compiler must keep the loads to know.
  if (folded == 0x9E3779B9U) *sink = folded;
}
