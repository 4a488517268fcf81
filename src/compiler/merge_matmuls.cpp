#include <map>

#include "compiler/rewriter.h"
#include "compiler/rewrites.h"
#include "ir/matrices.h"

namespace onekernel {
namespace {

// The matmuls of the same input, dtype and format, `matmul` among them. One whose matrix has another use
// stays on its own, since joining it would store those weights twice.
std::vector<Value> siblings(const Graph& graph, const Uses& uses, Value matmul) {
  const auto joinable = [&](Value value) {
    return graph[value].as<prim::Matmul>() && uses.count(graph[value].inputs[1]) == 1 &&
           graph[value].type.dtype == graph[matmul].type.dtype &&
           format_of(graph, graph[value].inputs[1]) == format_of(graph, graph[matmul].inputs[1]);
  };
  std::vector<Value> found;
  if (!joinable(matmul)) return found;
  for (const Value user : uses.users[graph[matmul].inputs[0]])
    if (joinable(user)) found.push_back(user);
  return found;
}

}  // namespace

Graph merge_matmuls(const Graph& graph) {
  Rewriter rewriter(graph);
  Graph& to = rewriter.graph();
  std::map<Value, Value> slices;
  return rewriter.run([&](Value old) -> std::optional<Value> {
    if (const auto known = slices.find(old); known != slices.end()) return known->second;
    const std::vector<Value> group = siblings(graph, rewriter.uses(), old);
    if (group.size() < 2) return std::nullopt;
    std::vector<Value> matrices;
    matrices.reserve(group.size());
    for (const Value matmul : group) matrices.push_back(rewriter.copy_of(graph[matmul].inputs[1]));
    const Value merged = to.matmul(rewriter.copy_of(graph[old].inputs[0]), to.concat(matrices, 0));
    std::int64_t begin = 0;
    for (const Value matmul : group) {
      const std::int64_t end = begin + graph[matmul].type.columns();
      slices[matmul] = to.slice(merged, 0, begin, end);
      begin = end;
    }
    return slices[old];
  });
}

}  // namespace onekernel
