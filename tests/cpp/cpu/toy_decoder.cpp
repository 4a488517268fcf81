#include "cpu/toy_decoder.h"

#include <algorithm>
#include <string>

#include "base/convert.h"
#include "base/util.h"
#include "compiler/compile.h"

namespace onekernel::cpu {
namespace {

constexpr std::int64_t kHidden = 72;
constexpr std::int64_t kHeads = 6;
constexpr std::int64_t kKvHeads = 2;
constexpr std::int64_t kHeadSize = 20;
constexpr std::int64_t kInner = 101;

// Uniform in -0.25 to 0.25.
class NoiseWeights : public WeightSource {
 public:
  void read(const std::string& name, std::int64_t first, DType dtype,
            std::span<std::byte> out) const override {
    std::uint64_t seed = 0;
    for (const char letter : name) seed = seed * 131 + letter;
    for (std::size_t at = 0; at < out.size(); at += size_of(dtype)) {
      std::uint64_t bits = (seed << 20) + first++;
      for (int round = 0; round < 3; ++round) bits = (bits ^ bits >> 31) * 0x9E3779B97F4A7C15U;
      const float value = static_cast<float>(bits >> 48) * 0x1p-17F - 0.25F;
      convert(&value, DType::float32, &out[at], dtype, 1);
    }
  }
};

class Builder {
 public:
  explicit Builder(DType dtype) : dtype_(dtype) {}

  Graph build() && {
    const Value table = g_.weight("table", {kToyVocabulary, kHidden}, dtype_);
    Value x = g_.gather(table, g_.input(TokenField::id));
    x = layer(layer(x, "a.", 0), "b.", 21);
    const Value logits =
        g_.cast(g_.matmul(norm(x), g_.weight("head", {kToyVocabulary, kHidden}, dtype_)), DType::float32);
    g_.output(kLogits, logits);
    g_.output(kNextToken, g_.argmax(logits));
    g_.output("largest", g_.reduce(Reduction::max, logits));
    return std::move(g_);
  }

 private:
  Value norm(Value x) {
    const Value wide = g_.cast(x, DType::float32);
    const Value squares = g_.reduce(Reduction::sum, g_.apply(Math::multiply, wide, wide));
    const Value mean = g_.apply(Math::divide, squares, g_.scalar(static_cast<float>(g_[x].type.dims.back())));
    return g_.cast(g_.apply(Math::multiply, wide, g_.apply(Math::rsqrt, mean)), dtype_);
  }

  Value project(Value x, const std::string& name, std::int64_t rows) {
    return g_.matmul(x, g_.weight(name, {rows, g_[x].type.columns()}, dtype_));
  }

  Value layer(Value x, const std::string& name, std::int64_t window) {
    const Value input = norm(x);
    const auto heads = [&](const char* part, std::int64_t count) {
      return g_.reshape(project(input, name + part, count * kHeadSize), {count, kHeadSize});
    };
    const Value q = norm(heads("q", kHeads));
    const Value k =
        g_.apply(Math::add, heads("k", kKvHeads), g_.apply(Math::sin, g_.input(TokenField::position)));
    const Value mixed = g_.attention(q, k, heads("v", kKvHeads), 0.3F, window);
    x = g_.apply(Math::add, x, project(g_.reshape(mixed, {kHeads * kHeadSize}), name + "out", kHidden));
    const Value middle = norm(x);
    const Value gate = g_.apply(Math::sigmoid, project(middle, name + "gate", kInner));
    const Value inner = g_.apply(Math::multiply, gate, project(middle, name + "up", kInner));
    return g_.apply(Math::add, x, project(inner, name + "down", kHidden));
  }

  DType dtype_;
  Graph g_;
};

}  // namespace

std::shared_ptr<Plan> toy_plan(const Target& target, DType dtype) {
  return std::make_shared<Plan>(compile(Builder(dtype).build(), target, 4));
}

Ids toy_prompt(int length) {
  Ids prompt;
  for (int i = 1; i <= length; ++i) prompt.push_back(i * i * 37 % kToyVocabulary);
  return prompt;
}

Toy::Toy(std::shared_ptr<const Plan> compiled, const Options& options)
    : plan(std::move(compiled)), backend(make_backend(plan, NoiseWeights(), options)) {}

Launch Toy::launch(const Ids& prompt, int new_tokens) const {
  return {.request = {.prompt = prompt.data(),
                      .prompt_length = count_of(prompt),
                      .prompt_width = kMaxWidth,
                      .new_tokens = new_tokens,
                      .pages = pages.data()}};
}

Ids Toy::generate(const Ids& prompt, int new_tokens) {
  Ids tokens;
  Launch whole = launch(prompt, new_tokens);
  whole.on_token = [&](std::int32_t token) {
    tokens.push_back(token);
    return true;
  };
  backend->run(whole);
  return tokens;
}

std::vector<float> Toy::logits(const Ids& prompt, const std::vector<int>& widths) {
  std::vector<float> all;
  for (int step = 0, done = 0; done < count_of(prompt); ++step) {
    const int width = std::min(widths[step % widths.size()], count_of(prompt) - done);
    const Ids part(prompt.begin() + done, prompt.begin() + done + width);
    Launch one = launch(part, 0);
    one.request.first_position = done;
    backend->run(one);
    const std::vector<float> rows = backend->read(plan->program.outputs.at(kLogits), {0, width});
    all.insert(all.end(), rows.begin(), rows.end());
    done += width;
  }
  return all;
}

}  // namespace onekernel::cpu
