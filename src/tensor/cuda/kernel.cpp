#include "tensor/cuda/kernel.h"

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

#include "base/check.h"
#include "base/util.h"
#include "cuda/architectures.h"
#include "tensor/cuda/custom_source.h"
#include "tensor/cuda/source.h"

namespace onekernel::tensor {
namespace {

using device::kPieceBytes;
using device::Word;

// A worker's spans end here, so that positions along them fit in 32 bits.
constexpr std::int64_t kLastPosition = std::int64_t{1} << 30;
// A task of more batches than this has matrices too small for a prefetch each.
constexpr std::int64_t kMostBatchSpans = 16;
// Lines that follow each other are fetched as one. Longer ones stay apart, to come in the order of their use.
constexpr std::int64_t kLongestJoinedLine = 4096;
// Each line takes a request, so short ones would hold up the prefetcher.
constexpr std::int64_t kShortestLine = 512;
constexpr int kMostRingSlots = 8;
// A signal would wait longer behind this many bytes of copies than they would for the signal.
constexpr std::int64_t kBurstBytes = 48 << 10;

class KernelWriter {
 public:
  KernelWriter(const Plan& plan, const GpuSettings& settings)
      : plan_(plan),
        program_(plan.program),
        settings_(settings),
        methods_(choose_methods(plan, settings)),
        source_(write_source(program_, methods_, settings)),
        written_(program_.tensors.size()),
        waits_(plan.tasks.size()),
        signals_(plan.tasks.size()) {
    for (const Stage& stage : program_.stages) written_[stage.output] = true;
  }

  Kernel write() && {
    kernel_.source = cuda::defines_for(plan_.target) + source_.text;
    for (const Method& method : methods_)
      kernel_.records_at = std::max(kernel_.records_at, method.scratch_end);
    link_tasks();
    for (const Body& body : program_.bodies) {
      tile_tables_.push_back(kernel_.records.size());
      if (body.custom) append(write_tile_table(*body.custom));
    }
    for (const Stage& stage : program_.stages) add_stage(stage);
    for (const Worker& worker : plan_.workers) add_worker(worker);
    return std::move(kernel_);
  }

 private:
  // A worker's tasks follow each other through a barrier. So it need not wait for an event again.
  void link_tasks() {
    kernel_.counters = count_of(plan_.workers);
    std::vector<unsigned> counters(plan_.events.size());
    std::vector<int> last_waiter(plan_.events.size(), -1);
    for (int worker = 0; worker < count_of(plan_.workers); ++worker) {
      for (const int task : plan_.workers[worker].tasks) {
        for (const int event : plan_.tasks[task].waits) {
          const std::vector<int>& producers = plan_.events[event].producers;
          if (std::exchange(last_waiter[event], worker) == worker) continue;
          if (counters[event] == 0) {
            counters[event] = kernel_.counters++;
            for (const int producer : producers) signals_[producer].push_back({counters[event], 0});
          }
          waits_[task].push_back({counters[event], static_cast<unsigned>(producers.size())});
        }
      }
    }
  }

  [[nodiscard]] Word place_of(int index, std::int64_t element = 0) const {
    const Tensor& tensor = program_.tensors[index];
    const std::int64_t offset =
        (tensor.argument < 0 ? plan_.offsets[index] : 0) + element * size_of(tensor.element);
    require(offset >> device::kOffsetBits == 0, "{:?} is too large for a GPU", tensor.name);
    return static_cast<Word>(tensor.argument + 1) << device::kOffsetBits | static_cast<Word>(offset);
  }

  [[nodiscard]] int pieces() const { return static_cast<int>(kernel_.records.size() / kPieceBytes); }

  // Pads them to whole pieces.
  template <class T>
  void append(const std::vector<T>& items) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(items));
    kernel_.records.insert(kernel_.records.end(), bytes.begin(), bytes.end());
    kernel_.records.resize(round_up(static_cast<std::int64_t>(kernel_.records.size()), kPieceBytes));
  }

