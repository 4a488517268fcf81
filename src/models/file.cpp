#include "models/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/check.h"
#include "models/printable.h"

namespace onekernel {

bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

File::File(const std::filesystem::path& path)
    : name_(printable(path.filename().string())),
      // Without O_NONBLOCK, opening a named pipe would wait for a writer.
      descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) {
    const std::string reason = std::generic_category().message(errno);
    fail<InputError>("cannot open {}: {}", printable(path.string()), reason);
  }
  struct stat status = {};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    fail<InputError>("{} is not a regular file", printable(path.string()));
  }
  size_ = status.st_size;
}

File::~File() { ::close(descriptor_); }

void File::read(std::int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t got = ::pread(descriptor_, out.data(), out.size(), offset);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail<InputError>("cannot read {}: {}", name_, std::generic_category().message(errno));
    require(got > 0, "{} is cut off before byte {}: it changed after it was opened", name_, offset);
    offset += got;
    out = out.subspan(got);
  }
}

std::string File::text(std::int64_t offset, std::int64_t length) const {
  std::string result(length, '\0');
  read(offset, std::as_writable_bytes(std::span(result)));
  return result;
}

void File::refuse_lfs_pointer() const {
  constexpr std::string_view kStart = "version https://git-lfs";
  require(size_ < std::ssize(kStart) || text(0, kStart.size()) != kStart,
          "{} is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder", name_);
}

}  // namespace onekernel
