// The engine: compiles a model for a device, and generates from token ids.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "onekernel/error.h"
#include "onekernel/model.h"

namespace onekernel {

enum class Device : std::uint8_t { automatic, cuda, cpu };

// How matrices that are stored in 16 or 32 bits are kept. Only `lossless` gives the same results as `none`,
// and `automatic` is whichever of those two is known to decode sooner.
enum class Quantization : std::uint8_t { none, lossless, fp8, int4, automatic };

// The slow parts of starting an engine. A survey reads weights to see how far they compress. Only
// tune() has the last, which counts milliseconds of its budget.
enum class Phase : std::uint8_t { compile, load, survey, tune };

// In place of a draft's folder: tokens are proposed from where the last ones occurred before.
inline constexpr const char* kNgram = "ngram";

// Drafts propose a tree of tokens, and the model verifies it in one step.
struct Speculation {
  // Folders that load_draft takes, at most three, and kNgram. Their tokens must mean what the model's do.
  std::vector<std::string> drafts;
  // The most in a tree, the last chosen token included: 2 to 32. By default 16 on a GPU and 8 on the CPU.
  std::optional<int> nodes;
  int depth = 5;     // the most tokens on a path that are proposed: 1 to 8
  int branches = 4;  // the most that a draft proposes after one node: 1 to 4, of which 1 gives a chain
  // Whether the depth follows measured acceptance and times, down to none.
  bool adapts = true;
  // SpecInfer's multi-step speculative sampling, for a single draft model. Tokens keep their distribution,
  // but are not those that a seed gives without a draft.
  bool multi_step = false;
  // As EngineOptions::random_weights, which implies it, but for the drafts alone.
  bool random_weights = false;
};

struct EngineOptions {
  // `automatic` takes the GPU if it can run the model, and tells `on_notice` what it chose.
  Device device = Device::automatic;
  // By default the checkpoint's own, except that float32 becomes float16 on a GPU, or bfloat16 for Gemma.
  std::optional<DType> dtype;
  // The most tokens in a prompt and its completion together. By default the model's limit.
  std::optional<std::int64_t> max_model_len;
  // CPU workers. By default one for each core that the process may use.
  std::optional<int> threads;
  // By default $ONEKERNEL_CACHE_DIR, else $XDG_CACHE_HOME/onekernel, else ~/.cache/onekernel.
  std::filesystem::path cache_dir;
  // Seeded random weights of the true shapes. Only config.json is read.
  bool random_weights = false;

  // Both are called only while the engine is constructed, on that thread, and may throw to give up.
  // Loading and a survey count bytes. Compiling reports 0 of 1 before it starts and 1 of 1 after.
  std::function<void(Phase phase, std::int64_t done, std::int64_t total)> on_progress;
  std::function<void(const std::string& line)> on_notice;

  // The most requests that run at once. More than 64 counts as 64.
  std::int64_t max_num_seqs = 64;
  // The positions in the KV cache, which all requests share: at least, and by default, max_model_len.
  std::optional<std::int64_t> kv_cache_tokens;
  // Without `kv_cache_tokens`, the cache grows until the engine takes this share of the GPU's free memory, or
  // until it holds max_num_seqs whole contexts. On the CPU it then gets half of what the weights leave.
  std::optional<double> gpu_memory_utilization;
  // Whether a prompt reuses the cache of earlier tokens that it begins with. The results are the same.
  bool enable_prefix_caching = true;

  Speculation speculation;

  // The ranks that the model is divided among, up to 8: the first GPUs, or on the CPU groups of its threads.
  int tensor_parallel_size = 1;

  // For the drafts too. fp8 and int4 leave routers as they are, and the output head unless it is asked for.
  Quantization quantization = Quantization::automatic;
  bool quantize_head = false;

