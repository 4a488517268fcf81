#include <algorithm>
#include <map>
#include <numeric>

#include "base/check.h"
#include "models/checkpoint.h"
#include "models/config.h"
#include "models/draft_config.h"
#include "models/random_weights.h"
#include "onekernel/model.h"

namespace onekernel {
namespace {

using Weights = std::shared_ptr<const WeightSource>;
using Names = std::map<std::string, std::string>;

// Starts the names of a head's weights in its target's graph. No module's name has a bracket.
constexpr std::string_view kInTarget = "(draft).";
constexpr const char* kEmbedding = "embed_tokens.weight";

// A source that takes a few weights from another, where they have other names.
class Borrowing final : public WeightSource {
 public:
  Borrowing(Weights own, Weights lender, Names names)
      : own_(std::move(own)), lender_(std::move(lender)), names_(std::move(names)) {}

  void read(const std::string& name, std::int64_t first, DType dtype,
            std::span<std::byte> out) const override {
    const auto borrowed = names_.find(name);
    if (borrowed == names_.end()) return own_->read(name, first, dtype, out);
    lender_->read(borrowed->second, first, dtype, out);
  }

  // A borrowed weight is plain in its graph, however its lender has it.
  [[nodiscard]] bool has_codes(const std::string& name) const override {
    return !names_.contains(name) && own_->has_codes(name);
  }

  void read_codes(const std::string& name, std::int64_t first, std::int64_t count,
                  CodedRows& out) const override {
    own_->read_codes(name, first, count, out);
  }

