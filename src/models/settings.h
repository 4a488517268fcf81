// config.json as one family reads it.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include "models/families.h"
#include "models/json.h"

namespace onekernel {

// Far above any published model, and low enough that no product of sizes overflows.
inline constexpr std::int64_t kMaxVocabulary = 1 << 22;
inline constexpr std::int64_t kMaxHidden = 1 << 16;
inline constexpr std::int64_t kMaxMlp = 1 << 20;
inline constexpr std::int64_t kMaxLayers = 1024;
inline constexpr std::int64_t kMaxHeads = 1024;
inline constexpr std::int64_t kMaxHeadSize = 1024;
inline constexpr std::int64_t kMaxInteger = std::numeric_limits<std::int32_t>::max();

inline double positive(const Json& value) { return value.number(1e-6, 1e9); }

// Settings go by Llama's names for them. It refers to its arguments.
class Settings {
 public:
  Settings(const Json& config, const Family& family)
      : config_(config),
        family_(family),
        defaults_(Json::parse(family.defaults, "config.json, by default")) {}

  // Missing only if the family has no such setting.
  Json operator[](std::string_view key) const {
    if (family_.aliases.contains(key) && !config_[key].is_missing()) return config_[key];
    if (const auto own = family_.spellings.find(key); own != family_.spellings.end()) key = own->second;
    return defaults_[key].is_missing() || config_[key].is_missing() ? defaults_[key] : config_[key];
  }

  // The two that it chooses between.
  [[nodiscard]] Json given(std::string_view key) const { return config_[key]; }
  [[nodiscard]] Json by_default(std::string_view key) const { return defaults_[key]; }

  [[nodiscard]] bool flag(std::string_view key, bool without_setting = false) const {
    const Json value = (*this)[key];
    return value.is_missing() ? without_setting : value.boolean();
  }

  [[nodiscard]] std::int64_t size_or(std::string_view key, std::int64_t max, std::int64_t derived) const {
    const Json value = (*this)[key];
    return value.is_set() ? value.integer(1, max) : derived;
  }

  [[nodiscard]] const Family& family() const { return family_; }

 private:
  const Json& config_;
  const Family& family_;
  Json defaults_;
};

}  // namespace onekernel
