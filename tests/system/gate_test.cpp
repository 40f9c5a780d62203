// --fast and allocprof run's default, from outside. tests/cases also runs under the gate.
#include <cmath>
#include <set>

#include "tests/system/support/system_test.h"
#include "tests/system/support/uprobe.h"

namespace allocprof::test {
namespace {

using Gate = SystemTest;
using HostGate = SystemTest;

Args fast(const std::string& pid, const Args& more = {}) { return Args{"--pid", pid, "--fast"} + more; }
std::string mode_of(const Daemon& daemon, const std::string& pid) { return daemon.status_of(pid).at("mode"); }

size_t gates_in(const Child& process) {
  return std::ranges::count_if(
      lines_of(contents("/proc/" + process.id() + "/maps")),
      [](const std::string& line) { return testing::Value(line, ContainsRegex("r-xp.*allocprof-gate")); });
}

TEST_F(Gate, IsPlacedInARunningProcessAndItsChildren) {
  Puppet target;
  target.tell("c 5 10");
  const Daemon daemon(fast(target.id()));
  EXPECT_EQ(mode_of(daemon, target.id()), "gate");
  EXPECT_EQ(target.ask("breakpoints"), "0");
  target.tell("a 20 100");
  const std::string child = target.ask("fork");
  target.tell("free 5");
  target.tell("b 7 300");

  EXPECT_EQ(mode_of(daemon, child), "gate");
  EXPECT_EQ(daemon.profile({"--pid", target.id()}).totals(), kept(20, 100));
  const Profile profile = daemon.profile({"--pid", child});
  EXPECT_EQ(profile.at("site_a").inuse_objects, 15);
  EXPECT_EQ(profile.through({"site_b", "main"}).labelled("allocator", "glibc").totals(), kept(7, 300));
  EXPECT_EQ(profile.through({"site_b"}).samples.at(0).frames.at(0).function, "site_b");
}

TEST_F(Gate, TakesOverFromUprobesOnceANewProgramIsBusy) {
  Puppet target;
  const Daemon daemon(fast(target.id()));
  target.ask("exec " + program("puppet"));
  EXPECT_EQ(mode_of(daemon, target.id()), "uprobes");
  target.tell("a 20 100");
  target.ask("churn 6000 10");
  EXPECT_TRUE(eventually([&] { return mode_of(daemon, target.id()) == "gate"; }));
  EXPECT_TRUE(eventually([&] { return target.ask("breakpoints") == "0"; }));
  target.tell("free 5");
  EXPECT_EQ(daemon.profile().at("site_a"), (Totals{20, 2000, 15, 1500}));
}

TEST_F(HostGate, RescuesAProcessThatIsOverItsBudget) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--no-fast", "--max-overhead", "1"});
  while (mode_of(daemon, target.id()) != "windows") target.ask("churn 100000 10");
  ASSERT_THAT(daemon.cli(Args{"attach"} + fast(target.id())), Succeeds());
  EXPECT_EQ(mode_of(daemon, target.id()), "gate");
  target.tell("a 20 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(20, 100));
}

TEST_F(Gate, IsPlacedInASandboxThatCanSeeNoFile) {
  Puppet target;
  target.tell("chroot " + folder_.path());
  target.tell("setuid 65534");
  target.tell("seccomp");
  Daemon daemon(fast(target.id()));
  EXPECT_EQ(mode_of(daemon, target.id()), "gate");
  target.tell("a 20 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(20, 100));
  EXPECT_EQ(daemon.stop(SIGTERM), 0);
  target.tell("free 20");
}

TEST_F(Gate, IsPlacedAfterTheMainThreadHasGone) {
  Puppet target;
  target.tell("handover");
  ASSERT_TRUE(eventually([&] { return contents("/proc/" + target.id() + "/maps").empty(); }));
  const Daemon daemon(fast(target.id()));
  EXPECT_EQ(mode_of(daemon, target.id()), kernel_at_least(6, 9) ? "gate" : "uprobes");
  target.tell("a 20 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(20, 100));
}

TEST_F(HostGate, SeesEverySampledFreeAndEstimatesABusyProcess) {
  Puppet target;
  const Daemon daemon(fast(target.id()));
  target.tell("a 50 24");
  EXPECT_EQ(daemon.json({"top"}).at("exact"), true);
  target.tell("b 300000 100");
  const Json site = having(daemon.json({"top"}).at("sites"), "function", "site_b").at(0);
  EXPECT_GT(site.at("live_bytes_error"), 0);
  EXPECT_NEAR(site.at("live_bytes").get<double>(), 3e7, 4 * site.at("live_bytes_error").get<double>());
  target.tell("free 300000");
  EXPECT_EQ(daemon.profile().sum("inuse_space"), 50 * 24);
}

TEST_F(HostGate, SaysWhyItUsesUprobesInstead) {
  Puppet target({"strace", "-o", "/dev/null", program("puppet")});
  const Daemon daemon(fast(target.first_pid()));
  const Json status = daemon.status_of(target.first_pid());
  EXPECT_EQ(status.at("mode"), "uprobes");
  EXPECT_THAT(status.at("notes").dump(), HasSubstr("traced by process"));
  target.tell("a 20 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(20, 100));
}

TEST_F(HostGate, LeavesAGateInUseToItsOwner) {
  Puppet target;
  const Daemon first(fast(target.id()));
  const Daemon second(fast(target.id()));
  EXPECT_THAT(second.status_of(target.id()).at("notes").dump(), HasSubstr("another allocprof"));
  target.tell("a 20 100");
  EXPECT_EQ(first.profile().at("site_a"), kept(20, 100));
  EXPECT_EQ(second.profile().at("site_a"), kept(20, 100));
}

TEST_F(HostGate, AdmitsCallsThatGoAroundIt) {
  Puppet target({program("gate_target")});
  target.tell("save");
  const Daemon daemon(fast(target.id()));
  EXPECT_THAT(daemon.status_of(target.id()).at("gaps").dump(), HasSubstr("free in the program"));
  target.tell("keep 1");
  target.tell("saved-drop");
  target.tell("keep 1");
  EXPECT_THAT(daemon.status_of(target.id()).at("gaps").dump(), HasSubstr("was freed without passing"));
}

TEST_F(HostGate, DetachRestoresAndAttachReuses) {
  Puppet target({program("gate_target")});
  const Daemon daemon({});
  for (int round = 0; round < 2; ++round) {
    ASSERT_THAT(daemon.cli(Args{"attach"} + fast(target.id())), Succeeds());
    target.tell("keep 10");
    EXPECT_EQ(daemon.profile().at("site_keep").inuse_objects, 10);
    EXPECT_EQ(gates_in(target), 1U);
    ASSERT_THAT(daemon.cli({"detach", "--pid", target.id()}), Succeeds());
    target.tell("drop");
  }
  // What the program takes for free's address is the real one again.
  target.tell("save");
  ASSERT_THAT(daemon.cli(Args{"attach"} + fast(target.id())), Succeeds());
  EXPECT_THAT(daemon.status_of(target.id()).at("gaps").dump(), HasSubstr("free in the program"));
}

// A jump written over malloc's entry would turn the other tracer's probe into SIGILL on 6.1 and 6.12.
TEST_F(Gate, CoexistsWithAnotherTracersProbeOnMalloc) {
  Puppet target;
  const Fd earlier = empty_uprobe(target.pid());
  Daemon daemon(fast(target.id()));
  const Fd later = empty_uprobe(target.pid());
  target.tell("a 20 100");
  EXPECT_EQ(mode_of(daemon, target.id()), "gate");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(20, 100));
  EXPECT_EQ(daemon.stop(SIGTERM), 0);
  target.tell("a 5 100");
  for (const Fd* probe : {&earlier, &later}) {
    uint64_t hits = 0;
    ASSERT_EQ(read(probe->get(), &hits, sizeof hits), 8);
    EXPECT_EQ(hits, 25U);
  }
}

void expect_operator_counts(const Profile& profile) {
  EXPECT_EQ(profile.at("site_operators"), (Totals{40, 4000, 20, 2000}));
  EXPECT_EQ(profile.at("site_own"), (Totals{10, 6400, 5, 3200}));
}

TEST_F(HostGate, CountsEachAllocatorsOwnEntryPointsOnceAndLetsNewThrow) {
  for (const std::string library : {"", "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"}) {
    SCOPED_TRACE(library);
    const Args command{"env", "LD_PRELOAD=" + library, program("gate_operators")};
    expect_operator_counts(profile_run({}, command));

    Puppet target(command);
    const Daemon daemon(fast(target.id()));
    target.tell("work");
    EXPECT_EQ(mode_of(daemon, target.id()), "gate");
    EXPECT_THAT(daemon.status_of(target.id()).at("gaps").dump(), Not(HasSubstr("around the gate")));
    expect_operator_counts(daemon.profile());
  }
}

TEST_F(HostGate, RunGatesMuslAndFollowsAClearedEnvironment) {
  Puppet target({cli_path(), "run", "-o", folder_ / "out", "--", "env", "-i", program("gate_target_musl")});
  target.tell("keep 10");
  target.tell("family");
  EXPECT_THAT(contents("/proc/" + target.first_pid() + "/maps"), HasSubstr("allocprof-gate"));
  EXPECT_THAT(target.finish(), Succeeds());
  const Profile profile = read_pprof(folder_ / "out");
  EXPECT_EQ(profile.at("site_keep"), kept(10, 100));
  EXPECT_EQ(profile.at("site_family").alloc_objects, 10);
}

TEST_F(Gate, RunUsesUprobesQuietlyWhereTheGateIsOutOfSight) {
  for (const char* library : {"/lib/x86_64-linux-gnu/libc.so.6", "/lib64/ld-linux-x86-64.so.2"}) {
    folder_.copy(library, std::string("root") + library);
  }
  folder_.copy(program("puppet"), "root/puppet");
  Puppet target({cli_path(), "run", "-o", folder_ / "out", "--", program("puppet")});
  target.tell("chroot " + folder_ / "root");
  target.ask("exec /puppet");
  target.tell("a 20 100");
  EXPECT_THAT(target.finish().err, Not(HasSubstr("LD_PRELOAD")));
  EXPECT_EQ(read_pprof(folder_ / "out").at("site_a"), kept(20, 100));
}

// Each forked child is a seed. The bounds are five standard deviations wide.
TEST_F(HostGate, EstimatesAreUnbiasedAndTheirErrorBarsCover) {
  constexpr int kSeeds = 200;
  constexpr double kTrueBytes = 960000 + 1400000 + 4834240;
  output_of({cli_path(), "run", "--sample", "800", "-o", folder_ / "out", "--", program("gate_mixed"),
             std::to_string(kSeeds)});
  const Json tree = cli_json({"tree", folder_ / "out"});
  ASSERT_EQ(tree.at("lost_events"), 0);
  const std::vector<Json> children = having(tree.at("images"), "origin", "fork");
  ASSERT_THAT(children, SizeIs(kSeeds));
  std::set<double> different;
  int covered = 0;
  for (const Json& child : children) {
    const double estimate = child.at("alloc_bytes");
    different.insert(estimate);
    covered += std::abs(estimate - kTrueBytes) <= child.at("alloc_bytes_error").get<double>() ? 1 : 0;
  }
  EXPECT_GT(different.size(), kSeeds * 0.9);
  EXPECT_GE(covered, 175);
  EXPECT_LT(covered, kSeeds);
  std::cout << "error bars covered " << covered << " of " << kSeeds << "\n";

  const Profile profile = read_pprof(folder_ / "out");
  for (const auto& [site, bytes] :
       {std::pair{"site_tiny", 960000.0}, {"site_middling", 1400000.0}, {"site_both", 4834240.0}}) {
    const Totals totals = profile.at(site);
    const double deviation = std::sqrt(800 * std::min(bytes, 1400000.0) / kSeeds);  // At most.
    EXPECT_NEAR(static_cast<double>(totals.alloc_space) / kSeeds, bytes, 5 * deviation) << site;
    EXPECT_NEAR(static_cast<double>(totals.inuse_space) / kSeeds, bytes / 2, 5 * deviation) << site;
    double worst = 0;
    const Profile through = profile.through({site});
    for (const Json& child : children) {
      const auto estimate = through.labelled("pid", child.at("pid").dump()).sum("alloc_space");
      worst = std::max(worst, std::abs(static_cast<double>(estimate) / bytes - 1));
    }
    EXPECT_LT(worst, 0.16) << site;
    std::cout << site << ": bias " << static_cast<double>(totals.alloc_space) / kSeeds / bytes - 1
              << ", worst seed " << worst << "\n";
  }
}

TEST_F(Gate, ReadsTheProbesOfAProgramThatSamplesItself) {
  for (const char* name : {"otel_sampler", "otel_sampler_unoptimised"}) {
    Puppet target({program(name)});
    const Daemon daemon({"--pid", target.id()});
    target.tell("work");
    const Profile profile = daemon.profile().labelled("allocator", "otel_memory");
    EXPECT_EQ(profile.through({"site_pool", "main"}).totals(), (Totals{80, 5120, 48, 3072}));
    EXPECT_EQ(profile.at("site_constant"), kept(6, 100));
  }
}

}  // namespace
}  // namespace allocprof::test
