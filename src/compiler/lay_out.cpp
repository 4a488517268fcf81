#include "base/check.h"
#include "base/util.h"
#include "compiler/passes.h"

namespace onekernel {
namespace {

constexpr std::int64_t kAlignment = 256;

std::int64_t bytes_of(const Tensor& tensor, std::int64_t pages) {
  const int element = size_of(tensor.dtype);
  switch (tensor.role) {
    case Role::activation:
      return kMaxWidth * row_pitch(tensor.columns) * element;
    case Role::vector:
      return tensor.columns * element;
    case Role::matrix:
      return ceil_div(tensor.rows, kTileRows) * tensor.tile_pitch();
    case Role::cache:
      break;
  }
  const std::int64_t page = kPagePositions * tensor.columns * element;
  require(pages >= 1 && pages <= kMaxPlanBytes / page, "{} cannot have {} pages", tensor.name, pages);
  return pages * page;
}

// Any bit pattern is a valid integer, so none is left to mean "not yet written". What comes from other ranks
// is always polled, since not every link between GPUs carries atomics.
bool is_polled(const Plan& plan, const Tensor& tensor, const Tuning& tuning) {
  return plan.target.is_gpu() && tensor.role == Role::activation && tensor.dtype != DType::int32 &&
         (tensor.ranks > 1 || tensor.columns * size_of(tensor.dtype) <= tuning.poll_limit_bytes);
}

}  // namespace

void lay_out(Plan& plan, std::int64_t pages, const Tuning& tuning) {
  Layout& layout = plan.layout;
  const std::vector<Tensor>& tensors = plan.program.tensors;
  layout.pages = pages;
  for (const Tensor& tensor : tensors)
    layout.buffers.push_back(
        {.bytes = bytes_of(tensor, pages + layout.spare_pages), .polled = is_polled(plan, tensor, tuning)});

  const auto place = [&](Role role, bool polled) {
    for (int i = 0; i < count_of(tensors); ++i) {
      Buffer& buffer = layout.buffers[i];
      if (tensors[i].role != role || buffer.polled != polled) continue;
      buffer.offset = layout.bytes;
      layout.bytes += round_up(buffer.bytes, kAlignment);
      require(layout.bytes <= kMaxPlanBytes, "the plan needs more memory than can be addressed");
    }
  };
  for (const Role role : {Role::matrix, Role::vector, Role::cache, Role::activation}) place(role, false);
  layout.polled_offset = layout.bytes;
  place(Role::activation, true);
  layout.twin_distance = layout.bytes - layout.polled_offset;
  layout.bytes += layout.twin_distance;
}

}  // namespace onekernel
