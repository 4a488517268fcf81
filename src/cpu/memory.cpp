#include "cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <memory>
#include <sstream>
#include <string>
#include <system_error>

#include "base/check.h"
#include "base/util.h"

namespace onekernel::cpu {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kHugePage = std::int64_t{2} << 20;

// What one version of control groups calls things.
struct GroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* stat_prefix;  // of the figures that include the group's children
};
constexpr GroupFiles kVersion1{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
                               "total_"};
constexpr GroupFiles kVersion2{"sys/fs/cgroup", "memory.max", "memory.current", ""};

// The number after `key` on a line that starts with it. Empty for a missing file, or a word such as "max".
std::optional<std::int64_t> number_in(const fs::path& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::int64_t number = 0;
    if (line.starts_with(key) && std::istringstream(line.substr(key.size())) >> number) return number;
  }
  return std::nullopt;
}

std::optional<std::int64_t> room_in_group(const fs::path& folder, const GroupFiles& files) {
  const std::optional<std::int64_t> limit = number_in(folder / files.limit);
  if (!limit) return std::nullopt;
  std::int64_t used = number_in(folder / files.usage).value_or(0);
  for (const char* cached : {"active_file ", "inactive_file "})
    used -= number_in(folder / "memory.stat", std::string(files.stat_prefix) + cached).value_or(0);
  return *limit - std::clamp<std::int64_t>(used, 0, *limit);
}

}  // namespace

std::optional<std::int64_t> available_memory(const fs::path& root) {
  std::optional<std::int64_t> least = number_in(root / "proc/meminfo", "MemAvailable:");
  if (least) *least *= 1024;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() && controllers != "memory") continue;
    const GroupFiles& files = controllers.empty() ? kVersion2 : kVersion1;
    // A parent's limit binds too, and a container may see its own group at the top.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      const std::optional<std::int64_t> room = room_in_group(root / files.mount / group, files);
      if (room && (!least || *room < *least)) least = room;
      if (group.empty()) break;
    }
  }
  return least;
}

Memory::Memory(std::int64_t bytes, std::int64_t weight_bytes)
    : mapped_bytes_(round_up(bytes, kHugePage) + 2 * kHugePage) {
  if (const std::optional<std::int64_t> available = available_memory())
    require(weight_bytes <= *available,
            "the weights need {:.2f} GB of memory, but {:.2f} GB is available: free some, or use a smaller "
            "model or dtype",
            gigabytes(weight_bytes), gigabytes(*available));
  mapping_ = mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                  -1, 0);
  if (mapping_ == MAP_FAILED) {
    const std::string reason = std::generic_category().message(errno);
    fail<InputError>(
        "cannot reserve {:.2f} GB of memory for the weights and the KV cache ({}): use a shorter context or "
        "a smaller model",
        gigabytes(bytes), reason);
  }
  void* start = mapping_;
  std::size_t space = mapped_bytes_;
  data_ = static_cast<std::byte*>(std::align(kHugePage, bytes, start, space));
#ifdef MADV_HUGEPAGE
  // Only advice: without huge pages the results are the same.
  madvise(data_, weight_bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

Memory::~Memory() { munmap(mapping_, mapped_bytes_); }

}  // namespace onekernel::cpu
