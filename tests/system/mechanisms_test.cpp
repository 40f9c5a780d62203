// What must hold of a running target however the probes are attached.
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

class Mechanism : public SystemTest, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    SystemTest::SetUp();
    if (GetParam() == "sessions" && !kernel_at_least(6, 13)) GTEST_SKIP() << "sessions need Linux 6.13";
  }

  static Args exactly(const Child& target) {
    const Args flags = {"--pid", target.id(), "--exact", "--mechanism", GetParam()};
    return GetParam() == "inherit" ? flags : flags + Args{"--no-children"};
  }

  Puppet target_;
};

TEST_P(Mechanism, CountsFromTheAttachOnEveryThread) {
  target_.tell("standby");
  target_.tell("c 10 999");
  const Daemon daemon(exactly(target_));
  EXPECT_THAT(daemon.json({"status"}).at("mechanism").get<std::string>(), HasSubstr(GetParam()));

  target_.tell("free 5");
  target_.tell("wake 7 100");
  target_.tell("b 20 50");
  target_.tell("free 4");
  target_.tell("handover");
  // Some mechanisms' probes are moved once the daemon has heard of that exit, and the gap is reported.
  const std::string status = "/proc/" + target_.id() + "/status";
  ASSERT_TRUE(eventually([&] { return contents(status).find("zombie") != std::string::npos; }));
  daemon.json({"status"});
  target_.tell("a 2 100");

  const Profile profile = daemon.profile();
  EXPECT_EQ(profile.at("site_a"), kept(9, 100));
  EXPECT_EQ(profile.at("site_b"), (Totals{20, 1000, 16, 800}));
  EXPECT_EQ(profile.at("site_c"), Totals{});
  EXPECT_EQ(profile.through({"site_b", "serve", "main"}).totals(), profile.at("site_b"));
}

TEST_P(Mechanism, ThreadsThatStartDuringTheAttachAreCountedOnce) {
  Child relay({program("relay")});
  relay.read_line();
  const Daemon daemon(exactly(relay));
  relay.write_line("");
  relay.read_line();
  EXPECT_EQ(daemon.profile().at("site_runner"), kept(100, 100));
}

TEST_P(Mechanism, TouchesNoBystanderAndRestoresTheTargetOnDetach) {
  Puppet bystander;
  const Daemon daemon(exactly(target_));
  EXPECT_NE(target_.ask("breakpoints"), "0");
  EXPECT_EQ(bystander.ask("breakpoints"), "0");
  bystander.tell("a 5 100");
  EXPECT_EQ(daemon.profile().at("site_a"), Totals{});

  daemon.answer({"detach"});
  EXPECT_EQ(target_.ask("breakpoints"), "0");
  EXPECT_THAT(daemon.json({"status"}).at("processes"), IsEmpty());
}

TEST_P(Mechanism, ABusyTargetOutlivesAKilledDaemonWithoutBreakpoints) {
  Daemon daemon(exactly(target_));
  target_.write_line("churn 200000 64");
  ASSERT_TRUE(eventually([&] { return daemon.profile().at("site_churn").alloc_objects > 0; }));
  EXPECT_EQ(daemon.stop(SIGKILL), -SIGKILL);
  target_.read_line();
  EXPECT_TRUE(eventually([&] { return target_.ask("breakpoints") == "0"; }));
  EXPECT_THAT(target_.finish(), Succeeds());
}

TEST_P(Mechanism, AStrictSandboxSurvives) {
  target_.tell("seccomp");
  const Daemon daemon(exactly(target_));
  target_.tell("a 10 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(10, 100));
  EXPECT_THAT(target_.finish(), Succeeds());
}

TEST_P(Mechanism, TwoDaemonsShareATarget) {
  Daemon first(exactly(target_));
  const Daemon second(exactly(target_));
  target_.tell("a 10 100");
  EXPECT_EQ(first.profile().at("site_a"), kept(10, 100));
  EXPECT_EQ(first.stop(SIGTERM), 0);
  target_.tell("a 5 100");
  EXPECT_EQ(second.profile().at("site_a"), kept(15, 100));
}

// No guest has sessions.
INSTANTIATE_TEST_SUITE_P(, Mechanism,
                         testing::ValuesIn(guest_kernel().empty() ? Args{"sessions", "inherit", "perf"}
                                                                  : Args{"inherit", "perf"}),
                         [](const auto& mechanism) { return mechanism.param; });

}  // namespace
}  // namespace allocprof::test
