// Where the gate could change what a program does, or miss calls without saying so.
#include <sys/syscall.h>

#include <filesystem>

#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

class HostGateEdges : public SystemTest {
 protected:
  static Args habit(const std::string& name) { return {program("gate_habits"), name}; }

  static bool has_thread_in(const Child& process, int call) {
    const std::filesystem::directory_iterator threads("/proc/" + process.id() + "/task");
    return std::ranges::any_of(threads, [&](const auto& thread) {
      return contents(thread.path() / "syscall").starts_with(std::to_string(call) + " ");
    });
  }

  std::string output() const { return folder_ / "out.pb.gz"; }
};

TEST_F(HostGateEdges, AProcessThatWasSampledButGaveNoSampleIsNotExact) {
  for (const char* gate_flag : {"--fast", "--no-fast"}) {
    SCOPED_TRACE(gate_flag);
    EXPECT_THAT(profile_run({gate_flag, "--sample", "1g"}, habit("few")).comments,
                Contains("allocprof: not exact"));
    EXPECT_THAT(profile_run({gate_flag}, habit("few")).comments, Contains("allocprof: exact"));

    const std::string child =
        lines_of(output_of(Args{cli_path(), "run", gate_flag, "-o", output(), "--"} + habit("fork"))).at(0);
    const Json top = cli_json({"top", output(), "--pid", child});
    EXPECT_TRUE(top.at("exact") == false || top.at("total").at("alloc_objects") == 3) << top;
  }
}

TEST_F(HostGateEdges, AllocatorsThatItLeavesOutAreProbedBeforeTheirFirstCall) {
  for (const char* name : {"gate_link_order_after_libc", "gate_link_order_wrapper"}) {
    // After a shell, so that nothing is probed in advance.
    const Profile profile = profile_run({}, {"sh", "-c", program(name)});
    EXPECT_EQ(profile.at("site_early"), kept(100, 1000)) << name;
    EXPECT_THAT(profile.comments, Not(Contains(HasSubstr("before it was probed")))) << name;
  }
}

TEST_F(HostGateEdges, AdmitsThatAnotherLibraryStartedFirst) {
  EXPECT_THAT(profile_run({}, {program("gate_link_order_starts_first")}).comments,
              Contains(ContainsRegex("warning: .*starting before the gate")));
}

TEST_F(HostGateEdges, AdmitsAPluginThatAllocatesAroundItAndNoOther) {
  const std::string engine = program("gate_bypass_engine.so");
  const std::tuple<std::string, const char*, std::string> cases[] = {
      {"", "dlmopen", "with dlmopen"},
      {"libjemalloc.so.2", "deepbind", "binds to the C library's malloc"},
      {engine, "deepbind", "binds to the C library's malloc"},
      {engine, "plain", "other work too"},
      {"", "deepbind", ""},
      {"libjemalloc.so.2", "plain", ""}};
  for (const auto& [allocator, way, warning] : cases) {
    SCOPED_TRACE(allocator + " " + way);
    const Args command{"env", "LD_PRELOAD=" + allocator, program("gate_bypass"), way};
    const Profile preloaded = profile_run({}, command);
    Puppet target(command);
    const Daemon daemon({"--pid", target.id(), "--fast"});
    target.tell("");
    for (const Profile& profile : {preloaded, daemon.profile()}) {
      EXPECT_THAT(profile.comments, Contains(HasSubstr(warning.empty() ? "allocprof: exact" : warning)));
      if (warning.empty()) EXPECT_EQ(profile.at("site_plugin"), kept(1, 100000));
    }
  }
}

TEST_F(HostGateEdges, AMallocThatOnlyItKnowsIsNotCalledUncovered) {
  const Profile profile = profile_run({}, Args{"env", "LD_PRELOAD=libc_malloc_debug.so.0"} + habit("few"));
  EXPECT_EQ(profile.at("site_small"), kept(3, 8));
  EXPECT_THAT(profile.comments, Contains("allocprof: exact"));
}

TEST_F(HostGateEdges, MakesNoCallThatAProgramsOwnFilterForbids) {
  for (const char* installer : {"prctl-filter", "seccomp-filter"}) {
    const Args without_madvise = habit(installer) + Args{std::to_string(SYS_madvise)};
    EXPECT_EQ(profile_run({}, without_madvise + habit("few")).at("site_small"), kept(3, 8));
    profile_run({}, habit(installer) + Args{std::to_string(SYS_openat), "/bin/busybox", "true"});
  }
}

TEST_F(HostGateEdges, GoesOnRecordingWhenTheTimeStampCounterIsTakenAway) {
  for (const char* name : {"strict", "no-tsc"}) {
    const Profile profile = profile_run({}, habit(name));
    EXPECT_EQ(profile.at("site_small"), kept(11, 8)) << name;
    EXPECT_THAT(profile.comments, Contains("allocprof: exact")) << name;
  }
}

TEST_F(HostGateEdges, FollowsAnExecThroughSyscall) {
  output_of(Args{cli_path(), "run", "-o", output(), "--"} + habit("raw-exec") + habit("few"));
  EXPECT_EQ(cli_json({"tree", output()}).at("images").back().at("mode"), "gate");
}

TEST_F(HostGateEdges, PassesOnTheArgumentThatSyscallTakesOnTheStackAndDoesNotWriteThere) {
  EXPECT_THAT(run(habit("syscall")), Succeeds());
  EXPECT_THAT(run(Args{cli_path(), "run", "--"} + habit("syscall")), Succeeds());
}

TEST_F(HostGateEdges, LeavesAProgramWithATightLimitToUprobes) {
  output_of(
      Args{cli_path(), "run", "-o", output(), "--", "sh", "-c", R"(ulimit -v 8000 && exec "$@")", "sh"} +
      habit("few"));
  EXPECT_EQ(read_pprof(output()).at("site_small"), kept(3, 8));
  EXPECT_EQ(cli_json({"tree", output()}).at("images").back().at("mode"), "uprobes");
}

TEST_F(HostGateEdges, CutsNoBlockedCallShort) {
  for (const auto& [name, call] :
       {std::pair{"write", SYS_write}, {"receive", SYS_recvfrom}, {"aio", SYS_io_getevents}}) {
    SCOPED_TRACE(name);
    Puppet target(habit(name));
    ASSERT_TRUE(eventually([&, waiting_in = call] { return has_thread_in(target, waiting_in); }));
    Daemon daemon({"--pid", target.id(), "--fast"});
    EXPECT_EQ(daemon.status_of(target.id()).at("mode"), "gate");
    EXPECT_TRUE(eventually([&, waiting_in = call] { return has_thread_in(target, waiting_in); }));
    EXPECT_EQ(daemon.stop(SIGTERM), 0);
    EXPECT_THAT(target.finish(), Succeeds());
  }
}

}  // namespace
}  // namespace allocprof::test
