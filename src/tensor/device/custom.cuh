// Custom tasks, and all that a user's device function is given. docs/custom-operators.md is its manual.
#pragma once

#include "tensor/device/task.cuh"

namespace onekernel::tensor::device {
namespace custom {

// These two hide CUDA's own, which would count in the courier and the prefetcher.
struct TaskDim {
  static constexpr unsigned x = kTaskThreads, y = 1, z = 1;
};
constexpr TaskDim blockDim{};
// NOLINTNEXTLINE(bugprone-reserved-identifier)
__device__ __forceinline__ void __syncthreads() { sync_task_threads(); }

// kCustomScratchBytes of shared memory, which hold anything when a tile starts.
template <class T>
__device__ __forceinline__ T* scratch() {
  return shared_at<T>(kScratchAt);
}

// Has a type only if so many indices fit, so that the compiler's message points at the user's line.
template <bool kFits>
struct OneIndexForEachAxis {};
template <>
struct OneIndexForEachAxis<true> {
  using Type = int;
};

// A tile or a region. Indices count from its own first element. One outside of it touches no memory, and
// fails the call.
template <class Element, int kAxes>
class Part {
 public:
  using Value = decltype(Element().value());
  static constexpr int kRank = kAxes;

  // `box` is its entry in the table.
  template <class... Strides>
  __device__ __forceinline__ Part(Task& task, int tensor, const Integer* box, Strides... strides)
      : first_(task.tensor<Element>(tensor) + box[0]), failed_(&task.failed), strides_{strides...} {
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) {
      starts_[axis] = box[1 + 2 * axis];
      sizes_[axis] = static_cast<int>(box[2 + 2 * axis]);
    }
  }

  // Where it begins in its tensor. Axes count from the end when negative.
  [[nodiscard]] __device__ __forceinline__ Integer start(int axis) const { return starts_[from_front(axis)]; }
  [[nodiscard]] __device__ __forceinline__ int size(int axis) const { return sizes_[from_front(axis)]; }
  [[nodiscard]] __device__ __forceinline__ int size() const {
    int count = 1;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) count *= sizes_[axis];
    return count;
  }

 protected:
  // Both give null for an element that is outside.
  template <class... Indices>
  [[nodiscard]] __device__ __forceinline__ Element* find(Indices... each) const {
    const Integer indices[kRoom] = {static_cast<Integer>(each)...};
    bool inside = true;
    Integer offset = 0;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) {
      inside &= static_cast<Word>(indices[axis]) < static_cast<Word>(sizes_[axis]);
      offset += indices[axis] * strides_[axis];
    }
    *failed_ |= !inside;
    return inside ? first_ + offset : nullptr;
  }

  [[nodiscard]] __device__ __forceinline__ Element* find_in_order(Integer index) const {
    if (static_cast<Word>(index) >= static_cast<Word>(size())) {
      *failed_ = true;
      return nullptr;
    }
    int rest = static_cast<int>(index);
    Integer offset = 0;
#pragma unroll
    for (int axis = kRank - 1; axis > 0; --axis) {
      offset += modulo(rest, sizes_[axis]) * strides_[axis];
      rest = quotient(rest, sizes_[axis]);
    }
    return first_ + offset + rest * strides_[0];
  }

 private:
  static constexpr int kRoom = kRank > 0 ? kRank : 1;

  // An axis that it does not have fails the call too.
  [[nodiscard]] __device__ __forceinline__ int from_front(int axis) const {
    const bool exists = axis >= -kRank && axis < kRank;
    *failed_ |= !exists;
    if (!exists) return 0;
    return axis < 0 ? axis + kRank : axis;
  }

  Element* first_;
  bool* failed_;
  Integer strides_[kRoom];
  Integer starts_[kRoom] = {};
  int sizes_[kRoom] = {};
};

// x(i, j) takes an index for each axis, and x[i] counts through all elements in row-major order.
template <class Element, int kAxes>
class Input : public Part<const Element, kAxes> {
 public:
  using Part<const Element, kAxes>::Part;

  template <class... Indices, typename OneIndexForEachAxis<sizeof...(Indices) == kAxes>::Type = 0>
  __device__ __forceinline__ auto operator()(Indices... indices) const {
    return value_at(this->find(indices...));
  }
  __device__ __forceinline__ auto operator[](Integer index) const {
    return value_at(this->find_in_order(index));
  }

 private:
  __device__ __forceinline__ static auto value_at(const Element* element) {
    return element == nullptr ? 0 : element->value();
  }
};

// The same, with elements that can only be assigned to, which rounds.
template <class Element, int kAxes>
class Output : public Part<Element, kAxes> {
 public:
  struct Place {
    Element* element;

    // NOLINTNEXTLINE(misc-unconventional-assign-operator)
    __device__ __forceinline__ void operator=(typename Part<Element, kAxes>::Value value) const {
      if (element != nullptr) *element = Element::nearest(value);
    }
    void operator=(const Place&) const = delete;
  };

  using Part<Element, kAxes>::Part;

  template <class... Indices, typename OneIndexForEachAxis<sizeof...(Indices) == kAxes>::Type = 0>
  __device__ __forceinline__ Place operator()(Indices... indices) const {
    return {this->find(indices...)};
  }
  __device__ __forceinline__ Place operator[](Integer index) const { return {this->find_in_order(index)}; }
};

}  // namespace custom

// All threads take the task's tiles together, one after another. Each has `kWords` in the table.
template <int kWords, class RunTile>
__device__ __forceinline__ void run_custom(Task& task, Word table, RunTile run_tile) {
  const Integer end = task.record().end_row;
  task.wait();
#pragma unroll 1
  for (Integer tile = task.record().first_row; tile < end; ++tile) {
    run_tile(global_at<const Integer>(table) + tile * kWords);
    __syncwarp();
    // The next tile may overwrite the scratch.
    if (tile + 1 < end) sync_task_threads();
  }
}

}  // namespace onekernel::tensor::device
