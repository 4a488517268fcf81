// The host's side of the mailbox.
#include "runtime/backend.h"

#include <algorithm>
#include <atomic>

#include "base/check.h"
#include "onekernel/model.h"

namespace onekernel {
namespace {

// For fewer, steps are quicker: the wide kernel takes as long as three of them, however short its chunk is.
constexpr int kLeastWidePositions = 64;
// Of a chunk while other sequences wait for their next token. A shorter one would leave many SMs idle.
constexpr int kPoliteRows = 1024;

template <class T>
void publish(T& to, T value) {
  std::atomic_ref(to).store(value, std::memory_order_release);
}

}  // namespace

Mail mail_for(const Plan& plan, const Capacity& capacity) {
  const std::int64_t positions = capacity.positions.value_or(plan.layout.pages * kPagePositions);
  return {.positions = static_cast<int>(round_up(positions, kPagePositions)),
          .mask_words = static_cast<int>(round_up(vocabulary_of(plan), kLogitPart) / 32)};
}

int vocabulary_of(const Plan& plan) {
  const auto& outputs = plan.program.outputs;
  if (!outputs.contains(kLogits) || !outputs.contains(kNextToken)) return 0;
  return static_cast<int>(plan.program.tensors[outputs.at(kLogits)].columns);
}

std::int64_t Backend::mail_bytes(const Plan& plan, const Capacity& capacity) {
  const Mail mail = mail_for(plan, capacity);
  const std::int64_t words = std::int64_t{mail.positions} + mail.positions / kPagePositions + mail.mask_words;
  return std::int64_t{sizeof(Mailbox)} +
         capacity.seats * (words * 4 + std::int64_t{sizeof(Bias)} * kMaxBiases);
}

Backend::Backend(const Plan& plan, const Capacity& capacity, int wide_rows, int most_rows)
    : tenants_(capacity.seats),
      vocabulary_(vocabulary_of(plan)),
      wide_rows_(wide_rows),
      most_rows_(most_rows),
      least_rows_(plan.trees && plan.trees->nodes > kMaxWidth ? most_rows : kMaxWidth),
      mail_(mail_for(plan, capacity)) {
  ensure(capacity.seats >= 1 && capacity.seats <= kMaxSeats, "a back end cannot have {} seats",
         capacity.seats);
}

const Mail& Backend::place_mail(void* memory) {
  mail_.box = new (memory) Mailbox{};
  mail_.biases = reinterpret_cast<Bias*>(mail_.box + 1);
  mail_.masks = reinterpret_cast<unsigned*>(mail_.biases_of(seats()));
  mail_.tokens = reinterpret_cast<int*>(mail_.mask_of(seats()));
  mail_.pages = mail_.tokens_of(seats());
  return mail_;
}

int Backend::wide_positions(int prompt_length) const {
  // The last token needs its logits, which only a step has.
  const int positions = (prompt_length - 1) / kPagePositions * kPagePositions;
  return wide_rows_ > 0 && positions >= kLeastWidePositions ? positions : 0;
}

void Backend::start_chunk(int /*first_position*/, std::span<const int> /*ids*/,
                          std::span<const int> /*pages*/) {
  fail<InternalError>("this back end has no wide kernel");
}

const Sequence& Backend::sequence_of_chunk() const {
  if (!chunk_) fail<InternalError>("no chunk has started");
  return mail_.box->sequences[chunk_->seat];
}

int Backend::add_draft_chunks(Interval positions, std::span<const int> /*tokens*/,
                              std::span<const int> /*pages*/) {
  return static_cast<int>(positions.begin);
}

Backend::Verifying Backend::verifying() const {
  return {static_cast<std::int64_t>(mail_.box->verifies), static_cast<std::int64_t>(mail_.box->verify_ns)};
}

void Backend::enter(int seat, const Sequence& sequence, std::span<const int> tokens,
                    std::span<const int> pages, std::span<const Bias> biases) {
  Tenant& tenant = tenants_.at(seat);
  const Sampling& sampling = sequence.sampling;
  ensure(!tenant.present, "seat {} is taken", seat);
  ensure(sequence.cached < sequence.given && sequence.cached < sequence.end &&
             sequence.end <= mail_.positions + 1 && sequence.given <= mail_.positions,
         "a sequence goes from position {} over {} to {}, and a seat has {}", sequence.cached, sequence.given,
         sequence.end, mail_.positions);
  ensure(sequence.wide == 0 ||
             (wide_rows_ > 0 && sequence.wide < sequence.given && sampling.prompt_logprobs == kNoLogprobs),
         "a sequence cannot have {} wide positions", sequence.wide);
  ensure(sequence.most_rows >= 1 && sequence.most_rows <= kMaxWidth,
         "a sequence cannot have {} rows in a step", sequence.most_rows);
  const int first = sequence.given - count_of(tokens);
  ensure(first >= 0 &&
             first <= (sampling.adjusts() || sequence.drafting != Drafting::never ? 0 : sequence.cached),
         "a sequence lacks some of its tokens");
  ensure(count_of(biases) == sampling.biases && sampling.biases <= kMaxBiases, "a sequence has {} biases",
         biases.size());
  ensure(vocabulary_ > 0 || (sequence.end <= sequence.given && sampling.prompt_logprobs == kNoLogprobs),
         "new tokens need a plan with the outputs {} and {}", kLogits, kNextToken);

  std::ranges::copy(tokens, mail_.tokens_of(seat) + first);
  std::ranges::copy(biases, mail_.biases_of(seat));
  mail_.box->sequences[seat] = sequence;
  mail_.box->mask_position[seat] = -1;
  // Any number will do that the seat's last sequence did not have.
  tenant = {.present = true,
            .wish = {tenant.wish.serial % (1 << 30) + 1, 0},
            .cached = sequence.cached,
            .wide = sequence.wide,
            .arrival = arrivals_++};
  grant(seat, pages);
}

void Backend::grant(int seat, std::span<const int> pages) {
  const Tenant& tenant = tenants_.at(seat);
  if (!tenant.present || tenant.wish.limit == kLeave) return;
  const int had = tenant.wish.limit / kPagePositions;
  ensure(count_of(pages) >= had && count_of(pages) <= mail_.positions / kPagePositions,
         "a sequence of {} pages cannot have {}", had, pages.size());
  std::ranges::copy(pages.subspan(had), mail_.pages + mail_.pages_at(seat) + had);
  wish(seat, count_of(pages) * kPagePositions);
}

void Backend::allow(int seat, int position, std::span<const unsigned> mask) {
  if (!tenants_.at(seat).present) return;
  ensure(count_of(mask) == ceil_div(vocabulary_, 32), "a mask has {} words for {} tokens", mask.size(),
         vocabulary_);
  std::ranges::copy(mask, mail_.mask_of(seat));
  publish(mail_.box->mask_position[seat], position - 1);
  announce(false);
}

void Backend::leave(int seat) {
  if (tenants_.at(seat).present && tenants_[seat].wish.limit != kLeave) wish(seat, kLeave);
}

void Backend::wish(int seat, int limit) {
  tenants_[seat].wish.limit = limit;
  if (tenants_[seat].is_wide()) return;
  publish(mail_.box->wishes[seat], tenants_[seat].wish);
  announce(false);
}

void Backend::announce(bool halts) {
  const unsigned halt = halts ? HostState::kHalt : state_.version & HostState::kHalt;
  state_.version = ((state_.version + 1) & ~HostState::kHalt) | halt;
  publish(mail_.box->host, state_);
  has_news_ = true;
}

bool Backend::loop_has_work() const {
  return has_news_ && std::ranges::any_of(tenants_, &Tenant::is_in_loop);
}

int Backend::rows_wanted() const {
  if (std::ranges::count_if(tenants_, &Tenant::is_in_loop) > kMaxWidth) return most_rows_;
  for (int seat = 0; least_rows_ > kMaxWidth && seat < seats(); ++seat)
    if (tenants_[seat].is_in_loop() && mail_.box->sequences[seat].drafting != Drafting::never)
      return least_rows_;
  return kMaxWidth;
}

std::optional<Backend::Chunk> Backend::next_chunk() const {
  const Tenant* first = nullptr;
  for (const Tenant& tenant : tenants_)
    if (tenant.is_wide() && tenant.wish.limit > tenant.cached &&
        (first == nullptr || tenant.arrival < first->arrival))
      first = &tenant;
  if (first == nullptr) return std::nullopt;
  const bool others_wait = std::ranges::any_of(tenants_, &Tenant::is_in_loop);
  const int rows = others_wait ? std::min(wide_rows_, kPoliteRows) : wide_rows_;
  return Chunk{static_cast<int>(first - tenants_.data()),
               std::min({first->cached + rows, first->wide, first->wish.limit})};
}

// Chunks and steps take turns. Returns whether there was anything to start.
bool Backend::start() {
  chunk_ = loop_is_due_ && loop_has_work() ? std::nullopt : next_chunk();
  if (!chunk_ && !loop_has_work()) return false;
  ++launches_;
  if (chunk_) {
    Chunk& chunk = *chunk_;
    const int first = tenants_[chunk.seat].cached;
    const std::span tokens(mail_.tokens_of(chunk.seat), chunk.end + 1);
    const std::span pages(mail_.pages + mail_.pages_at(chunk.seat), ceil_div(chunk.end, kPagePositions));
    start_chunk(first, tokens.subspan(first, chunk.end - first), pages);
    const Sequence& sequence = sequence_of_chunk();
    chunk.drafted = sequence.drafting == Drafting::never
                        ? sequence.drafted
                        : add_draft_chunks({sequence.drafted, chunk.end}, tokens, pages);
  } else {
    state_.version &= ~HostState::kHalt;
    publish(mail_.box->host, state_);
    loop_rows_ = rows_wanted();
    start_loop(loop_rows_, is_traced_);
  }
  return true;
}

bool Backend::poll(std::vector<Report>& reports) {
  try {
    is_running_ = (is_running_ || start()) && follow_loop();
  } catch (...) {
    is_running_ = is_traced_ = false;
    chunk_.reset();
    std::ranges::fill(tenants_, Tenant{});
    state_ = {};
    *mail_.box = {};
    reset_loop();
    throw;
  }
  if (!chunk_) {
    // A seat that has just been left may be taken again before the next look.
    const std::size_t known = reports.size();
    take_reports(reports);
    const bool must_switch = reports.size() == known && rows_wanted() != loop_rows_;
    if (!is_running_) has_news_ = mail_.box->version_seen != (state_.version & ~HostState::kHalt);
    if (is_running_ && !loop_is_due_ && (state_.version & HostState::kHalt) == 0 &&
        (next_chunk() || must_switch))
      announce(true);
  } else if (!is_running_) {
    finish_chunk(*chunk_, reports);
    chunk_.reset();
  }
  dismiss_wide_leavers(reports);
  return is_running_ || loop_has_work() || next_chunk();
}

void Backend::finish_chunk(const Chunk& chunk, std::vector<Report>& reports) {
  Tenant& tenant = tenants_[chunk.seat];
  mail_.box->sequences[chunk.seat].cached = tenant.cached = chunk.end;
  mail_.box->sequences[chunk.seat].drafted = chunk.drafted;
  reports.push_back({.seat = chunk.seat, .cached = chunk.end, .drafted = chunk.drafted});
  loop_is_due_ = true;
  wish(chunk.seat, tenant.wish.limit);
}

void Backend::dismiss_wide_leavers(std::vector<Report>& reports) {
  for (int seat = 0; seat < seats(); ++seat) {
    Tenant& tenant = tenants_[seat];
    if (!tenant.is_wide() || tenant.wish.limit != kLeave || (chunk_ && chunk_->seat == seat)) continue;
    tenant.present = false;
    reports.push_back({.seat = seat, .cached = tenant.cached, .ending = Ending::left});
  }
}

void Backend::take_reports(std::vector<Report>& reports) {
  const unsigned before = state_.reports_read;
  for (;; ++state_.reports_read) {
    const unsigned index = state_.reports_read % kReports;
    const std::atomic_ref word(mail_.box->reports[index]);
    if (word.load(std::memory_order_acquire) == 0) break;
    const Outcome outcome = Outcome::from(word.exchange(0));
    if (outcome.token == kMaskMissing || outcome.token == kRejected) continue;

    Tenant& tenant = tenants_[outcome.seat];
    const Sequence& sequence = mail_.box->sequences[outcome.seat];
    if (outcome.ending != Ending::left) ++tenant.cached;
    tenant.present = outcome.ending == Ending::none;
    Report& report = reports.emplace_back(Report{outcome.seat, tenant.cached, outcome.token, outcome.ending});
    if (outcome.ending != Ending::left && outcome.lag < Outcome::kLongLag)
      report.drafted = tenant.cached - outcome.lag;
    report.proposed = outcome.proposed;
    report.is_accepted = outcome.is_accepted;
    const bool is_scored = outcome.token != kNoToken ? sequence.sampling.logprobs != kNoLogprobs
                                                     : sequence.sampling.prompt_logprobs != kNoLogprobs &&
                                                           tenant.cached < sequence.given;
    if (is_scored && outcome.ending != Ending::left) report.scores = mail_.box->scores[index];
  }
  if (state_.reports_read == before) return;
  loop_is_due_ = false;
  publish(mail_.box->host, state_);
}

}  // namespace onekernel
