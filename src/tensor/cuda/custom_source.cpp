#include "tensor/cuda/custom_source.h"

#include <algorithm>
#include <bit>

#include "base/check.h"
#include "base/util.h"

namespace onekernel::tensor {
namespace {

bool have_same_code(const Custom& a, const Custom& b) { return a.name == b.name && a.source == b.source; }

// One for each name and source, in the order of their first bodies.
std::vector<const Custom*> operators_of(const Program& program) {
  std::vector<const Custom*> found;
  for (const Body& body : program.bodies) {
    if (!body.custom) continue;
    const Custom& custom = *body.custom->use.custom;
    if (std::ranges::none_of(found, [&](const Custom* other) { return have_same_code(*other, custom); }))
      found.push_back(&custom);
  }
  return found;
}

// The block's other warps never come to a barrier of all threads, and its shared memory is all taken.
void check_built_ins(const Custom& custom) {
  require(custom.source.find("__shared__") == std::string::npos,
          "{}: its CUDA source mentions __shared__: use scratch<T>() instead", custom.name);
  require(custom.source.find("__syncthreads_") == std::string::npos,
          "{}: its CUDA source mentions a barrier that votes: only __syncthreads() works in a task",
          custom.name);
}

}  // namespace

std::string write_operators(const Program& program) {
  std::string text;
  for (int index = 0; const Custom* custom : operators_of(program)) {
    check_built_ins(*custom);
    text += fmt::format(R"(
namespace operator{} {{
using custom::__syncthreads;
using custom::blockDim;
using custom::scratch;
#line 1 "{}"
{}

}}
#line 1 "kernel.cu"
)",
                        index++, custom->name, custom->source);
  }
  return text;
}

BodySource write_custom_body(const Program& program, const Body& body) {
  const CustomBody& own = custom_of(body);
  const Custom& custom = *own.use.custom;
  BodySource source;
  const auto placeholder = [&](BodySource::Number number) {
    source.numbers.push_back(std::move(number));
    return fmt::format("@{}@", source.numbers.size() - 1);
  };
  const auto spell = [&](Number number) {
    const float* real = std::get_if<float>(&number);
    return real ? placeholder({"float", literal_text(number), std::bit_cast<std::uint32_t>(*real)})
                : placeholder({"Integer", literal_text(number),
                               static_cast<device::Word>(std::get<std::int64_t>(number))});
  };
  const std::string table = placeholder({.type = "Word", .always_open = true});

  std::string regions;
  int words = 0;
  // Number 0 is the output, as among the stage's words.
  const auto region = [&](int number, Element element, const Strided& lying) {
    const int rank = count_of(lying.strides);
    std::string strides;
    for (const std::int64_t stride : lying.strides) strides.append(", ") += spell(stride);
    regions += fmt::format("      custom::{}<{}, {}> r{}(task, {}, tile + {}{});\n",
                           number == 0 ? "Output" : "Input", type_name(element), rank, number, number, words,
                           strides);
    words += device::box_words(rank);
    return fmt::format("r{}", number);
  };
  std::string arguments = region(0, body.output, own.output);
  for (int input = 0; const auto& parameter : custom.parameters) {
    const auto* number = std::get_if<Number>(&parameter);
    arguments.append(", ") +=
        number ? spell(*number) : region(input + 1, body.operands[input], own.operands[input]);
    input += number ? 0 : 1;
  }

  const std::vector<const Custom*> operators = operators_of(program);
  const auto found =
      std::ranges::find_if(operators, [&](const Custom* other) { return have_same_code(*other, custom); });
  source.members = fmt::format(R"(  __forceinline__ static void run(Task& task) {{
    run_custom<{}>(task, {}, [&](const Integer* tile) {{
{}#line 1 "the call of {}"
      operator{}::run({});
#line 1 "kernel.cu"
    }});
  }}
)",
                               words, table, regions, custom.name, found - operators.begin(), arguments);
  return source;
}

std::vector<std::int64_t> write_tile_table(const CustomBody& body) {
  const Custom& custom = *body.use.custom;
  std::vector<std::int64_t> table;
  const auto add = [&](const Box& box, const Strided& lying) {
    table.push_back(size_of(box) > 0 ? lying.start_of(box) : 0);
    for (const Interval on : box) table.insert(table.end(), {on.begin, on.size()});
  };
  for (int tile = 0; tile < count_of(custom.regions); ++tile) {
    add(box_of_tile(custom, tile), body.output);
    for (int i = 0; i < count_of(body.operands); ++i) add(custom.regions[tile][i], body.operands[i]);
  }
  return table;
}

}  // namespace onekernel::tensor
