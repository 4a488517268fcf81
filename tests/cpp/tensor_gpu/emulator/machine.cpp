#include "tensor_gpu/emulator/machine.h"

#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <random>
#include <vector>

namespace emulator {

Running running;

namespace {

constexpr int kLanes = 32;
constexpr std::size_t kStackBytes = 128 << 10;
constexpr std::size_t kPiece = 16;
// As a float of any size, it is a NaN.
constexpr int kPoison = 0xFF;

// Where a fiber or the scheduler goes on. swapcontext would make a system call at each switch. A function
// that switches is `noipa`, or its callers would keep values in the registers that it seems not to use.
using Place = std::array<void*, 5>;

[[noreturn, gnu::noipa]] void jump(Place& to) { __builtin_longjmp(to.data(), 1); }

[[gnu::noipa]] void switch_over(Place& from, Place& to) {
  if (__builtin_setjmp(from.data()) == 0) jump(to);
}

struct Copy {
  char* to;
  std::array<char, kPiece> bytes;
  int group;
};

struct Fiber {
  Place place{};
  bool is_ready = false;
  int groups = 0;
  std::vector<Copy> copies;
};

struct Warp {
  int arrived = 0;
  int instruction = 0;
  // A lane may offer again before the others have read, but not twice.
  int round = 0;
  std::array<std::array<Offer, kLanes>, 2> offers{};
};

struct Block {
  char* shared = nullptr;
  std::vector<Warp> warps;
  std::map<int, std::vector<Fiber*>> barriers;
};

struct Machine {
  std::map<const char*, std::size_t> allocations;
  std::deque<Fiber> fibers;  // they serve one launch after another
  std::mt19937 random;
  Place scheduler{};

  const Kernel* kernel = nullptr;
  void** parameters = nullptr;
  int threads = 0;
  int unfinished = 0;
  std::vector<Block> blocks;
  Fiber* fiber = nullptr;
  bool idle = false;
} machine;  // NOLINT(bugprone-throwing-static-initialization): only if memory runs out

std::size_t page_bytes() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }
std::size_t in_pages(std::size_t bytes) { return (bytes + page_bytes() - 1) / page_bytes() * page_bytes(); }

// Whole pages, between two that cannot be touched.
char* map_guarded(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes + 2 * page_bytes(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fault("out of memory");
  char* inside = static_cast<char*>(memory) + page_bytes();
  mprotect(inside, bytes, PROT_READ | PROT_WRITE);
  return inside;
}

void suspend() {
  machine.fiber->is_ready = false;
  yield();
}

void serve() {
  for (;;) {
    yield();
    machine.kernel->run(machine.parameters);
    if (!machine.fiber->copies.empty()) fault("a thread ends while its copies are under way");
    machine.fiber->is_ready = false;
    --machine.unfinished;
  }
}

[[gnu::noipa]] void add_fiber() {
  machine.fiber = &machine.fibers.emplace_back();
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {.ss_sp = map_guarded(kStackBytes), .ss_size = kStackBytes};
  makecontext(&start, serve, 0);
  if (__builtin_setjmp(machine.scheduler.data()) == 0) setcontext(&start);
}

Fiber& fiber_at(unsigned block, unsigned thread) { return machine.fibers[block * machine.threads + thread]; }

// Each lane that can goes on until it next waits. Returns whether any could.
bool run_warp(unsigned block, unsigned warp) {
  bool any = false;
  const unsigned order = machine.random() % kLanes;
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    const unsigned thread = warp * kLanes + (lane ^ order);
    machine.fiber = &fiber_at(block, thread);
    if (!machine.fiber->is_ready) continue;
    running = {thread, block, machine.blocks[block].shared, running.shared_bytes};
    switch_over(machine.scheduler, machine.fiber->place);
    any = true;
  }
  return any;
}

// Turns are of very different lengths, so that one warp or block gets far ahead of the others.
unsigned turn_length() { return 1U << machine.random() % 8; }

bool run_block(unsigned block) {
  bool any = false;
  for (unsigned turns = turn_length(); turns > 0; --turns) {
    const unsigned warp = machine.random() % machine.blocks[block].warps.size();
    machine.idle = false;
    for (unsigned left = turn_length(); left > 0 && !machine.idle && run_warp(block, warp); --left)
      any = true;
  }
  return any;
}

}  // namespace

