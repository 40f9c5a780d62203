// The screens under screens/ are snapshots. ALLOCPROF_UPDATE_SCREENS=1 rewrites them; read the diff.
#include "cli/top/top_screen.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <random>

#include "cli/source.h"
#include "profile/views/viewer.h"
#include "tests/system/support/environment.h"
#include "tests/unit/profile/example_profile.h"

namespace allocprof::cli {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class TopScreen : public testing::Test {
 protected:
  void refresh() { model_.receive(viewer_.view(profile_, model_.next_request())); }

  // Each second, the worker's cache gains 8 blocks and the server handles 100 requests.
  void pass_seconds(int seconds) {
    while (seconds-- > 0) {
      profile_.time_unix_nanos += test::kSecond;
      profile_.samples[1].allocated += test::blocks(100, 64);
      profile_.samples[3].allocated += test::blocks(8, 4096);
      profile_.samples[3].live += test::blocks(8, 4096);
      if (model_.refreshes()) refresh();
    }
  }

  void press(std::u32string_view keys) {
    for (const char32_t key : keys) {
      model_.press(key);
      if (model_.needs_answer()) refresh();
    }
  }

  std::string screen(ScreenSize size = {}) {
    if (model_.needs_answer()) refresh();
    std::string text;
    for (const TextLine& line : draw_top(model_.state(), size)) {
      text += line.text();
      text.erase(text.find_last_not_of(' ') + 1);
      text += line.highlighted ? " <<\n" : "\n";
    }
    return text;
  }

  void expect_snapshot(const std::string& name, ScreenSize size = {}) {
    const std::string path = test::source_path("tests/unit/cli/top/screens/" + name + ".txt");
    if (std::getenv("ALLOCPROF_UPDATE_SCREENS")) test::write_file(path, screen(size));
    EXPECT_EQ(screen(size), test::contents(path)) << name;
  }

