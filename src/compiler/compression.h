// How matrices that the graph leaves plain are kept, and the two passes for that.
#pragma once

#include <functional>
#include <vector>

#include "onekernel/model.h"
#include "plan/plan.h"

namespace onekernel {

struct Compression {
  WeightFormat format;
  // Whether a scaled format is for the matmuls that give the logits too.
  bool includes_head = false;
  // For each tensor that is lossless, the most patches that a span of it needs on any rank. Without it, or
  // without weights, they are taken to have the usual room.
  std::function<std::vector<int>(const Plan&, const WeightSource&)> survey;
  const WeightSource* weights = nullptr;
};

// Gives that format to the matrices of matmuls and experts. A scaled one spares those that choose experts,
// since they are small and a changed choice changes much.
Graph compress(const Graph& graph, const Compression& compression);

// Gives all lossless matrices the one room for patches that makes the plan smallest, so that layers still
// share their bodies. Those that it is too little for, or that would not shrink, become plain.
void fit_patches(Plan& plan, const Compression& compression);

}  // namespace onekernel
