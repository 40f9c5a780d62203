#include "gate/growth_tracker.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>

namespace allocprof::gate {
namespace {

class Growth : public testing::Test {
 protected:
  static constexpr uint64_t kSecond = 1'000'000'000;

  // Returns the interval that the candidate was given.
  uint64_t offer(uint32_t kind, bool is_kept) {
    const uint64_t interval = tracker_->next_interval(kind, now_);
    tracker_->add(address_ += 64, kind);
    EXPECT_TRUE(is_kept || tracker_->remove(address_));
    return interval;
  }

  std::unique_ptr<GrowthTracker> tracker_ = std::make_unique<GrowthTracker>();
  uint64_t address_ = uint64_t{0x7f} << 40;
  uint64_t now_ = 1000 * kSecond;
};

TEST_F(Growth, OnlyAKindThatIsKeptIsSampledFinely) {
  for (int round = 0; round < 100; ++round) {
    EXPECT_EQ(offer(1, false), GrowthTracker::kNotGrowing);
    const uint64_t interval = offer(2, true);
    EXPECT_TRUE(round < 10 || interval == GrowthTracker::kInterval) << interval;
  }
}

TEST_F(Growth, ChurnHoldsNothing) {
  for (int round = 0; round < 1000; ++round) offer(1, false);
  EXPECT_FALSE(tracker_->is_holding(now_));
}

TEST_F(Growth, ALittleIsHeldOnlyWhileItGrowsAndMuchForGood) {
  for (int round = 0; round < 20; ++round) offer(1, true);
  EXPECT_FALSE(tracker_->is_holding(now_)) << "it may be garbage";
  EXPECT_TRUE(tracker_->is_holding(now_ += kSecond));
  EXPECT_TRUE(tracker_->is_holding(now_ += 29 * kSecond));
  EXPECT_FALSE(tracker_->is_holding(now_ += 2 * kSecond));
  for (int round = 0; round < 10; ++round) offer(1, true);
  EXPECT_TRUE(tracker_->is_holding(now_));

  for (int round = 0; round < 100; ++round) offer(1, true);
  for (int hour = 0; hour < 3; ++hour) EXPECT_TRUE(tracker_->is_holding(now_ += 3600 * kSecond));
}

}  // namespace
}  // namespace allocprof::gate
