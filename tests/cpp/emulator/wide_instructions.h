// The instructions that only the wide kernel uses, as the PTX manual defines them.
#pragma once

#include "emulator/instructions.h"

namespace emulator {

// The address of a block's dynamic shared memory. An H100 keeps what is below for itself.
constexpr unsigned kFirstSharedAddress = 1024;

// Before a block uses any of these: forgets what an earlier launch left under way.
void begin_wide_block();

// ---- Several bulk copies on a barrier that expects one arrival ----

void expect_bytes(unsigned long long& barrier, unsigned bytes);
void start_expected_copy(void* to, const void* from, unsigned bytes, unsigned long long& barrier);
// Now and then one lands. The phase ends with the last of the expected bytes.
void land_expected_copies(unsigned long long& barrier);

// ---- wgmma, for a whole warp. The four warps of a squad must issue the same ones. ----

struct WgmmaForm {
  bool is_bfloat16;
  int columns;
  bool transposes_b;

  [[nodiscard]] constexpr bool is(const WgmmaForm& other) const {
    return is_bfloat16 == other.is_bfloat16 && columns == other.columns && transposes_b == other.transposes_b;
  }
};

void fence_wgmmas();
// It reads shared memory either at once or when it is waited for, and only then writes its sums.
void start_wgmma(WgmmaForm form, float* sums, uint4 a, unsigned long long descriptor);
void group_wgmmas();
void wait_for_wgmmas(int pending_groups);

}  // namespace emulator