  profile::Profile profile_ = test::shop_profile();
  profile::Viewer viewer_;
  TopModel model_{"", {}};
};

TEST_F(TopScreen, FitsSeveralSizes) {
  pass_seconds(10);
  expect_snapshot("sites-80x24");
  expect_snapshot("sites-140x30", {140, 30, true});
  expect_snapshot("sites-44x12", {44, 12});
}

TEST_F(TopScreen, ABaselineTurnsFiguresIntoChanges) {
  pass_seconds(2);
  press(U"b");
  pass_seconds(3);
  EXPECT_THAT(screen(), HasSubstr("CHANGE SINCE MARK"));
  EXPECT_THAT(screen(), HasSubstr("live 96.0 KiB in 24 objects"));
  press(U"\n");
  EXPECT_THAT(screen(), HasSubstr("live 96.0 KiB in 24 objects"));
  press(U"b");
  EXPECT_THAT(screen(), HasSubstr("in 296 objects"));
  EXPECT_THAT(screen(), Not(HasSubstr("CHANGE SINCE MARK")));
}

TEST_F(TopScreen, AdmitsEstimatesAndLosses) {
  profile_.images[0].set_before_attach_bytes(5 << 20);
  profile_.images[1].set_sample_bytes(65536);
  profile_.images[1].set_overhead_percent(4.9);
  profile_.samples[3].live.variance = profile_.samples[3].allocated.variance = 1e10;
  profile_.health.set_lost_events(12);
  pass_seconds(3);
  expect_snapshot("estimates-80x24");
  press(U"\t");
  expect_snapshot("processes-80x24");
  press(U"w");
  EXPECT_THAT(screen(), HasSubstr("5.00 MiB was allocated before the attach"));
}

TEST_F(TopScreen, SaysWhereTheLiveHeapIsUnknown) {
  wire::Image& worker = profile_.images[1];
  worker.set_mode("windows");
  worker.set_coverage(0.25);
  worker.set_totals_are_lower_bounds(true);
  worker.add_unknown_live_allocators("glibc");
  worker.set_why_windows("Its probes cost over 5% of a core; leave out --no-fast.");
  profile_.samples[3].unknown = test::blocks(4, 4096);
  pass_seconds(3);
  expect_snapshot("partly-unknown-80x24");
  press(U"\tj\n");
  expect_snapshot("unknown-80x24");
}

TEST_F(TopScreen, OpensASiteAndAStack) {
  pass_seconds(1);
  press(U"jj\n");
  expect_snapshot("stacks-80x24");
  press(U"\n");
  EXPECT_THAT(screen(), HasSubstr("  1  replay\n       /src/shop.c:60 in shop\n"));
  press(U"\x1b\x1b");
  EXPECT_THAT(screen(), HasSubstr("parse_request  shop.c:40 <<"));
}

TEST_F(TopScreen, CallersOpenAndClose) {
  press(U"sss");  // By allocated bytes.
  press(U"jjc");
  EXPECT_THAT(screen(), ContainsRegex("62.8 KiB +100.0% +320 B +- parse_request  shop.c:40 <<\n"
                                      " *62.5 KiB +99.5% +0 B +\\+ serve  shop.c:50\n"
                                      " *320 B +0.5% +320 B +\\+ replay  shop.c:60\n"));
  press(std::u32string(3, kKeyRight));
  EXPECT_THAT(screen(), ContainsRegex("- serve  shop.c:50\n *62.5 KiB[^\n]* main  shop.c:30 <<\n"));
  expect_snapshot("callers-80x24");
  pass_seconds(1);
  EXPECT_THAT(screen(), ContainsRegex("68.8 KiB[^\n]* main  shop.c:30 <<")) << "it stays open";
  press(std::u32string(2, kKeyLeft));
  EXPECT_THAT(screen(), HasSubstr("+ serve  shop.c:50 <<"));
  EXPECT_THAT(screen(), Not(HasSubstr("main")));
  press(U"\x1b");
  EXPECT_THAT(screen(), HasSubstr("cache_insert"));
}

TEST_F(TopScreen, CallersStartAboveTheWrappers) {
  refresh();
  press(U"jc");
  EXPECT_THAT(screen(), ContainsRegex("- load_config  shop.c:20 <<\n *1000 B[^\n]* main  shop.c:30\n"));
  EXPECT_THAT(screen(), Not(HasSubstr("xmalloc")));
}

TEST_F(TopScreen, TheGraphHasTheTimeBeforeTheScreenOpened) {
  for (uint64_t second = 0; second <= 10; ++second) {
    profile_.timeline.push_back({profile_.start_unix_nanos + static_cast<int64_t>(second) * test::kSecond,
                                 second << 20, uint64_t{second < 5 ? 16U : 32U} << 20});
  }
  EXPECT_THAT(screen(), ContainsRegex("live bytes over 10.0s +RSS over 10.0s\n"
                                      " 10.0 MiB {14,}[_.o#]+ +32.0 MiB {12,}[_.o]*#{14,}\n"
                                      " +0 B _[_.o]+#+ +16.0 MiB _{11,}[.o]*#+\n"));
  press(U"t");
  EXPECT_THAT(screen(), Not(HasSubstr("RSS over")));
}

TEST_F(TopScreen, TheGraphOfOneProcessIsItsOwn) {
  profile_.timeline = {{1000 * test::kSecond, 0, 1 << 30}, {1010 * test::kSecond, 1 << 30, 1 << 30}};
  refresh();
  press(U"\t\n");
  pass_seconds(4);
  // The worker holds 1 MiB and 1,320 B, and gains 32 KiB a second.
  EXPECT_THAT(screen(), ContainsRegex("live bytes over 4.0s.*1.13 MiB .*1.00 MiB .* 4.00 MiB _+\n"));
  EXPECT_THAT(screen(), Not(HasSubstr("GiB")));
}

TEST_F(TopScreen, MemoryIsExplainedForTheProcessThatHoldsMost) {
  refresh();
  press(U"m");
  EXPECT_EQ(model_.explained_pid(), 101);
  EXPECT_THAT(screen(), HasSubstr("resident memory of worker (101)"));
  press(U"\tj");
  EXPECT_EQ(model_.explained_pid(), 100) << "or for the one under the cursor";
}

TEST_F(TopScreen, ANoticeAboutEveryWorkerIsSaidOnce) {
  for (const char* pid : {"101", "202"})
    model_.add_notice(
        fmt::format("Process {0} (shop) is busy, so the sampling gate was placed in it, for 0.{0} ms", pid));
  model_.add_notice("Something else.");
  press(U"w");
  EXPECT_THAT(screen(), ContainsRegex("Something else.*Process 101"));
  EXPECT_THAT(screen(), Not(HasSubstr("202")));
}

TEST_F(TopScreen, OpensAProcess) {
  pass_seconds(1);
  press(U"\tj\n");
  EXPECT_THAT(screen(), HasSubstr("> shop (100)"));
  EXPECT_THAT(screen(), HasSubstr("load_config"));
  EXPECT_THAT(screen(), Not(HasSubstr("cache_insert")));
  press(U"e\x15out.folded\n");
  const auto wanted = model_.take_export();
  ASSERT_TRUE(wanted);
  EXPECT_EQ(wanted->path, "out.folded");
  EXPECT_THAT(wanted->selection.images(), testing::ElementsAre(1));
}

TEST_F(TopScreen, FiltersAsOneTypes) {
  pass_seconds(1);
  press(U"/qé\x7f\x7fpars");
  EXPECT_THAT(screen(), Not(HasSubstr("cache_insert")));
  EXPECT_THAT(screen(), HasSubstr("parse_request"));
  press(U"x\n");
  EXPECT_THAT(screen(), HasSubstr("Nothing matches"));
  press(U"\x1b");
  EXPECT_THAT(screen(), HasSubstr("cache_insert"));
  EXPECT_FALSE(model_.has_quit());
}

TEST_F(TopScreen, TheCursorFollowsItsRow) {
  pass_seconds(1);
  press(U"j");
  profile_.samples[2].live = test::blocks(1, 5000);
  pass_seconds(1);
  EXPECT_THAT(screen(), HasSubstr("load_config  shop.c:20 <<"));
  EXPECT_THAT(screen(), HasSubstr(" 3/4 "));
}

TEST_F(TopScreen, PausesAndSurvivesLosingTheDaemon) {
  pass_seconds(2);
  press(U" ");
  const std::string paused = screen();
  EXPECT_THAT(paused, HasSubstr("PAUSED"));
  pass_seconds(2);
  EXPECT_EQ(screen(), paused);
  press(U" ");
  model_.receive(fail("gone", kNoDaemon));
  expect_snapshot("disconnected-80x24");
  pass_seconds(1);
  EXPECT_THAT(screen(), Not(HasSubstr("DISCONNECTED")));
}

TEST_F(TopScreen, AnUncoveredProcessIsNotAnEmptyProfile) {
  profile_.samples.clear();
  profile_.images.resize(1);
  profile_.images[0].clear_allocators();
  EXPECT_THAT(screen(), HasSubstr("No allocator is covered"));
  EXPECT_THAT(screen(), Not(HasSubstr("0 B")));
}

TEST_F(TopScreen, HelpFitsOneScreen) {
  press(U"?");
  expect_snapshot("help-80x24");
}

TEST_F(TopScreen, ScrollsPastTheRowsFirstFetched) {
  test::ProfileBuilder builder;
  for (int i = 0; i < 500; ++i) builder.sample(1, {"site" + std::to_string(i)}, {}, test::blocks(1, 500 - i));
  profile_ = builder.profile;
  refresh();
  press(std::u32string(3, kKeyEnd));
  EXPECT_THAT(screen(), HasSubstr("site499  shop.c:5000 <<"));
}

TEST_F(TopScreen, NoKeysAndNoSizeOverflowIt) {
  std::u32string keys = U"jk\n\n\x1b\x7fsSgG\tp /ew?cctm割";
  keys += {kKeyLeft, kKeyRight, kKeyEnd, kKeyHome, kKeyPageDown};
  profile_.images[1].add_gaps(std::string(300, 'x'));
  std::mt19937 random(3);
  for (int round = 0; round < 1500; ++round) {
    press(keys.substr(random() % keys.size(), 1));
    if (round % 7 == 0) pass_seconds(1);
    const ScreenSize size{static_cast<int>(1 + random() % 150), static_cast<int>(1 + random() % 50)};
    const TextLines lines = draw_top(model_.state(), size);
    ASSERT_EQ(lines.size(), size.height);
    for (const TextLine& line : lines) ASSERT_LE(line.width(), size.width);
  }
}

}  // namespace
}  // namespace allocprof::cli
