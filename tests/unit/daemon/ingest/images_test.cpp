#include "daemon/ingest/images.h"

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

TEST(Images, AUsersImageTakesOnOnlyThatUsersDescendants) {
  heap::Ledger ledger(1000);
  Images images(ledger, {.ended_images = 2});
  wire::Image& shell = images.start(wire::Image::ATTACH, 0, 1, 0);
  shell.set_owner(1000);
  for (uint32_t count = 1; count <= 32; count++) {
    wire::Image& child = images.start(wire::Image::FORK, shell.id(), count + 1, count);
    child.set_owner(std::array<uint32_t, 3>{1000, 0, 1001}[count % 3]);
    ledger.allocate(child.id(), {.address = 64, .size = child.owner() == 1000 ? 1U : 1000U, .time = count});
    images.end(child, wire::Image::EXITED, count);
  }
  const auto allocated_by = [&](uint32_t owner) {
    const std::vector<wire::Image> all = images.all();
    double bytes = 0;
    for (const heap::Row& row : heap::add_up(ledger.snapshot()).rows) {
      if (std::ranges::find(all, row.origin, &wire::Image::id)->owner() == owner)
        bytes += row.allocated.bytes;
    }
    return bytes;
  };
  EXPECT_EQ(shell.folded_images(), 10U);
  EXPECT_EQ(allocated_by(1000), 10);
  EXPECT_EQ(allocated_by(0) + allocated_by(1001), 22'000);

  // What was set aside under the shell stays aside when the shell is folded in its turn.
  images.end(shell, wire::Image::EXITED, 40);
  for (uint32_t count = 41; count < 50; count++)
    images.end(images.start(wire::Image::FORK, 0, count, count), wire::Image::EXITED, count);
  EXPECT_LE(allocated_by(1000), 10);
  EXPECT_EQ(allocated_by(0) + allocated_by(1000) + allocated_by(1001), 22'010);
}

TEST(Images, TheRunningOnesAreListedWithoutTheEndedTheDiscardedAndTheirHome) {
  heap::Ledger ledger(1000);
  Images images(ledger, {.ended_images = 2});
  const uint32_t root = images.start(wire::Image::ATTACH, 0, 1, 0).id();
  for (uint32_t pid = 10; pid < 20; pid++)
    images.end(images.start(wire::Image::ATTACH, 0, pid, 0), wire::Image::EXITED, 0);
  images.discard(images.start(wire::Image::FORK, root, 2, 0));
  images.start(wire::Image::FORK, root, 3, 0);

  const std::vector<wire::Image> running = images.running();
  ASSERT_EQ(running.size(), 2U);
  EXPECT_EQ(running[0].pid(), 1U);
  EXPECT_EQ(running[1].pid(), 3U);
  EXPECT_EQ(running[1].parent(), root);
}

}  // namespace
}  // namespace allocprof