 private:
  Weights own_;
  Weights lender_;
  Names names_;
};

std::vector<Value> residuals_of(const Graph& target) {
  std::vector<Value> residuals;
  while (true) {
    const auto found = target.outputs().find(fmt::format("layers.{}", residuals.size()));
    if (found == target.outputs().end()) return residuals;
    residuals.push_back(found->second);
  }
}

// The name of the table in which the target looks up its tokens, if that has the head's shape.
std::optional<std::string> table_of(const Graph& target, const Decoder& head) {
  for (Value value = 0; value < target.size(); ++value) {
    const Node& node = target[value];
    if (!node.as<prim::Gather>() || target[node.inputs[1]].as<prim::Input>()->field != TokenField::id)
      continue;
    const Node& table = target[node.inputs[0]];
    if (table.as<prim::Weight>() && table.type.dims == Dims{head.vocab_size, head.hidden_size})
      return table.as<prim::Weight>()->name;
  }
  return std::nullopt;
}

// d2t holds how far each of the head's tokens is from its id in the target.
std::vector<std::int32_t> mapped_ids(const StoredTensor& d2t, const DraftHead& head) {
  const std::string& file = d2t.file->name();
  require(d2t.format == "I64", "{}: tensor d2t is {}, which is not supported (supported: I64)", file,
          d2t.format);
  require(d2t.dims == Dims{head.draft_vocab_size},
          "{}: tensor d2t has shape {}, but config.json implies [{}]", file, shape_text(d2t.dims),
          head.draft_vocab_size);
  std::vector<std::int64_t> offsets(head.draft_vocab_size);
  d2t.file->read(d2t.offset, std::as_writable_bytes(std::span(offsets)));

  const std::int64_t vocab_size = head.decoder.vocab_size;
  std::vector<bool> taken(vocab_size);
  std::vector<std::int32_t> ids;
  for (const std::int64_t offset : offsets) {
    const std::int64_t column = std::ssize(ids);
    require(offset >= -column && offset < vocab_size - column,
            "{}: d2t[{}] is {}, which leads outside the target's vocabulary of {}", file, column, offset,
            vocab_size);
    ids.push_back(static_cast<std::int32_t>(column + offset));
    require(!taken[ids.back()], "{}: d2t[{}] leads to token {}, as an earlier entry does", file, column,
            ids.back());
    taken[ids.back()] = true;
  }
  return ids;
}

std::vector<std::int32_t> take_token_ids(StoredTensors& tensors, const DraftHead& head, bool is_random) {
  if (const auto d2t = tensors.extract("d2t")) return mapped_ids(d2t.mapped(), head);
  require(is_random || head.draft_vocab_size == head.decoder.vocab_size,
          "the checkpoint is missing tensor d2t, which draft_vocab_size in config.json calls for");
  std::vector<std::int32_t> ids(head.draft_vocab_size);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

// The weights that a head's folder holds are in two graphs. This is a graph of them alone.
struct Wanted {
  Graph weights;
  Names in_target;
};

Wanted wanted_weights(const Graph& head, const Graph& target, bool has_table) {
  Wanted wanted;
  for (const Graph* graph : {&head, &target})
    for (Value value = 0; value < graph->size(); ++value) {
      const Node& node = (*graph)[value];
      if (!node.as<prim::Weight>()) continue;
      std::string name = node.as<prim::Weight>()->name;
      if (graph == &target) {
        if (!name.starts_with(kInTarget)) continue;
        name = wanted.in_target[name] = name.substr(kInTarget.size());
      }
      if (name != kCarried && (has_table || name != kEmbedding))
        wanted.weights.weight(name, node.type.dims, node.type.dtype);
    }
  return wanted;
}

// Changes `target` only once nothing can be refused.
Draft load_head(const std::filesystem::path& folder, const Json& json, Model& target, bool is_random) {
  require(!target.graph.outputs().contains(kFeatures),
          "the target has a draft head already, and it takes only one");
  const std::vector<Value> residuals = residuals_of(target.graph);
  require(!residuals.empty(),
          "a draft head reads the outputs of its target's layers, and this target has no output layers.0");
  const TargetSizes sizes{std::ssize(residuals), target.graph[residuals[0]].type.columns(),
                          target.vocab_size};
  auto [head, layers] = read_draft_config(json, sizes);

  StoredTensors tensors;
  if (!is_random)
    tensors = open_checkpoint(folder,
                              "convert it with safetensors.torch.save_file(torch.load(FILE, "
                              "map_location=\"cpu\"), \"model.safetensors\")");
  if (std::ranges::any_of(tensors, [](const auto& entry) { return entry.first.starts_with("layers."); }))
    head.layer = "layers.0";
  const std::optional<std::string> lent_table =
      tensors.contains(kEmbedding) ? std::nullopt : table_of(target.graph, head.decoder);
  require(lent_table || is_random || tensors.contains(kEmbedding),
          "the draft head has no tensor {}, and the target has no table of shape [{}, {}] to stand in for it",
          kEmbedding, head.decoder.vocab_size, head.decoder.hidden_size);
  std::vector<std::int32_t> token_ids = take_token_ids(tensors, head, is_random);

  Model model{.architecture = std::string(draft_head_family().architecture),
              .graph = build_graph(head, target.dtype),
              .dtype = target.dtype,
              .vocab_size = head.draft_vocab_size,
              .max_positions = head.decoder.max_positions};
  std::vector<Value> read;
  read.reserve(layers.size());
  for (const std::int64_t layer : layers) read.push_back(residuals[layer]);
  Graph extended = with_features(target.graph, head, read, std::string(kInTarget), target.dtype);

  Wanted wanted = wanted_weights(model.graph, extended, !lent_table);
  const Weights own =
      is_random ? random_weights(wanted.weights)
                : stored_weights(wanted.weights, std::move(tensors), draft_head_family().harmless_endings);
  model.weights =
      lent_table ? std::make_shared<Borrowing>(own, target.weights, Names{{kEmbedding, *lent_table}}) : own;
  target.weights = std::make_shared<Borrowing>(target.weights, own, std::move(wanted.in_target));
  target.graph = std::move(extended);
  return {std::move(model), std::move(token_ids)};
}

}  // namespace

Draft load_draft(const std::filesystem::path& folder, Model& target, const LoadOptions& options) {
  const Json json = open_config(folder);
  if (!sign_of_draft_head(json)) return {load_model(folder, options)};
  return load_head(folder, json, target, options.random_weights);
}

}  // namespace onekernel
