#include "cpu/toy_decoder.h"

#include <algorithm>

#include "base/util.h"
#include "compiler/compile.h"
#include "support/decoder.h"
#include "support/seeded_weights.h"

namespace onekernel::cpu {
namespace {

constexpr int kPages = 4;

Graph toy_graph(DType dtype) {
  return testing::decoder_graph({.head_size = 20,
                                 .intermediate = 101,
                                 .vocabulary = kToyVocabulary,
                                 .window = 37,
                                 .head_norm = true,
                                 .tied = false,
                                 .dtype = dtype});
}

// Plans of every dtype read this one set.
testing::SeededWeights toy_weights() { return {toy_graph(DType::bfloat16), 1}; }

}  // namespace

std::shared_ptr<Plan> toy_plan(const Target& target, DType dtype) {
  return std::make_shared<Plan>(compile(toy_graph(dtype), target, kPages));
}

Ids toy_prompt(int length) {
  Ids prompt;
  for (int i = 1; i <= length; ++i) prompt.push_back(i * i * 37 % kToyVocabulary);
  return prompt;
}

Toy::Toy(std::shared_ptr<const Plan> compiled, const Options& options)
    : plan(std::move(compiled)), backend(make_backend(plan, toy_weights(), options)) {}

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
