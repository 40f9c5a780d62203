// What users see of a live daemon: top, its JSON, and exports in other tools.
#include "tests/system/support/go_pprof.h"
#include "tests/system/support/system_test.h"
#include "tests/system/support/terminal.h"

namespace allocprof::test {
namespace {

using HostViews = SystemTest;

TEST_F(HostViews, TopAndExportsAgreeWithTheProgram) {
  Puppet target;
  const Daemon daemon({"--pid", target.id()});
  target.tell("a 10 1000");
  target.tell("b 50 300");
  target.tell("free 30");

  const Json sites = daemon.json({"top"}).at("sites");
  ASSERT_THAT(sites, SizeIs(2));
  const auto figures = [](const Json& site) {
    return Json{site.at("function"), site.at("alloc_objects"), site.at("alloc_bytes"),
                site.at("live_objects"), site.at("live_bytes")};
  };
  EXPECT_EQ(figures(sites[0]), (Json{"site_a", 10, 10000, 10, 10000}));
  EXPECT_EQ(figures(sites[1]), (Json{"site_b", 50, 15000, 20, 6000}));
  const auto source = lines_of(contents(sites[0].at("file")));
  EXPECT_THAT(source.at(sites[0].at("line").get<size_t>() - 1), HasSubstr("malloc(size)"));
  const Json busiest = daemon.json({"top", "--sort", "alloc", "--limit", "1"}).at("sites");
  EXPECT_EQ(busiest.size(), 1U);
  EXPECT_EQ(busiest.at(0).at("function"), "site_b");
  EXPECT_THAT(daemon.answer({"top"}), ContainsRegex("site_a.*site_b"));

  const Profile profile = daemon.profile();
  EXPECT_THAT(profile.columns, ElementsAre("alloc_objects", "alloc_space", "inuse_objects", "inuse_space"));
  EXPECT_EQ(
      profile.labelled("pid", target.id()).labelled("comm", "puppet").labelled("allocator", "glibc").totals(),
      (Totals{60, 25000, 30, 16000}));
  for (const Sample& sample : profile.samples)
    EXPECT_THAT(sample.frames.at(0).function, ContainsRegex("^site_[ab]$"));
  EXPECT_THAT(daemon.answer({"export", "--format", "folded", "-o", "-"}),
              HasSubstr("main;serve;site_a 10000\n"));
}

TEST_F(HostViews, ARunningCppProgramIsChargedPastTheStandardLibrary) {
  Child target({program("inventory")});
  target.read_line();
  const Daemon daemon({"--pid", target.id()});
  target.write_line("");
  target.read_line();

  const Json site = daemon.json({"top", "--by", "function"}).at("sites").at(0);
  EXPECT_THAT(site.at("function").get<std::string>(), HasSubstr("shop::Inventory::restock"));
  EXPECT_EQ(site.at("live_objects"), 200);
  daemon.answer({"export", "-o", folder_ / "heap.pb.gz"});
  EXPECT_THAT(go_pprof({"-top", "-cum", "-sample_index=inuse_objects", folder_ / "heap.pb.gz"}),
              ContainsRegex(" 200 +100% +shop::Inventory::restock"));
}

TEST_F(HostViews, AStockSqliteMatchesItsOwnAccountsInGoPprof) {
  Child sqlite({"sqlite3", "-init", "/dev/null", ":memory:"});
  sqlite.write_line("CREATE TABLE t(b); SELECT 1;");
  sqlite.read_line();
  const Daemon daemon({"--pid", sqlite.id(), "--exact"});
  sqlite.write_line("INSERT INTO t SELECT zeroblob(3000) FROM generate_series(1, 2000); PRAGMA page_count;");
  const int64_t page_bytes = std::stoll(sqlite.read_line()) * 4096;

  const int64_t live = daemon.profile().at("sqlite3_step").inuse_space;
  // Each page carries a header of a few hundred bytes, and the first twenty came before the attach.
  EXPECT_GT(live, page_bytes);
  EXPECT_LT(live, page_bytes * 11 / 10);
  daemon.answer({"export", "-o", folder_ / "heap.pb.gz"});
  EXPECT_THAT(go_pprof({"-top", "-cum", "-unit=B", folder_ / "heap.pb.gz"}),
              ContainsRegex(" " + std::to_string(live) + "B +[0-9.]+% +sqlite3_step"));
}

TEST_F(HostViews, TopFollowsALiveDaemonAndOutlivesIt) {
  Puppet target;
  Daemon daemon({"--pid", target.id()});
  target.tell("a 111 1000");
  const Terminal top({cli_path(), "top", "--socket", daemon.socket()});
  top.await("108 KiB[^\n]*site_a");
  target.tell("b 222 1000");
  top.await("217 KiB[^\n]*site_b.*site_a");
  top.resize(132, 40);
  target.tell("c 333 1000");
  top.await("325 KiB[^\n]*site_c");

  daemon.stop(SIGKILL);
  EXPECT_THAT(top.await("[Dd]isconnected|[Nn]o daemon|daemon is gone|[Ll]ost the daemon|allocprofd"),
              HasSubstr("site_c"));
  top.press({"q"});
  top.await("exit status 0");
}

TEST_F(HostViews, TopStartsAPrivateDaemonForAPid) {
  Puppet target;
  const Terminal top({cli_path(), "top", "--pid", target.id()});
  top.await("puppet");
  target.tell("a 111 1000");
  top.await("108 KiB[^\n]*site_a");
  top.press({"Enter"});
  top.await("serve.*main");
  top.press({"C-c"});
  EXPECT_TRUE(eventually([&] { return target.ask("breakpoints") == "0"; }));
}

}  // namespace
}  // namespace allocprof::test
