// The graph: one step of a model, as typed tensors and a few primitives.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "onekernel/dtype.h"
#include "onekernel/format.h"

namespace onekernel {

using Dims = std::vector<std::int64_t>;

struct Type {
  // The precision that the value needs. The compiler may keep more where it does not store it.
  DType dtype = DType::float32;
  // Whether the value has a row for each token of the step. That count is symbolic, and not in `dims`.
  bool per_token = false;
  Dims dims;

  // Elements in one row.
  [[nodiscard]] std::int64_t columns() const;
  bool operator==(const Type&) const = default;
};

// A node's index in its graph. Nodes only refer to earlier ones.
using Value = int;

enum class Math : std::uint8_t {
  // One operand.
  negate,
  exp,
  sqrt,
  rsqrt,
  sin,
  cos,
  tanh,
  erf,
  sigmoid,
  // Two operands.
  add,
  subtract,
  multiply,
  divide,
  maximum,
  minimum,
  less,   // 1 or 0
  equal,  // 1 or 0
  keep,   // the first where the second is not 0, else 0: unlike a product, it drops an infinity or a NaN
  // One operand.
  log,
};

constexpr int arity(Math math) { return math < Math::add || math == Math::log ? 1 : 2; }

enum class Reduction : std::uint8_t { sum, max };

// What a step knows about each of its tokens.
enum class TokenField : std::uint8_t {
  id,
  position,
  carry,   // for Graph::carried
  given,   // how many tokens its sequence had when it last took a seat
  expert,  // for Graph::experts, and no input
};

// The primitives. Graph's methods say what each computes.
namespace prim {
struct Input {
  TokenField field;
};
struct Weight {
  std::string name;
  WeightFormat format;
};
struct Constant {
  std::vector<float> values;
};
struct Elementwise {
  Math math;
};
struct Cast {};
struct Reshape {};
struct Transpose {};
struct Slice {
  int axis;
  std::int64_t begin;
};
struct Concat {
  int axis;
};
struct Reduce {
  Reduction reduction;
};
struct Gather {};
struct Matmul {};
struct Attention {
  float scale;
  std::int64_t window;
  float soft_cap = 0;
};
struct Argmax {};
struct View {
  Dims strides;
  std::int64_t offset;
};
struct Route {
  bool normalise;
};
struct Experts {};
// Only the compiler adds this one, for a model on several ranks: a row with each rank's input, and padding.
struct AllGather {};
struct Permute {};
}  // namespace prim

using Primitive = std::variant<prim::Input, prim::Weight, prim::Constant, prim::Elementwise, prim::Cast,
                               prim::Reshape, prim::Transpose, prim::Slice, prim::Concat, prim::Reduce,
                               prim::Gather, prim::Matmul, prim::Attention, prim::Argmax, prim::View,
                               prim::Route, prim::Experts, prim::AllGather, prim::Permute>;

struct Node {
  Primitive primitive;
  std::vector<Value> inputs;
  Type type;
  std::string scope;  // where in the model it is, for plans, traces and errors

  template <class P>
  [[nodiscard]] const P* as() const {
    return std::get_if<P>(&primitive);
  }
};

// Graph::carried is a lookup in a weight of this name, which the engine keeps and no source is asked for.
inline constexpr const char* kCarried = "(carried)";

// Each method checks its operands, and throws an InputError that names the primitive and the shapes.
// Axes count within `dims`, from the end when negative.
class Graph {
 public:
  // int32 [tokens, 1].
  Value input(TokenField field);
  // Read by `name` from a WeightSource and converted to `dtype`. The same name gives the same value.
  // `format` is how it is kept for matmuls and experts. If the source has no codes for it, it is coded as it
  // loads. Matrices that are joined must have one format.
  Value weight(const std::string& name, Dims dims, DType dtype, WeightFormat format = {});
  // float32 [values.size()].
  Value constant(std::vector<float> values);
  // A constant with no dims. It never widens the dtype of a result.
  Value scalar(float value);

