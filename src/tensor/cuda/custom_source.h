// Custom operators in the kernel: the users' source, the bodies that call it, and the tables of their tiles.
#pragma once

#include "tensor/cuda/body_source.h"

namespace onekernel::tensor {

// Each operator's source once, in a namespace of its own. The compiler's messages give the operator's name as
// the file. Throws InputError for source that could not work.
std::string write_operators(const Program& program);

// Its first number stands for the address of its table.
BodySource write_custom_body(const Program& program, const Body& body);

// In the form that tensor/device/custom.cuh reads.
std::vector<std::int64_t> write_tile_table(const CustomBody& body);

}  // namespace onekernel::tensor
