// What happens with no flags: uprobes while they are cheap, then the gate.
#include <thread>

#include "tests/system/support/private_libc.h"
#include "tests/system/support/system_test.h"
#include "tests/system/support/usage.h"

namespace allocprof::test {
namespace {

class Observation : public SystemTest {
 protected:
  static std::string mode(const Daemon& daemon, const std::string& pid) {
    return daemon.status_of(pid).at("mode");
  }
  static bool has_gate_mapped(const std::string& pid) {
    return contents("/proc/" + pid + "/maps").find("allocprof-gate") != std::string::npos;
  }
  // `pid` is the process that the puppet's commands go to.
  [[nodiscard]] static bool churn_until(const std::string& wanted, const Daemon& daemon, Puppet& puppet,
                                        const std::string& pid) {
    return eventually([&] {
      // The budget is passed only by a burst that outweighs the seconds that a guest takes over a status.
      puppet.ask(guest_kernel().empty() || wanted == "windows" ? "churn 20000 64" : "churn 2000 64");
      // Windows end as soon as the process is quiet, which may be before the answer comes.
      return wanted == "windows" ? daemon.status_of(pid).at("coverage") < 1 : mode(daemon, pid) == wanted;
    });
  }
};
using HostObservation = Observation;
using GuestObservation = Observation;

TEST_F(Observation, ABusyProcessGetsTheGateAndKeepsItsLiveHeap) {
  Puppet target;
  const Daemon daemon({"--pid", target.id()});
  target.tell("a 20 100");
  EXPECT_EQ(mode(daemon, target.id()), "uprobes");
  EXPECT_FALSE(has_gate_mapped(target.id()));

  ASSERT_TRUE(churn_until("gate", daemon, target, target.id()));
  EXPECT_TRUE(eventually([&] { return target.ask("breakpoints") == "0"; }));
  target.tell("free 5");
  EXPECT_EQ(daemon.profile().at("site_a"), (Totals{20, 2000, 15, 1500}));
  const Json status = daemon.status_of(target.id());
  EXPECT_EQ(status.at("coverage"), 1);
  EXPECT_THAT(status.at("gaps"), IsEmpty());
  EXPECT_THAT(lines_of(daemon.log()),
              Contains(ContainsRegex(target.id() + ".*gate.*--no-fast forbids")).Times(1));
}

TEST_F(HostObservation, AProcessThatIsBusyAlreadyHasTheGateWhenTheDaemonIsReady) {
  Puppet target({program("gate_target"), "spin"});
  Puppet churning;
  churning.write_line("churn 100000000000 64");
  const Daemon daemon({"--pid", churning.id() + "," + target.id()});
  EXPECT_EQ(mode(daemon, churning.id()), "gate");
  EXPECT_FALSE(has_gate_mapped(target.id())) << "it uses the processor, but not the allocator";
}

TEST_F(HostObservation, AWorkerWithLittleOfACoreGetsItOnceTrapsAreMuchOfItsWork) {
  Puppet target;
  const Daemon daemon({"--pid", target.id()});
  // Some 1,500 traps a second: far from any share of a core that would count.
  const auto start = std::chrono::steady_clock::now();
  for (int round = 0; round % 20 != 0 || mode(daemon, target.id()) != "gate"; round++) {
    ASSERT_LT(std::chrono::steady_clock::now() - start, patience());
    target.ask("churn 4 64");
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_EQ(daemon.status_of(target.id()).at("coverage"), 1);
}

TEST_F(Observation, AChildAndANewProgramGetItInTheirTurn) {
  Puppet target;
  const Daemon daemon({"--pid", target.id()});
  const std::string child = target.ask("fork");
  target.tell("a 20 100");
  ASSERT_TRUE(churn_until("gate", daemon, target, child));
  EXPECT_TRUE(eventually([&] { return target.ask("breakpoints") == "0"; }));
  target.tell("free 5");
  EXPECT_EQ(daemon.profile().at("site_a"), (Totals{20, 2000, 15, 1500}));

  target.ask("exec " + program("puppet"));
  EXPECT_EQ(mode(daemon, child), "uprobes");
  ASSERT_TRUE(churn_until("gate", daemon, target, child));
  target.ask("exit 0");
  target.tell("b 7 100");
  EXPECT_EQ(mode(daemon, target.id()), "uprobes");
  EXPECT_EQ(daemon.profile().at("site_b"), kept(7, 100));
}

// A forked child shares its parent's probes, so it is disarmed under the gate, and must be armed again.
TEST_F(Observation, NoFastTakesTheGateOutAndEachCallStillCountsOnce) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--max-overhead", "off"});
  const std::string child = target.ask("fork");
  for (const char* flag : {"--fast", "--no-fast", "--fast", "--no-fast"}) {
    daemon.answer({"attach", "--pid", child, flag});
    EXPECT_EQ(mode(daemon, child), flag == std::string("--fast") ? "gate" : "uprobes");
    // Some of these were allocated under the other method.
    if (flag == std::string("--no-fast")) target.tell("free 25");
    target.tell("a 30 100");
    if (flag == std::string("--fast")) target.tell("free 5");
  }
  EXPECT_EQ(daemon.profile().at("site_a"), (Totals{120, 12'000, 60, 6000}));
}

TEST_F(HostObservation, ADisarmedChildIsSeenAgainWhenItsTreeGetsNewProbes) {
  Puppet target;
  const Daemon daemon({"--pid", target.id()});
  const std::string child = target.ask("fork");
  ASSERT_TRUE(churn_until("gate", daemon, target, child));
  daemon.answer(
      {"attach", "--pid", target.id(), "--probe", "pool=" + program("puppet") + ": pool_take(size)"});
  target.tell("a 5 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(5, 100));
}

TEST_F(HostObservation, AProcessThatOutlastsAllLeavesNoProbeInTheOthers) {
  const PrivateLibc libc;
  Puppet named({program("puppet")}, libc.launch()), other({program("puppet")}, libc.launch());
  const Daemon daemon(libc.all() + Args{"--duration", "2s"});
  daemon.answer({"attach", "--pid", named.id(), "--duration", "1h"});
  ASSERT_TRUE(eventually([&] { return daemon.json({"status"}).at("mechanism") == "inherit"; }));
  EXPECT_TRUE(
      eventually([&] { return Puppet({program("puppet")}, libc.launch()).ask("breakpoints") == "0"; }));
  EXPECT_EQ(other.ask("breakpoints"), "0");
  named.tell("a 5 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(5, 100));
}

TEST_F(HostObservation, AGateThatCannotBePlacedAgainGivesWayToUprobes) {
  Puppet target;
  const Daemon daemon({"--pid", target.id()});
  const std::string child = target.ask("fork");
  daemon.answer({"attach", "--pid", child, "--fast"});
  const Child tracer({"strace", "-e", "trace=none", "-o", "/dev/null", "-p", child});
  ASSERT_TRUE(eventually(
      [&] { return contents("/proc/" + child + "/status").find("TracerPid:\t0") == std::string::npos; }));
  daemon.answer({"attach", "--pid", child, "--fast", "--sample", "1"});
  target.tell("a 20 1000");
  EXPECT_EQ(mode(daemon, child), "uprobes");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(20, 1000));
  EXPECT_THAT(daemon.status_of(child).at("gaps").dump(), HasSubstr("back from the gate"));
}

TEST_F(HostObservation, ALiveHeapTooLargeForTheGateIsCarriedOverAsAnEstimate) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("a 100000 100");
  target.tell("b 100000 100");
  daemon.answer({"attach", "--pid", target.id(), "--fast", "--sample", "1M"});
  ASSERT_EQ(mode(daemon, target.id()), "gate");
  target.tell("free 100000");
  const Profile profile = daemon.profile();
  EXPECT_NEAR(static_cast<double>(profile.at("site_a").inuse_space), 1e7, 5e5);
  EXPECT_EQ(profile.at("site_b"), (Totals{100'000, 10'000'000, 0, 0}));
  EXPECT_THAT(daemon.status_of(target.id()).at("gaps"), IsEmpty());
  EXPECT_EQ(daemon.json({"top"}).at("exact"), false);
}

TEST_F(HostObservation, APoolOverTheBudgetIsPausedAndTheGateKeepsItsLiveHeap) {
  Puppet target;
  const Daemon daemon(
      {"--pid", target.id(), "--fast", "--probe", "pool=" + program("puppet") + ": pool_take(size)"});
  target.tell("a 20 100");
  ASSERT_TRUE(eventually([&] {
    target.tell("pool 50000 64");
    return daemon.status_of(target.id()).at("coverage") < 1;
  }));
  target.tell("b 7 100");
  target.tell("free 2");
  const Profile profile = daemon.profile();
  EXPECT_EQ(profile.at("site_a"), kept(20, 100));
  EXPECT_EQ(profile.at("site_b"), (Totals{7, 700, 5, 500}));
  const std::string top = daemon.answer({"top", "--once"});
  EXPECT_THAT(top, HasSubstr("--max-overhead"));
  EXPECT_THAT(top, Not(HasSubstr("--fast")));
}

TEST_F(HostObservation, AnAttachThatFailsForOneProcessChangesNoOther) {
  Puppet profiled, fresh, crowded;
  // Each thread takes a descriptor or more.
  for (int thread = 0; thread < 200; thread++) crowded.ask("standby");
  Daemon daemon({"--pid", profiled.id(), "--exact"});
  const std::string room = std::to_string(open_descriptors(daemon.process().pid()) + 150);
  output_of({"prlimit", "--pid", daemon.process().id(), "--nofile=" + room + ":"});

  EXPECT_THAT(daemon.cli({"attach", "--sample", "1G", "--pid",
                          profiled.id() + "," + fresh.id() + "," + crowded.id()}),
              FailsWith(1, "cannot attach to process " + crowded.id()));
  profiled.tell("a 5 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(5, 100));
  EXPECT_THAT(daemon.json({"tree"}).at("images"), SizeIs(1));
  EXPECT_EQ(fresh.ask("breakpoints"), "0");
}

TEST_F(HostObservation, AllPlacesNoGateButNamingTheProcessDoes) {
  const PrivateLibc libc;
  Puppet target({program("puppet")}, libc.launch());
  const Daemon daemon(libc.all());
  ASSERT_TRUE(churn_until("windows", daemon, target, target.id()));
  EXPECT_FALSE(has_gate_mapped(target.id()));

  daemon.answer({"attach", "--pid", target.id()});
  ASSERT_TRUE(churn_until("gate", daemon, target, target.id()));
  target.tell("a 5 10000000");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(5, 10'000'000));
}

TEST_F(GuestObservation, ASliceAndTheFirstProcessNameNobody) {
  output_of({"mkdir", "-p", "/sys/fs/cgroup/busy.slice"});
  for (const Args& broad : {Args{"--unit", "busy.slice"}, Args{"--pid", "1"}}) {
    Puppet target;
    write_file("/sys/fs/cgroup/busy.slice/cgroup.procs", target.id());
    const Daemon daemon(broad);
    ASSERT_TRUE(churn_until("windows", daemon, target, target.id()));
    EXPECT_FALSE(has_gate_mapped(target.id()));
  }
}

class HostTranslator : public SystemTest, public testing::WithParamInterface<Args> {};

TEST_P(HostTranslator, RunsAsItDoesUnprofiledAndIsSaidToBeUnseen) {
  const Args command = GetParam() + Args{program("puppet")};
  const auto expect_unharmed = [](Puppet& puppet) {
    puppet.tell("a 5 100");
    puppet.tell("free 5");
  };
  for (const char* flag : {"--fast", "--no-fast"}) {
    SCOPED_TRACE(flag);
    Puppet started(Args{cli_path(), "run", flag, "-o", folder_ / "out", "--"} + command);
    expect_unharmed(started);
    const Outcome outcome = started.finish();
    EXPECT_THAT(outcome, Succeeds());
    EXPECT_THAT(cli_json({"tree", folder_ / "out"}).dump(), HasSubstr("into translated code"));

    Puppet running(command);
    const Daemon late({"--pid", running.id(), flag});
    expect_unharmed(running);
    EXPECT_EQ(late.json({"top"}).at("exact"), false);

    // The child inherits the shell's probes, which the shell must keep.
    Child shell(Args{"sh", "-c", R"(echo up; read go; "$@"; exec "$0")", program("puppet")} + command);
    shell.read_line();
    const Daemon daemon({"--pid", shell.id(), flag});
    for (const char* line : {"go", "a 5 100", "exit 0", "b 7 100"}) {
      shell.write_line(line);
      EXPECT_THAT(shell.read_line(), testing::MatchesRegex("ok|[0-9]+"));
      if (line == std::string("exit 0")) daemon.json({"status"});
    }
    EXPECT_EQ(daemon.profile().at("site_a"), Totals{});
    EXPECT_EQ(daemon.profile().at("site_b"), kept(7, 100));
  }
}

INSTANTIATE_TEST_SUITE_P(, HostTranslator,
                         testing::Values(Args{"valgrind", "-q", "--tool=none"}, Args{"qemu-x86_64"}),
                         [](const auto& one) { return one.param[0].substr(0, one.param[0].find('-')); });

}  // namespace
}  // namespace allocprof::test
