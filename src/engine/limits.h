// What a request must keep to. A back end trusts its launches, so everything is checked here first. Each
// function throws InputError.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "onekernel/engine.h"

namespace onekernel {

struct Program;

// Positions are 32-bit on the device, which also rounds them up to pages and chunks.
constexpr std::int64_t kMaxPositions = std::int64_t{1} << 30;

struct Limits {
  std::int64_t vocab_size = 0;
  std::int64_t max_model_len = 0;
  std::optional<std::int32_t> bos_token_id;
  std::vector<std::int32_t> eos_token_ids;
  int max_num_seqs = 1;
  int short_context = kMaxPositions;  // as in Model, but out of reach where that has none
};

// It checks the options for the KV cache too.
Limits limits_of(const Model& model, const EngineOptions& options);

// That ids and positions within `limits`, and the tokens that the graph chooses, stay inside every table
// that `program` looks them up in.
void check_lookups(const Limits& limits, const Graph& graph, const Program& program);

// For a sequence that is only read.
void check_sequence(const Limits& limits, std::span<const std::int32_t> ids);

// The ids to generate from: the prompt, or BOS for an empty one. It checks the parameters too.
std::vector<std::int32_t> checked_prompt(const Limits& limits, std::span<const std::int32_t> prompt,
                                         const SamplingParams& params = {});

// A made-up prompt for timing, after which `new_tokens` fit in the context.
std::vector<std::int32_t> timing_prompt(const Limits& limits, std::int64_t prompt_tokens,
                                        std::int64_t new_tokens);

// The positions of KV cache that a benchmark needs.
std::int64_t cache_for(const Limits& limits, const Workload& workload);

// As far as that needs no model.
void check_params(const SamplingParams& params);

// The ids that end generation.
std::vector<std::int32_t> stop_ids(const Limits& limits, const SamplingParams& params);

}  // namespace onekernel
