#include "tensor/cuda/method.h"

#include <algorithm>
#include <bit>

#include "base/check.h"
#include "base/util.h"
#include "tensor/compiler/speeds.h"
#include "tensor/device/arguments.h"

namespace onekernel::tensor {
namespace {

using device::kTaskBits;

static_assert(kFewRows == device::kSkinnyRows && kMatmulSide == device::kTiledSide);

constexpr int kWarpBits = 5;
// A matmul counts its loops in 32 bits, with room to step past their ends.
constexpr std::int64_t kLongestLoop = std::int64_t{1} << 30;
// What a skinny matmul leaves of shared memory for the records.
constexpr int kRecordRoom = 16 << 10;
// For a panel's sums. A smaller panel has more barriers, and a larger leaves less for the left operand.
constexpr int kSumsRoom = 36 << 10;
constexpr int kWidestPanel = 2048;

int bits_for(std::int64_t count) { return std::bit_width(static_cast<std::uint64_t>(count - 1)); }

// With `widens`, 16-bit floats may stay as they are for float32 factors.
Factor factor_of(const Body& body, int term, Loop outer, bool widens) {
  if (const auto* read = body.terms[term].as<term::Read>()) {
    const Element element = body.operands[read->operand];
    const std::optional<std::int64_t> deep = stride_along(body.terms, read->index, Loop::depth);
    const std::optional<std::int64_t> wide = stride_along(body.terms, read->index, outer);
    if (deep && wide && (element == body.factors || (widens && body.factors == Element::float32))) {
      if (deep == 1) return {element, true, wide};
      if (wide == 1) return {element, false, deep};
    }
  }
  return {body.factors, !reads_along(body.terms, term, outer, Loop::depth), std::nullopt};
}

// A team for the stats. Only the body's shape decides it, since it decides the order of their sums.
void choose_stats_team(const Body& body, Method& method) {
  const std::int64_t columns = body.kind == Kind::map ? body.extents[Loop::column] : 1;
  method.team_bits =
      std::min(bits_for(ceil_div(std::max(body.extents[Loop::depth], columns), kMostAtOnce)), kTaskBits);
  const auto lies_across = [&](const Stat& stat) {
    return reads_along(body.terms, stat.term, Loop::row, Loop::depth);
  };
  if (columns > 1 || !std::ranges::all_of(body.stats, lies_across)) return;
  // Sixteen neighbouring rows fill a sector.
  method.team_bits = std::min(method.team_bits, kTaskBits / 2);
  method.team_shift = kTaskBits - method.team_bits;
}

// Returns false if not even one row of the left operand fits.
bool lay_out_skinny(const Body& body, int shared_bytes, const GpuSettings& settings, Method& method) {
  const std::int64_t rows = body.extents[Loop::row];
  const std::int64_t depth = body.extents[Loop::depth];
  method.left = factor_of(body, body.left, Loop::row, false);
  if (!method.left.along_depth || !body.stats.empty()) method.left = {body.factors, true, std::nullopt};
  method.right = factor_of(body, body.right, Loop::column, true);
  const int right_size = size_of(method.right.stored);
  const int tile_depth = device::kTileDepthBytes / right_size;
  method.part_bits = std::min(bits_for(ceil_div(depth, tile_depth)), kTaskBits - kWarpBits);

  const std::int64_t column_bytes = (rows << method.part_bits) * 4;
  const std::int64_t strips = (kSumsRoom / column_bytes - device::kSumsPadding) / device::kStripColumns;
  method.panel_columns = static_cast<int>(std::min<std::int64_t>(
      {strips * device::kStripColumns, round_up(method.most_columns, device::kStripColumns), kWidestPanel}));
  const std::int64_t tiles =
      ceil_div(method.panel_columns, device::kStripColumns * (kWarps >> method.part_bits)) *
      ceil_div(depth, tile_depth << method.part_bits);
  method.holds_right = !settings.sizes_vary && method.right.pitch && tiles <= settings.ring_slots;
  method.slots = method.holds_right ? static_cast<int>(tiles) : settings.ring_slots;
  const int ring_bytes =
      kWarps * method.slots * device::tile_bytes(right_size, method.right.along_depth, device::kStripColumns);
  method.stats_at = device::kScratchAt + ring_bytes;
  method.sums_at = method.stats_at + device::kSkinnyRows * 8 * std::max(count_of(body.stats), 1);
  method.left_at =
      method.sums_at + static_cast<int>(column_bytes) * (method.panel_columns + device::kSumsPadding);

  const std::int64_t pitch = round_up(depth, tile_depth) * size_of(body.factors) + device::kPieceBytes;
  const std::int64_t fitting = (shared_bytes - kRecordRoom - method.left_at) / pitch;
  if (fitting < 1) return false;
  method.left_pitch = static_cast<int>(pitch);
  method.rows_at_once = static_cast<int>(ceil_div(rows, ceil_div(rows, fitting)));
  method.scratch_end = method.left_at + method.rows_at_once * method.left_pitch;
  method.team_bits = kTaskBits - bits_for(rows);
  // A warp needs no barrier for a stat, which makes up for a second element in each thread.
  if (!body.stats.empty() && depth <= 2 << kWarpBits)
    method.team_bits = std::min(method.team_bits, kWarpBits);
  method.path = Path::skinny;
  return true;
}

Method choose_method(const Body& body, std::int64_t most_rows, std::int64_t most_columns, int shared_bytes,
                     const GpuSettings& settings) {
  Method method{.most_columns = most_columns, .scratch_end = device::kScratchAt};
  if (body.custom)
    return {.path = Path::custom, .scratch_end = device::kScratchAt + device::kCustomScratchBytes};
  // With one update for each column, a scatter is a map whose addresses are data.
  if (body.kind == Kind::scatter && (body.extents[Loop::depth] != 1 || body.combine)) {
    method.path = Path::scatter;
    return method;
  }
  if (body.kind != Kind::matmul) {
    // Narrow enough that a thread has several columns, unless there are too few rows for the other threads.
    const int wanted =
        std::max(bits_for(ceil_div(most_columns, kResultsAtOnce)), kTaskBits - bits_for(most_rows));
    method.team_bits = std::min({wanted, bits_for(most_columns), kTaskBits});
    if (!body.stats.empty()) choose_stats_team(body, method);
    return method;
  }

  const std::int64_t rows = body.extents[Loop::batch] * body.extents[Loop::row];
  require(std::max({rows, body.extents[Loop::column], body.extents[Loop::depth]}) <= kLongestLoop,
          "a matmul has {} rows, {} columns and a depth of {}, and on a GPU each may be {} at most", rows,
          body.extents[Loop::column], body.extents[Loop::depth], kLongestLoop);
  if (body.extents[Loop::row] <= device::kSkinnyRows && lay_out_skinny(body, shared_bytes, settings, method))
    return method;
  method.path = Path::tiled;
  method.left = factor_of(body, body.left, Loop::row, false);
  method.right = factor_of(body, body.right, Loop::column, false);
  method.scratch_end = device::kTiledStatsAt + device::kTiledSide * 8 * std::max(count_of(body.stats), 1);
  if (!body.stats.empty()) choose_stats_team(body, method);
  return method;
}

}  // namespace

std::vector<Method> choose_methods(const Plan& plan, const GpuSettings& settings) {
  const std::vector<Body>& bodies = plan.program.bodies;
  std::vector<std::int64_t> rows(bodies.size(), 1);
  std::vector<std::int64_t> columns(bodies.size(), 1);
  for (const Task& task : plan.tasks) {
    const int body = plan.program.stages[task.stage].body;
    rows[body] = std::max(rows[body], task.rows.size());
    columns[body] = std::max(columns[body], task.columns.size());
  }
  std::vector<Method> methods;
  methods.reserve(bodies.size());
  for (int i = 0; i < count_of(bodies); ++i)
    methods.push_back(choose_method(bodies[i], rows[i], columns[i], plan.target.shared_bytes, settings));
  return methods;
}

}  // namespace onekernel::tensor
