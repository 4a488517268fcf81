// Plans the drafts like any model, and makes them fit in one kernel with their target.
#include <algorithm>
#include <limits>

#include "base/check.h"
#include "compiler/compile.h"
#include "compiler/passes.h"

namespace onekernel {
namespace {

// The token loop finds a draft's children itself, so it needs no argmax.
Graph for_drafting(const Graph& graph) {
  Graph copy;
  bool carries = false;
  for (Value value = 0; value < graph.size(); ++value) {
    const auto* input = graph[value].as<prim::Input>();
    carries |= input != nullptr && input->field == TokenField::carry;
    copy.append(graph[value]);
  }
  for (const auto& [name, value] : graph.outputs())
    if (name != kNextToken && (carries || name != kFeatures)) copy.output(name, value);
  return copy;
}

const Tensor& output_of(const Plan& plan, const char* name, std::string_view whose) {
  require(plan.program.outputs.contains(name), "{} has no output {:?}, which speculation needs", whose, name);
  return plan.program.tensors[plan.program.outputs.at(name)];
}

void check_draft(const Plan& plan, const Plan& draft) {
  const Tensor& logits = output_of(draft, kLogits, "a draft");
  const std::int64_t vocabulary = output_of(plan, kLogits, "the model").columns;
  require(logits.dtype == DType::float32, "a draft's logits must be float32, not {}", name_of(logits.dtype));
  std::vector<std::int32_t> ids = draft.token_ids;
  std::ranges::sort(ids);
  require(ids.empty() || (std::ssize(ids) == logits.columns && ids.front() >= 0 && ids.back() < vocabulary &&
                          std::ranges::adjacent_find(ids) == ids.end()),
          "a draft needs a token id of its own for each of its {} logits, from 0 to {}", logits.columns,
          vocabulary - 1);
  if (draft.program.carried < 0) return;
  const Tensor& table = draft.program.tensors[draft.program.carried];
  for (const Tensor* features :
       {&output_of(plan, kFeatures, "the model"), &output_of(draft, kFeatures, "a draft")})
    require(features->dtype == table.dtype && row_pitch(features->columns) == table.columns &&
                (!plan.target.is_gpu() || size_of(table.dtype) == 2),
            "the output {:?} is not what the draft carries, or on a GPU not of 16 bits", kFeatures);
}

// All take the ring that the one with the most scratch leaves, and the largest slots.
void share_ring(Plan& plan, const Tuning& tuning) {
  if (!plan.target.is_gpu()) return;
  int scratch = kTreeScratchBytes;
  int slot = 0;
  for (int model = 0; model < plan.models(); ++model) {
    scratch = std::max(scratch, plan.model(model).scratch_bytes);
    slot = std::max(slot, plan.model(model).slot_bytes);
    plan.has_formats |= plan.model(model).has_formats;
    plan.has_routes |= plan.model(model).has_routes;
  }
  const auto refit = [&](Plan& own) {
    own.has_routes = plan.has_routes;
    own.has_formats = plan.has_formats;
    if (own.has_routes) own.scout_slots = 0;
    fit_target(own, tuning, scratch, slot);
    for (Worker& worker : own.workers)
      for (Load& load : worker.loads) load.queue_depth = std::min(load.queue_depth, own.ring_slots);
    own.batch = {};
    plan_batch(own);
  };
  refit(plan);
  std::ranges::for_each(plan.drafts, refit);
}

}  // namespace

Plan with_trees(Plan plan, TreeRules rules, std::span<const Draft> drafts, const Tuning& tuning,
                Compression compression) {
  ensure(drafts.size() <= kMaxDrafts, "a plan cannot have {} drafts", drafts.size());
  output_of(plan, kNextToken, "the model");
  // A draft's steps are bound by their hand-offs, which ranks would only add to.
  Target alone = plan.target;
  alone.ranks = 1;
  for (const Draft& draft : drafts) {
    compression.weights = draft.model.weights.get();
    Plan& own =
        plan.drafts.emplace_back(compile(for_drafting(draft.model.graph), alone, 1, tuning, compression));
    own.token_ids = draft.token_ids;
    check_draft(plan, own);
    const auto limit_on = [&](TokenField field) {
      const auto found = own.program.limits.find(field);
      constexpr std::int64_t kNoLimit = std::numeric_limits<int>::max();
      return static_cast<int>(found == own.program.limits.end() ? kNoLimit
                                                                : std::min(found->second, kNoLimit));
    };
    rules.positions = static_cast<int>(
        std::min<std::int64_t>({rules.positions, draft.model.max_positions, limit_on(TokenField::position)}));
    if (own.program.carried >= 0) {
      require(rules.carrier < 0, "only one draft can read the model's hidden states");
      rules.carrier = rules.drafts;
    }
    rules.ids[rules.drafts++] = limit_on(TokenField::id);
  }
  plan.trees = rules;
  share_ring(plan, tuning);
  require(rules.nodes <= kMaxWidth || plan.batch.exists(),
          "a tree of {} nodes does not fit in a step here, which has {} rows", rules.nodes, kMaxWidth);
  const std::int64_t pages = plan.layout.pages;
  return with_pages(std::move(plan), pages, tuning);
}

}  // namespace onekernel
