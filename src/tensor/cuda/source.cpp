#include "tensor/cuda/source.h"

#include <algorithm>
#include <unordered_map>

#include "base/check.h"
#include "base/util.h"
#include "tensor/cuda/body_source.h"
#include "tensor/cuda/custom_source.h"
#include "tensor/cuda/kernel.h"

namespace onekernel::tensor {
namespace {

// At fixed sizes, bodies that differ only in numbers share their code if there are more than this, as an
// unrolled loop gives. Sharing saves compile time, but a number that is known gives shorter code.
constexpr int kMostVariants = 6;

// The bodies of each text, in the order of their first ones.
std::vector<std::vector<int>> groups_of(const std::vector<BodySource>& bodies) {
  std::unordered_map<std::string_view, int> known;
  std::vector<std::vector<int>> groups;
  for (int i = 0; i < count_of(bodies); ++i) {
    const auto [found, is_new] = known.try_emplace(bodies[i].members, count_of(groups));
    if (is_new) groups.emplace_back();
    groups[found->second].push_back(i);
  }
  return groups;
}

std::string filled_in(std::string_view text, const std::vector<std::string>& numbers) {
  std::string result;
  for (std::size_t at = text.find('@'); at != std::string_view::npos; at = text.find('@')) {
    const std::size_t end = text.find('@', at + 1);
    result.append(text.substr(0, at)) +=
        numbers.at(std::stoul(std::string(text.substr(at + 1, end - at - 1))));
    text.remove_prefix(end + 1);
  }
  return result.append(text);
}

}  // namespace

Source write_source(const Program& program, const std::vector<Method>& methods, const GpuSettings& settings) {
  std::vector<BodySource> bodies;
  bodies.reserve(methods.size());
  for (int i = 0; i < count_of(methods); ++i)
    bodies.push_back(methods[i].path == Path::custom ? write_custom_body(program, program.bodies[i])
                                                     : write_body(program.bodies[i], methods[i], settings));

  Source source{
      "#include \"tensor/device/worker.cuh\"\n\n"
      "using namespace onekernel::tensor::device;\n"
      "namespace scalar = onekernel::tensor::scalar;\n" +
          write_operators(program),
      std::vector<Source::Use>(bodies.size())};
  std::unordered_map<std::string, int> codes;
  std::string cases;
  for (const std::vector<int>& group : groups_of(bodies)) {
    std::vector<bool> is_open(bodies[group[0]].numbers.size(), settings.sizes_vary);
    if (count_of(group) > kMostVariants)
      for (const int body : group)
        for (int i = 0; i < count_of(is_open); ++i)
          if (bodies[body].numbers[i].bits != bodies[group[0]].numbers[i].bits) is_open[i] = true;

    for (const int body : group) {
      Source::Use& use = source.bodies[body];
      std::vector<std::string> numbers;
      for (int i = 0; i < count_of(is_open); ++i) {
        const auto& [type, literal, bits, always_open] = bodies[body].numbers[i];
        if (always_open) is_open[i] = true;
        if (is_open[i]) use.numbers.push_back(bits);
        const std::size_t word = program.bodies[body].operands.size() + use.numbers.size();
        numbers.push_back(is_open[i] ? fmt::format("task.word<{}>({})", type, word) : literal);
      }
      const auto [found, is_new] =
          codes.try_emplace(filled_in(bodies[body].members, numbers), count_of(codes));
      use.code = found->second;
      if (!is_new) continue;
      source.text +=
          fmt::format("\nstruct Body{0} {{\n  using Self = Body{0};\n{1}}};\n", use.code, found->first);
      cases += fmt::format("      case {0}: return run_task<Body{0}>(record_at);\n", use.code);
    }
  }
  source.text += fmt::format(R"(
extern "C" __global__ void __launch_bounds__(kBlockThreads, 1)
{}(const __grid_constant__ Launch launch, const __grid_constant__ Bases<{}> bases) {{
  run_block(launch, bases.addresses, [](int body, int record_at) {{
    switch (body) {{
{}      default: return false;
    }}
  }});
}}
)",
                             kKernelName, program.arguments + 1, cases);
  return source;
}

}  // namespace onekernel::tensor
