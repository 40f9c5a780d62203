#include "gate/address_table.h"

#include <gtest/gtest.h>

#include <memory>
#include <vector>

namespace allocprof::gate {
namespace {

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

TEST(GateTable, GivesBackTagsAndHoldsNoPlainAddress) {
  OwnedTable owned;
  constexpr uint64_t kAddress = 0x7f12'3456'7890;
  owned.table.insert(kAddress, 2048);
  owned.table.insert(kAddress + 16);
  for (const AddressBucket& bucket : owned.buckets) {
    for (const uint64_t cell : bucket.cells) ASSERT_TRUE(cell == 0 || cell >> 47 != 0);
  }
  uint16_t tag = 0;
  EXPECT_TRUE(owned.table.remove(kAddress, &tag));
  EXPECT_EQ(tag, 2048);
  EXPECT_TRUE(owned.table.remove(kAddress + 16, &tag));
  EXPECT_EQ(tag, 0);
}

TEST(GateTable, ASpilledAddressPassesTheFilterForGood) {
  OwnedTable owned;
  constexpr uint64_t kNeighbour = 64 + (16 << 20);
  owned.table.insert(kNeighbour);
  owned.table.spill(64);
  EXPECT_TRUE(owned.table.remove(kNeighbour));
  EXPECT_TRUE(owned.table.may_contain(64) && owned.table.may_have_spilled(64));
  EXPECT_FALSE(owned.table.may_have_spilled(80));
}

}  // namespace
}  // namespace allocprof::gate
