#include "cuda/prefill.h"

#include <algorithm>

#include "base/util.h"

namespace onekernel::cuda {

Prefill::Prefill(const Context& context, const Stream& stream, const Plan& plan, const MemoryMap& map,
                 char* memory, const Kernel& kernel, std::int64_t positions,
                 std::chrono::nanoseconds wait_limit)
    : stream_(stream),
      plan_(plan),
      map_(map),
      memory_(memory),
      rules_(plan.trees.value_or(TreeRules{})),
      launchers_(plan.models()),
      draft_ids_(plan.drafts.size()) {
  for (int model = 0; model <= count_of(kernel.draft_wide_cubins); ++model)
    if (const std::string& cubin = model == 0 ? kernel.wide_cubin : kernel.draft_wide_cubins[model - 1];
        !cubin.empty())
      launchers_[model] =
          std::make_unique<WideLauncher>(context, stream, plan.model(model), cubin, memory + map.start(model),
                                         memory + map.workspace(model), positions, wait_limit);
}

void Prefill::start(int first_position, std::span<const int> ids, std::span<const int> pages, int given,
                    const device::Ranks& ranks) {
  launchers_[0]->launch(first_position, ids, pages, given_ = given, ranks);
  if (rules_.carrier >= 0 && ranks.own == 0)
    keep_features({first_position, first_position + count_of(ids)}, pages);
}

// A copy for each run of neighbouring pages.
void Prefill::keep_features(Interval positions, std::span<const int> pages) const {
  const int model = rules_.carrier + 1;
  const Program& draft = plan_.model(model).program;
  const Tensor& table = draft.tensors[draft.carried];
  const std::int64_t row_bytes = table.columns * size_of(table.dtype);
  const char* from = memory_ + map_.workspace(0) + plan_.wide.offsets[plan_.program.outputs.at(kFeatures)];
  char* to = memory_ + map_.offset_of(model, kMaxWidth, draft.carried);
  const auto place_of = [&](std::int64_t position) {
    return std::int64_t{pages[position / kPagePositions]} * kPagePositions + position % kPagePositions;
  };
  for (std::int64_t begin = positions.begin, end = begin; begin < positions.end; begin = end) {
    while (end < positions.end && place_of(end) - end == place_of(begin) - begin) ++end;
    stream_.copy(to + place_of(begin) * row_bytes, from + (begin - positions.begin) * row_bytes,
                 (end - begin) * row_bytes);
  }
}

int Prefill::add_drafts(Interval positions, std::span<const int> tokens, std::span<const int> pages) {
  positions.end = std::min<std::int64_t>(positions.end, rules_.positions);
  if (positions.end <= positions.begin || std::ranges::any_of(launchers_, std::logical_not{}))
    return static_cast<int>(positions.begin);
  for (int draft = 0; draft < rules_.drafts; ++draft) {
    const std::span own = tokens.subspan(positions.begin + rules_.shift_of(draft), positions.size());
    std::vector<int>& ids = draft_ids_[draft] = {own.begin(), own.end()};
    std::ranges::replace_if(ids, [&](int id) { return id >= rules_.ids[draft]; }, 0);
    const int rows = plan_.drafts[draft].wide.rows;
    for (int first = 0; first < count_of(ids); first += rows)
      launchers_[draft + 1]->launch(static_cast<int>(positions.begin) + first,
                                    std::span(ids).subspan(first, std::min(rows, count_of(ids) - first)),
                                    pages, given_);
  }
  return static_cast<int>(positions.end);
}

bool Prefill::take_failure() const {
  return std::ranges::count_if(launchers_, [](const auto& own) { return own && own->take_failure(); }) > 0;
}

}  // namespace onekernel::cuda
