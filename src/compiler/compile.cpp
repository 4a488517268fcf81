// The passes, in order.
#include "compiler/compile.h"

#include <algorithm>

#include "compiler/fuse.h"
#include "compiler/passes.h"
#include "compiler/rewrites.h"
#include "compiler/shard.h"
#include "plan/verify.h"

namespace onekernel {

Plan compile(const Graph& graph, const Target& target, std::int64_t pages, const Tuning& tuning,
             const Compression& compression) {
  Graph rewritten = fold_constants(graph);
  Shards shards;
  if (target.ranks > 1) {
    Sharded sharded = shard(rewritten, target.ranks);
    rewritten = std::move(sharded.graph);
    shards = std::move(sharded.shards);
  }
  rewritten = compress(rewritten, compression);
  rewritten = copy_norms(rewritten);
  rewritten = merge_matmuls(rewritten);
  rewritten = hoist_scales(rewritten);

  Plan plan{.target = target, .program = fuse(rewritten), .shards = std::move(shards)};
  plan.has_routes = has_routes(plan.program);
  fit_patches(plan, compression);
  plan.has_formats = has_formats(plan.program);
  fit_target(plan);
  lay_out(plan, pages, tuning);
  tile(plan);
  derive_events(plan);
  schedule(plan, tuning);
  plan_wide(plan, tuning);
  plan_batch(plan);
  verify(plan);
  return plan;
}

Plan with_pages(Plan plan, std::int64_t pages, const Tuning& tuning) {
  const auto lay_out_again = [&](Plan& own) {
    own.layout = {.spare_pages = plan.trees ? kSparePages : 0};
    lay_out(own, pages, tuning);
  };
  lay_out_again(plan);
  std::ranges::for_each(plan.drafts, lay_out_again);
  verify(plan);
  return plan;
}

}  // namespace onekernel
