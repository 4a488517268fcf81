#include <algorithm>
#include <span>

#include "base/check.h"
#include "ops/cpu/task_view.h"
#include "ops/experts/experts.h"
#include "ops/matmul/products.h"

namespace onekernel::ops {
namespace {

struct Choice {
  int expert;
  int token;
  int rank;  // among the token's choices

  auto operator<=>(const Choice&) const = default;
};

std::span<const Choice> sorted_choices(const Experts& op, const cpu::TaskView& task) {
  const std::int64_t count = std::int64_t{task.tokens().width} * op.chosen;
  const std::span choices(task.scratch().take<Choice>(count), count);
  auto* numbers = task.scratch().take<float>(op.chosen);
  for (int token = 0; token < task.tokens().width; ++token) {
    task.input(1, token, {0, op.chosen}, numbers);
    for (int rank = 0; rank < op.chosen; ++rank) {
      ensure(numbers[rank] >= 0 && numbers[rank] < static_cast<float>(op.experts), "a route names expert {}",
             numbers[rank]);
      choices[token * op.chosen + rank] = {static_cast<int>(numbers[rank]), token, rank};
    }
  }
  std::ranges::sort(choices);
  return choices;
}

}  // namespace

void Experts::run(const cpu::TaskView& task) const {
  std::span<const Choice> left = sorted_choices(*this, task);
  std::int64_t units = tiles();
  for (std::size_t i = 1; i < left.size(); ++i) units += left[i].expert != left[i - 1].expert ? tiles() : 0;
  const auto [member, members] = task.team();
  const Interval share{share_begin<std::int64_t>(units, member, members),
                       share_begin<std::int64_t>(units, member + 1, members)};

  Products products(task, depth, arms);
  for (std::int64_t first = 0; first < share.end; first += tiles()) {
    const int expert = left.front().expert;
    const std::span<const Choice> own = std::ranges::equal_range(left, expert, {}, &Choice::expert);
    left = left.subspan(own.size());
    const Interval part{std::max<std::int64_t>(share.begin - first, 0), std::min(share.end - first, tiles())};
    if (part.empty()) continue;
    products.clear();
    for (const Choice& choice : own)
      products.add({choice.token, shares_input ? 0 : choice.rank * depth, choice.rank * columns, expert});
    const int tile_columns = kTileRows / arms;
    products.run(expert * tiles(), {part.begin * tile_columns, std::min(part.end * tile_columns, columns)});
  }
}

}  // namespace onekernel::ops
