// Seeded choices. The standard distributions differ between libraries, so a seed would not travel.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <utility>
#include <vector>

namespace onekernel::testing {

class Random {
 public:
  explicit Random(std::uint64_t seed) : bits_(seed) {}

  // Both ends included.
  std::int64_t between(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(bits_() % static_cast<std::uint64_t>(most - least + 1));
  }
  int below(std::size_t count) { return static_cast<int>(bits_() % count); }
  bool one_in(int count) { return below(count) == 0; }
  float uniform(float least, float most) {
    return least + (most - least) * static_cast<float>(bits_() >> 40) * 0x1p-24F;
  }

  template <class T>
  T pick(const std::vector<T>& items) {
    return items[below(items.size())];
  }
  template <class T>
  T pick(std::initializer_list<T> items) {
    return items.begin()[below(items.size())];
  }
  template <class T>
  void shuffle(std::vector<T>& items) {
    for (std::size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[below(left)]);
  }

 private:
  std::mt19937_64 bits_;
};

}  // namespace onekernel::testing
