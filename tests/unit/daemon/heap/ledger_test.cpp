#include "daemon/heap/ledger.h"

#include <gtest/gtest.h>

#include <cmath>

#include "daemon/heap/totals.h"

namespace allocprof::heap {
namespace {

Allocation block_at(uint64_t address, uint64_t size, uint64_t time, double chance = 1) {
  return {.site = {.stack = 1}, .address = address, .size = size, .chance = chance, .time = time};
}

Row sum_of(const Snapshot& snapshot) {
  Row sum;
  for (const Row& row : add_up(snapshot).rows) {
    sum.allocated += row.allocated;
    sum.live += row.live;
    sum.unknown += row.unknown;
  }
  return sum;
}

class LedgerTest : public testing::Test {
 protected:
  LedgerTest() { ledger_.open(1); }
  Row sum() const { return sum_of(ledger_.snapshot()); }

  Ledger ledger_{1'000'000};
};

TEST_F(LedgerTest, ALateResizeSparesTheBlockThatAnotherThreadGotAtItsAddress) {
  ledger_.allocate(1, block_at(0x1000, 100, 10));
  ledger_.allocate(1, block_at(0x1000, 7, 30));
  ledger_.free(1, 0, 0x1000, 20);
  EXPECT_EQ(sum().live.bytes, 7);
  EXPECT_EQ(sum().allocated.bytes, 107);
}

TEST_F(LedgerTest, GrowthInPlaceIsChargedTheAddedBytesAndAShrinkNothing) {
  ledger_.allocate(1, block_at(0x1000, 8192, 1));
  for (const auto& [before, after] : {std::pair{8192, 20480}, {20480, 4096}}) {
    Allocation resized = block_at(0x1000, after, 2);
    resized.kept_bytes = before;
    ledger_.allocate(1, resized);
    EXPECT_EQ(sum().allocated.bytes, 20480);
    EXPECT_EQ(sum().allocated.objects, 2);
    EXPECT_EQ(sum().live.bytes, after);
  }
}

TEST_F(LedgerTest, BlocksThatOneDrawPickedVaryAsOneBlockOfTheirWholeSize) {
  for (uint32_t earlier = 0; earlier < 3; earlier++) {
    Allocation repeated = block_at(0x1000, 100, earlier, 0.25);
    repeated.repeats = earlier;
    ledger_.allocate(1, repeated);
  }
  EXPECT_EQ(sum().allocated.bytes, 1200);
  EXPECT_EQ(sum().allocated.variance, 300 * 300 * (1 - 0.25) / (0.25 * 0.25));
}

TEST_F(LedgerTest, AMovedBlockDiesAtItsNewAddress) {
  ledger_.allocate(1, block_at(0x1000, 100, 1));
  ledger_.move(1, 0, 0x1000, 0x2000);
  ledger_.free(1, 0, 0x1000);
  EXPECT_EQ(sum().live.bytes, 100);
  ledger_.free(1, 0, 0x2000);
  EXPECT_EQ(sum().live.bytes, 0);
  EXPECT_EQ(sum().allocated.bytes, 100);
}

TEST_F(LedgerTest, MovesDoNotChangeWhatAThinnedTableEstimates) {
  Ledger small(100);
  small.open(1);
  for (uint64_t i = 1; i <= 1000; i++) small.allocate(1, block_at(i * 64, 16, i));
  ASSERT_GT(small.thinning_bytes(), 0U);
  const double before = sum_of(small.snapshot()).live.bytes;
  for (uint64_t i = 1; i <= 1000; i++) small.move(1, 0, i * 64, (i + 1000) * 64);
  EXPECT_DOUBLE_EQ(sum_of(small.snapshot()).live.bytes, before);
}

TEST_F(LedgerTest, TwoAllocatorsMayUseOneAddress) {
  Allocation pooled = block_at(0x1000, 8, 2);
  pooled.site.allocator = 2;
  ledger_.allocate(1, block_at(0x1000, 4096, 1));
  ledger_.allocate(1, pooled);
  ledger_.free(1, 2, 0x1000);
  EXPECT_EQ(sum().live.bytes, 4096);
}

TEST_F(LedgerTest, ASampleWeighsTheInverseOfItsChance) {
  ledger_.allocate(1, block_at(0x1000, 100, 1, 0.25));
  EXPECT_EQ(sum().live.objects, 4);
  EXPECT_EQ(sum().live.bytes, 400);
  EXPECT_EQ(sum().live.variance, 100 * 100 * 0.75 / (0.25 * 0.25));
}

TEST_F(LedgerTest, ASnapshotIsNotChangedByLaterEvents) {
  for (uint64_t i = 1; i <= 1000; i++) ledger_.allocate(1, block_at(i * 64, 10, i));
  const Snapshot before = ledger_.snapshot();
  for (uint64_t i = 1; i <= 1000; i++) ledger_.free(1, 0, i * 64);
  ledger_.allocate(1, block_at(64, 5, 2000));
  EXPECT_EQ(sum_of(before).live.bytes, 10'000);
  EXPECT_EQ(sum_of(before).allocated.bytes, 10'000);
  EXPECT_EQ(sum().live.bytes, 5);
}

TEST_F(LedgerTest, AWindowIsScaledAndItsBlocksBecomeUnknown) {
  ledger_.allocate(1, block_at(0x1000, 100, 1));
  ledger_.lose_track(1, 0);
  ledger_.open_window(1, 0);
  ledger_.allocate(1, block_at(0x2000, 10, 2));
  ledger_.lose_track(1, 0, 20);
  EXPECT_EQ(sum().allocated.bytes, 100 + 20 * 10);
  EXPECT_GT(sum().allocated.variance, 0);
  EXPECT_EQ(sum().unknown.bytes, 110);
  EXPECT_EQ(sum().live.bytes, 0);
}

TEST_F(LedgerTest, FoldingKeepsWhatAnEndedChildAllocatedAndHeld) {
  ledger_.allocate(1, block_at(0x1000, 100, 1));
  ledger_.fork(1, 2, 2);
  ledger_.allocate(2, block_at(0x2000, 30, 3));
  ledger_.end(2);
  ledger_.fold(2, 1, false);
  double folded_bytes = 0;
  for (const Row& row : add_up(ledger_.snapshot()).rows) {
    EXPECT_EQ(row.origin, 1U);
    folded_bytes += row.folded ? row.live.bytes : 0;
  }
  EXPECT_EQ(folded_bytes, 30);
  EXPECT_EQ(sum().allocated.bytes, 130);
  EXPECT_EQ(sum().live.bytes, 130);
}

TEST(LedgerThinning, AFullTableStaysBoundedAndUnbiased) {
  constexpr uint64_t kBlocks = 200'000, kLarge = 1 << 20;
  Ledger ledger(4000);
  ledger.open(1);
  for (uint64_t i = 1; i <= kBlocks; i++)
    ledger.allocate(1, block_at(i * 64, i % 50'000 == 0 ? kLarge : 48, i));
  const Snapshot snapshot = ledger.snapshot();
  const Row sum = sum_of(snapshot);
  const double truth = (kBlocks - 4) * 48 + 4 * kLarge;
  EXPECT_LE(snapshot.accounts[0].second.own_blocks, 4000U);
  EXPECT_EQ(sum.allocated.bytes, truth);
  EXPECT_NEAR(sum.live.bytes, truth, 4 * std::sqrt(sum.live.variance));
  EXPECT_LT(std::sqrt(sum.live.variance), truth / 20);
}

}  // namespace
}  // namespace allocprof::heap
