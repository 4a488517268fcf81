#include <fstream>

#include "cpu/cpu_backend.h"

namespace onekernel::cpu {
namespace {

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (!line.starts_with("model name")) continue;
    const std::size_t begin = line.find_first_not_of(": \t", line.find(':'));
    if (begin != std::string::npos) return line.substr(begin, line.find_last_not_of(' ') + 1 - begin);
  }
  return "CPU";
}

}  // namespace

std::string describe_processor() {
  switch (best_instructions()) {
    case Instructions::avx512:
      return processor_name() + ", AVX-512";
    case Instructions::avx2:
      return processor_name() + ", AVX2";
    case Instructions::portable:
      break;
  }
  return processor_name() + ", portable vectors";
}

}  // namespace onekernel::cpu
