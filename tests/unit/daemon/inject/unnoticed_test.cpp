// A process behaves the same whether or not the gate goes in and out. The programs check themselves.
#include <gmock/gmock.h>
#include <sys/syscall.h>

#include <thread>

#include "base/clock.h"
#include "base/proc.h"
#include "daemon/process/thread_wait.h"
#include "tests/unit/daemon/inject/placing.h"

namespace allocprof::inject {
namespace {

using testing::HasSubstr;

MATCHER(EndsWell, "") { return arg.status == 0 && arg.err.empty(); }

// What the second thread of gate_waits sleeps in.
std::optional<process::ThreadWait> wait_of_worker(const Puppet& process) {
  return process::read_wait(static_cast<pid_t>(list_threads(process.pid()).back()));
}

bool worker_sleeps(const Puppet& process) {
  return test::eventually([&] { return wait_of_worker(process).has_value(); });
}

TEST_F(Placing, NeitherFailsATimedWaitNorEndsItEarly) {
  for (const char* call :
       {"epoll_wait", "epoll_pwait2", "sigtimedwait", "semtimedop", "io_getevents", "socket"}) {
    SCOPED_TRACE(call);
    Puppet process({own_program("gate_waits"), call, "300"});
    ASSERT_TRUE(worker_sleeps(process));
    place(process);
    // Only a wait of some age has its limit shortened.
    const uint64_t placed = monotonic_nanos();
    ASSERT_TRUE(test::eventually([&] { return monotonic_nanos() > placed + 80 * kMillisecond; }));
    ASSERT_TRUE(remove(process));
    EXPECT_THAT(process.finish(), EndsWell());
  }
}

TEST_F(Placing, LeavesALongWaitOnlyTheTimeThatItHadLeft) {
  if (!process::read_last_run(getpid())) GTEST_SKIP() << "this kernel has no /proc/PID/sched";
  constexpr int64_t kLimit = 1'000'000;
  for (const std::string call : {"epoll_wait", "epoll_pwait2"}) {
    SCOPED_TRACE(call);
    const uint64_t started = monotonic_nanos();
    Puppet process({own_program("gate_waits"), call, std::to_string(kLimit)});
    ASSERT_TRUE(worker_sleeps(process));
    const uint64_t asleep = monotonic_nanos();
    ASSERT_TRUE(test::eventually([&] { return monotonic_nanos() > asleep + 400 * kMillisecond; }));
    place(process);
    ASSERT_TRUE(worker_sleeps(process));
    auto left = static_cast<int64_t>(wait_of_worker(process).value_or(process::ThreadWait{}).arguments[3]);
    if (call == "epoll_pwait2") {
      const auto time = process::RemoteMemory::open(process.pid())->read<timespec>(left);
      left = time.tv_sec * 1000 + time.tv_nsec / 1'000'000 + 1;
    }
    // The scheduler's clock leaves out time that the host has stolen.
    EXPECT_LE(left, kLimit - 100);
    EXPECT_GE(left, kLimit - static_cast<int64_t>((monotonic_nanos() - started) / kMillisecond));
  }
}

TEST_F(Placing, DeclinesRatherThanRestartALongWait) {
  if (!process::read_last_run(getpid())) GTEST_SKIP() << "this kernel has no /proc/PID/sched";
  for (const char* call : {"socket", "raw"}) {
    SCOPED_TRACE(call);
    const Puppet process({own_program("gate_waits"), call, "1000000"});
    ASSERT_TRUE(worker_sleeps(process));
    const uint64_t asleep = monotonic_nanos();
    ASSERT_TRUE(test::eventually([&] { return monotonic_nanos() > asleep + 400 * kMillisecond; }));
    const auto placed = place_gate(process.pid(), *file_, {});
    ASSERT_FALSE(placed);
    EXPECT_THAT(placed.error().message, HasSubstr("restart the time limit"));
  }
}

TEST_F(Placing, CutsNoTransferShort) {
  for (const char* call : {"write", "pipe", "writev", "send", "sendmsg", "recv"}) {
    SCOPED_TRACE(call);
    Puppet process({own_program("gate_waits"), call});
    // Each line moves a little more, so the same call is interrupted again and again.
    for (int round = 0; round < 4; ++round) {
      ASSERT_TRUE(worker_sleeps(process));
      place(process);
      process.tell("");
      ASSERT_TRUE(remove(process));
      process.tell("");
    }
    EXPECT_THAT(process.finish(), EndsWell());
  }
}

TEST_F(Placing, CutsNoWriteShortThatBeginsAsItStops) {
  Puppet process({own_program("gate_waits"), "stream"});
  for (int round = 0; round < 15; ++round) {
    place(process);
    ASSERT_TRUE(remove(process));
  }
  EXPECT_THAT(process.finish(), EndsWell());
}

TEST_F(Placing, StopsNothingWhileAThreadMustNotOrCannotBeStopped) {
  for (const auto& [mode, call, reason] :
       {std::tuple{"recvmsg", SYS_recvmsg, "cut short"}, {"vfork", SYS_clone, "does not respond"}}) {
    Puppet process({own_program("gate_waits"), mode});
    ASSERT_TRUE(test::eventually([&, awaited = call] {
      return wait_of_worker(process).value_or(process::ThreadWait{}).call == awaited;
    }));
    int pauses = 0;
    const auto placed = place_gate(process.pid(), *file_, {.pause = {.on_pause = [&](auto) { ++pauses; }}});
    ASSERT_FALSE(placed);
    EXPECT_EQ(placed.error().code, EAGAIN);
    EXPECT_THAT(placed.error().message, HasSubstr(reason));
    EXPECT_EQ(pauses, 0);
    EXPECT_THAT(process.finish(), EndsWell());
  }
}

TEST_F(Placing, DoesNotWaitForAThreadThatIsBlockedInTheKernel) {
  Puppet process({own_program("gate_waits"), "lock"});
  const auto is_blocked = [&] {
    return wait_of_worker(process).value_or(process::ThreadWait{}).is_uninterruptible;
  };
  ASSERT_TRUE(test::eventually(is_blocked));
  std::chrono::microseconds longest{};
  const PlacedGate placement = place(
      process,
      {.pause = {.allowance = kAmple, .on_pause = [&](auto pause) { longest = std::max(longest, pause); }}});
  EXPECT_EQ(placement.pause, longest);
  EXPECT_TRUE(is_blocked());
  EXPECT_THAT(process.finish(), EndsWell());
}

TEST_F(Placing, SurvivesWhatAProgramGivesUpLater) {
  for (const char* habit : {"strict", "no-tsc", "late-space", "late-data", "small-stack"}) {
    Puppet process({own_program("gate_confined"), habit, "wait"});
    place(process, {});
    EXPECT_THAT(process.finish(), EndsWell()) << habit;
  }
}

TEST_F(Placing, DeclinesUnderATightLimitOnMemory) {
  const test::TempDir folder;
  const std::string program = folder.copy(own_program("gate_confined"), "confined");
  for (const char* habit : {"space", "data", "mlockall"}) {
    Puppet process({"prlimit", "--memlock=4194304", program, habit, "wait"}, {.user = test::kNobody});
    const auto placed = place_gate(process.pid(), *file_, {});
    ASSERT_FALSE(placed) << habit;
    EXPECT_THAT(placed.error().message, HasSubstr("too little room"));
    EXPECT_THAT(process.finish(), EndsWell()) << habit;
  }
}

TEST_F(Placing, GivesMemoryBackAtRemoval) {
  Puppet process({target()});
  const auto kilobytes = [&](const char* field) { return std::stol(status_field(process.pid(), field)); };
  const long space = kilobytes("VmSize"), data = kilobytes("VmData");
  for (const GateInterval interval : {GateInterval(), GateInterval(0)}) {
    place(process, {.interval = interval});
    EXPECT_LT(kilobytes("VmSize") - space, interval ? 11 << 10 : 2560);
    ASSERT_TRUE(remove_gate(process.pid(), *file_, {.allowance = kAmple}));
    EXPECT_LT(kilobytes("VmSize") - space, 1536);
    EXPECT_LT(kilobytes("VmData") - data, 400);
  }
}

}  // namespace
}  // namespace allocprof::inject
