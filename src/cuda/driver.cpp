#include "cuda/driver.h"

#include <array>

#include "base/check.h"
#include "cuda/library.h"

namespace onekernel::cuda {
namespace {

// The constants and calls that we use, as cuda.h declares them. Building onekernel needs no CUDA headers.
constexpr int kOutOfMemory = 2;
constexpr int kNotReady = 600;
constexpr int kPeerAccessAlreadyEnabled = 704;
constexpr int kMultiprocessorCount = 16;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;
constexpr int kCooperativeLaunch = 95;
constexpr int kMaxSharedMemoryOptIn = 97;
constexpr int kMaxDynamicSharedBytes = 8;
constexpr unsigned kHostAllocDeviceMap = 2;
constexpr unsigned kStreamNonBlocking = 1;
constexpr int kCaptureModeRelaxed = 2;
constexpr unsigned kIpcEnablesPeerAccess = 1;

using Handle = void*;
using IpcHandle = std::array<char, 64>;
using std::size_t;

struct Driver {
  Library library{{"libcuda.so.1"}, "there is no NVIDIA driver"};

  Call<unsigned> init = library.find("cuInit");
  Call<int, const char**> error_string = library.find("cuGetErrorString");
  Call<int*> version = library.find("cuDriverGetVersion");
  Call<int*, int> device_get = library.find("cuDeviceGet");
  Call<int*> device_count = library.find("cuDeviceGetCount");
  Call<int*, int, int> can_access_peer = library.find("cuDeviceCanAccessPeer");
  Call<Handle, unsigned> enable_peer_access = library.find("cuCtxEnablePeerAccess");
  Call<IpcHandle*, void*> ipc_export = library.find("cuIpcGetMemHandle");
  Call<void**, IpcHandle, unsigned> ipc_open = library.find("cuIpcOpenMemHandle_v2");
  Call<void*> ipc_close = library.find("cuIpcCloseMemHandle");
  Call<char*, int, int> device_name = library.find("cuDeviceGetName");
  Call<int*, int, int> device_attribute = library.find("cuDeviceGetAttribute");
  Call<Handle*, int> context_retain = library.find("cuDevicePrimaryCtxRetain");
  Call<int> context_release = library.find("cuDevicePrimaryCtxRelease_v2");
  Call<Handle> context_push = library.find("cuCtxPushCurrent_v2");
  Call<Handle*> context_pop = library.find("cuCtxPopCurrent_v2");
  Call<> context_synchronize = library.find("cuCtxSynchronize");
  Call<size_t*, int> total_memory = library.find("cuDeviceTotalMem_v2");
  Call<size_t*, size_t*> memory_info = library.find("cuMemGetInfo_v2");
  Call<void**, size_t> allocate = library.find("cuMemAlloc_v2");
  Call<void*> free = library.find("cuMemFree_v2");
  Call<void**, size_t, unsigned> allocate_host = library.find("cuMemHostAlloc");
  Call<void*> free_host = library.find("cuMemFreeHost");
  Call<void*, const void*, size_t, Handle> upload = library.find("cuMemcpyHtoDAsync_v2");
  Call<void*, const void*, size_t, Handle> download = library.find("cuMemcpyDtoHAsync_v2");
  Call<void*, const void*, size_t, Handle> copy = library.find("cuMemcpyDtoDAsync_v2");
  Call<void*, unsigned char, size_t, Handle> fill = library.find("cuMemsetD8Async");
  Call<Handle*, const void*> module_load = library.find("cuModuleLoadData");
  Call<Handle> module_unload = library.find("cuModuleUnload");
  Call<Handle*, Handle, const char*> module_function = library.find("cuModuleGetFunction");
  Call<Handle, int, int> function_set = library.find("cuFuncSetAttribute");
  Call<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, void**>
      launch = library.find("cuLaunchKernel");
  Call<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**>
      launch_cooperative = library.find("cuLaunchCooperativeKernel");
  Call<Handle*, unsigned> stream_create = library.find("cuStreamCreate");
  Call<Handle> stream_destroy = library.find("cuStreamDestroy_v2");
  Call<Handle> stream_query = library.find("cuStreamQuery");
  Call<Handle> stream_synchronize = library.find("cuStreamSynchronize");
  Call<Handle, int*> stream_is_capturing = library.find("cuStreamIsCapturing");
  Call<int*> exchange_capture_mode = library.find("cuThreadExchangeStreamCaptureMode");
  Call<Handle*, unsigned> event_create = library.find("cuEventCreate");
  Call<Handle> event_destroy = library.find("cuEventDestroy_v2");
  Call<Handle, Handle> event_record = library.find("cuEventRecord");
  Call<float*, Handle, Handle> event_elapsed = library.find("cuEventElapsedTime");
};

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

std::string describe(int status) {
  const char* text = nullptr;
  return driver().error_string(status, &text) == 0 ? text : fmt::format("error {}", status);
}

void check(int status, std::string_view what) {
  if (status == kOutOfMemory) fail<InputError>("too little GPU memory to {}", what);
  if (status != 0) fail<DeviceError>("CUDA could not {}: {}", what, describe(status));
}

int device_at(int index) {
  int device = 0;
  int status = driver().init(0);
  if (status == 0) status = driver().device_get(&device, index);
  if (status != 0) fail<InputError>("the NVIDIA driver finds no usable GPU ({})", describe(status));
  return device;
}

// Destroys `handle` within its context, which it keeps alive until then.
std::shared_ptr<void> own(const Context& context, Handle handle, Call<Handle> destroy) {
  return {handle, [context, destroy](Handle doomed) {
            try {
              const auto entered = context.enter();
              destroy(doomed);
            } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the driver has shut down, and freed it
            }
          }};
}

}  // namespace

