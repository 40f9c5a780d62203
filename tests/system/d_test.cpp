// D programs. The collector's own figures are the reference.
#include <set>

#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

class DHeap : public SystemTest {
 protected:
  static Profile d_heap(const Daemon& daemon, const Args& view = {}) {
    return daemon.profile(view).labelled("allocator", "d");
  }
  static Totals orders(const Profile& profile) { return profile.labelled("type", "app.Order").totals(); }

  // `commands` are for tests/programs/d_heap.d; the profile goes to `saved()`.
  Outcome run_d(const std::string& path, const std::string& commands) const {
    Child child({cli_path(), "run", "--exact", "--fast", "-o", saved(), "--", path});
    child.write_line(commands);
    return child.finish();
  }
  std::string saved() const { return folder_ / "d.pb.gz"; }

  static constexpr int64_t kOrderBytes = 64;  // Six longs, a vtable and a monitor.
};
using HostDHeap = DHeap;

TEST_F(DHeap, BlocksDieAtACollection) {
  Puppet target({program("d_heap_static")});
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("orders");
  target.tell("orders");
  EXPECT_EQ(orders(d_heap(daemon)), kept(2000, kOrderBytes));
  target.tell("collect");
  ASSERT_LT(std::stoll(target.ask("used")), 1500 * kOrderBytes) << "the collector itself kept them";
  // Scanning is conservative, so a stale pointer may keep a few.
  EXPECT_THAT(orders(d_heap(daemon)).inuse_objects, testing::AllOf(testing::Ge(1000), testing::Le(1010)));
}

TEST_F(HostDHeap, TotalsOfThreadsEqualTheCollectorsOwn) {
  for (const auto& [name, mechanism] :
       {std::pair{"d_heap", kernel_at_least(6, 13) ? "sessions" : "auto"}, {"d_heap_gdc", "perf"}}) {
    SCOPED_TRACE(name);
    Puppet target({program(name)});
    const Daemon daemon({"--pid", target.id(), "--exact", "--mechanism", mechanism, "--ring-size", "64M"});
    target.tell("warm-up");
    const int64_t before = std::stoll(target.ask("used"));
    const int64_t seen_before = d_heap(daemon).sum("alloc_space");
    target.tell("threads");
    const int64_t used = std::stoll(target.ask("used")) - before;
    EXPECT_EQ(d_heap(daemon).sum("alloc_space") - seen_before, used);
    EXPECT_EQ(d_heap(daemon).sum("inuse_space") - seen_before, used);

    target.tell("collect");
    const auto live = static_cast<double>(std::stoll(target.ask("used")) - before);
    EXPECT_LT(live, 0.6 * static_cast<double>(used));
    EXPECT_NEAR(static_cast<double>(d_heap(daemon).sum("inuse_space") - seen_before), live, 0.02 * live);
  }
}

TEST_F(HostDHeap, TypesAndSitesReadAsInTheSource) {
  for (const char* name : {"d_heap", "d_heap_gdc", "d_heap_static", "d_heap_fixed"}) {
    SCOPED_TRACE(name);
    ASSERT_THAT(run_d(program(name), "types"), Succeeds());
    std::set<std::string> types;
    for (const Sample& sample : read_pprof(saved()).labelled("allocator", "d").through({"app.types"}).samples)
      types.insert(sample.labels.at("type"));
    EXPECT_THAT(types, testing::UnorderedElementsAre("app.Order", "app.Pair!(int)", "app.Order[]", "string[]",
                                                     "app.Colour[]", "double*[2][]", "[untyped]", "void[]",
                                                     "int[string]", "closure", "void delegate(int)[]",
                                                     "int function()[]"));
    EXPECT_THAT(having(cli_json({"top", saved(), "--by", "type"})["sites"], "type", "void[]"), SizeIs(1));
    const std::string log = output_of({cli_path(), "export", saved(), "--format", "profilegc", "-o", "-"});
    EXPECT_EQ(lines_of(log).at(0), "bytes allocated, allocations, type, function, file:line");
    EXPECT_THAT(lines_of(log),
                Contains(testing::MatchesRegex(" {13}32\t {14}1\tvoid\\[\\] app.types .*d_heap.d:39")));
    EXPECT_THAT(log, ContainsRegex("\tint\\[string\\] app.types [^\n]*d_heap.d:41\n"));
  }
}

