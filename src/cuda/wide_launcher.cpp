#include "cuda/wide_launcher.h"

#include "base/util.h"
#include "cuda/source.h"
#include "cuda/tables.h"

namespace onekernel::cuda {
namespace {

using namespace device::wide;  // NOLINT(google-build-using-namespace): the record's words

std::vector<unsigned long long> stage_records(const Plan& plan, char* memory, char* workspace) {
  const Program& program = plan.program;
  const auto address = [&](int tensor) {
    const bool is_own = program.tensors[tensor].role == Role::activation;
    return reinterpret_cast<std::uintptr_t>(is_own ? workspace + plan.wide.offsets[tensor]
                                                   : memory + plan.layout.buffers[tensor].offset);
  };
  const int words = record_words(program);
  std::vector<unsigned long long> records(plan.wide.stages.size() * words);
  unsigned long long* record = records.data();
  unsigned meetings = 0;
  for (const auto& [index, only_cache] : plan.wide.stages) {
    const Stage& stage = program.stages[index];
    record[kStageBody] = stage.body;
    record[kStageSends] = program.bodies[stage.body].ranks > 1 ? 1 : 0;
    if (!only_cache) record[kStageOutput] = address(stage.output);
    if (stage.cache >= 0) record[kStageCache] = address(stage.cache);
    // These two meet once more, when their inputs are staged.
    if (stage.matrix >= 0 || (stage.cache >= 0 && !only_cache)) ++meetings;
    if (stage.matrix >= 0) {
      record[kStageMatrix] = address(stage.matrix);
      record[kStageTiles] = ceil_div(program.tensors[stage.matrix].rows, kTileRows);
      record[kStageBlocks] = ceil_div(program.tensors[stage.matrix].columns, kBlockColumns);
      record[kStageMeeting] = meetings;
      const Span span = span_of(program.tensors[stage.matrix].packing, program.tensors[stage.matrix].dtype);
      record[kStageSideBytes] = span.side_bytes;
      record[kStageBlockBytes] = span.block_bytes;
    }
    if (const auto* experts = std::get_if<ops::Experts>(&program.bodies[stage.body].anchor)) {
      record[kStageTiles] = experts->tiles();
      record[kStageExperts] = experts->experts;
      record[kStageChosen] = experts->chosen;
    }
    for (int i = 0; i < count_of(stage.operands); ++i)
      record[device::kOperandWords + i] = address(stage.operands[i]);
    ++meetings;
    record += words;
  }
  return records;
}

}  // namespace

WideLauncher::WideLauncher(const Context& context, const Stream& stream, const Plan& plan,
                           const std::string& cubin, char* memory, char* workspace, std::int64_t positions,
                           std::chrono::nanoseconds wait_limit)
    : stream_(stream),
      workers_(plan.target.workers),
      function_(context, cubin, kKernelName, kWideSharedBytes),
      stages_(context, std::int64_t{8} * count_of(plan.wide.stages) * record_words(plan.program)),
      ids_(context, std::int64_t{4} * plan.wide.rows),
      pages_(context, 4 * ceil_div(positions, kPagePositions)),
      meetings_(context, sizeof(device::Counter)),
      failed_(context, sizeof(int)),
      arguments_{.stages = stages_.data<unsigned long long>(),
                 .stage_count = count_of(plan.wide.stages),
                 .stage_words = record_words(plan.program),
                 .ids = ids_.data<int>(),
                 .pages = pages_.data<int>(),
                 .staged = workspace + plan.wide.staged_offset,
                 .stats = reinterpret_cast<float*>(workspace + plan.wide.stats_offset),
                 .meetings = meetings_.data<device::Counter>(),
                 .wait_limit_ns = wait_limit.count(),
                 .failed = failed_.data<int>()} {
  const std::vector<unsigned long long> records = stage_records(plan, memory, workspace);
  stream.upload(stages_.data(), std::as_bytes(std::span(records)));
  stream.synchronize();
  *arguments_.failed = 0;
}

void WideLauncher::launch(int first_position, std::span<const int> ids, std::span<const int> pages, int given,
                          const device::Ranks& ranks) {
  stream_.upload(ids_.data(), std::as_bytes(ids));
  stream_.upload(pages_.data(), std::as_bytes(pages));
  stream_.fill(arguments_.meetings, 0, sizeof(device::Counter));
  arguments_.width = count_of(ids);
  arguments_.first_position = first_position;
  arguments_.given = given;
  arguments_.ranks = ranks;
  void* argument = &arguments_;
  stream_.launch_cooperative(function_, workers_, device::kBlockThreads, &argument);
}

}  // namespace onekernel::cuda
