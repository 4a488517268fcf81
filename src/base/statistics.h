// None of these takes an empty list.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace onekernel {

inline double mean_of(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

inline double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

// The sum of the products of their distances from their means.
inline double scatter_of(const std::vector<double>& xs, const std::vector<double>& ys) {
  const double x = mean_of(xs);
  const double y = mean_of(ys);
  double sum = 0;
  for (std::size_t i = 0; i < xs.size(); ++i) sum += (xs[i] - x) * (ys[i] - y);
  return sum;
}

// Of the mean of at least two.
inline double standard_error_of(const std::vector<double>& values) {
  const auto count = static_cast<double>(values.size());
  return std::sqrt(scatter_of(values, values) / (count * (count - 1)));
}

// Of the line of least squares, or 0 if all `xs` are the same.
inline double intercept_of(const std::vector<double>& xs, const std::vector<double>& ys) {
  const double spread = scatter_of(xs, xs);
  return spread > 0 ? mean_of(ys) - scatter_of(xs, ys) / spread * mean_of(xs) : 0;
}

}  // namespace onekernel
