// One rank of a plan on a GPU: its memory, its kernels and its stream.
#pragma once

#include <map>

#include "cuda/cuda_backend.h"
#include "cuda/driver.h"
#include "cuda/memory_map.h"
#include "cuda/prefill.h"

namespace onekernel::cuda {

class Rank {
 public:
  // Only rank 0 uses the addresses in `mail`.
  Rank(int number, const Context& context, const Plan& plan, const Kernel& kernel, const Options& options,
       const Mail& mail);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank() = default;

  void load(const Weights& weights, const LoadProgress& progress);

  [[nodiscard]] const Context& context() const { return context_; }
  // One allocation, which has all that other ranks write.
  [[nodiscard]] char* memory() const { return arguments_.memory; }
  // Where this GPU finds each rank's.
  void connect(std::span<char* const> memories);

  // A launch comes in two parts, since the first may wait for the whole GPU. `empties` the loop's seats. All
  // ranks give a launch the same number.
  void prepare_loop(int rows, bool empties);
  void start_loop(unsigned launch, int rows, bool traced);
  // As Backend's functions of the same purpose. Only rank 0 proposes, so only it has the drafts' cache
  // filled.
  void start_chunk(unsigned launch, int first_position, std::span<const int> ids, std::span<const int> pages,
                   int given);
  int add_draft_chunks(Interval positions, std::span<const int> tokens, std::span<const int> pages);

  [[nodiscard]] bool idle() const;
  void synchronize() const;
  // Once it is idle: why its last launch gave up, if it did.
  struct Failure {
    std::string text;
    int task;  // the earliest that was stuck
  };
  std::optional<Failure> take_failure();

  // While nothing runs.
  void download(std::span<std::byte> to, std::int64_t offset) const;
  [[nodiscard]] std::vector<TaskTimes> read_trace() const;
  [[nodiscard]] double plain_read_seconds(const std::string& cubin, std::int64_t bytes) const;

 private:
  // A kernel that runs the token loop.
  struct Loop {
    Function function;
    device::Arguments arguments;
    int counters;
    std::vector<std::int64_t> exchange_bytes;  // of each model
  };

  template <class T>
  T* allocate(std::int64_t count);
  template <class T>
  const T* copy_to_device(const std::vector<T>& items);

  void allocate_memory(int seats, KeptMemory* kept);
  char* take_kept(KeptMemory& kept, std::int64_t bytes);
  void add_trees(const TreeRules& rules, int seats);
  void add_loop(int rows, const std::string& cubin);
  [[nodiscard]] device::Rowset output_of(int model, int rows, const char* name) const;

  Context context_;
  const Plan& plan_;
  std::chrono::milliseconds wait_limit_;
  MemoryMap map_;
  std::function<std::string()> batch_cubin_;
  Stream stream_;
  std::vector<MappedMemory> mapped_;
  std::vector<DeviceMemory> allocations_;
  KeptMemory::Block* kept_ = nullptr;
  std::map<int, Loop> loops_;  // by their rows
  int marked_for_ = 0;         // the rows of the loop whose exchange the workspace holds
  std::unique_ptr<Prefill> prefill_;
  device::TraceRecord* trace_ = nullptr;
  device::Arguments arguments_{};  // those that the loops share
};

}  // namespace onekernel::cuda
