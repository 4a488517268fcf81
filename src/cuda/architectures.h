// The GPUs that there is device code for.
#pragma once

#include <string>

#include "plan/target.h"

namespace onekernel::cuda {

// The usual GPU of an architecture such as "sm_90", for planning without one. Throws InputError.
Target named_target(const std::string& architecture);

// For the GPU of that name. Throws an InputError that names it, if its architecture is not supported.
Target target_of(const std::string& gpu, const std::string& architecture, int workers, int shared_bytes);

// `target` with the code and the limits of another, such as "sm_80" or, with a number of SMs, "sm_89:46".
// Throws InputError if it lacks what that code needs.
Target as_proxy(const Target& target, const std::string& other);

// The lines that choose its code, with which a source begins.
std::string defines_for(const Target& target);

// Such as "sm_90a".
std::string nvrtc_name(const std::string& architecture);

}  // namespace onekernel::cuda
