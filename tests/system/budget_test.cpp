// The overhead budget. How closely it is kept is a matter for the benchmarks.
#include <deque>
#include <thread>

#include "tests/system/support/private_libc.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

class Budget : public SystemTest {
 protected:
  // Each round is a small part of the burst, so the process is over budget and not much more.
  [[nodiscard]] static bool overspend(const Daemon& daemon, Puppet& target, const std::string& pid) {
    return eventually([&] {
      target.ask(guest_kernel().empty() ? "churn 50000 64" : "churn 20000 64");
      return daemon.status_of(pid)["mode"] == "windows";
    });
  }
};
using HostBudget = Budget;

TEST_F(Budget, AProcessOverItIsProbedInWindowsAndEveryViewSaysSo) {
  Puppet target;
  Daemon daemon({"--pid", target.id(), "--no-fast", "--max-overhead", "0.01"});
  target.tell("a 5 100");
  ASSERT_TRUE(overspend(daemon, target, target.id()));

  EXPECT_LT(daemon.status_of(target.id())["coverage"], 1);
  EXPECT_EQ(daemon.profile().at("site_a"), (Totals{5, 500, 0, 0})) << "their frees may be missed from now on";
  EXPECT_EQ(daemon.json({"top"})["exact"], false);
  const std::string top = daemon.answer({"top", "--once"});
  EXPECT_THAT(top, HasSubstr("--fast"));
  EXPECT_THAT(top, HasSubstr("unknown"));
  EXPECT_THAT(top, Not(HasSubstr("live 0 B")));
  EXPECT_TRUE(eventually([&] { return target.ask("breakpoints") == "0"; }));
  EXPECT_EQ(daemon.stop(SIGKILL), -SIGKILL);
  target.tell("a 5 100");
}

TEST_F(HostBudget, AProcessThatGoesQuietAndItsChildAreProbedInFullAgain) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--no-fast"});
  ASSERT_TRUE(overspend(daemon, target, target.id()));
  const std::string child = target.ask("fork");
  ASSERT_TRUE(eventually([&] { return daemon.status_of(target.id())["mode"] == "uprobes"; }));
  EXPECT_EQ(daemon.status_of(child)["mode"], "uprobes");
  target.tell("b 5 1000000");
  target.ask("exit 0");
  target.tell("c 7 1000000");
  EXPECT_EQ(daemon.profile({"--pid", child}).at("site_b"), kept(5, 1'000'000));
  EXPECT_EQ(daemon.profile().at("site_c"), kept(7, 1'000'000));
}

// Whichever of the two it is given as, it must be true.
void expect_estimate_or_lower_bound(const Daemon& daemon, const std::string& pid, double truth) {
  const Json view = daemon.json({"top", "--pid", pid});
  const double given = view.at("total").at("alloc_bytes"), error = view.at("total").at("alloc_bytes_error");
  ASSERT_LT(view.at("coverage"), 1);
  if (view.at("warnings").dump().find("lower bound") == std::string::npos) {
    EXPECT_NEAR(given, truth, 2 * error);
  } else {
    EXPECT_LE(given, truth * 1.1) << "what was seen is itself sampled";
  }
}

TEST_F(HostBudget, FiguresFromWindowsAreTrueForABurstAndForSteadyWork) {
  for (const char* work : {"0 1000", "4000 4000"}) {
    SCOPED_TRACE(work);
    Child target({program("paced_churn")});
    target.read_line();
    const Daemon daemon({"--pid", target.id(), "--no-fast"});
    target.write_line(work);
    const std::string done = target.read_line();
    expect_estimate_or_lower_bound(daemon, target.id(), std::stod(done.substr(done.rfind(' '))));
  }
}

TEST_F(HostBudget, KillingTheDaemonUnderAllHarmsNeitherArmedNorDisarmedProcesses) {
  const PrivateLibc libc;
  Puppet busy({program("puppet")}, libc.launch()), quiet({program("puppet")}, libc.launch());
  Daemon daemon(libc.all());
  ASSERT_TRUE(overspend(daemon, busy, busy.id()));
  EXPECT_EQ(daemon.status_of(quiet.id())["coverage"], 1);
  EXPECT_NE(quiet.ask("breakpoints"), "0");

  busy.write_line("churn 20000000 64");
  EXPECT_EQ(daemon.stop(SIGKILL), -SIGKILL);
  busy.read_line();
  for (Puppet* puppet : {&busy, &quiet}) {
    puppet->tell("a 5 100");
    EXPECT_EQ(puppet->ask("breakpoints"), "0");
  }
}

TEST_F(HostBudget, WithFastAProcessOverItGetsTheGateAndKeepsItsLiveHeap) {
  const PrivateLibc libc;
  Puppet busy({program("puppet")}, libc.launch()), quiet({program("puppet")}, libc.launch());
  const Daemon daemon(libc.all() + Args{"--fast"});
  busy.tell("a 20 100");
  ASSERT_TRUE(eventually([&] {
    busy.ask("churn 50000 64");
    return daemon.status_of(busy.id())["mode"] == "gate";
  }));
  busy.tell("free 5");
  EXPECT_EQ(daemon.profile().at("site_a"), (Totals{20, 2000, 15, 1500}));
  EXPECT_EQ(daemon.status_of(busy.id())["coverage"], 1);
  EXPECT_EQ(busy.ask("breakpoints"), "0");
  EXPECT_EQ(daemon.status_of(quiet.id())["mode"], "uprobes");
}

TEST_F(HostBudget, ItBoundsTheSumOfProcessesThatAreEachWithinTheirBurst) {
  const PrivateLibc libc;
  Puppet service({program("puppet")}, libc.launch());
  std::deque<Puppet> crowd;
  while (crowd.size() < size_t{100} * std::thread::hardware_concurrency())
    crowd.emplace_back(Args{program("puppet")}, libc.launch());
  const Daemon daemon(libc.all());
  service.tell("a 5 100");
  EXPECT_TRUE(std::ranges::any_of(crowd, [&](Puppet& one) {
    one.ask("churn 50000 64");
    return daemon.status_of(one.id())["mode"] == "windows";
  }));
  service.tell("a 5 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(10, 100)) << "the debt is not a quiet process's to repay";
}

TEST_F(Budget, AStreamOfNewProcessesIsListedAndEachIsProbedOnceItHasLasted) {
  const PrivateLibc libc;
  Puppet service({program("puppet")}, libc.launch());
  const Daemon daemon(libc.all() + Args{"--max-overhead", "0.01"});
  std::optional<Puppet> latest;
  size_t started = 0;
  ASSERT_TRUE(eventually([&] {
    latest.emplace(Args{program("puppet")}, libc.launch());
    started++;
    latest->ask("churn 5000 64");
    return daemon.status_of(latest->id()).dump().find("first second was not probed") != std::string::npos;
  }));
  EXPECT_THAT(having(daemon.json({"tree"})["images"], "origin", "exec"), SizeIs(started));
  EXPECT_EQ(daemon.json({"top", "--pid", latest->id()})["exact"], false);

  ASSERT_TRUE(eventually([&] { return daemon.status_of(latest->id())["mode"] == "uprobes"; }));
  latest->tell("b 7 1000000");
  service.tell("a 5 100");
  EXPECT_EQ(daemon.profile().at("site_b"), kept(7, 1'000'000));
  EXPECT_EQ(daemon.profile().at("site_a"), kept(5, 100));
  EXPECT_EQ(daemon.json({"top", "--pid", service.id()})["exact"], true);
}

}  // namespace
}  // namespace allocprof::test
