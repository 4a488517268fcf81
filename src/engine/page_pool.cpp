#include "engine/page_pool.h"

#include <algorithm>
#include <ranges>

#include "base/check.h"
#include "base/util.h"

namespace onekernel {

int PagePool::take() {
  ensure(available() > 0, "all {} pages of the KV cache are in use", size());
  if (free_.empty()) {
    if (cached_.empty() || std::ssize(pages_) < std::min(size_.pages, size_.affordable)) {
      pages_.emplace_back();
      free_.push_back(count_of(pages_) - 1);
    } else {
      withdraw(cached_.front());
    }
  }
  const int page = free_.back();
  free_.pop_back();
  pages_[page].users = 1;
  pages_[page].is_drafted = false;
  return page;
}

void PagePool::share(int page) {
  if (pages_[page].users++ == 0) cached_.erase(pages_[page].place);
}

void PagePool::release(std::span<const int> pages) {
  for (const int index : std::views::reverse(pages)) {
    Page& page = pages_[index];
    if (--page.users > 0) continue;
    if (page.prefix == kEmptyPrefix) {
      free_.push_back(index);
    } else {
      page.place = cached_.insert(cached_.end(), index);
    }
  }
}

Prefix PagePool::publish(int page, const PageKey& key) {
  const std::optional<int> twin = find(key);
  const Prefix prefix = twin ? prefix_of(*twin) : ++last_prefix_;
  if (twin && is_used(*twin)) return prefix;
  // An unused twin could be evicted before the pages that will follow this one.
  if (twin) withdraw(*twin);
  pages_[page].entry = index_.emplace(key, page).first;
  pages_[page].prefix = prefix;
  return prefix;
}

std::optional<int> PagePool::find(const PageKey& key) const {
  const auto found = index_.find(key);
  return found != index_.end() ? std::optional(found->second) : std::nullopt;
}

void PagePool::forget() {
  while (!index_.empty()) withdraw(index_.begin()->second);
}

void PagePool::withdraw(int page) {
  index_.erase(pages_[page].entry);
  pages_[page].prefix = kEmptyPrefix;
  if (is_used(page)) return;
  cached_.erase(pages_[page].place);
  free_.push_back(page);
}

}  // namespace onekernel
