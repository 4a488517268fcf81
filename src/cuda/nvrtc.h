// Compiles CUDA source to a cubin. It needs no GPU.
#pragma once

#include <string>
#include <vector>

namespace onekernel::cuda {

struct Header {
  std::string name;
  std::string text;
};

// The device code that generated source includes. The build embeds it.
std::vector<Header> device_headers();

// Everything that a cubin depends on, beside the compiler.
struct Compilation {
  std::string source;
  std::vector<Header> headers;
  std::vector<std::string> flags;
};

Compilation compilation_for(std::string source, const std::string& architecture);

// Of the first kernel in the source.
struct Binary {
  std::string cubin;
  int registers = 0;
  int spill_bytes = 0;
};

// Such as "13.0". Throws an InputError if NVRTC is not installed.
std::string nvrtc_version();

Binary compile_cubin(const Compilation& compilation);

}  // namespace onekernel::cuda
