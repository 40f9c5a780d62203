#include "daemon/inject/exec_hold.h"

#include <gmock/gmock.h>

#include "tests/system/support/child.h"

namespace allocprof::inject {
namespace {

// The daemon's listener answers the holder's pings even while its event thread is stuck.
TEST(ExecHold, AnOpenThatIsNeverReleasedGoesOnAfterTheLongestHold) {
  if (geteuid() != 0) GTEST_SKIP() << "holding opens needs root";
  test::Child shell(test::with_private_mounts("true", {"sh"}));
  shell.write_line("echo ready");
  ASSERT_EQ(shell.read_line(), "ready");
  const auto hold = ExecHold::start(shell.pid(), [] {}, kSecond / 2);
  ASSERT_TRUE(hold) << hold.error().message;

  shell.write_line("/bin/echo ran");
  EXPECT_EQ(shell.read_line(), "ran");
  // Its libraries are not held in their turn.
  EXPECT_TRUE(test::eventually([&] { return (*hold)->take_waiting().size() == 1; }));
}

}  // namespace
}  // namespace allocprof::inject
