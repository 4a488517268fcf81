#include "plan/verify_memory.h"

#include <algorithm>

#include "base/check.h"
#include "base/util.h"

namespace onekernel {
namespace {

// A line of the GPU's cache. That also serves bulk copies and every vector load.
constexpr std::int64_t kAlignment = 128;

std::int64_t elements_needed(const Tensor& tensor, std::int64_t pages) {
  switch (tensor.role) {
    case Role::activation:
      return kMaxWidth * row_pitch(tensor.columns);
    case Role::matrix:
      return ceil_div(tensor.rows, kTileRows) * tensor.tile_pitch() / size_of(tensor.dtype);
    case Role::cache:
      return pages * kPagePositions * tensor.columns;
    case Role::vector:
      break;
  }
  return tensor.columns;
}

void verify_buffer(const Layout& layout, const Tensor& tensor, const Buffer& buffer) {
  const std::int64_t needed =
      elements_needed(tensor, layout.pages + layout.spare_pages) * size_of(tensor.dtype);
  ensure(buffer.bytes >= needed, "plan: the buffer of {} has {} bytes but needs {}", tensor.name,
         buffer.bytes, needed);
  ensure(buffer.offset % kAlignment == 0, "plan: the buffer of {} is not aligned to {} bytes", tensor.name,
         kAlignment);
  ensure(!buffer.polled || (tensor.role == Role::activation && tensor.dtype != DType::int32),
         "plan: {} is polled, but only a floating-point activation can be", tensor.name);
  // Twins fill the rest of the allocation, so buffers that stay in their part cannot meet one.
  const Interval part = buffer.polled
                            ? Interval{layout.polled_offset, layout.polled_offset + layout.twin_distance}
                            : Interval{0, layout.polled_offset};
  ensure(buffer.offset >= part.begin && buffer.offset + buffer.bytes <= part.end,
         "plan: the buffer of {} is outside bytes {}-{}, where {} buffers lie", tensor.name, part.begin,
         part.end, buffer.polled ? "polled" : "unpolled");
}

void verify_load(const Plan& plan, const Load& load, const Anchor& anchor) {
  const auto check = [&](bool holds, std::string_view fault) {
    if (!holds) fail<InternalError>("plan: the load of {} {}", describe_task(plan, load.task), fault);
  };
  const Task& task = plan.tasks[load.task];
  const int matrix = plan.program.stages[task.stage].matrix;
  check(matrix >= 0 && matrix < count_of(plan.program.tensors), "has no matrix");
  const Tensor& tensor = plan.program.tensors[matrix];
  check(size_of(tensor.dtype) == 2, "is of a matrix that is not 16-bit");

  // A routed load has the tiles of the first expert, and may be for any other.
  const auto* experts = std::get_if<ops::Experts>(&anchor);
  const int arms = experts ? experts->arms : std::get<ops::Matmul>(anchor).arms;
  const Interval rows = experts ? Interval{0, experts->columns * arms}
                                : Interval{task.columns.begin * arms, task.columns.end * arms};
  check(load.is_routed == (experts != nullptr) && load.opens_route == (experts && experts->opens_route),
        "does not follow that task's route");
  const std::int64_t pitch = tensor.tile_pitch();
  check(span_of(tensor.packing, tensor.dtype).slot_bytes(plan.target.has_feeders) <= plan.slot_bytes,
        "does not fit the ring's slots");
  check(plan.has_formats || tensor.packing.is_plain(), "is in a format that the feeder does not expect");
  check(rows.begin % kTileRows == 0 && load.tile_bytes == tensor.tile_bytes() &&
            load.offset == rows.begin / kTileRows * pitch && load.tiles == ceil_div(rows.size(), kTileRows),
        "is not that task's tiles");
  check(load.offset >= 0 && load.offset + (experts ? experts->experts : 1) * load.tiles * pitch <=
                                plan.layout.buffers[matrix].bytes,
        "leaves its matrix");
  check(load.queue_depth >= 1 && load.queue_depth <= plan.ring_slots,
        "has a queue depth that the ring cannot hold");
}

void verify_loads(const Plan& plan, int index) {
  const Worker& worker = plan.workers[index];
  auto load = worker.loads.begin();
  for (const int task : worker.tasks) {
    const Stage& stage = plan.program.stages[plan.tasks[task].stage];
    const Anchor& anchor = plan.program.bodies[stage.body].anchor;
    const bool streams =
        std::holds_alternative<ops::Matmul>(anchor) || std::holds_alternative<ops::Experts>(anchor);
    if (!streams || !plan.target.is_gpu()) continue;
    if (load == worker.loads.end() || load->task != task)
      fail<InternalError>("plan: the next load of worker {} is not for {}", index, describe_task(plan, task));
    verify_load(plan, *load++, anchor);
  }
  ensure(load == worker.loads.end(), "plan: worker {} has a load that no task takes", index);
}

}  // namespace

void verify_layout(const Plan& plan) {
  const Layout& layout = plan.layout;
  const std::vector<Tensor>& tensors = plan.program.tensors;
  ensure(layout.buffers.size() == tensors.size(), "plan: {} tensors have {} buffers", tensors.size(),
         layout.buffers.size());
  ensure(layout.polled_offset >= 0 && layout.twin_distance >= 0 &&
             layout.polled_offset + 2 * layout.twin_distance <= layout.bytes,
         "plan: the buffers and their twins leave the allocation of {} bytes", layout.bytes);
  ensure(layout.twin_distance % kAlignment == 0, "plan: the twins are not aligned to {} bytes", kAlignment);

  for (const Stage& stage : plan.program.stages) {
    const bool fits =
        stage.matrix < 0 || (has_index(tensors, stage.matrix) &&
                             plan.program.bodies[stage.body].packing == tensors[stage.matrix].packing);
    ensure(
        fits && std::ranges::all_of(stage.operands, [&](int i) { return tensors.at(i).packing.is_plain(); }),
        "plan: {} reads a matrix in another format than it has", stage.name);
  }

  std::vector<int> order;
  for (int tensor = 0; tensor < count_of(tensors); ++tensor) {
    verify_buffer(layout, tensors[tensor], layout.buffers[tensor]);
    if (layout.buffers[tensor].bytes > 0) order.push_back(tensor);
  }
  std::ranges::sort(order, {}, [&](int tensor) { return layout.buffers[tensor].offset; });
  for (std::size_t i = 1; i < order.size(); ++i) {
    const Buffer& before = layout.buffers[order[i - 1]];
    ensure(before.offset + before.bytes <= layout.buffers[order[i]].offset,
           "plan: the buffers of {} and {} overlap", tensors[order[i - 1]].name, tensors[order[i]].name);
  }
}

void verify_ring(const Plan& plan) {
  for (int worker = 0; worker < count_of(plan.workers); ++worker) verify_loads(plan, worker);
  if (!plan.target.is_gpu()) return;

  ensure(plan.ring_slots >= 0 && plan.ring_slots <= kMaxSlots, "plan: a ring cannot have {} slots",
         plan.ring_slots);
  for (const Stage& stage : plan.program.stages) {
    const int needed = std::visit([](const auto& anchor) { return anchor.scratch_bytes(); },
                                  plan.program.bodies[stage.body].anchor);
    ensure(needed <= plan.scratch_bytes, "plan: {} needs {} bytes of scratch but has {}", stage.name, needed,
           plan.scratch_bytes);
  }
  const std::int64_t shared =
      std::int64_t{plan.ring_slots} * plan.slot_bytes + plan.scratch_bytes + kControlBytes;
  ensure(shared <= plan.target.shared_bytes, "plan: a worker needs {} bytes of shared memory but has {}",
         shared, plan.target.shared_bytes);
}

}  // namespace onekernel
