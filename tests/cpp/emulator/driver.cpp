// A libcuda.so.1 with four emulated H100s, of which the last has no peer access. Kernels run a little
// whenever a stream is queried, and each to its end before any other work on its stream, so the host can talk
// to it meanwhile.
//
// A module's image is the address of an emulator::Kernel, in decimal. It refuses what the real driver does:
// work without a context, too much shared memory, and unsafe calls during a capture.
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "emulator/machine.h"

namespace {

// As cuda.h numbers them.
constexpr int kInvalidValue = 1;
constexpr int kInvalidDevice = 101;
constexpr int kInvalidContext = 201;
constexpr int kNotReady = 600;
constexpr int kTooLarge = 720;
constexpr int kNotSupported = 801;
constexpr int kUnsafeInCapture = 900;
constexpr int kRelaxed = 2;

constexpr int kDevices = 4;
constexpr int kMultiprocessors = 132;
constexpr int kMostSharedBytes = 227 << 10;
constexpr std::size_t kMemoryBytes = std::size_t{1} << 30;

using Graph = std::vector<std::function<void()>>;

struct Function {
  const emulator::Kernel* kernel;
  int most_shared_bytes = 48 << 10;
};

struct {
  int contexts = 0;  // that are pushed
  int capture_mode = 0;
  void* captured_stream = nullptr;
  Graph* capture = nullptr;
  std::array<char, kDevices> handles{};
} driver;

int check_context() { return driver.contexts > 0 ? 0 : kInvalidContext; }
int check_safe() {
  return driver.capture != nullptr && driver.capture_mode != kRelaxed ? kUnsafeInCapture : check_context();
}
bool is_captured(void* stream) { return driver.capture != nullptr && stream == driver.captured_stream; }

int enqueue(void* stream, const std::function<void()>& work) {
  if (const int status = check_context()) return status;
  if (is_captured(stream)) {
    driver.capture->push_back(work);
  } else {
    emulator::run_to_end(stream);
    work();
  }
  return 0;
}

template <class T, class Value>
int give(T* to, Value value) {
  *to = value;
  return 0;
}

}  // namespace

extern "C" {

int cuInit(unsigned /*flags*/) { return 0; }
int cuGetErrorString(int /*status*/, const char** /*text*/) { return kInvalidValue; }
int cuDriverGetVersion(int* version) { return give(version, 13000); }
int cuDeviceGet(int* device, int index) {
  return index >= 0 && index < kDevices ? give(device, index) : kInvalidDevice;
}
int cuDeviceGetCount(int* count) { return give(count, kDevices); }
int cuDeviceCanAccessPeer(int* can, int device, int other) {
  return give(can, std::max(device, other) < kDevices - 1);
}
int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::snprintf(name, size, "the emulated GPU");
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  for (const auto& [known, answer] :
       {std::pair{16, kMultiprocessors}, {75, 9}, {76, 0}, {95, 1}, {97, kMostSharedBytes}})
    if (attribute == known) return give(value, answer);
  return kInvalidValue;
}

int cuDevicePrimaryCtxRetain(void** context, int device) { return give(context, &driver.handles.at(device)); }
int cuCtxEnablePeerAccess(const void* other, unsigned /*flags*/) {
  return other == &driver.handles.back() ? kNotSupported : check_context();
}
int cuDevicePrimaryCtxRelease_v2(int /*device*/) { return 0; }
int cuCtxPushCurrent_v2(void* /*context*/) { return give(&driver.contexts, driver.contexts + 1); }
int cuCtxPopCurrent_v2(void** /*context*/) { return give(&driver.contexts, driver.contexts - 1); }
int cuCtxSynchronize() {
  emulator::run_all_to_end();
  return driver.capture != nullptr ? kUnsafeInCapture : check_context();
}

int cuDeviceTotalMem_v2(std::size_t* total, int /*device*/) { return give(total, kMemoryBytes); }
int cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  *free = *total = kMemoryBytes;
  return check_context();
}
int cuMemAlloc_v2(char** memory, std::size_t bytes) {
  if (const int status = check_safe()) return status;
  return give(memory, emulator::allocate((bytes + 255) / 256 * 256));
}
int cuMemFree_v2(char* memory) {
  if (driver.capture != nullptr) emulator::fault("memory is freed during a capture");
  emulator::run_all_to_end();
  emulator::release(memory);
  return 0;
}
int cuMemHostAlloc(char** memory, std::size_t bytes, unsigned /*flags*/) {
  return cuMemAlloc_v2(memory, bytes);
}
int cuMemFreeHost(char* memory) { return cuMemFree_v2(memory); }
int cuMemcpyHtoDAsync_v2(void* to, const void* from, std::size_t bytes, void* stream) {
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}
int cuMemcpyDtoDAsync_v2(void* to, const void* from, std::size_t bytes, void* stream) {
  return cuMemcpyHtoDAsync_v2(to, from, bytes, stream);
}
int cuMemcpyDtoHAsync_v2(void* to, const void* from, std::size_t bytes, void* stream) {
  return cuMemcpyHtoDAsync_v2(to, from, bytes, stream);
}
int cuMemsetD8Async(void* to, unsigned char byte, std::size_t bytes, void* stream) {
  return enqueue(stream, [=] { std::memset(to, byte, bytes); });
}

