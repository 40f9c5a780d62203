// allocprof inspect, against heaps whose contents their programs know, and the allocators' own statistics.
#include <filesystem>

#include "tests/system/support/conda.h"
#include "tests/system/support/debian.h"
#include "tests/system/support/memory.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

using Inspect = SystemTest;
using HostInspect = SystemTest;

Json inspection_of(const Child& target, const Args& flags = {}) {
  return cli_json(Args{"inspect", "--pid", target.id()} + flags);
}

Json group_named(const Json& inspection, const std::string& type) {
  const auto found = having(inspection.at("groups"), "type", type);
  if (found.size() != 1)
    throw std::runtime_error("there should be one group " + type + " in " + inspection.dump());
  return found[0];
}

std::vector<std::string> path_to(const Json& group) { return group.at("held_by"); }

std::vector<Launch> glibc_and_jemalloc() { return {{}, {.environment = {kPreloadJemalloc}}}; }

void expect_to_be_explained(const Child& target, double share_left) {
  const Json explanation = cli_json({"explain", "--pid", target.id()});
  EXPECT_LT(bytes_of(explanation, "unexplained") + bytes_of(explanation, "direct mappings"),
            explanation.at("rss_bytes").get<double>() * share_left)
      << explanation;
}

// The C library and the loader hold a few blocks besides the program's.
void expect_listing_of_mixed(const Args& argv, const Launch& launch = {}) {
  Child target(argv + Args{"mixed", "6000"}, launch);
  const std::vector<double> truth = await_heap(target);
  const Json answer = inspection_of(target);
  EXPECT_THAT(answer.at("warnings"), IsEmpty());
  EXPECT_NEAR(answer.at("blocks").get<double>(), truth.at(0) + 10, 10);
  EXPECT_NEAR(answer.at("bytes").get<double>(), truth.at(1), truth.at(1) * 0.02);
  const Json& totals = answer.at("allocators").at(0);
  EXPECT_NEAR(totals.at("bytes").get<double>() + totals.at("cached_bytes").get<double>(), truth.at(2),
              truth.at(2) * 0.01);
  EXPECT_EQ(answer.at("unreachable_is_known"), true);
  EXPECT_EQ(answer.at("unreachable_bytes"), 0);
  expect_to_be_explained(target, 0.02);
}

// Each round of `heaps lose` loses 29 blocks and keeps 10.
void expect_losses_to_be_found(const Args& argv, const Launch& launch = {}) {
  Child target(argv + Args{"lose", "100"}, launch);
  await_heap(target);
  const Json answer = inspection_of(target);
  EXPECT_NEAR(answer.at("unreachable_blocks").get<double>(), 2870, 30);
  EXPECT_EQ(group_named(answer, "pointers of 96 B").at("unreachable_bytes"), 0);
  EXPECT_THAT(path_to(group_named(answer, "pointers of 96 B")), ElementsAre(testing::StartsWith("slots")));
  EXPECT_EQ(group_named(answer, "pointers of 320 B").at("lost_holders").at(0).at("path"),
            Json::array({"a cycle"}));
}

TEST_F(HostInspect, ListsWhatTheAllocatorCountsAndFindsWhatIsLost) {
  for (const Launch& launch : glibc_and_jemalloc()) {
    expect_listing_of_mixed({program("heaps")}, launch);
    expect_losses_to_be_found({program("heaps")}, launch);
  }
  expect_listing_of_mixed({program("heaps_static")});
}

TEST_F(HostInspect, ReadsTheNewerAllocatorsOfDebian) {
  for (const char* suite : {"trixie", "sid"}) {
    SCOPED_TRACE(suite);
    const auto root = debian_root(suite, {"libc6", "libgcc-s1", "libstdc++6", "libjemalloc2", "libmimalloc3",
                                          "libtcmalloc-minimal4t64"});
    if (!root) GTEST_SKIP() << kNoDebianSuite;
    // Debian 13's jemalloc was built for 57-bit addresses, which gives its tree another shape.
    for (const char* preload : {"", "libjemalloc.so.2"}) {
      SCOPED_TRACE(preload);
      expect_listing_of_mixed(with_libraries_of(*root, preload, {program("heaps")}));
      expect_losses_to_be_found(with_libraries_of(*root, preload, {program("heaps")}));
    }
  }
}

