// The mapped and resident profiles, against tests/programs/pages.c.

#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

using Pages = SystemTest;
using HostPages = SystemTest;
using GuestPages = SystemTest;

constexpr int64_t kOnePage = 4096;
constexpr int64_t kOneMiB = 1 << 20;

class PageTarget : public Child {
 public:
  PageTarget() : Child({program("pages")}) { read_line(); }
  // The pid of the process that answers.
  std::string step(const std::string& name) {
    write_line(name);
    return read_line();
  }
};

// Pages mapped in all, and still mapped.
std::pair<int64_t, int64_t> pages_at(const Profile& profile, const std::string& function) {
  const Totals totals = profile.at(function);
  return {totals.alloc_space / kOnePage, totals.inuse_space / kOnePage};
}

// One page of every 32 is taken, so only the two ends of a stretch are in doubt.
auto about_resident(int64_t mebibytes) {
  return testing::AllOf(testing::Ge(mebibytes * kOneMiB - 32 * kOnePage),
                        testing::Le(mebibytes * kOneMiB + 32 * kOnePage));
}

int64_t kibibytes_in(const std::string& path, const std::string& field) {
  const std::string text = contents(path);
  return std::stoll(text.substr(text.find(field) + field.size()));
}

TEST_F(Pages, EveryKindOfMappingAndTouchIsChargedToItsStack) {
  using testing::Pair;
  PageTarget target;
  const Daemon daemon({"--pid", target.id(), "--record", "mapped,resident"});
  target.step("map");
  const Profile mapped = daemon.profile({"--profile", "mapped"});
  EXPECT_THAT(pages_at(mapped, "map_holed"), Pair(10, 6));
  EXPECT_THAT(pages_at(mapped, "map_reserved"), Pair(20, 14));
  EXPECT_THAT(pages_at(mapped, "map_fixed"), Pair(10, 5));
  EXPECT_THAT(pages_at(mapped, "map_aligned"), Pair(3 * 1024, 3));
  EXPECT_THAT(pages_at(mapped, "map_hinted"), Pair(3, 2));
  EXPECT_THAT(pages_at(mapped, "map_shared"), Pair(2, 0));
  EXPECT_THAT(pages_at(mapped, "map_resized"), Pair(4, 1));
  EXPECT_THAT(pages_at(mapped, "remap_moved"), Pair(7 + 2048, 7));
  EXPECT_THAT(pages_at(mapped, "remap_shrunk"), Pair(256, 256));
  EXPECT_THAT(pages_at(mapped.labelled("allocator", "brk"), "grow_break"), Pair(16, 10));
  EXPECT_THAT(pages_at(mapped, "map_file"), Pair(0, 0));
  EXPECT_THAT(pages_at(mapped, "fail_to_map"), Pair(0, 0));
  EXPECT_EQ(mapped.through({"map_holed", "main"}).samples.size(), 1U);
  EXPECT_EQ(daemon.json({"top", "--profile", "mapped"}).at("exact"), true);

  target.step("touch");
  const Profile resident = daemon.profile({"--profile", "resident"});
  EXPECT_THAT(resident.at("touch_kept").inuse_space, about_resident(16));
  EXPECT_THAT(resident.at("touch_kept").alloc_space, about_resident(16));
  EXPECT_THAT(resident.at("touch_unmapped").inuse_space, about_resident(2));
  EXPECT_THAT(resident.at("touch_advised").inuse_space, about_resident(4));
  EXPECT_THAT(resident.at("touch_moved").inuse_space, about_resident(8));
  EXPECT_EQ(resident.at("only_read").inuse_space, 0);
  // The kernel may have had no huge pages to give, and then touched four small ones.
  const int64_t huge = kibibytes_in("/proc/" + target.id() + "/smaps_rollup", "AnonHugePages:") * 1024;
  EXPECT_GE(resident.at("touch_huge").inuse_space, huge);
  EXPECT_LE(resident.at("touch_huge").inuse_space, huge + (8 * kOneMiB - huge) / 16);
  EXPECT_EQ(daemon.profile().totals(), Totals{});
}

TEST_F(GuestPages, AllCoversPresentAndFutureProcesses) {
  PageTarget present;
  Daemon daemon({"--all", "--record", "mapped,resident"});
  PageTarget future;
  for (PageTarget* target : {&present, &future}) {
    target->step("map");
    target->step("touch");
    const Profile mapped = daemon.profile({"--profile", "mapped", "--pid", target->id()});
    EXPECT_THAT(pages_at(mapped, "map_holed"), testing::Pair(10, 6));
    EXPECT_THAT(pages_at(mapped, "remap_moved"), testing::Pair(7 + 2048, 7));
    const Profile resident = daemon.profile({"--profile", "resident", "--pid", target->id()});
    EXPECT_THAT(resident.at("touch_kept").inuse_space, about_resident(16));
    EXPECT_THAT(resident.at("touch_unmapped").inuse_space, about_resident(2));
  }
  const Profile all = daemon.profile({"--profile", "mapped"});
  EXPECT_THAT(pages_at(all, "map_holed"), testing::Pair(20, 12));
  EXPECT_THAT(all.labelled("pid", daemon.process().id()).samples, IsEmpty());
}

