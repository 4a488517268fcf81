// Turns a decoder's forward pass over a whole sequence into the graph of one step. docs/capture.md says how.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "lift/layout.h"
#include "onekernel/model.h"
#include "tensor/ir/graph.h"

namespace onekernel::lift {

// Fills `out` with elements of an argument, converted to `element`. `part` goes by their row-major index,
// and has no negative stride. Several threads call this at once.
using Reader =
    std::function<void(int argument, const Layout& part, tensor::Element element, std::span<std::byte> out)>;

struct Argument {
  std::string name;
  bool is_parameter = false;
};

// The results of a top k along the last axis. The nodes that lead from the scores to them are not looked at.
struct TopK {
  Value scores = 0;
  Value largest = 0;
  Value indices = 0;
};

struct Trace {
  // Its first argument is the ids, [1, length], and the others are the model's tensors.
  tensor::Graph graph;
  std::vector<Argument> arguments;
  Reader read;
  // Parameters are never read, and get seeded random values.
  bool random_weights = false;
  // What the model's parameters were while it was traced.
  DType dtype = DType::float32;
  Value logits = 0;  // [1, length, vocabulary]
  // Kept as outputs if they have a row for each token.
  std::map<std::string, Value> layers;
  std::vector<TopK> top_ks;
};

// A step must give the same for a token however many follow. So a second trace of this length must agree.
constexpr std::int64_t kOutlineTokens = 3;

// What a trace does for its first tokens, in a form that does not depend on its length.
struct Outline {
  struct Entry {
    std::string scope;
    std::string text;
    std::vector<float> numbers;
  };
  std::vector<Entry> entries;
};

// These throw an InputError that says where the model does what no step can.
Outline outline(const Trace& trace);
void check_same(const Outline& a, const Outline& b);
// `dtype` is the trace's own, unless that is float32. The model lacks its name and special tokens.
Model lift(const Trace& trace, DType dtype);

}  // namespace onekernel::lift
