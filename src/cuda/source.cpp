#include "cuda/source.h"

#include <set>

#include "base/check.h"
#include "base/util.h"
#include "cuda/architectures.h"
#include "cuda/formula_source.h"
#include "cuda/nvrtc.h"
#include "cuda/tables.h"
#include "onekernel/model.h"
#include "runtime/backend.h"

namespace onekernel::cuda {
namespace {

// What a body's code depends on that the plan, and not the program, decides.
struct Binding {
  std::vector<bool> polled;  // for each operand, and last the output
  std::int64_t most_columns = 0;
  int members = 1;
  int rows = kMaxWidth;
  bool stages_input = false;
  int model = 0;
  bool has_trees = false;

  bool operator==(const Binding&) const = default;
};

std::vector<Binding> bindings_of(const Plan& plan) {
  std::vector<Binding> bindings(plan.program.bodies.size());
  for (const Stage& stage : plan.program.stages) {
    std::vector<bool> polled;
    polled.reserve(stage.operands.size() + 1);
    for (const int operand : stage.operands) polled.push_back(plan.layout.buffers[operand].polled);
    polled.push_back(plan.layout.buffers[stage.output].polled);
    Binding& binding = bindings[stage.body];
    ensure(binding.polled.empty() || binding.polled == polled, "{} shares a body, but not its hand-offs",
           stage.name);
    binding.polled = std::move(polled);
  }
  for (const Task& task : plan.tasks) {
    Binding& binding = bindings[plan.program.stages[task.stage].body];
    ensure(binding.most_columns == 0 || binding.members == task.team.members,
           "a body has teams of two sizes");
    binding.most_columns = std::max(binding.most_columns, task.columns.size());
    binding.members = task.team.members;
  }
  return bindings;
}

std::vector<Binding> batch_bindings_of(const Plan& plan) {
  std::vector<Binding> bindings = bindings_of(plan);
  std::vector<int> tasks(plan.program.stages.size());
  for (const Task& task : plan.tasks) ++tasks[task.stage];
  for (int index = 0; index < count_of(tasks); ++index) {
    const Stage& stage = plan.program.stages[index];
    Binding& binding = bindings[stage.body];
    binding.polled.assign(binding.polled.size(), false);
    binding.rows = kBatchWidth;
    binding.stages_input =
        stage.matrix >= 0 && stage.route < 0 && !plain_input(plan.program.bodies[stage.body]);
    if (binding.stages_input) binding.members = tasks[index];
  }
  return bindings;
}

std::string body_source(int index, const Body& body, const Binding& binding) {
  std::vector<BoundOperand> operands;
  std::string pointers;
  std::string binds;
  for (int i = 0; i < count_of(body.operands); ++i) {
    const bool polled = binding.polled[i];
    operands.push_back({body.operands[i], polled});
    const std::string_view type = device_name(body.operands[i].dtype);
    pointers += fmt::format("    const {}* operand{};\n", type, i);
    binds += fmt::format("      operand{0} = binder.template bind<{1}>(kOperandWords + {0}, {2});\n", i, type,
                         polled);
  }
  const bool is_routed = std::holds_alternative<ops::Experts>(body.anchor);
  if (is_routed) pointers += "    int expert = 0;\n";
  std::string formulas;
  for (int i = 0; i < count_of(body.prologues); ++i)
    formulas += formula_source(fmt::format("Prologue{}", i), body.prologues[i], operands);
  formulas += formula_source("Epilogue", body.epilogue, operands);

  return fmt::format(
      R"(
struct Body{index} {{
  using Operator = {op};
  using AnchorType = {anchor_type};
  using Format = {format};
  using Output = {output};
  static constexpr bool kPolled = {polled}, kIsRouted = {is_routed}, kHasPlainInput = {plain_input};
  static constexpr int kRows = {rows}, kMostColumns = {most_columns}, kMembers = {members};
  static constexpr bool kExchanges = {exchanges}, kStagesInput = {stages_input}, kHasTrees = {has_trees};
  static constexpr int kModel = {model}, kRanks = {ranks};

  struct Operands {{
{pointers}    template <class AnyBinder>
    __device__ explicit Operands(const AnyBinder& binder) {{
{binds}    }}
  }};
{formulas}}};
)",
      fmt::arg("index", index),
      fmt::arg("op", std::visit([](const auto& op) { return op.device_type(); }, body.anchor)),
      fmt::arg("anchor_type", device_name(body.anchor_dtype)), fmt::arg("format", device_type(body.packing)),
      fmt::arg("output", device_name(body.output_dtype)),
      fmt::arg("polled", static_cast<bool>(binding.polled.back())),
      fmt::arg("most_columns", binding.most_columns), fmt::arg("members", binding.members),
      fmt::arg("model", binding.model), fmt::arg("ranks", body.ranks),
      fmt::arg("has_trees", binding.has_trees), fmt::arg("rows", binding.rows),
      fmt::arg("stages_input", binding.stages_input),
      fmt::arg("exchanges",
               exchange_bytes(body) > 0 || (binding.rows == kBatchWidth &&
                                            (is_routed || std::holds_alternative<ops::Matmul>(body.anchor)))),
      fmt::arg("is_routed", is_routed), fmt::arg("plain_input", plain_input(body).has_value()),
      fmt::arg("pointers", pointers), fmt::arg("binds", binds), fmt::arg("formulas", formulas));
}

bool reads_given(const Program& program) {
  const auto reads = [](const Formula& formula) {
    return std::ranges::count(formula.terms, Term{term::Field{TokenField::given}}) > 0;
  };
  return std::ranges::any_of(program.bodies, [&](const Body& body) {
    return reads(body.epilogue) || std::ranges::any_of(body.prologues, reads);
  });
}

// Looking for them slows a feeder, which an H200's memory then outruns.
bool has_short_copies(const Plan& plan) {
  const auto has_one = [&](const Load& load) {
    const Tensor& matrix = plan.program.tensors[plan.program.stages[plan.tasks[load.task].stage].matrix];
    const Span span = span_of(matrix.packing, matrix.dtype);
    const std::int64_t fewest_tiles =
        load.is_routed ? 1 : (load.tiles - 1) % span.slot_tiles(plan.target.has_feeders) + 1;
    return is_short_copy(fewest_tiles *
                         ((load.tile_bytes - 1) % (std::int64_t{kSlotSpans} * span.bytes()) + 1));
  };
  return std::ranges::any_of(
      plan.workers, [&](const Worker& worker) { return std::ranges::any_of(worker.loads, has_one); });
}

Body with_window_of_task(Body body) {
  if (auto* attention = std::get_if<ops::Attention>(&body.anchor)) attention->window = kWindowOfTask;
  return body;
}

// Attention bodies that differ only in their windows share their code, or alternating layers would push each
// other out of the instruction cache. These are the bodies that share with one, itself included.
std::vector<int> sharers_of(int body, const Program& program, const std::vector<Binding>& bindings) {
  if (!std::holds_alternative<ops::Attention>(program.bodies[body].anchor)) return {body};
  const Body shared = with_window_of_task(program.bodies[body]);
  std::vector<int> sharers;
  for (int other = 0; other < count_of(bindings); ++other)
    if (bindings[other] == bindings[body] && with_window_of_task(program.bodies[other]) == shared)
      sharers.push_back(other);
  return sharers;
}

// `first` is the kernel's number for the program's first body.
std::string case_source(int first, const std::vector<int>& sharers, const Program& program) {
  const std::string run = fmt::format("return run_task<Body{}>(binder, ring);\n", first + sharers.front());
  if (sharers.size() == 1) return fmt::format("      case {}: {}", first + sharers.front(), run);
  std::string labels;
  std::string windows;
  for (const int body : sharers) {
    labels += fmt::format("case {}: ", first + body);
    const std::int64_t window = std::get<ops::Attention>(program.bodies[body].anchor).window;
    windows += body == sharers.back() ? std::to_string(window)
                                      : fmt::format("body == {} ? {} : ", first + body, window);
  }
  return fmt::format("      {}set_window({}); {}", labels, windows, run);
}

std::string includes_of(std::string_view ending) {
  std::string includes;
  for (const Header& header : device_headers())
    if (header.name.ends_with(ending) || header.name.starts_with("formats/"))
      includes += fmt::format("#include \"{}\"\n", header.name);
  return includes;
}

}  // namespace

