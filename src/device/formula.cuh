// Runs generated formulas. A thread takes N neighbouring columns of one token, in three parts: fetch()
// starts every load, settle() rereads what was not yet written, and only then is anything computed. So a
// hand-off costs one trip to L2, however many weights and activations the formula reads.
//
// A generated formula, a template over N, has
//   kColumns, kStats, kEarlyStats and reduction(stat), as ir/formula.h has them; kPolls, if any read does;
//   a Fetched member for each read; missing(); and visit(), which passes each with a column's address;
//   evaluate(root, lane, ...), which computes a stat's term or, for kValue, the formula's value.
#pragma once

#include "device/dtypes.cuh"
#include "device/math.cuh"
#include "device/shared.cuh"

namespace onekernel::device {

constexpr int kValue = -1;

enum class Access : unsigned char {
  constant,  // a weight
  counted,   // an activation that was complete before the task began
  polled,
  sent,  // polled, and written by other ranks too
};

// One read's N numbers, in a formula of kColumns. Runs of kRun columns are neighbours in memory, and aligned.
// If that is 0, the N are one number.
template <class T, int N, int kColumns, int kRun, Access kAccess>
class Fetched {
 public:
  template <class Address>
  __device__ void fetch(Address address) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if constexpr (kAccess == Access::constant) {
        load_constant<kBytes>(words_[i], address(i * kPerLoad));
      } else if constexpr (kAccess == Access::sent) {
        load_system<kBytes>(words_[i], address(i * kPerLoad));
      } else {
        load_relaxed<kBytes>(words_[i], address(i * kPerLoad));
      }
    }
  }

  [[nodiscard]] __device__ bool missing() const {
    if constexpr (kAccess != Access::polled && kAccess != Access::sent) return false;
    unsigned largest = 0;
#pragma unroll
    for (int i = 0; i < kLoads * kWords; ++i) largest = max(largest, word(i));
    return largest == (kBytes == 2 ? kUnwritten >> 16 : kUnwritten);
  }

  __device__ float operator[](int lane) const {
    return T::element(words_[kRun == 0 ? 0 : lane / kPerLoad], lane % kPerLoad);
  }

  // As it lies in memory. Each load must be whole words.
  [[nodiscard]] __device__ unsigned word(int index) const { return words_[index / kWords][index % kWords]; }

 private:
  static constexpr int kPerLoad =
      kColumns % N == 0 && kRun > 0 ? lesser(lesser(N, kRun), int{sizeof(uint4) / sizeof(T)}) : 1;
  static constexpr int kLoads = kRun == 0 ? 1 : N / kPerLoad;
  static constexpr int kBytes = kPerLoad * sizeof(T);
  static constexpr int kWords = ceil_div(kBytes, 4);

  unsigned words_[kLoads][kWords];
};

// A formula at N columns from a multiple of N. Columns past its end stand for its last ones, so a caller
// needs no branch around loads, and only has to leave those results out.
template <template <int> class Generated, int N>
class Site {
 public:
  using Formula = Generated<N>;

  template <class Operands>
  __device__ void fetch(const Operands& operands, int token, int column) {
    token_ = token;
    column_ = min(column, (Formula::kColumns - 1) / N * N);
    for_each_read(operands, [](auto& fetched, auto address) { fetched.fetch(address); });
  }

  [[nodiscard]] __device__ bool missing() const { return formula_.missing(); }

  // Starts the loads that came too early again.
  template <class Operands>
  __device__ void refetch(const Operands& operands) {
    for_each_read(operands, [](auto& fetched, auto address) {
      if (fetched.missing()) fetched.fetch(address);
    });
  }

  __device__ float evaluate(int root, int lane, const float* stats = nullptr,
                            const float* results = nullptr) const {
    return formula_.evaluate(root, lane, token_, column(lane), stats, results);
  }

  // For a formula that is nothing but a read.
  template <class Operands>
  __device__ unsigned only_read_word(const Operands& operands, int index) {
    unsigned word = 0;
    for_each_read(operands, [&](const auto& fetched, auto /*address*/) { word = fetched.word(index); });
    return word;
  }

 private:
  [[nodiscard]] __device__ unsigned column(int lane) const {
    return Formula::kColumns % N == 0 ? column_ + lane : min(column_ + lane, Formula::kColumns - 1);
  }

  template <class Operands, class Use>
  __device__ void for_each_read(const Operands& operands, Use use) {
    formula_.visit(operands, token_, [&](auto& fetched, auto address) {
      use(fetched, [&](int lane) { return address(column(lane)); });
    });
  }

  Formula formula_;
  int token_;
  int column_;
};

// A whole warp waits until the sites that are `needed` have their data. Each round rereads all that is
// missing at once.
template <class Operands, class AnySite, int kCount, class Needed>
__device__ __forceinline__ void settle(const Operands& operands, AnySite (&sites)[kCount], Needed needed) {
  if constexpr (!AnySite::Formula::kPolls) return;
  wait_until([&] {
    bool missing = false;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      missing |= needed(i) && sites[i].missing();
      if (needed(i)) sites[i].refetch(operands);
    }
    return !missing;
  });
}

template <class Operands, class AnySite, int kCount>
__device__ __forceinline__ void settle(const Operands& operands, AnySite (&sites)[kCount]) {
  settle(operands, sites, [](int /*site*/) { return true; });
}

}  // namespace onekernel::device
