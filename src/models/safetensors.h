// The safetensors format: an 8-byte length, a JSON header, and the tensors' bytes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "models/file.h"
#include "onekernel/graph.h"

namespace onekernel {

struct StoredTensor {
  std::shared_ptr<const File> file;
  std::int64_t offset = 0;  // from the start of the file
  std::int64_t bytes = 0;
  Dims dims;
  std::string format;          // as the header spells it, such as "BF16"
  std::optional<DType> dtype;  // empty for a format that cannot be a plain weight
};

using StoredTensors = std::map<std::string, StoredTensor>;

// Reads one file's header, and checks that its tensors tile the rest of the file exactly.
StoredTensors read_safetensors(const std::filesystem::path& path);

// Fills `out` with the elements from `first` on, converted to `dtype`. Safe from several threads.
void read_elements(const StoredTensor& tensor, std::int64_t first, DType dtype, std::span<std::byte> out);

std::string shape_text(const Dims& dims);

}  // namespace onekernel
