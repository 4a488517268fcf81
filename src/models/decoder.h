// The one built-in model: a pre-norm transformer decoder, of which each family is a setting.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "onekernel/graph.h"

namespace onekernel {

enum class Norm : std::uint8_t {
  rms,
  rms_plus_one,  // the gain is 1 + the weight
  layer,
};
enum class Activation : std::uint8_t { silu, gelu, gelu_tanh, relu };

// How a checkpoint holds a layer's experts.
enum class ExpertLayout : std::uint8_t {
  fused,        // [experts, outputs, inputs], with all of the gate's outputs before the up's
  interleaved,  // [experts, inputs, outputs], with the two's outputs in turns
  apart,        // three matrices for each expert
};

// Modules as a checkpoint names them, without ".weight" or ".bias". An empty name leaves that part out.
struct TensorNames {
  std::string embedding;
  std::string positions;  // a learned table; without one, positions enter through RoPE
  std::string layers;     // followed by a layer's number
  std::string final_norm;
  std::string head;  // the embedding's name when the two are tied

  // Within a layer.
  std::string attention_norm;
  std::string qkv;  // one matrix in place of the next three
  std::string query;
  std::string key;
  std::string value;
  std::string query_norm;
  std::string key_norm;
  std::string sinks;  // a tensor's whole name
  std::string output;
  std::string attention_output_norm;  // before the residual is added
  std::string mlp_norm;
  std::string gate_up;  // one matrix in place of the next two
  std::string gate;
  std::string up;
  std::string down;
  std::string mlp_output_norm;
  std::string mixture;  // in place of the MLP

  // Within a mixture.
  std::string router;
  std::string shared_expert;
  std::string shared_expert_gate;

  // Within an expert that is stored apart, or a shared one.
  std::string expert_gate;
  std::string expert_up;
  std::string expert_down;
};

struct Rope {
  std::vector<float> frequencies;  // radians a position, for each pair of a head's columns that turns
  float attention_factor = 1;      // scales cos and sin
  // Unless this is 0, a sequence with more tokens takes `long_frequencies`, at every position.
  std::int64_t short_context = 0;
  std::vector<float> long_frequencies;
};

struct Mixture {
  std::int64_t experts = 0;
  int chosen = 0;           // for each token
  bool normalises = false;  // the chosen experts' weights sum to 1
  std::int64_t expert_size = 0;
  std::int64_t shared_size = 0;  // of an expert that every token takes, if there is one
  float gate_limit = 0;          // bounds interleaved gates and ups, which have an activation of their own
  ExpertLayout layout = ExpertLayout::fused;
};

struct Layer {
  float attention_scale = 1;
  std::int64_t window = 0;  // 0 sees every earlier position
  bool has_local_rope = false;
  bool has_mixture = false;
};

struct Decoder {
  TensorNames names;
  std::int64_t vocab_size = 0;
  std::int64_t max_positions = 0;
  std::int64_t hidden_size = 0;
  std::int64_t mlp_size = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_size = 0;
  std::vector<Layer> layers;
  Rope rope;
  Rope local_rope;
  Mixture mixture;
  Norm norm = Norm::rms;
  float norm_epsilon = 0;
  Activation activation = Activation::silu;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;          // a router and its experts included
  bool transposed = false;        // a layer's matrices are stored as [inputs, outputs]
  bool norms_span_heads = false;  // the query's and the key's, which else take each head alone
  float embedding_scale = 1;
  // These three are off at 0. A soft cap c turns x into c tanh(x / c).
  float qkv_limit = 0;
  float attention_soft_cap = 0;
  float logit_soft_cap = 0;
};

enum class MatrixRole : std::uint8_t { linear, router, expert, table };

// A matrix that a decoder needs, or a stack of them.
struct MatrixUse {
  MatrixRole role = MatrixRole::linear;
  std::string name;            // of its weight
  std::string module;          // for a stack, that of its first expert as if they were stored apart
  Dims dims;                   // ending in outputs and inputs
  Value input = -1;            // what it multiplies
  bool is_transposed = false;  // where it is stored plainly
  bool has_bias = false;
  int parts = 1;  // equal runs of its outputs that are matrices of their own where experts are stored apart
};

// How a checkpoint has it.
struct MatrixForm {
  WeightFormat format;
  std::string order;  // names the weight that permutes its input, if there is one
};

// Asked once for each name. An empty one makes every matrix plain.
using FormFinder = std::function<MatrixForm(const MatrixUse&)>;

// One step, with the outputs that Model describes. Every weight but an order has `dtype`.
Graph build_graph(const Decoder& decoder, DType dtype, FormFinder find_form = {});

// An EAGLE-3 head: one layer, whose attention reads a token's embedding beside the features of the token
// before it.
struct DraftHead {
  Decoder decoder;    // its vocabulary is the target's
  std::string layer;  // the module that holds the layer
  std::int64_t draft_vocab_size = 0;
  bool fc_norm = false;               // each of the target's residuals is normalised
  bool norm_before_fc = false;        // they are normalised together, before that
  bool norm_before_residual = false;  // the residual starts from the normalised features
  bool norm_output = false;           // the next step reads what the final norm gives
};

// One step of a head, with the outputs kLogits, kNextToken and kFeatures.
Graph build_graph(const DraftHead& head, DType dtype);

// `target` with more nodes, which make its output kFeatures from `residuals`. The names of the head's weights
// in it start with `prefix`.
Graph with_features(Graph target, const DraftHead& head, const std::vector<Value>& residuals,
                    const std::string& prefix, DType dtype);

}  // namespace onekernel
