// Chooses the device and the dtype, and plans the model for them. Nothing here allocates on a device.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compiler/tuning.h"
#include "cuda/cuda_backend.h"
#include "engine/limits.h"

namespace onekernel {

// Gives the model as it is computed when float32 is, or is not, to be had.
using ModelSource = std::function<Model(DType float32_becomes)>;

// These refer to their arguments.
ModelSource source_of(const std::filesystem::path& folder, const EngineOptions& options);
ModelSource source_of(const Model& model, const EngineOptions& options);

struct Placement {
  Model model;
  Limits limits;
  std::shared_ptr<const Plan> plan;
  Tuning tuning;
  std::string device_name;
  std::vector<std::string> notices;  // choices that were made for the user
  std::vector<Draft> drafts;
  cuda::Ranks ranks;
};

// For a given target, of which each rank has one. They share a CPU's workers. Unless it `reads_weights`,
// lossless matrices are taken to compress as usual, and the plan is only for showing.
Placement place_on(Target target, Model model, const EngineOptions& options, const Tuning& tuning = {},
                   bool reads_weights = true);

// The device's name, where this machine's CPU is the target.
std::string cpu_name(const Target& target);

// For the device that the options ask for, with its stored tuning unless `tuning` has choices. With a group,
// this process runs one rank.
Placement place(const ModelSource& source, const EngineOptions& options, const Tuning& tuning = {},
                const std::function<cuda::Gpu()>& find_gpu = cuda::find_gpu,
                std::shared_ptr<cuda::RankGroup> group = nullptr);

// Compiles a GPU's plan with the options' cache and callbacks.
cuda::Kernel kernel_for(const Plan& plan, const EngineOptions& options);

}  // namespace onekernel