void fault(const char* what) {
  std::fprintf(stderr, "emulated GPU, block %u, thread %u: %s\n", running.block, running.thread, what);
  std::abort();
}

char* allocate(std::size_t bytes) {
  char* pages = map_guarded(in_pages(bytes));
  std::memset(pages, kPoison, in_pages(bytes));
  char* memory = pages + in_pages(bytes) - bytes;
  machine.allocations[memory] = bytes;
  return memory;
}

void release(char* memory) {
  const std::size_t bytes = machine.allocations.at(memory);
  machine.allocations.erase(memory);
  munmap(memory + bytes - in_pages(bytes) - page_bytes(), in_pages(bytes) + 2 * page_bytes());
}

bool is_allocated(const char* memory, std::size_t bytes) {
  auto found = machine.allocations.upper_bound(memory);
  if (found == machine.allocations.begin()) return false;
  --found;
  return memory + bytes <= found->first + found->second;
}

void launch(const Kernel& kernel, void** parameters, int blocks, int threads, int shared_bytes) {
  machine.kernel = &kernel;
  machine.parameters = parameters;
  machine.threads = threads;
  machine.unfinished = blocks * threads;
  running.shared_bytes = shared_bytes;
  while (std::ssize(machine.fibers) < machine.unfinished) add_fiber();
  for (int i = 0; i < machine.unfinished; ++i) machine.fibers[i].is_ready = true;
  machine.blocks.assign(blocks, {.warps = std::vector<Warp>(threads / kLanes)});
  for (Block& block : machine.blocks) block.shared = allocate(shared_bytes);
  while (machine.unfinished > 0)
    if (!run_block(machine.random() % blocks) && std::ranges::none_of(machine.fibers, &Fiber::is_ready))
      fault("all threads wait for each other");
  for (const Block& block : machine.blocks) release(block.shared);
}

void yield() { switch_over(machine.fiber->place, machine.scheduler); }

void note_idle() { machine.idle = true; }

const Offer* meet_warp(int instruction, const Offer& offer) {
  Warp& warp = machine.blocks[running.block].warps[running.thread / kLanes];
  if (warp.arrived > 0 && warp.instruction != instruction)
    fault("a warp's lanes meet at different instructions");
  warp.instruction = instruction;
  std::array<Offer, kLanes>& offers = warp.offers[warp.round % 2];
  offers[running.thread % kLanes] = offer;
  if (++warp.arrived < kLanes) {
    suspend();
    return offers.data();
  }
  warp.arrived = 0;
  ++warp.round;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    fiber_at(running.block, running.thread / kLanes * kLanes + lane).is_ready = true;
  yield();
  return offers.data();
}

void meet_at_barrier(int barrier, int threads) {
  std::vector<Fiber*>& waiting = machine.blocks[running.block].barriers[barrier];
  waiting.push_back(machine.fiber);
  if (std::ssize(waiting) < threads) return suspend();
  for (Fiber* fiber : waiting) fiber->is_ready = true;
  waiting.clear();
  yield();
}

// It reads as early as it may. Until it lands, its destination holds neither the old bytes nor the new.
void start_copy(char* to, const char* from, int bytes) {
  if ((reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) % kPiece != 0)
    fault("a copy is misaligned");
  if (bytes < 0 || bytes > static_cast<int>(kPiece) || !is_allocated(from, bytes))
    fault("a copy is out of bounds");
  Copy& copy = machine.fiber->copies.emplace_back(Copy{to, {}, machine.fiber->groups});
  std::memcpy(copy.bytes.data(), from, bytes);
  std::memset(to, kPoison, kPiece);
}

void group_copies() { ++machine.fiber->groups; }

void wait_for_copies(int pending) {
  std::erase_if(machine.fiber->copies, [&](const Copy& copy) {
    if (copy.group >= machine.fiber->groups - pending) return false;
    std::memcpy(copy.to, copy.bytes.data(), kPiece);
    return true;
  });
}

}  // namespace emulator
