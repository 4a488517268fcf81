// A task of experts: a matmul task for each run of tiles in this worker's share. So a choice's sums have the
// order of any matmul's, whichever worker and whichever other tokens it meets.
#pragma once

#include "ops/experts/choices.cuh"
#include "ops/matmul/gpu.cuh"

namespace onekernel::device {

template <class Shape, bool kOpensRoute>
struct Experts {
  template <class Body, class Ring>
  __device__ __forceinline__ static void run(const Task<Body>& task, Ring& ring) {
    Choices& choices = Choices::of<Body>();
    choices.read<Shape>(task);
    if constexpr (kOpensRoute && !kHasFeeders) ring.follow(choices.set, task.thread);
    if constexpr (kOpensRoute && kHasFeeders)
      if (task.thread.warp == 0) open_route<Ring::kFeeders>(choices.set, task.thread.lane);
    task.note_inputs_ready();  // in case it gets no tile
    if constexpr (Body::kRows == kBatchWidth) stage_input(task);
#pragma unroll 1
    for (int done = 0;;) {
      const ExpertRun run = run_of_share(choices.set, Shape::kTiles, done);
      // The compiler cannot know that all lanes agree on these.
      const int tiles = __shfl_sync(kAllLanes, run.tiles, 0);
      if (tiles == 0) break;
      Task<Body> part = task;
      part.thread = Thread();
      if (done > 0) part.id = -1;
      part.begin = __shfl_sync(kAllLanes, run.first_tile, 0) * Shape::kTileColumns;
      part.end = part.begin + tiles * Shape::kTileColumns;
      part.operands.expert = run.expert;
      multiply(part, ring);
      done += tiles;
    }
    sync_task_threads();
  }

 private:
  template <class Body>
  __device__ __forceinline__ static void stage_input(const Task<Body>& task) {
    using Staged = BatchChoices<Shape, Body>;
#pragma unroll 1
    for (int choice = task.member; choice < step_width() * Shape::kChosen; choice += Body::kMembers) {
      MatmulInput<Body, 1, OneChoice<Shape>> row(task, {choice / Shape::kChosen, choice % Shape::kChosen});
      stage_row<Staged::kStagedRows>(
          task, row, Staged::place_of(Choices::of<Body>().experts[choice], choice, task.thread.lane));
      // The next row has its stats in the same place.
      if constexpr (Body::template Prologue0<4>::kStats > 0) sync_task_threads();
    }
    meet_team(task);
  }

  template <class Body, class Ring>
  __device__ __forceinline__ static void multiply(const Task<Body>& part, Ring& ring) {
    if constexpr (Body::kRows == kBatchWidth) {
      using Taken = BatchChoices<Shape, Body>;
      BatchMatmulTask<Body, Shape::kArms, Ring, Taken>(part, ring,
                                                       Taken::find(part.operands.expert, part.thread))
          .run();
    } else if (const auto rows = StepChoices<Shape, Body>::find(part.operands.expert, part.thread);
               __popc(rows.tokens) == 1) {
      // Even in a wide step, most of many experts have one token.
      const int token = lowest_bit(rows.tokens);
      MatmulTask<Body, Shape::kArms, 1, Ring, OneChoice<Shape>>(part, ring, {token, rows.rank(token)}).run();
    } else {
      ring = multiply_many(part, ring, rows.tokens);
    }
  }

  // As in Matmul.
  template <class Body, class Ring>
  __device__ __noinline__ static Ring multiply_many(Task<Body> part, Ring ring, unsigned tokens) {
    part.thread = Thread();
    MatmulTask<Body, Shape::kArms, kMaxWidth, Ring, StepChoices<Shape, Body>>(part, ring,
                                                                              {tokens, part.thread.warp})
        .run();
    return ring;
  }
};

}  // namespace onekernel::device
