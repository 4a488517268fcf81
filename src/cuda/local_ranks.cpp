#include "cuda/local_ranks.h"

#include <cstring>
#include <ranges>

#include "base/check.h"
#include "base/util.h"

namespace onekernel::cuda {
namespace {

// In a message, before the ids and the pages.
constexpr int kOrderWords = 5;

}  // namespace

std::string to_message(const Order& order) {
  std::vector<int> words{order.rows, order.empties ? 1 : 0, order.first_position, order.given,
                         count_of(order.ids)};
  words.insert(words.end(), order.ids.begin(), order.ids.end());
  words.insert(words.end(), order.pages.begin(), order.pages.end());
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int)};
}

Order order_in(const std::string& message) {
  std::vector<int> words(message.size() / sizeof(int));
  ensure(count_of(words) >= kOrderWords, "rank 0 sent a message of {} bytes", message.size());
  std::memcpy(words.data(), message.data(), words.size() * sizeof(int));
  ensure(words[4] >= 0 && words[4] <= count_of(words) - kOrderWords, "rank 0 sent fewer than {} ids",
         words[4]);
  const auto ids = words.begin() + kOrderWords;
  return {.rows = words[0],
          .empties = words[1] != 0,
          .first_position = words[2],
          .given = words[3],
          .ids = {ids, ids + words[4]},
          .pages = {ids + words[4], words.end()}};
}

LocalRanks::LocalRanks(const Plan& plan, const Kernel& kernel, const Options& options, const Mail& mail,
                       const Weights& weights, const LoadProgress& progress) {
  const std::vector<int> local = options.ranks.local(plan.target.ranks);
  for (const int rank : local)
    ranks_.emplace_back(rank, Context(options.ranks.gpu_of(rank)), plan, kernel, options, mail);
  for (int i = 0; i < count_of(local); ++i) ranks_[i].load(weights, one_of(progress, i, count_of(local)));
  connect(options.ranks);
}

LocalRanks::~LocalRanks() {
  try {
    synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): then no kernel runs
  }
}

// Between processes it also waits until all have loaded.
void LocalRanks::connect(const Ranks& where) {
  std::vector<char*> memories;
  if (where.group) {
    const auto entered = first().context().enter();
    for (const std::string& handle : where.group->all_gather(export_memory(first().memory())))
      memories.push_back(count_of(memories) == where.group->rank()
                             ? first().memory()
                             : remote_.emplace_back(first().context(), handle).data());
  } else {
    for (const Rank& rank : ranks_) {
      memories.push_back(rank.memory());
      for (const Rank& other : ranks_) rank.context().reach(other.context());
    }
  }
  for (Rank& rank : ranks_) rank.connect(memories);
}

void LocalRanks::start(Order order) {
  // Some may still run, if the last launch could not be started on all.
  if (ranks_.size() > 1) synchronize();
  ++launches_;
  order_ = std::move(order);
  if (order_.rows > 0)
    for (Rank& rank : ranks_) rank.prepare_loop(order_.rows, order_.empties);
  // Rank 0 comes last, since more may be queued behind its kernel, and ranks on one GPU may share a queue.
  for (Rank& rank : std::views::reverse(ranks_))
    order_.rows > 0
        ? rank.start_loop(launches_, order_.rows, order_.is_traced)
        : rank.start_chunk(launches_, order_.first_position, order_.ids, order_.pages, order_.given);
}

bool LocalRanks::are_idle() {
  if (!std::ranges::all_of(ranks_, &Rank::idle)) return false;
  std::optional<Rank::Failure> earliest;
  for (Rank& rank : ranks_)
    if (auto failure = rank.take_failure(); failure && (!earliest || failure->task < earliest->task))
      earliest = std::move(failure);
  if (earliest) throw DeviceError(earliest->text);
  return true;
}

void LocalRanks::synchronize() const { std::ranges::for_each(ranks_, &Rank::synchronize); }

}  // namespace onekernel::cuda
