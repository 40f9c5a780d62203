#include "tests/system/support/child.h"

#include <gmock/gmock.h>

#include <csignal>

namespace allocprof::test {
namespace {

TEST(Child, InheritsNoDescriptorOrBlockedSignalFromTheTestRunner) {
  const Fd leaked(dup(STDERR_FILENO));
  EXPECT_EQ(run({"test", "-e", "/proc/self/fd/" + std::to_string(leaked.get())}).status, 1);

  sigset_t blocked, before;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  const std::string status = output_of({"cat", "/proc/self/status"});
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  EXPECT_THAT(status, testing::HasSubstr("SigBlk:\t0000000000000000"));
}

}  // namespace
}  // namespace allocprof::test
