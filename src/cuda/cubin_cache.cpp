// An entry is a line "CHECKSUM", a line "REGISTERS SPILL_BYTES", the key and the cubin. The key starts with
// the format's version and gives the file its name, so other versions' entries are simply not found.
#include "cuda/cubin_cache.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <sstream>

#include "base/check.h"

namespace onekernel::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kFormatVersion = 1;
constexpr std::uintmax_t kLargestEntry = std::uintmax_t{256} << 20;

// FNV-1a. It only has to spread names and catch damage.
std::string digest(std::string_view bytes) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return fmt::format("{:016x}", hash);
}

std::string key_of(const Compilation& compilation) {
  std::string key = fmt::format("onekernel cubin {}\nnvrtc {}\n", kFormatVersion, nvrtc_version());
  for (const std::string& flag : compilation.flags) key += flag + "\n";
  for (const Header& header : compilation.headers)
    key += fmt::format("{} {}\n{}", header.name, header.text.size(), header.text);
  return key + fmt::format("source {}\n{}", compilation.source.size(), compilation.source);
}

std::optional<Binary> read_entry(const fs::path& path, const std::string& key) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error || size > kLargestEntry) return std::nullopt;
  std::string entry(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(entry.data(), static_cast<std::streamsize>(size)))
    return std::nullopt;

  const std::size_t figures = entry.find('\n') + 1;
  if (!entry.starts_with(digest(std::string_view(entry).substr(figures)) + "\n")) return std::nullopt;
  const std::size_t key_at = entry.find('\n', figures) + 1;
  if (entry.compare(key_at, key.size(), key) != 0) return std::nullopt;
  Binary binary{.cubin = entry.substr(key_at + key.size())};
  std::istringstream(entry.substr(figures, key_at - figures)) >> binary.registers >> binary.spill_bytes;
  return binary;
}

// Under another name first, so that a reader finds all of an entry or none.
std::error_code write_entry(const fs::path& path, const std::string& key, const Binary& binary) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) return error;
  std::string temporary = path.string() + ".XXXXXX";
  const int file = mkstemp(temporary.data());
  if (file < 0) return {errno, std::generic_category()};
  close(file);

  const std::string checked =
      fmt::format("{} {}\n", binary.registers, binary.spill_bytes) + key + binary.cubin;
  std::ofstream out(temporary, std::ios::binary);
  out << digest(checked) << '\n' << checked;
  out.close();
  if (out) {
    fs::rename(temporary, path, error);
  } else {
    error = std::make_error_code(std::errc::io_error);
  }
  if (std::error_code ignored; error) fs::remove(temporary, ignored);
  return error;
}

}  // namespace

CachedBinary compile_cached(const Compilation& compilation, const fs::path& folder, const Notice& notice) {
  const std::string key = key_of(compilation);
  const fs::path path = folder / (digest(key) + ".kernel");
  if (std::error_code error; fs::exists(path, error)) {
    if (std::optional<Binary> binary = read_entry(path, key)) return {std::move(*binary), true};
    if (notice)
      notice(fmt::format("the cache entry {} is damaged or unreadable: rebuilding it", path.string()));
  }
  Binary binary = compile_cubin(compilation);
  if (const std::error_code error = write_entry(path, key, binary); error && notice)
    notice(fmt::format("the kernel cannot be cached in {} ({}): set ONEKERNEL_CACHE_DIR to keep it",
                       folder.string(), error.message()));
  return {std::move(binary), false};
}

}  // namespace onekernel::cuda
