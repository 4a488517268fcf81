#include "base/cache_file.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>

namespace onekernel {

namespace fs = std::filesystem;

std::string digest(std::string_view bytes) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return fmt::format("{:016x}", hash);
}

std::optional<std::string> read_cache_file(const fs::path& path, std::uintmax_t most_bytes) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error || size > most_bytes) return std::nullopt;
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size)))
    return std::nullopt;
  return bytes;
}

std::error_code write_cache_file(const fs::path& path, std::string_view bytes) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) return error;
  std::string temporary = path.string() + ".XXXXXX";
  const int file = mkstemp(temporary.data());
  if (file < 0) return {errno, std::generic_category()};
  close(file);

  std::ofstream out(temporary, std::ios::binary);
  out << bytes;
  out.close();
  if (out) {
    fs::rename(temporary, path, error);
  } else {
    error = std::make_error_code(std::errc::io_error);
  }
  if (std::error_code ignored; error) fs::remove(temporary, ignored);
  return error;
}

}  // namespace onekernel
