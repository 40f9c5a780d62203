#include <gtest/gtest.h>

#include <map>
#include <random>

#include "daemon/heap/page_ledger.h"
#include "daemon/process/page_map.h"

namespace allocprof::inspect {
namespace {

// Against a model that keeps each address by itself.
TEST(RangeLedger, CountsEachAddressOnceUnderItsHolders) {
  using Holders = std::vector<heap::ImageId>;
  std::mt19937 random(1);
  heap::RangeLedger ledger;
  std::map<heap::ImageId, std::map<uint64_t, uint32_t>> model{{1, {}}};
  for (uint32_t step = 1; step <= 400; step++) {
    const auto image = static_cast<heap::ImageId>(1 + random() % model.size());
    const uint64_t start = random() % 200, end = start + random() % 20;
    if (step % 100 == 50) {
      const auto child = static_cast<heap::ImageId>(model.size() + 1);
      ledger.fork(image, child);
      model[child] = model[image];
    } else if (random() % 2 == 0) {
      ledger.add(image, start, {.end = end, .stack = step});
      for (uint64_t at = start; at < end; at++) model[image][at] = step;
    } else {
      ledger.release(image, start, end);
      for (uint64_t at = start; at < end; at++) model[image].erase(at);
    }
  }
  ledger.end(2);

  std::map<std::pair<uint32_t, uint64_t>, Holders> holders;
  for (const auto& [image, addresses] : model) {
    for (const auto& [address, stack] : addresses) holders[{stack, address}].push_back(image);
  }
  std::map<std::pair<uint32_t, Holders>, double> expected, counted;
  for (const auto& [piece, images] : holders) expected[{piece.first, images}]++;
  const auto [sites, totals] = ledger.add_up();
  for (const heap::Row& row : totals.rows) {
    const Holders images = row.holders != 0 ? totals.holder_sets[row.holders] : Holders{row.origin};
    if (row.live.bytes > 0) counted[{sites[row.site].stack, images}] += row.live.bytes;
  }
  EXPECT_GT(totals.holder_sets.size(), 5U);
  EXPECT_EQ(counted, expected);
}

TEST(RangeLedger, ACopyIsUntouchedAndFoldingKeepsTotals) {
  heap::RangeLedger ledger;
  ledger.add(2, 100, {.end = 110, .stack = 7});
  const heap::RangeLedger copy = ledger;
  ledger.move(2, 104, 120, 200);
  ledger.release(2, 205, 300);
  EXPECT_EQ(copy.find(2, 109)->end, 110U);
  EXPECT_EQ(ledger.find(2, 104), nullptr);
  EXPECT_EQ(ledger.find(2, 200)->end, 205U);
  ledger.end(2);
  ledger.fold(2, 1);
  const auto rows = ledger.add_up().totals.rows;
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_EQ(rows[0].allocated.bytes, 10);
  EXPECT_TRUE(rows[1].folded);
  EXPECT_EQ(rows[1].live.bytes, 9);
}

TEST(Areas, AreReadFromSmaps) {
  const auto areas = process::parse_areas(
      "1000-3000 rw-p 00000000 08:01 42   /a b\nRss:   8 kB\nAnonymous:  4 kB\nVmFlags: rd wr mr mw me ac\n"
      "3000-4000 ---p 00000000 00:00 0 \nRss:   0 kB\n");
  ASSERT_EQ(areas.size(), 2U);
  EXPECT_EQ(std::tuple(areas[0].end, areas[0].name, areas[0].resident_bytes, areas[0].anonymous_bytes),
            std::tuple(0x3000, "/a b", 8192, 4096));
  EXPECT_TRUE(areas[0].is_file && areas[0].is_accessible && !areas[1].is_file && !areas[1].is_accessible);
}

}  // namespace
}  // namespace allocprof::inspect
