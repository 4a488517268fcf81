#include "backend/wide_subjects.h"

#include <cmath>
#include <future>
#include <numeric>

#include "backend/jobs.h"
#include "base/check.h"
#include "compiler/compile.h"
#include "cuda/cuda_backend.h"
#include "cuda/driver.h"
#include "cuda/source.h"
#include "emulator/kernels.h"
#include "support/decoder.h"
#include "support/mixture.h"
#include "support/random.h"
#include "support/random_graph.h"
#include "support/seeded_weights.h"

namespace onekernel::testing {
namespace {

constexpr std::uint64_t kWideSeed = 7;

Value new_weight(Graph& graph, Dims dims, DType dtype) {
  return graph.weight(fmt::format("wide{}", graph.size()), std::move(dims), dtype);
}

// A step's rows show the page before them clearly, where a long mean would drown a wrong token.
void add_relay(Graph& graph, Value heads) {
  graph.output("relay", graph.attention(heads, heads, heads, 0.01F, kPagePositions + 1));
}

struct Heads {
  int count = 1;
  int kv_count = 1;
  int size = 12;
  int window = 0;
  float soft_cap = 0;
  DType dtype = DType::bfloat16;
};

Graph relayed_attention(const Heads& shape) {
  Graph graph;
  const auto heads = [&](std::int64_t count) {
    const Value table = new_weight(graph, {199, count * shape.size}, shape.dtype);
    return graph.reshape(graph.gather(table, graph.input(TokenField::id)), {count, shape.size});
  };
  const Value q = heads(shape.count);
  const Value k = heads(shape.kv_count);
  const Value v = heads(shape.kv_count);
  const float scale = 2 / std::sqrt(static_cast<float>(shape.size));
  add_relay(graph, graph.attention(q, k, v, scale, shape.window, shape.soft_cap));
  return graph;
}

// Its depths have odd numbers of blocks and are no multiples of 4, and its matrices end inside a tile.
Graph odd_wide_graph(std::int64_t hidden, std::int64_t inner) {
  constexpr DType kType = DType::float16;
  Graph graph;
  const auto linear = [&](Value x, std::int64_t rows) {
    const Value product = graph.matmul(x, new_weight(graph, {rows, graph[x].type.columns()}, kType));
    return graph.apply(Math::add, product, new_weight(graph, {rows}, kType));
  };
  const auto norm = [&](Value x) {
    return rms_norm(graph, x, new_weight(graph, {graph[x].type.dims.back()}, kType), 0.01F);
  };
  Value x = graph.gather(new_weight(graph, {199, hidden}, kType), graph.input(TokenField::id));
  const Value centred = norm(graph.apply(Math::subtract, x, mean(graph, x)));
  const Value gate = graph.apply(Math::tanh, linear(centred, inner));
  const Value gated = graph.apply(Math::multiply, gate, linear(centred, inner));
  x = graph.apply(Math::add, x, linear(gated, hidden));
  // Stats of parts of a row need stages of their own, and so does a value that is an output.
  const Value parts = graph.reshape(x, {hidden / 7, 7});
  x = graph.reshape(graph.apply(Math::subtract, parts, graph.reduce(Reduction::max, parts)), {hidden});
  x = graph.apply(Math::sin, graph.apply(Math::add, x, graph.input(TokenField::position)));
  graph.output("mapped", x);
  x = graph.cast(x, DType::bfloat16);
  x = graph.matmul(rms_norm(graph, x, new_weight(graph, {hidden}, DType::bfloat16), 0.01F),
                   new_weight(graph, {132, hidden}, DType::bfloat16));
  add_relay(graph, graph.reshape(x, {1, 132}));
  return graph;
}

Graph given_graph() {
  Graph graph;
  const Value given = graph.cast(graph.view(graph.input(TokenField::given), {1, 4}, {0, 0}), DType::float16);
  graph.output("mean", graph.attention(given, given, given, 0));
  return graph;
}

Graph relayed_random_graph(std::uint64_t seed) {
  Graph graph = random_graph(seed, {.for_gpu = true, .most_patterns = 5});
  Value sum = graph.scalar(0);
  for (const auto& [name, value] : graph.outputs()) {
    if (graph[value].as<prim::Argmax>()) continue;
    const std::int64_t columns = graph[value].type.columns();
    const Value matrix = new_weight(graph, {16, columns}, DType::float16);
    sum = graph.apply(Math::add, sum, graph.matmul(graph.reshape(value, {columns}), matrix));
  }
  add_relay(graph, graph.reshape(sum, {1, 16}));
  return graph;
}

WideSubjects make_wide_subjects() {
  load_test_driver();
  const int all = is_emulated() ? 2 : cuda::find_gpu().target.workers;
  const auto attention = [&](const Heads& heads, int tokens, int workers) {
    return WideSubject{relayed_attention(heads), tokens, workers};
  };
  const DecoderShape decoder{.hidden = wide_scaled(40, 128),
                             .heads = wide_scaled(3, 2),
                             .kv_heads = 1,
                             .head_size = wide_scaled(12, 64),
                             .intermediate = wide_scaled(48, 192),
                             .vocabulary = 100,
                             .head_norm = true};
  // On a real GPU there are more patches, and more groups of queries, than workers.
  WideSubjects made{
      .decoder = {decoder_graph(decoder), wide_scaled(304, 1200), all},
      .odd = {odd_wide_graph(wide_scaled(133, 217), wide_scaled(75, 1741)), wide_scaled(288, 1200), all},
      .mixture = {mixture_graph({.hidden = wide_scaled(16, 264),
                                 .inner = wide_scaled(8, 136),
                                 .experts = wide_scaled(4, 70),
                                 .chosen = wide_scaled(2, 5),
                                 .has_attention = true}),
                  wide_scaled(288, 1200), all},
      .given = {given_graph(), 96, all},
      .attentions = {attention({.count = wide_scaled(3, 18), .kv_count = wide_scaled(1, 6)},
                               wide_scaled(288, 1200), all),
                     attention({.count = 2, .kv_count = 2, .size = 64, .window = 70, .dtype = DType::float16},
                               wide_scaled(288, 2320), all),
                     attention({.count = 3, .size = 96, .soft_cap = 2}, wide_scaled(96, 800), 3),
                     attention({.count = wide_scaled(1, 4), .size = 128}, wide_scaled(96, 800), all),
                     attention({.size = 256, .dtype = DType::float16}, wide_scaled(224, 800), 1)},
      .faulty = attention({.window = 23}, 96, all)};
  made.mixture.edits = {{"run_block<", fmt::format("if (blockIdx.x != 1 || arguments.width != {}) run_block<",
                                                   kStallingWidth)}};
  made.faulty.edits = {{", 23", ", 24"}, made.mixture.edits.front()};
  // Each costs two compilations, so there are only a few small ones unless more are asked for.
  const char* asked = std::getenv("ONEKERNEL_WIDE_SEEDS");
  for (int seed = 0; count_of(made.random) < (asked != nullptr ? std::stoi(asked) : wide_scaled(2, 4));
       ++seed) {
    WideSubject subject{relayed_random_graph(seed), kRandomGraphPositions, all};
    const Plan plan = subject.plan();
    // An argmax on the way to a cache leaves a plan without a wide kernel.
    if (!plan.wide.stages.empty() && (asked != nullptr || plan.program.bodies.size() <= 4))
      made.random.push_back(std::move(subject));
  }
  return made;
}

std::string wide_source_of(const WideSubject& subject, const Plan& plan) {
  std::string source = cuda::generate_wide_source(plan);
  for (const auto& [from, to] : subject.edits) {
    const std::size_t at = source.find(from);
    ensure(at != std::string::npos, "the wide kernel's source lacks {:?}", from);
    source.replace(at, from.size(), to);
  }
  return source;
}

void compile_wide(std::span<const WideSubject> subjects) {
  std::vector<std::string> sources;
  for (const WideSubject& subject : subjects) {
    const Plan plan = subject.plan();
    sources.insert(sources.end(), {cuda::generate_source(plan), wide_source_of(subject, plan)});
  }
  compile_kernels(KernelKind::step, sources);
}

// A real GPU has a host with the cores to compile them all at once.
void compile_all_wide() {
  // Else the driver would make a new one for each back end, which takes long.
  [[maybe_unused]] static const auto& context = *new cuda::Context;
  const WideSubjects& all = wide_subjects();
  std::vector<WideSubject> subjects{all.decoder, all.odd, all.mixture, all.given, all.faulty};
  for (const auto* more : {&all.attentions, &all.random})
    subjects.insert(subjects.end(), more->begin(), more->end());
  compile_wide(subjects);
}

std::vector<int> ids_of(const WideSubject& subject) {
  return random_ids(subject.graph, {kWideSeed, subject.tokens});
}

// On the emulator, those after the ends of a chunk, a patch and a span.
std::vector<int> probed_pages(const WideSubject& subject) {
  const int last = subject.tokens / kPagePositions - 1;
  std::vector<int> pages;
  for (int page = last; page > 0; --page)
    if (!is_emulated() || page == last || page == 16 || page == 4) pages.push_back(page);
  return pages;
}

}  // namespace

int wide_scaled(int emulated, int on_real_gpu) { return is_emulated() ? emulated : on_real_gpu; }

Plan WideSubject::plan(int wide_rows) const {
  return compile(graph, test_target(workers, ranks), kWideSequences * tokens / kPagePositions,
                 {.wide_rows = wide_rows});
}

const WideSubjects& wide_subjects() {
  static const WideSubjects all = make_wide_subjects();
  return all;
}

WideRun::WideRun(const WideSubject& subject, int wide_rows, std::chrono::milliseconds wait_limit)
    : plan_(std::make_shared<const Plan>(subject.plan(wide_rows))),
      ids_(ids_of(subject)),
      pages_(plan_->layout.pages) {
  std::iota(pages_.begin(), pages_.end(), 0);
  Random(kWideSeed).shuffle(pages_);
  if (!is_emulated() && subject.ranks == 1) [[maybe_unused]]
    static const bool compiled = (compile_all_wide(), true);
  compile_wide({&subject, 1});
  const cuda::Kernel kernel{.cubin = kernel_image(KernelKind::step, cuda::generate_source(*plan_)),
                            .wide_cubin = kernel_image(KernelKind::step, wide_source_of(subject, *plan_))};
  backend_ = cuda::make_backend(plan_, kernel, SeededWeights(subject.graph, kWideSeed),
                                {wait_limit, {kWideSequences, subject.tokens}});
}

std::span<const int> WideRun::pages(int sequence) const {
  const std::size_t count = pages_.size() / kWideSequences;
  return std::span(pages_).subspan(sequence * count, count);
}

std::vector<int> WideRun::fill(int cached, int end, int granted) {
  const int all = count_of(pages());
  int count = granted == 0 ? all : cached / kPagePositions;
  backend_->enter(1,
                  {.cached = cached, .given = end + 1, .prompt_length = end + 1, .end = end + 1, .wide = end},
                  std::span(ids_).first(end + 1), pages().first(count));
  std::vector<int> ends;
  for (;; backend_->grant(1, pages().first(count = std::min(count + granted, all)))) {
    for (const Report& report : drain(*backend_)) {
      if (report.ending != Ending::none) return ends;
      ensure(report.cached <= count * kPagePositions, "a chunk goes past its pages");
      ends.push_back(report.cached);
    }
    ensure(count < all, "the back end has stopped, though the sequence has all its pages");
  }
}

WideRun::Rows WideRun::probe(const std::vector<int>& page_indices) {
  Rows rows;
  for (const int index : page_indices) {
    const int first = index * kPagePositions;
    backend_->run({.request = {&ids_[first], kPagePositions, first, kMaxWidth, 0, pages().data()}});
    for (const auto& [name, tensor] : plan_->program.outputs)
      for (const float number : backend_->read(tensor, {0, kPagePositions})) rows[name].push_back(number);
  }
  return rows;
}

std::vector<std::string> wide_faults(std::span<const WideSubject> subjects) {
  std::vector<std::future<Oracle>> oracles;
  for (const WideSubject& subject : subjects)
    oracles.push_back(std::async(is_emulated() ? std::launch::deferred : std::launch::async, [&subject] {
      return Oracle(subject.graph, SeededWeights(subject.graph, kWideSeed), ids_of(subject));
    }));
  if (is_emulated() || subjects.front().ranks > 1) compile_wide(subjects);
  std::vector<std::string> faults;
  for (const WideSubject& subject : subjects) {
    WideRun run(subject);
    run.fill(0, subject.tokens - kPagePositions);
    const std::vector<int> pages = probed_pages(subject);
    WideRun::Rows got = run.probe(pages);
    std::vector<int> tokens;
    for (const int page : pages)
      for (int i = 0; i < kPagePositions; ++i) tokens.push_back(page * kPagePositions + i);
    Oracle oracle = oracles[faults.size()].get();
    oracle.keep_tokens(tokens);
    std::string& fault = faults.emplace_back();
    for (const auto& [name, value] : subject.graph.outputs()) fault += oracle.fault_in(name, got[name]);
    if (!fault.empty())
      fault += fmt::format(". Tokens count through the pages from {} down.\n{}", pages.front(),
                           to_string(subject.plan().program));
  }
  return faults;
}

}  // namespace onekernel::testing