std::string generate_wide_source(const Plan& plan) {
  std::set<int> used;
  for (const WideStage& stage : plan.wide.stages) used.insert(plan.program.stages[stage.stage].body);
  std::string bodies;
  std::string cases;
  for (const int index : used) {
    const Body& body = plan.program.bodies[index];
    bodies += body_source(index, body, {.polled = std::vector<bool>(body.operands.size() + 1)});
    cases += fmt::format("      case {0}: return run_task<Body{0}>(arguments, binder, progress);\n", index);
  }
  return fmt::format(R"(// Generated by onekernel.
{}#include "device/wide/worker.cuh"
{}
namespace onekernel::device::wide {{
{}
struct Kernel {{
  static constexpr int kRanks = {};
  static constexpr bool kHasRoutes = {}, kHasFormats = {}, kReadsGiven = {};

  __device__ __forceinline__ static void dispatch(int body, const Arguments& arguments, const Binder& binder, Progress& progress) {{
    switch (body) {{
{}    }}
  }}
}};

extern "C" __global__ void __launch_bounds__(kBlockThreads, 1) {}(const __grid_constant__ Arguments arguments) {{
  run_block<Kernel>(arguments);
}}

}}  // namespace onekernel::device::wide
)",
                     defines_for(plan.target), includes_of("/wide.cuh"), bodies, plan.target.ranks,
                     has_routes(plan.program), has_formats(plan.program), reads_given(plan.program), cases,
                     kKernelName);
}

