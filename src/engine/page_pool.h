// The pages of the KV cache. A page that is being written has one user. A full one can be published under
// what it holds; then any number may read it, and it is kept after them until its room is needed. Any of
// them may fill in what the drafts' caches lack there.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ops/layout.h"

namespace onekernel {

struct PoolSize {
  std::int64_t pages = 0;
  // Where a page costs memory only once it is written: no more are touched merely to keep old prefixes.
  std::int64_t affordable = pages;
};

// Stands for the tokens from position 0 to the end of a page. No number is ever given to other tokens, so a
// page whose parent was evicted cannot be found under a stranger.
using Prefix = std::int64_t;
constexpr Prefix kEmptyPrefix = 0;

// All that a full page's bits depend on.
struct PageKey {
  Prefix parent = kEmptyPrefix;
  std::array<std::int32_t, kPagePositions> ids{};
  bool is_wide = false;  // the wide kernel rounds otherwise than the steps
  bool is_long = false;  // its sequence had more tokens than the model's short context

  auto operator<=>(const PageKey&) const = default;
};

class PagePool {
 public:
  explicit PagePool(PoolSize size) : size_(size) {}

  // A page to write to. One must be available.
  int take();
  // One more user of a published page.
  void share(int page);
  // A user's page table. Its later pages will be evicted first, since they are no use without the earlier.
  void release(std::span<const int> pages);

  // Returns the prefix that ends with this page, which is another's if that has the same key.
  Prefix publish(int page, const PageKey& key);
  [[nodiscard]] std::optional<int> find(const PageKey& key) const;
  [[nodiscard]] Prefix prefix_of(int page) const { return pages_[page].prefix; }
  // Nothing that has been published can be found any more.
  void forget();

  // Whether the drafts' caches have filled a page too, which they may do later or never.
  void mark_drafted(int page) { pages_[page].is_drafted = true; }
  [[nodiscard]] bool is_drafted(int page) const { return pages_[page].is_drafted; }

  [[nodiscard]] bool is_used(int page) const { return pages_[page].users > 0; }
  [[nodiscard]] std::int64_t size() const { return size_.pages; }
  [[nodiscard]] std::int64_t cached() const { return std::ssize(cached_); }
  [[nodiscard]] std::int64_t used() const { return std::ssize(pages_) - std::ssize(free_) - cached(); }
  [[nodiscard]] std::int64_t available() const { return size() - used(); }

 private:
  using Index = std::map<PageKey, int>;

  struct Page {
    int users = 0;
    bool is_drafted = false;
    Prefix prefix = kEmptyPrefix;    // unless it is published
    Index::iterator entry;           // if it is
    std::list<int>::iterator place;  // in `cached_`, if it also has no user
  };

  void withdraw(int page);

  PoolSize size_;
  std::vector<Page> pages_;  // those that were ever taken
  std::vector<int> free_;    // these go out before fresh ones, for which the CPU must commit memory
  std::list<int> cached_;    // the least recently used first
  Index index_;
  Prefix last_prefix_ = kEmptyPrefix;
};

}  // namespace onekernel
