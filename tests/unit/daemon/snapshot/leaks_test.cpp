#include <gmock/gmock.h>

#include <random>

#include "profile/views/viewer.h"
#include "tests/unit/daemon/snapshot/simulation.h"

namespace allocprof::test {
namespace {

using testing::ElementsAre;
using wire::Finding;

constexpr uint64_t kTick = 10'000'000;

// Each shape is watched for several lengths of time, since windows differ with that.
class Leaks : public testing::TestWithParam<int> {
 protected:
  // `step` gets the tick's number.
  void watch(const std::function<void(int)>& step, int ticks = GetParam()) {
    for (int tick = 0; tick < ticks; ++tick) {
      step(tick);
      world_.pass(kTick);
    }
  }
  uint64_t allocate(uint32_t site, uint64_t size = 100) { return world_.allocate(process_, site, size); }
  void replace(uint64_t& slot, uint32_t site, uint64_t size) {
    if (slot != 0) world_.free(process_, slot);
    slot = allocate(site, size);
  }
  wire::View ask(wire::Query::Question question = wire::Query::LEAKS) {
    wire::ViewRequest request;
    request.add_queries()->set_question(question);
    request.mutable_queries(0)->set_order(wire::GROWTH);
    return profile::Viewer().view(world_.saved(), request).value().views(0);
  }
  Finding::Verdict verdict(uint32_t site = 1) {
    const wire::View view = ask();
    for (const wire::Row& row : view.rows()) {
      if (row.site().function() == "site" + std::to_string(site)) return row.finding().verdict();
    }
    throw std::runtime_error("no such row");
  }
  void attach_late() { process_.before_attach_bytes = 1 << 20; }

