// Steps, and the token loop that makes them. The host and the device both compile this file.
#pragma once

#include "ops/layout.h"

// Device code has no std::array.
// NOLINTBEGIN(*-avoid-c-arrays)
namespace onekernel {

constexpr int kMaxStopIds = 16;

// The work of one launch: read a prompt, then choose tokens greedily. Pointers are the back end's own.
struct Request {
  const int* prompt;
  int prompt_length;   // at least 1
  int first_position;  // of the prompt; the cache holds the positions before it
  int prompt_width;    // tokens of the prompt in one step, 1 to kMaxWidth
  int new_tokens;      // at most this many; with 0, only the prompt runs
  const int* pages;    // the page of each kPagePositions positions
  int stop_count;
  int stop_ids[kMaxStopIds];
};

// The tokens that go through the plan together. They belong to one sequence and have consecutive
// positions. Each attends to the cache below position[0], and to the step's tokens up to itself.
struct Step {
  int width;
  int id[kMaxWidth];
  int position[kMaxWidth];
};

// Where a request stands. Every worker may keep its own copy: they all decide alike.
struct TokenLoop {
  int read = 0;      // tokens of the prompt that have been put in a step
  int produced = 0;  // new tokens so far

  // Makes the next step of the prompt.
  ONEKERNEL_SHARED void read_prompt(const Request& request, Step& step) {
    const int left = request.prompt_length - read;
    step.width = left < request.prompt_width ? left : request.prompt_width;
    for (int i = 0; i < step.width; ++i) {
      step.id[i] = request.prompt[read + i];
      step.position[i] = request.first_position + read + i;
    }
    read += step.width;
  }

  // Whether the choice after the last token of the step just run is a new token.
  [[nodiscard]] ONEKERNEL_SHARED bool yields_token(const Request& request) const {
    return read == request.prompt_length && produced < request.new_tokens;
  }

  // Replaces the step just run, whose last token chose `choice`. Returns false if there is no next one.
  ONEKERNEL_SHARED bool advance(const Request& request, int choice, Step& step) {
    if (read < request.prompt_length) {
      read_prompt(request, step);
      return true;
    }
    if (++produced >= request.new_tokens) return false;
    for (int i = 0; i < request.stop_count; ++i)
      if (request.stop_ids[i] == choice) return false;
    step.position[0] = step.position[step.width - 1] + 1;
    step.id[0] = choice;
    step.width = 1;
    return true;
  }
};

}  // namespace onekernel
// NOLINTEND(*-avoid-c-arrays)
