// Files of the cache folder, which any number of threads and processes may share.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

namespace onekernel {

// 16 hexadecimal digits of FNV-1a. It only has to spread names and catch damage.
std::string digest(std::string_view bytes);

// Nothing if it cannot be read, or is larger than that.
std::optional<std::string> read_cache_file(const std::filesystem::path& path, std::uintmax_t most_bytes);

// Under another name first, so that a reader finds all of it or none. It makes the folder.
std::error_code write_cache_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace onekernel
