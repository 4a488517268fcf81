#include "ops/experts/experts.h"

#include "base/check.h"

namespace onekernel::ops {

std::string Experts::device_type() const {
  return fmt::format("Experts<ExpertShape<{}, {}, {}, {}, {}, {}>, {}>", experts, chosen, depth, columns,
                     arms, shares_input, opens_route);
}

}  // namespace onekernel::ops
