// Compiled kernels on disk. An entry holds the whole of what it was compiled from, so a hit is exact.
#pragma once

#include <filesystem>
#include <functional>

#include "cuda/nvrtc.h"

namespace onekernel::cuda {

using Notice = std::function<void(const std::string&)>;

struct CachedBinary {
  Binary binary;
  bool from_cache = false;
};

// Any number of threads and processes may share a folder.
CachedBinary compile_cached(const Compilation& compilation, const std::filesystem::path& folder,
                            const Notice& notice);

}  // namespace onekernel::cuda
