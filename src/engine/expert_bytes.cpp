#include "engine/expert_bytes.h"

#include <map>
#include <set>

#include "base/util.h"

namespace onekernel {
namespace {

struct RouteUse {
  int chosen = 0;
  std::int64_t expert_bytes = 0;            // of one, in all the stages that follow the route
  std::set<std::pair<int, float>> choices;  // a step, and an expert that it reads
};

std::map<int, RouteUse> routes_of(const Program& program) {
  std::map<int, RouteUse> routes;
  for (const Stage& stage : program.stages) {
    const auto* experts = std::get_if<ops::Experts>(&program.bodies[stage.body].anchor);
    if (experts == nullptr) continue;
    const Tensor& matrix = program.tensors[stage.matrix];
    routes[stage.route].chosen = experts->chosen;
    routes[stage.route].expert_bytes += matrix.bytes_in(matrix.expert_rows);
  }
  return routes;
}

}  // namespace

std::int64_t extra_expert_bytes(const Program& program, Backend& backend, std::span<const int> pages,
                                const std::vector<std::vector<std::int32_t>>& sequences, int steps) {
  std::map<int, RouteUse> routes = routes_of(program);
  for (const std::vector<std::int32_t>& sequence : sequences) {
    const auto tokens = std::span(sequence).last(std::min<std::size_t>(sequence.size(), kReplayedTokens));
    const int before = count_of(tokens) - steps;
    if (before > 0) backend.run({.request = {tokens.data(), before, 0, kMaxWidth, 0, pages.data()}});
    backend.run({.request = {&tokens[before], steps, before, kMaxWidth, 0, pages.data()}});
    for (auto& [tensor, use] : routes) {
      const std::vector<float> rows = backend.read(tensor, {0, steps});
      for (int step = 0; step < steps; ++step)
        for (int rank = 0; rank < use.chosen; ++rank)
          use.choices.emplace(step, rows[2 * use.chosen * step + rank]);
    }
  }
  std::int64_t bytes = 0;
  for (const auto& [tensor, use] : routes)
    bytes += (std::ssize(use.choices) - steps * use.chosen) * use.expert_bytes;
  return bytes / steps;
}

}  // namespace onekernel