  // Whether the plan is the one that tune() has stored for this model and device, if there is one.
  bool tuned = true;
};

struct SamplingParams {
  // Generation also ends where the context does. It may be 0 with `prompt_logprobs`.
  std::int64_t max_tokens = 16;
  // Below 1e-5 the choice is greedy.
  double temperature = 1;
  // Filters, applied in this order. Their defaults keep every token.
  std::int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  // A token's random number depends only on the seed and its position.
  std::optional<std::uint64_t> seed;
  // These end generation even with `ignore_eos`.
  std::vector<std::int32_t> stop_token_ids;
  bool ignore_eos = false;
  // Report each chosen token's log probability, and those of this many of the likeliest tokens.
  std::optional<int> logprobs;
  // The same for each token of the prompt but the first.
  std::optional<int> prompt_logprobs;
  // Taken from the logit of a token that has been chosen: once, and for each time. From -2 to 2.
  double presence_penalty = 0;
  double frequency_penalty = 0;
  // Divides the positive logit of a token in the prompt or the completion, and multiplies a negative one.
  double repetition_penalty = 1;
  // Added to the logits of at most 1024 ids, before the penalties.
  std::map<std::int32_t, double> logit_bias;
};

enum class FinishReason : std::uint8_t {
  stop,    // the last token is an EOS or stop id
  length,  // max_tokens, or the end of the context
  abort,   // the caller ended it, or it failed
};

// By token id, from the logits before biases, penalties, temperature and filters.
using Logprobs = std::map<std::int32_t, float>;

struct Completion {
  std::vector<std::int32_t> token_ids;  // new tokens only
  std::vector<Logprobs> logprobs;       // for each of them, if asked for
  FinishReason finish_reason = FinishReason::abort;
  double prefill_seconds = 0;             // until the first new token
  double decode_seconds = 0;              // from then on
  std::int64_t launches = 0;              // that it ran in
  std::vector<Logprobs> prompt_logprobs;  // for the prompt's tokens from the second on, if asked for
  std::int64_t cached_tokens = 0;         // of the prompt, which did not have to run
  std::int64_t draft_tokens = 0;          // that were proposed and verified
  std::int64_t accepted_tokens = 0;       // of those, each of which saved a step
};

// Gets each new token on the calling thread, while the device goes on. Returning false ends generation.
using TokenCallback = std::function<bool(std::int32_t id)>;

// An output of the graph: a row for each token.
struct Rows {
  std::int64_t columns = 0;
  std::vector<float> values;
};

struct Workload {
  std::int64_t prompt_tokens = 32;
  std::int64_t new_tokens = 128;
  std::int64_t batch = 1;  // sequences, each with a prompt of its own; a step gives each a token
  double temperature = 0;
  double top_p = 1;
  bool speculates = true;  // with the engine's drafts, a step is then a whole round of the full depth
};

struct Benchmark {
  double us_per_step = 0;           // the median of several calls of `generate`, less the prompt's time
  double plain_read_us = 0;         // the best contiguous read of `bytes_per_step`
  std::int64_t bytes_per_step = 0;  // at the mean position: the weights that any token uses, and each cache
  double prefill_ms = 0;            // until every sequence has its first token
  std::int64_t launches = 0;        // in one call
  double tokens_per_step = 1;       // of each sequence
  double verify_us = 0;             // of a round, the model's step over the trees, on the device's clock
};

struct Trace {
  std::vector<std::int32_t> token_ids;
  std::string json;  // the last step in Chrome's trace event format, which Perfetto opens
};

struct EngineInfo {
  std::string architecture;
  Device device = Device::cpu;  // never `automatic`
  std::string device_name;
  int workers = 0;
  DType dtype = DType::float32;
  std::int64_t vocab_size = 0;
  std::int64_t max_model_len = 0;
};

struct Stats {
  // Requests.
  std::int64_t running = 0;
  std::int64_t waiting = 0;
  // The KV cache, in pages of 16 positions.
  std::int64_t pages = 0;
  std::int64_t used_pages = 0;    // by requests
  std::int64_t cached_pages = 0;  // by none, but they hold a prefix that can be reused
  // Since the engine started.
  std::int64_t preemptions = 0;
  std::int64_t launches = 0;
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_tokens = 0;  // of those, the ones that did not have to run
  std::int64_t generated_tokens = 0;
  // The device's last failure, until a step succeeds again.
  std::optional<std::string> failure;
  // Of speculation, since the engine started.
  std::int64_t trees = 0;
  std::int64_t draft_tokens = 0;
  std::int64_t accepted_tokens = 0;
};

// Several threads may use an engine. Their calls of `generate` run as a batch, with any requests of a Queue.
// `evaluate`, `trace` and the plain read of `bench` have the device alone, once earlier requests have ended.
// A stop token ends a call within a step, or while it waits; `generate` then returns what it has, and the
// others throw an Error. In a forked process, calls throw an InputError.
class Engine {
 public:
  // From a Hugging Face folder.
  explicit Engine(const std::filesystem::path& folder, const EngineOptions& options = {});
  // From any graph. `generate` needs the outputs kLogits and kNextToken.
  explicit Engine(const Model& model, const EngineOptions& options = {});
  Engine(Engine&&) noexcept;
  Engine& operator=(Engine&&) noexcept;
  ~Engine();

