// These need no probe: with every call sampled, the size of the gate's table says what the gate saw.
#include "daemon/inject/placement.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/ptrace.h>

#include <csignal>
#include <cstring>
#include <future>

#include "base/proc.h"
#include "tests/unit/daemon/inject/placing.h"

namespace {
int ptrace_calls_to_live = -1;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
extern "C" long __real_ptrace(int request, pid_t pid, void* address, void* data);
extern "C" long __wrap_ptrace(int request, pid_t pid, void* address, void* data) {
  const long result = __real_ptrace(request, pid, address, data);
  if (ptrace_calls_to_live == 1) raise(SIGKILL);
  if (ptrace_calls_to_live > 0) --ptrace_calls_to_live;
  return result;
}
// NOLINTEND(bugprone-reserved-identifier)

namespace allocprof::inject {
namespace {

using testing::HasSubstr;

struct Linking {
  const char* name;
  const char* variant;
  const char* allocator;
};

class PlacingIn : public Placing, public testing::WithParamInterface<Linking> {};

TEST_P(PlacingIn, SeesEveryCallOnceUntilRemoved) {
  Puppet process({target(GetParam().variant)},
                 {.environment = {std::string("LD_PRELOAD=") + GetParam().allocator}});
  process.tell("keep 5");
  const auto open_before = descriptors(process);
  for (const bool again : {false, true}) {
    const PlacedGate placement = place(process);
    EXPECT_EQ(placement.reused, again);
    EXPECT_THAT(placement.bypasses, testing::IsEmpty());
    EXPECT_THAT(placement.other_bypasses, testing::IsEmpty());
    EXPECT_EQ(descriptors(process), open_before);
    EXPECT_EQ(tracked(process), 0);
    EXPECT_EQ(change_by(process, "keep 1000"), 1000);
    EXPECT_EQ(change_by(process, "family"), 8);
    EXPECT_EQ(change_by(process, "drop"), -1008);

    process.tell("plugin-load");
    EXPECT_EQ(change_by(process, "plugin-keep"), 1);
    EXPECT_EQ(change_by(process, "keep 10"), 10);
    EXPECT_EQ(change_by(process, "plugin-drop"), -11);

    process.tell("keep 10");
    ASSERT_TRUE(remove(process));
    EXPECT_EQ(change_by(process, "family"), 0);
    EXPECT_EQ(change_by(process, "drop"), 0);
    file_ = GateFile::create_in_memory().value();
  }
}

INSTANTIATE_TEST_SUITE_P(, PlacingIn,
                         testing::Values(Linking{"lazy", "", ""}, Linking{"relro", "_relro", ""},
                                         Linking{"fixed", "_fixed", ""}, Linking{"musl", "_musl", ""},
                                         Linking{"jemalloc", "", "libjemalloc.so.2"},
                                         Linking{"tcmalloc", "", "libtcmalloc_minimal.so.4"},
                                         Linking{"cpp", "", "libstdc++.so.6"},
                                         Linking{"mimalloc", "", "libmimalloc.so.2"}),
                         [](const auto& linking) { return linking.param.name; });

TEST_F(Placing, RefusesAStaticProgram) {
  Puppet process({target("_static")});
  EXPECT_THAT(place_gate(process.pid(), *file_, {}).error().message, HasSubstr("linked statically"));
}

TEST_F(Placing, RefusesATracedProcess) {
  Puppet process({target()});
  ASSERT_EQ(ptrace(PTRACE_SEIZE, process.pid(), 0L, 0L), 0);
  EXPECT_THAT(place_gate(process.pid(), *file_, {}).error().message,
              HasSubstr("traced by process " + std::to_string(getpid())));
  process.signal(SIGKILL);
}

TEST_F(Placing, NamesAPointerThatWasSavedEarlier) {
  Puppet process({target()});
  process.tell("save");
  EXPECT_THAT(place(process).bypasses, testing::ElementsAre("free in the program"));
}

TEST_F(Placing, NamesAPointerThatWasSavedOnTheHeap) {
  Puppet process({target()});
  process.tell("save-on-heap");
  EXPECT_THAT(place(process).bypasses, testing::ElementsAre("calloc on the heap"));
}

TEST_F(Placing, NamesAPointerThatWasSavedOnAStack) {
  Puppet process({target()});
  process.tell("save-on-stack");
  EXPECT_THAT(place(process).bypasses, testing::ElementsAre("calloc on a stack"));
}

TEST_F(Placing, NamesASecondNamespace) {
  Puppet process({target()});
  process.tell("namespace");
  EXPECT_THAT(place(process).other_bypasses, testing::ElementsAre(gate::Bypass::kNamespace));
}

TEST_F(Placing, MakesRoomForManyAdoptedBlocks) {
  Puppet process({target()});
  std::vector<uint64_t> blocks(130000);  // More than the table holds otherwise.
  for (size_t i = 0; i < blocks.size(); ++i) blocks[i] = 0x1000 + 48 * i;
  EXPECT_EQ(place(process, {.while_stopped = [&] { return blocks; }, .pause = {.allowance = kAmple}})
                .untracked_blocks,
            0U);
  EXPECT_EQ(tracked(process), 130000);
}

TEST_F(Placing, GoesOnSamplingIfASecondPlacementFails) {
  Puppet process({target()});
  place(process);
  const auto until_it_runs = [&] {
    EXPECT_TRUE(test::eventually([&] { return status_field(process.pid(), "TracerPid") == "0"; }));
    return std::vector<uint64_t>();
  };
  EXPECT_EQ(place_gate(process.pid(), *file_, {.while_stopped = until_it_runs}).error().code, EAGAIN);
  EXPECT_EQ(change_by(process, "keep 3"), 3);
}

TEST_F(Placing, WorksOnSeveralThreadsAtOnce) {
  std::vector<std::future<bool>> results(4);
  for (auto& result : results) {
    result = std::async(std::launch::async, [&] {
      Puppet process({target()});
      return patiently([&] { return place_gate(process.pid(), *file_, {}); }) && remove(process);
    });
  }
  for (auto& result : results) EXPECT_TRUE(result.get());
}

TEST_F(Placing, AdoptsTheBlocksThatItIsGiven) {
  Puppet process({target()});
  std::string state;
  const auto while_stopped = [&] {
    state = status_field(process.pid(), "State");
    return std::vector<uint64_t>{0x1000, 0x2000, 0x7f0000001230};
  };
  place(process, {.interval = 0, .while_stopped = while_stopped});
  EXPECT_THAT(state, HasSubstr("tracing stop"));
  EXPECT_EQ(tracked(process), 3);
}

TEST_F(Placing, DoesNotInterruptAnEndlessEpollWait) {
  Puppet process({target()});
  process.tell("epoll");
  ASSERT_TRUE(test::eventually(
      [&] { return test::contents("/proc/" + process.id() + "/syscall").starts_with("232 "); }));
  place(process);
  EXPECT_EQ(change_by(process, "keep 3"), 3);
}

TEST_F(Placing, LeavesAStoppedProcessStopped) {
  Puppet process({target()});
  const auto is_stopped = [&] { return status_field(process.pid(), "State").starts_with("T"); };
  process.signal(SIGSTOP);
  ASSERT_TRUE(test::eventually(is_stopped));
  place(process);
  EXPECT_TRUE(test::eventually(is_stopped));
  process.signal(SIGCONT);
  EXPECT_EQ(change_by(process, "keep 3"), 3);
}

TEST_F(Placing, LeavesABusyProcessUnharmed) {
  Puppet process({target(), "busy"});
  for (int cycle = 0; cycle < 20; ++cycle) {
    place(process, {.interval = cycle % 2 * 4096});
    process.tell("check");
    ASSERT_TRUE(remove(process));
    process.tell("check");
  }
}

// The thread that is borrowed is in read, in nanosleep, or computing.
TEST_F(Placing, MayDieAfterAnyStep) {
  for (const char* mode : {"", "sleep", "spin"}) {
    for (int steps = 1;; ++steps) {
      SCOPED_TRACE(std::string(mode) + " after " + std::to_string(steps));
      Puppet process({target(), mode});
      const auto open_before = descriptors(process);
      ptrace_calls_to_live = steps;
      const auto placed = place_gate(process.pid(), *file_, {.interval = 0, .pause = {.allowance = kAmple}});
      ptrace_calls_to_live = -1;
      process.tell("check");
      process.tell("family");
      ASSERT_EQ(descriptors(process), open_before);
      ASSERT_EQ(status_field(process.pid(), "SigBlk"), "0000000000000800");
      place(process);
      ASSERT_EQ(change_by(process, "keep 3"), 3);
      if (!placed) continue;
      EXPECT_GT(steps, 50);
      break;
    }
  }
}

}  // namespace
}  // namespace allocprof::inject
