// Tiles of a matmul's operands in shared memory, and the two ways to fill one: copying and evaluating.
//
// An operand's `outer` axis is the row of the left one and the column of the right one. Whatever a tile has
// past an edge of its operand is zero.
//
// A generated operand has Stored, an element type, and kAlongDepth, which says which way its lines run. If
// kInPlace, it has lines(task, at), an InPlace. Else it is a formula.
#pragma once

#include "tensor/device/task.cuh"

namespace onekernel::tensor::device {

template <class T>
constexpr int kSizeOf = static_cast<int>(sizeof(T));

// Neighbouring elements that are read with one instruction.
template <class T, int kCount>
struct alignas(kCount * sizeof(T)) Run {
  T elements[kCount];
};

template <class T, bool kLinesAlongDepth, int kOuter>
struct Tile {
  using Stored = T;
  static constexpr bool kAlongDepth = kLinesAlongDepth;
  static constexpr int kDepth = kTileDepthBytes / kSizeOf<T>;
  static constexpr int kLines = kAlongDepth ? kOuter : kDepth;
  static constexpr int kLength = kAlongDepth ? kDepth : kOuter;
  static constexpr int kBytes = tile_bytes(kSizeOf<T>, kAlongDepth, kOuter);

  int at;  // in shared memory

  [[nodiscard]] __device__ int in_line(int line, int element) const {
    const int swizzle = kAlongDepth ? (line & 7) * kPieceBytes : 0;
    return at + line * (kBytes / kLines) + (element * kSizeOf<T> ^ swizzle);
  }
  [[nodiscard]] __device__ int offset(int outer, int depth) const {
    return kAlongDepth ? in_line(outer, depth) : in_line(depth, outer);
  }

  // 16 by 16 elements from there, as an mma's first operand. Words x and z are also a second operand of the
  // first eight, and y and w of the others.
  [[nodiscard]] __device__ uint4 fragment(int lane, int outer, int depth) const {
    outer += lane / 8 % 2 * 8;
    depth += lane / 16 * 8;
    return load_matrices<!kAlongDepth>(kAlongDepth ? offset(outer + lane % 8, depth)
                                                   : offset(outer, depth + lane % 8));
  }
};

// Where a tile lies in its operand, and how far the operand reaches.
struct Window {
  int outer;
  int depth;
  int end_outer;
  int end_depth;
};

// An operand that lies in memory as lines of neighbouring elements.
template <class T>
struct InPlace {
  static constexpr int kPerPiece = kPieceBytes / kSizeOf<T>;

  Word origin;
  Integer pitch;  // in bytes

  [[nodiscard]] __device__ bool aligned() const {
    return (origin | static_cast<Word>(pitch)) % kPieceBytes == 0;
  }
  [[nodiscard]] __device__ Word address(int line, int element) const {
    return origin + static_cast<Word>(line * pitch) + element * sizeof(T);
  }

  // The piece that starts at element `first` of an aligned line of `length` elements, which may be none.
  template <Reuse kReuse>
  __device__ __forceinline__ void copy_piece(int to, int line, int first, int length) const {
    const int bytes = clamped(length - first, kPerPiece + 1) * kSizeOf<T>;
    start_copy<kReuse>(to, bytes == 0 ? origin : address(line, first), bytes);
  }

  // By kThreads threads. The tile is there once their copies have landed.
  template <int kThreads, Reuse kReuse = Reuse::likely, class AnyTile>
  __device__ __forceinline__ void fill(AnyTile tile, int thread, Window window) const {
    constexpr bool kAlongDepth = AnyTile::kAlongDepth;
    const InPlace corner{
        kAlongDepth ? address(window.outer, window.depth) : address(window.depth, window.outer), pitch};
    const int lines = kAlongDepth ? window.end_outer - window.outer : window.end_depth - window.depth;
    const int length = kAlongDepth ? window.end_depth - window.depth : window.end_outer - window.outer;
    if (!aligned()) return fill_unaligned<kThreads>(corner, tile, thread, lines, length);

    constexpr int kPieces = AnyTile::kLength / kPerPiece;  // in a line
    constexpr int kStep = kThreads / kPieces;
    const int line = quotient(thread, kPieces);
    const int first = modulo(thread, kPieces) * kPerPiece;
    // Whole tiles are the usual ones, and take a quarter of the instructions.
    if (lines >= AnyTile::kLines && length >= AnyTile::kLength) {
      const Word from = corner.address(line, first);
#pragma unroll
      for (int i = 0; i < AnyTile::kLines; i += kStep)
        start_copy<kReuse>(tile.in_line(line + i, first), from + static_cast<Word>(i * pitch), kPieceBytes);
    } else {
#pragma unroll
      for (int i = 0; i < AnyTile::kLines; i += kStep)
        corner.template copy_piece<kReuse>(tile.in_line(line + i, first), line + i, first,
                                           line + i < lines ? length : 0);
    }
  }

