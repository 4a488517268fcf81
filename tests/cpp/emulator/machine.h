// An emulated GPU, on which kernels that were compiled for the host run. Each of its threads is a fiber.
//
// Warps and blocks take turns at random, and copies land as late as they may, so a missing wait or barrier
// gives wrong results. It aborts, saying why, where a GPU would fault or hang. Memory is always coherent.
#pragma once

#include <cstddef>

// Kernels include this file, and compile sooner without std::array.
// NOLINTBEGIN(*-avoid-c-arrays)
namespace emulator {

constexpr int kLanes = 32;
// What memory holds that nothing has written. As a float of any size, it is a NaN.
constexpr int kPoison = 0xFF;

// What a kernel's library exports.
struct Kernel {
  void (*run)(void** parameters);
  std::size_t sizes[2];  // of the parameters, or 0
};

// Each stream runs one kernel at a time, and kernels run only during the calls after this one.
void launch(const void* stream, const Kernel& kernel, void** parameters, int blocks, int threads,
            int shared_bytes);
// All run for a random while. Returns whether that stream's has ended.
bool run_a_little(const void* stream);
void run_to_end(const void* stream);
void run_all_to_end();

// Memory that ends where an unreadable page begins, and holds no zeros.
char* allocate(std::size_t bytes);
void release(char* memory);
bool is_allocated(const char* memory, std::size_t bytes);

// ---- For the kernel's threads ----

struct Running {
  unsigned thread;
  unsigned block;
  char* shared;
  int shared_bytes;
  unsigned blocks;
  int threads;
};
extern Running running;

[[noreturn]] void fault(const char* what);

struct Offer {
  unsigned words[6];
};
// Waits for the whole warp, and returns what each lane offered. All must name the same `instruction`. If
// there is a `finish`, it first turns the offers into results, once for all lanes.
const Offer* meet_warp(int instruction, const Offer& offer, void (*finish)(Offer*) = nullptr);
void meet_at_barrier(int barrier, int threads);
// Says that the thread is waiting for another, so its warp's turn should end.
void note_idle();
void yield();
// True once in so many times, at random.
bool one_in(unsigned times);

// Fills a piece of so many bytes, with zeros after those that are read.
void start_copy(char* to, const char* from, int bytes, unsigned piece = 16);
void group_copies();
void wait_for_copies(int pending);

}  // namespace emulator
// NOLINTEND(*-avoid-c-arrays)
