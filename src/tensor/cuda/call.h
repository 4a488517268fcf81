// Runs a tensor plan on a GPU, as one launch.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <span>

#include "cuda/driver.h"
#include "tensor/cuda/kernel.h"

namespace onekernel::tensor {

// What the calls on one GPU share. It must outlive them, and any CUDA graph that has captured one.
class GpuDevice {
 public:
  // Gives the cubin of a kernel's source.
  using Compile = std::function<std::string(const std::string&)>;

  // Throws an InputError that says why, if that GPU cannot run a plan.
  explicit GpuDevice(int index);

  [[nodiscard]] const Target& target() const { return target_; }

 private:
  friend class GpuCall;

  struct Memory {
    cuda::DeviceMemory tables;
    cuda::MappedMemory mailbox;
    std::int64_t bytes;
  };

  // Each source is loaded once, and stays.
  cuda::Function load(const std::string& source, const Compile& compile);
  // Freeing waits for the GPU, which would break a stream capture, and a call can be dropped at any moment.
  // So its memory waits here for a launch outside of a capture, or for ever if a graph may still replay it.
  void retire(Memory memory, bool captured);
  void free_retired();

  Target target_;
  cuda::Context context_;
  std::mutex mutex_;
  std::map<std::string, cuda::Function> functions_;
  std::vector<Memory> retired_;
  std::vector<Memory> captured_;
};

class GpuCall {
 public:
  // It may be made while a stream is being captured. The plan must be for no more than the device has.
  GpuCall(GpuDevice& device, Plan plan, const GpuSettings& settings, const GpuDevice::Compile& compile);
  GpuCall(const GpuCall&) = delete;
  GpuCall& operator=(const GpuCall&) = delete;
  ~GpuCall();

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] std::int64_t workspace_bytes() const { return plan_.workspace_bytes + counter_bytes_; }

  // Puts the call on a stream, which may be capturing, and does not wait for it. The workspace may hold
  // anything, and launches that can overlap must each have their own. `trace` is null, or has room for every
  // task. Any thread may call it. It first does what check() does.
  void launch(std::span<void* const> arguments, void* workspace, void* stream,
              device::TaskTimes* trace = nullptr);

  // Throws for a launch that has failed since the last check: an InputError if an index was out of range, and
  // a DeviceError if a task gave up waiting. It does not wait for launches that are under way.
  void check() const;

 private:
  device::Counter* counters_for(void* workspace, const cuda::Stream& stream);

  GpuDevice& device_;
  Plan plan_;
  std::optional<cuda::Function> function_;
  std::optional<GpuDevice::Memory> memory_;
  device::Launch launch_{};
  std::int64_t counter_bytes_ = 0;  // of one set
  std::size_t counter_sets_ = 0;

  std::mutex mutex_;
  std::vector<void*> workspaces_;  // that have a set of counters each
  std::vector<void*> bases_;       // the workspace and the arguments, which the driver copies in the launch
  bool launched_ = false;
  bool captured_ = false;
};

}  // namespace onekernel::tensor
