#include "daemon/observe/budget.h"

#include <gtest/gtest.h>

#include "base/clock.h"
#include "daemon/capture/probe_set.h"
#include "daemon/observe/machine_budget.h"

namespace allocprof::capture {
namespace {

TEST(Budget, AllowsTheBurstAndThenAsksForRepayment) {
  Budget budget(0.05, 2e9, 0);
  budget.charge(2e9, 0);
  EXPECT_FALSE(budget.is_overdrawn());
  budget.charge(10e6, 0);
  EXPECT_DOUBLE_EQ(budget.repayment_time(), 200e6);
  budget.charge(0, 201 * kMillisecond);
  EXPECT_FALSE(budget.is_overdrawn());
}

TEST(Budget, IdleTimeEarnsNoMoreThanTheBurst) {
  Budget budget(0.05, 2e9, 0);
  budget.charge(0, 86400 * kSecond);
  budget.charge(2.1e9, 86400 * kSecond);
  EXPECT_TRUE(budget.is_overdrawn());
}

TEST(Budget, NoShareIsNoLimit) {
  Budget budget(0, 2e9, 0);
  budget.charge(1e12, 0);
  EXPECT_FALSE(budget.is_overdrawn());
}

TEST(MachineBudget, OneCostlyStartKeepsNobodyWaiting) {
  MachineBudget budget(0.02, 2, 0);
  budget.charge_start(0, 500e6, 0);
  budget.charge_start(500e6, 900e6, 0);
  EXPECT_TRUE(budget.admits_new_process(0));
}

TEST(MachineBudget, AStreamOfStartsGetsAQuarterOfTheShare) {
  MachineBudget budget(0.02, 2, 0);
  double spent = 0;
  for (uint64_t now = 0; now < 1000 * kSecond; now += 10 * kMillisecond) {
    if (!budget.admits_new_process(now)) continue;
    budget.charge_start(0, 10e6, now);
    spent += 10e6;
  }
  EXPECT_NEAR(spent, 10e9, 0.2e9);
}

TEST(MachineBudget, ADebtPausesOnlyThoseWhoUseMoreThanAnEqualPart) {
  MachineBudget budget(0.02, 2, 0);
  budget.set_spenders(10);
  EXPECT_FALSE(budget.must_pause(1));
  budget.charge(4.1e9, 0);
  EXPECT_TRUE(budget.must_pause(0.005));
  EXPECT_FALSE(budget.must_pause(0.003));
  EXPECT_FALSE(budget.admits_new_process(0));
}

TEST(MachineBudget, NoShareAdmitsEveryone) {
  MachineBudget budget(0, 2, 0);
  for (int started = 0; started < 100; started++) budget.charge_start(0, 1e9, 0);
  EXPECT_TRUE(budget.admits_new_process(0));
}

TEST(WindowScale, AllowsForTheProcessBeingSlowerInsideAWindow) {
  WindowScale scale;
  scale.add_probed_time(100e6, 50e6);
  // 10 ms at half pace is 5 ms of work, beside 95 ms unseen.
  EXPECT_DOUBLE_EQ(scale.scale(10e6, 95e6), 20);
  EXPECT_TRUE(scale.is_measurable());
}

TEST(WindowScale, AdmitsWhenTrapsHideThePace) {
  WindowScale scale;
  scale.add_probed_time(100e6, 104e6);
  EXPECT_FALSE(scale.is_measurable());
  EXPECT_GT(scale.scale(10e6, 90e6), 10);
}

TEST(ProbeGroups, ProbesAtTheSamePlaceInTwoPagesGetDifferentCookies) {
  const auto groups = group_by_cookie({{0x1050}, {0x2050}, {0x2060}});
  ASSERT_EQ(groups.size(), 2U);
  EXPECT_EQ(groups[0].size(), 2U);
  EXPECT_EQ(groups[1].at(0).file_offset, 0x2050U);
}

}  // namespace
}  // namespace allocprof::capture
