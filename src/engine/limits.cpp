#include "engine/limits.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/check.h"
#include "base/util.h"
#include "ops/program.h"
#include "runtime/step.h"

namespace onekernel {
namespace {

// Of a bias and a repetition penalty. With the least temperature, a logit then stays finite.
constexpr double kLargest = 1e6;
constexpr double kSmallest = 1e-6;

void check_count(std::optional<int> count, std::string_view name) {
  require(count.value_or(0) >= 0 && count.value_or(0) <= kMaxLogprobs, "{} is {}, but must be 0 to {}", name,
          count.value_or(0), kMaxLogprobs);
}

void check_ids(const Limits& limits, std::span<const std::int32_t> ids, std::string_view where) {
  for (std::size_t i = 0; i < ids.size(); ++i)
    require(ids[i] >= 0 && ids[i] < limits.vocab_size,
            "token id {} (at index {} of {}) is out of range: the model has ids 0 to {}", ids[i], i, where,
            limits.vocab_size - 1);
}

std::int64_t limit_on(TokenField field, const Program& program) {
  const auto found = program.limits.find(field);
  return found != program.limits.end() ? found->second : std::numeric_limits<std::int64_t>::max();
}

}  // namespace

Limits limits_of(const Model& model, const EngineOptions& options) {
  require(options.tensor_parallel_size >= 1 && options.tensor_parallel_size <= kMaxRanks,
          "tensor_parallel_size is {}, but must be 1 to {}", options.tensor_parallel_size, kMaxRanks);
  require(model.vocab_size >= 1 && model.max_positions >= 1,
          "the model has vocab_size {} and max_positions {}, but both must be at least 1", model.vocab_size,
          model.max_positions);
  const std::int64_t length = options.max_model_len.value_or(model.max_positions);
  require(length >= 1 && length <= model.max_positions,
          "max_model_len is {}, but must be 1 to the model's limit of {}", length, model.max_positions);
  require(length <= kMaxPositions, "a context of {} tokens is too long: set max_model_len to at most {}",
          length, kMaxPositions);
  require(options.max_num_seqs >= 1, "max_num_seqs is {}, but must be at least 1", options.max_num_seqs);
  const std::int64_t cache = options.kv_cache_tokens.value_or(length);
  require(cache >= length,
          "kv_cache_tokens is {}, but must hold a context of {}: raise it, or lower max_model_len", cache,
          length);
  require(cache <= kMaxPositions, "kv_cache_tokens is {}, but must be at most {}", cache, kMaxPositions);
  const double share = options.gpu_memory_utilization.value_or(1);
  require(share > 0 && share <= 1, "gpu_memory_utilization is {}, but must be above 0 and at most 1", share);
  require(model.short_context >= 0, "the model has short_context {}, but it must be 0 or more",
          model.short_context);
  return {model.vocab_size,
          length,
          model.bos_token_id,
          model.eos_token_ids,
          static_cast<int>(std::min<std::int64_t>(options.max_num_seqs, kMaxSeats)),
          static_cast<int>(model.short_context > 0 ? std::min(model.short_context, kMaxPositions)
                                                   : kMaxPositions)};
}

void check_lookups(const Limits& limits, const Graph& graph, const Program& program) {
  require(program.carried < 0, "only a draft's graph can read what is carried");
  const std::int64_t ids = limit_on(TokenField::id, program);
  require(limits.vocab_size <= ids, "vocab_size is {}, but the graph looks ids up in a table of {} rows",
          limits.vocab_size, ids);
  const std::int64_t positions = limit_on(TokenField::position, program);
  require(limits.max_model_len <= positions,
          "max_model_len is {}, but the graph looks positions up in a table of {} rows", limits.max_model_len,
          positions);

  // The device feeds its choice to the next step unchecked.
  const auto& outputs = graph.outputs();
  if (!outputs.contains(kNextToken) || !outputs.contains(kLogits)) return;
  const Node& choice = graph[outputs.at(kNextToken)];
  require(choice.as<prim::Argmax>() != nullptr && choice.inputs[0] == outputs.at(kLogits),
          R"(the output "{}" must be the argmax of the output "{}")", kNextToken, kLogits);
  const std::int64_t columns = graph[outputs.at(kLogits)].type.columns();
  require(columns == limits.vocab_size, R"(vocab_size is {}, but the output "{}" has {} columns)",
          limits.vocab_size, kLogits, columns);
}

void check_sequence(const Limits& limits, std::span<const std::int32_t> ids) {
  require(!ids.empty(), "there are no token ids to evaluate");
  require(std::ssize(ids) <= limits.max_model_len,
          "the prompt has {} tokens, but the context holds {} (max_model_len)", ids.size(),
          limits.max_model_len);
  check_ids(limits, ids, "the prompt");
}

std::vector<std::int32_t> checked_prompt(const Limits& limits, std::span<const std::int32_t> prompt,
                                         const SamplingParams& params) {
  check_params(params);
  for (const auto& [id, bias] : params.logit_bias)
    require(id >= 0 && id < limits.vocab_size,
            "token id {} (in logit_bias) is out of range: the model has ids 0 to {}", id,
            limits.vocab_size - 1);
  if (prompt.empty()) {
    if (!limits.bos_token_id) fail<InputError>("the prompt is empty, and the model has no BOS token");
    prompt = {&*limits.bos_token_id, 1};
  }
  require(std::ssize(prompt) < limits.max_model_len || params.max_tokens == 0,
          "the prompt has {} tokens, which leaves no room for a new one in the context of {} (max_model_len)",
          prompt.size(), limits.max_model_len);
  check_sequence(limits, prompt);
  return {prompt.begin(), prompt.end()};
}

std::vector<std::int32_t> timing_prompt(const Limits& limits, std::int64_t prompt_tokens,
                                        std::int64_t new_tokens) {
  require(prompt_tokens >= 1, "prompt_tokens is {}, but must be at least 1", prompt_tokens);
  require(new_tokens >= 2, "new_tokens is {}, but must be at least 2: the first comes with the prompt",
          new_tokens);
  require(new_tokens <= limits.max_model_len - prompt_tokens,
          "{} prompt tokens and {} new ones do not fit in the context of {} (max_model_len)", prompt_tokens,
          new_tokens, limits.max_model_len);
  std::vector<std::int32_t> prompt;
  prompt.reserve(static_cast<std::size_t>(prompt_tokens));
  for (std::int64_t i = 1; i <= prompt_tokens; ++i)
    prompt.push_back(static_cast<std::int32_t>(i % limits.vocab_size));
  return prompt;
}

std::int64_t cache_for(const Limits& limits, const Workload& workload) {
  timing_prompt(limits, workload.prompt_tokens, workload.new_tokens);
  check_params({.temperature = workload.temperature, .top_p = workload.top_p});
  require(workload.batch >= 1 && workload.batch <= limits.max_num_seqs,
          "batch is {}, but must be 1 to {} (max_num_seqs)", workload.batch, limits.max_num_seqs);
  return workload.batch * round_up(workload.prompt_tokens + workload.new_tokens, kPagePositions);
}

void check_params(const SamplingParams& params) {
  require(params.max_tokens >= (params.prompt_logprobs ? 0 : 1),
          "max_tokens is {}, but must be at least 1, or 0 with prompt_logprobs", params.max_tokens);
  require(std::isfinite(params.temperature) && params.temperature >= 0,
          "temperature is {}, but must be a finite number from 0 up", params.temperature);
  // vLLM's users also write -1 for no limit.
  require(params.top_k >= -1, "top_k is {}, but must be at least 1, or 0 for no limit", params.top_k);
  require(params.top_p > 0 && params.top_p <= 1, "top_p is {}, but must be above 0 and at most 1",
          params.top_p);
  require(params.min_p >= 0 && params.min_p <= 1, "min_p is {}, but must be 0 to 1", params.min_p);
  check_count(params.logprobs, "logprobs");
  check_count(params.prompt_logprobs, "prompt_logprobs");
  require(std::abs(params.presence_penalty) <= 2, "presence_penalty is {}, but must be -2 to 2",
          params.presence_penalty);
  require(std::abs(params.frequency_penalty) <= 2, "frequency_penalty is {}, but must be -2 to 2",
          params.frequency_penalty);
  require(params.repetition_penalty >= kSmallest && params.repetition_penalty <= kLargest,
          "repetition_penalty is {}, but must be {} to {}", params.repetition_penalty, kSmallest, kLargest);
  require(std::ssize(params.logit_bias) <= kMaxBiases, "logit_bias has {} ids, but may have at most {}",
          params.logit_bias.size(), kMaxBiases);
  for (const auto& [id, bias] : params.logit_bias)
    require(std::abs(bias) <= kLargest, "logit_bias is {} for id {}, but must be {} to {}", bias, id,
            -kLargest, kLargest);
}

std::vector<std::int32_t> stop_ids(const Limits& limits, const SamplingParams& params) {
  check_ids(limits, params.stop_token_ids, "stop_token_ids");
  std::vector<std::int32_t> ids = params.ignore_eos ? std::vector<std::int32_t>{} : limits.eos_token_ids;
  ids.insert(ids.end(), params.stop_token_ids.begin(), params.stop_token_ids.end());
  return ids;
}

}  // namespace onekernel
