// What views say of a ledger that was filled from samples.
#include <gmock/gmock.h>

#include <cmath>
#include <deque>
#include <random>

#include "profile/views/diff.h"
#include "profile/views/moment.h"
#include "profile/views/viewer.h"
#include "tests/unit/daemon/snapshot/simulation.h"

namespace allocprof::test {
namespace {

class Estimates : public testing::Test {
 protected:
  // Site N is in stratum N unless `stratum` says otherwise.
  static uint64_t sample(Simulation& world, const Image& image, uint32_t site, uint64_t size,
                         uint64_t interval, uint16_t stratum = 0) {
    const double chance =
        interval == 0 ? 1 : -std::expm1(-static_cast<double>(size) / static_cast<double>(interval));
    return world.allocate(image, site, size, chance,
                          {interval, stratum != 0 ? stratum : static_cast<uint16_t>(site), interval});
  }

  static wire::View view_of(const profile::Profile& profile, wire::Grouping by = wire::BY_SITE) {
    wire::ViewRequest request;
    request.add_queries()->set_by(by);
    return profile::Viewer().view(profile, request).value().views(0);
  }

  static wire::Row row_of(const wire::View& view, const std::string& function) {
    for (const wire::Row& row : view.rows()) {
      if (row.site().function() == function) return row;
    }
    throw std::runtime_error("no row for " + function);
  }

  static wire::Figure peak_of(const profile::Profile& profile) {
    return view_of(profile::at_peak(profile, {}).value()).total().live();
  }

