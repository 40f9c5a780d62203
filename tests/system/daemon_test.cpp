// The daemon's life: starting, attaching, ending, and what it leaves behind.
#include <filesystem>
#include <set>

#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

using Lifecycle = SystemTest;
using HostLifecycle = SystemTest;
using GuestLifecycle = SystemTest;

TEST_F(Lifecycle, AttachesAndDetachesOneTargetAtATime) {
  Puppet first;
  Puppet second;
  const Daemon daemon({});
  daemon.answer({"attach", "--pid", first.id() + "," + second.id(), "--exact"});
  EXPECT_THAT(daemon.status_of(first.id()).at("allocators"), ElementsAre("glibc"));
  first.tell("a 3 100");
  daemon.answer({"detach", "--pid", first.id()});
  first.tell("a 50 100");
  second.tell("b 4 100");

  const Profile profile = daemon.profile();
  EXPECT_EQ(profile.at("site_a").alloc_objects, 3);
  EXPECT_EQ(profile.at("site_b"), kept(4, 100));
  EXPECT_EQ(first.ask("breakpoints"), "0");

  daemon.answer({"attach", "--pid", first.id(), "--exact"});
  first.tell("c 6 100");
  EXPECT_EQ(daemon.profile().at("site_c"), kept(6, 100));
}

TEST_F(HostLifecycle, AttachingTwiceCountsOnce) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--pid", target.id(), "--exact"});
  daemon.cli({"attach", "--pid", target.id(), "--exact"});
  target.tell("a 3 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(3, 100));
}

TEST_F(HostLifecycle, AnAttachTakesTheDaemonsCaptureSettingsAsLastLoaded) {
  const Puppet first, second, third;
  write_file(folder_ / "a.toml", "sample = 4096");
  Daemon daemon({"--config", folder_ / "a.toml", "--fast"});
  daemon.answer({"attach", "--pid", first.id()});
  EXPECT_EQ(daemon.status_of(first.id()).at("mode"), "gate");

  write_file(folder_ / "a.toml", "sample = 8192");
  daemon.process().signal(SIGHUP);
  ASSERT_TRUE(eventually([&] { return daemon.log().find("reloaded") != std::string::npos; }));
  daemon.answer({"attach", "--pid", second.id(), "--no-fast"});
  EXPECT_EQ(daemon.status_of(second.id()).at("sample_bytes"), 8192);
  EXPECT_EQ(daemon.status_of(second.id()).at("mode"), "uprobes");
  daemon.answer({"attach", "--pid", third.id(), "--no-fast", "--exact"});
  EXPECT_EQ(daemon.status_of(third.id()).at("sample_bytes"), 0);
}

TEST_F(HostLifecycle, WritesItsOutputWhenTheLastTargetEnds) {
  Puppet target;
  Daemon daemon({"--pid", target.id(), "-o", folder_ / "out.pb.gz"});
  target.tell("a 3 100");
  target.finish();
  ASSERT_EQ(daemon.process().wait(), 0);
  EXPECT_EQ(read_pprof(folder_ / "out.pb.gz").labelled("ended", "true").at("site_a"), kept(3, 100));
  EXPECT_FALSE(std::filesystem::exists(daemon.socket()));
}

TEST_F(HostLifecycle, ItsOutputFollowsTheExtension) {
  for (const auto& [name, words] : {std::pair{"out.Folded", ";site_a 300\n"}, {"out.html", "<script"}}) {
    Puppet target;
    Daemon daemon({"--pid", target.id(), "--exact", "-o", folder_ / name});
    target.tell("a 3 100");
    target.finish();
    ASSERT_EQ(daemon.process().wait(), 0);
    EXPECT_THAT(contents(folder_ / name), HasSubstr(words)) << name;
  }
}

TEST_F(HostLifecycle, WritesItsOutputOnASignal) {
  for (const int signal : {SIGINT, SIGTERM}) {
    Puppet target;
    Daemon daemon({"--pid", target.id(), "-o", folder_ / "out.pb.gz"});
    target.tell("a " + std::to_string(signal) + " 100");
    ASSERT_EQ(daemon.stop(signal), 0);
    EXPECT_EQ(read_pprof(folder_ / "out.pb.gz").at("site_a"), kept(signal, 100));
    EXPECT_EQ(target.ask("breakpoints"), "0");
  }
}

TEST_F(HostLifecycle, WritesItsOutputAfterTheDuration) {
  Puppet target;
  Daemon daemon({"--pid", target.id(), "--duration", "1s", "-o", folder_ / "out.pb.gz"});
  ASSERT_EQ(daemon.process().wait(), 0);
  EXPECT_THAT(read_pprof(folder_ / "out.pb.gz").columns, SizeIs(4));
  EXPECT_EQ(target.ask("breakpoints"), "0");
}

TEST_F(HostLifecycle, WritesItsOutputAfterTheDurationWithNoTarget) {
  Daemon daemon({"--duration", "1s", "-o", folder_ / "out.pb.gz"});
  ASSERT_EQ(daemon.process().wait(), 0);
  EXPECT_THAT(read_pprof(folder_ / "out.pb.gz").columns, SizeIs(4));
}

