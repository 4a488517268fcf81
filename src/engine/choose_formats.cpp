#include "engine/choose_formats.h"

#include <algorithm>

#include "base/check.h"
#include "runtime/pack.h"

namespace onekernel {
namespace {

// Smaller tasks are bound by their hand-offs, to which widening only adds. Models whose mean task has 80 KB
// and 290 KB were measured to lose and to gain.
constexpr std::int64_t kLeastTaskBytes = std::int64_t{160} << 10;

}  // namespace

Compression compression_of(Quantization kind, const EngineOptions& options, const WeightSource* weights) {
  // Smaller groups are more precise, but take more bytes for their scales.
  constexpr int kGroup = 128;
  const WeightFormat format = kind == Quantization::fp8        ? WeightFormat{Coding::fp8, kGroup}
                              : kind == Quantization::int4     ? WeightFormat{Coding::int4, kGroup}
                              : kind == Quantization::lossless ? WeightFormat{Coding::lossless}
                                                               : WeightFormat{};
  require(!options.quantize_head || is_scaled(format.coding),
          "quantize_head is for quantization fp8 or int4: give one of those, or leave it out");
  const auto survey = [&options](const Plan& plan, const WeightSource& source) {
    return survey_patches(plan, source, [&](std::int64_t done, std::int64_t total) {
      if (options.on_progress) options.on_progress(Phase::survey, done, total);
    });
  };
  return {format, options.quantize_head, survey, weights};
}

bool depends_on_weights(const Plan& plan) {
  return std::ranges::any_of(plan.program.tensors, &Packing::is_lossless, &Tensor::packing) ||
         std::ranges::any_of(plan.drafts, depends_on_weights);
}

bool gains_from_lossless(const Plan& plan) {
  const Program& program = plan.program;
  const auto matmuls = std::ranges::count_if(program.stages, [&](const Stage& stage) {
    return stage.matrix >= 0 && program.tensors[stage.matrix].dtype == DType::bfloat16;
  });
  return plan.target.architecture == "sm_90" && plan.target.ranks == 1 && !plan.has_formats && matmuls > 0 &&
         weight_bytes_per_step(plan.program) >= kLeastTaskBytes * matmuls * plan.target.workers;
}

bool has_shrunk(const Plan& lossless, const Plan& plain) {
  return 8 * weight_bytes_per_step(lossless.program) <= 7 * weight_bytes_per_step(plain.program);
}

}  // namespace onekernel
