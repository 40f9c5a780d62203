#include <gtest/gtest.h>
#include <sys/sysmacros.h>

#include "daemon/process/address_space.h"
#include "daemon/process/cgroup.h"
#include "daemon/process/lineage.h"
#include "daemon/process/procfs.h"

namespace allocprof::process {
namespace {

TEST(AddressSpace, ANewMappingCutsAHoleInAnOldOne) {
  const auto old_module = std::make_shared<Module>(), new_module = std::make_shared<Module>();
  AddressSpace space;
  space.map({0x1000, 0x5000, 0x100000, old_module});
  space.map({0x2000, 0x3000, 0, new_module});
  EXPECT_EQ(space.find(0x1fff)->module, old_module);
  EXPECT_EQ(space.find(0x2000)->module, new_module);
  EXPECT_EQ(space.find(0x3000)->file_offset, 0x102000U);
  EXPECT_EQ(space.find(0x5000), nullptr);
  space.map({0, 0x9000, 0, new_module});
  EXPECT_EQ(space.mappings().size(), 1U);
}

TEST(Procfs, MapsGiveExecutableRangesWithTheirWholePaths) {
  const auto ranges = parse_executable_maps(
      "55d0c0a00000-55d0c0a02000 r--p 00000000 fe:00 1234       /bin/a\n"
      "55d0c0a02000-55d0c0a07000 r-xp 00002000 fe:01 1234       /opt/my app/a (deleted)\n"
      "7f0000000000-7f0000001000 rwxp 00000000 00:00 0 \n");
  ASSERT_EQ(ranges.size(), 2U);
  EXPECT_EQ(ranges[0].start, 0x55d0c0a02000U);
  EXPECT_EQ(ranges[0].file_offset, 0x2000U);
  EXPECT_EQ(ranges[0].device, makedev(254, 1));
  EXPECT_EQ(ranges[0].inode, 1234U);
  EXPECT_EQ(ranges[0].path, "/opt/my app/a (deleted)");
  EXPECT_EQ(ranges[1].path, "");
}

TEST(Procfs, StatusTellsAZombieFromALiveProcess) {
  const auto live = parse_status(
      "Name:\tState: Z\nState:\tS (sleeping)\nTgid:\t7\nPPid:\t3\nUid:\t1000\t0\t0\t0\nVmSize:\t  900 "
      "kB\nVmRSS:\t    12 kB\n");
  EXPECT_FALSE(live.leader_is_dead);
  EXPECT_EQ(live.parent, 3U);
  EXPECT_EQ(live.uid, 1000U);
  EXPECT_EQ(live.rss_bytes, 12288U);
  const auto zombie = parse_status("State:\tZ (zombie)\nTgid:\t7\n");
  EXPECT_TRUE(zombie.leader_is_dead);
  EXPECT_FALSE(zombie.has_memory);
}

TEST(Cgroups, Version2GivesTheUnitAndMatchesWholeComponents) {
  const Cgroups cgroups = parse_cgroups("0::/system.slice/nginx.service/workers\n");
  EXPECT_EQ(cgroups.unit, "nginx.service");
  EXPECT_TRUE(cgroups.is_in_unit("nginx"));
  EXPECT_TRUE(cgroups.is_in_unit("system.slice"));
  EXPECT_FALSE(cgroups.is_in_unit("ngin"));
  EXPECT_TRUE(cgroups.is_within("/sys/fs/cgroup/system.slice/"));
  EXPECT_TRUE(cgroups.is_within("system.slice/nginx.service"));
  EXPECT_FALSE(cgroups.is_within("/system.slice/nginx"));
}

TEST(Cgroups, Version1GivesTheContainerFromAnyHierarchy) {
  const std::string id(64, 'a');
  const Cgroups cgroups = parse_cgroups("0::/\n4:memory:/docker/" + id + "\n3:cpu,cpuacct:/batch\n");
  EXPECT_EQ(cgroups.paths.at(0), "/docker/" + id);
  EXPECT_EQ(cgroups.container, id);
  EXPECT_TRUE(cgroups.is_within("/sys/fs/cgroup/cpu,cpuacct/batch"));
  EXPECT_EQ(parse_cgroups("0::/kubepods.slice/cri-containerd-" + id + ".scope").container, id);
}

TEST(Lineage, AnEndedImageIsFoldedOnlyAfterItsChildren) {
  Lineage lineage;
  const ImageId root = lineage.add(0), shell = lineage.add(root), program = lineage.add(shell);
  lineage.end(shell);
  EXPECT_EQ(lineage.next_to_fold(10), std::nullopt);
  lineage.end(program);
  EXPECT_EQ(lineage.next_to_fold(10), program);
  lineage.remove(program);
  EXPECT_EQ(lineage.next_to_fold(10), shell);
}

TEST(Lineage, AnEndlessChainOfExecsIsShortenedFromItsStart) {
  Lineage lineage;
  const ImageId root = lineage.add(0), first = lineage.add(root), second = lineage.add(first);
  lineage.add(second);
  lineage.end(first);
  lineage.end(second);
  ASSERT_EQ(lineage.next_to_fold(1), first);
  lineage.remove(first);
  EXPECT_EQ(lineage.parent_of(second), root);
  EXPECT_EQ(lineage.ended_count(), 1U);
}

}  // namespace
}  // namespace allocprof::process
