// The kernel's sampler, compiled for the host.
#include "bpf/core/sampling.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace allocprof::capture {
namespace {

double chance_of(uint64_t size, uint64_t interval) {
  return static_cast<double>(ap_chance(size, interval)) / AP_CERTAIN;
}

TEST(Sampling, TheChanceIsThatOfAnExponentialCountdown) {
  for (const uint64_t interval : {1ULL, 7ULL, 4096ULL, 524288ULL, 1ULL << 30}) {
    for (uint64_t size = 1; size < uint64_t{1} << 50; size += size / 3 + 1) {
      const double expected = -std::expm1(-static_cast<double>(size) / static_cast<double>(interval));
      EXPECT_NEAR(chance_of(size, interval), expected, expected * 2e-4 + 0x1p-31)
          << size << " of " << interval;
    }
  }
}

TEST(Sampling, NoBlockIsImpossibleOrMoreThanCertain) {
  EXPECT_GT(ap_chance(0, 1 << 30), 0U);
  EXPECT_EQ(ap_chance(UINT64_MAX, 1 << 30), AP_CERTAIN);
  EXPECT_EQ(ap_chance(16, 0), AP_CERTAIN);
}

// A process under the adaptive interval, with two sites that alternate strictly.
struct Simulation {
  explicit Simulation(unsigned seed) : random(seed) {}

  void run(uint64_t calls, uint64_t nanos_per_call) {
    for (uint64_t call = 0; call < calls; call++) {
      const uint64_t size = kSizes[call % 2];
      const uint64_t interval = ap_paced_interval(&pace, size, now += nanos_per_call);
      if (random() >= ap_chance(size, interval)) continue;
      const double chance = chance_of(size, interval), bytes = static_cast<double>(size) / chance;
      pace.samples++;
      samples++;
      estimates[call % 2] += bytes;
      variances[call % 2] += bytes * bytes * (1 - chance);
    }
  }

  static constexpr std::array<uint64_t, 2> kSizes{24, 3000};
  std::mt19937 random;
  ap_pace pace{};
  uint64_t now = 1'000'000'000, samples = 0;
  std::array<double, 2> estimates{}, variances{};
};

TEST(Sampling, AQuietProcessAndAShortBurstAreExact) {
  Simulation quiet(1), burst(1);
  quiet.run(200'000, 1'000'000);
  burst.run(40'000, 1000);
  EXPECT_EQ(quiet.samples, 200'000U);
  EXPECT_EQ(burst.samples, 40'000U);
}

TEST(Sampling, ABusyProcessSettlesAtTheRateAndReturnsToExactWhenQuiet) {
  Simulation process(2);
  process.run(500'000, 2000);
  const uint64_t before = process.samples;
  process.run(1'000'000, 2000);
  EXPECT_NEAR(static_cast<double>(process.samples - before), 4000, 1000) << "two seconds at 2,000 a second";
  process.run(100, 10'000'000);
  EXPECT_EQ(process.pace.interval, 0U);
}

TEST(Sampling, TheAdaptiveIntervalIsUnbiasedAndItsErrorBarsCover) {
  constexpr int kSeeds = 200, kCalls = 30'000;
  std::array<double, 2> errors{}, variances{};
  int covered = 0;
  for (int seed = 0; seed < kSeeds; seed++) {
    Simulation process(seed);
    process.pace = {.period_start = process.now, .burst_used = AP_BURST_SAMPLES};
    process.run(kCalls, 100'000);
    for (size_t site = 0; site < 2; site++) {
      const double error =
          process.estimates[site] - static_cast<double>(Simulation::kSizes[site]) * kCalls / 2;
      errors[site] += error;
      variances[site] += process.variances[site];
      covered += std::abs(error) <= 1.96 * std::sqrt(process.variances[site]);
    }
  }
  for (size_t site = 0; site < 2; site++) EXPECT_LT(std::abs(errors[site]), 3.5 * std::sqrt(variances[site]));
  EXPECT_NEAR(covered / (2.0 * kSeeds), 0.95, 0.03);
}

}  // namespace
}  // namespace allocprof::capture
