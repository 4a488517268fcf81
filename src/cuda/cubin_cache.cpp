// An entry is a line "CHECKSUM", a line "REGISTERS SPILL_BYTES", the key and the cubin. The key starts with
// the format's version and gives the file its name, so other versions' entries are simply not found.
#include "cuda/cubin_cache.h"

#include <optional>
#include <sstream>

#include "base/cache_file.h"
#include "base/check.h"

namespace onekernel::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kFormatVersion = 1;
constexpr std::uintmax_t kLargestEntry = std::uintmax_t{256} << 20;

std::string key_of(const Compilation& compilation) {
  std::string key = fmt::format("onekernel cubin {}\nnvrtc {}\n", kFormatVersion, nvrtc_version());
  for (const std::string& flag : compilation.flags) key += flag + "\n";
  for (const Header& header : compilation.headers)
    key += fmt::format("{} {}\n{}", header.name, header.text.size(), header.text);
  return key + fmt::format("source {}\n{}", compilation.source.size(), compilation.source);
}

std::optional<Binary> read_entry(const fs::path& path, const std::string& key) {
  const std::string entry = read_cache_file(path, kLargestEntry).value_or("");
  const std::size_t figures = entry.find('\n') + 1;
  if (!entry.starts_with(digest(std::string_view(entry).substr(figures)) + "\n")) return std::nullopt;
  const std::size_t key_at = entry.find('\n', figures) + 1;
  if (entry.compare(key_at, key.size(), key) != 0) return std::nullopt;
  Binary binary{.cubin = entry.substr(key_at + key.size())};
  std::istringstream(entry.substr(figures, key_at - figures)) >> binary.registers >> binary.spill_bytes;
  return binary;
}

std::error_code write_entry(const fs::path& path, const std::string& key, const Binary& binary) {
  const std::string checked =
      fmt::format("{} {}\n", binary.registers, binary.spill_bytes) + key + binary.cubin;
  return write_cache_file(path, digest(checked) + "\n" + checked);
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
