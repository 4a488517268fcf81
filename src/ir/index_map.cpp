#include "ir/index_map.h"

#include <algorithm>

#include "base/check.h"

namespace onekernel {
namespace {

bool only_shifts(const Reindex& reindex) { return reindex.digits == std::vector{Digit{}}; }

}  // namespace

std::int64_t IndexMap::operator()(std::int64_t column) const {
  for (const Reindex& reindex : chain) {
    std::int64_t next = reindex.offset;
    for (const Digit& digit : reindex.digits) {
      const std::int64_t shifted = (digit.divisor == 1 ? column : column / digit.divisor) + digit.shift;
      next += (digit.modulus == 0 ? shifted : shifted % digit.modulus) * digit.stride;
    }
    column = next;
  }
  return column;
}

IndexMap IndexMap::then(Reindex next) const {
  if (next.digits.empty()) return {{std::move(next)}};
  IndexMap map = *this;
  if (only_shifts(next) && !map.chain.empty()) {
    map.chain.back().offset += next.offset;
  } else if (!only_shifts(next) || next.offset != 0) {
    map.chain.push_back(std::move(next));
  }
  return map;
}

IndexMap IndexMap::followed_by(const IndexMap& next) const {
  IndexMap map = *this;
  for (const Reindex& reindex : next.chain) map = map.then(reindex);
  return map;
}

std::vector<Interval> IndexMap::image(Interval columns) const {
  if (columns.empty()) return {};
  if (std::ranges::all_of(chain, only_shifts)) return {{(*this)(columns.begin), (*this)(columns.end)}};
  std::vector<Interval> runs;
  for (std::int64_t column = columns.begin; column < columns.end; ++column) {
    const std::int64_t at = (*this)(column);
    if (!runs.empty() && runs.back().end == at) {
      ++runs.back().end;
    } else {
      runs.push_back({at, at + 1});
    }
  }
  return joined(std::move(runs));
}

std::vector<Interval> joined(std::vector<Interval> intervals) {
  std::ranges::sort(intervals, {}, &Interval::begin);
  std::vector<Interval> result;
  for (const Interval& next : intervals) {
    if (!result.empty() && next.begin <= result.back().end) {
      result.back().end = std::max(result.back().end, next.end);
    } else {
      result.push_back(next);
    }
  }
  return result;
}

std::string to_string(const IndexMap& map, const std::string& column) {
  std::string text = column;
  for (const Reindex& reindex : map.chain) {
    std::vector<std::string> terms;
    for (const Digit& digit : reindex.digits) {
      std::string term = text;
      if (digit.divisor != 1) term += fmt::format(" / {}", digit.divisor);
      if (digit.shift != 0) term = fmt::format("({} + {})", term, digit.shift);
      if (digit.modulus != 0) term += fmt::format(" % {}", digit.modulus);
      if (digit.stride != 1) term += fmt::format(" * {}", digit.stride);
      terms.push_back(std::move(term));
    }
    if (reindex.offset != 0 || terms.empty()) terms.push_back(std::to_string(reindex.offset));
    text = "(" + terms.front();
    for (std::size_t i = 1; i < terms.size(); ++i) text += " + " + terms[i];
    text += ')';
  }
  return text;
}

}  // namespace onekernel