TEST_F(HostInspect, ReadsGlibc228AndJemalloc52) {
  const auto prefix = conda_prefix({"sysroot_linux-64=2.28", "libjemalloc=5.2.1"});
  if (!prefix) GTEST_SKIP() << kNoMicromamba;
  const std::string root = *prefix + "/x86_64-conda-linux-gnu/sysroot", old = folder_ / "heaps";
  output_of({"gcc", "-O2", "-fno-builtin", "-pthread", "-D_GNU_SOURCE", "--sysroot=" + root,
             "-B" + root + "/usr/lib64", "-L" + root + "/usr/lib64", source_path("tests/programs/heaps.c"),
             "-o", old,
             "-Wl,--dynamic-linker=" + root + "/lib64/ld-linux-x86-64.so.2,-rpath=" + root + "/lib64"});
  expect_listing_of_mixed({old});
  expect_losses_to_be_found({old});
  const Launch with_jemalloc{.environment = {"LD_PRELOAD=" + *prefix + "/lib/libjemalloc.so.2"}};
  expect_listing_of_mixed({program("heaps")}, with_jemalloc);
  expect_losses_to_be_found({program("heaps")}, with_jemalloc);
}

TEST_F(Inspect, APointerCountsWhereverItIsKept) {
  Child target({program("heaps"), "hide", "0"});
  await_heap(target);
  const Json answer = inspection_of(target);
  EXPECT_EQ(answer.at("unreachable_is_known"), true) << answer;
  EXPECT_EQ(answer.at("unreachable_bytes"), 0);
  for (const auto& [size, root] : {std::pair{"1.02", "interior"},
                                   {"2.02", "tagged"},
                                   {"4.02", "the mapping /dev/zero"},
                                   {"8.02", "the kernel"},
                                   {"16.0", "the stack of thread"},
                                   {"32.0", "the stack of thread"},
                                   {"64.0", "the stack of thread"}}) {
    EXPECT_THAT(path_to(group_named(answer, std::string("zeros of ") + size + " KiB")),
                ElementsAre(HasSubstr(root)));
  }
}

TEST_F(HostInspect, NothingIsInventedWhilePointersMove) {
  for (const Launch& launch : glibc_and_jemalloc()) {
    Child target({program("heaps"), "juggle", "1000"}, launch);
    target.read_line();
    const Json answer = inspection_of(target);
    for (const Json& group : answer.at("groups")) {
      if (group.at("type") == "text of 1008 B" || group.at("type") == "text of 1.00 KiB") continue;
      EXPECT_EQ(group.at("unreachable_bytes"), 0) << group;
    }
    // On a crowded machine its threads may be too slow to stop.
    if (answer.at("unreachable_is_known") == true) {
      EXPECT_NEAR(answer.at("unreachable_blocks").get<double>(), 975, 25) << answer.at("warnings");
    }
    expect_to_be_explained(target, 0.1);
  }
}

