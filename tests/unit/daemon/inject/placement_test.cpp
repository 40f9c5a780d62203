// These need no probe: with every call sampled, the size of the gate's table says what the gate saw.
#include "daemon/inject/placement.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/ptrace.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "base/proc.h"
#include "daemon/inject/remote_memory.h"
#include "daemon/inject/stopped_process.h"
#include "gate/state.h"
#include "tests/system/support/child.h"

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

using test::Puppet;
using testing::HasSubstr;

class Placing : public testing::Test {
 protected:
  void SetUp() override {
    if (geteuid() != 0) GTEST_SKIP() << "placing the gate needs root";
    file_ = GateFile::create_in_memory().value();
  }

  static std::string target(const std::string& variant = "") {
    return test::build_path("tests/unit/daemon/inject/bin/gate_target" + variant);
  }

  Placement place(const Puppet& process, const PlacementOptions& options = {.interval = 0}) {
    auto placement = place_gate(process.pid(), *file_, options);
    if (!placement) throw std::runtime_error(placement.error().message);
    address_ = placement->address;
    return *placement;
  }

  // AddressTable keeps its size just past its filter.
  int64_t tracked(const Puppet& process) const {
    return RemoteMemory::open(process.pid())
        ->read<int64_t>(address_ + file_->layout().state + GATE_FILTER_OFFSET + (1 << GATE_FILTER_BITS));
  }

  int64_t change_by(Puppet& process, const std::string& command) const {
    const int64_t before = tracked(process);
    process.tell(command);
    return tracked(process) - before;
  }

  static auto descriptors(const Puppet& process) {
    return std::distance(std::filesystem::directory_iterator("/proc/" + process.id() + "/fd"), {});
  }

  std::unique_ptr<GateFile> file_;
  uint64_t address_ = 0;
};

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
    const Placement placement = place(process);
    EXPECT_EQ(placement.reused, again);
    EXPECT_THAT(placement.bypasses, testing::IsEmpty());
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
    ASSERT_TRUE(remove_gate(process.pid(), *file_));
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

TEST_F(Placing, AdoptsTheBlocksThatItIsGiven) {
  Puppet process({target()});
  const auto while_stopped = [&] {
    EXPECT_THAT(status_field(process.pid(), "State"), HasSubstr("tracing stop"));
    return std::vector<uint64_t>{0x1000, 0x2000, 0x7f0000001230};
  };
  place(process, {.interval = 0, .while_stopped = while_stopped});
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
    ASSERT_TRUE(remove_gate(process.pid(), *file_));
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
      const auto placed = place_gate(process.pid(), *file_, {.interval = 0});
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
