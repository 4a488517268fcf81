// The pages of the KV cache. A page belongs to one lease at a time, and is in it once, which is what the
// verifier assumes of page tables.
#pragma once

#include <cstdint>
#include <vector>

namespace onekernel {

class PagePool {
 public:
  explicit PagePool(std::int64_t pages) : size_(pages) {}

  // A sequence's page table. Throws an Error if too few pages are free for `positions`.
  class Lease {
   public:
    Lease(PagePool& pool, std::int64_t positions);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    [[nodiscard]] const std::vector<int>& pages() const { return pages_; }

   private:
    PagePool* pool_;
    std::vector<int> pages_;
  };

  [[nodiscard]] std::int64_t free_pages() const { return size_ - touched_ + std::ssize(returned_); }

 private:
  std::int64_t size_;
  // Returned pages go out before fresh ones, so the CPU never has to commit memory for the rest.
  int touched_ = 0;
  std::vector<int> returned_;
};

}  // namespace onekernel
