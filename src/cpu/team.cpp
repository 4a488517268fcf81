#include "cpu/team.h"

#include <chrono>
#include <memory>
#include <system_error>

#include "base/check.h"
#include "runtime/cores.h"

namespace onekernel::cpu {
namespace {

// Waking a sleeper takes about as long as a small task, so a waiter first spins, for some microseconds, and
// then offers its core to others for about the time that a caller spends on a token.
constexpr int kSpins = 500;
constexpr std::chrono::microseconds kYieldTime{500};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

void Counter::arrive(std::uint32_t goal) {
  if (++count_ == goal) count_.notify_all();
}

void Counter::wait(std::uint32_t goal, bool spins) const {
  if (spins) {
    for (int i = 0; i < kSpins; ++i) {
      if (count_ == goal) return;
      relax();
    }
    const auto deadline = std::chrono::steady_clock::now() + kYieldTime;
    while (count_ != goal && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  }
  for (std::uint32_t seen = count_; seen != goal; seen = count_) count_.wait(seen);
}

Team::Team(int size) : size_(size), spins_(size <= usable_cores()) {
  threads_.reserve(size - 1);
  try {
    for (int worker = 1; worker < size; ++worker) threads_.emplace_back(&Team::serve, this, worker);
  } catch (const std::system_error& error) {
    dismiss();
    fail<InputError>("cannot start {} threads ({}): use fewer", size, error.what());
  }
}

Team::~Team() {
  if (!left_behind()) {
    dismiss();
    return;
  }
  // The handles stand for another process's threads, so they can be neither joined nor detached.
  for (std::thread& thread : threads_) std::construct_at(&thread);
}

void Team::dismiss() {
  job_ = nullptr;
  started_.arrive(++round_);
  for (std::thread& thread : threads_) thread.join();
}

void Team::run(const std::function<void(int)>& job) {
  require(!left_behind(), "this process was forked after the model was loaded: load it again here");
  job_ = &job;
  started_.arrive(++round_);
  job(0);
  finished_.wait(round_ * (size_ - 1), spins_);
}

void Team::serve(int worker) {
  for (std::uint32_t round = 1;; ++round) {
    started_.wait(round, spins_);
    if (job_ == nullptr) return;
    (*job_)(worker);
    finished_.arrive(round * (size_ - 1));
  }
}

}  // namespace onekernel::cpu
