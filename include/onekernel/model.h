// A model: the graph of one step, where its weights come from, and what generation needs to know.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "onekernel/graph.h"

namespace onekernel {

class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // Fills `out` with the elements of a row-major tensor from element `first` on, converted to `dtype`.
  // Several threads call this at once.
  virtual void read(const std::string& name, std::int64_t first, DType dtype,
                    std::span<std::byte> out) const = 0;

  // Whether a weight is stored in the scaled coding that its graph gives it. The graph must not transpose it.
  [[nodiscard]] virtual bool has_codes(const std::string& /*name*/) const { return false; }
  // If so, makes `out` exactly `count` of its rows from `first` on, with the graph's groups. In a stack, the
  // rows count on from one matrix to the next. Several threads call this at once.
  virtual void read_codes(const std::string& name, std::int64_t first, std::int64_t count,
                          CodedRows& out) const;
};

// The outputs that an engine needs from a graph: float32 [tokens, vocabulary], and its argmax.
inline constexpr const char* kLogits = "logits";
inline constexpr const char* kNextToken = "next_token";
// What a draft may read with Graph::carried. Its target and it then both have this output.
inline constexpr const char* kFeatures = "features";

struct Model {
  std::string architecture;
  // Besides the two outputs above, a built-in decoder has "layers.N": the residual after layer N.
  Graph graph;
  std::shared_ptr<const WeightSource> weights;
  DType dtype = DType::bfloat16;
  std::int64_t vocab_size = 0;
  std::int64_t max_positions = 0;
  std::optional<std::int32_t> bos_token_id;
  std::vector<std::int32_t> eos_token_ids;
  // Unless this is 0, the graph computes every position otherwise when TokenField::given is above it. The
  // engine then recomputes a sequence that grows past it, and shares no page across it.
  std::int64_t short_context = 0;
};

struct LoadOptions {
  // The dtype to compute in. By default it is the checkpoint's own.
  std::optional<DType> dtype;
  // What the default becomes for a float32 checkpoint, on a device that computes in 16 bits only. A family
  // whose values outgrow float16 takes bfloat16 for it.
  DType float32_becomes = DType::float32;
  // Seeded random weights of the true shapes. Only config.json is read.
  bool random_weights = false;
};

// Reads a Hugging Face folder's configuration and tensor headers, and checks one against the other. The
// weights themselves stay on disk until an engine streams them. Throws InputError.
Model load_model(const std::filesystem::path& folder, const LoadOptions& options = {});

// A model that proposes tokens for a larger one, its target.
struct Draft {
  Model model;
  // The target's id for each column of its logits. Empty if the columns are the ids.
  std::vector<std::int32_t> token_ids;
};

// Reads a folder that load_model takes, or an EAGLE-3 head. A head reads the target's hidden states, so
// `target` then gains the output kFeatures and the weights for it. Throws InputError.
Draft load_draft(const std::filesystem::path& folder, Model& target, const LoadOptions& options = {});

}  // namespace onekernel
