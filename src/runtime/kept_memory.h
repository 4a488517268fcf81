// Memory that passes from one back end to the next, so that only the first loads the weights. Their plans
// have no drafts and differ only in their tuning, and no two of them exist at once. Each finds zeros after
// the weights. It must outlive them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

namespace onekernel {

class KeptMemory {
 public:
  struct Block {
    std::shared_ptr<void> data;
    std::int64_t bytes = 0;
    bool has_weights = false;
  };

  // A block gets so many bytes more than are first asked for. A plan that needs still more loads again.
  explicit KeptMemory(std::int64_t spare_bytes = 0) : spare_bytes_(spare_bytes) {}

  // allocate(bytes) gives a shared pointer to new memory.
  template <class Allocate>
  Block& take(int rank, std::int64_t bytes, Allocate allocate) {
    Block& block = blocks_[rank];
    if (block.bytes < bytes) {
      block = {};  // there may not be room for both
      block = {allocate(bytes + spare_bytes_), bytes + spare_bytes_};
    }
    return block;
  }

  [[nodiscard]] bool empty() const { return blocks_.empty(); }

 private:
  std::int64_t spare_bytes_;
  std::map<int, Block> blocks_;  // by rank
};

}  // namespace onekernel
