#include "support/harness.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/util.h"
#include "compiler/compile.h"
#include "support/oracle.h"
#include "support/random.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

std::map<std::string, Numbers> run_sequence(const Plan& plan, Backend& backend, const std::vector<int>& ids,
                                            std::uint64_t seed) {
  Random random(seed);
  std::vector<int> pages(plan.layout.pages);
  std::iota(pages.begin(), pages.end(), 0);
  random.shuffle(pages);

  std::map<std::string, Numbers> outputs;
  for (int position = 0, width = 0; position < count_of(ids); position += width) {
    // The extremes come often: a narrow step between wide ones is what shows stale rows.
    width = random.one_in(2) ? random.pick({1, 1, kMaxWidth}) : 1 + random.below(kMaxWidth);
    width = std::min(width, count_of(ids) - position);
    backend.run({.request = {.prompt = &ids[position],
                             .prompt_length = width,
                             .first_position = position,
                             .prompt_width = width,
                             .pages = pages.data()}});
    for (const auto& [name, tensor] : plan.program.outputs) {
      const std::vector<float> rows = backend.read(tensor, {0, width});
      outputs[name].insert(outputs[name].end(), rows.begin(), rows.end());
    }
  }
  return outputs;
}

}  // namespace

std::vector<int> random_ids(const Graph& graph, const Trial& trial) {
  std::int64_t limit = 1 << 16;
  for (Value value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (node.as<prim::Gather>() && graph[node.inputs[1]].as<prim::Input>()->field == TokenField::id)
      limit = std::min(limit, graph[node.inputs[0]].type.dims[0]);
  }
  Random random(trial.seed);
  std::vector<int> ids(trial.tokens);
  for (int& id : ids) id = random.below(limit);
  return ids;
}

::testing::AssertionResult matches_oracle(const Graph& graph, const Plan& plan,
                                          const MakeBackend& make_backend, const Trial& trial) {
  if (plan.layout.pages * kPagePositions < trial.tokens)
    return ::testing::AssertionFailure() << "the plan has too few pages for the trial";
  const SeededWeights weights(graph, trial.seed);
  const std::vector<int> ids = random_ids(graph, trial);
  const std::unique_ptr<Backend> backend = make_backend(std::make_shared<const Plan>(plan), weights);
  std::map<std::string, Numbers> got = run_sequence(plan, *backend, ids, ~trial.seed);

  const Oracle oracle(graph, weights, ids);
  for (const auto& [name, value] : graph.outputs())
    if (const std::string fault = oracle.fault_in(name, got[name]); !fault.empty())
      return ::testing::AssertionFailure() << "seed " << trial.seed << ": " << fault << "\n"
                                           << to_string(graph) << to_string(plan.program);
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult matches_oracle(const Graph& graph, const Target& target,
                                          const MakeBackend& make_backend, const Trial& trial,
                                          const Tuning& tuning) {
  return matches_oracle(graph, compile(graph, target, trial.pages(), tuning), make_backend, trial);
}

}  // namespace onekernel::testing