Properties device_properties(int index) {
  const int device = device_at(index);
  const auto attribute = [&](int which) {
    int value = 0;
    check(driver().device_attribute(&value, which, device), "describe the GPU");
    return value;
  };
  std::array<char, 256> name{};
  check(driver().device_name(name.data(), name.size() - 1, device), "name the GPU");
  return {name.data(),
          attribute(kCapabilityMajor),
          attribute(kCapabilityMinor),
          attribute(kMultiprocessorCount),
          attribute(kMaxSharedMemoryOptIn),
          attribute(kCooperativeLaunch) != 0,
          driver_version()};
}

int driver_version() {
  int version = 0;
  check(driver().version(&version), "tell its version");
  return version;
}

std::int64_t total_bytes(int index) {
  size_t total = 0;
  check(driver().total_memory(&total, device_at(index)), "tell the GPU's memory");
  return static_cast<std::int64_t>(total);
}

int device_count() {
  device_at(0);
  int count = 0;
  check(driver().device_count(&count), "count the GPUs");
  return count;
}

bool can_reach(int index, int other) {
  int can = 0;
  check(driver().can_access_peer(&can, device_at(index), device_at(other)), "ask about peer access");
  return can != 0;
}

std::shared_ptr<void> allow_during_capture() {
  int mode = kCaptureModeRelaxed;
  check(driver().exchange_capture_mode(&mode), "work beside a stream capture");
  return {nullptr, [mode](Handle) mutable { driver().exchange_capture_mode(&mode); }};
}

Context::Context(int index) {
  const int device = device_at(index);
  Handle context = nullptr;
  check(driver().context_retain(&context, device), "open the GPU");
  handle_ = {context, [device](Handle) { driver().context_release(device); }};
}

std::shared_ptr<void> Context::enter() const {
  check(driver().context_push(handle_.get()), "use the GPU");
  return {handle_.get(), [](Handle popped) { driver().context_pop(&popped); }};
}

std::int64_t Context::free_bytes() const {
  const auto entered = enter();
  size_t free = 0;
  size_t total = 0;
  check(driver().memory_info(&free, &total), "tell the free memory");
  return static_cast<std::int64_t>(free);
}

void Context::synchronize() const {
  const auto entered = enter();
  check(driver().context_synchronize(), "finish its work");
}

void Context::reach(const Context& other) const {
  if (other.handle_ == handle_) return;
  const auto entered = enter();
  if (const int status = driver().enable_peer_access(other.handle_.get(), 0);
      status != kPeerAccessAlreadyEnabled)
    check(status, "open another GPU's memory");
}

std::string export_memory(void* memory) {
  IpcHandle handle{};
  check(driver().ipc_export(&handle, memory), "share memory with another process");
  return {handle.data(), handle.size()};
}

DeviceMemory::DeviceMemory(const Context& context, const std::string& handle) {
  IpcHandle bytes{};
  handle.copy(bytes.data(), bytes.size());
  void* memory = nullptr;
  check(driver().ipc_open(&memory, bytes, kIpcEnablesPeerAccess), "open another process's memory");
  memory_ = own(context, memory, driver().ipc_close);
}

