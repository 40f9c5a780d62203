// How a site is worded when room is short, and the advice for one that has no name.
#include <gmock/gmock.h>

#include "cli/symbol_advice.h"
#include "cli/wording.h"
#include "tests/system/support/environment.h"

namespace allocprof::cli {
namespace {

TEST(SiteNames, TemplateArgumentsGoFirstAndThenScopes) {
  const std::string name = "shop::orders::History<std::map<int, std::vector<char>>>::record";
  EXPECT_EQ(short_name(name, 80), name);
  EXPECT_EQ(short_name(name, 40), "shop::orders::History<>::record");
  EXPECT_EQ(short_name(name, 20), "..History<>::record");
  EXPECT_EQ(short_name("<shop::Cart<u8> as core::ops::drop::Drop>::drop", 30), "shop::Cart<>::drop");
  EXPECT_EQ(short_name("shop::Log<char, long>::operator<<", 30), "shop::Log<>::operator<<");
  EXPECT_EQ(brief_name("load.<locals>.<dictcomp>"), "load.<locals>.<dictcomp>");
}

TEST(SiteNames, ARowKeepsItsFileAndLineAtAnyWidthAndIsBoundedAtNone) {
  wire::Frame site;
  site.set_function(std::string(3000, 'n') + "::record");
  site.set_file("/src/order_history.cpp");
  site.set_line(1234);
  site.set_via(std::string(3000, 'v'));
  for (int width = 40; width < 120; ++width) {
    const TextLine line = frame_line(site, width);
    EXPECT_LE(line.width(), width);
    EXPECT_THAT(line.text(), testing::HasSubstr("record  order_history.cpp:1234"));
  }
  EXPECT_LT(frame_line(site, kUnlimitedWidth).width(), 3 * kMaxNameWidth);
}

TEST(SiteNames, AnOffsetGivesWayToItsCallersName) {
  wire::Frame site;
  site.set_function("libsqlite3.so.0.8.6+0xb786b");
  site.set_module("libsqlite3.so.0.8.6");
  site.mutable_caller()->set_function("sqlite3PcacheFetchStress");
  site.mutable_caller()->set_module(site.module());
  EXPECT_EQ(frame_line(site, 80).text(), "libsqlite3.so.0.8.6+0xb786b  in sqlite3PcacheFetchStress");
  EXPECT_EQ(frame_line(site, 50).text(), "..e3.so.0.8.6+0xb786b  in sqlite3PcacheFetchStress");
}

TEST(SiteNames, OneNoteNamesTheDebugPackagesOfAllUnnamedModules) {
  const test::TempDir lists;
  test::write_file(lists / "libshop1:amd64.list", "/.\n/lib/shop/libshop.so.1\n");
  test::write_file(lists / "shop-doc.list", "/.\n/usr/bin/shop-server.txt\n");
  test::write_file(lists / "till.list", "/.\n/usr/bin/shop-server\n");
  SymbolAdvice advice(lists.path());
  wire::View view;
  advice.add_to(view);
  for (const char* path : {"/usr/lib/shop/libshop.so.1", "/usr/bin/shop-server", "/srv/plugin.so"})
    view.add_unnamed_modules(path);
  advice.add_to(view);
  EXPECT_THAT(
      view.summary().notes(),
      testing::ElementsAre(testing::ContainsRegex(
          "libshop.so.1, shop-server, plugin.so: install libshop1-dbgsym and till-dbgsym .* build with -g")));
}

}  // namespace
}  // namespace allocprof::cli
