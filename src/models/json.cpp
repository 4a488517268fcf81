#include "models/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/check.h"
#include "models/file.h"
#include "models/printable.h"

namespace onekernel {
namespace {

constexpr int kMaxDepth = 64;
// A parsed value takes far more memory than its text, so a limit on bytes alone is not enough.
constexpr std::int64_t kMaxValues = 2'000'000;

// Runs before the parser allocates anything.
void check_limits(std::string_view text, const std::string& file) {
  // The parser would take a zero byte for the end, and ignore the rest.
  require(text.find('\0') == std::string_view::npos, "{} is not JSON in UTF-8: it holds a zero byte", file);
  std::int64_t depth = 0;
  std::int64_t values = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\') ++i;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if (c == '[' || c == '{' || c == ',') {
      require(c == ',' || ++depth <= kMaxDepth, "{} is nested more than {} deep", file, kMaxDepth);
      require(++values <= kMaxValues, "{} holds more than {} values", file, kMaxValues);
    }
  }
}

// The parser's message without its leading "[json.exception.parse_error.101] ".
std::string_view reason_of(const nlohmann::json::exception& error) {
  const std::string_view message = error.what();
  const std::size_t end = message.find("] ");
  return end == std::string_view::npos ? message : message.substr(end + 2);
}

}  // namespace

Json::Json(std::shared_ptr<const nlohmann::json> value, std::string file, std::string path)
    : value_(std::move(value)), file_(std::move(file)), path_(std::move(path)) {}

Json Json::parse(std::string_view text, std::string file) {
  check_limits(text, file);
  std::shared_ptr<const nlohmann::json> root;
  try {
    root = std::make_shared<const nlohmann::json>(nlohmann::json::parse(text));
  } catch (const nlohmann::json::exception& error) {
    fail<InputError>("{} is not valid JSON: {}", file, printable(reason_of(error)));
  }
  require(root->is_object(), "{} must hold a JSON object, not this {}", file, root->type_name());
  return {std::move(root), std::move(file), ""};
}

Json Json::read(const std::filesystem::path& path, std::int64_t max_bytes) {
  const File file(path);
  require(file.size() <= max_bytes, "{} has {} bytes, and the limit is {}", file.name(), file.size(),
          max_bytes);
  file.refuse_lfs_pointer();
  return parse(file.text(0, file.size()), file.name());
}

Json Json::child(const nlohmann::json* value, std::string path) const {
  return {std::shared_ptr<const nlohmann::json>(value_, value), file_, std::move(path)};
}

Json Json::operator[](std::string_view key) const {
  std::string path = path_.empty() ? printable(key) : path_ + "." + printable(key);
  if (!is_set()) return child(nullptr, std::move(path));
  if (!is_object()) refuse_as_not("an object");
  const auto found = value_->find(std::string(key));
  return child(found == value_->end() ? nullptr : &*found, std::move(path));
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  if (!is_object()) refuse_as_not("an object");
  std::vector<std::pair<std::string, Json>> result;
  for (const auto& member : value_->items()) result.emplace_back(member.key(), (*this)[member.key()]);
  return result;
}

std::vector<Json> Json::items(std::size_t max_count) const {
  if (!is_list()) refuse_as_not("a list");
  if (value_->size() > max_count) refuse(fmt::format("has more than {} items", max_count));
  std::vector<Json> result;
  for (const nlohmann::json& item : *value_)
    result.push_back(child(&item, fmt::format("{}[{}]", path_, result.size())));
  return result;
}

bool Json::is_set() const { return value_ && !value_->is_null(); }
bool Json::is_string() const { return value_ && value_->is_string(); }
bool Json::is_list() const { return value_ && value_->is_array(); }
bool Json::is_object() const { return value_ && value_->is_object(); }

bool Json::is_truthy() const {
  if (!is_set()) return false;
  if (value_->is_boolean()) return boolean();
  if (value_->is_number()) return value_->get<double>() != 0;
  return value_->is_string() ? !string().empty() : !value_->empty();
}

bool Json::boolean() const {
  if (!value_ || !value_->is_boolean()) refuse_as_not("true or false");
  return value_->get<bool>();
}

std::int64_t Json::integer(std::int64_t min, std::int64_t max) const {
  if (value_ && value_->is_number()) {
    // A double holds every integer that a caller allows, and some writers spell 4096 as 4096.0.
    const auto value = value_->get<double>();
    if (value >= static_cast<double>(min) && value <= static_cast<double>(max) && value == std::floor(value))
      return static_cast<std::int64_t>(value);
  }
  refuse_as_not(fmt::format("an integer from {} to {}", min, max));
}

double Json::number(double min, double max) const {
  if (!value_ || !value_->is_number() || value_->get<double>() < min || value_->get<double>() > max)
    refuse_as_not(fmt::format("a number from {:g} to {:g}", min, max));
  return value_->get<double>();
}

const std::string& Json::string() const {
  if (!value_ || !value_->is_string()) refuse_as_not("a string");
  return value_->get_ref<const std::string&>();
}

void Json::refuse_as_not(std::string_view expected) const {
  refuse(fmt::format("{} {}", is_missing() ? "is missing: it must be" : "is not", expected));
}

void Json::refuse(std::string_view complaint) const {
  if (is_missing()) fail<InputError>("{}: {} {}", file_, path_, complaint);
  const std::string shown = is_object() && !value_->empty() ? "{...}" : printable(value_->dump());
  fail<InputError>("{}: {} {} {}", file_, path_, shown, complaint);
}

}  // namespace onekernel