  void add_stage(const Stage& stage) {
    std::vector<Word> words{place_of(stage.output)};
    for (const int operand : stage.operands) words.push_back(place_of(operand));
    device::RecordPlace& place = stages_.emplace_back();
    place.tensors = count_of(words);
    place.stage_at = pieces();
    const std::vector<Word>& numbers = source_.bodies[stage.body].numbers;
    words.insert(words.end(), numbers.begin(), numbers.end());
    if (program_.bodies[stage.body].custom) {
      words[place.tensors] = tile_tables_[stage.body];
      kernel_.addresses.push_back(kernel_.records.size() + place.tensors * sizeof(Word));
    }
    append(words);
    place.stage_pieces = pieces() - place.stage_at;
  }

  // Whether no stage writes anything that a matmul's right operand reads.
  [[nodiscard]] bool right_is_ready(const Stage& stage) const {
    const Body& body = program_.bodies[stage.body];
    return body.kind == Kind::matmul &&
           std::ranges::none_of(terms_under(body.terms, {body.right}), [&](int term) {
             const auto* read = body.terms[term].as<term::Read>();
             return read && written_[stage.operands[read->operand]];
           });
  }

  [[nodiscard]] bool starts_with_burst(const Task& task) const {
    const Stage& stage = program_.stages[task.stage];
    const Method& method = methods_[stage.body];
    const std::int64_t depth = program_.bodies[stage.body].extents[Loop::depth];
    return method.path == Path::skinny && method.right.pitch && right_is_ready(stage) &&
           task.columns.size() * depth * size_of(method.right.stored) >= kBurstBytes;
  }

  void add_span(int tensor, std::int64_t first, std::int64_t lines, std::int64_t length, std::int64_t pitch) {
    const int size = size_of(program_.tensors[tensor].element);
    if (pitch == length && length * size <= kLongestJoinedLine) length *= std::exchange(lines, 1);
    const std::int64_t bytes = lines * length * size;
    if (settings_.prefetch_bytes == 0 || bytes == 0 || position_ + bytes > kLastPosition ||
        (lines > 1 && (length * size < kShortestLine || pitch * size % kPieceBytes != 0)))
      return;
    kernel_.spans.push_back({place_of(tensor, first), pitch * size, static_cast<int>(lines),
                             static_cast<int>(length * size), static_cast<int>(position_)});
  }

  void advance(std::int64_t bytes) { position_ = std::min(position_ + bytes, kLastPosition); }

  // One batch of a right operand that is an argument, and is copied as it lies.
  void add_matrix(const Task& task, std::int64_t batch, std::int64_t pitch, bool along_depth) {
    const Stage& stage = program_.stages[task.stage];
    const Body& body = program_.bodies[stage.body];
    const auto& read = std::get<term::Read>(body.terms[body.right].operation);
    const int tensor = stage.operands[read.operand];
    const Interval origin =
        bounds_within(body.terms, {{{{batch, batch + 1}, {0, 1}, {0, 1}, {0, 1}}}})[read.index];
    // The workspace has just been written, and only the call knows where a gathered matrix is.
    if (program_.tensors[tensor].argument < 0 || origin.size() != 1) return;
    const std::int64_t depth = body.extents[Loop::depth];
    if (along_depth)
      return add_span(tensor, origin.begin + task.columns.begin * pitch, task.columns.size(), depth, pitch);
    // Its own part of each line is short. But L2 is shared, so the tasks can divide the whole lines among
    // them, if all of those are fetched before any is needed.
    if (task.columns.size() * depth * size_of(body.operands[read.operand]) > settings_.prefetch_bytes) return;
    const std::int64_t columns = body.extents[Loop::column];
    const std::int64_t line = task.columns.begin * depth / columns;
    add_span(tensor, origin.begin + line * pitch, task.columns.end * depth / columns - line, columns, pitch);
  }