TEST_F(HostInspect, AStrippedServerIsExplainedByItsClasses) {
  Child target({program("chat_server_stripped"), "4"});
  const double rounds = await_heap(target).at(0);
  const Json answer = inspection_of(target);
  const Json sessions = group_named(answer, "chat::Session"), uploads = group_named(answer, "chat::Upload");
  EXPECT_EQ(sessions.at("blocks"), rounds);
  EXPECT_EQ(sessions.at("unreachable_bytes"), 0);
  EXPECT_THAT(path_to(sessions).at(0), HasSubstr("chat_server_stripped+0x"));
  EXPECT_NEAR(uploads.at("unreachable_blocks").get<double>(), rounds - 5, 5);
  EXPECT_EQ(path_to(answer.at("groups").at(0)).back(), "chat::Session");
  EXPECT_TRUE(sessions.at("site").is_null());

  Child named({program("chat_server"), "4"});
  await_heap(named);
  const std::string report = output_of({cli_path(), "inspect", "--pid", named.id()});
  EXPECT_THAT(report, ContainsRegex("held +2.30 MiB  by chat::sessions -> .* -> chat::Session\n"));
  EXPECT_THAT(report, ContainsRegex("lost +1.2. MiB  with chat::Upload\n"));
}

void expect_jobs_to_be_found(const std::string& python) {
  SCOPED_TRACE(python);
  Child target({python, "-S", source_path("tests/programs/job_worker.py"), "2"});
  const double jobs = await_heap(target).at(0);
  const Json answer = inspection_of(target);
  EXPECT_THAT(answer.at("warnings"), IsEmpty());
  EXPECT_EQ(group_named(answer, "Job").at("blocks"), jobs);
  const std::vector<std::string> path = path_to(group_named(answer, "bytes"));
  EXPECT_EQ(path.at(0), "__main__.finished");
  EXPECT_THAT(path, Contains("Job"));
  EXPECT_EQ(answer.at("unreachable_bytes"), 0);
}

TEST_F(HostInspect, APythonWorkerIsExplainedByItsTypesAndGlobals) {
  expect_jobs_to_be_found("/usr/bin/python3.11");
  for (const char* version : {"3.9", "3.12", "3.14"}) {
    const auto python = conda_python(version);
    if (!python) GTEST_SKIP() << kNoMicromamba;
    expect_jobs_to_be_found(*python);
  }
}

TEST_F(HostInspect, AHeapThatCannotBeListedIsNamedWithItsObjects) {
  Child target({program("chat_server_stripped"), "4"},
               {.environment = {"LD_PRELOAD=libtcmalloc_minimal.so.4"}});
  const double rounds = await_heap(target).at(0);
  const Json answer = inspection_of(target);
  EXPECT_EQ(answer.at("complete"), false);
  EXPECT_THAT(answer.at("warnings").dump(), HasSubstr("The heap of tcmalloc cannot be listed"));
  EXPECT_GT(answer.at("unlisted_bytes"), 4 << 20);
  EXPECT_EQ(having(answer.at("unlisted_objects"), "type", "chat::Session").at(0).at("objects"), rounds);
}

TEST_F(HostInspect, ADamagedHeapGivesAPartialAnswerThatSaysSo) {
  Child target({program("heaps"), "damage", "1000"});
  await_heap(target);
  const Json answer = inspection_of(target);
  EXPECT_EQ(answer.at("complete"), false);
  EXPECT_EQ(answer.at("unreachable_is_known"), false);
  EXPECT_EQ(answer.at("unreachable_bytes"), 0);
  EXPECT_NEAR(answer.at("blocks").get<double>(), 1000, 5);
  EXPECT_THAT(answer.at("warnings").dump(), HasSubstr("damaged"));
}

TEST_F(HostInspect, ContentsAreShownOnlyOnRequestAndEscaped) {
  Child target({program("heaps"), "lose", "100"});
  await_heap(target);
  const Args command{cli_path(), "inspect", "--pid", target.id()};
  EXPECT_THAT(output_of(command) + output_of(command + Args{"--json"}), Not(HasSubstr("secret")));
  EXPECT_THAT(output_of(command + Args{"--contents"}),
              testing::AllOf(HasSubstr("a secret\\x1b[2J"), Not(HasSubstr("\033"))));
}

