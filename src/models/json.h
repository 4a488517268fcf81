// JSON from a file that may hold anything. A value knows where it is, so each refusal can say so.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace onekernel {

// Asking for a value as what it is not throws an InputError.
class Json {
 public:
  // The document must be an object. `file` is the name that messages give it.
  static Json parse(std::string_view text, std::string file);
  static Json read(const std::filesystem::path& path, std::int64_t max_bytes);

  // A member of an object. It may be missing, as is every member of a value that is not set.
  Json operator[](std::string_view key) const;
  [[nodiscard]] std::vector<std::pair<std::string, Json>> members() const;
  [[nodiscard]] std::vector<Json> items(std::size_t max_count) const;

  [[nodiscard]] bool is_missing() const { return value_ == nullptr; }
  // Neither missing nor null.
  [[nodiscard]] bool is_set() const;
  // As in Python: set, and not false, zero or empty.
  [[nodiscard]] bool is_truthy() const;
  [[nodiscard]] bool is_string() const;
  [[nodiscard]] bool is_list() const;
  [[nodiscard]] bool is_object() const;
  // This value if it is set, else `other`.
  [[nodiscard]] Json otherwise(const Json& other) const { return is_set() ? *this : other; }

  [[nodiscard]] bool boolean() const;
  [[nodiscard]] std::int64_t integer(std::int64_t min, std::int64_t max) const;
  [[nodiscard]] double number(double min, double max) const;
  [[nodiscard]] const std::string& string() const;

  // Throws `FILE: PATH VALUE COMPLAINT`, as in `config.json: hidden_act "mish" is not supported`.
  [[noreturn]] void refuse(std::string_view complaint) const;

 private:
  Json(std::shared_ptr<const nlohmann::json> value, std::string file, std::string path);
  [[nodiscard]] Json child(const nlohmann::json* value, std::string path) const;
  [[noreturn]] void refuse_as_not(std::string_view expected) const;

  std::shared_ptr<const nlohmann::json> value_;  // shares ownership of the whole document
  std::string file_;
  std::string path_;
};

}  // namespace onekernel
