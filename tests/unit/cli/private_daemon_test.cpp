// What `top`, `leaks` and `explain` ask of the daemon that they start, and how its log reaches the user.
#include <gmock/gmock.h>

#include <filesystem>

#include "tests/system/support/terminal.h"

namespace allocprof::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class PrivateDaemons : public testing::Test {
 protected:
  void SetUp() override {
    if (geteuid() != 0) GTEST_SKIP() << "these commands start a daemon only for root";
    isolate_environment();
    std::filesystem::create_symlink(build_path("tests/unit/cli/stand_in_daemon"), folder_ / "allocprofd");
  }
  // The stand-in logs this notice when it is asked to attach. It is wider than the screen.
  Args cli(const Args& args) const {
    return Args{"env",
                "STAND_IN_NOTICE=placed a gate in " + std::string(60, 'x') + " so that it keeps its speed",
                program_, "--socket", folder_ / "absent"} +
           args + Args{"--pid", "100"};
  }

  TempDir folder_;
  std::string program_ = folder_.copy(cli_path(), "allocprof");
};

TEST_F(PrivateDaemons, TopAndLeaksLeaveTheGateToTheDaemonAndRelayItsNoticeOnce) {
  for (const char* command : {"top", "leaks"}) {
    for (const auto& [flags, fast] :
         {std::pair{Args{}, "unset"}, {{"--fast"}, "true"}, {{"--no-fast"}, "false"}}) {
      const Outcome outcome = run(cli(Args{command, "--json", "--duration", "150ms"} + flags));
      EXPECT_EQ(outcome.status, 0) << outcome;
      EXPECT_THAT(lines_of(outcome.err), testing::ElementsAre(HasSubstr(std::string("fast is ") + fast)));
      EXPECT_THAT(outcome.out, Not(HasSubstr("placed a gate")));
    }
  }
}

TEST_F(PrivateDaemons, ExplainPlacesNoGateUnlessTold) {
  EXPECT_THAT(run(cli({"explain", "--duration", "1ms"})).err, HasSubstr("fast is false"));
  EXPECT_THAT(run(cli({"explain", "--duration", "1ms", "--fast"})).err, HasSubstr("fast is true"));
}

TEST_F(PrivateDaemons, TheFullScreenShowsANoticeAndLeavesItBehind) {
  for (const Args& flags : {Args{}, Args{"--log-level", "info"}}) {
    const Terminal terminal(cli(Args{"top"} + flags));
    terminal.await("placed a gate.*fast is unset.*load_config.*q quit");
    terminal.press({"Down"});
    EXPECT_TRUE(eventually([&] { return terminal.screen().find("placed a gate") == std::string::npos; }));
    terminal.press({"w"});
    terminal.await("placed a gate");
    terminal.press({"C-c"});
    EXPECT_THAT(terminal.await("exit status 0"), HasSubstr("placed a gate"));
  }
}

}  // namespace
}  // namespace allocprof::test
