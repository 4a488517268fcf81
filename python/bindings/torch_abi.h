// Reads a tensor through libtorch's stable C functions, which is several times as fast as its DLPack. They
// are looked up in the process, so building needs no PyTorch.
#pragma once

#include <dlfcn.h>
#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <optional>

namespace onekernel::python {

class TorchAbi {
 public:
  // In PyTorch's own numbers.
  struct Kind {
    std::int64_t rank;
    std::int32_t dtype;
    std::int32_t device_type;
    std::int32_t device_index;

    bool operator==(const Kind&) const = default;
  };

  struct Reading {
    Kind kind;
    const std::int64_t* sizes;
    const std::int64_t* strides;
    void* address;
  };

  // The functions take a pointer to an at::Tensor, and nothing stable leads there from a Python object. So
  // there is none unless `sample` begins with the pointer that it reports, as all tensors then do.
  static std::optional<TorchAbi> find(nanobind::handle sample) {
    std::uintptr_t reported = 0;
    if (!nanobind::try_cast(nanobind::getattr(sample, "_cdata", nanobind::none()), reported) ||
        reported != *static_cast<const std::uintptr_t*>(handle_of(sample)))
      return std::nullopt;
    // PyTorch keeps it loaded.
    const std::unique_ptr<void, int (*)(void*)> library(dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD),
                                                        dlclose);
    const auto load = [&]<class T>(Getter<T>& getter, const char* name) {
      getter = reinterpret_cast<Getter<T>>(dlsym(library.get(), name));
      return getter != nullptr;
    };
    TorchAbi abi;
    const bool whole =
        library && load(abi.rank_, "aoti_torch_get_dim") && load(abi.dtype_, "aoti_torch_get_dtype") &&
        load(abi.device_type_, "aoti_torch_get_device_type") &&
        load(abi.device_index_, "aoti_torch_get_device_index") && load(abi.sizes_, "aoti_torch_get_sizes") &&
        load(abi.strides_, "aoti_torch_get_strides") && load(abi.address_, "aoti_torch_get_data_ptr");
    return whole ? std::optional(abi) : std::nullopt;
  }

  // False if PyTorch refuses. `tensor` must be a torch.Tensor.
  [[nodiscard]] bool read(nanobind::handle tensor, Reading& to) const {
    const void* handle = handle_of(tensor);
    return rank_(handle, &to.kind.rank) == 0 && dtype_(handle, &to.kind.dtype) == 0 &&
           device_type_(handle, &to.kind.device_type) == 0 &&
           device_index_(handle, &to.kind.device_index) == 0 && sizes_(handle, &to.sizes) == 0 &&
           strides_(handle, &to.strides) == 0 && address_(handle, &to.address) == 0;
  }

 private:
  template <class T>
  using Getter = std::int32_t (*)(const void* tensor, T* result);

  static const void* handle_of(nanobind::handle tensor) { return tensor.ptr() + 1; }

  Getter<std::int64_t> rank_ = nullptr;
  Getter<std::int32_t> dtype_ = nullptr;
  Getter<std::int32_t> device_type_ = nullptr;
  Getter<std::int32_t> device_index_ = nullptr;
  Getter<const std::int64_t*> sizes_ = nullptr;
  Getter<const std::int64_t*> strides_ = nullptr;
  Getter<void*> address_ = nullptr;
};

}  // namespace onekernel::python
