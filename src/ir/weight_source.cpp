#include "base/check.h"
#include "onekernel/model.h"

namespace onekernel {

void WeightSource::read_codes(const std::string& name, std::int64_t /*first*/, std::int64_t /*count*/,
                              CodedRows& /*out*/) const {
  fail<InputError>("the weight source has no codes for {}", name);
}

}  // namespace onekernel