int cuModuleLoadData(Function** module, const char* image) {
  if (const int status = check_safe()) return status;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return give(module, new Function{reinterpret_cast<const emulator::Kernel*>(std::stoull(image))});
}
int cuModuleUnload(Function* module) {
  delete module;
  return 0;
}
int cuModuleGetFunction(Function** function, Function* module, const char* /*name*/) {
  return give(function, module);
}
int cuFuncSetAttribute(Function* function, int attribute, int value) {
  return attribute == 8 && value <= kMostSharedBytes ? give(&function->most_shared_bytes, value)
                                                     : kInvalidValue;
}

int cuLaunchCooperativeKernel(Function* function, int blocks, unsigned /*y*/, unsigned /*z*/, int threads,
                              unsigned /*y*/, unsigned /*z*/, int shared_bytes, void* stream,
                              void** parameters) {
  if (blocks < 1 || shared_bytes > function->most_shared_bytes) return kInvalidValue;
  if (blocks > kMultiprocessors) return kTooLarge;
  const emulator::Kernel& kernel = *function->kernel;
  const auto copy = [&](int i) {
    const char* first = kernel.sizes[i] == 0 ? nullptr : static_cast<char*>(parameters[i]);
    return std::vector(first, first + kernel.sizes[i]);
  };
  return enqueue(stream, [=, &kernel, copies = std::array{copy(0), copy(1)}] {
    std::array own = copies;
    std::array<void*, 2> addresses{own[0].data(), own[1].data()};
    emulator::launch(stream, kernel, addresses.data(), blocks, threads, shared_bytes);
  });
}
int cuLaunchKernel(Function* function, int blocks, unsigned /*y*/, unsigned /*z*/, int threads,
                   unsigned /*y*/, unsigned /*z*/, int shared_bytes, void* stream, void** parameters,
                   void** /*extra*/) {
  return cuLaunchCooperativeKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, parameters);
}

int cuStreamCreate(char** stream, unsigned /*flags*/) { return give(stream, new char); }
int cuStreamDestroy_v2(const char* stream) {
  delete stream;
  return 0;
}
int cuStreamQuery(void* stream) { return emulator::run_a_little(stream) ? check_context() : kNotReady; }
int cuStreamSynchronize(void* stream) {
  emulator::run_to_end(stream);
  return is_captured(stream) ? kUnsafeInCapture : check_safe();
}
int cuStreamIsCapturing(void* stream, int* status) { return give(status, is_captured(stream) ? 1 : 0); }
int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, driver.capture_mode);
  return 0;
}

int cuStreamBeginCapture_v2(void* stream, int /*mode*/) {
  driver.captured_stream = stream;
  return give(&driver.capture, new Graph);
}
int cuStreamEndCapture(void* /*stream*/, Graph** graph) {
  return give(graph, std::exchange(driver.capture, nullptr));
}
int cuGraphInstantiateWithFlags(Graph** copy, const Graph* graph, unsigned long long /*flags*/) {
  return give(copy, new Graph(*graph));
}
int cuGraphLaunch(const Graph* graph, void* /*stream*/) {
  for (const std::function<void()>& work : *graph) {
    emulator::run_all_to_end();
    work();
  }
  return 0;
}
int cuGraphDestroy(Graph* graph) {
  delete graph;
  return 0;
}
int cuGraphExecDestroy(Graph* graph) { return cuGraphDestroy(graph); }

// Only benchmarks and several processes need these.
int cuIpcGetMemHandle() { return kNotSupported; }
int cuIpcOpenMemHandle_v2() { return kNotSupported; }
int cuIpcCloseMemHandle() { return kNotSupported; }
int cuEventCreate() { return kNotSupported; }
int cuEventDestroy_v2() { return kNotSupported; }
int cuEventRecord() { return kNotSupported; }
int cuEventElapsedTime() { return kNotSupported; }
}
