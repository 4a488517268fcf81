// What the search asks of a device, and of a clock.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compiler/tuning.h"
#include "cuda/cuda_backend.h"
#include "onekernel/tune.h"

namespace onekernel {

// A candidate must be faster in the first, and no slower in the others.
enum class Scene : std::uint8_t { lone, long_context, batch };

struct Candidate {
  Tuning tuning;
  std::shared_ptr<const Plan> plan;
  cuda::Kernel kernel;
  std::string fault;  // why it must not be timed
};

// It ends a candidate, where any other error ends the search.
struct CandidateFault : Error {
  using Error::Error;
};

class Trials {
 public:
  virtual ~Trials() = default;

  // Since the search began.
  [[nodiscard]] virtual double seconds() const = 0;
  // How many candidates are prepared in about the time of one.
  [[nodiscard]] virtual int jobs() const = 0;
  // Its neighbours, each of which is untried, pruned or failed.
  virtual std::vector<Attempt> attempts_from(const Candidate& base) = 0;
  // Plans, verifies and compiles each, and compares its results with the default plan's.
  virtual std::vector<Candidate> prepare(const std::vector<Tuning>& tunings) = 0;
  // A step's seconds, in one short run. Throws CandidateFault.
  virtual double time(const Candidate& candidate, Scene scene) = 0;
};

}  // namespace onekernel
