#include "ops/cpu/kernels.h"

#include "base/check.h"

namespace onekernel::cpu {

Instructions best_instructions() {
#ifdef __x86_64__
  // Every processor with these two has F16C, which not every compiler can ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return __builtin_cpu_supports("avx512f") ? Instructions::avx512 : Instructions::avx2;
#endif
  return Instructions::portable;
}

Kernels kernels_for(Instructions instructions, DType dtype) {
  require(instructions <= best_instructions(), "this processor lacks the vector instructions asked for");
  ensure(dtype != DType::int32, "the CPU has no kernels for int32");
#ifdef __x86_64__
  if (instructions == Instructions::avx512) return avx512_kernels(dtype);
  if (instructions == Instructions::avx2) return avx2_kernels(dtype);
#endif
  return portable_kernels(dtype);
}

}  // namespace onekernel::cpu
