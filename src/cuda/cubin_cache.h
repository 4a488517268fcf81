// Compiled kernels on disk. An entry holds all the text that it was compiled from, so no hash is trusted.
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