  // An element at a time. A thread has those of eight lines in flight: more would take the registers of the
  // loops that call this.
  template <int kThreads, class AnyTile>
  __device__ __noinline__ static void fill_unaligned(InPlace corner, AnyTile tile, int thread, int lines,
                                                     int length) {
    constexpr int kAcross = lesser(kThreads, AnyTile::kLength);  // threads in a line
    constexpr int kEach = AnyTile::kLength / kAcross;
    constexpr int kStep = kThreads / kAcross;
    constexpr int kLinesAtOnce = 8;
    static_assert(AnyTile::kLines % (kLinesAtOnce * kStep) == 0);
    const int first = modulo(thread, kAcross);
#pragma unroll 1
    for (int line = quotient(thread, kAcross); line < AnyTile::kLines; line += kLinesAtOnce * kStep) {
      T elements[kLinesAtOnce][kEach] = {};
#pragma unroll
      for (int i = 0; i < kLinesAtOnce; ++i)
#pragma unroll
        for (int j = 0; j < kEach; ++j)
          if (line + i * kStep < lines && first + j * kAcross < length)
            elements[i][j] = global_at<const T>(corner.address(line + i * kStep, first))[j * kAcross];
#pragma unroll
      for (int i = 0; i < kLinesAtOnce; ++i)
#pragma unroll
        for (int j = 0; j < kEach; ++j)
          *shared_at<T>(tile.in_line(line + i * kStep, first + j * kAcross)) = elements[i][j];
    }
  }
};

// An operand that is a formula. Its outer axis counts from `origin`.
template <class Body, class Formula, bool kIsLeft>
struct Evaluated {
  Task& task;
  Point<int> origin;
  int stats_at;  // of the left one's rows, in shared memory

  template <int kThreads, class AnyTile>
  __device__ __forceinline__ void fill(AnyTile tile, int thread, Window window) const {
    using Stored = typename AnyTile::Stored;
    using Stats = typename Body::Stats;
    struct Place {
      int outer;
      int depth;
    };
    // Neighbouring threads take neighbours in a line.
    const auto place_of = [&](int round) {
      const int index = thread + round * kThreads;
      const int line = quotient(index, AnyTile::kLength);
      const int along = modulo(index, AnyTile::kLength);
      return AnyTile::kAlongDepth ? Place{line, along} : Place{along, line};
    };
    const auto point_of = [&](Place place) {
      Point<int> at = origin;
      (kIsLeft ? at.row : at.column) += lesser(window.outer + place.outer, window.end_outer - 1);
      at.depth = lesser(window.depth + place.depth, window.end_depth - 1);
      return at;
    };
#pragma unroll 1
    for (int first = 0; first < AnyTile::kLines * AnyTile::kLength / kThreads; first += Formula::kAtOnce) {
      typename Formula::Reads reads[Formula::kAtOnce];
#pragma unroll
      for (int i = 0; i < Formula::kAtOnce; ++i)
        reads[i] = Formula::fetch(task, point_of(place_of(first + i)));
#pragma unroll
      for (int i = 0; i < Formula::kAtOnce; ++i) {
        const Place place = place_of(first + i);
        const Point<int> at = point_of(place);
        const float value = Formula::value(
            task, at, reads[i], kIsLeft ? shared_at<Stats>(stats_at)[at.row - origin.row] : Stats{}, 0);
        const bool inside =
            window.outer + place.outer < window.end_outer && window.depth + place.depth < window.end_depth;
        *shared_at<Stored>(tile.offset(place.outer, place.depth)) = Stored::nearest(inside ? value : 0);
      }
    }
  }
};

template <class Body, class Operand, bool kIsLeft>
__device__ __forceinline__ auto source_of(Task& task, Point<int> origin, int stats_at) {
  if constexpr (Operand::kInPlace) {
    return Operand::lines(task, origin);
  } else {
    return Evaluated<Body, Operand, kIsLeft>{task, origin, stats_at};
  }
}

// A matmul task's rows, some at a time and never from two batches.
struct RowBlock {
  int batch;
  int row;
  int rows;

  template <class Body>
  __device__ static RowBlock from(const Task& task, int first, int most) {
    const int batch = quotient(first, Body::rows(task));
    const int row = first - batch * Body::rows(task);
    const int left = lesser(Body::rows(task) - row, static_cast<int>(task.record().end_row) - first);
    return {batch, row, lesser(left, most)};
  }
};

}  // namespace onekernel::tensor::device
