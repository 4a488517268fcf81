// The CUDA driver, loaded on first use, and owners for its handles. A failed call throws a DeviceError.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace onekernel::cuda {

// A visible GPU's primary context, which PyTorch shares. Throws an InputError if there is no such GPU.
class Context {
 public:
  explicit Context(int index = 0);

  // Makes the context current on this thread while it lives. Everything below must be made and used under
  // one, but can be destroyed anywhere.
  [[nodiscard]] std::shared_ptr<void> enter() const;
  [[nodiscard]] std::int64_t free_bytes() const;
  // Waits for all its streams.
  void synchronize() const;
  // Lets its kernels use the other's memory.
  void reach(const Context& other) const;

 private:
  std::shared_ptr<void> handle_;
};

// What can be asked without a context.
struct Properties {
  std::string name;
  int major = 0;
  int minor = 0;
  int multiprocessors = 0;
  int shared_bytes = 0;  // the most that a block can have
  bool cooperative = false;
  int driver_version = 0;  // 13000 for CUDA 13.0
};
Properties device_properties(int index = 0);
int device_count();
std::int64_t total_bytes(int index);
// As in Properties. It needs no GPU.
int driver_version();
// Whether one GPU can use the other's memory.
bool can_reach(int index, int other);

// While it lives, this thread may allocate and load although a stream is being captured.
[[nodiscard]] std::shared_ptr<void> allow_during_capture();

class DeviceMemory {
 public:
  DeviceMemory(const Context& context, std::int64_t bytes);
  // Another process's, as export_memory() has named it there.
  DeviceMemory(const Context& context, const std::string& handle);

  template <class T = char>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(memory_.get());
  }

 private:
  std::shared_ptr<void> memory_;
};

// For the start of a DeviceMemory.
std::string export_memory(void* memory);

// Host memory that a running kernel can reach, at the same address.
class MappedMemory {
 public:
  MappedMemory(const Context& context, std::int64_t bytes);

  template <class T>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(memory_.get());
  }

 private:
  std::shared_ptr<void> memory_;
};

class Function {
 public:
  Function(const Context& context, const std::string& cubin, const char* name, int shared_bytes = 0);

  // The same, to be launched with less.
  [[nodiscard]] Function with_shared_bytes(int bytes) const;

 private:
  friend class Stream;

  std::shared_ptr<void> module_;
  void* function_ = nullptr;
  int shared_bytes_;
};

// Work on it runs in order, beside other streams'.
class Stream {
 public:
  // If its kernels wait for those of other streams on its GPU, it must say so.
  explicit Stream(const Context& context, bool has_partners = false);
  // Someone else's CUstream.
  static Stream borrowed(void* handle);

  // `from` must stay as it is until the stream is idle.
  void upload(void* to, std::span<const std::byte> from) const;
  void download(std::span<std::byte> to, const void* from) const;
  void copy(void* to, const void* from, std::int64_t bytes) const;  // within the device
  void fill(void* to, std::uint8_t byte, std::int64_t bytes) const;
  void launch(const Function& function, std::int64_t blocks, int threads, void** arguments) const;
  // All blocks are resident at once, or it fails. With partners nothing checks that, since the driver may run
  // cooperative launches one at a time.
  void launch_cooperative(const Function& function, int blocks, int threads, void** arguments) const;

  // Whether work goes into a CUDA graph instead of running.
  [[nodiscard]] bool is_capturing() const;
  [[nodiscard]] bool idle() const;
  void synchronize() const;
  // On the GPU's clock.
  [[nodiscard]] double seconds_of(const std::function<void()>& enqueue) const;

 private:
  Stream() = default;

  std::shared_ptr<void> stream_;
  bool has_partners_ = false;
};

}  // namespace onekernel::cuda
