// What the tests that run on a GPU share.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "cuda/cuda_backend.h"
#include "onekernel/error.h"
#include "support/harness.h"

namespace onekernel::testing {

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = std::filesystem::temp_directory_path() / "onekernel-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// Skips without a GPU, unless ONEKERNEL_REQUIRE_GPU is set.
class OnGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      target_ = cuda::find_gpu().target;
    } catch (const InputError& error) {
      if (std::getenv("ONEKERNEL_REQUIRE_GPU") != nullptr) FAIL() << error.what();
      GTEST_SKIP() << error.what();
    }
  }

  [[nodiscard]] const Target& target() const { return target_; }

  [[nodiscard]] MakeBackend on_gpu(const cuda::Options& options = {}) const {
    return [this, options](const std::shared_ptr<const Plan>& plan, const WeightSource& weights) {
      return cuda::make_backend(plan, cuda::build_kernel(*plan, cache_.path()), weights, options);
    };
  }

 private:
  Target target_;
  TemporaryFolder cache_;
};

}  // namespace onekernel::testing
