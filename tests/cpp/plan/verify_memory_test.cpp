// The verifier on regions, buffers and the ring. Each case corrupts a good plan in one way.
#include <gtest/gtest.h>

#include <algorithm>

#include "base/util.h"
#include "onekernel/error.h"
#include "plan/small_plan.h"
#include "plan/verify.h"
#include "support/errors.h"

namespace onekernel::testing {
namespace {

class Corrupted : public ::testing::Test {
 protected:
  const Plan good = small_plan();
  Plan plan = good;

  // Afterwards the plan is good again.
  ::testing::AssertionResult refused(std::string_view cause) {
    const Plan bad = std::exchange(plan, good);
    return throws<InternalError>([&] { verify(bad); }, cause);
  }

  template <class Operator>
  Task& task_of(int skip = 0) {
    const auto first = std::ranges::find_if(plan.tasks, [&](const Task& task) {
      return std::holds_alternative<Operator>(
          plan.program.bodies[plan.program.stages[task.stage].body].anchor);
    });
    return first[skip];
  }
  int first_tensor(Role role) {
    return static_cast<int>(std::ranges::find(plan.program.tensors, role, &Tensor::role) -
                            plan.program.tensors.begin());
  }
  Buffer& buffer_of(Role role) { return plan.layout.buffers[first_tensor(role)]; }
  Buffer& output_buffer(const char* name) { return plan.layout.buffers[plan.program.outputs.at(name)]; }
  std::vector<Load>& loads() { return plan.workers[1].loads; }
};

TEST_F(Corrupted, IndicesThatLeadNowhereAreRefused) {
  plan.tasks[3].stage = -1;
  EXPECT_TRUE(refused("task 3 has no stage"));
  plan.tasks[3].waits.push_back(count_of(plan.events));
  EXPECT_TRUE(refused("which does not exist"));
  plan.tasks[3].writes[0].tensor = 999;
  EXPECT_TRUE(refused("touches tensor 999"));
  plan.events[0].producers.push_back(999);
  EXPECT_TRUE(refused("an event waits for task 999"));
  plan.workers[0].tasks.push_back(999);
  EXPECT_TRUE(refused("worker 0 has task 999"));
  plan.program.stages[0].body = 999;
  EXPECT_TRUE(refused("has no body"));
  plan.program.outputs["extra"] = 999;
  EXPECT_TRUE(refused("output extra has no tensor"));
}

TEST_F(Corrupted, RegionsOutsideAnActivationOrACacheAreRefused) {
  ++task_of<ops::Matmul>().reads[0].columns.end;
  EXPECT_TRUE(refused("empty or outside"));
  task_of<ops::Matmul>().writes[0].columns.begin = -2;
  EXPECT_TRUE(refused("empty or outside"));
  task_of<ops::Matmul>().writes.push_back({first_tensor(Role::vector), {0, 1}});
  EXPECT_TRUE(refused("has a region of the weight"));
  task_of<ops::Matmul>().reads[0].earlier_steps = true;
  EXPECT_TRUE(refused("reaches earlier steps"));
  task_of<ops::Attention>().writes.back().earlier_steps = true;
  EXPECT_TRUE(refused("reaches earlier steps"));
}

TEST_F(Corrupted, OverlappingWritesAreRefused) {
  ++task_of<ops::Matmul>().writes[0].columns.end;
  EXPECT_TRUE(refused("both write column"));
  task_of<ops::Attention>(1).writes.push_back(task_of<ops::Attention>().writes.back());
  EXPECT_TRUE(refused(".cache"));
}

TEST_F(Corrupted, ReadsOfWhatNoTaskWritesAreRefused) {
  for (int skip = 0; skip < 4; ++skip) {
    --task_of<ops::Matmul>(skip).writes[0].columns.end;
    EXPECT_TRUE(refused("not all written"));
    task_of<ops::Matmul>(skip).writes[0].columns.begin += 2;
    EXPECT_TRUE(refused("not all written"));
  }
  for (int member = 0; member < task_of<ops::Attention>().team.members; ++member)
    task_of<ops::Attention>(member).writes.pop_back();
  EXPECT_TRUE(refused(".cache, which are not all written"));
}

TEST_F(Corrupted, AnUnwrittenOutputIsRefused) {
  plan.tasks.back().writes.clear();
  EXPECT_TRUE(refused("output next_token is not wholly written"));
}

TEST_F(Corrupted, PollingThatTheMarkCannotServeIsRefused) {
  --task_of<ops::Matmul>().writes[0].columns.end;
  --task_of<ops::Matmul>(1).writes[0].columns.begin;
  EXPECT_TRUE(refused("in the middle of a word"));
  output_buffer(kNextToken).polled = true;
  EXPECT_TRUE(refused("only a floating-point activation"));
  buffer_of(Role::cache).polled = true;
  EXPECT_TRUE(refused("only a floating-point activation"));
}

TEST_F(Corrupted, ACountedEventTurnedPolledIsRefused) {
  // This one reads what two workers wrote.
  plan.events[task_of<ops::ArgmaxParts>(1).waits[0]].hand_off = HandOff::polled;
  EXPECT_TRUE(refused("no counted event"));
}

TEST_F(Corrupted, EveryBufferIsRefusedOneByteShortOrOffItsLine) {
  for (int tensor = 0; tensor < count_of(good.layout.buffers); ++tensor) {
    --plan.layout.buffers[tensor].bytes;
    EXPECT_TRUE(refused("but needs"));
    plan.layout.buffers[tensor].offset += 64;
    EXPECT_TRUE(refused("not aligned"));
  }
  ++plan.layout.pages;
  EXPECT_TRUE(refused("but needs"));
  plan.layout.buffers.pop_back();
  EXPECT_TRUE(refused("tensors have"));
}

TEST_F(Corrupted, BuffersThatShareMemoryAreRefused) {
  buffer_of(Role::cache).offset = buffer_of(Role::matrix).offset + 128;
  EXPECT_TRUE(refused("overlap"));
  buffer_of(Role::activation).bytes += 1024;
  EXPECT_TRUE(refused("overlap"));
  buffer_of(Role::cache).offset = plan.layout.polled_offset + plan.layout.twin_distance;
  EXPECT_TRUE(refused("where unpolled buffers lie"));
  plan.layout.twin_distance -= 256;
  EXPECT_TRUE(refused("where polled buffers lie"));
}

TEST_F(Corrupted, BuffersOutsideTheAllocationAreRefused) {
  --plan.layout.bytes;
  EXPECT_TRUE(refused("leave the allocation"));
  buffer_of(Role::vector).offset = -1024;
  EXPECT_TRUE(refused("is outside bytes"));
  plan.layout.twin_distance += 4;
  plan.layout.bytes += 8;
  EXPECT_TRUE(refused("twins are not aligned"));
}

TEST_F(Corrupted, LoadsThatDoNotFollowTheTasksAreRefused) {
  loads().pop_back();
  EXPECT_TRUE(refused("the next load of worker 1 is not for"));
  std::swap(loads()[0], loads()[1]);
  EXPECT_TRUE(refused("the next load of worker 1 is not for"));
  loads().push_back(loads().back());
  EXPECT_TRUE(refused("worker 1 has a load that no task takes"));
  plan.target.architecture = "cpu";
  EXPECT_TRUE(refused("a load that no task takes"));
}

TEST_F(Corrupted, LoadsOfOtherBytesAreRefused) {
  for (const auto field : {&Load::offset, &Load::tiles, &Load::tile_bytes}) {
    ++(loads()[0].*field);
    EXPECT_TRUE(refused("is not that task's tiles"));
  }
  Load& last = loads().back();
  last.tiles += 1000;
  plan.tasks[last.task].columns.end += std::int64_t{1000} * kTileRows;
  EXPECT_TRUE(refused("leaves its matrix"));
  plan.program.stages[task_of<ops::Matmul>().stage].matrix = -1;
  EXPECT_TRUE(refused("has no matrix"));
}

TEST_F(Corrupted, ARingThatCannotWorkIsRefused) {
  for (const int depth : {0, good.ring_slots + 1}) {
    loads()[0].queue_depth = depth;
    EXPECT_TRUE(refused("queue depth"));
  }
  plan.ring_slots = kMaxSlots + 1;
  plan.target.shared_bytes *= 2;
  EXPECT_TRUE(refused("a ring cannot have 17 slots"));
  --plan.scratch_bytes;
  EXPECT_TRUE(refused("bytes of scratch"));
  plan.target.shared_bytes = plan.ring_slots * kSlotBytes + plan.scratch_bytes + kControlBytes;
  EXPECT_NO_THROW(verify(plan));
  --plan.target.shared_bytes;
  EXPECT_TRUE(refused("bytes of shared memory"));
}

}  // namespace
}  // namespace onekernel::testing
