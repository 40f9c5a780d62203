// The verdicts' error rates, over many simulated watches with fixed seeds.
#include <gmock/gmock.h>

#include <deque>
#include <random>

#include "profile/views/viewer.h"
#include "tests/unit/daemon/snapshot/simulation.h"

namespace allocprof::test {
namespace {

// One process, whose blocks are recorded with a given chance.
class SampledWatch {
 public:
  static constexpr int kTicksPerSecond = 20;

  explicit SampledWatch(unsigned seed) : random(seed) {}

  // Returns 0 for a block that sampling passed over.
  uint64_t allocate(uint32_t site, uint64_t size, double chance) {
    return std::bernoulli_distribution(chance)(random) ? world.allocate(process, site, size, chance) : 0;
  }
  void free(uint64_t address) {
    if (address != 0) world.free(process, address);
  }
  void run(int seconds, const std::function<void()>& tick) {
    for (int count = 0; count < seconds * kTicksPerSecond; ++count) {
      tick();
      world.pass(1'000'000'000 / kTicksPerSecond);
    }
  }
  // `edit` supplies what a real daemon reads from /proc.
  wire::View look(const std::function<void(wire::Image&, wire::HeapStats::ImageStats&)>& edit = {}) {
    profile::Profile profile = world.profile({.all = true}, false);
    auto stats = std::make_shared<wire::HeapStats>(*profile.stats);
    if (edit && stats->image_stats_size() > 0) edit(profile.images[0], *stats->mutable_image_stats(0));
    profile.stats = stats;
    wire::ViewRequest request;
    request.add_queries()->set_question(wire::Query::LEAKS);
    return profile::Viewer().view(profile, request).value().views(0);
  }

  Simulation world;
  Image& process = world.start(Image::Origin::kAttach);
  std::mt19937 random;
};

int leaks_in(const wire::View& view) {
  return static_cast<int>(std::ranges::count(view.rows(), wire::Finding::LEAK,
                                             [](const wire::Row& row) { return row.finding().verdict(); }));
}

auto late_with_growth(int64_t bytes) {
  return [bytes](wire::Image&, wire::HeapStats::ImageStats& watch) {
    watch.set_late(true);
    watch.set_sees_unmatched_frees(false);
    watch.set_rss_growth_bytes(bytes);
  };
}

TEST(Suspects, TheRarelySampledPartsOfACacheThatTurnsOverAreNoLeak) {
  int alarms = 0;
  for (unsigned seed = 0; seed < 10; ++seed) {
    SampledWatch watch(seed);
    std::vector<std::array<uint64_t, Simulation::kSites>> cache(8000);
    for (int look = 0; look < 5; ++look) {
      watch.run(4, [&] {
        for (int entry = 0; entry < 5; ++entry) {
          auto& parts = cache[watch.random() % cache.size()];
          for (uint32_t part = 0; part < parts.size(); ++part) {
            watch.free(parts[part]);
            parts[part] = part == 0 ? watch.allocate(1, 4000, 0.5) : watch.allocate(part + 1, 50, 0.01);
          }
        }
      });
      alarms += leaks_in(watch.look(late_with_growth(1 << 20)));
    }
  }
  EXPECT_EQ(alarms, 0);
}

TEST(Suspects, ResidentMemoryMustFollowAllTheGrowingSitesTogether) {
  SampledWatch watch(1);
  watch.run(20, [&] {
    watch.allocate(1, 10'000, 0.5);
    watch.allocate(2, 100, 0.5);
  });
  // Site 1 has added 4 MB, and site 2 has added 40 kB.
  EXPECT_EQ(leaks_in(watch.look(late_with_growth(300'000))), 0);
  EXPECT_EQ(leaks_in(watch.look(late_with_growth(4'000'000))), 2);
}

TEST(Suspects, ACacheThatWasFilledAtOnceAndTurnsOverSlowlyIsNoLeak) {
  SampledWatch watch(1);
  std::deque<uint64_t> cache(30'000);
  for (uint64_t& entry : cache) entry = watch.allocate(1, 100, 1);
  watch.run(20, [&] {
    watch.free(cache.front());
    cache.pop_front();
    cache.push_back(watch.allocate(1, 100, 1));
  });
  EXPECT_EQ(watch.look().rows(0).finding().verdict(), wire::Finding::TURNOVER);
}

TEST(Suspects, ALeakOfTheSmallestSizeThatIsStatedIsFound) {
  constexpr int kSeconds = 30, kRuns = 40;
  constexpr double kInterval = 1 << 20, kBlock = 1024;
  const auto watch_leak = [&](unsigned seed, double bytes_per_second) {
    SampledWatch watch(seed);
    watch.process.sample_bytes = static_cast<uint64_t>(kInterval);
    watch.run(kSeconds, [&] {
      watch.free(watch.world.allocate(watch.process, 2, 1024, kBlock / kInterval));
      const double mean = bytes_per_second / SampledWatch::kTicksPerSecond / kInterval;
      for (int left = mean > 0 ? std::poisson_distribution(mean)(watch.random) : 0; left > 0; --left)
        watch.world.allocate(watch.process, 1, 1024, kBlock / kInterval);
    });
    return watch.look();
  };
  const double smallest = watch_leak(0, 0).total().finding().smallest_leak_rate();
  int found = 0, found_at_a_tenth = 0;
  for (unsigned seed = 0; seed < kRuns; ++seed) {
    found += leaks_in(watch_leak(seed, smallest));
    found_at_a_tenth += leaks_in(watch_leak(seed, smallest / 10));
  }
  EXPECT_GE(found, kRuns * 9 / 10);
  EXPECT_LE(found_at_a_tenth, kRuns / 10);
}

TEST(Suspects, ALeakOfTheFewestBlocksThatAreStatedIsFound) {
  const auto watch_leak = [](uint32_t blocks) {
    SampledWatch watch(1);
    uint32_t tick = 0;
    watch.run(30, [&] {
      watch.free(watch.allocate(2, 64, 1));
      if (tick++ * blocks % (30 * SampledWatch::kTicksPerSecond) < blocks) watch.allocate(1, 64, 1);
    });
    return watch.look();
  };
  const uint32_t fewest = watch_leak(0).total().finding().smallest_leak_blocks();
  EXPECT_EQ(leaks_in(watch_leak(fewest)), 1);
  EXPECT_EQ(leaks_in(watch_leak(4)), 0);
}

TEST(Suspects, ObjectsThatAFreeListCouldHoldAreALeakOnlyOnceTheyOutnumberIt) {
  SampledWatch watch(1);
  watch.world.types = {{}, {.name = "tuple", .is_approximate = true}};
  watch.world.type = 1;
  const auto keep_tuples = [&] {
    for (int count = 0; count < 4; ++count) watch.allocate(1, 56, 1);
  };
  watch.run(20, keep_tuples);
  EXPECT_THAT(watch.look().rows(0).finding().reason(), testing::HasSubstr("free lists"));
  watch.run(10, keep_tuples);
  EXPECT_EQ(leaks_in(watch.look()), 1);
}

TEST(Suspects, ASiteThatGrowsFarLessThanAnUncoveredHeapMayBeItsBookkeeping) {
  SampledWatch watch(1);
  watch.run(20, [&] { watch.allocate(1, 10'000, 1); });
  const auto beside = [&](uint64_t unseen_bytes) {
    return watch.look([&](wire::Image& image, wire::HeapStats::ImageStats&) {
      image.mutable_unseen_growth()->set_bytes(unseen_bytes);
      image.mutable_unseen_growth()->set_place(wire::UnseenGrowth::RUNTIME_HEAP);
      image.mutable_unseen_growth()->set_where("V8's heap");
    });
  };
  EXPECT_EQ(leaks_in(beside(20 << 20)), 1);
  const wire::View view = beside(840 << 20);
  EXPECT_EQ(leaks_in(view), 0);
  EXPECT_THAT(view.total().finding().reason(), testing::ContainsRegex("grew by 840 MiB.*in V8's heap"));
}

}  // namespace
}  // namespace allocprof::test
