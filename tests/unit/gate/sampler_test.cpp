#include "gate/sampler.h"

#include <gtest/gtest.h>

#include <cmath>
#include <memory>
#include <random>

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

// A program that calls the sampler as the stubs and the slow path do, on a kernel that ticks 100 times a
// second.
class Program {
 public:
  struct Site {
    uint64_t size = 80;
    uint32_t stratum = 0;
    bool keeps = false;
    uint64_t calls = 0, samples = 0;
    double estimate = 0, variance = 0;

    double truth() const { return static_cast<double>(calls * size); }
  };

  explicit Program(uint64_t seed = 7) : seed_(seed * 0x2545f4914f6cdd1d | 1) {}

  void call(Site& site, uint64_t nanos_later) {
    now_ += nanos_later;
    site.calls++;
    uint64_t covered = 0;
    if (!__builtin_mul_overflow(site.size, weights_->get(site.stratum), &covered) && covered != 0 &&
        covered <= countdown_.piece) {
      countdown_.piece -= covered;
      return;
    }
    conditions.now = now_ - now_ % 10'000'000;
    const Decision decision =
        sampler_->decide(countdown_, *weights_, conditions, {site.size, site.stratum, false, seed_});
    if (!decision.sampled) return;
    const auto size = static_cast<double>(site.size);
    const double chance = decision.interval == 0 ? 1 : -std::expm1(-std::max(size, 1.0) / decision.interval);
    site.samples++;
    site.estimate += size / chance;
    site.variance += size * size * (1 - chance) / (chance * chance);
    if (decision.is_extra) sampler_->on_tracked(decision.stratum);
    if (decision.is_extra && !site.keeps) sampler_->on_freed(decision.stratum);
  }

  uint64_t samples_in(uint64_t calls, uint64_t gap) {
    const uint64_t before = only.samples;
    for (uint64_t made = 0; made < calls; ++made) call(only, gap);
    return only.samples - before;
  }

  Sampler::Conditions conditions{.interval = kAdaptive};
  Site only;

 private:
  uint64_t seed_;
  uint64_t now_ = 1'000'000'000;
  Countdown countdown_{};
  std::unique_ptr<Weights> weights_ = std::make_unique<Weights>();
  std::unique_ptr<Sampler> sampler_ = std::make_unique<Sampler>();
};

TEST(GateSampler, TakesEachSizeWithItsOwnProbability) {
  constexpr int kRounds = 100000;
  for (const uint64_t interval : {uint64_t{2}, uint64_t{4096}, uint64_t{500'000}}) {
    Program program;
    program.conditions.interval = interval;
    Program::Site sites[] = {{0}, {1}, {24}, {3000}, {70000}, {900000}, {uint64_t{1} << 40}};
    for (int round = 0; round < kRounds; ++round) {
      for (Program::Site& site : sites) program.call(site, 10);
    }
    for (const Program::Site& site : sites) {
      const double p =
          -std::expm1(-std::max(static_cast<double>(site.size), 1.0) / static_cast<double>(interval));
      EXPECT_NEAR(static_cast<double>(site.samples), p * kRounds, 4 * std::sqrt(kRounds * p * (1 - p)) + 1)
          << site.size << " at " << interval;
    }
  }
}

TEST(GateSampler, TakesEveryCallOfASmallOrQuietProgram) {
  EXPECT_EQ(Program().samples_in(Pace::kBurstSamples, 50), Pace::kBurstSamples);
  EXPECT_EQ(Program().samples_in(100000, Pace::kPeriodNanos), 100000U);
}

TEST(GateSampler, HoldsABusyProgramToItsRateAndRecovers) {
  Program program;
  program.samples_in(10'000'000, 400);
  const double periods = 1e7 * 400 / Pace::kPeriodNanos;
  EXPECT_NEAR(static_cast<double>(program.samples_in(10'000'000, 400)), periods, periods / 4);
  program.samples_in(5000, 10 * Pace::kPeriodNanos);
  EXPECT_EQ(program.samples_in(1000, 10 * Pace::kPeriodNanos), 1000U);
}

TEST(GateSampler, SlowsDownWhenItIsToldToAndThenTakesNoLongBurst) {
  Program program;
  program.conditions.slowdown = 8;
  EXPECT_LT(program.samples_in(100'000, 50), Pace::kBurstSamples / 4);
  program.samples_in(1'000'000, 4000);
  const double periods = 3e6 * 8000 / Pace::kPeriodNanos / 8;
  EXPECT_NEAR(static_cast<double>(program.samples_in(3'000'000, 8000)), periods, periods / 4);
}

TEST(GateSampler, KnowsTheTotalOfAShortBusyProgramToAFifth) {
  for (const uint64_t calls : {50'000, 500'000, 5'000'000}) {
    Program program;
    EXPECT_LT(program.samples_in(calls, 50), Pace::kBurstSamples * 5 / 4);
    EXPECT_LT(1.96 * std::sqrt(program.only.variance), 0.2 * program.only.truth());
  }
}

TEST(GateSampler, ThinsOutAsTheTableFillsUnlessEveryCallIsWanted) {
  const auto sampler = std::make_unique<Sampler>();
  for (const uint64_t interval : {kAdaptive, uint64_t{800}}) {
    EXPECT_EQ(sampler->shared_interval({interval, 0, 60000}), interval == kAdaptive ? 0 : interval);
    EXPECT_EQ(sampler->shared_interval({interval, 0, 114688}), 1U << 30);
  }
  EXPECT_EQ(sampler->shared_interval({0, 0, 114688}), 0U);
}

// For a minute, 100 blocks a second leak beside 500 MB/s of churn that is spread over `busy_strata`.
Program::Site leak_beside_churn(uint64_t seed, uint64_t slowdown, uint32_t busy_strata,
                                uint64_t& all_samples) {
  constexpr uint64_t kCallsInTick = 50;
  Program program(seed);
  program.conditions.slowdown = slowdown;
  Program::Site leak{48, 0, true}, churn{5'000'000 / kCallsInTick};
  for (int tick = 0; tick < 6000; ++tick) {
    for (uint64_t call = 0; call < kCallsInTick; ++call) {
      churn.stratum = 1 + churn.calls % busy_strata;
      program.call(churn, 0);
    }
    program.call(leak, 10'000'000);
  }
  all_samples = leak.samples + churn.samples;
  return leak;
}

TEST(GateSampler, MeasuresASmallLeakBesideHeavyChurnWithoutBias) {
  constexpr int kSeeds = 10;
  for (const auto& [slowdown, busy_strata] : {std::pair{0, 1}, {8, 1}, {1, 50}}) {
    double error = 0, variance = 0;
    for (int seed = 0; seed < kSeeds; ++seed) {
      uint64_t samples = 0;
      const Program::Site leak = leak_beside_churn(seed, slowdown, busy_strata, samples);
      EXPECT_NEAR(leak.estimate, 288'000, 288'000 / 4.0) << slowdown << " " << busy_strata;
      error += leak.estimate - 288'000;
      variance += leak.variance;
    }
    EXPECT_LT(std::abs(error), 3 * std::sqrt(variance));
  }
}

TEST(GateSampler, KeepsToItsRateHoweverManyStrataAreBusy) {
  uint64_t samples = 0;
  leak_beside_churn(1, 1, AP_STRATA - 1, samples);
  EXPECT_LT(samples, 60 * 700);
}

}  // namespace
}  // namespace allocprof::gate