  [[nodiscard]] const EngineInfo& info() const;
  [[nodiscard]] Stats stats() const;
  // The unpadded weights and KV cache that a step of one token at `position` needs.
  [[nodiscard]] std::int64_t bytes_per_step(std::int64_t position) const;

  // An empty prompt stands for the model's BOS token.
  Completion generate(std::span<const std::int32_t> prompt, const SamplingParams& params = {},
                      const TokenCallback& on_token = {}, const std::stop_token& stop = {});

  // The named outputs at every one of `ids`, which go through the plan 1 to 16 tokens a step.
  std::map<std::string, Rows> evaluate(std::span<const std::int32_t> ids,
                                       const std::vector<std::string>& outputs = {kLogits},
                                       int step_width = 16, const std::stop_token& stop = {});

  Benchmark bench(std::int64_t prompt_tokens = 32, std::int64_t new_tokens = 128,
                  const std::stop_token& stop = {});
  // The engine's max_num_seqs and KV cache must hold the whole batch.
  Benchmark bench(const Workload& workload, const std::stop_token& stop = {});

  // Generates greedily past any EOS, and times each task of the last step.
  Trace trace(std::int64_t prompt_tokens = 32, std::int64_t new_tokens = 8, const std::stop_token& stop = {});

 private:
  struct State;
  friend struct EngineInternals;
  friend class Queue;
  explicit Engine(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

struct Explanation {
  std::string architecture;
  DType dtype = DType::float32;
  std::int64_t max_model_len = 0;
  int workers = 0;
  std::int64_t stages = 0;
  std::int64_t tasks = 0;
  std::int64_t dependencies = 0;
  std::int64_t events = 0;
  std::int64_t memory_bytes = 0;    // weights, KV cache and activations
  std::int64_t bytes_per_step = 0;  // at position 0
  double compile_seconds = 0;       // from the graph to the kernel

  // Of a GPU target's kernel.
  int registers = 0;
  int spill_bytes = 0;
  bool from_cache = false;
  std::string source;

  // These print the model on its way through the compiler. The text is for people, and may change.
  std::function<std::string()> print_graph;
  std::function<std::string()> print_stages;
  std::function<std::string()> print_plan;
};

// Plans, verifies and compiles for `target`, which is "cpu" or a GPU architecture. It needs no GPU, and of
// a folder only config.json. `options.device` has no say.
Explanation explain(const std::filesystem::path& folder, const std::string& target = "sm_90",
                    const EngineOptions& options = {});
Explanation explain(const Model& model, const std::string& target = "sm_90",
                    const EngineOptions& options = {});

}  // namespace onekernel
