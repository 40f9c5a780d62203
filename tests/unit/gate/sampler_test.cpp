#include "gate/sampler.h"

#include <gtest/gtest.h>

#include <cmath>
#include <memory>
#include <random>
#include <vector>

#include "gate/address_table.h"

namespace allocprof::gate {
namespace {

TEST(GateDraw, IsTheInverseOfTheExponentialDistribution) {
  std::mt19937_64 generator(1);
  for (int i = 0; i < 10000; ++i) {
    const uint64_t random = generator() >> (i % 40) | 1;
    const uint64_t mean = uint64_t{1} << (i % 31);
    const long double expected = -std::log(std::ldexp(static_cast<long double>(random), -64)) * mean;
    ASSERT_NEAR(static_cast<double>(exponential_draw(random, mean)) + 0.5, static_cast<double>(expected),
                0.55);
  }
}

// As a stub and the slow path do between them.
bool offer(Countdown& countdown, uint64_t size, uint64_t interval) {
  if (countdown.bytes >= std::max<uint64_t>(size, 1)) {
    countdown.bytes -= std::max<uint64_t>(size, 1);
    return false;
  }
  const bool taken = countdown.takes(size);
  if (taken) countdown.draw(interval);
  return taken;
}

TEST(GateCountdown, TakesEachSizeWithItsOwnProbability) {
  constexpr int kRounds = 200000;
  const uint64_t sizes[] = {0, 1, 24, 3000, 70000, 900000};
  for (const uint64_t interval : {uint64_t{2}, uint64_t{4096}, uint64_t{512} << 10}) {
    Countdown countdown{.random = 42};
    countdown.draw(interval);
    double taken[std::size(sizes)] = {};
    for (int round = 0; round < kRounds; ++round) {
      for (size_t i = 0; i < std::size(sizes); ++i) taken[i] += offer(countdown, sizes[i], interval) ? 1 : 0;
    }
    for (size_t i = 0; i < std::size(sizes); ++i) {
      const double p =
          -std::expm1(-std::max(static_cast<double>(sizes[i]), 1.0) / static_cast<double>(interval));
      EXPECT_NEAR(taken[i], p * kRounds, 4 * std::sqrt(kRounds * p * (1 - p)) + 1)
          << sizes[i] << " at " << interval;
    }
  }
}

// A program that allocates 80 bytes every `gap` nanoseconds, on a kernel that ticks 100 times a second.
class PacedProgram {
 public:
  uint64_t slowdown = 0;

  uint64_t samples_in(uint64_t calls, uint64_t gap) {
    uint64_t samples = 0;
    for (uint64_t call = 0; call < calls; ++call) {
      now_ += gap;
      if (countdown_.bytes >= 80) {
        countdown_.bytes -= 80;
        continue;
      }
      const bool taken = countdown_.takes(80);
      pace_.observe(now_ - now_ % 10'000'000, taken, slowdown);
      if (taken && countdown_.interval != 0)
        variance_ += std::pow(static_cast<double>(countdown_.interval), 2);
      if (taken || pace_.interval(0) != countdown_.interval) countdown_.draw(pace_.interval(0));
      samples += taken ? 1 : 0;
    }
    return samples;
  }

  double error_bar() const { return 1.96 * std::sqrt(variance_); }

 private:
  double variance_ = 0;
  uint64_t now_ = 1'000'000'000;
  Countdown countdown_{.random = 7};
  Pace pace_{};
};

TEST(GatePace, TakesEveryCallOfASmallOrQuietProgram) {
  EXPECT_EQ(PacedProgram().samples_in(Pace::kBurstSamples, 50), Pace::kBurstSamples);
  EXPECT_EQ(PacedProgram().samples_in(100000, Pace::kPeriodNanos), 100000U);
}

TEST(GatePace, HoldsABusyProgramToItsRateAndRecovers) {
  PacedProgram program;
  program.samples_in(10'000'000, 400);
  const double periods = 1e7 * 400 / Pace::kPeriodNanos;
  EXPECT_NEAR(static_cast<double>(program.samples_in(10'000'000, 400)), periods, periods / 5);
  program.samples_in(5000, 10 * Pace::kPeriodNanos);
  EXPECT_EQ(program.samples_in(1000, 10 * Pace::kPeriodNanos), 1000U);
}

TEST(GatePace, SlowsDownWhenItIsToldToAndThenTakesNoLongBurst) {
  PacedProgram program;
  program.slowdown = 8;
  EXPECT_LT(program.samples_in(100'000, 50), Pace::kBurstSamples / 4);
  program.samples_in(1'000'000, 4000);
  const double periods = 3e6 * 8000 / Pace::kPeriodNanos / 8;
  EXPECT_NEAR(static_cast<double>(program.samples_in(3'000'000, 8000)), periods, periods / 5);
}

TEST(GatePace, KnowsTheTotalOfAShortBusyProgramToAFifth) {
  for (const uint64_t calls : {50'000, 500'000, 5'000'000}) {
    PacedProgram program;
    EXPECT_LT(program.samples_in(calls, 50), Pace::kBurstSamples * 5 / 4);
    EXPECT_LT(program.error_bar(), 0.2 * 80 * static_cast<double>(calls));
  }
}

TEST(GatePace, ThinsOutAsTheTableFills) {
  EXPECT_EQ(Pace{}.interval(60000), 0U);
  EXPECT_EQ(Pace{}.interval(114688), 1U << 30);
}

struct OwnedTable {
  std::unique_ptr<AddressFilter> filter = std::make_unique<AddressFilter>();
  std::vector<AddressBucket> buckets = std::vector<AddressBucket>(AddressTable::kAdaptiveBuckets);
  AddressTable table{*filter, buckets.data(), buckets.size()};
};

TEST(GateTable, FindsExactlyWhatWasAdded) {
  OwnedTable owned;
  AddressTable& table = owned.table;
  // The second stride puts every address on one counter of the filter, which saturates.
  for (const auto& [stride, count] : {std::pair<uint64_t, uint64_t>{48, 110000}, {16 << 20, 1000}}) {
    for (uint64_t i = 1; i <= count; ++i)
      ASSERT_EQ(table.insert(i * stride), AddressTable::Insertion::kAdded);
    EXPECT_EQ(table.insert(stride), AddressTable::Insertion::kAlreadyThere);
    EXPECT_FALSE(table.remove(stride + 8));
    EXPECT_FALSE(table.remove(0));
    for (uint64_t i = 1; i <= count; ++i)
      ASSERT_TRUE(table.may_contain(i * stride) && table.remove(i * stride));
    EXPECT_FALSE(table.remove(stride));
    EXPECT_EQ(owned.filter->size, 0);
  }
  EXPECT_FALSE(table.may_contain(48));
  for (const AddressBucket& bucket : owned.buckets) ASSERT_EQ(bucket.overflows, 0U);
}

TEST(GateTable, SaysWhenItIsFull) {
  OwnedTable owned;
  AddressTable& table = owned.table;
  uint64_t address = 16;
  while (table.insert(address) == AddressTable::Insertion::kAdded) address += 16;
  EXPECT_GT(owned.filter->size, 114688);
  EXPECT_FALSE(table.remove(address));
}

}  // namespace
}  // namespace allocprof::gate
