#include "support/tensor/custom.h"

#include <algorithm>

#include "base/util.h"

namespace onekernel::testing {
namespace {

// It passes each value to the next thread, through the scratch.
constexpr const char* kPickerSource = R"(
template <class Out, class First, class Second>
__device__ void run(Out out, First first, long long shift, Second second) {
  auto* passed = scratch<typename Out::Value>();
  for (int round = 0; round < out.size(); round += blockDim.x) {
    const int own = round + threadIdx.x;
    const auto pick = [&](auto x) { return x.size() == 0 ? 0 : x[(own + shift) % x.size()]; };
    if (round > 0) __syncthreads();
    passed[threadIdx.x] = own % 2 == 0 ? pick(first) : pick(second);
    __syncthreads();
    const int other = (threadIdx.x + 33) % blockDim.x;
    if (round + other < out.size()) out[round + other] = passed[other];
  }
}
)";

tensor::Box random_box(Random& random, const Dims& dims) {
  tensor::Box box;
  for (const std::int64_t size : dims) {
    const std::int64_t begin = random.one_in(2) ? 0 : random.below(size);
    box.push_back({begin, random.one_in(30) ? begin : random.between(begin + 1, size)});
  }
  return box;
}

}  // namespace

std::shared_ptr<tensor::Custom> random_picker(Random& random, const tensor::Type& result, const Dims& first,
                                              const Dims& second) {
  constexpr std::int64_t kFewTiles = 24;
  using Input = tensor::Custom::Input;
  tensor::Custom picker{"tests::pick", kPickerSource, {Input{}, random.between(0, 99), Input{}}, result};
  for (const std::int64_t size : result.dims) picker.tile.push_back(random.between(1, size));
  while (tensor::count_tiles(result.dims, picker.tile) > kFewTiles)
    ++picker.tile[random.below(result.rank())];
  while (count_of(picker.regions) < tensor::count_tiles(result.dims, picker.tile))
    picker.regions.push_back({random_box(random, first), random_box(random, second)});
  return std::make_shared<tensor::Custom>(std::move(picker));
}

Pick pick_for(const tensor::Custom& picker, std::int64_t tile, std::int64_t i) {
  const auto input = static_cast<int>(i % 2);
  const std::int64_t size = tensor::size_of(picker.regions[tile][input]);
  if (size == 0) return {input, std::nullopt};
  return {input, (i + std::get<std::int64_t>(std::get<tensor::Number>(picker.parameters[1]))) % size};
}

void run_picker(const tensor::prim::Custom& use, std::int64_t tile,
                const std::vector<tensor::TileBytes>& regions, tensor::TileBytes& result) {
  const int size = size_of(use.custom->result.element);
  std::ranges::fill(result, std::byte{0});
  for (int i = 0; i < count_of(result) / size; ++i)
    if (const auto [input, element] = pick_for(*use.custom, tile, i); element)
      std::copy_n(&regions[input].at(*element * size), size, &result[i * size]);
}

}  // namespace onekernel::testing