std::string generate_source(const Plan& plan, int rows) {
  const bool is_batch = rows == kBatchWidth;
  const std::string includes = includes_of("/gpu.cuh");
  std::string bodies;
  std::string cases;
  bool any_reads_given = false;
  bool any_short_copies = false;
  for (int model = 0, first = 0; model < plan.models(); ++model) {
    const Plan& own = plan.model(model);
    any_reads_given |= reads_given(own.program);
    any_short_copies |= !is_batch && has_short_copies(own);
    std::vector<Binding> bindings = is_batch ? batch_bindings_of(own) : bindings_of(own);
    for (Binding& binding : bindings) {
      binding.model = model;
      binding.has_trees = plan.trees.has_value();
    }
    for (int index = 0; index < count_of(bindings); ++index) {
      const std::vector<int> sharers = sharers_of(index, own.program, bindings);
      if (sharers.front() != index) continue;
      const Body& body = own.program.bodies[index];
      bodies +=
          body_source(first + index, sharers.size() > 1 ? with_window_of_task(body) : body, bindings[index]);
      cases += case_source(first, sharers, own.program);
    }
    first += count_of(bindings);
  }
  const int vocabulary = vocabulary_of(plan);
  const int logits = vocabulary > 0 ? plan.program.outputs.at(kLogits) : -1;
  return fmt::format(
      R"(// Generated by onekernel.
{defines}#include "device/worker.cuh"
{includes}
namespace onekernel::device {{
{bodies}
struct Kernel {{
  static constexpr int kRows = {rows}, kSlots = {slots}, kScratchBytes = {scratch}, kRecordRows = {record_rows};
  static constexpr int kVocabulary = {vocabulary}, kModels = {models}, kRanks = {ranks}, kSlotBytes = {slot_bytes};
  using Logit = {logit};
  using Ring = {ring}<Kernel>;
  static constexpr bool kHasScout = {scout}, kHasTrees = {has_trees}, kIsMultiStep = {multi_step}, kHasFormats = {has_formats};
  static constexpr bool kHasRoutes = {has_routes}, kReadsGiven = {reads_given}, kHasShortCopies = {short_copies};

  template <class AnyBinder>
  __device__ __forceinline__ static void dispatch(int body, const AnyBinder& binder, Ring& ring) {{
    switch (body) {{
{cases}    }}
  }}
}};

extern "C" __global__ void __launch_bounds__(kHasFeeders ? kBlockThreads : kTaskThreads, 1) {name}(const __grid_constant__ Arguments arguments) {{
  run_block<Kernel>(arguments);
}}

}}  // namespace onekernel::device
)",
      fmt::arg("defines", defines_for(plan.target)), fmt::arg("includes", includes),
      fmt::arg("bodies", bodies), fmt::arg("slots", is_batch ? plan.batch.ring_slots : plan.ring_slots),
      fmt::arg("rows", rows),
      fmt::arg("ring", is_batch                  ? "BatchCursor"
                       : plan.target.has_feeders ? "RingCursor"
                                                 : "OwnRing"),
      fmt::arg("scratch", is_batch ? plan.batch.scratch_bytes : plan.scratch_bytes),
      fmt::arg("record_rows", record_rows(plan)), fmt::arg("scout", !is_batch && plan.scout_slots > 0),
      fmt::arg("short_copies", any_short_copies), fmt::arg("cases", cases),
      fmt::arg("vocabulary", vocabulary),
      fmt::arg("logit", device_name(logits < 0 ? DType::float32 : plan.program.tensors[logits].dtype)),
      fmt::arg("models", plan.models()), fmt::arg("ranks", plan.target.ranks),
      fmt::arg("has_trees", plan.trees.has_value()),
      fmt::arg("multi_step", plan.trees && plan.trees->is_multi_step),
      fmt::arg("has_routes", plan.has_routes), fmt::arg("reads_given", any_reads_given),
      fmt::arg("slot_bytes", plan.slot_bytes), fmt::arg("has_formats", plan.has_formats),
      fmt::arg("name", kKernelName));
}

}  // namespace onekernel::cuda
