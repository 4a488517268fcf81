#include "lift/mask.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "base/util.h"

namespace onekernel::lift {
namespace {

// Entries that one sample may have. More would check more rows of a long context, and take longer.
constexpr std::int64_t kSampleEntries = std::int64_t{1} << 22;

// `rows` runs of `count` keys. Each run starts further on by the steps.
struct Sample {
  std::int64_t query = 0;
  std::int64_t key = 0;
  std::int64_t rows = 1;
  std::int64_t query_step = 1;
  std::int64_t key_step = 0;
  std::int64_t count = 1;
};

Sample diagonal(std::int64_t length, std::int64_t back) {
  return {std::max<std::int64_t>(back, 0), std::max<std::int64_t>(-back, 0), length - std::abs(back), 1, 1};
}

class Examiner {
 public:
  Examiner(Fixed& fixed, const Grid& grid) : fixed_(fixed), grid_(grid), length_(grid.length) {
    const auto varies = [&](Value value) {
      const Part all = part(value, {.rows = length_, .count = length_});
      return grid.heads.axes.size() > 1 || (grid.heads.size() > 1 && fixed.may_vary(all));
    };
    if (!varies(grid.bias) && !(grid.factor && varies(*grid.factor))) grid_.heads = {};
    heads_ = grid_.heads.size();
    own_ = fixed.evaluate(part(grid.bias, diagonal(length_, 0)));
  }

  Mask run() && {
    constexpr float kLargestOwn = 1e6;
    require(std::ranges::all_of(own_, [](float own) { return std::abs(own) < kLargestOwn; }),
            "has an attention mask that hides a token from itself, or replaces its score");
    find_band();
    const std::int64_t rows = std::max<std::int64_t>(kSampleEntries / heads_ / length_, 2);
    if (rows >= length_) {
      check({.rows = length_, .count = length_});
    } else {
      const std::int64_t some = ceil_div(rows, 4);
      check({.rows = some, .count = length_});
      check({.query = length_ - some, .rows = some, .count = length_});
      // An odd step meets every phase of blocks whose size is a power of two.
      const std::int64_t step = (length_ / ceil_div(rows, 2) - 1) | 1;
      check({.rows = ceil_div(length_, step), .query_step = step, .count = length_});
      check({.rows = length_});
      for (const std::int64_t back : {std::int64_t{-1}, std::int64_t{1}, band_ - 1, band_})
        if (back < length_) check(diagonal(length_, back));
    }
    if (std::ranges::count(slopes_, 0.0F) == heads_) slopes_.clear();
    return {band_ == length_ ? 0 : band_, std::move(slopes_),
            std::ranges::count(own_, 0.0F) != std::ssize(own_)};
  }

 private:
  [[nodiscard]] Part part(Value value, const Sample& sample) const {
    const auto place = [&](std::int64_t query, std::int64_t key) {
      return query * grid_.query_pitch + key * grid_.key_pitch;
    };
    const Layout entries{
        {{sample.rows, place(sample.query_step, sample.key_step)}, {sample.count, place(0, 1)}},
        place(sample.query, sample.key)};
    return {value, joined(grid_.heads, entries)};
  }

  // From the last query, which could see the most.
  void find_band() {
    const std::vector<float> last =
        fixed_.evaluate(part(grid_.bias, {.query = length_ - 1, .count = length_}));
    for (band_ = 1; band_ < length_ && last[length_ - 1 - band_] - last[length_ - band_] > kHidden;) ++band_;
    const std::vector<float> first = fixed_.evaluate(part(grid_.bias, {.query = 1, .count = 2}));
    slopes_.assign(heads_, 0);
    for (std::int64_t head = 0; head < heads_ && band_ > 1; ++head) {
      const float* early = &first[2 * head];
      const float* late = &last[(head + 1) * length_ - 2];
      // The smaller numbers have lost less to rounding.
      const float* pair = std::abs(early[0]) <= std::abs(late[1]) ? early : late;
      slopes_[head] = pair[1] - pair[0];
    }
  }

  void check(const Sample& sample) {
    const std::vector<float> biases = fixed_.evaluate(part(grid_.bias, sample));
    const std::vector<float> factors =
        grid_.factor ? fixed_.evaluate(part(*grid_.factor, sample)) : std::vector<float>{};
    std::size_t at = 0;
    for (std::int64_t head = 0; head < heads_; ++head)
      for (std::int64_t row = 0; row < sample.rows; ++row)
        for (std::int64_t i = 0; i < sample.count; ++i, ++at)
          check(head, sample.query + row * sample.query_step, sample.key + row * sample.key_step + i,
                biases[at], factors.empty() ? 1 : factors[at]);
  }

  void check(std::int64_t head, std::int64_t query, std::int64_t key, float bias, float factor) const {
    const float own = own_[head * length_ + query];
    const float wanted = own - slopes_[head] * static_cast<float>(query - key);
    if (key > query || query - key >= band_) {
      if (bias - std::min(own, wanted) < kHidden) return;
      require(key < query || bias >= std::min(own, wanted) - 10,
              "is not causal: its mask lowers a later position's score by only {:.0f}, so use -inf",
              std::min(own, wanted) - bias);
      require(key < query, "is not causal: position {} attends to position {}", query, key);
      fail<InputError>(
          "has an attention mask that is neither causal nor a sliding window: position {} sees {}, "
          "but position {} sees only the last {}",
          query, key, length_ - 1, band_);
    }
    constexpr float kRounding = 1e-6F;
    if (factor == 1 && std::abs(bias - wanted) <= kRounding * (std::abs(own) + std::abs(wanted) + 1)) return;
    require(!(bias - wanted < kHidden),
            "has an attention mask that is neither causal nor a sliding window: position {} does not see {}",
            query, key);
    fail<InputError>("changes attention's scores by their positions, other than by a mask or ALiBi");
  }

  Fixed& fixed_;
  Grid grid_;
  std::int64_t length_;
  std::int64_t heads_ = 1;  // that can differ
  std::vector<float> own_;  // the bias of each query's own key
  std::int64_t band_ = 0;
  std::vector<float> slopes_;
};

}  // namespace

Mask find_mask(Fixed& fixed, const Grid& grid) {
  Mask mask = Examiner(fixed, grid).run();
  if (mask.slopes.size() == 1) mask.slopes.resize(grid.heads.size(), float{mask.slopes[0]});
  return mask;
}

}  // namespace onekernel::lift
