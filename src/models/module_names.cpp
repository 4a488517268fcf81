#include "models/module_names.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <cctype>

#include "base/check.h"

namespace onekernel {
namespace {

constexpr std::size_t kMaxListedModules = 1 << 18;
constexpr std::size_t kPlaces = 128;  // in a module's name, which only the builder makes
constexpr int kMaxNesting = 32;

using Places = std::bitset<kPlaces>;

bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

// std::regex can take exponential time on an expression from a file, or overflow the stack. This reads the
// expression while it follows all the places in the name that it can have reached.
class NameMatcher {
 public:
  NameMatcher(const std::string& name, std::int64_t& steps) : size_(name.size()), steps_(steps) {
    ensure(size_ < kPlaces, "the name {} is too long to match", name);
    for (std::size_t place = 0; place < size_; ++place) {
      before_[static_cast<unsigned char>(name[place])].set(place);
      before_any_.set(place);
    }
  }

  bool matches(std::string_view expression, const Json& origin) {
    rest_ = expression;
    origin_ = &origin;
    const Places ends = alternatives(1, 0);
    if (!rest_.empty()) refuse();
    return ends.any();
  }

 private:
  [[noreturn]] void refuse() const {
    origin_->refuse("has a pattern that is too complex to apply without the weights: use a folder with them");
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  unsigned char next() {
    if (rest_.empty() || --steps_ < 0) refuse();
    const char c = rest_.front();
    rest_.remove_prefix(1);
    return c;
  }

  Places before_range(int low, int high) {
    Places places;
    for (int c = low; c <= high; ++c, --steps_) places |= before_[c];
    return places;
  }

  Places before_escaped() {
    const unsigned char c = next();
    if (c == 'd') return before_range('0', '9');
    if (c == 'w')
      return before_range('0', '9') | before_range('A', 'Z') | before_range('a', 'z') | before_['_'];
    if (std::isalnum(c) != 0) refuse();
    return before_[c];
  }

  Places before_class() {
    const bool is_negated = take("^");
    Places places;
    do {
      const unsigned char c = next();
      if (c == '\\')
        places |= before_escaped();
      else
        places |= before_range(c, !rest_.starts_with("-]") && take("-") ? next() : c);
    } while (!take("]"));
    return is_negated ? before_any_ & ~places : places;
  }

  Places group(const Places& from, int depth) {
    if (depth > kMaxNesting) refuse();
    const Places ends = alternatives(from, depth + 1);
    if (next() != ')') refuse();
    return ends;
  }

  Places look_ahead(const Places& from, bool must_match, int depth) {
    const std::string_view start = rest_;
    Places kept = group({}, depth);
    for (std::size_t place = 0; place <= size_; ++place) {
      if (!from[place]) continue;
      rest_ = start;
      kept[place] = group(Places().set(place), depth).any() == must_match;
    }
    return kept;
  }

  Places atom(const Places& from, int depth) {
    switch (const unsigned char c = next()) {
      case '(':
        if (take("?=")) return look_ahead(from, true, depth);
        if (take("?!")) return look_ahead(from, false, depth);
        take("?:");
        return group(from, depth);
      case '^':
        return from & Places(1);
      case '$':
        return from & Places().set(size_);
      case '.':
        return (from & before_any_) << 1;
      case '[':
        return (from & before_class()) << 1;
      case '\\':
        return (from & before_escaped()) << 1;
      case '*':
      case '+':
      case '?':
      case '{':
        refuse();
      default:
        return (from & before_[c]) << 1;
    }
  }

  Places repeated(const Places& from, int depth) {
    const std::string_view start = rest_;
    Places ends = atom(from, depth);
    const bool is_optional = rest_.starts_with('*') || rest_.starts_with('?');
    const bool repeats = rest_.starts_with('*') || rest_.starts_with('+');
    for (Places fresh = ends; repeats && fresh.any(); ends |= fresh) {
      rest_ = start;
      fresh = atom(fresh, depth) & ~ends;
    }
    if (is_optional || repeats) {
      next();
      take("?");  // a lazy one matches the same names
    }
    return is_optional ? ends | from : ends;
  }

  Places alternatives(const Places& from, int depth) {
    Places ends;
    do {
      --steps_;
      Places reached = from;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') reached = repeated(reached, depth);
      ends |= reached;
      if (steps_ < 0) refuse();
    } while (take("|"));
    return ends;
  }

  std::size_t size_;
  std::int64_t& steps_;
  std::array<Places, 256> before_{};  // by character
  Places before_any_;
  std::string_view rest_;
  const Json* origin_ = nullptr;
};

}  // namespace

void ModuleNames::add_expression(std::string expression, const Json& origin) {
  expressions_.emplace_back(std::move(expression), origin);
}

void ModuleNames::add_list(const Json& list) {
  if (!list.is_set()) return;
  for (const Json& item : list.items(kMaxListedModules)) {
    const std::string& text = item.string();
    if (text.starts_with("re:"))
      add_expression(text.substr(3), item);
    else if (std::ranges::all_of(text, [](char c) { return is_word(c) || c == '.'; }))
      add(text.ends_with('.') ? text.substr(0, text.size() - 1) : text);
    else
      add_expression(fmt::format(R"((.*\.)?({}{})(\.|$))", text.starts_with('*') ? "." : "", text), item);
  }
}

bool ModuleNames::has(const std::string& module, std::int64_t& steps) const {
  std::vector<std::size_t> starts = {0};
  for (std::size_t end = 0; end <= module.size(); ++end) {
    if (end < module.size() && module[end] != '.') continue;
    for (const std::size_t start : starts)
      if (plain_.contains(module.substr(start, end - start))) return true;
    starts.push_back(end + 1);
  }
  if (expressions_.empty()) return false;
  NameMatcher matcher(module, steps);
  return std::ranges::any_of(expressions_,
                             [&](const auto& entry) { return matcher.matches(entry.first, entry.second); });
}

}  // namespace onekernel