  Simulation world_;
  Image& image_ = world_.start(Image::Origin::kAttach);
};

TEST_F(Estimates, ASiteWhoseSamplesWereWholeHasTheBarOfItsStratum) {
  for (int block = 0; block < 3; block++) sample(world_, image_, 1, 48, 0, 3);
  sample(world_, image_, 2, 48, 0);
  const profile::Profile quiet = world_.saved();
  EXPECT_TRUE(view_of(quiet).summary().exact());
  EXPECT_FALSE(view_of(quiet).total().live().estimated());

  for (int block = 0; block < 100; block++) world_.free(image_, sample(world_, image_, 3, 48, 1'000'000));
  for (const profile::Profile& profile : {world_.profile(), world_.saved()}) {
    const wire::View view = view_of(profile);
    // Three intervals' worth of bytes go without a sample once in twenty times.
    for (const wire::Figure& live :
         {row_of(view, "site1").live(), row_of(view, "site3").live(), view.total().live()})
      EXPECT_NEAR(live.error_bytes(), 3'500'000, 500'000);
    EXPECT_EQ(row_of(view, "site1").live().bytes(), 144);
    EXPECT_TRUE(row_of(view, "site2").live().estimated());
    EXPECT_LT(row_of(view, "site2").live().error_bytes(), 48);
  }
}

TEST_F(Estimates, AProcessThatWasSampledAndHasNoSampleIsAnEstimate) {
  image_.note_sampling(4096);
  const wire::Figure allocated = view_of(world_.profile(), wire::BY_PROCESS).rows(0).allocated();
  EXPECT_TRUE(allocated.estimated());
  EXPECT_GE(allocated.error_bytes(), 3 * 4096);
}

TEST_F(Estimates, AChildHoldsAnEstimateOfWhatASampledParentAllocated) {
  sample(world_, image_, 1, 48, 0);
  world_.free(image_, sample(world_, image_, 1, 48, 100'000));
  const Image& child = world_.start(Image::Origin::kFork, &image_);
  wire::ViewRequest request;
  request.add_queries()->mutable_selection()->add_pids(child.pid);
  const wire::View view = profile::Viewer().view(world_.saved(), request).value().views(0);
  EXPECT_FALSE(view.summary().exact());
  EXPECT_GE(row_of(view, "site1").live().error_bytes(), 300'000);
}

TEST_F(Estimates, ABarReachesWhatLostEventsMayHaveHeld) {
  for (int block = 0; block < 10; block++) world_.allocate(image_, 1, 100);
  image_.lost_events = 90;
  const wire::Figure live = row_of(view_of(world_.saved()), "site1").live();
  EXPECT_TRUE(live.estimated());
  EXPECT_EQ(live.bytes() + live.error_bytes(), 10'000);
}

TEST_F(Estimates, ARowThatASampledSideLacksMayNotHaveGone) {
  world_.allocate(image_, 1, 144);
  Simulation later;
  later.start(Image::Origin::kAttach).note_sampling(1 << 20);
  const auto change = profile::diff(view_of(world_.profile()), view_of(later.profile()), wire::LIVE, 0);
  EXPECT_TRUE(change->rows(0).live().estimated());
  EXPECT_GT(change->rows(0).live().error_bytes(), 144);
}

TEST_F(Estimates, OneHeavySampleInFlightIsNotThePeak) {
  for (int block = 0; block < 6000; block++) {
    sample(world_, image_, 1, 48, 0);
    if (block % 10 == 5) world_.free(image_, sample(world_, image_, 2, 4096, 22 << 20));
  }
  world_.end(image_);
  const wire::Figure peak = peak_of(world_.saved());
  EXPECT_EQ(peak.bytes(), 288'000);
  EXPECT_TRUE(peak.estimated());
}

TEST_F(Estimates, APeakIsNoLessThanWhatWasHeldAtTheEnd) {
  sample(world_, image_, 1, 48, 1 << 20);
  const double live = view_of(world_.profile()).total().live().bytes();
  EXPECT_EQ(peak_of(world_.profile()).bytes(), live);
  world_.end(image_);
  EXPECT_EQ(peak_of(world_.profile()).bytes(), live);
}

// The heap is a queue that is `length` intervals long, and is filled `turnovers` times before it is emptied.
TEST_F(Estimates, APeakIsNearTheTruthAndItsBarHoldsHoweverOftenTheHeapTurnsOver) {
  constexpr int kSeeds = 50;
  constexpr uint64_t kInterval = 1 << 20;
  for (const auto& [length, turnovers] :
       {std::pair{100.0, 1}, {100.0, 3}, {50.0, 30}, {6.0, 1}, {6.0, 200}}) {
    int covered = 0;
    double sum = 0;
    for (int seed = 0; seed < kSeeds; seed++) {
      Simulation world;
      const Image& image = world.start(Image::Origin::kAttach);
      std::mt19937 random(seed);
      std::exponential_distribution<double> gap;
      std::deque<std::pair<double, uint64_t>> live;
      for (double at = gap(random); at < length * turnovers;) {
        for (; !live.empty() && live.front().first < at - length; live.pop_front())
          world.free(image, live.front().second);
        live.emplace_back(at, sample(world, image, 1, 64, kInterval));
        at += gap(random);
      }
      for (const auto& block : live) world.free(image, block.second);
      const wire::Figure peak = peak_of(world.profile());
      covered += std::abs(peak.bytes() - length * kInterval) <= peak.error_bytes() ? 1 : 0;
      sum += peak.bytes() / kInterval;
    }
    SCOPED_TRACE(testing::Message() << length << " intervals, " << turnovers << " times");
    EXPECT_GE(covered, kSeeds * 0.92);
    // The highest estimate of a heap that turns over is three deviations too high.
    EXPECT_NEAR(sum / kSeeds, length, std::sqrt(length));
  }
}

TEST_F(Estimates, APeakKeepsTheTypesOfOneStackApart) {
  world_.types = {{}, {"Object"}, {"Range"}, {"(internal)"}};
  for (const uint32_t type : {1, 2, 3}) {
    world_.ledger.allocate(
        image_.id, {.site = {.stack = 1, .type = type}, .address = uint64_t{type} * 64, .size = 100U / type});
    if (type == 2) world_.free(image_, 64);
  }
  for (const profile::Profile& profile : {world_.profile(), world_.saved()}) {
    std::map<std::string, double> live;
    const wire::View view = view_of(profile::at_peak(profile, {}).value(), wire::BY_TYPE);
    for (const wire::Row& row : view.rows()) live[row.type()] = row.live().bytes();
    EXPECT_EQ(live, (decltype(live){{"Object", 100}, {"Range", 50}, {"(internal)", 0}}));
  }
}

TEST_F(Estimates, AMoveKeepsThePeaksInStepWithTheBlocks) {
  const uint64_t first = world_.allocate(image_, 1, 100), second = world_.allocate(image_, 2, 1000);
  world_.ledger.move(image_.id, 0, first, second);
  EXPECT_EQ(world_.ledger.peaks().live_bytes(), 100);

  const Image& child = world_.start(Image::Origin::kFork, &image_);
  world_.ledger.move(child.id, 0, second, first);
  world_.free(child, first);
  EXPECT_EQ(world_.ledger.peaks().live_bytes(), 100) << "the parent still holds it";
}

}  // namespace
}  // namespace allocprof::test
