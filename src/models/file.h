// A regular file, open for reading at any offset from any thread.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace onekernel {

// Whether anything has this name. A dangling link counts, so that opening it reports the real fault.
bool is_present(const std::filesystem::path& path);

// Every failure is an InputError that names the file.
class File {
 public:
  explicit File(const std::filesystem::path& path);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  // Without its folder, and printable.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::int64_t size() const { return size_; }

  void read(std::int64_t offset, std::span<std::byte> out) const;
  [[nodiscard]] std::string text(std::int64_t offset, std::int64_t length) const;

  // A clone made without Git LFS holds a short note in place of each large file.
  void refuse_lfs_pointer() const;

 private:
  std::string name_;
  std::int64_t size_ = 0;
  int descriptor_ = -1;
};

}  // namespace onekernel
