#include "engine/stored_tuning.h"

#include <nlohmann/json.hpp>

#include "base/cache_file.h"
#include "base/check.h"
#include "compiler/compile.h"
#include "cuda/nvrtc.h"
#include "engine/host.h"
#include "models/printable.h"

namespace onekernel {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

// It is inside an entry and not in its name, so that one of another version is noticed.
constexpr int kTuningVersion = 1;
constexpr std::uintmax_t kLargestTuning = 1 << 16;
constexpr const char* kTuningExtension = ".tuning";

struct TuningEntry {
  std::string device;
  std::string choices;
};

// The program has the shapes, the dtypes and the formats, but not the size of the KV cache.
std::string plan_digest(const Plan& plan) {
  const Target& target = plan.target;
  std::string key = fmt::format("{} {} {} {} {}\n", target.architecture, target.runs_on(), target.workers,
                                target.shared_bytes, target.ranks) +
                    to_string(plan.program);
  if (target.is_gpu())
    for (const cuda::Header& header : cuda::device_headers()) key += header.text;
  return digest(key);
}

std::optional<fs::path> find_entry(const Placement& placement, const EngineOptions& options) {
  fs::path own;
  try {
    own = tuning_path(placement, options);
  } catch (const InputError&) {
    return std::nullopt;  // the CPU needs no cache folder
  }
  std::error_code error;
  if (!placement.device_name.empty()) return fs::exists(own, error) ? std::optional(own) : std::nullopt;
  const std::string prefix = plan_digest(*placement.plan);
  std::optional<fs::path> latest;
  for (const fs::directory_entry& file : fs::directory_iterator(own.parent_path(), error))
    if (const fs::path& path = file.path();
        path.filename().string().starts_with(prefix) && path.extension() == kTuningExtension &&
        (!latest || fs::last_write_time(path, error) > fs::last_write_time(*latest, error)))
      latest = path;
  return latest;
}

TuningEntry read_tuning(const fs::path& path) {
  json entry = json::parse(read_cache_file(path, kLargestTuning).value_or(""), nullptr, false);
  constexpr const char* kDamaged = "it is damaged or unreadable";
  require(entry.is_object() && entry["version"].is_number_integer(), kDamaged);
  require(entry["version"] == kTuningVersion, "its format is version {}, and this onekernel reads {}",
          entry["version"].dump(), kTuningVersion);
  require(entry["device"].is_string() && entry["choices"].is_string(), kDamaged);
  return {entry["device"], entry["choices"]};
}

void use_entry(Placement& placement, const fs::path& path) {
  try {
    const TuningEntry entry = read_tuning(path);
    retune(placement, entry.choices);
    placement.notices.push_back(
        fmt::format("using the tuning for {}: {}", printable(entry.device), choices_of(placement.tuning)));
  } catch (const InputError& error) {
    placement.notices.push_back(
        fmt::format("using the defaults in place of the tuning {} ({}): run onekernel tune, or delete it",
                    printable(path.string()), error.what()));
  }
}

}  // namespace

fs::path tuning_path(const Placement& placement, const EngineOptions& options) {
  return cache_dir(options) / fmt::format("{}-{}{}", plan_digest(*placement.plan),
                                          digest(placement.device_name), kTuningExtension);
}

void store_tuning(const fs::path& path, const std::string& device, const Tuning& tuning) {
  const json entry = {{"version", kTuningVersion}, {"device", device}, {"choices", choices_of(tuning)}};
  const std::error_code error =
      write_cache_file(path, entry.dump(2, ' ', false, json::error_handler_t::replace) + "\n");
  require(!error, "the tuning {:?} cannot be stored as {} ({}): set ONEKERNEL_CACHE_DIR", choices_of(tuning),
          printable(path.string()), error.message());
}

bool remove_tuning(const fs::path& path) {
  std::error_code error;
  const bool existed = fs::remove(path, error);
  require(!error, "cannot remove {} ({})", printable(path.string()), error.message());
  return existed;
}

void retune(Placement& placement, const std::string& choices) {
  Tuning tuning = with_choices(placement.tuning, choices);
  if (tuning == placement.tuning) return;
  placement.plan = std::make_shared<const Plan>(with_tuning(*placement.plan, tuning));
  placement.tuning = std::move(tuning);
}

void use_stored_tuning(Placement& placement, const EngineOptions& options) {
  if (options.tuned && !placement.plan->trees && choices_of(placement.tuning).empty())
    if (const std::optional<fs::path> path = find_entry(placement, options)) use_entry(placement, *path);
}

}  // namespace onekernel
