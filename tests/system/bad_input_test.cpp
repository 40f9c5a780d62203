// Each mistake gets one line with its cause, and the right exit status.
#include <filesystem>

#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

class Refusal : public SystemTest {
 protected:
  Args daemon_command(const Args& flags) const {
    return Args{daemon_path(), "--socket", folder_ / "socket"} + flags;
  }
};
using HostRefusal = Refusal;
using GuestRefusal = Refusal;

// One above the most that the kernel allows.
constexpr const char* kNoSuchPid = "4194305";

TEST_F(HostRefusal, NoSuchPid) {
  EXPECT_THAT(run(daemon_command({"--pid", kNoSuchPid})), FailsWith(1, kNoSuchPid));
  const Daemon daemon({});
  EXPECT_THAT(daemon.cli({"attach", "--pid", kNoSuchPid}), FailsWith(1, kNoSuchPid));
  EXPECT_THAT(daemon.cli({"top", "--once", "--pid", kNoSuchPid}), FailsWith(1, kNoSuchPid));
  EXPECT_THAT(daemon.cli({"status"}), Succeeds());
}

TEST_F(HostRefusal, AZombie) {
  Puppet zombie;
  zombie.finish();
  EXPECT_THAT(run(daemon_command({"--pid", zombie.id()})), FailsWith(1, "zombie|exited|ended"));
}

// In a guest, whose kernel threads are the test's own.
TEST_F(GuestRefusal, AKernelThread) {
  ASSERT_EQ(contents("/proc/2/comm"), "kthreadd\n");
  EXPECT_THAT(run(daemon_command({"--pid", "2"})), FailsWith(1, "kernel thread"));
}

TEST_F(GuestRefusal, A32BitProcess) {
  Child target({program("oddities_32")});
  ASSERT_EQ(target.read_line(), "up");
  EXPECT_THAT(run(daemon_command({"--pid", target.id()})), FailsWith(1, "32-bit"));
  EXPECT_THAT(target.finish(), Succeeds());
}

TEST_F(HostRefusal, NoPrivileges) {
  // The build folder may be closed to other users.
  const std::string daemon = folder_.copy(daemon_path(), "allocprofd");
  const std::string cli = folder_.copy(cli_path(), "allocprof");
  std::filesystem::permissions(folder_.path(), std::filesystem::perms::all);
  const Launch nobody = {.directory = folder_.path(), .user = kNobody};
  const Puppet target({folder_.copy(program("puppet"), "puppet")}, nobody);

  EXPECT_THAT(run({daemon, "--socket", folder_ / "socket", "--pid", target.id()}, nobody),
              FailsWith(1, "root|sudo"));
  EXPECT_THAT(run({cli, "run", "--", "touch", "ran"}, nobody), FailsWith(1, "root|sudo"));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "ran"));

  const Daemon roots({});
  EXPECT_THAT(run({cli, "attach", "--socket", roots.socket(), "--pid", target.id()}, nobody),
              FailsWith(1, "root|sudo"));
}

TEST_F(HostRefusal, NoBtf) {
  const Puppet target;
  const std::string hide = "mount -t tmpfs none /sys/kernel/btf";
  EXPECT_THAT(run(with_private_mounts(hide, daemon_command({"--pid", target.id()}))), FailsWith(1, "BTF"));
  const Outcome doctor = run(with_private_mounts(hide, {cli_path(), "doctor"}));
  EXPECT_EQ(doctor.status, 1);
  EXPECT_THAT(doctor.out, HasSubstr("CONFIG_DEBUG_INFO_BTF"));
}

TEST_F(HostRefusal, NoDaemon) {
  for (const Args& command :
       {Args{"status"}, {"top", "--once"}, {"tree"}, {"detach"}, {"export", "-o", "-"}}) {
    EXPECT_THAT(run(Args{cli_path()} + command + Args{"--socket", folder_ / "none"}),
                FailsWith(1, "allocprofd"));
  }
}

