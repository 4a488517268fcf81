// The passes, in order.
#include "tensor/compiler/compile.h"

#include "base/check.h"
#include "tensor/compiler/passes.h"
#include "tensor/plan/verify.h"

namespace onekernel::tensor {

Plan compile(const Graph& graph, const Target& target, const Tuning& tuning) {
  require(target.workers >= 1, "target {} has no workers", target.architecture);
  const Speeds speeds = speeds_of(target, tuning);
  Plan plan;
  plan.target = target;
  plan.program = fuse(graph, speeds);
  lay_out(plan, tuning);
  tile(plan, speeds);
  derive_events(plan);
  schedule(plan, speeds);
  verify(plan);
  return plan;
}

}  // namespace onekernel::tensor
