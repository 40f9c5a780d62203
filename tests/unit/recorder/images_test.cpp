#include "daemon/images.h"

#include <gtest/gtest.h>

#include "daemon/heap/totals.h"

namespace allocprof {
namespace {

TEST(Images, OldEndedImagesFoldIntoTheirParentAndTotalsNeverFall) {
  heap::Ledger ledger(1000);
  Images images(ledger, {.ended_images = 8});
  const uint32_t root = images.start(wire::Image::ATTACH, 0, 1, 0).id();
  for (uint32_t count = 1; count <= 100; count++) {
    wire::Image& child = images.start(wire::Image::FORK, count % 10 == 0 ? 0 : root, count + 1, count);
    ledger.allocate(child.id(), {.address = 64, .size = 10, .time = count});
    child.set_lost_events(1);
    images.end(child, wire::Image::EXITED, count);

    double allocated = 0;
    for (const heap::Row& row : heap::add_up(ledger.snapshot()).rows) allocated += row.allocated.bytes;
    ASSERT_EQ(allocated, 10 * count);
  }
  uint64_t folded = 0, lost = 0;
  for (const wire::Image& image : images.all()) {
    folded += image.folded_images();
    lost += image.lost_events();
  }
  EXPECT_EQ(images.all().size(), 10U) << "the root, eight ended images, and the home of the parentless";
  EXPECT_EQ(folded, 92U);
  EXPECT_EQ(lost, 100U);
}

}  // namespace
}  // namespace allocprof
