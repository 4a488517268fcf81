#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace onekernel::cpu {

// A worker's temporary arrays. They are kept from task to task, so that after the first step few allocate.
class Scratch {
 public:
  // An array that starts on a cache line, holds anything, and lasts until `release`.
  template <class T>
  T* take(std::int64_t count) {
    if (taken_ == blocks_.size()) blocks_.emplace_back();
    std::vector<std::byte>& block = blocks_[taken_++];
    const std::size_t bytes = count * sizeof(T);
    if (block.size() < bytes + kAlignment) block.resize(bytes + kAlignment);
    void* start = block.data();
    std::size_t space = block.size();
    return static_cast<T*>(std::align(kAlignment, bytes, start, space));
  }

  void release() { taken_ = 0; }

 private:
  static constexpr std::size_t kAlignment = 64;

  std::vector<std::vector<std::byte>> blocks_;
  std::size_t taken_ = 0;
};

}  // namespace onekernel::cpu