TEST_F(HostPages, ThreadsThatReuseEachOthersAddressesLoseNothing) {
  PageTarget target;
  const Daemon daemon({"--pid", target.id(), "--record", "mapped"});
  target.step("threads");
  EXPECT_THAT(pages_at(daemon.profile({"--profile", "mapped"}), "map_pages"), testing::Pair(2400, 800));
  EXPECT_THAT(daemon.cli({"top", "--profile", "resident"}),
              FailsWith(1, "not recorded: --record leaves it out"));
  EXPECT_THAT(daemon.cli({"top", "--profile", "stack"}), FailsWith(2, "not one of heap, mapped, resident"));
}

TEST_F(HostPages, ForkExecAndExitAreAsForTheHeap) {
  using testing::Pair;
  PageTarget target;
  const Daemon daemon({"--pid", target.id(), "--record", "mapped,resident"});
  const auto mapped = [&](const Args& view) { return daemon.profile(Args{"--profile", "mapped"} + view); };
  const std::string child = target.step("fork");
  // Of ten pages the parent unmaps the first two, and the child the second to the fifth.
  ASSERT_TRUE(
      eventually([&] { return pages_at(mapped({"--pid", target.id()}), "map_inherited").second == 8; }));
  EXPECT_THAT(pages_at(mapped({"--pid", child}).labelled("inherited", "true"), "map_inherited"), Pair(0, 6));
  EXPECT_THAT(pages_at(mapped({}), "map_inherited"), Pair(10, 9));
  EXPECT_THAT(daemon.profile({"--profile", "resident"}).at("touch_in_child").inuse_space, about_resident(4));

  target.step("exec");
  EXPECT_THAT(pages_at(mapped({}), "map_inherited"), Pair(10, 8));
  EXPECT_THAT(pages_at(mapped({}), "map_in_child"), Pair(3, 0));
  target.step("map");
  EXPECT_EQ(target.step("exit"), target.id());
  EXPECT_THAT(pages_at(mapped({}), "map_holed"), Pair(10, 0));
  const Profile ended = mapped({"--pid", child}).labelled("ended", "true");
  EXPECT_THAT(pages_at(ended, "map_in_child"), Pair(3, 3));
  EXPECT_THAT(pages_at(ended, "map_holed"), Pair(10, 6));
}

TEST_F(HostPages, PagesAreStillCountedOverBudget) {
  Child target({program("fragment")});
  target.read_line();
  const Daemon daemon({"--pid", target.id(), "--no-fast", "--max-overhead", "0.1"});
  target.write_line("");
  target.read_line();
  // The rows and the entries are 25,000 times 8,080 bytes.
  const int64_t resident = daemon.profile({"--profile", "resident"}).at("main").inuse_space;
  EXPECT_NEAR(static_cast<double>(resident), 25000 * 8080, 2e6);
}

TEST_F(HostPages, ACompilersSavedProfileKeepsItsMappingsApartFromItsHeap) {
  write_file(folder_ / "in.cpp", "#include <vector>\nstd::vector<int> numbers(3);\n");
  const std::string saved = folder_ / "heap.pb.gz", alone = folder_ / "mapped.pb.gz";
  output_of({cli_path(), "run", "--record", "mapped,resident", "-o", saved, "--", "g++", "-S", "-o",
             "/dev/null", folder_ / "in.cpp"});
  for (const Sample& sample : read_pprof(saved).samples) EXPECT_EQ(sample.labels.at("allocator"), "glibc");

  output_of({cli_path(), "export", saved, "--profile", "mapped", "-o", alone});
  const Profile collected =
      read_pprof(alone).labelled("comm", "cc1plus").through({"ggc_internal_alloc", "main"});
  EXPECT_GT(collected.labelled("allocator", "mmap").sum("inuse_space"), 4 * kOneMiB);
  EXPECT_LT(read_pprof(alone).labelled("comm", "g++").sum("alloc_space"), kOneMiB)
      << "the gate's tables are not its own";
  EXPECT_GT(cli_json({"top", saved, "--profile", "resident"}).at("total").at("live_bytes"), 4 * kOneMiB);
  EXPECT_THAT(run({cli_path(), "top", alone}), FailsWith(1, "holds only the mapped profile"));
  EXPECT_THAT(cli_json({"top", alone, "--profile", "mapped"}).at("sites"), Not(IsEmpty()));
}

}  // namespace
}  // namespace allocprof::test
