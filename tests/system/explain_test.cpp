// allocprof explain, against programs whose memory is known by arithmetic.
#include <cmath>

#include "tests/system/support/memory.h"
#include "tests/system/support/system_test.h"
#include "tests/system/support/terminal.h"

namespace allocprof::test {
namespace {

using HostExplain = SystemTest;

// tests/programs/fragment.c: each survivor's chunk of 64 bytes keeps a page, and one in 85 keeps two.
constexpr double kSurvivorPages = 25000 * (1 + 48.0 / 4096) * 4096;
constexpr double kPinnedBytes = kSurvivorPages - 25000 * 64;
constexpr double kReturnableBytes = 25000 * 8080 - kSurvivorPages;
// As often, the links of the next free chunk lie on a further page, which malloc_trim keeps.
constexpr double kLinkPages = 25000 * 48;
constexpr double kSlack = 1 << 20;

void expect_to_add_up(const Json& explanation, const std::string& pid) {
  const std::string status = contents("/proc/" + pid + "/status");
  const double rss = std::stod(status.substr(status.find("VmRSS:") + 6)) * 1024;
  double sum = 0;
  for (const Json& part : explanation.at("parts")) sum += part.at("bytes").get<double>();
  EXPECT_NEAR(sum, rss, rss * 0.01);
  EXPECT_NEAR(explanation.at("rss_bytes").get<double>(), rss, rss * 0.01);
  EXPECT_LT(bytes_of(explanation, "unexplained"), rss * 0.01) << explanation;
}

void expect_fragments(const Json& explanation, const std::string& pid) {
  expect_to_add_up(explanation, pid);
  EXPECT_NEAR(bytes_of(explanation, "free space pinned by live blocks"), kPinnedBytes + kLinkPages, kSlack)
      << explanation;
  EXPECT_NEAR(bytes_of(explanation, "free pages that could be returned"), kReturnableBytes - kLinkPages,
              kSlack);
}

void set_to_work(Child& target) {
  target.write_line("");
  target.read_line();
}

TEST_F(HostExplain, FragmentationIsChargedToTheSurvivors) {
  Child target({program("fragment")});
  target.read_line();
  const Daemon daemon({"--pid", target.id(), "--exact"});
  set_to_work(target);

  const Json explanation = daemon.json({"explain", "--pid", target.id()});
  expect_fragments(explanation, target.id());
  EXPECT_EQ(part_of(explanation, "live heap"),
            (Json{{"name", "live heap"}, {"bytes", 25000 * 48}, {"estimated", false}}));
  EXPECT_EQ(bytes_of(explanation, "rounding"), 25000 * 16);
  const Json& worst = explanation.at("pinning").at(0);
  EXPECT_EQ(worst.at("function"), "index_entry");
  EXPECT_NEAR(worst.at("bytes").get<double>(), kPinnedBytes, kSlack);
  EXPECT_THAT(lines_of(daemon.answer({"explain", "--pid", target.id()})).back(),
              ContainsRegex("index_entry.*malloc_trim"));

  EXPECT_THAT(daemon.answer({"top"}),
              ContainsRegex("The heap explains 1.14 MiB of its 19[0-9] MiB of growth"));
  const Terminal top({cli_path(), "top", "--socket", daemon.socket()});
  top.await("index_entry");
  top.press({"m"});
  top.await("free space pinned by live blocks.*The heap is fragmented");
}

TEST_F(HostExplain, AThreadsArenasAreReadWithNoDaemonAndNoHistory) {
  Child target({program("fragment"), "thread"});
  target.read_line();
  set_to_work(target);
  const Json explanation = cli_json({"explain", "--pid", target.id()});
  expect_fragments(explanation, target.id());
  EXPECT_NEAR(bytes_of(explanation, "live heap"), 25000 * 64, 50'000);
  EXPECT_THAT(explanation.at("pinning"), IsEmpty());
}

TEST_F(HostExplain, SampledFiguresAreMarked) {
  Child target({program("fragment")});
  target.read_line();
  const Daemon daemon({"--pid", target.id(), "--sample", "4k", "--max-overhead", "off"});
  set_to_work(target);
  const Json explanation = daemon.json({"explain", "--pid", target.id()});
  expect_fragments(explanation, target.id());
  EXPECT_EQ(part_of(explanation, "live heap").at("estimated"), true);
  EXPECT_EQ(explanation.at("pinning").at(0).at("function"), "index_entry");
  EXPECT_EQ(explanation.at("pinning").at(0).at("estimated"), true);
}

// tcmalloc keeps the survivors together, and holds on to the pages of the rows.
TEST_F(HostExplain, AnotherAllocatorsFreePagesAreFoundFromItsCalls) {
  Child target({program("fragment")},
               {.environment = {"LD_PRELOAD=libtcmalloc_minimal.so.4", "TCMALLOC_RELEASE_RATE=0"}});
  target.read_line();
  const Daemon daemon({"--pid", target.id(), "--exact", "--record", "mapped"});
  set_to_work(target);
  const Json explanation = daemon.json({"explain", "--pid", target.id()});
  expect_to_add_up(explanation, target.id());
  EXPECT_EQ(bytes_of(explanation, "live heap"), 25000 * 48);
  EXPECT_NEAR(bytes_of(explanation, "free pages that could be returned"), 25000 * 8192, 8 * kSlack);
  EXPECT_LT(bytes_of(explanation, "free space pinned by live blocks"), kSlack);
}

// The script keeps objects, and prints the bytes that its runtime says they take.
TEST_F(HostExplain, ACollectorsHeapIsItsOwnPart) {
  Child target({"ruby", "--disable-gems", "-robjspace", "-e",
                R"($stdout.sync = true; puts; gets; before = ObjectSpace.memsize_of_all(Array)
100_000.times { $kept = [$kept, 1, 2, 3, 4, 5, 6, 7] * 1 }; GC.start; Thread.pass
puts ObjectSpace.memsize_of_all(Array) - before; gets)"});
  target.read_line();
  const Daemon daemon(
      {"--pid", target.id(), "--sample", "16k", "--max-overhead", "off", "--record", "mapped"});
  const double before = bytes_of(daemon.json({"explain", "--pid", target.id()}), "collector heaps");
  target.write_line("");
  const double kept = std::stod(target.read_line());
  const Json explanation = daemon.json({"explain", "--pid", target.id()});
  expect_to_add_up(explanation, target.id());
  // It also holds garbage, and what the scratch heap has touched.
  EXPECT_GT(bytes_of(explanation, "collector heaps") - before, kept * 0.9) << explanation;
  EXPECT_LT(bytes_of(explanation, "live heap") + bytes_of(explanation, "direct mappings"), kept / 20)
      << explanation;
  EXPECT_THAT(daemon.answer({"explain", "--pid", target.id()}),
              HasSubstr("A garbage collector's heap is the largest"));
}

TEST_F(HostExplain, TheHeapOfGoIsACollectorsEvenBesideC) {
  Child target({program("go_keeps")});
  target.read_line();
  set_to_work(target);
  EXPECT_GT(bytes_of(cli_json({"explain", "--pid", target.id()}), "collector heaps"), 32 * kSlack);
  const Daemon daemon({"--pid", target.id(), "--record", "mapped"});
  set_to_work(target);
  set_to_work(target);
  const Json explanation = daemon.json({"explain", "--pid", target.id()});
  EXPECT_GT(bytes_of(explanation, "collector heaps"), 96 * kSlack) << explanation;
  EXPECT_LT(bytes_of(explanation, "direct mappings"), 4 * kSlack);
}

// Its arenas lie next to the libraries' data, and the kernel merges the two.
TEST_F(HostExplain, PythonsPoolsAreDivided) {
  Child target({"/usr/bin/python3.11", "-Suc", R"py(import sys; print(); input()
kept = [str(number) * 10 for number in range(10**5, 3 * 10**5)]; print(sys.getsizeof(kept[0])); input()
del kept[::2]; print(); input())py"});
  target.read_line();
  const Json at_first = cli_json({"explain", "--pid", target.id()});
  const auto growth = [&](const char* part) {
    const Json explanation = cli_json({"explain", "--pid", target.id()});
    expect_to_add_up(explanation, target.id());
    return bytes_of(explanation, part) - bytes_of(at_first, part);
  };
  target.write_line("");
  const double each = std::ceil(std::stod(target.read_line()) / 16) * 16;
  EXPECT_NEAR(growth("live heap"), 200'000 * (each + 8), kSlack);
  EXPECT_LT(growth("static data"), kSlack / 4);
  set_to_work(target);
  EXPECT_NEAR(growth("free space pinned by live blocks"), 100'000 * each, kSlack);
}

TEST_F(HostExplain, ThePlacedGateIsNoMappingOfTheProgram) {
  Child target({"/usr/bin/python3.11", "-Suc", R"py(import sys; print(); input(); kept = None
for number in range(200_000): kept = (kept, 1, 2, 3)
print(200_000 * sys.getsizeof(kept)); input())py"});
  target.read_line();
  const Daemon daemon(
      {"--pid", target.id(), "--sample", "16k", "--max-overhead", "off", "--record", "mapped"});
  ASSERT_EQ(daemon.status_of(target.id()).at("mode"), "gate");
  target.write_line("");
  const double kept = std::stod(target.read_line());
  const Json explanation = daemon.json({"explain", "--pid", target.id()});
  expect_to_add_up(explanation, target.id());
  EXPECT_GT(bytes_of(explanation, "live heap"), kept * 0.9) << explanation;
  EXPECT_LT(bytes_of(explanation, "direct mappings"), kept / 100) << explanation;
}

TEST_F(HostExplain, TheDaemonOfRunOrTopIsUsed) {
  Child running(
      {cli_path(), "run", "--exact", "--", "sh", "-c", "echo $$; exec \"$0\"", program("fragment")});
  const std::string pid = running.read_line();
  running.read_line();
  set_to_work(running);
  EXPECT_EQ(cli_json({"explain", "--pid", pid}).at("pinning").at(0).at("function"), "index_entry");

  Child target({program("fragment")});
  target.read_line();
  const Child top({cli_path(), "top", "--pid", target.id(), "--once", "--duration", "1h"});
  EXPECT_TRUE(eventually([&] { return cli_json({"explain", "--pid", target.id()}).at("notes").empty(); }));
}

TEST_F(HostExplain, DirectMappingsAreNotHeap) {
  Child target({program("pages")});
  target.read_line();
  const Daemon daemon({"--pid", target.id(), "--record", "mapped"});
  target.write_line("touch");
  target.read_line();
  const Json explanation = daemon.json({"explain", "--pid", target.id()});
  expect_to_add_up(explanation, target.id());
  // 30 MiB of small pages, and up to four huge ones.
  EXPECT_NEAR(bytes_of(explanation, "direct mappings"), 34 * kSlack, 4 * kSlack);
  EXPECT_EQ(explanation.at("mapping").at(0).at("function"), "raw_map");
  EXPECT_GT(bytes_of(explanation, "stacks"), 0);
  EXPECT_GT(bytes_of(explanation, "files"), 0);
  EXPECT_THAT(daemon.cli({"explain", "--pid", "2147483647"}), FailsWith(1, "there is no process"));
  EXPECT_THAT(daemon.cli({"explain"}), FailsWith(2, "--pid is required"));
}

}  // namespace
}  // namespace allocprof::test
