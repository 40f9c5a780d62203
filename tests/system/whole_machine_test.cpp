// --all, selectors, and changing them in a running daemon.
#include "tests/system/support/private_libc.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

class WholeMachine : public SystemTest {
 protected:
  static bool is_profiled(const Daemon& daemon, const std::string& pid) {
    return !having(daemon.json({"status"})["processes"], "pid", std::stoi(pid)).empty();
  }
  // A name that nothing else on the machine has.
  std::string unique_name(const std::string& end) const { return "ap" + std::to_string(getpid()) + end; }
  Args puppet_named(const std::string& end) const {
    return {folder_.copy(program("puppet"), unique_name(end))};
  }
};
using HostWholeMachine = WholeMachine;
using GuestWholeMachine = WholeMachine;

TEST_F(GuestWholeMachine, AllCoversPresentFutureAndContainedProcessesButNotTheDaemon) {
  Puppet present;
  Daemon daemon({"--all"});
  Puppet future;
  Puppet contained({"unshare", "-m", "-p", "-f", program("puppet")});
  for (Puppet* puppet : {&present, &future, &contained}) puppet->tell("a 5 100");
  future.ask("execs 3");
  const Profile profile = daemon.profile();
  for (const Puppet* puppet : {&present, &future, &contained}) {
    EXPECT_EQ(profile.labelled("pid", puppet->first_pid()).at("site_a"), kept(5, 100));
  }
  EXPECT_THAT(profile.labelled("pid", daemon.process().id()).samples, IsEmpty());
  EXPECT_EQ(daemon.stop(SIGKILL), -SIGKILL);
  EXPECT_EQ(future.ask("breakpoints"), "0");
}

TEST_F(GuestWholeMachine, CgroupsAndUnitsMatchProcessesThatJoinThemAndLabelTheSamples) {
  const std::string container(64, 'c'), path = "/web.service/docker-" + container + ".scope";
  output_of({"mkdir", "-p", "/sys/fs/cgroup" + path, "/sys/fs/cgroup/batch"});
  Puppet present, joiner, bystander;
  write_file("/sys/fs/cgroup/batch/cgroup.procs", present.id());
  const Daemon daemon({"--unit", "web", "--cgroup", "/sys/fs/cgroup/batch"});
  write_file("/sys/fs/cgroup" + path + "/cgroup.procs", joiner.id());
  ASSERT_TRUE(eventually([&] { return is_profiled(daemon, joiner.id()); }));
  for (Puppet* puppet : {&present, &joiner, &bystander}) puppet->tell("a 5 100");

  const Profile profile = daemon.profile();
  EXPECT_EQ(profile.at("site_a"), kept(10, 100));
  EXPECT_EQ(profile.labelled("cgroup", "/batch").at("site_a"), kept(5, 100));
  EXPECT_EQ(profile.labelled("cgroup", path).labelled("container", container).at("site_a"), kept(5, 100));
}

TEST_F(HostWholeMachine, EachShortProcessIsInTheTree) {
  const PrivateLibc libc;
  const Daemon daemon(libc.all());
  Puppet target({program("puppet")}, libc.launch());
  target.ask("execs 200");
  const Json images = having(daemon.json({"tree"})["images"], "origin", "exec");
  EXPECT_THAT(having(images, "alloc_bytes", 1234), SizeIs(200));
  EXPECT_EQ(daemon.json({"status"})["lost_events"], 0);
}

