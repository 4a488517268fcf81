// The plan's one allocation, on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>

namespace onekernel::cpu {

// The bytes that this process can still fill: the least of what the machine has and what each of its control
// groups allows. Cached files count as free. Empty if the system under `root` does not say.
std::optional<std::int64_t> available_memory(const std::filesystem::path& root = "/");

// Zeroed memory, in which a page costs nothing until it is written.
class Memory {
 public:
  // The first `weight_bytes` will all be written, so they must be available, and get huge pages. Throws
  // InputError.
  Memory(std::int64_t bytes, std::int64_t weight_bytes);
  ~Memory();
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  // On a huge page's boundary. There is room after the end for reads and prefetches that run on a little.
  [[nodiscard]] std::byte* data() const { return data_; }

 private:
  std::size_t mapped_bytes_;
  void* mapping_ = nullptr;
  std::byte* data_ = nullptr;
};

}  // namespace onekernel::cpu
