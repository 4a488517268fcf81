#include "emulator/kernels.h"

#include <dlfcn.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <map>

#include "base/check.h"
#include "base/util.h"
#include "cuda/gpu.h"
#include "cuda/nvrtc.h"
#include "cuda/source.h"
#include "tensor/cuda/kernel.h"

namespace onekernel::testing {
namespace {

// What the driver loads, for each source.
std::map<std::string, std::string>& images() {
  static std::map<std::string, std::string> known;
  return known;
}

void* open_library(const std::string& path, int scope) {
  void* library = dlopen(path.c_str(), RTLD_NOW | scope);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return library;
}

std::string wide_stand_in(const std::string& real) {
  const std::size_t begin = real.find("__device__ inline unsigned long long describe_lines");
  return fmt::format(
      "#pragma once\n#include \"emulator/wide_ptx.h\"\nnamespace onekernel::device::wide {{\n{}}}}}\n",
      real.substr(begin, real.find("\n}\n", begin) - begin));
}

// The very headers that NVRTC gets, but for those with PTX.
void write_headers(const std::filesystem::path& folder) {
  for (cuda::Header& header : cuda::device_headers()) {
    if (header.name == "device/ptx.cuh") header.text = "#include \"emulator/step_ptx.h\"\n";
    if (header.name == "device/wide/ptx.cuh") header.text = wide_stand_in(header.text);
    if (header.name == "tensor/device/ptx.cuh") header.text = "#include \"emulator/tensor_ptx.h\"\n";
    std::filesystem::create_directories((folder / header.name).parent_path());
    std::ofstream(folder / header.name) << header.text;
  }
}

// The source with names of its own, so that it can share a file with others.
std::string set_apart(KernelKind kind, std::string source, int index) {
  const std::string name = kind == KernelKind::step ? cuda::kKernelName : tensor::kKernelName;
  std::string space = fmt::format("graph{}", index);
  if (kind == KernelKind::step) {
    const std::size_t begin = source.find("onekernel::device");
    source.insert(source.find(' ', begin), "::" + space);
    space = source.substr(begin, source.find(' ', begin) - begin);
  } else {
    source = fmt::format("#include \"tensor/device/worker.cuh\"\nnamespace {} {{\n{}}}\n", space, source);
  }
  return fmt::format("#define {0} {0}{1}\n{2}EXPORT_KERNEL(kernel{1}, {3}::{0})\n#undef {0}\n", name, index,
                     source, space);
}

void compile_for_host(KernelKind kind, const std::vector<std::string>& sources) {
  const TemporaryFolder folder;
  write_headers(folder.path());
  std::ofstream file(folder.path() / "kernels.cpp");
  for (int i = 0; i < count_of(sources); ++i) file << set_apart(kind, sources[i], i);
  file.close();
  // Such as -g, or -fsanitize=alignment,bounds,shift -fsanitize-undefined-trap-on-error.
  const char* more_flags = std::getenv("ONEKERNEL_EMULATOR_FLAGS");
  const std::string command = fmt::format(
      "cd '{}' && '{}' -std=c++17 -O0 -w -shared -fPIC -fvisibility=hidden -ffp-contract=off "
      "-fno-strict-aliasing -fno-exceptions {} -I. -I'{}' kernels.cpp -o kernels.so",
      folder.path().string(), HOST_COMPILER, more_flags == nullptr ? "" : more_flags, TESTS_FOLDER);
  // NOLINTNEXTLINE(bugprone-command-processor)
  if (std::system(command.c_str()) != 0) throw std::runtime_error("the kernels do not compile for the host");
  void* library = open_library(folder.path() / "kernels.so", RTLD_LOCAL);
  for (int i = 0; i < count_of(sources); ++i)
    images()[sources[i]] =
        std::to_string(reinterpret_cast<std::uintptr_t>(dlsym(library, fmt::format("kernel{}", i).c_str())));
}

}  // namespace

bool is_emulated() { return std::getenv("ONEKERNEL_REQUIRE_GPU") == nullptr; }

void load_test_driver() {
  // Once the emulator is loaded, it is what the name libcuda.so.1 finds.
  [[maybe_unused]] static void* driver = is_emulated() ? open_library(EMULATED_DRIVER, RTLD_GLOBAL) : nullptr;
}

void compile_kernels(KernelKind kind, std::vector<std::string> sources) {
  load_test_driver();
  std::ranges::sort(sources);
  sources.erase(std::unique(sources.begin(), sources.end()), sources.end());
  std::erase_if(sources, [](const std::string& source) { return images().contains(source); });
  if (sources.empty()) return;
  if (is_emulated()) {
    // Only those with the same macros can share a file.
    std::map<bool, std::vector<std::string>> alike;
    for (const std::string& source : sources)
      alike[source.find("NO_FEEDERS") == std::string::npos].push_back(source);
    for (const auto& [has_feeders, own] : alike) compile_for_host(kind, own);
    return;
  }
  std::map<std::string, std::future<cuda::Binary>> binaries;
  for (const std::string& source : sources)
    binaries[source] = std::async(std::launch::async, cuda::compile_cubin,
                                  cuda::compilation_for(source, cuda::find_gpu().target.runs_on()));
  for (auto& [source, binary] : binaries) images()[source] = binary.get().cubin;
}

std::string kernel_image(KernelKind kind, const std::string& source) {
  compile_kernels(kind, {source});
  return images().at(source);
}

Target test_target(int most_workers, int ranks) {
  load_test_driver();
  Target target = cuda::find_gpu().target;
  target.workers = std::min(most_workers, target.workers / ranks);
  target.ranks = ranks;
  return target;
}

std::vector<std::string> loop_sources(const Plan& plan) {
  std::vector sources{cuda::generate_source(plan)};
  if (plan.batch.exists()) sources.push_back(cuda::generate_source(plan, kBatchWidth));
  return sources;
}

cuda::Kernel loop_kernels(const Plan& plan) {
  const std::vector<std::string> sources = loop_sources(plan);
  cuda::Kernel kernel{.cubin = kernel_image(KernelKind::step, sources[0])};
  if (sources.size() > 1)
    kernel.batch_cubin = [source = sources[1]] { return kernel_image(KernelKind::step, source); };
  return kernel;
}

}  // namespace onekernel::testing
