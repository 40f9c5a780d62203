// Estimates are unbiased and marked, and losses are confessed.
#include <cmath>

#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

using Accuracy = SystemTest;
using HostAccuracy = SystemTest;

// Six standard deviations of a site's estimated bytes, which chance exceeds twice in a billion runs.
double tolerance(double count, double size, double interval) {
  const double chance = 1 - std::exp(-size / interval);
  return 6 * size * std::sqrt(count * (1 - chance) / chance) + 1;
}

TEST_F(HostAccuracy, SamplingIsUnbiasedForTinyMiddlingAndHugeBlocks) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--sample", "4KiB", "--max-overhead", "off"});
  target.tell("a 400000 24");
  target.tell("b 100 1000000");
  target.tell("c 20000 4096");
  target.tell("free 10000");

  const Profile profile = daemon.profile();
  const auto bytes = [&](const char* site, const char* column) {
    return static_cast<double>(profile.through({site}).sum(column));
  };
  EXPECT_NEAR(bytes("site_a", "alloc_space"), 400000 * 24, tolerance(400000, 24, 4096));
  EXPECT_NEAR(bytes("site_a", "alloc_objects"), 400000, tolerance(400000, 24, 4096) / 24);
  EXPECT_EQ(profile.at("site_b"), kept(100, 1000000));
  EXPECT_NEAR(bytes("site_c", "alloc_space"), 20000 * 4096, tolerance(20000, 4096, 4096));
  EXPECT_NEAR(bytes("site_c", "inuse_space"), 10000 * 4096, tolerance(10000, 4096, 4096));
  EXPECT_EQ(daemon.json({"top"}).at("exact"), false);

  target.tell("free 410100");
  EXPECT_EQ(daemon.profile().sum("inuse_space"), 0);
}

TEST_F(HostAccuracy, TheDefaultIsExactWhileQuietAndCloseWhenBusy) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--max-overhead", "off"});
  target.tell("a 50 24");
  EXPECT_EQ(daemon.profile().totals(), kept(50, 24));
  EXPECT_EQ(daemon.json({"top"}).at("exact"), true);

  target.ask("churn 1000000 100");
  const Profile profile = daemon.profile();
  EXPECT_NEAR(static_cast<double>(profile.at("site_churn").alloc_space), 1e8, 2e7);
  EXPECT_EQ(profile.at("site_churn").inuse_space, 0);
  EXPECT_EQ(profile.at("site_a"), kept(50, 24));
  const Json top = daemon.json({"top"});
  EXPECT_EQ(top.at("exact"), false);
  EXPECT_EQ(top.at("lost_events"), 0);
}

// Stops the daemon while `work` runs, so that its ring overflows on any machine.
void while_stopped(Daemon& daemon, const std::function<void()>& work) {
  daemon.process().signal(SIGSTOP);
  work();
  daemon.process().signal(SIGCONT);
}

TEST_F(Accuracy, AFullRingIsReportedInEveryView) {
  Puppet target;
  Daemon daemon({"--pid", target.id(), "--exact", "--ring-size", "256KiB", "--record", "heap"});
  while_stopped(daemon, [&] { target.tell("a 10000 10"); });

  const Json top = daemon.json({"top"});
  const int64_t lost = top.at("lost_events");
  EXPECT_GT(lost, 0);
  EXPECT_EQ(top.at("exact"), false);
  EXPECT_EQ(daemon.json({"status"}).at("lost_events"), lost);
  const Profile profile = daemon.profile();
  EXPECT_EQ(profile.at("site_a").alloc_objects + lost, 10000);
  EXPECT_THAT(profile.comments, Contains(HasSubstr("lost")));
  for (const Args& view : {Args{"top", "--once"}, {"tree"}, {"export", "--format", "folded", "-o", "-"}}) {
    const Outcome shown = daemon.cli(view);
    EXPECT_THAT(shown.out + shown.err, HasSubstr("lost")) << view[0];
  }

  target.tell("b 5 100");
  EXPECT_EQ(daemon.profile().at("site_b"), kept(5, 100));
}

TEST_F(HostAccuracy, LostForksAndExitsAreRepaired) {
  Puppet target;
  Daemon daemon({"--pid", target.id(), "--exact", "--ring-size", "256KiB"});
  const std::string ended = target.ask("fork");
  daemon.status_of(ended);
  std::string unseen;
  while_stopped(daemon, [&] {
    target.tell("a 10000 10");
    target.tell("free 10000");
    target.ask("forks 3000");
    target.ask("exit 0");
    unseen = target.ask("fork");
  });

  EXPECT_TRUE(eventually([&] {
    const Json processes = daemon.json({"status"}).at("processes");
    return processes.size() == 2 && having(processes, "pid", std::stoi(unseen)).size() == 1;
  })) << daemon.json({"status"});
  EXPECT_GT(daemon.json({"status"}).at("lost_events"), 0);
  target.tell("b 5 100");
  EXPECT_EQ(daemon.profile({"--pid", unseen}).at("site_b"), kept(5, 100));
}

}  // namespace
}  // namespace allocprof::test
