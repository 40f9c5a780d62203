#include "daemon/runtimes/ocaml/watch_plan.h"

#include <gtest/gtest.h>

#include <cmath>
#include <deque>

namespace allocprof::runtimes::ocaml {
namespace {

constexpr uint64_t kHeapStart = 1 << 30, kHeapBytes = 2 << 20, kHeapEnd = kHeapStart + kHeapBytes;
constexpr uint64_t kStepNanos = 8'000;

// A program alternates between two sites, in a period that divides the heap. A late daemon follows it.
struct Race {
  static constexpr uint64_t kSiteBytes = 128 << 10;
  std::array<uint64_t, 2> bytes_per_step;
  uint64_t waking_nanos = 0;
  double share = 0.15;

  struct Estimate {
    double bytes = 0, variance = 0;
    int hits = 0;
  };
  std::array<Estimate, 2> sites;
  uint64_t now = 0;

  void run(uint64_t cycles) {
    WatchPlan plan(share, 1);
    std::deque<ap_watch_report> ring;
    std::deque<std::tuple<uint64_t, size_t, uint64_t>> moves;
    std::array<uint64_t, AP_WATCHPOINTS> words{};
    ap_watch_report state{.heap_start = kHeapStart, .heap_end = kHeapEnd, .position = kHeapEnd};
    ring.push_back(state);
    for (uint64_t began = 0, busy_until = 0; state.cycle < cycles; state.header.time = now += kStepNanos) {
      for (; !ring.empty() && now >= std::max<uint64_t>(busy_until, ring[0].header.time + waking_nanos);
           ring.pop_front()) {
        busy_until = now;
        count(ring[0].position, plan.follow(ring[0], now, [&](size_t watchpoint, uint64_t word) {
          moves.emplace_back(busy_until += kStepNanos, watchpoint, word);
          return busy_until;
        }));
      }
      for (; !moves.empty() && std::get<0>(moves[0]) <= now; moves.pop_front())
        words[std::get<1>(moves[0])] = std::get<2>(moves[0]);
      const uint64_t before = state.position;
      state.position -= bytes_per_step[site_at(before - 1)];
      for (const uint64_t word : words) {
        if (word < state.position || word >= before) continue;
        ring.push_back(state);
        ring.back().position = word;
        ring.back().is_hit = 1;
      }
      if (state.position > kHeapStart) continue;
      state.cycle++;
      state.cycle_nanos = now - std::exchange(began, now);
      state.position = kHeapEnd;
      ring.push_back(state);
      ring.back().cycle_bytes = kHeapBytes;
    }
  }

  static size_t site_at(uint64_t word) { return word / kSiteBytes % 2; }
  void count(uint64_t word, uint64_t weight) {
    Estimate& site = sites[site_at(word)];
    site.bytes += static_cast<double>(weight);
    site.variance += static_cast<double>(weight * weight);
    site.hits += weight != 0 ? 1 : 0;
  }
};

TEST(WatchPlan, IsUnbiasedHoweverFastTheProgramAndLateTheDaemon) {
  constexpr uint64_t kCycles = 1500;
  for (const uint64_t waking_nanos : {30'000, 300'000, 3'000'000}) {
    for (const auto speeds : {std::array<uint64_t, 2>{4096, 4096}, {2048, 65536}, {65536, 65536}}) {
      Race race{speeds, waking_nanos};
      race.run(kCycles);
      for (const Race::Estimate& site : race.sites) {
        EXPECT_NEAR(site.bytes, kCycles * kHeapBytes / 2.0, 4 * std::sqrt(site.variance))
            << waking_nanos << " " << speeds[0] << " " << speeds[1];
        EXPECT_LT(std::sqrt(site.variance) / site.bytes, 0.04);
      }
    }
  }
}

TEST(WatchPlan, SamplesASlowerProgramMoreCloselyWithinItsShare) {
  constexpr uint64_t kCycles = 100;
  for (const double share : {0.025, 0.15}) {
    Race race{{512, 512}, 30'000, share};
    race.run(kCycles);
    const double hits = race.sites[0].hits + race.sites[1].hits;
    // A hit is taken to cost 20 microseconds, and a move here takes 8.
    EXPECT_NEAR(hits * 28'000 / static_cast<double>(race.now), share, share / 4);
    EXPECT_GT(hits, 20 * kCycles);
  }
}

TEST(WatchPlan, CountsAWordOnceAndLeavesOneThatALoopUpdates) {
  WatchPlan plan(0.15, 1);
  std::array<uint64_t, AP_WATCHPOINTS> words{};
  const auto move = [&](size_t watchpoint, uint64_t word) {
    words[watchpoint] = word;
    return uint64_t{0};
  };
  ap_watch_report report{
      .heap_start = kHeapStart, .heap_end = kHeapEnd, .cycle_nanos = 1000, .position = kHeapEnd};
  plan.follow(report, 0, move);
  report.header.time = report.is_hit = 1;
  report.position = words[2];
  EXPECT_EQ(plan.follow(report, 0, move), kHeapBytes / 4);
  for (int write = 0; write < 20; write++) EXPECT_EQ(plan.follow(report, 0, move), 0);
  EXPECT_NE(words[2], report.position);
}

}  // namespace
}  // namespace allocprof::runtimes::ocaml
