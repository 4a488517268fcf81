// Writes small tensor graphs by hand, and checks their plans against the oracle.
#pragma once

#include <gtest/gtest.h>

#include "support/tensor/oracle.h"
#include "tensor/compiler/compile.h"
#include "tensor/cpu/call.h"

namespace onekernel::tensor {

inline Target gpu() { return {"sm_90", 132}; }

struct Sketch : Graph {
  Value in(const Dims& dims, Element element = Element::float32) {
    return input({element, dims}, dense_strides(dims));
  }
  void out(Value x) { output(x, dense_strides((*this)[x].type.dims)); }
  Value linear(Value x, std::int64_t columns) {
    const Type type = (*this)[x].type;
    return matmul(x, permute(in({columns, type.dims.back()}, type.element), {1, 0}), type.element);
  }
  Value over_rows(Function reduction, Value x) {
    Dims dims = (*this)[x].type.dims;
    dims.back() = 1;
    return reshape(reduce(reduction, x, {-1}), dims);
  }
  Value softmax(Value x) {
    const Value powers =
        apply(Function::exp, {apply(Function::subtract, {x, over_rows(Function::maximum, x)})});
    return apply(Function::divide, {powers, over_rows(Function::add, powers)});
  }
};

inline ::testing::AssertionResult matches(const Graph& graph, const Target& target = gpu()) {
  testing::Memory memory = testing::random_memory(graph, 1);
  const testing::Memory want = testing::after_call(graph, memory);
  call_shuffled(compile(graph, target), memory.addresses(), 1);
  return testing::same_elements(graph, memory, want);
}

}  // namespace onekernel::tensor
