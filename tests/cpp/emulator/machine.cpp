#include "emulator/machine.h"

#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <random>
#include <vector>

#include "emulator/instructions.h"

namespace emulator {

Running running;

namespace {

constexpr int kBarriers = 16;
constexpr std::size_t kStackBytes = 128 << 10;
constexpr std::size_t kPiece = 16;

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
  unsigned size;
  int group;
};

struct Fiber {
  Place place{};
  int groups = 0;
  std::vector<Copy> copies;
};

struct Warp {
  unsigned ready = ~0U;  // a bit for each lane that can go on
  int arrived = 0;
  int instruction = 0;
  // A lane may offer again before the others have read, but not twice.
  int round = 0;
  std::array<std::array<Offer, kLanes>, 2> offers{};
};

struct Barrier {
  int arrived = 0;
  std::array<unsigned, kLanes> lanes{};  // that wait, for each warp
};

struct Block {
  char* shared = nullptr;
  std::vector<Warp> warps;
  std::array<Barrier, kBarriers> barriers{};
};

struct Launch {
  const void* stream;
  const Kernel* kernel;
  std::array<std::vector<char>, 2> parameters;
  std::array<void*, 2> addresses{};
  Running shape;
  int unfinished;
  std::vector<Block> blocks;
  std::vector<Fiber*> fibers;
};

struct Machine {
  std::map<const char*, std::size_t> allocations;
  std::deque<Fiber> fibers;  // they serve one launch after another
  std::vector<Fiber*> free_fibers;
  std::mt19937 random;
  Place scheduler{};

