#include "daemon/observe/budget.h"

#include <gtest/gtest.h>

#include "base/clock.h"
#include "daemon/observe/cost_meter.h"
#include "daemon/observe/machine_budget.h"
#include "daemon/observe/window_scale.h"

namespace allocprof::observe {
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

// A process that gives its own work `own` of a window's time, and `in_gaps` of a gap's. Gives the estimate of
// its work over the true amount.
double estimate_over_truth(WindowScale& scale, double own, double traps, double in_gaps, int windows) {
  constexpr double kWindow = 5e6, kGap = 45e6;
  double estimate = 0;
  for (int window = 0; window < windows; window++) {
    scale.add_gap({kGap, kGap * in_gaps});
    estimate +=
        kWindow * own * scale.close_window({kWindow, kWindow * (own + traps)}, kWindow * traps).amount;
  }
  return estimate / (windows * (kWindow * own + kGap * in_gaps));
}

TEST(WindowScale, AllowsForAProcessThatRunsFlatOutBeingSlowerInsideAWindow) {
  WindowScale scale;
  EXPECT_NEAR(estimate_over_truth(scale, 0.5, 0.5, 1, 100), 1, 1e-9);
  EXPECT_FALSE(scale.gives_lower_bounds(45e6));
}

TEST(WindowScale, DoesNotInflateAProcessThatKeepsUpWithItsWork) {
  WindowScale scale;
  EXPECT_NEAR(estimate_over_truth(scale, 0.2, 0.2, 0.2, 100), 1, 1e-9);
}

TEST(WindowScale, GivesOnlyWhatWasSeenWhenTrapsHideThePace) {
  WindowScale scale;
  EXPECT_NEAR(estimate_over_truth(scale, 0.02, 0.3, 0.02, 100), 0.1, 1e-9);
  EXPECT_TRUE(scale.gives_lower_bounds(0));
}

TEST(WindowScale, GivesALowerBoundForABurstOfFewWindowsOrNone) {
  WindowScale scale;
  EXPECT_FALSE(scale.gives_lower_bounds(0));
  EXPECT_TRUE(scale.gives_lower_bounds(1e6));
  EXPECT_LT(estimate_over_truth(scale, 0.5, 0.5, 1, 5), 0.1);
  EXPECT_TRUE(scale.gives_lower_bounds(0));
}

TEST(CostMeter, ShowsContextSwitchesWithoutChargingThemToTheBudget) {
  const auto share_at = [](uint64_t switches_a_second) {
    CostMeter meter(0);
    ap_usage usage{};
    for (uint64_t second = 1; second <= 10; second++) {
      usage.switches += switches_a_second;
      meter.add_switches(usage, 400);
      EXPECT_EQ(meter.add(usage, 400, second * kSecond), CostMeter::Costs{});
    }
    return meter.recent_fixed_share(10 * kSecond);
  };
  EXPECT_GT(share_at(10'000), 0.001);
  EXPECT_NEAR(share_at(30'000), 3 * share_at(10'000), 1e-9);
}

TEST(CostMeter, LearnsATrapsTimeFromWhereTheTimerFindsTheProcess) {
  // Each second it traps 200,000 times for 3 µs each, and spends 2% in the gate. A loop says 0.4 µs.
  CostMeter meter(0);
  ap_usage usage{};
  uint64_t now = 0;
  for (int tenth = 0; tenth < 100; tenth++) {
    now += 100 * kMillisecond;
    usage.traps[ap_usage_slot(1)] += 19'000;
    usage.traps[ap_usage_slot(2)] += 1'000;
    usage.traps[AP_GATE_SLOT] += 50'000;
    usage.ticks += 100;
    usage.trap_ticks += 60;
    usage.gate_ticks += 2;
    meter.add(usage, 400, now);
    meter.add_cpu_time(now);
  }
  EXPECT_NEAR(meter.recent_trap_share(now), 0.6 * 1.15, 0.04);
  EXPECT_NEAR(meter.recent_fixed_share(now), 0.02, 0.002);
  EXPECT_TRUE(meter.is_costly(ap_usage_slot(1)));
  EXPECT_FALSE(meter.is_costly(ap_usage_slot(2)));
  EXPECT_FALSE(meter.is_costly(AP_GATE_SLOT));
}

}  // namespace
}  // namespace allocprof::observe
