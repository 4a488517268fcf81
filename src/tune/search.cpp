#include "tune/search.h"

#include <algorithm>

#include "base/statistics.h"
#include "base/util.h"

namespace onekernel {
namespace {

// With more pairs of runs, a smaller gain would show above the noise, and fewer candidates fit the budget.
constexpr int kScreenPairs = 2;
constexpr int kGuardPairs = 3;
constexpr int kDuelPairs = 8;
// Student's t for so many pairs, one-sided at 0.5%.
constexpr double kDuelStandardErrors = 3.5;
// A smaller gain may be steady here, and yet be due to this process's addresses.
constexpr double kLeastGain = 0.005;
constexpr double kMostLossElsewhere = 0.02;
// To add a change, and then to confirm the winner.
constexpr int kPairsToWin = 2 * kDuelPairs + 2 * kGuardPairs;

bool wins(const Gain& gain) { return gain.mean > std::max(gain.noise, kLeastGain); }

class Search {
 public:
  Search(Trials& trials, const Candidate& usual, double budget_seconds)
      : trials_(trials), usual_(usual), best_(usual), budget_seconds_(budget_seconds) {}

  Found run(const std::string& earlier) && {
    time(usual_, Scene::lone);
    if (!earlier.empty()) challenge(attempts_.emplace_back(Attempt{.change = earlier}));
    add_neighbours();
    while (has_time() && !with_verdict(Verdict::untried).empty()) {
      const Tuning before = best_.tuning;
      for (Attempt* attempt : screen())
        if (has_time(kPairsToWin)) challenge(*attempt);
      if (best_.tuning != before && has_time()) add_neighbours();
    }
    return confirm();
  }

 private:
  double time(const Candidate& candidate, Scene scene) {
    const double began = trials_.seconds();
    const double step = trials_.time(candidate, scene);
    if (scene != Scene::lone) return step;
    run_seconds_.push_back(trials_.seconds() - began);
    if (candidate.tuning == usual_.tuning) default_seconds_.push_back(step);
    return step;
  }

  [[nodiscard]] bool has_time(int pairs = kScreenPairs + kPairsToWin) const {
    return trials_.seconds() + 2 * pairs * mean_of(run_seconds_) <= budget_seconds_;
  }

  // The two take turns at going first, so that a drift of the clocks favours neither.
  std::vector<double> gains(const Candidate& base, const Candidate& other, int pairs,
                            Scene scene = Scene::lone) {
    std::vector<double> gains;
    for (int pair = 0; pair < pairs; ++pair) {
      const bool base_leads = pair % 2 == 0;
      const double first = time(base_leads ? base : other, scene);
      const double second = time(base_leads ? other : base, scene);
      gains.push_back(1 - (base_leads ? second / first : first / second));
    }
    return gains;
  }

  Gain duel(const Candidate& base, const Candidate& other) {
    const std::vector<double> each = gains(base, other, kDuelPairs);
    return {mean_of(each), kDuelStandardErrors * standard_error_of(each)};
  }

  std::vector<Attempt*> with_verdict(Verdict verdict) {
    std::vector<Attempt*> found;
    for (Attempt& attempt : attempts_)
      if (attempt.verdict == verdict) found.push_back(&attempt);
    return found;
  }

  // No change is attempted twice.
  void add_neighbours() {
    for (Attempt& attempt : trials_.attempts_from(best_))
      if (std::ranges::count(attempts_, attempt.change, &Attempt::change) == 0)
        attempts_.push_back(std::move(attempt));
  }

  // Takes the verdict from judge(), unless the candidate fails.
  template <class Judge>
  static void decide(Attempt& attempt, const Candidate& candidate, Judge judge) {
    attempt.fault = candidate.fault;
    try {
      if (attempt.fault.empty()) attempt.verdict = judge();
    } catch (const CandidateFault& fault) {
      attempt.fault = fault.what();
    }
    if (!attempt.fault.empty()) attempt.verdict = Verdict::failed;
  }

  // For half of the time that is left, the likeliest first. Gives the promising ones, the best first.
  std::vector<Attempt*> screen() {
    std::vector<Attempt*> waiting = with_verdict(Verdict::untried);
    std::ranges::stable_sort(waiting, std::greater{}, [](const Attempt* attempt) {
      return attempt->predicted_gain > kLeastGain ? attempt->predicted_gain : std::nullopt;
    });
    const double until = std::midpoint(trials_.seconds(), budget_seconds_);
    std::vector<Attempt*> promising;
    for (std::span left(waiting); !left.empty() && has_time() && trials_.seconds() <= until;) {
      const std::span wave = left.first(std::min(trials_.jobs(), count_of(left)));
      left = left.subspan(wave.size());
      std::vector<Tuning> tunings;
      for (const Attempt* attempt : wave) tunings.push_back(with_choices(best_.tuning, attempt->change));
      const std::vector<Candidate> candidates = trials_.prepare(tunings);
      for (int i = 0; i < count_of(wave) && has_time(); ++i) {
        decide(*wave[i], candidates[i], [&] {
          wave[i]->measured_gain = mean_of(gains(best_, candidates[i], kScreenPairs));
          return wave[i]->measured_gain > kLeastGain ? Verdict::untried : Verdict::no_faster;
        });
        if (wave[i]->verdict == Verdict::untried) promising.push_back(wave[i]);
      }
    }
    std::ranges::stable_sort(promising, std::greater{}, &Attempt::measured_gain);
    return promising;
  }

  // To the default plan, so that small losses cannot add up. One that a few runs show is timed again.
  bool loses_in(Scene scene, const Candidate& candidate) {
    const auto loses = [&](int pairs) {
      return median_of(gains(usual_, candidate, pairs, scene)) < -kMostLossElsewhere;
    };
    return loses(kGuardPairs) && loses(kDuelPairs);
  }

  void challenge(Attempt& attempt) {
    Candidate candidate = std::move(trials_.prepare({with_choices(best_.tuning, attempt.change)}).front());
    decide(attempt, candidate, [&] {
      const Gain gain = duel(best_, candidate);
      attempt.measured_gain = gain.mean;
      if (!wins(gain)) return Verdict::no_faster;
      if (loses_in(Scene::long_context, candidate) || loses_in(Scene::batch, candidate))
        return Verdict::slower_elsewhere;
      return Verdict::kept;
    });
    if (attempt.verdict == Verdict::kept) best_ = std::move(candidate);
  }

  // Among many candidates some are lucky, so the winner is timed afresh.
  Found confirm() {
    // If candidates have failed because the device has, this throws.
    time(usual_, Scene::lone);
    const Gain gain = best_.tuning == usual_.tuning ? Gain{} : duel(usual_, best_);
    const Tuning& winner = wins(gain) ? best_.tuning : usual_.tuning;
    for (Attempt* attempt : with_verdict(Verdict::kept))
      if (with_choices(winner, attempt->change) != winner) attempt->verdict = Verdict::no_faster;
    return {choices_of(winner), median_of(default_seconds_), wins(gain) ? gain : Gain{},
            std::move(attempts_)};
  }

  Trials& trials_;
  const Candidate& usual_;
  Candidate best_;
  double budget_seconds_;
  std::vector<Attempt> attempts_;
  std::vector<double> default_seconds_;
  std::vector<double> run_seconds_;  // of the budget
};

}  // namespace

Found search(Trials& trials, const Candidate& usual, const std::string& earlier, double budget_seconds) {
  return Search(trials, usual, budget_seconds).run(earlier);
}

}  // namespace onekernel
