#include <gmock/gmock.h>

#include <filesystem>

#include "daemon/serve/snapshot_folder.h"
#include "profile/views/moment.h"
#include "tests/system/support/environment.h"

namespace allocprof::test {
namespace {

using serve::SavedProfile;
using testing::HasSubstr;

constexpr int64_t kGiga = 1'000'000'000;
constexpr int64_t kNoon = 1740830400 * kGiga;  // date -ud '2025-03-01 12:00' +%s

TEST(Moments, AreReadInEveryUsualForm) {
  const auto seconds_ago = [](const char* text) {
    return kNoon / kGiga - profile::parse_moment(text, kNoon).value().unix_nanos() / kGiga;
  };
  setenv("TZ", "CET-1", 1);
  tzset();
  EXPECT_EQ(seconds_ago("10m"), 600);
  EXPECT_EQ(seconds_ago(" 1H30M ago"), 5400);
  EXPECT_EQ(seconds_ago("12:30"), 1800);
  EXPECT_EQ(seconds_ago("11:59:50Z"), 10);
  EXPECT_EQ(seconds_ago("14:00"), 23 * 3600);
  EXPECT_EQ(seconds_ago("2025-02-28 13:00"), 86400);
  EXPECT_EQ(seconds_ago("2025-03-01T11:00:00Z"), 3600);
  EXPECT_EQ(profile::parse_moment("Peak", kNoon)->kind(), wire::Moment::PEAK);
  for (const char* bad : {"", "yesterday", "25:00", "2025-02-30 10:00", "-5m", "99999d"})
    EXPECT_THAT(profile::parse_moment(bad, kNoon).error().message, HasSubstr("is not a moment")) << bad;
  EXPECT_THAT(profile::parse_moment("9999-01-01", kNoon).error().message, HasSubstr("in the future"));
  unsetenv("TZ");
  tzset();
}

TEST(Retention, ThinsWithAgeAndLeavesNoLargeHole) {
  std::vector<SavedProfile> saved;
  int64_t now = kNoon;
  for (int minute = 0; minute < 2 * 1440; ++minute) {
    saved.push_back({now += 60 * kGiga, 0, 1});
    for (const SavedProfile& gone : serve::choose_expired(saved, {.max_seconds = 86400}, now))
      std::erase_if(saved, [&](const SavedProfile& one) { return one.unix_nanos == gone.unix_nanos; });
  }
  EXPECT_LT(saved.size(), 160);
  EXPECT_LE(now - saved[0].unix_nanos, 86400 * kGiga);
  EXPECT_GT(now - saved[0].unix_nanos, 80000 * kGiga);
  for (size_t at = 1; at < saved.size(); ++at) {
    const int64_t age = now - saved[at - 1].unix_nanos;
    EXPECT_LE(saved[at].unix_nanos - saved[at - 1].unix_nanos, std::max(60 * kGiga, age / 8));
  }
}

TEST(Retention, RoomIsMadeFromOldSnapshotsBeforeOomKills) {
  const TempDir temp;
  const std::string path = temp / "state";
  const auto folder = serve::SnapshotFolder::open(path, {.max_bytes = 30}).value();
  write_file(path + "/heap-notes.pb.gz", std::string(100, 'x'));
  for (int minute = 0; minute < 5; ++minute)
    ASSERT_TRUE(folder.save({kNoon + 60 * kGiga * minute, minute == 0 ? 42U : 0U}, "0123456789"));
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(path)) names.insert(entry.path().filename());
  EXPECT_THAT(names,
              testing::ElementsAre("heap-20250301T120300.000Z.pb.gz", "heap-20250301T120400.000Z.pb.gz",
                                   "heap-notes.pb.gz", "oom-20250301T120000.000Z-42.pb.gz"));
  EXPECT_THAT(serve::SnapshotFolder::open(path, {}).error().message, HasSubstr("another allocprofd"));
}

}  // namespace
}  // namespace allocprof::test
