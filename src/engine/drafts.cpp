#include "engine/drafts.h"

#include <algorithm>

#include "base/check.h"
#include "models/printable.h"

namespace onekernel {

std::optional<TreeRules> rules_for(const Speculation& options, const Target& target) {
  if (options.drafts.empty()) return std::nullopt;
  // A CPU pays for each row.
  const TreeRules rules{.nodes = options.nodes.value_or(target.is_gpu() ? kMaxWidth : kMaxWidth / 2),
                        .depth = options.depth,
                        .branches = options.branches,
                        .has_ngram = std::ranges::count(options.drafts, kNgram) > 0,
                        .is_multi_step = options.multi_step};
  const int most_nodes = target.is_gpu() ? kMaxNodes : kMaxWidth;
  require(rules.nodes >= 2 && rules.nodes <= most_nodes, "draft_nodes is {}, but must be 2 to {} on the {}",
          rules.nodes, most_nodes, target.is_gpu() ? "GPU" : "CPU");
  require(rules.depth >= 1 && rules.depth <= kMaxTreeDepth, "draft_depth is {}, but must be 1 to {}",
          rules.depth, kMaxTreeDepth);
  require(rules.branches >= 1 && rules.branches <= kMaxBranches, "draft_branches is {}, but must be 1 to {}",
          rules.branches, kMaxBranches);
  const auto models = std::ssize(options.drafts) - std::ranges::count(options.drafts, kNgram);
  require(models <= kMaxDrafts, "there are {} draft models, but at most {} can be merged", models,
          kMaxDrafts);
  require(!rules.is_multi_step || (models == 1 && !rules.has_ngram),
          "multi-step sampling needs exactly one draft, which is a model and not {}", kNgram);
  return rules;
}

std::vector<Draft> load_drafts(Model& model, const EngineOptions& options) {
  std::vector<Draft> drafts;
  for (const std::string& folder : options.speculation.drafts) {
    if (folder == kNgram) continue;
    try {
      drafts.push_back(
          load_draft(folder, model,
                     {.dtype = model.dtype,
                      .random_weights = options.random_weights || options.speculation.random_weights}));
    } catch (const InputError& error) {
      fail<InputError>("the draft {}: {}", printable(folder), error.what());
    }
    // Only the target's short context causes a recompute, so a draft with another one stops proposing there.
    Model& draft = drafts.back().model;
    if (draft.short_context > 0 && draft.short_context != model.short_context)
      draft.max_positions = std::min(draft.max_positions, draft.short_context);
  }
  return drafts;
}

}  // namespace onekernel
