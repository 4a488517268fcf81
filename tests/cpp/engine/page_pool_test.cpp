#include "engine/page_pool.h"

#include "engine/counter.h"
#include "engine/pool_size.h"
#include "support/harness.h"

namespace onekernel::test {
namespace {

PageKey key(Prefix parent, int id) { return {.parent = parent, .ids = {id}}; }

TEST(PagePool, APageIsNotGivenOutAgainUntilItsLastUserHasGone) {
  PagePool pool({2});
  const Ids pages{pool.take(), pool.take()};
  pool.publish(pages[0], key(kEmptyPrefix, 1));
  pool.share(pages[0]);
  pool.release(pages);
  EXPECT_EQ(pool.take(), pages[1]);
  EXPECT_THROW(pool.take(), InternalError);
  pool.release(Ids{pages[0]});
  EXPECT_EQ(pool.cached(), 1);
  EXPECT_EQ(pool.take(), pages[0]);
  EXPECT_EQ(pool.find(key(kEmptyPrefix, 1)), std::nullopt);
}

TEST(PagePool, EvictsTheLeastRecentlyUsedAndAPrefixFromItsEnd) {
  PagePool pool({3});
  const Ids chain{pool.take(), pool.take()};
  const Ids single{pool.take()};
  pool.publish(chain[1], key(pool.publish(chain[0], key(kEmptyPrefix, 1)), 2));
  pool.publish(single[0], key(kEmptyPrefix, 3));
  pool.release(single);
  pool.release(chain);
  pool.share(single[0]);
  pool.release(single);
  EXPECT_EQ((Ids{pool.take(), pool.take(), pool.take()}), (Ids{chain[1], chain[0], single[0]}));
}

TEST(PagePool, APageIsNotFoundUnderWhatTookItsParentsPlace) {
  PagePool pool({2});
  const int parent = pool.take();
  const int child = pool.take();
  pool.publish(child, key(pool.publish(parent, key(kEmptyPrefix, 1)), 2));
  pool.release(Ids{parent});
  ASSERT_EQ(pool.take(), parent);
  EXPECT_EQ(pool.find(key(pool.publish(parent, key(kEmptyPrefix, 7)), 2)), std::nullopt);
}

TEST(PagePool, TouchesNoMoreThanIsAffordableToKeepPrefixes) {
  PagePool pool({.pages = 100, .affordable = 2});
  for (int id = 0; id < 10; ++id) {
    const int page = pool.take();
    EXPECT_LT(page, 2);
    pool.publish(page, key(kEmptyPrefix, id));
    pool.release(Ids{page});
  }
  EXPECT_EQ(std::max({pool.take(), pool.take(), pool.take()}), 2);
}

constexpr std::int64_t kGigabyte = std::int64_t{1} << 30;
constexpr int kContext = 1 << 20;
constexpr std::int64_t kContextPages = kContext / kPagePositions;
constexpr std::int64_t kPageBytes =
    kPagePositions * 2 * kCounterTokens * 2;  // a context has a quarter gigabyte

PoolSize sized(const Target& target, const EngineOptions& options, std::int64_t free_bytes) {
  Model model = counter(DType::bfloat16);
  model.max_positions = kContext;
  return size_pool(place_on(target, model, options), options, free_bytes);
}

TEST(PoolSize, IsOneContextUnlessAnOptionSaysMore) {
  for (const Target& target : {testing::gpu_target(), cpu_target(1)}) {
    EXPECT_EQ(sized(target, {}, 80 * kGigabyte).pages, kContextPages);
    EXPECT_EQ(
        sized(target, {.kv_cache_tokens = kContext + 1, .gpu_memory_utilization = 1}, 80 * kGigabyte).pages,
        kContextPages + 1);
    EXPECT_EQ(sized(target, {.max_num_seqs = 3, .gpu_memory_utilization = 1}, 80 * kGigabyte).pages,
              3 * kContextPages);
    EXPECT_EQ(sized(target, {.max_num_seqs = 256, .gpu_memory_utilization = 1}, 80 * kGigabyte).pages,
              64 * kContextPages);
  }
}

TEST(PoolSize, FillsItsShareOfAGpuAndNoMore) {
  const std::int64_t pages =
      sized(testing::gpu_target(), {.gpu_memory_utilization = 0.5}, 8 * kGigabyte).pages;
  EXPECT_GT(pages * kPageBytes, 3.9 * kGigabyte);
  EXPECT_NO_THROW(sized(testing::gpu_target(), {.kv_cache_tokens = pages * kPagePositions}, 4 * kGigabyte));
}

TEST(PoolSize, ARefusalNamesTheOptionToLower) {
  const Target gpu = testing::gpu_target();
  EXPECT_REFUSED(sized(gpu, {}, kGigabyte / 4), "set max_model_len");
  EXPECT_REFUSED(sized(gpu, {.gpu_memory_utilization = 0.25}, kGigabyte),
                 "gpu_memory_utilization allows 0.27");
  EXPECT_REFUSED(sized(gpu, {.kv_cache_tokens = 8 * kContext}, kGigabyte), "set kv_cache_tokens");
}

TEST(PoolSize, TakesHalfOfWhatTheCpuHasLeftButAlwaysAContext) {
  const EngineOptions options{.gpu_memory_utilization = 0.9};
  EXPECT_NEAR(sized(cpu_target(1), options, 2 * kGigabyte).pages, 4 * kContextPages, 16);
  const PoolSize tight = sized(cpu_target(1), options, kGigabyte / 4);
  EXPECT_EQ(tight.pages, kContextPages);
  EXPECT_NEAR(tight.affordable, kContextPages * 0.5, 16);
}

}  // namespace
}  // namespace onekernel::test