  // Operands broadcast over their dims as in NumPy. Unlike dtypes, and integers, give float32.
  Value apply(Math math, Value x);
  Value apply(Math math, Value a, Value b);
  Value cast(Value x, DType dtype);

  Value reshape(Value x, Dims dims);
  // Swaps the last two axes of a matrix, or of a stack of them, that is not per token.
  Value transpose(Value x);
  Value slice(Value x, int axis, std::int64_t begin, std::int64_t end);
  Value concat(const std::vector<Value>& parts, int axis);
  // The columns of `x` from `offset` on, `strides` apart along each of `dims`: any permutation or repetition.
  Value view(Value x, Dims dims, Dims strides, std::int64_t offset = 0);
  // Column c is column order[c] of x [tokens, N], where `order` is a float32 weight [N]. Unlike a view, it is
  // a stage of its own. Numbers are rounded down, and clamped to the columns.
  Value permute(Value x, Value order);

  // Over the last axis of a per-token value, which stays with size 1. The result is float32.
  Value reduce(Reduction reduction, Value x);
  // Row `index` of a matrix [rows, columns] for each token. `index` is an input.
  Value gather(Value matrix, Value index);
  // [tokens, columns], only in a draft: the output kFeatures of the token before each. That is the target's
  // where it has run that token, and else the draft's own.
  Value carried(std::int64_t columns, DType dtype);
  // x [tokens, K] times the transpose of a matrix [N, K], in the matrix's dtype: x is rounded to it.
  // Unless that is float16, a factor of x that is one number a token may be applied after the product,
  // so the product without it must fit in float32.
  // Here and in `gather`, a matrix is a weight, a transposed weight, or matrices joined along axis 0.
  Value matmul(Value x, Value matrix);
  // Causal attention of q [tokens, heads, size] over k and v [tokens, kv heads, size] of this and earlier
  // steps, which a paged cache keeps. All three are rounded to v's dtype. With a window, position p sees
  // positions above p - window. With a soft cap c, a scaled score s becomes c tanh(s / c). `sinks`
  // [heads], which is not per token, gives each head's softmax one more score, whose value is zero.
  Value attention(Value q, Value k, Value v, float scale, std::int64_t window = 0, float soft_cap = 0,
                  std::optional<Value> sinks = std::nullopt);
  // int32 [tokens, 1]: the first largest column of x [tokens, N]. NaN counts as largest.
  Value argmax(Value x);

  // float32 [tokens, 2, k]: the columns of the k largest of scores [tokens, experts], in argmax's order, and
  // then those scores. With `normalise`, they are divided by their sum.
  Value route(Value scores, int k, bool normalise);
  // [tokens, k, N]: a matmul with each matrix that `route` has chosen, plus that row of biases [experts, N].
  // x is [tokens, K], or [tokens, k, K] with a row for each choice. `matrices` is [experts, N, K]: a weight,
  // a transposed weight or a reshaped matrix.
  Value experts(Value x, Value route, Value matrices, std::optional<Value> biases = std::nullopt);
  // [tokens, N]: the rows of y [tokens, k, N] times their scores in `route`, added up in that order.
  Value combine(Value y, Value route);

  // Makes a per-token value readable after a step.
  void output(const std::string& name, Value x);
  // Labels the nodes that are added from now on.
  void set_scope(std::string scope) { scope_ = std::move(scope); }
  // Adds a node as it is, unchecked: for passes that copy one graph into another.
  Value append(Node node);

  [[nodiscard]] const Node& operator[](Value value) const;
  [[nodiscard]] int size() const { return static_cast<int>(nodes_.size()); }
  [[nodiscard]] const std::map<std::string, Value>& outputs() const { return outputs_; }

 private:
  Value add(Primitive primitive, std::vector<Value> inputs, Type type);

  std::vector<Node> nodes_;
  std::map<std::string, Value> outputs_;
  std::map<std::string, Value> weights_;
  std::string scope_;
};

// One node a line.
std::string to_string(const Graph& graph);

}  // namespace onekernel
