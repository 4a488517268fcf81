// A back end without a model. Like a GPU it runs beside the host: a poll finds any number of steps done, and
// one under way. A row's logits are a hash of all that its pages hold, so any wrong page changes its tokens.
#pragma once

#include <atomic>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "cpu/token_loop.h"
#include "engine/counter.h"
#include "engine/pool_size.h"
#include "support/random.h"

namespace onekernel::test {

inline Placement fake_placement(int seats, int max_model_len) {
  Model model = counter();
  model.max_positions = max_model_len;
  return place_on(cpu_target(1), model, {.max_num_seqs = seats});
}

class FakeBackend final : public Backend {
 public:
  FakeBackend(const Placement& placement, std::int64_t pages, std::uint64_t seed = 0, int wide_rows = 0)
      : Backend(*placement.plan, capacity_of(placement.limits), wide_rows),
        plan_(placement.plan),
        memory_(mail_bytes(*placement.plan, capacity_of(placement.limits))),
        cache_(pages * kPagePositions),
        random_(seed) {
    place_mail(memory_.data());
    loop_ = std::make_unique<cpu::TokenLoop>(mail(), *plan_);
  }

  std::atomic<bool> fails = false;    // the next time that it is polled
  int most_steps = 3;                 // in a poll
  int poison = kNoToken;              // an id whose row has logits that are not finite
  int short_context = kMaxPositions;  // a sequence that is given more tokens has other bits at every position

  std::vector<float> read(int /*tensor*/, Interval /*rows*/) override { return std::vector<float>(64); }
  double plain_read_seconds(std::int64_t /*bytes*/) override { throw std::logic_error("it has no memory"); }

 private:
  void start_loop(int /*rows*/, bool /*traced*/) override {}
  void reset_loop() override { loop_ = std::make_unique<cpu::TokenLoop>(mail(), *plan_); }
  std::vector<TaskTimes> read_trace() override { return {}; }

  // It too has other bits than the steps.
  void start_chunk(int first_position, std::span<const int> ids, std::span<const int> pages) override {
    chunk_ = [=, this] {
      for (int i = 0; i < count_of(ids); ++i)
        write(pages.data(), first_position + i, ~ids[i], sequence_of_chunk());
    };
  }

  bool follow_loop() override {
    if (fails.exchange(false)) {
      std::ranges::fill(cache_, 0);
      step_ = {};
      chunk_ = nullptr;
      throw DeviceError("the fake device broke");
    }
    for (int steps = random_.below(most_steps + 1); steps > 0; --steps) {
      if (chunk_) {
        std::exchange(chunk_, nullptr)();
        return false;
      }
      finish_step();
      if ((mail().box->host.version & HostState::kHalt) != 0) return false;
      step_ = loop_->next_step();
      if (step_.width == 0) return false;
    }
    return true;
  }

  [[nodiscard]] const int* pages_of(int row) const { return mail().pages + mail().pages_at(step_.seat[row]); }

  std::uint64_t& slot(const int* pages, int position) {
    return cache_.at(pages[position / kPagePositions] * kPagePositions + position % kPagePositions);
  }

  void write(const int* pages, int position, int id, const Sequence& sequence) {
    if (sequence.given > short_context) id += 2 * kCounterTokens;
    slot(pages, position) = mixed((position > 0 ? slot(pages, position - 1) : 0) + kGolden + id);
  }

  void finish_step() {
    for (int row = 0; row < step_.width; ++row)
      write(pages_of(row), step_.position[row], step_.id[row], mail().box->sequences[step_.seat[row]]);
    const auto logits = [&](int /*model*/, int row) {
      std::uint64_t hash = 0;
      for (int position = 0; position <= step_.position[row]; ++position)
        hash += slot(pages_of(row), position);
      std::vector<float> values(vocabulary());
      for (float& value : values) value = static_cast<float>(mixed(hash += kGolden) >> 40) * 0x1p-22F;
      if (step_.id[row] == poison) std::ranges::fill(values, NAN);
      return values;
    };
    const auto argmax = [&](int row) {
      const std::vector<float> values = logits(0, row);
      return static_cast<int>(std::ranges::max_element(values) - values.begin());
    };
    loop_->finish(step_, {logits, argmax});
    step_ = {};
  }

  std::shared_ptr<const Plan> plan_;
  std::vector<std::byte> memory_;
  std::vector<std::uint64_t> cache_;
  testing::Random random_;
  std::unique_ptr<cpu::TokenLoop> loop_;
  Step step_{};
  std::function<void()> chunk_;
};

}  // namespace onekernel::test
