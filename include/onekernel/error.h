// Everything onekernel throws on purpose. A message is one line that names the cause.
#pragma once

#include <stdexcept>

namespace onekernel {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The caller's files, arguments or graph cannot be used as they are.
class InputError : public Error {
 public:
  using Error::Error;
};

// The GPU, its driver or the kernel compiler failed, or a wait on the device ran out of time.
class DeviceError : public Error {
 public:
  using Error::Error;
};

// A fault in onekernel itself, such as a plan that the verifier refuses.
class InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace onekernel