DeviceMemory::DeviceMemory(const Context& context, std::int64_t bytes) {
  void* memory = nullptr;
  check(driver().allocate(&memory, std::max<std::int64_t>(bytes, 1)),
        fmt::format("allocate {} bytes", bytes));
  memory_ = own(context, memory, driver().free);
}

MappedMemory::MappedMemory(const Context& context, std::int64_t bytes) {
  void* memory = nullptr;
  check(driver().allocate_host(&memory, bytes, kHostAllocDeviceMap), "map host memory");
  memory_ = own(context, memory, driver().free_host);
}

Function::Function(const Context& context, const std::string& cubin, const char* name, int shared_bytes)
    : shared_bytes_(shared_bytes) {
  Handle module = nullptr;
  check(driver().module_load(&module, cubin.data()), "load the kernel");
  module_ = own(context, module, driver().module_unload);
  check(driver().module_function(&function_, module, name), "find the kernel");
  check(driver().function_set(function_, kMaxDynamicSharedBytes, shared_bytes),
        "give the kernel its shared memory");
}

Function Function::with_shared_bytes(int bytes) const {
  Function copy = *this;
  copy.shared_bytes_ = bytes;
  return copy;
}

Stream Stream::borrowed(void* handle) {
  Stream stream;
  stream.stream_ = {std::shared_ptr<void>(), handle};
  return stream;
}

Stream::Stream(const Context& context, bool has_partners) : has_partners_(has_partners) {
  Handle stream = nullptr;
  check(driver().stream_create(&stream, kStreamNonBlocking), "create a stream");
  stream_ = own(context, stream, driver().stream_destroy);
}

void Stream::upload(void* to, std::span<const std::byte> from) const {
  if (!from.empty()) check(driver().upload(to, from.data(), from.size(), stream_.get()), "copy to the GPU");
}

void Stream::download(std::span<std::byte> to, const void* from) const {
  if (!to.empty()) check(driver().download(to.data(), from, to.size(), stream_.get()), "copy from the GPU");
  synchronize();
}

void Stream::copy(void* to, const void* from, std::int64_t bytes) const {
  check(driver().copy(to, from, bytes, stream_.get()), "copy within the GPU");
}

void Stream::fill(void* to, std::uint8_t byte, std::int64_t bytes) const {
  if (bytes > 0) check(driver().fill(to, byte, bytes, stream_.get()), "reset memory");
}

void Stream::launch(const Function& function, std::int64_t blocks, int threads, void** arguments) const {
  check(driver().launch(function.function_, static_cast<unsigned>(blocks), 1, 1, threads, 1, 1,
                        function.shared_bytes_, stream_.get(), arguments, nullptr),
        "launch a kernel");
}

void Stream::launch_cooperative(const Function& function, int blocks, int threads, void** arguments) const {
  if (has_partners_) return launch(function, blocks, threads, arguments);
  check(driver().launch_cooperative(function.function_, blocks, 1, 1, threads, 1, 1, function.shared_bytes_,
                                    stream_.get(), arguments),
        "launch the kernel on all its SMs at once");
}

bool Stream::is_capturing() const {
  int status = 0;
  check(driver().stream_is_capturing(stream_.get(), &status), "describe the stream");
  return status != 0;
}

bool Stream::idle() const {
  const int status = driver().stream_query(stream_.get());
  if (status != kNotReady) check(status, "run the kernel");
  return status == 0;
}

void Stream::synchronize() const { check(driver().stream_synchronize(stream_.get()), "finish its work"); }

double Stream::seconds_of(const std::function<void()>& enqueue) const {
  const auto make_event = [] {
    Handle event = nullptr;
    check(driver().event_create(&event, 0), "create an event");
    return std::shared_ptr<void>(event, driver().event_destroy);
  };
  const std::shared_ptr<void> begin = make_event();
  const std::shared_ptr<void> end = make_event();
  check(driver().event_record(begin.get(), stream_.get()), "record an event");
  enqueue();
  check(driver().event_record(end.get(), stream_.get()), "record an event");
  synchronize();
  float milliseconds = 0;
  check(driver().event_elapsed(&milliseconds, begin.get(), end.get()), "time its work");
  return milliseconds * 1e-3;
}

}  // namespace onekernel::cuda
