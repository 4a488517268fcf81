#include "onekernel/model.h"

namespace onekernel {

Draft load_draft(const std::filesystem::path& folder, Model& /*target*/, const LoadOptions& options) {
  return {load_model(folder, options)};
}

}  // namespace onekernel
