// The stage of a custom operator: where its operands lie, and which spans of them a task touches.
#pragma once

#include "plan/task_graph.h"
#include "tensor/compiler/stage_writer.h"

namespace onekernel::tensor {

// An input that is stored, or is a view of what is, is read where it lies. Any other gets a stage first.
StageWriter::Finished write_custom_stage(const Storage& storage, const Node& node, const Place& output);

// With operand numbers in place of tensors. A task's rows are its tiles.
void add_custom_regions(const CustomBody& body, Task& task);

}  // namespace onekernel::tensor
