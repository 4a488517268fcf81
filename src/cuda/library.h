#pragma once

#include <dlfcn.h>

#include <initializer_list>
#include <string>

#include "base/check.h"

namespace onekernel::cuda {

// A shared library that is opened at run time and never closed: NVIDIA's own threads outlive their users.
class Library {
 public:
  // Opens the first of `names` that there is, or throws an InputError that begins with `missing`.
  Library(std::initializer_list<const char*> names, std::string_view missing) : name_(*names.begin()) {
    for (const char* name : names)
      if (handle_ == nullptr) handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    require(handle_ != nullptr, "{} ({} cannot be loaded)", missing, name_);
  }

  // It converts to whichever function pointer it initialises.
  struct Symbol {
    void* address;

    template <class Function>
    operator Function*() const {  // NOLINT(google-explicit-constructor)
      return reinterpret_cast<Function*>(address);
    }
  };

  [[nodiscard]] Symbol find(const char* symbol) const {
    void* address = dlsym(handle_, symbol);
    require(address != nullptr, "{} is too old: it has no {}", name_, symbol);
    return {address};
  }

 private:
  std::string name_;
  void* handle_ = nullptr;
};

// A C function that returns a status, which is 0 for success.
template <class... Args>
using Call = int (*)(Args...);

}  // namespace onekernel::cuda
