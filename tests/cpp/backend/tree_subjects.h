// Targets with drafts, and the back ends that they run on. Each costs a compilation.
#pragma once

#include "backend/subjects.h"
#include "runtime/pack.h"

namespace onekernel::testing {

struct TreeSubject {
  Graph target;
  std::vector<Draft> drafts;
  bool is_multi_step = false;
  int workers = 2;
  bool has_wide = false;
  int ranks = 1;
};

Draft draft_of(Graph graph, std::vector<std::int32_t> token_ids = {});

// The target of this one chooses by its last four tokens. Its draft has only the last, and gets the others
// as what is carried, so it is right just where that is. Its logits have another order, and lack the last id.
constexpr int kCarryingIds = 64;
// After id i, these logits are row i of the weight "table". The draft has two ids more.
constexpr int kMarkovIds = 6;

struct TreeSubjects {
  TreeSubject decoder;   // its draft is the same graph
  TreeSubject windowed;  // likewise, twice, and no heads share their keys
  TreeSubject carrying;
  TreeSubject markov;
  TreeSubject undrafted;  // for ngram alone
  TreeSubject mixture;    // its draft is the same graph
  TreeSubject deep;       // too large for the emulator
};
const TreeSubjects& tree_subjects();

// A real GPU has a host with the cores for that.
void compile_together(const std::vector<TreeSubject>& subjects);

class WithTrees : public OnBackend {
 protected:
  static constexpr int kPages = 4096;
  static constexpr int kPositions = 1024;

  // Each draft has the weights of its seed.
  static std::unique_ptr<Backend> make(const TreeSubject& subject, TreeRules rules,
                                       const std::vector<int>& seeds);
  static std::unique_ptr<Backend> make(const TreeSubject& subject, TreeRules rules, const Weights& weights);
  static constexpr int kTargetSeed = 1;
};

}  // namespace onekernel::testing
