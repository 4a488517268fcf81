// Kernels for the GPU that tests run on: a real one if ONEKERNEL_REQUIRE_GPU is set, and else the emulator.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cuda/cuda_backend.h"

namespace onekernel::testing {

bool is_emulated();

// Before the first use of the driver.
void load_test_driver();

// A wide kernel counts as a step kernel.
enum class KernelKind : std::uint8_t { step, tensor };

// Compiles together those that are new, which is quicker than one by one.
void compile_kernels(KernelKind kind, std::vector<std::string> sources);

// What the driver takes in place of a cubin.
std::string kernel_image(KernelKind kind, const std::string& source);

// That of the GPU that tests run on, which ONEKERNEL_TARGET can change. Its ranks share at most all its SMs.
Target test_target(int most_workers, int ranks = 1);

// The step kernel, and the batch kernel if the plan has one.
std::vector<std::string> loop_sources(const Plan& plan);
cuda::Kernel loop_kernels(const Plan& plan);

}  // namespace onekernel::testing
