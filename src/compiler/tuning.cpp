#include "compiler/tuning.h"

#include <fmt/ranges.h>

#include <charconv>
#include <optional>
#include <sstream>
#include <vector>

#include "base/check.h"
#include "ops/layout.h"

namespace onekernel {
namespace {

struct KnobRange {
  std::int64_t least;
  std::int64_t most;
};

// Calls use(name, member, range).
template <class Use>
void for_each_knob(Use use) {
  use("poll_limit_bytes", &Tuning::poll_limit_bytes, KnobRange{0, 1 << 30});
  use("queue_depth", &Tuning::queue_depth, KnobRange{0, kMaxSlots});
  use("ring_slots", &Tuning::ring_slots, KnobRange{0, kMaxSlots});
  use("scout_slots", &Tuning::scout_slots, KnobRange{-1, 64});
  use("pins_attention", &Tuning::pins_attention, KnobRange{0, 1});
  use("free_members", &Tuning::free_members, KnobRange{0, 1 << 16});
  use("balances_workers", &Tuning::balances_workers, KnobRange{0, 1});
}

template <class Use>
void for_each_knob_of_bodies(Use use) {
  use("tasks", &Tuning::tasks, KnobRange{1, 1 << 16});
  use("members", &Tuning::members, KnobRange{1, 1 << 16});
  use("queue_depth", &Tuning::queue_depths, KnobRange{1, kMaxSlots});
}

std::optional<int> integer_in(std::string_view text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

void set_knob(Tuning& tuning, std::string_view choice) {
  const std::string_view shown = choice.substr(0, 40);
  const std::string_view knob = choice.substr(0, choice.find('='));
  const auto value_in = [&](KnobRange range) {
    const std::optional<int> value = integer_in(choice.substr(std::min(knob.size() + 1, choice.size())));
    if (!value || *value < range.least || *value > range.most)
      fail<InputError>("{:?} must have a value from {} to {}", shown, range.least, range.most);
    return *value;
  };
  bool is_known = false;
  for_each_knob([&]<class Number>(std::string_view name, Number Tuning::* member, KnobRange range) {
    if (knob != name) return;
    tuning.*member = static_cast<Number>(value_in(range));
    is_known = true;
  });
  for_each_knob_of_bodies([&](const std::string& name, auto member, KnobRange range) {
    if (!knob.starts_with(name + ".")) return;
    const std::optional<int> body = integer_in(knob.substr(name.size() + 1));
    if (!body) return;
    (tuning.*member)[*body] = value_in(range);
    is_known = true;
  });
  require(is_known, "{:?} names no knob", shown);
}

}  // namespace

std::string choices_of(const Tuning& tuning) {
  const Tuning usual;
  std::vector<std::string> choices;
  for_each_knob([&](std::string_view name, auto member, KnobRange /*range*/) {
    if (tuning.*member != usual.*member) choices.push_back(fmt::format("{}={:d}", name, tuning.*member));
  });
  for_each_knob_of_bodies([&](std::string_view name, auto member, KnobRange /*range*/) {
    for (const auto& [body, value] : tuning.*member)
      choices.push_back(fmt::format("{}.{}={}", name, body, value));
  });
  return fmt::format("{}", fmt::join(choices, " "));
}

Tuning with_choices(Tuning tuning, std::string_view choices) {
  std::istringstream words{std::string(choices)};
  for (std::string choice; words >> choice;) set_knob(tuning, choice);
  return tuning;
}

}  // namespace onekernel
