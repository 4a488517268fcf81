#include "plan/wide_plan.h"

#include <map>

#include "base/check.h"
#include "base/util.h"

namespace onekernel {

void verify(const WidePlan& wide, const Program& program) {
  const auto span_of = [&](int tensor) {
    const Tensor& found = program.tensors.at(tensor);
    const std::int64_t begin = wide.offsets.at(tensor);
    return Interval{begin, begin + wide.rows * row_pitch(found.columns) * size_of(found.dtype)};
  };
  std::map<int, Interval> intact;  // tensors that have been written, and not overwritten
  std::vector<bool> runs(program.stages.size());
  for (const auto& [index, only_cache] : wide.stages) {
    const Stage& stage = program.stages.at(index);
    runs[index] = true;
    if (!only_cache) {
      const Interval written = span_of(stage.output);
      ensure(written.begin >= 0 && written.end <= wide.stats_offset,
             "wide plan: the output of {} is outside its part", stage.name);
      std::erase_if(intact, [&](const auto& other) {
        return other.second.begin < written.end && written.begin < other.second.end;
      });
      intact[stage.output] = written;
    }
    // After the write, since a stage reads and writes at the same time.
    for (const int operand : stage.operands)
      ensure(program.tensors[operand].role != Role::activation || intact.contains(operand),
             "wide plan: {} reads {}, which is not there", stage.name, program.tensors[operand].name);
  }
  for (int index = 0; index < count_of(runs); ++index)
    ensure(runs[index] || program.stages[index].cache < 0, "wide plan: {} does not run",
           program.stages[index].name);
}

}  // namespace onekernel
