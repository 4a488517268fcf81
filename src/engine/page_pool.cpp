#include "engine/page_pool.h"

#include "base/check.h"
#include "base/util.h"
#include "ops/layout.h"

namespace onekernel {

PagePool::Lease::Lease(PagePool& pool, std::int64_t positions) : pool_(&pool) {
  const std::int64_t count = ceil_div(positions, kPagePositions);
  ensure(count <= pool.free_pages(), "{} positions need {} pages of the KV cache, but {} are free", positions,
         count, pool.free_pages());
  pages_.reserve(static_cast<std::size_t>(count));
  pool.returned_.reserve(static_cast<std::size_t>(pool.touched_ + count));  // so that returning cannot throw
  while (std::ssize(pages_) < count) {
    if (pool.returned_.empty()) pool.returned_.push_back(pool.touched_++);
    pages_.push_back(pool.returned_.back());
    pool.returned_.pop_back();
  }
}

PagePool::Lease::~Lease() { pool_->returned_.insert(pool_->returned_.end(), pages_.rbegin(), pages_.rend()); }

}  // namespace onekernel
