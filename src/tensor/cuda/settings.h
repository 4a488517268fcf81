#pragma once

namespace onekernel::tensor {

// How a plan's kernel is made and run. The first two are compiled into it.
struct GpuSettings {
  // Whether the source leaves every number open, so that other sizes can use the same kernel.
  bool sizes_vary = false;
  // Tiles of about 2 KB that each warp of a skinny matmul has in flight, and asks for before it waits. Fewer
  // leave memory idle, and hand-offs queue behind more.
  int ring_slots = 4;
  // How far ahead of its tasks a worker prefetches, or 0. More covers longer waits, until all workers' bytes
  // together no longer stay in L2.
  int prefetch_bytes = 128 << 10;
  // An SM's share of the memory's bandwidth. With more, the SMs that are ahead take it from the others.
  int prefetch_bytes_per_cycle = 12;
  // After so many looks at its events a task gives up. Each is a round trip to L2.
  int wait_polls = 1 << 26;
};

}  // namespace onekernel::tensor