  // Adds what the task will read from memory, and returns the position of its right operand.
  int add_spans(const Task& task) {
    const Stage& stage = program_.stages[task.stage];
    const Body& body = program_.bodies[stage.body];
    const Factor& right = methods_[stage.body].right;
    const int matrix =
        right.pitch ? stage.operands[std::get<term::Read>(body.terms[body.right].operation).operand] : -1;
    for (const Region& region : task.reads) {
      const std::int64_t bytes = region.columns.size() * size_of(program_.tensors[region.tensor].element);
      if (region.tensor == matrix || written_[region.tensor] || bytes > device::kSmallSpanBytes) continue;
      add_span(region.tensor, region.columns.begin, 1, region.columns.size(), 0);
      advance(bytes);
    }
    const auto position = static_cast<int>(position_);
    if (!right.pitch) return position;
    const Interval batches = box_of(body, task)[Loop::batch];
    for (std::int64_t batch = batches.begin; batch < batches.end; ++batch) {
      if (batches.size() <= kMostBatchSpans) add_matrix(task, batch, *right.pitch, right.along_depth);
      advance(task.columns.size() * body.extents[Loop::depth] * size_of(right.stored));
    }
    return position;
  }

  void add_worker(const Worker& worker) {
    ensure(!worker.tasks.empty(), "a worker has no tasks");
    const int first_span = count_of(kernel_.spans);
    position_ = 0;
    std::vector<int> positions;
    positions.reserve(worker.tasks.size());
    for (const int task : worker.tasks) positions.push_back(add_spans(plan_.tasks[task]));

    // Backwards, since each record says where the next is.
    device::RecordPlace next{};
    for (int i = count_of(worker.tasks) - 1; i >= 0; --i) {
      const int index = worker.tasks[i];
      const Task& task = plan_.tasks[index];
      const Stage& stage = program_.stages[task.stage];
      const device::TaskRecord record{task.rows.begin,
                                      task.rows.end,
                                      task.columns.begin,
                                      task.columns.end,
                                      next,
                                      index,
                                      task.stage,
                                      source_.bodies[stage.body].code,
                                      count_of(waits_[index]),
                                      count_of(signals_[index]),
                                      positions[i],
                                      right_is_ready(stage),
                                      !signals_[index].empty() && i + 1 < count_of(worker.tasks) &&
                                          starts_with_burst(plan_.tasks[worker.tasks[i + 1]])};
      next = stages_[task.stage];
      next.task_at = pieces();
      append(std::vector{record});
      waits_[index].insert(waits_[index].end(), signals_[index].begin(), signals_[index].end());
      append(waits_[index]);
      next.task_pieces = pieces() - next.task_at;
      kernel_.record_bytes =
          std::max(kernel_.record_bytes, (next.task_pieces + next.stage_pieces) * kPieceBytes);
      if (kernel_.shared_bytes() > plan_.target.shared_bytes)
        fail<InputError>("{} needs {} bytes of shared memory, and the GPU has {}",
                         describe_task(plan_, index), kernel_.shared_bytes(), plan_.target.shared_bytes);
    }
    kernel_.workers.push_back({next, first_span, count_of(kernel_.spans)});
  }

  const Plan& plan_;
  const Program& program_;
  const GpuSettings& settings_;
  std::vector<Method> methods_;  // for each body
  Source source_;
  std::vector<bool> written_;                // for each tensor, whether a stage writes it
  std::vector<device::RecordPlace> stages_;  // each one's part of a record
  std::vector<Word> tile_tables_;            // for each custom body, its offset in the records
  // For each task.
  std::vector<std::vector<device::Link>> waits_;
  std::vector<std::vector<device::Link>> signals_;
  std::int64_t position_ = 0;  // of the end of the latest worker's spans
  Kernel kernel_;
};

void require_between(std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most) {
  require(value >= least && value <= most, "{} is {}, but must be {} to {}", name, value, least, most);
}

}  // namespace

Kernel write_kernel(const Plan& plan, const GpuSettings& settings) {
  require_between("ring_slots", settings.ring_slots, 1, kMostRingSlots);
  require_between("prefetch_bytes", settings.prefetch_bytes, 0, kLastPosition);
  require_between("prefetch_bytes_per_cycle", settings.prefetch_bytes_per_cycle, 1, kShortestLine);
  require_between("wait_polls", settings.wait_polls, 1, std::numeric_limits<int>::max());
  require(plan.program.arguments <= device::kMostArguments,
          "the graph has {} inputs and outputs, and a kernel can take {}", plan.program.arguments,
          device::kMostArguments);
  return KernelWriter(plan, settings).write();
}

}  // namespace onekernel::tensor
