#include "compiler/event_maker.h"

#include <set>

#include "base/util.h"

namespace onekernel {
namespace {

bool contains(const TaskSet& set, const TaskSet& subset) {
  return std::ranges::all_of(subset, [&](const Interval& run) {
    const auto found = std::ranges::lower_bound(set, run.end, {}, &Interval::end);
    return found != set.end() && found->begin <= run.begin;
  });
}

}  // namespace

bool EventMaker::RunOrder::operator()(const TaskSet& a, const TaskSet& b) const {
  const auto key = [](const Interval& run) { return std::pair(run.begin, run.end); };
  return std::ranges::lexicographical_compare(a, b, {}, key, key);
}

void EventMaker::wait_for(Task& task, const TaskSet& producers, HandOff hand_off, Reach reach) {
  const bool polled = hand_off == HandOff::polled;
  for (const Interval& run : producers) graph_.dependencies += run.size();
  for (const int wait : task.waits)
    if (reach == Reach::own_rank &&
        contains(polled ? pasts_[wait].finished : pasts_[wait].visible, producers))
      return;
  const auto [event, is_new] = events_[reach].try_emplace(producers, count_of(graph_.events));
  if (is_new) add_event(producers, hand_off, reach);
  task.waits.push_back(event->second);
}

void EventMaker::add_event(const TaskSet& producers, HandOff hand_off, Reach reach) {
  const bool polled = hand_off == HandOff::polled;
  Event event{.hand_off = hand_off, .spans_ranks = reach != Reach::own_rank};
  std::set<int> earlier;
  for (const Interval& run : producers)
    for (auto task = static_cast<int>(run.begin); task < run.end; ++task) {
      event.producers.push_back(task);
      earlier.insert(graph_.tasks[task].waits.begin(), graph_.tasks[task].waits.end());
    }
  Past past{producers, polled ? TaskSet{} : producers};
  for (const int wait : earlier) {
    const Past& before = pasts_[wait];
    past.finished.insert(past.finished.end(), before.finished.begin(), before.finished.end());
    if (!polled) past.visible.insert(past.visible.end(), before.visible.begin(), before.visible.end());
  }
  if (reach == Reach::some_ranks) past = {};
  pasts_.push_back({joined(std::move(past.finished)), joined(std::move(past.visible))});
  graph_.events.push_back(std::move(event));
}

}  // namespace onekernel