TEST_F(HostLifecycle, KeepsServingAfterItsTargetEnds) {
  Puppet target;
  const Daemon daemon({"--pid", target.id()});
  target.tell("a 3 100");
  target.finish();
  EXPECT_EQ(daemon.profile().at("site_a"), (Totals{3, 300, 0, 0}));
  EXPECT_EQ(daemon.profile({"--pid", target.id()}).at("site_a"), kept(3, 100));
}

TEST_F(HostLifecycle, CheckRefusesWhatAStartRefuses) {
  const Puppet target;
  const std::string config = folder_ / "a.toml", pid = "pid = " + target.id() + "\n";
  const Launch launch{.environment = {"ALLOCPROF_SOCKET=" + folder_ / "socket"}};
  const std::vector<std::pair<std::string, std::string>> files_and_causes{
      {"probe = 'junk'", "names no file"},
      {pid + "probe = '/absent/program: take(size)'", "not a program"},
      {pid + "probe = '" + program("puppet") + ": no_such_function(size)'", "no_such_function"},
      {"[[override]]\npid = 2147483647", "no process"},
      {"listen = '127.0.0.1:0'", "needs --token-file"},
      {"listen = '127.0.0.1:0'\ntoken-file = '" + folder_ / "absent'", "cannot be opened"},
      {"socket = '" + folder_ / std::string(200, 's') + "'", "cannot be a socket"},
      {"socket = '" + config + "'", "exists"},
      {"state-dir = '" + config + "/history'", "Not a directory"},
      {"output = '" + folder_ / "absent/out'", "No such file"},
      {"output = '" + folder_.path() + "'", "Is a directory"}};
  for (const auto& [file, cause] : files_and_causes) {
    write_file(config, file);
    EXPECT_THAT(run({daemon_path(), "--config", config}, launch), FailsWith(1, cause)) << file;
    EXPECT_THAT(run({daemon_path(), "--config", config, "--check"}, launch), FailsWith(1, cause)) << file;
  }
}

TEST_F(HostLifecycle, CheckMakesNothingAndPassesBesideARunningDaemon) {
  const Args flags{"--state-dir", folder_ / "new/history", "-o", folder_ / "out.pb.gz"};
  EXPECT_THAT(run(Args{daemon_path(), "--check", "--socket", folder_ / "new/socket"} + flags), Succeeds());
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
  const Daemon daemon(flags);
  EXPECT_THAT(run(Args{daemon_path(), "--check", "--socket", daemon.socket()} + flags), Succeeds());
}

TEST_F(HostLifecycle, ASecondDaemonIsRefusedAndTheFirstGoesOn) {
  const Daemon first({});
  EXPECT_THAT(run({daemon_path(), "--socket", first.socket()}), FailsWith(1, "already|another|in use"));
  EXPECT_THAT(first.cli({"status"}), Succeeds());
}

TEST_F(HostLifecycle, AStaleSocketIsNamedByClientsAndReplacedByTheNextDaemon) {
  Daemon killed({});
  killed.stop(SIGKILL);
  ASSERT_TRUE(std::filesystem::exists(killed.socket()));
  EXPECT_THAT(killed.cli({"status"}), FailsWith(1, "allocprofd"));

  const Child next({daemon_path(), "--socket", killed.socket()});
  EXPECT_TRUE(eventually([&] { return !next.running() || killed.cli({"status"}).status == 0; }));
  EXPECT_TRUE(next.running()) << next.errors();
}

TEST_F(HostLifecycle, AFileInPlaceOfTheSocketIsKept) {
  write_file(folder_ / "notes", "precious");
  EXPECT_THAT(run({daemon_path(), "--socket", folder_ / "notes"}), FailsWith(1, "notes"));
  EXPECT_EQ(contents(folder_ / "notes"), "precious");
}

std::set<std::string> tracefs_groups() {
  std::set<std::string> groups;
  const Args list = with_private_mounts("mount -t tracefs nodev /sys/kernel/tracing",
                                        {"cat", "/sys/kernel/tracing/uprobe_events"});
  for (const std::string& line : lines_of(output_of(list))) groups.insert(line.substr(2, line.find('/') - 2));
  return groups;
}

// In a guest, where no other daemon comes and goes.
TEST_F(GuestLifecycle, TheNextStartSweepsUpAfterAKilledDaemonAndSparesALiveOne) {
  Puppet target;
  const Args flags = {"--pid", target.id(), "--exact", "--mechanism", "inherit"};
  Daemon survivor(flags);
  const auto survivors = tracefs_groups();
  ASSERT_THAT(survivors, ElementsAre(testing::StartsWith("allocprof_")));
  Daemon(flags).stop(SIGKILL);
  ASSERT_THAT(tracefs_groups(), SizeIs(2));

  const Daemon next({});
  EXPECT_EQ(tracefs_groups(), survivors);
  target.tell("a 3 100");
  EXPECT_EQ(survivor.profile().at("site_a"), kept(3, 100));
  survivor.stop(SIGTERM);
  EXPECT_THAT(tracefs_groups(), IsEmpty());
}

TEST_F(Lifecycle, DoctorExaminesTheKernelAndAProcess) {
  const Puppet target;
  const Outcome report = run({cli_path(), "doctor", "--pid", target.id(), "--json"});
  ASSERT_THAT(report, Succeeds());
  EXPECT_THAT(Json::parse(report.out).dump(), testing::AllOf(HasSubstr("btf"), HasSubstr("glibc")));
}

}  // namespace
}  // namespace allocprof::test