TEST_F(HostWholeMachine, AnUpgradedLibraryIsProbedBesideTheOldOne) {
  const PrivateLibc libc;
  Puppet before({program("puppet")}, libc.launch());
  const Daemon daemon(libc.all());
  libc.upgrade();
  Puppet after({program("puppet")}, libc.launch());
  EXPECT_THAT(daemon.status_of(after.id())["allocators"], ElementsAre("glibc"));
  before.tell("a 5 100");
  after.tell("b 7 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(5, 100));
  EXPECT_EQ(daemon.profile().at("site_b"), kept(7, 100));
}

TEST_F(HostWholeMachine, AProcessDetachedFromAllRunsWithoutBreakpointsAndCanComeBack) {
  const PrivateLibc libc;
  Puppet target({program("puppet")}, libc.launch());
  const Daemon daemon(libc.all());
  daemon.answer({"detach", "--pid", target.id()});
  EXPECT_EQ(target.ask("breakpoints"), "0");
  target.tell("a 5 100");
  daemon.answer({"attach", "--pid", target.id()});
  target.tell("b 7 100");
  EXPECT_EQ(daemon.profile().at("site_a"), Totals{});
  EXPECT_EQ(daemon.profile().at("site_b"), kept(7, 100));
}

TEST_F(HostWholeMachine, ANameMatchesPresentFutureAndRenamedProcessesUntilItIsDetached) {
  Puppet present(puppet_named("a")), renamed, bystander;
  const Daemon daemon({});
  daemon.answer({"attach", "--name", unique_name("?")});
  Puppet future(puppet_named("b"));
  renamed.tell("name " + unique_name("c"));
  for (Puppet* puppet : {&present, &future, &renamed}) {
    ASSERT_TRUE(eventually([&] { return is_profiled(daemon, puppet->id()); }));
    puppet->tell("a 5 100");
  }
  EXPECT_EQ(daemon.profile().at("site_a"), kept(15, 100));
  EXPECT_EQ(bystander.ask("breakpoints"), "0");

  daemon.answer({"detach", "--name", unique_name("?")});
  EXPECT_THAT(daemon.json({"status"})["processes"], IsEmpty());
  EXPECT_EQ(present.ask("breakpoints"), "0");
}

TEST_F(HostWholeMachine, SighupAppliesAGoodConfigAndIgnoresABadOne) {
  Puppet stays(puppet_named("a")), leaves(puppet_named("b")), joins(puppet_named("c"));
  const std::string config = folder_ / "allocprof.toml";
  const auto rule = [&](const std::string& end) {
    return "[[override]]\r\nname = '" + unique_name(end) + "'\r\n";
  };
  write_file(config, "exact = true\r\n" + rule("a") + rule("b"));
  Daemon daemon({"--config", config});
  const auto reload = [&](const std::string& text, const std::string& logged) {
    write_file(config, text);
    daemon.process().signal(SIGHUP);
    return eventually([&] { return daemon.log().find(logged) != std::string::npos; });
  };
  stays.tell("a 5 100");

  ASSERT_TRUE(reload(rule("a") + "sample = 'lots'\r\n", "line 3: sample"));
  EXPECT_TRUE(is_profiled(daemon, leaves.id()));
  ASSERT_TRUE(reload(rule("a") + rule("c"), "reloaded"));
  EXPECT_FALSE(is_profiled(daemon, leaves.id()));
  joins.tell("b 7 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(5, 100));
  EXPECT_EQ(daemon.profile().at("site_b"), kept(7, 100));
}

TEST_F(HostWholeMachine, RunningOutOfDescriptorsCostsCoverageAndSaysSo) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--mechanism", "perf"}, {"prlimit", "--nofile=200"});
  target.tell("idlers 20");
  target.tell("a 5 100");
  const Json status = daemon.json({"status"});
  EXPECT_THAT(status.dump(), HasSubstr("Too many open files"));
  EXPECT_THAT(status.dump(), testing::Not(HasSubstr("the kernel has no")));
  EXPECT_EQ(daemon.json({"top"})["exact"], false);
  EXPECT_EQ(daemon.profile().at("site_a"), kept(5, 100));
}

TEST_F(HostWholeMachine, AFullLiveTableIsEstimatedAndSaysSo) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--exact", "--max-live-blocks", "4000"});
  target.tell("a 50000 100");
  const Totals totals = daemon.profile().at("site_a");
  EXPECT_EQ(totals.alloc_objects, 50'000);
  EXPECT_NEAR(static_cast<double>(totals.inuse_objects), 50'000, 7500);
  EXPECT_EQ(daemon.json({"top"})["exact"], false);
}

}  // namespace
}  // namespace allocprof::test
