// allocprof run is transparent to its command and to whoever started it.
#include <sys/stat.h>
#include <filesystem>

#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

class Launcher : public SystemTest {
 protected:
  std::string output() const { return folder_ / "out.pb.gz"; }
  Args under_run(const Args& command, const Args& flags = {}) const {
    return Args{cli_path(), "run", "-o", output()} + flags + Args{"--"} + command;
  }
  // The default uses the gate, and --exact uses uprobes alone.
  static std::vector<Args> both_modes() { return {{}, {"--exact"}}; }
};
using HostLauncher = Launcher;

TEST_F(Launcher, PassesInputOutputAndStatusThrough) {
  Puppet command(under_run({program("puppet")}));
  command.tell("a 3 1000");
  command.write_line("exit 7");
  const Outcome outcome = command.finish();
  EXPECT_EQ(outcome.status, 7);
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, HasSubstr("site_a"));
  EXPECT_EQ(read_pprof(output()).at("site_a"), kept(3, 1000));
}

TEST_F(HostLauncher, PassesSignalsOnAndKeepsTheProfile) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    Puppet command(under_run({program("puppet")}));
    command.tell("a " + std::to_string(signal) + " 100");
    command.signal(signal);
    EXPECT_EQ(command.wait(), 128 + signal) << command.errors();
    EXPECT_EQ(read_pprof(output()).at("site_a"), kept(signal, 100));
  }
}

TEST_F(HostLauncher, SurvivesAnInterruptFromTheTerminal) {
  Puppet command(under_run({program("puppet")}));
  command.tell("a 3 100");
  kill(-command.pid(), SIGINT);
  EXPECT_EQ(command.wait(), 128 + SIGINT) << command.errors();
  EXPECT_EQ(read_pprof(output()).at("site_a"), kept(3, 100));
}

// The command reports each signal before it can be passed on, so two would not merge into one.
TEST_F(HostLauncher, ASignalToTheWholeGroupArrivesOnce) {
  Child command(under_run({program("gate_habits"), "signals"}));
  ASSERT_EQ(command.read_line(), "up");
  command.signal(SIGSTOP);
  kill(-command.pid(), SIGUSR1);
  EXPECT_EQ(command.read_line(), "SIGUSR1");
  command.signal(SIGCONT);
  command.signal(SIGUSR2);
  EXPECT_EQ(command.read_line(), "SIGUSR2");
  command.signal(SIGUSR1);
  EXPECT_EQ(command.read_line(), "SIGUSR1");
  command.signal(SIGTERM);
  EXPECT_EQ(command.finish().out, "");
}

TEST_F(HostLauncher, ARecordingThatStopsEarlyDoesNotClaimToKnowWhatWasNeverFreed) {
  Puppet command(under_run({program("puppet")}, {"--exact", "--duration", "4"}));
  ASSERT_TRUE(eventually([&] { return command.ask("breakpoints") == "0"; }));
  const Outcome outcome = command.finish();
  EXPECT_THAT(outcome.err, Not(HasSubstr("never freed")));
  EXPECT_THAT(read_pprof(output()).comments, Contains(HasSubstr("ran on after recording stopped")));
}

TEST_F(HostLauncher, ItTakesTwoInterruptsToAbandonAProfileThatIsBeingFetched) {
  for (const int interrupts : {1, 2}) {
    Puppet command(under_run({program("puppet")}));
    command.tell("a 3 100");
    const std::string proc = "/proc/" + command.id();
    const pid_t daemon = daemon_of(command);
    kill(daemon, SIGSTOP);
    command.write_line("exit 0");
    EXPECT_TRUE(eventually([&] {
      return testing::Value(contents(proc + "/status"), testing::ContainsRegex("SigCgt:.[0-9a-f]{15}2"));
    }));
    command.signal(SIGINT);
    EXPECT_TRUE(eventually([&] { return command.errors().find("^C again") != std::string::npos; }));
    if (interrupts == 2) command.signal(SIGINT);
    kill(daemon, SIGCONT);
    EXPECT_EQ(command.wait(), interrupts == 2 ? -SIGINT : 0) << command.errors();
    EXPECT_EQ(read_pprof(output()).at("site_a"), kept(3, 100));
  }
}

TEST_F(HostLauncher, NamesAMissingCommand) {
  const Outcome outcome = run(under_run({"no-such-command"}));
  EXPECT_THAT(outcome, testing::AnyOf(FailsWith(1, "no-such-command"), FailsWith(127, "no-such-command")));
}

TEST_F(HostLauncher, LeaksNoDescriptorsOrSignalSettings) {
  for (const Args& command :
       {Args{"ls", "/proc/self/fd"}, {"grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"}}) {
    EXPECT_EQ(output_of(under_run(command)), output_of(command));
  }
}

TEST_F(HostLauncher, UnderSudoTheCommandAndTheOutputAreTheUsers) {
  std::filesystem::permissions(folder_.path(), std::filesystem::perms::all);
  Puppet command(under_run({folder_.copy(program("puppet"), "puppet")}),
                 {.environment = {"SUDO_UID=65534", "SUDO_GID=65534", "SUDO_USER=nobody"}});
  EXPECT_EQ(command.ask("euid"), "65534");
  command.tell("a 3 100");
  EXPECT_THAT(command.finish(), Succeeds());
  EXPECT_EQ(read_pprof(output()).at("site_a"), kept(3, 100));
  struct stat file{};
  ASSERT_EQ(stat(output().c_str(), &file), 0);
  EXPECT_EQ(file.st_uid, kNobody);
}

TEST_F(HostLauncher, LeakSanitizerStillWorks) {
  for (const Args& mode : both_modes()) {
    EXPECT_THAT(run(under_run({program("oddities_asan")}, mode)), Succeeds());
    const Outcome leaky = run(under_run({program("oddities_asan"), "leak"}, mode));
    EXPECT_EQ(leaky.status, 1);
    EXPECT_THAT(leaky.err, HasSubstr("LeakSanitizer: detected memory leaks"));
  }
}

TEST_F(HostLauncher, ADebuggerStillWorks) {
  const Args gdb = {"gdb", "-nx",       "-batch", "--readnever", "-ex",    "break site_once", "-ex", "run",
                    "-ex", "backtrace", "-ex",    "continue",    "--args", program("puppet"), "once"};
  for (const Args& mode : both_modes()) {
    EXPECT_THAT(output_of(under_run(gdb, mode)), ContainsRegex("#0 .*site_once.*exited normally"));
  }
  EXPECT_EQ(read_pprof(output()).at("site_once"), kept(1, 1234));
}

TEST_F(HostLauncher, ShowsEachCompilerOfAParallelBuild) {
  write_file(folder_ / "Makefile", "all: a.o b.o c.o\n%.o: %.c\n\tgcc -c $<\n");
  for (const std::string name : {"a", "b", "c"}) write_file(folder_ / (name + ".c"), "int " + name + ";\n");
  output_of(under_run({"make", "-j2", "-C", folder_.path()}));

  const Profile profile = read_pprof(output());
  const auto compilers = having(cli_json({"tree", output()}).at("images"), "comm", "cc1");
  ASSERT_THAT(compilers, SizeIs(3));
  for (const Json& compiler : compilers) {
    const Profile own = profile.labelled("pid", compiler.at("pid").dump()).labelled("comm", "cc1");
    EXPECT_GT(own.through({"toplev::main", "main"}).sum("alloc_space"), own.sum("alloc_space") / 2);
    EXPECT_EQ(own.sum("alloc_space"), compiler.at("alloc_bytes"));
  }
}

}  // namespace
}  // namespace allocprof::test