TEST_F(HostRefusal, AnUnwritableOutputIsFoundBeforeAnyWorkIsLost) {
  const std::string output = folder_ / "missing/out.pb.gz";
  const Puppet target;
  EXPECT_THAT(run(daemon_command({"--pid", target.id(), "-o", output})), FailsWith(1, "missing"));
  EXPECT_THAT(run({cli_path(), "run", "-o", output, "--", "touch", folder_ / "ran"}),
              FailsWith(1, "missing"));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "ran"));
  EXPECT_THAT(Daemon({}).cli({"export", "-o", output}), FailsWith(1, "missing"));
}

TEST_F(HostRefusal, AFullDiskKeepsTheOldFile) {
  Puppet target;
  const Daemon daemon({"--pid", target.id()});
  target.tell("a 1 100");
  const Outcome outcome = run(with_private_mounts(
      "mount -t tmpfs -o size=4k none " + folder_.path() + " && cd " + folder_.path(),
      {"sh", "-c", R"(echo old >out.pb.gz; "$@"; status=$?; ls -A; cat out.pb.gz; exit $status)", "sh",
       cli_path(), "export", "--socket", daemon.socket(), "-o", "out.pb.gz"}));
  EXPECT_THAT(outcome, FailsWith(1, "space"));
  EXPECT_EQ(outcome.out, "out.pb.gz\nold\n");
}

TEST_F(HostRefusal, ATruncatedOrForeignProfile) {
  output_of({cli_path(), "run", "-o", folder_ / "whole.pb.gz", "--", program("puppet"), "once"});
  const std::string whole = contents(folder_ / "whole.pb.gz");
  write_file(folder_ / "truncated", whole.substr(0, whole.size() / 2));
  write_file(folder_ / "text", "not a profile\n");
  write_file(folder_ / "empty", "");
  folder_.copy(program("puppet"), "elf");
  for (const char* name : {"truncated", "text", "empty", "elf", "absent"}) {
    EXPECT_THAT(run({cli_path(), "top", "--once", folder_ / name}), FailsWith(1, name));
  }
}

TEST_F(HostRefusal, WrongUsage) {
  const Puppet target;
  for (const Args& flags :
       {Args{"--sample", "lots"}, {"--duration", "soon"}, {"--mechanism", "magic"}, {"--colour"}}) {
    EXPECT_THAT(run(daemon_command(Args{"--pid", target.id()} + flags)), FailsWith(2, flags[0]));
    EXPECT_THAT(run(Args{cli_path(), "run"} + flags + Args{"--", "true"}), FailsWith(2, flags[0]));
  }
  EXPECT_THAT(run(daemon_command({"--pid", target.id(), "--exact", "--sample", "4k"})),
              FailsWith(2, "--exact"));
  EXPECT_THAT(run({cli_path(), "frobnicate"}), FailsWith(2, "frobnicate"));
}

TEST_F(HostRefusal, HelpAndVersionAreNoMistakes) {
  for (const std::string& path : {cli_path(), daemon_path()}) {
    EXPECT_THAT(output_of({path, "--version"}), ContainsRegex("[0-9]+\\.[0-9]+\\.[0-9]+"));
    EXPECT_THAT(output_of({path, "--help"}), HasSubstr("sudo allocprof"));
  }
}

TEST_F(HostRefusal, AProcessWithNoKnownAllocatorIsSaidToBeSo) {
  Child target({program("no_allocator")});
  ASSERT_EQ(target.read_line(), "up");
  const Daemon daemon({"--pid", target.id()});
  EXPECT_THAT(daemon.status_of(target.id()).at("allocators"), IsEmpty());
  for (const Outcome& view :
       {daemon.cli({"status"}), daemon.cli({"top", "--once"}),
        run({cli_path(), "run", "-o", folder_ / "out.pb.gz", "--", program("no_allocator")})}) {
    EXPECT_THAT(view.out + view.err, ContainsRegex("no .*allocator|allocator.* not "));
  }
}

}  // namespace
}  // namespace allocprof::test