TEST_F(HostDHeap, ThreadsAreStoppedAndCollectionsCountedAsWithoutProbes) {
  Puppet target({program("d_heap")});
  const Daemon daemon({"--pid", target.id(), "--exact", "--ring-size", "64M"});
  target.tell("collecting-threads");
  target.tell("fiber");
  const Profile profile = d_heap(daemon);
  EXPECT_EQ(orders(profile).alloc_objects, 3 * 10 * 200 + 5 * 10);
  EXPECT_EQ(orders(profile.through({"app.keep_orders", "fiber_entryPoint"})), kept(50, kOrderBytes));

  const Json figures = daemon.status_of(target.id())["collections"].at(0);
  EXPECT_EQ(figures["count"], std::stoll(target.ask("collections")));
  EXPECT_GT(figures["longest_pause_nanos"], 0);
  EXPECT_GT(figures["pause_nanos"], figures["longest_pause_nanos"]);
  for (const char* command : {"top", "status"})
    EXPECT_THAT(daemon.answer({command}), HasSubstr("d: 30 collections"));
  EXPECT_THAT(profile.comments, Contains(HasSubstr("d: 30 collections")));
}

TEST_F(HostDHeap, AChildSeesInheritedBlocksDieAndItsParentKeepsThem) {
  Puppet target({program("d_heap")});
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("orders");
  target.tell("fork");
  const auto children = having(daemon.json({"tree"})["images"], "origin", "fork");
  ASSERT_THAT(children, SizeIs(1));
  const Profile child = d_heap(daemon, {"--pid", children[0]["pid"].dump()});
  EXPECT_LE(orders(child).inuse_objects, 10);
  EXPECT_EQ(child.labelled("type", "app.Order[]").sum("inuse_objects"), 1);
  EXPECT_EQ(orders(d_heap(daemon, {"--pid", target.id()})), kept(1000, kOrderBytes));
}

TEST_F(HostDHeap, AnErrorUnwindsThroughTheProbedFunctions) {
  for (const char* name : {"d_heap", "d_heap_gdc"}) {
    const Outcome outcome = run_d(program(name), "finalizer");
    EXPECT_THAT(outcome, Succeeds());
    EXPECT_THAT(outcome.out, HasSubstr("caught"));
  }
}

TEST_F(HostDHeap, SamplesStandForTheRest) {
  Puppet target({program("d_heap")});
  const Daemon daemon({"--pid", target.id(), "--sample", "4k", "--max-overhead", "off"});
  for (const char* command : {"many-orders", "many-orders", "collect"}) target.tell(command);
  // About 1,500 samples stand for each 100,000 objects: 15% is six standard deviations.
  const Totals seen = orders(d_heap(daemon));
  EXPECT_NEAR(static_cast<double>(seen.alloc_objects), 200'000, 30'000);
  EXPECT_NEAR(static_cast<double>(seen.inuse_objects), 100'000, 15'000);
}

TEST_F(HostDHeap, TheBudgetHolds) {
  Puppet target({program("d_heap")});
  const Daemon daemon({"--pid", target.id(), "--sample", "1M", "--max-overhead", "0.01"});
  ASSERT_TRUE(eventually([&] {
    for (const char* command : {"many-orders", "many-orders", "collect"}) target.tell(command);
    return daemon.status_of(target.id())["mode"] == "windows";
  }));
  EXPECT_THAT(daemon.answer({"top"}), HasSubstr("--max-overhead"));
  target.tell("collect");
}

TEST_F(HostDHeap, AStrippedStaticProgramNeedsItsDebugFile) {
  const std::string copy = folder_.copy(program("d_heap_static"), "app"), away = folder_ / "away/app.debug";
  output_of({"sh", "-ec",
             "mkdir away; objcopy --only-keep-debug app away/app.debug; "
             "objcopy --strip-all --add-gnu-debuglink=away/app.debug app"},
            {.directory = folder_.path()});
  ASSERT_THAT(run_d(copy, "orders"), Succeeds());
  EXPECT_THAT(read_pprof(saved()).comments, Contains(ContainsRegex("is stripped.*debug file")));
  EXPECT_THAT(read_pprof(saved()).labelled("allocator", "d").samples, IsEmpty());

  folder_.copy(away, "app.debug");
  ASSERT_THAT(run_d(copy, "orders"), Succeeds());
  EXPECT_EQ(orders(read_pprof(saved())), kept(1000, kOrderBytes));
}

TEST_F(HostDHeap, AnotherVersionIsDeclinedAndMallocStillProfiled) {
  const std::string copy = folder_.copy(program("d_heap_static"), "app");
  const std::string collect = "_D4core8internal2gc4impl12conservativeQw3Gcx11fullcollectMFNbbb";
  output_of({"objcopy", "--redefine-sym", collect + "bZm=" + collect + "Zm", copy});
  ASSERT_THAT(run_d(copy, "orders"), Succeeds());
  const Profile profile = read_pprof(saved());
  EXPECT_THAT(profile.comments, Contains(ContainsRegex("/app is not druntime 2.100.*fullcollect")));
  EXPECT_THAT(profile.labelled("allocator", "d").samples, IsEmpty());
  EXPECT_THAT(profile.labelled("allocator", "glibc").samples, Not(IsEmpty()));
  EXPECT_THAT(run({cli_path(), "export", saved(), "--format", "profilegc", "-o", "-"}),
              FailsWith(1, "heap of a D program"));
}

}  // namespace
}  // namespace allocprof::test
