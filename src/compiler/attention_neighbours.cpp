#include "compiler/attention_neighbours.h"

#include "base/util.h"

namespace onekernel {

std::vector<int> attention_neighbours(const Plan& plan, const Tuning& tuning) {
  const std::vector<Stage>& stages = plan.program.stages;
  std::vector<int> neighbours(stages.size(), -1);
  if (!plan.target.is_gpu() || !tuning.pins_attention || tuning.free_members == 0) return neighbours;
  for (int attention = 0; attention < count_of(stages); ++attention) {
    if (stages[attention].cache < 0) continue;
    for (const int way : {-1, 1})
      for (int at = attention + way; has_index(stages, at) && stages[at].cache < 0; at += way) {
        neighbours[at] = attention;
        if (stages[at].matrix >= 0) break;
      }
  }
  return neighbours;
}

}  // namespace onekernel