  std::list<Launch> launches;
  Launch* launch = nullptr;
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

Warp& own_warp() { return machine.launch->blocks[running.block].warps[running.thread / kLanes]; }
unsigned own_lane_bit() { return 1U << running.thread % kLanes; }

void suspend() {
  own_warp().ready &= ~own_lane_bit();
  yield();
}

void serve() {
  for (;;) {
    yield();
    machine.launch->kernel->run(machine.launch->addresses.data());
    if (!machine.fiber->copies.empty()) fault("a thread ends while its copies are under way");
    own_warp().ready &= ~own_lane_bit();
    --machine.launch->unfinished;
  }
}

[[gnu::noipa]] void add_fiber() {
  machine.fiber = machine.free_fibers.emplace_back(&machine.fibers.emplace_back());
  ucontext_t start;
  getcontext(&start);
  // Stacks that all began alike would compete for the same few sets of the cache.
  start.uc_stack = {.ss_sp = map_guarded(kStackBytes),
                    .ss_size = kStackBytes - machine.fibers.size() * 832 % 4096};
  makecontext(&start, serve, 0);
  if (__builtin_setjmp(machine.scheduler.data()) == 0) setcontext(&start);
}

// Each lane that can goes on until it next waits. Returns whether any could.
bool run_warp(unsigned block, unsigned warp) {
  const unsigned& ready = machine.launch->blocks[block].warps[warp].ready;
  if (ready == 0) return false;
  running.block = block;
  running.shared = machine.launch->blocks[block].shared;
  const unsigned order = machine.random() % kLanes;
  for (unsigned turn = 0; turn < kLanes; ++turn) {
    const unsigned lane = turn ^ order;
    if ((ready >> lane & 1) == 0) continue;
    running.thread = warp * kLanes + lane;
    machine.fiber = machine.launch->fibers[block * running.threads + running.thread];
    switch_over(machine.scheduler, machine.fiber->place);
  }
  return true;
}

// Turns are of very different lengths, so that one warp or block gets far ahead of the others.
unsigned turn_length() { return 1U << machine.random() % 8; }

bool run_block(unsigned block) {
  bool any = false;
  for (unsigned turns = turn_length(); turns > 0; --turns) {
    const unsigned warp = machine.random() % machine.launch->blocks[block].warps.size();
    machine.idle = false;
    for (unsigned left = turn_length(); left > 0 && !machine.idle && run_warp(block, warp); --left)
      any = true;
  }
  return any;
}

bool can_run(const Block& block) {
  return std::ranges::any_of(block.warps, [](const Warp& warp) { return warp.ready != 0; });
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

void launch(const void* stream, const Kernel& kernel, void** parameters, int blocks, int threads,
            int shared_bytes) {
  Launch& own = machine.launches.emplace_back(Launch{
      .stream = stream,
      .kernel = &kernel,
      .shape = {.shared_bytes = shared_bytes, .blocks = static_cast<unsigned>(blocks), .threads = threads},
      .unfinished = blocks * threads});
  for (int i = 0; i < 2 && kernel.sizes[i] > 0; ++i) {
    own.parameters[i].assign(static_cast<char*>(parameters[i]),
                             static_cast<char*>(parameters[i]) + kernel.sizes[i]);
    own.addresses[i] = own.parameters[i].data();
  }
  while (std::ssize(machine.free_fibers) < own.unfinished) add_fiber();
  own.fibers.assign(machine.free_fibers.end() - own.unfinished, machine.free_fibers.end());
  machine.free_fibers.resize(machine.free_fibers.size() - own.unfinished);
  own.blocks.assign(blocks, {.warps = std::vector<Warp>(threads / kLanes)});
  for (Block& block : own.blocks) block.shared = allocate(shared_bytes);
}

bool run_a_little(const void* stream) {
  if (machine.launches.empty()) return true;
  const auto own =
      std::next(machine.launches.begin(), static_cast<int>(machine.random() % machine.launches.size()));
  machine.launch = &*own;
  running = own->shape;
  for (unsigned turns = turn_length(); turns > 0 && own->unfinished > 0; --turns)
    if (!run_block(machine.random() % running.blocks) && std::ranges::none_of(own->blocks, can_run))
      fault("all threads wait for each other");
  if (own->unfinished == 0) {
    for (const Block& block : own->blocks) release(block.shared);
    machine.free_fibers.insert(machine.free_fibers.end(), own->fibers.begin(), own->fibers.end());
    machine.launches.erase(own);
    if (machine.launches.empty() && has_bulk_copies())
      fault("a kernel ends while its bulk copies are under way");
  }
  return std::ranges::count(machine.launches, stream, &Launch::stream) == 0;
}

void run_to_end(const void* stream) {
  while (std::ranges::count(machine.launches, stream, &Launch::stream) > 0) run_a_little(stream);
}

void run_all_to_end() {
  while (!machine.launches.empty()) run_a_little(nullptr);
}

void yield() { switch_over(machine.fiber->place, machine.scheduler); }

void note_idle() { machine.idle = true; }

bool one_in(unsigned times) { return machine.random() % times == 0; }

const Offer* meet_warp(int instruction, const Offer& offer, void (*finish)(Offer*)) {
  Warp& warp = own_warp();
  if (warp.arrived > 0 && warp.instruction != instruction)
    fault("a warp's lanes meet at different instructions");
  warp.instruction = instruction;
  std::array<Offer, kLanes>& offers = warp.offers[warp.round % 2];
  offers[running.thread % kLanes] = offer;
  if (++warp.arrived < kLanes) {
    suspend();
    return offers.data();
  }
  if (finish != nullptr) finish(offers.data());
  warp.arrived = 0;
  ++warp.round;
  warp.ready = ~0U;
  yield();
  return offers.data();
}

void meet_at_barrier(int barrier, int threads) {
  Block& block = machine.launch->blocks[running.block];
  Barrier& waiting = block.barriers.at(barrier);
  waiting.lanes[running.thread / kLanes] |= own_lane_bit();
  if (++waiting.arrived < threads) return suspend();
  for (std::size_t warp = 0; warp < block.warps.size(); ++warp)
    block.warps[warp].ready |= waiting.lanes[warp];
  waiting = {};
  yield();
}

// It reads as early as it may, and lands at once or as late as it may. Until then, its destination holds
// neither the old bytes nor the new.
void start_copy(char* to, const char* from, int bytes, unsigned piece) {
  if ((reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) % piece != 0)
    fault("a copy is misaligned");
  if (bytes < 0 || bytes > static_cast<int>(piece) || !is_allocated(from, bytes))
    fault("a copy is out of bounds");
  Copy& copy = machine.fiber->copies.emplace_back(Copy{to, {}, piece, machine.fiber->groups});
  std::memcpy(copy.bytes.data(), from, bytes);
  std::memset(to, kPoison, piece);
  if (!one_in(4)) return;
  std::memcpy(to, copy.bytes.data(), piece);
  machine.fiber->copies.pop_back();
}

void group_copies() { ++machine.fiber->groups; }

void wait_for_copies(int pending) {
  std::erase_if(machine.fiber->copies, [&](const Copy& copy) {
    if (copy.group >= machine.fiber->groups - pending) return false;
    std::memcpy(copy.to, copy.bytes.data(), copy.size);
    return true;
  });
}

}  // namespace emulator
