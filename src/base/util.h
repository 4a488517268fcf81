#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace onekernel {

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

constexpr double gigabytes(std::int64_t bytes) { return static_cast<double>(bytes) / 1e9; }

template <class Container>
int count_of(const Container& items) {
  return static_cast<int>(items.size());
}

template <class Container>
bool has_index(const Container& items, int index) {
  return index >= 0 && index < count_of(items);
}

// The index of `item`, which is appended unless an equal one is there.
template <class T>
int intern(std::vector<T>& items, T item) {
  const auto found = std::find(items.begin(), items.end(), item);
  if (found != items.end()) return static_cast<int>(found - items.begin());
  items.push_back(std::move(item));
  return count_of(items) - 1;
}

// A visitor made of lambdas.
template <class... Cases>
struct Match : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Match(Cases...) -> Match<Cases...>;

}  // namespace onekernel
