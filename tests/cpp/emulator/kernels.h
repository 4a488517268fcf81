// Kernels for the GPU that tests run on: a real one if ONEKERNEL_REQUIRE_GPU is set, and else the emulator.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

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

}  // namespace onekernel::testing
