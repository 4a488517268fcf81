// The compiler: graph to program to plan.
#pragma once

#include "compiler/compression.h"
#include "compiler/tuning.h"
#include "onekernel/model.h"
#include "plan/plan.h"

namespace onekernel {

// A verified plan whose caches have `pages` pages. Throws InputError if the target cannot run the graph.
Plan compile(const Graph& graph, const Target& target, std::int64_t pages, const Tuning& tuning = {},
             const Compression& compression = {});

// The same plan with caches of another size, which changes only its layout. `tuning` is what it was made
// with.
Plan with_pages(Plan plan, std::int64_t pages, const Tuning& tuning = {});

// The same program and caches with another tuning. Its weights lie where they did. Throws InputError if the
// tuning does not fit it.
Plan with_tuning(const Plan& plan, const Tuning& tuning);

// The same plan with trees, and with a plan for each draft. Throws InputError if a draft does not fit it.
Plan with_trees(Plan plan, TreeRules rules, std::span<const Draft> drafts, const Tuning& tuning = {},
                Compression compression = {});

}  // namespace onekernel
