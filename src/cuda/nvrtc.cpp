#include "cuda/nvrtc.h"

#include <memory>
#include <string_view>

#include "base/check.h"
#include "base/util.h"
#include "cuda/architectures.h"
#include "cuda/library.h"

namespace onekernel::cuda {
namespace {

struct OpaqueProgram;
using Texts = const char* const*;

// The calls that we use, as nvrtc.h declares them. Building onekernel needs no CUDA headers.
struct Nvrtc {
  Library library{{"libnvrtc.so.13", "/usr/local/cuda/lib64/libnvrtc.so.13"},
                  "NVRTC 13 is not installed: pip install nvidia-cuda-nvrtc, or a CUDA toolkit"};

  Call<int*, int*> version = library.find("nvrtcVersion");
  Call<OpaqueProgram**, const char*, const char*, int, Texts, Texts> create =
      library.find("nvrtcCreateProgram");
  Call<OpaqueProgram**> destroy = library.find("nvrtcDestroyProgram");
  Call<OpaqueProgram*, int, Texts> compile = library.find("nvrtcCompileProgram");
  Call<OpaqueProgram*, size_t*> log_size = library.find("nvrtcGetProgramLogSize");
  Call<OpaqueProgram*, char*> log = library.find("nvrtcGetProgramLog");
  Call<OpaqueProgram*, size_t*> cubin_size = library.find("nvrtcGetCUBINSize");
  Call<OpaqueProgram*, char*> cubin = library.find("nvrtcGetCUBIN");
};

const Nvrtc& nvrtc() {
  static const Nvrtc loaded;
  return loaded;
}

void check_nvrtc(int status, std::string_view what) {
  if (status != 0) fail<DeviceError>("NVRTC could not {} (error {})", what, status);
}

template <class Size, class Read>
std::string read_result(OpaqueProgram* program, Size size_of_result, Read read) {
  std::size_t size = 0;
  check_nvrtc(size_of_result(program, &size), "give its result");
  std::string result(size, '\0');
  check_nvrtc(read(program, result.data()), "give its result");
  return result;
}

// The sum of the numbers that stand before `label` in the assembler's report, which has each function's.
int total_before(const std::string& log, std::string_view label) {
  std::size_t end = log.find(label);
  if (end == std::string::npos) fail<DeviceError>("NVRTC's report does not mention \"{}\"", label);
  int total = 0;
  for (; end != std::string::npos; end = log.find(label, end + 1))
    total += std::stoi(log.substr(log.find_last_not_of("0123456789", end - 1) + 1));
  return total;
}

std::string first_error(const std::string& log) {
  const std::size_t at = log.find("error");
  const std::size_t begin = at == std::string::npos ? 0 : log.rfind('\n', at) + 1;
  return log.substr(begin, log.find_first_of(std::string_view("\n\0", 2), begin) - begin);
}

}  // namespace

Compilation compilation_for(std::string source, const std::string& architecture) {
  return {std::move(source),
          device_headers(),
          {"--gpu-architecture=" + nvrtc_name(architecture), "--std=c++17",
           // For the lambdas in templates.
           "--device-as-default-execution-space",
           // Else the compiler may fuse differently at each width, and a token's bits would depend on it.
           "--fmad=false",
           // A hit in NVRTC's own cache would come without the report.
           "--no-cache", "--ptxas-options=-v"}};
}

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  check_nvrtc(nvrtc().version(&major, &minor), "tell its version");
  return fmt::format("{}.{}", major, minor);
}

Binary compile_cubin(const Compilation& compilation) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : compilation.headers) {
    names.push_back(header.name.c_str());
    texts.push_back(header.text.c_str());
  }
  std::vector<const char*> flags;
  flags.reserve(compilation.flags.size());
  for (const std::string& flag : compilation.flags) flags.push_back(flag.c_str());

  OpaqueProgram* program = nullptr;
  check_nvrtc(nvrtc().create(&program, compilation.source.c_str(), "kernel.cu", count_of(names), texts.data(),
                             names.data()),
              "start");
  const std::unique_ptr<OpaqueProgram*, decltype(Nvrtc::destroy)> owner(&program, nvrtc().destroy);
  const int status = nvrtc().compile(program, count_of(flags), flags.data());
  const std::string log = read_result(program, nvrtc().log_size, nvrtc().log);
  if (status != 0) fail<DeviceError>("NVRTC could not compile the kernel: {}", first_error(log));
  return {.cubin = read_result(program, nvrtc().cubin_size, nvrtc().cubin),
          .registers = total_before(log, " registers"),
          .spill_bytes = total_before(log, " bytes stack frame") + total_before(log, " bytes spill stores") +
                         total_before(log, " bytes spill loads")};
}

}  // namespace onekernel::cuda
