#include "models/checkpoint.h"

#include <algorithm>
#include <vector>

#include "base/check.h"
#include "models/json.h"
#include "models/printable.h"

namespace onekernel {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr std::int64_t kMaxIndexBytes = 100'000'000;

// The check is on the name and not on where links lead, because the hub's cache is made of links.
const std::string& shard_name(const Json& entry) {
  const std::string& name = entry.string();
  const fs::path path(name);
  if (name.empty() || name.find('\0') != std::string::npos || path.is_absolute() ||
      std::find(path.begin(), path.end(), "..") != path.end())
    entry.refuse("is not a file inside the model's folder");
  return name;
}

StoredTensors open_shards(const fs::path& folder) {
  const auto entries = Json::read(folder / kIndexFile, kMaxIndexBytes)["weight_map"].members();
  std::map<std::string, StoredTensors> shards;
  for (const auto& [tensor, entry] : entries) {
    const auto [shard, is_new] = shards.try_emplace(shard_name(entry));
    if (is_new) {
      require(is_present(folder / shard->first), "{} names the shard {}, which is missing; download it",
              kIndexFile, printable(shard->first));
      shard->second = read_safetensors(folder / shard->first);
    }
    if (!shard->second.contains(tensor))
      fail<InputError>("{} places tensor {} in {}, which does not hold it", kIndexFile, printable(tensor),
                       printable(shard->first));
  }
  StoredTensors tensors;
  for (auto& [name, shard] : shards) {
    tensors.merge(shard);  // leaves behind what is there already
    if (!shard.empty())
      fail<InputError>("tensor {} is in both {} and {}", printable(shard.begin()->first),
                       tensors.at(shard.begin()->first).file->name(), printable(name));
  }
  return tensors;
}

[[noreturn]] void refuse_without_weights(const fs::path& folder, std::string_view how_to_convert) {
  std::map<std::string, std::string> by_extension;
  std::error_code error;
  for (fs::directory_iterator it(folder, error); !error && it != fs::directory_iterator();
       it.increment(error)) {
    const std::string name = it->path().filename().string();
    if (name == "training_args.bin") continue;
    std::string& first = by_extension.try_emplace(it->path().extension().string(), name).first->second;
    first = std::min(first, name);
  }
  const std::string start =
      fmt::format("{} has no {} or {}", printable(folder.string()), kSingleFile, kIndexFile);
  const auto refuse_if_found = [&](const char* extension, std::string_view advice) {
    if (const auto found = by_extension.find(extension); found != by_extension.end())
      fail<InputError>("{}, only {}: {}", start, printable(found->second), advice);
  };
  refuse_if_found(".safetensors", "download the index too, or give a single file that name");
  for (const char* pickled : {".bin", ".pt", ".pth"}) refuse_if_found(pickled, how_to_convert);
  refuse_if_found(".gguf", "GGUF is not supported, so use the model's safetensors release");
  fail<InputError>("{}: download the model's weights", start);
}

std::string and_more(std::size_t count) { return count > 1 ? fmt::format(" (and {} more)", count - 1) : ""; }

void check_fits(const std::string& name, const StoredTensor& tensor, const Type& type) {
  require(tensor.dtype.has_value(), "{}: tensor {} is {}, which is not supported (supported: BF16, F16, F32)",
          tensor.file->name(), name, tensor.format);
  require(tensor.dims == type.dims, "{}: tensor {} has shape {}, but config.json implies {}",
          tensor.file->name(), name, shape_text(tensor.dims), shape_text(type.dims));
}

class StoredWeights final : public WeightSource {
 public:
  explicit StoredWeights(StoredTensors tensors) : tensors_(std::move(tensors)) {}

  void read(const std::string& name, std::int64_t first, DType dtype,
            std::span<std::byte> out) const override {
    const auto found = tensors_.find(name);
    require(found != tensors_.end(), "the checkpoint has no weight {}", name);
    read_elements(found->second, first, dtype, out);
  }

 private:
  StoredTensors tensors_;
};

}  // namespace

StoredTensors open_checkpoint(const fs::path& folder, std::string_view how_to_convert) {
  // A single file comes before an index, as in transformers.
  if (is_present(folder / kSingleFile)) return read_safetensors(folder / kSingleFile);
  if (is_present(folder / kIndexFile)) return open_shards(folder);
  refuse_without_weights(folder, how_to_convert);
}

bool same_values(const StoredTensor& a, const StoredTensor& b) {
  if (!a.dtype || !b.dtype || a.dims != b.dims) return false;
  const DType dtype = a.dtype == b.dtype ? *a.dtype : DType::float32;
  const std::int64_t count = a.bytes / size_of(*a.dtype);
  constexpr std::int64_t kChunk = 1 << 16;
  std::string left;
  std::string right;
  for (std::int64_t first = 0; first < count && left == right; first += kChunk) {
    left.resize(std::min(count - first, kChunk) * size_of(dtype));
    right.resize(left.size());
    read_elements(a, first, dtype, std::as_writable_bytes(std::span(left)));
    read_elements(b, first, dtype, std::as_writable_bytes(std::span(right)));
  }
  return left == right;
}

std::shared_ptr<const WeightSource> stored_weights(
    const Graph& graph, StoredTensors tensors, std::span<const std::string_view> harmless_endings,
    const std::function<bool(const std::string&)>& served_elsewhere) {
  StoredTensors used;
  std::vector<std::string> missing;
  for (Value value = 0; value < graph.size(); ++value) {
    const auto* weight = graph[value].as<prim::Weight>();
    if (weight == nullptr || (served_elsewhere && served_elsewhere(weight->name))) continue;
    if (auto entry = tensors.extract(weight->name)) {
      check_fits(weight->name, entry.mapped(), graph[value].type);
      used.insert(std::move(entry));
    } else {
      missing.push_back(weight->name);
    }
  }
  if (!missing.empty())
    fail<InputError>("the checkpoint is missing tensor {}{}, which config.json calls for", missing[0],
                     and_more(missing.size()));

  std::erase_if(tensors, [&](const auto& entry) {
    return std::ranges::any_of(harmless_endings, [&](auto ending) { return entry.first.ends_with(ending); });
  });
  if (!tensors.empty())
    fail<InputError>("{}: unexpected tensor {}{}, which the model in config.json has no place for",
                     tensors.begin()->second.file->name(), printable(tensors.begin()->first),
                     and_more(tensors.size()));
  return std::make_shared<StoredWeights>(std::move(used));
}

}  // namespace onekernel
