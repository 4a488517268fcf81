// What config.json and generation_config.json say, with a family's defaults filled in.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "models/decoder.h"
#include "models/families.h"
#include "models/json.h"

namespace onekernel {

// Ids outside the vocabulary are left out: a model can neither read nor produce them.
struct SpecialTokens {
  std::optional<std::int32_t> bos;
  std::vector<std::int32_t> eos;
};

struct Config {
  const Family* family = nullptr;
  Decoder decoder;  // its names are still the family's: without the prefix, and with a head of its own
  bool tied_head = false;
  SpecialTokens tokens;
};

inline constexpr std::int64_t kMaxConfigBytes = 4 << 20;

// A folder's config.json.
Json open_config(const std::filesystem::path& folder);

// The setting which shows that this is a draft head's config, and no model's.
std::optional<Json> sign_of_draft_head(const Json& config);

// Refuses an unknown architecture, and any setting that would change the result but is not implemented.
Config read_config(const Json& config);
// The same, whichever family the config names.
Config read_config(const Json& config, const Family& family);

// Whatever generation_config.json sets overrides config.json.
void apply_generation_config(Config& config, const Json& generation_config);

// The dtype that config.json states, if it does.
std::optional<DType> stated_dtype(const Json& config);

}  // namespace onekernel