  static constexpr uint64_t kBeforeAttach = 8;  // An address that the ledger never saw.
  Simulation world_;
  Image& process_ = world_.start(Image::Origin::kAttach);
  std::mt19937 random_{7};
};

INSTANTIATE_TEST_SUITE_P(Ticks, Leaks, testing::Values(600, 900, 1700, 4000));

TEST_P(Leaks, ASmallLeakGoesBeforeAFullCacheAfterALateAttach) {
  attach_late();
  std::vector<uint64_t> cache(1024, kBeforeAttach);
  watch([&](int tick) {
    replace(cache[random_() % cache.size()], 1, 8192);
    const uint64_t token = allocate(2, 96);
    if (tick % 2 != 0) world_.free(process_, token);
  });
  const wire::Row first = ask().rows(0);
  EXPECT_EQ(first.site().function(), "site2");
  EXPECT_EQ(first.finding().verdict(), Finding::LEAK) << first.finding().reason();
  EXPECT_NEAR(first.growth(), 96 * 50, 100);
  EXPECT_EQ(verdict(1), Finding::TURNOVER);
}

TEST_P(Leaks, AQueueThatOutlastsTheWatchIsToldByTheFreesOfOlderBlocks) {
  attach_late();
  watch([&](int tick) {
    world_.free(process_, kBeforeAttach);
    allocate(1, 4096);
    if (tick % 5 == 0) allocate(2);
  });
  EXPECT_EQ(verdict(1), Finding::TURNOVER);
  EXPECT_EQ(verdict(2), Finding::LEAK);
}

TEST_P(Leaks, UnderSamplingALateAttachNeedsRssToAgree) {
  attach_late();
  watch([&](int) { world_.allocate(process_, 1, 4096, 0.5); });
  process_.pid = 0;  // No such process, so no RSS.
  EXPECT_EQ(verdict(), Finding::UNDECIDED);
}

TEST_P(Leaks, AWarmUpThatEndedIsSteady) {
  watch([&](int tick) { std::ignore = tick < GetParam() / 2 && allocate(1); });
  EXPECT_EQ(verdict(), Finding::STEADY);
}

TEST_P(Leaks, AWarmUpThatIsSlowingIsUndecided) {
  std::set<uint64_t> keys;
  watch([&](int) { std::ignore = keys.insert(random_() % (GetParam() / 3)).second && allocate(1); });
  EXPECT_EQ(verdict(), Finding::UNDECIDED);
}

TEST_P(Leaks, ASawtoothIsTurnover) {
  std::vector<uint64_t> batch;
  watch([&](int tick) {
    if (tick % (GetParam() * 2 / 7) == 0) {
      for (const uint64_t address : std::exchange(batch, {})) world_.free(process_, address);
    }
    batch.push_back(allocate(1));
  });
  EXPECT_EQ(verdict(), Finding::TURNOVER);
}

TEST_P(Leaks, StepsAreALeakButOneStepIsNot) {
  watch([&](int tick) {
    if (tick % (GetParam() / 5) == 20) allocate(1, 1 << 20);
    if (tick == GetParam() * 4 / 5) allocate(2, 1 << 20);
  });
  EXPECT_EQ(verdict(1), Finding::LEAK);
  EXPECT_EQ(verdict(2), Finding::UNDECIDED);
}

TEST_P(Leaks, ALeakIsFoundAfterALargeStartAndInsideTurnover) {
  for (int block = 0; block < 5000; ++block) allocate(1);
  std::vector<uint64_t> ring(20);
  watch([&](int tick) {
    if (tick % 10 == 0) allocate(1);
    if (tick % 21 == 0) ring[tick % ring.size()] = 0;
    replace(ring[tick % ring.size()], 2, 512);
  });
  EXPECT_EQ(verdict(1), Finding::LEAK);
  EXPECT_EQ(verdict(2), Finding::LEAK);
}

TEST_P(Leaks, ABufferThatKeepsDoublingIsALeakUntilItRests) {
  uint64_t buffer = 0;
  watch([&](int tick) {
    if (std::has_single_bit<unsigned>(tick)) replace(buffer, 1, uint64_t{64} * tick);
  });
  const bool doubled_lately = std::bit_floor<unsigned>(GetParam()) > GetParam() * 2U / 3;
  EXPECT_EQ(verdict() == Finding::LEAK, doubled_lately);
}

TEST_P(Leaks, AShortWatchOrMissedFreesAreUndecided) {
  watch([&](int) { allocate(1); }, 300);
  EXPECT_EQ(verdict(), Finding::UNDECIDED);
  watch([&](int) { allocate(1); });
  EXPECT_EQ(verdict(), Finding::LEAK);
  process_.observation.coverage = 0.5;
  process_.observation.unknown_live_allocators = {"glibc"};
  EXPECT_EQ(verdict(), Finding::UNDECIDED);
}

TEST_P(Leaks, OnlyTheSiblingThatLeaksIsNamed) {
  Image& sound = world_.start(Image::Origin::kFork, &process_);
  Image& leaky = world_.start(Image::Origin::kFork, &process_);
  watch([&](int) {
    world_.free(sound, world_.allocate(sound, 1, 96));
    world_.allocate(leaky, 1, 96);
  });
  const Finding finding = ask().rows(0).finding();
  EXPECT_THAT(finding.pids(), ElementsAre(leaky.pid));
  EXPECT_EQ(finding.processes(), 2);
}

TEST_P(Leaks, ChurnSizesAndAgesAreCounted) {
  allocate(1, 64);
  allocate(1, 65);
  watch([&](int) { world_.free(process_, allocate(2, 30)); });
  const wire::View view = ask(wire::Query::CHURN);
  EXPECT_EQ(view.rows(0).shape().lifetimes(0), GetParam());
  EXPECT_EQ(view.rows(0).shape().short_lived_bytes(), 30 * GetParam());
  EXPECT_THAT(view.rows(1).shape().sizes(), ElementsAre(0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0));
  EXPECT_EQ(view.rows(1).shape().ages(GetParam() < 1000 ? 4 : 5), 2);
}

}  // namespace
}  // namespace allocprof::test
