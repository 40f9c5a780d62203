#include "daemon/serve/work_clock.h"

#include <gtest/gtest.h>

#include <thread>

#include "daemon/mailbox.h"

namespace allocprof::serve {
namespace {

TEST(WorkClock, ACallerIsChargedForItsJobOnTheEventThread) {
  constexpr uint64_t kWork = 50 * kMillisecond;
  Mailbox mailbox;
  const std::jthread events([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (Mailbox::Job& job : mailbox.take()) job.run();
    }
  });
  const uint64_t before = WorkClock::nanos();
  EXPECT_TRUE(mailbox.call([] {
    const uint64_t end = clock_nanos(CLOCK_THREAD_CPUTIME_ID) + kWork;
    while (clock_nanos(CLOCK_THREAD_CPUTIME_ID) < end) std::this_thread::yield();
    return Result<>();
  }));
  EXPECT_GE(WorkClock::nanos() - before, kWork);
}

}  // namespace
}  // namespace allocprof::serve
