#include "profile/views/viewer.h"

#include <gmock/gmock.h>

#include "profile/model/wrappers.h"
#include "profile/views/lineage.h"
#include "tests/unit/profile/example_profile.h"

namespace allocprof::profile {
namespace {

using test::blocks;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

class Views : public testing::Test {
 protected:
  Result<wire::View> try_view() {
    wire::ViewRequest request;
    *request.add_queries() = query_;
    return viewer_.view(profile_, request).map([](const wire::ViewReply& reply) { return reply.views(0); });
  }
  wire::View view() { return try_view().value(); }
  std::vector<std::pair<std::string, double>> live() {
    std::vector<std::pair<std::string, double>> rows;
    const wire::View answer = view();
    for (const wire::Row& row : answer.rows()) {
      rows.emplace_back(row.has_process() ? row.process().comm() : row.site().function(), row.live().bytes());
    }
    return rows;
  }
  wire::Selection& selection() { return *query_.mutable_selection(); }

  Profile profile_ = test::shop_profile();
  wire::Query query_;
  Viewer viewer_;
};

TEST_F(Views, CountSharedBlocksOnceAndLeaveEndedImagesOut) {
  EXPECT_THAT(live(), ElementsAre(Pair("cache_insert", 1048576), Pair("load_config", 1000),
                                  Pair("parse_request", 320), Pair("deflate_init", 0)));
  EXPECT_EQ(view().total().allocated().bytes(), 1556264);
  EXPECT_TRUE(view().summary().exact());
  selection().set_with_ended(true);
  EXPECT_EQ(view().total().live().bytes(), 1312040);
}

TEST_F(Views, AChildHoldsWhatItInheritedButDidNotAllocateIt) {
  selection().add_pids(101);
  EXPECT_EQ(view().total().live().bytes(), 1049896);
  EXPECT_EQ(view().total().allocated().bytes(), 1228800);
}

TEST_F(Views, AParentDoesNotHoldWhatOnlyItsChildKept) {
  selection().add_pids(100);
  EXPECT_THAT(live(), ElementsAre(Pair("load_config", 1000), Pair("parse_request", 0)));
}

TEST_F(Views, APidShowsItsEndedImages) {
  selection().add_pids(102);
  EXPECT_THAT(live(), ElementsAre(Pair("deflate_init", 262144), Pair("load_config", 1000)));
  EXPECT_EQ(view().summary().subject().comm(), "gzip");
}

TEST_F(Views, AReusedPidMeansItsNewestProcess) {
  wire::Image& reused = profile_.images.emplace_back(profile_.images[1]);
  reused.set_id(5);
  reused.set_pid(102);
  selection().add_pids(102);
  EXPECT_EQ(view().total().allocated().bytes(), 0);
}

TEST_F(Views, ATreeHasDescendantsOnly) {
  selection().add_trees(102);
  EXPECT_EQ(view().total().allocated().bytes(), 262144);
  selection().set_trees(0, 100);
  EXPECT_EQ(view().total().allocated().bytes(), 1556264);
  selection().set_trees(0, 7);
  EXPECT_EQ(try_view().error().code, ESRCH);
}

TEST_F(Views, ProcessRowsAddUpToTheTotal) {
  query_.set_by(wire::BY_PROCESS);
  EXPECT_THAT(live(), ElementsAre(Pair("worker", 1048896), Pair("shop", 1000), Pair("gzip", 0)));
  EXPECT_EQ(view().rows(0).shared_bytes(), 1000);
}

TEST_F(Views, FoldedImagesAreLiveOnlyWithTheEnded) {
  profile_.samples[3].ended = true;
  EXPECT_EQ(view().total().live().bytes(), 1320);
  selection().set_with_ended(true);
  EXPECT_EQ(view().total().live().bytes(), 1312040);
}

TEST_F(Views, SortLimitAndFilter) {
  query_.set_order(wire::ALLOC_COUNT);
  query_.set_limit(1);
  EXPECT_THAT(live(), ElementsAre(Pair("parse_request", 320)));
  EXPECT_EQ(view().row_count(), 4);
  query_.set_filter("CONFIG");
  EXPECT_THAT(live(), ElementsAre(Pair("load_config", 1000)));
  query_.set_by(wire::BY_STACK);
  query_.set_filter("serve");
  EXPECT_EQ(view().row_count(), 2);
}

TEST_F(Views, ASiteOpensIntoItsStacks) {
  const uint64_t parse_request = view().rows(2).key();
  query_.mutable_within()->set_key(parse_request);
  query_.set_by(wire::BY_STACK);
  const wire::View stacks = view();
  ASSERT_EQ(stacks.rows_size(), 2);
  EXPECT_EQ(stacks.rows(0).stack(1).function(), "replay");
  EXPECT_EQ(stacks.rows(1).stack(1).function(), "serve");
}

TEST_F(Views, GrowthForgetsWhatIsOlderThanItsWindow) {
  query_.set_order(wire::GROWTH);
  EXPECT_DOUBLE_EQ(view().rows(0).growth(), 104857.6);
  for (int second = 1; second <= 12; ++second) {
    profile_.time_unix_nanos += test::kSecond;
    for (Amount* amount : {&profile_.samples[1].live, &profile_.samples[1].allocated})
      *amount += blocks(second <= 5 ? 1 : 2, 64);
    const wire::Row first = view().rows(0);
    ASSERT_EQ(first.site().function(), "parse_request");
    if (second <= 5 || second >= 10) EXPECT_EQ(first.growth(), second <= 5 ? 64 : 128) << second;
    EXPECT_EQ(first.rate(), first.growth());
  }
}

TEST_F(Views, ErrorBarsAddVariances) {
  profile_.samples[1].allocated.variance = 9e4;
  profile_.samples[2].allocated.variance = 16e4;
  const wire::Row row = view().rows(2);
  EXPECT_DOUBLE_EQ(row.allocated().error_bytes(), 980);
  EXPECT_TRUE(row.allocated().estimated());
  EXPECT_FALSE(row.live().estimated());
  EXPECT_FALSE(view().summary().exact());
}

TEST_F(Views, EveryShortfallIsSaidAndIsNotExact) {
  const std::pair<const char*, void (*)(Profile&)> shortfalls[] = {
      {"7 events were lost", [](Profile& p) { p.health.set_lost_events(7); }},
      {"2 events were lost", [](Profile& p) { p.images[0].set_lost_events(2); }},
      {"live blocks filled", [](Profile& p) { p.health.set_live_table_threshold_bytes(64); }},
      {"totals are estimates", [](Profile& p) { p.images[1].set_coverage(0.5); }},
      {"totals are lower bounds", [](Profile& p) { p.images[1].set_totals_are_lower_bounds(true); }},
      {"live heap is unknown", [](Profile& p) { p.images[1].add_unknown_live_allocators("glibc"); }},
      {"gzip (102): began unseen", [](Profile& p) { p.images[3].add_gaps("began unseen"); }},
      {"worker (101): no allocator", [](Profile& p) { p.images[1].clear_allocators(); }},
      {"640 B in 10 blocks is unknown", [](Profile& p) { p.samples[1].unknown = blocks(10, 64); }}};
  for (const auto& [words, spoil] : shortfalls) {
    spoil(profile_ = test::shop_profile());
    const wire::Summary summary = view().summary();
    EXPECT_FALSE(summary.exact()) << words;
    EXPECT_THAT(summary.warnings(), Contains(HasSubstr(words)));
  }
}

TEST_F(Views, TheRemainderIsANote) {
  profile_.images[0].set_before_attach_bytes(3 << 20);
  const wire::Summary summary = view().summary();
  EXPECT_THAT(summary.notes(), ElementsAre(HasSubstr("3.00 MiB was allocated before the attach")));
}

TEST_F(Views, LineageShowsWhatEachImageHolds) {
  const wire::Lineage tree = lineage(profile_, {}).value();
  std::vector<std::pair<uint32_t, double>> nodes;
  for (const auto& node : tree.nodes()) nodes.emplace_back(node.depth(), node.live().bytes());
  EXPECT_THAT(nodes, ElementsAre(Pair(0, 1000), Pair(1, 1049896), Pair(1, 1000), Pair(2, 262144)));
  EXPECT_EQ(tree.nodes(0).tree_allocated().bytes(), 1556264);
  EXPECT_EQ(tree.nodes(2).tree_allocated().bytes(), 262144);
  profile_.images[0].set_parent(4);
  EXPECT_EQ(lineage(profile_, {})->nodes_size(), 4);
}

TEST_F(Views, SitesSkipInlinedWrappersAndSystemLibraries) {
  test::ProfileBuilder builder;
  builder.sample(1, {"fopen", "std::vector<int>::push_back(int)", "main"}, blocks(1, 8), blocks(1, 8));
  builder.sample(1, {"fopen", "_start"}, blocks(1, 4), blocks(1, 4));
  builder.sample(1, {}, blocks(1, 2), blocks(1, 2));
  Symbols& symbols = builder.symbols();
  symbols.mappings.push_back({"/lib/libc.so.6"});
  symbols.locations[0].mapping = 1;
  symbols.functions.push_back({"inlining_caller"});
  symbols.locations[1].lines.push_back({4, 7});
  profile_ = builder.profile;
  EXPECT_THAT(live(), ElementsAre(Pair("inlining_caller", 8), Pair("fopen", 4), Pair("[no stack]", 2)));
}

TEST(Wrappers, AreToldFromAProgramsOwnFunctions) {
  for (const char* name :
       {"operator new(unsigned long)", "operator new[](unsigned long, std::nothrow_t const&)",
        "void std::vector<a::B, std::allocator<a::B> >::_M_realloc_insert<int>(int&&)",
        "alloc::raw_vec::finish_grow", "<alloc::vec::Vec<T> as core::clone::Clone>::clone", "strdup",
        "xmalloc", "zmalloc", "ztrymalloc_usable", "g_malloc0", "xrealloc.part.0", "caml_alloc_shr"}) {
    EXPECT_TRUE(is_wrapper({name}, traits_of({}))) << name;
  }
  for (const char* name : {"main", "test_malloc", "do_realloc", "malloc_many", "load(std::string const&)",
                           "std::vector<int, std::allocator<int> > parse<int>(char const*)",
                           "(anonymous namespace)::grow(std::vector<int>&)",
                           "Matrix::operator+(Matrix const&)", "<app::Item as core::clone::Clone>::clone"}) {
    EXPECT_FALSE(is_wrapper({name}, traits_of({}))) << name;
  }
}

}  // namespace
}  // namespace allocprof::profile
