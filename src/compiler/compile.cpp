// The passes, in order.
#include "compiler/compile.h"

#include <algorithm>

#include "base/check.h"
#include "base/util.h"
#include "compiler/fuse.h"
#include "compiler/passes.h"
#include "compiler/rewrites.h"
#include "compiler/shard.h"
#include "plan/verify.h"

namespace onekernel {
namespace {

// The passes that a tuning has a say in.
Plan plan_program(Plan plan, std::int64_t pages, const Tuning& tuning) {
  plan.has_routes = has_routes(plan.program);
  plan.has_formats = has_formats(plan.program);
  fit_target(plan, tuning);
  lay_out(plan, pages, tuning);
  tile(plan, tuning);
  derive_events(plan);
  schedule(plan, tuning);
  plan_wide(plan, tuning);
  plan_batch(plan);
  verify(plan);
  return plan;
}

}  // namespace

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
  fit_patches(plan, compression);
  return plan_program(std::move(plan), pages, tuning);
}

Plan with_tuning(const Plan& plan, const Tuning& tuning) {
  require(!plan.trees, "a plan with drafts cannot be tuned");
  for (const auto* of_bodies : {&tuning.tasks, &tuning.members, &tuning.queue_depths})
    for (const auto& [body, value] : *of_bodies)
      require(has_index(plan.program.bodies, body), "the program has no body {}", body);
  return plan_program({.target = plan.target, .program = plan.program, .shards = plan.shards},
                      plan.layout.pages, tuning);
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
