#include "cpu/memory.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <string>

#include "onekernel/error.h"

namespace onekernel::cpu {
namespace {

namespace fs = std::filesystem;

class AvailableMemory : public ::testing::Test {
 protected:
  void SetUp() override {
    write("proc/meminfo", "MemTotal:   9000 kB\nMemFree:  10 kB\nMemAvailable:   1000 kB\n");
  }
  void TearDown() override { fs::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  }

  fs::path root = fs::path(::testing::TempDir()) / ("onekernel-memory-" + std::to_string(getpid()));
};

TEST_F(AvailableMemory, IsTheMachinesWhereNoGroupHasALimit) {
  write("proc/self/cgroup", "0::/a\n");
  write("sys/fs/cgroup/a/memory.max", "max\n");
  EXPECT_EQ(available_memory(root), 1'024'000);
}

TEST_F(AvailableMemory, IsUnknownWhereTheSystemDoesNotSay) {
  EXPECT_EQ(available_memory(root / "none"), std::nullopt);
}

TEST_F(AvailableMemory, FollowsAParentGroupsLimitAndCountsCachedFilesAsFree) {
  write("proc/self/cgroup", "0::/a/b\n");
  write("sys/fs/cgroup/a/b/memory.max", "900000\n");
  write("sys/fs/cgroup/a/memory.max", "5000\n");
  write("sys/fs/cgroup/a/memory.current", "4000\n");
  write("sys/fs/cgroup/a/memory.stat", "anon 3700\ninactive_file 200\nactive_file 100\n");
  EXPECT_EQ(available_memory(root), 1300);
}

TEST_F(AvailableMemory, FindsAContainersVersion1GroupAtTheTop) {
  write("proc/self/cgroup", "5:cpu,cpuacct:/docker/c\n4:memory:/docker/c\n0::/\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "4000\n");
  write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n");
  EXPECT_EQ(available_memory(root), 1500);
}

TEST(Memory, RefusesWeightsThatNoMachineCouldHold) {
  constexpr std::int64_t kBytes = 1'000'000'000'000'000;
  try {
    const Memory memory(kBytes, kBytes);
    ADD_FAILURE() << "it was allocated";
  } catch (const InputError& error) {
    EXPECT_TRUE(std::string(error.what()).starts_with("the weights need 1000000.00 GB of memory"))
        << error.what();
  }
}

TEST(Memory, RefusesACacheBeyondTheAddressSpace) {
  EXPECT_THROW(Memory(std::int64_t{1} << 60, 0), InputError);
}

}  // namespace
}  // namespace onekernel::cpu
