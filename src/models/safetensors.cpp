#include "models/safetensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "base/check.h"
#include "base/convert.h"
#include "models/json.h"
#include "models/printable.h"

namespace onekernel {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::int64_t kLengthBytes = 8;
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr std::int64_t kMaxBytes = std::int64_t{1} << 50;
constexpr std::size_t kMaxRank = 16;

struct Format {
  std::string_view name;
  int bytes;
  std::optional<DType> dtype;
};

// Those without a dtype hold codes, indices or a harmless extra such as a mask, or are refused where they are
// used.
constexpr auto kFormats = std::to_array<Format>({{"BF16", 2, DType::bfloat16},
                                                 {"F16", 2, DType::float16},
                                                 {"F32", 4, DType::float32},
                                                 {"F64", 8},
                                                 {"F8_E4M3", 1},
                                                 {"F8_E5M2", 1},
                                                 {"F8_E4M3FNUZ", 1},
                                                 {"F8_E5M2FNUZ", 1},
                                                 {"F8_E8M0", 1},
                                                 {"BOOL", 1},
                                                 {"I8", 1},
                                                 {"U8", 1},
                                                 {"I16", 2},
                                                 {"U16", 2},
                                                 {"I32", 4},
                                                 {"U32", 4},
                                                 {"I64", 8},
                                                 {"U64", 8}});

std::int64_t header_length(const File& file) {
  file.refuse_lfs_pointer();
  require(file.size() > kLengthBytes, "{} is cut off: it has only {} bytes; download it again", file.name(),
          file.size());
  std::uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  require(length <= kMaxHeaderBytes,
          "{} is not a safetensors file: it gives its header {} bytes, and the limit is {}", file.name(),
          length, kMaxHeaderBytes);
  require(static_cast<std::int64_t>(length) <= file.size() - kLengthBytes,
          "{} is cut off inside its header, after {} bytes; download it again", file.name(), file.size());
  return static_cast<std::int64_t>(length);
}

StoredTensor read_entry(const Json& entry, std::shared_ptr<const File> file, std::int64_t data_start) {
  const std::string name = entry["dtype"].string();
  const auto format = std::ranges::find(kFormats, name, &Format::name);
  if (format == kFormats.end()) entry["dtype"].refuse("is not supported");
  StoredTensor tensor{
      .file = std::move(file), .bytes = format->bytes, .format = name, .dtype = format->dtype};

  for (const Json& item : entry["shape"].items(kMaxRank)) {
    const std::int64_t dim = item.integer(0, kMaxBytes);
    if (dim > 0 && tensor.bytes > kMaxBytes / dim) entry["shape"].refuse("is too large");
    tensor.bytes *= dim;
    tensor.dims.push_back(dim);
  }

  const Json range = entry["data_offsets"];
  const std::vector<Json> ends = range.items(2);
  if (ends.size() != 2) range.refuse("is not a start and an end");
  const std::int64_t begin = ends[0].integer(0, kMaxBytes);
  if (ends[1].integer(0, kMaxBytes) - begin != tensor.bytes)
    range.refuse(
        fmt::format("does not span the {} bytes of {} {}", tensor.bytes, name, shape_text(tensor.dims)));
  tensor.offset = data_start + begin;
  return tensor;
}

void check_tiling(const StoredTensors& tensors, const File& file, std::int64_t data_start) {
  std::vector<const StoredTensors::value_type*> ordered;
  for (const auto& entry : tensors) ordered.push_back(&entry);
  std::ranges::sort(ordered, {},
                    [](const auto* entry) { return std::pair(entry->second.offset, entry->second.bytes); });
  std::int64_t end = data_start;
  for (const auto* entry : ordered) {
    const auto& [name, tensor] = *entry;
    if (tensor.offset != end)
      fail<InputError>("{} is damaged: tensor {} {}", file.name(), printable(name),
                       tensor.offset < end ? "overlaps another" : "follows a gap");
    end += tensor.bytes;
  }
  require(end <= file.size(), "{} is cut off: it has {} bytes, and its tensors need {}; download it again",
          file.name(), file.size(), end);
  require(end == file.size(), "{} is damaged: {} bytes follow its last tensor", file.name(),
          file.size() - end);
}

}  // namespace

StoredTensors read_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<const File>(path);
  const std::int64_t length = header_length(*file);
  const Json header = Json::parse(file->text(kLengthBytes, length), "the header of " + file->name());
  StoredTensors tensors;
  for (const auto& [name, entry] : header.members())
    if (name != "__metadata__") tensors.emplace(name, read_entry(entry, file, kLengthBytes + length));
  check_tiling(tensors, *file, kLengthBytes + length);
  return tensors;
}

void read_elements(const StoredTensor& tensor, std::int64_t first, DType dtype, std::span<std::byte> out) {
  if (!tensor.dtype) fail<InternalError>("a tensor of {} cannot be read", tensor.format);
  const DType stored = *tensor.dtype;
  const std::int64_t count = std::ssize(out) / size_of(dtype);
  ensure(out.size() % size_of(dtype) == 0 && first >= 0 && first <= tensor.bytes / size_of(stored) - count,
         "{} bytes from element {} are not within a tensor of {} bytes", out.size(), first, tensor.bytes);
  const std::int64_t offset = tensor.offset + first * size_of(stored);
  if (stored == dtype) return tensor.file->read(offset, out);

  constexpr std::int64_t kChunk = 1 << 16;  // elements: few system calls, and still within the cache
  std::vector<std::byte> buffer(std::min(count, kChunk) * size_of(stored));
  for (std::int64_t done = 0; done < count; done += kChunk) {
    const std::int64_t now = std::min(count - done, kChunk);
    tensor.file->read(offset + done * size_of(stored), std::span(buffer).first(now * size_of(stored)));
    convert(buffer.data(), stored, out.data() + done * size_of(dtype), dtype, now);
  }
}

std::string shape_text(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

}  // namespace onekernel