// Reading a page that is absent would map the page of zeros, and that takes page tables.
TEST_F(HostInspect, NoPageIsBroughtIn) {
  Child target({program("heaps"), "untouched", "1000000000"});
  await_heap(target);
  const auto footprint = [&] {
    const std::string status = contents("/proc/" + target.id() + "/status");
    const std::string totals = contents("/proc/" + target.id() + "/smaps_rollup");
    return std::pair(std::stol(totals.substr(totals.find("Rss:") + 4)),
                     std::stol(status.substr(status.find("VmPTE:") + 6)));
  };
  const auto before = footprint();
  EXPECT_NEAR(inspection_of(target).at("bytes").get<double>(), 1e9, 1e4);
  cli_json({"explain", "--pid", target.id()});
  EXPECT_EQ(footprint(), before);
}

TEST_F(HostInspect, WhoMayInspectFollowsWhoMayTrace) {
  const std::string cli = folder_.copy(cli_path(), "allocprof"),
                    heaps = folder_.copy(program("heaps"), "heaps");
  const Launch as_user{.directory = "/", .user = kNobody};
  Child own({heaps, "lose", "10"}, as_user), roots({heaps, "lose", "10"});
  await_heap(own);
  for (const char* command : {"inspect", "explain"})
    EXPECT_THAT(run({cli, command, "--pid", roots.id()}, as_user),
                FailsWith(1, "may not read the memory.*use sudo"));
  EXPECT_THAT(run({cli, "inspect", "--pid", "2147483647"}), FailsWith(1, "there is no process"));
  const std::string scope = "/proc/sys/kernel/yama/ptrace_scope";
  if (std::filesystem::exists(scope) && contents(scope) != "0\n")
    GTEST_SKIP() << "Yama lets no user trace a sibling";
  EXPECT_THAT(output_of({cli, "inspect", "--pid", own.id()}, as_user),
              ContainsRegex("9[0-9.]+ KiB is unreachable"));
}

TEST_F(HostInspect, ADaemonGivesOriginsAndLeaksGivesTheShareThatIsLost) {
  for (const Args& capture : {Args{"--exact"}, Args{"--fast", "--sample", "1k"}}) {
    SCOPED_TRACE(capture[0]);
    Child target({program("heaps"), "drip", "2000"});
    target.read_line();
    const Daemon daemon(Args{"--pid", target.id()} + capture);
    target.write_line("");
    await_heap(target);
    const Json old_and_new = group_named(daemon.json({"inspect", "--pid", target.id()}), "text of 2.94 KiB");
    EXPECT_EQ(old_and_new.at("blocks"), 4000);
    EXPECT_EQ(old_and_new.at("site").at("function"), "lose_one");

    const Json sites = daemon.json({"leaks", "--pid", target.id(), "--unreachable"}).at("sites");
    const auto share = [&](const char* site) {
      return having(sites, "function", site).at(0).at("unreachable_share").get<double>();
    };
    EXPECT_GT(share("lose_one"), 0.99);
    EXPECT_EQ(share("keep_one"), 0);
    EXPECT_NEAR(share("lose_a_quarter"), 0.25, capture.size() == 1 ? 0.01 : 0.1);
    EXPECT_THAT(daemon.answer({"leaks", "--unreachable"}), ContainsRegex("LOST.* ~?100% [^\n]*lose_one"));
    EXPECT_THAT(daemon.cli({"leaks", "--unreachable", "--at", "peak"}), FailsWith(2, "running process"));
  }
}

TEST_F(HostInspect, ViewsPointToItWhenMostMemoryIsOlderAndItShowsProgress) {
  Child target({program("chat_server"), "24"});
  await_heap(target);
  const Daemon daemon({"--pid", target.id()});
  for (const char* command : {"top", "leaks"})
    EXPECT_THAT(daemon.answer({command}), HasSubstr("'allocprof inspect --pid " + target.id() + "'"));
  const std::string command = cli_path() + " inspect --pid " + target.id();
  EXPECT_THAT(output_of({"script", "-qec", command, "/dev/null"}),
              ContainsRegex("following pointers, [0-9]+%"));
}

}  // namespace
}  // namespace allocprof::test
