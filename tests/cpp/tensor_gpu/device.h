// The GPU that these tests run on: a real one if ONEKERNEL_REQUIRE_GPU is set, and else the emulator.
#pragma once

#include <gtest/gtest.h>

#include "support/random.h"
#include "support/tensor/oracle.h"
#include "tensor/compiler/compile.h"
#include "tensor/cuda/call.h"

namespace onekernel::testing {

tensor::GpuDevice& test_device();

struct Case {
  tensor::Graph graph;
  tensor::Plan plan;
  tensor::GpuSettings settings;
};

// For a few workers, since each takes the emulator as long as any other.
Case make_case(tensor::Graph graph, int workers, const tensor::Tuning& tuning = {},
               const tensor::GpuSettings& settings = {}, int shared_bytes = 227 << 10);

// Compiles their kernels together, which is quicker than one by one.
void compile_ahead(const std::vector<Case>& cases);

std::unique_ptr<tensor::GpuCall> make_call(const Case& of);

// A call's arguments and workspace on the device. All around the arguments is poison, as is the workspace.
class Placed {
 public:
  // Unless `aligned`, each argument ends where its memory does, and so may start anywhere.
  Placed(const Memory& memory, std::int64_t workspace_bytes, bool aligned = true);

  void write(const Memory& memory) const;
  // Once the stream is done. Throws if the poison has changed.
  [[nodiscard]] Memory read() const;
  void launch(tensor::GpuCall& call, void* stream = nullptr,
              tensor::device::TaskTimes* trace = nullptr) const;

 private:
  struct Argument {
    cuda::DeviceMemory memory;
    std::int64_t capacity;
    std::int64_t offset;
    std::int64_t bytes;
  };

  cuda::Context context_;
  std::shared_ptr<void> entered_;
  std::vector<Argument> arguments_;
  std::int64_t workspace_bytes_;
  cuda::DeviceMemory workspace_;
};

// In two launches with different inputs, which are aligned in the first and need not be in the second.
::testing::AssertionResult matches_oracle(const Case& of, std::uint64_t seed = 1);

// A row-major input or output.
Value dense_input(tensor::Graph& graph, tensor::Element element, const Dims& dims);
void dense_output(tensor::Graph& graph, Value x);

}  // namespace onekernel::testing
