#include "daemon/serve/own_part.h"

#include <gmock/gmock.h>
#include <sys/eventfd.h>

#include "daemon/serve/history.h"
#include "profile/views/viewer.h"
#include "tests/system/support/environment.h"
#include "tests/unit/daemon/serve/fake_backend.h"

namespace allocprof::serve {
namespace {

constexpr uid_t kShopUser = 1000;

profile::Profile part_of_shop(const std::vector<uint32_t>& own_images,
                              profile::Profile shop = test::shop_profile()) {
  for (const uint32_t id : own_images) shop.images[id - 1].set_owner(kShopUser);
  return own_part(std::make_shared<const profile::Profile>(std::move(shop)), kShopUser);
}

wire::Row total_of(const profile::Profile& profile) {
  wire::ViewRequest request;
  request.add_queries();
  return profile::Viewer().view(profile, request)->views(0).total();
}

TEST(OwnPart, AChildKeepsWhatItInheritedButNotWhatItsParentAllocated) {
  const wire::Row worker = total_of(part_of_shop({2}));
  EXPECT_EQ(worker.live().bytes(), 1000 + 320 + 1'048'576);
  EXPECT_EQ(worker.allocated().bytes(), 1'228'800);
}

TEST(OwnPart, AParentIsNotToldWhatAHiddenChildStillHolds) {
  const wire::Row server = total_of(part_of_shop({1}));
  EXPECT_EQ(server.live().bytes(), 1000);
  EXPECT_EQ(server.allocated().bytes(), 1000 + 64'320);
}

TEST(OwnPart, LineageStepsOverHiddenImages) {
  const profile::Profile part = part_of_shop({1, 4});
  ASSERT_EQ(part.images.size(), 2U);
  EXPECT_EQ(part.images[1].parent(), 1U);
}

TEST(OwnPart, LossesStayButOthersFilesAndTheTimelineGo) {
  profile::Profile shop = test::shop_profile();
  shop.timeline = {{1, 2, 3}};
  shop.health.set_lost_events(3);
  for (const char* warning :
       {"no names for /srv/shop: damaged", "no names for /srv/shop2: damaged", "a table is full"})
    shop.health.add_warnings(warning);
  const profile::Profile part = part_of_shop({2}, shop);
  EXPECT_THAT(part.health.warnings(),
              testing::ElementsAre("no names for /srv/shop: damaged", "a table is full"));
  EXPECT_EQ(part.health.lost_events(), 3U);
  EXPECT_TRUE(part.timeline.empty());
  EXPECT_THAT(part_of_shop({}, shop).health.warnings(), testing::ElementsAre("a table is full"));
}

TEST(OwnPart, EachUserGetsTheLatestOomKillOfTheirOwn) {
  struct : test::FakeBackend {
    Result<profile::Profile> profile(const serve::ProfileNeeds&) override {
      profile::Profile shop = test::shop_profile();
      for (wire::Image& image : shop.images) {
        image.set_oom_killed(image.id() <= 2);
        image.set_owner(kShopUser + image.id());
        image.set_end_unix_nanos(image.id() * test::kSecond);
      }
      return shop;
    }
  } backend;
  const test::TempDir temp;
  for (const std::string& folder : {temp / "state", std::string()}) {
    const Fd kills(eventfd(1, EFD_NONBLOCK));
    const auto history =
        History::start({.folder = folder}, backend, kills.get(), [](const std::string&) {}).value();
    const auto killed_pid = [&](const Caller& caller) {
      wire::Moment oom;
      oom.set_kind(wire::Moment::OOM);
      const auto profile = history->at(oom, caller);
      return profile ? (*profile)->images.at(0).pid() : 0;
    };
    EXPECT_EQ(killed_pid({.sees_all = true}), 101U);
    EXPECT_EQ(killed_pid({kShopUser + 1}), 100U);
    EXPECT_EQ(killed_pid({kShopUser + 2}), 101U);
    EXPECT_EQ(killed_pid({kShopUser + 3}), 0U);
  }
}

}  // namespace
}  // namespace allocprof::serve
