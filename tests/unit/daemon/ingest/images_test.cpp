#include "daemon/ingest/images.h"

#include <gtest/gtest.h>

#include "daemon/heap/totals.h"

namespace allocprof::ingest {
namespace {

class Folding : public testing::Test {
 protected:
  Image& adopt(Pid pid) { return *images_.adopt(Image::Origin::kAttach, 0, pid, ++now_); }
  Image& fork(const Image& parent, Pid pid) { return *images_.fork(parent, pid, false, ++now_); }
  void end(Image& image) { images_.end(image, Image::End::kExited, ++now_); }
  void allocate(const Image& image, uint64_t size) {
    ledger_.allocate(image.id, {.address = 64, .size = size, .time = ++now_});
  }
  double allocated_by(uint32_t owner) const {
    double bytes = 0;
    for (const heap::Row& row : heap::add_up(ledger_.snapshot()).rows) {
      if (images_.all().at(row.origin)->owner == owner) bytes += row.allocated.bytes;
    }
    return bytes;
  }

  uint64_t now_ = 0;
  heap::Ledger ledger_{1000};
  Images images_{ledger_, {.ended_images = 2}};
};

TEST_F(Folding, OldEndedImagesFoldIntoTheirParentAndTotalsNeverFall) {
  const Image& root = adopt(1);
  for (uint32_t count = 1; count <= 100; count++) {
    Image& child = count % 10 == 0 ? adopt(count + 1) : fork(root, count + 1);
    allocate(child, 10);
    child.lost_events = 1;
    end(child);
    ASSERT_EQ(allocated_by(0), 10 * count);
  }
  uint64_t folded = 0, lost = 0;
  for (const auto& [id, image] : images_.all()) {
    folded += image->folded_images;
    lost += image->lost_events;
  }
  EXPECT_EQ(images_.all().size(), 4U) << "the root, two ended images, and the placeholder for the parentless";
  EXPECT_EQ(folded, 98U);
  EXPECT_EQ(lost, 100U);
}

TEST_F(Folding, AUsersImageTakesOnOnlyThatUsersDescendants) {
  Image& shell = adopt(1);
  shell.owner = 1000;
  for (uint32_t count = 1; count <= 32; count++) {
    Image& child = fork(shell, count + 1);
    child.owner = std::array<uint32_t, 3>{1000, 0, 1001}[count % 3];
    allocate(child, child.owner == 1000 ? 1 : 1000);
    end(child);
  }
  EXPECT_EQ(shell.folded_images, 10U);
  EXPECT_EQ(allocated_by(1000), 10);
  EXPECT_EQ(allocated_by(0) + allocated_by(1001), 22'000);

  // What was set aside under the shell stays aside when the shell is folded in its turn.
  end(shell);
  for (Pid pid = 41; pid < 50; pid++) end(adopt(pid));
  EXPECT_LE(allocated_by(1000), 10);
  EXPECT_EQ(allocated_by(0) + allocated_by(1000) + allocated_by(1001), 22'010);
}

TEST_F(Folding, TheRunningOnesAreListedWithoutTheEndedTheHiddenAndTheirPlaceholder) {
  const Image& root = adopt(1);
  for (Pid pid = 10; pid < 20; pid++) end(adopt(pid));
  Image& hidden = fork(root, 2);
  const process::ImageId hidden_id = hidden.id;
  hidden.awaits_launch = true;
  end(hidden);
  fork(root, 3);

  EXPECT_FALSE(images_.all().contains(hidden_id));
  ASSERT_EQ(images_.running().size(), 2U);
  EXPECT_EQ(images_.find(1).get(), &root);
  EXPECT_EQ(images_.parent_of(*images_.find(3)), root.id);
}

}  // namespace
}  // namespace allocprof::ingest
