#include <algorithm>
#include <exception>
#include <thread>

#include "base/check.h"
#include "runtime/backend.h"

namespace onekernel {

Launch reading(std::span<const std::int32_t> ids, std::int64_t first_position, std::span<const int> pages,
               const std::stop_token& stop) {
  return {.request = {.prompt = ids.data(),
                      .prompt_length = static_cast<int>(ids.size()),
                      .first_position = static_cast<int>(first_position),
                      .prompt_width = kMaxWidth,
                      .new_tokens = 0,
                      .pages = pages.data()},
          .stop = stop};
}

void Backend::run(const Launch& launch) {
  const Request& request = launch.request;
  ensure(request.unread == 0 || (request.prompt_width == request.prompt_length && request.new_tokens == 0),
         "a launch with unread tokens must be one step");
  const int read = request.first_position + request.prompt_length;
  const int given = read + request.unread;
  Sequence sequence{.cached = request.first_position,
                    .given = given,
                    .prompt_length = given,
                    .end = read + request.new_tokens,
                    .most_rows = request.prompt_width,
                    .stop_count = count_of(request.stop_ids)};
  ensure(sequence.stop_count <= kMaxStopIds, "a launch has {} stop ids", sequence.stop_count);
  std::ranges::copy(request.stop_ids, std::begin(sequence.stop_ids));
  // The last choice is never read.
  const std::int64_t pages = ceil_div(std::max(read, sequence.end - 1), kPagePositions);
  enter(0, sequence, std::span(request.prompt, given - request.first_position),
        std::span(request.pages, pages));

  is_traced_ = launch.trace != nullptr;
  bool wanted = true;
  std::exception_ptr failure;
  std::vector<Report> reports;
  for (bool more = true; more; reports.clear()) {
    if (!wanted || launch.stop.stop_requested()) leave(0);
    more = poll(reports);
    if (reports.empty()) std::this_thread::yield();
    for (const Report& report : reports) {
      try {
        if (report.ending == Ending::not_finite) throw Error(kNotFiniteMessage);
        if (wanted && report.token != kNoToken && launch.on_token && !launch.stop.stop_requested())
          wanted = launch.on_token(report.token);
      } catch (...) {
        failure = std::current_exception();
        wanted = false;
      }
    }
  }
  is_traced_ = false;
  if (failure) std::rethrow_exception(failure);
  if (launch.trace != nullptr) *launch.trace = read_trace();
}

}  // namespace onekernel
