// allocprof explain, against programs whose memory is known by arithmetic.
#include "tests/system/support/system_test.h"
#include "tests/system/support/terminal.h"

namespace allocprof::test {
namespace {

using HostExplain = SystemTest;

// tests/programs/fragment.c: each survivor's chunk of 64 bytes keeps a page, and one in 85 keeps two.
constexpr double kSurvivorPages = 25000 * (1 + 48.0 / 4096) * 4096;
constexpr double kPinnedBytes = kSurvivorPages - 25000 * 64;
constexpr double kReturnableBytes = 25000 * 8080 - kSurvivorPages;
constexpr double kSlack = 1 << 20;

const Json& part_of(const Json& explanation, const std::string& name) {
  for (const Json& part : explanation.at("parts")) {
    if (part.at("name") == name) return part;
  }
  throw std::runtime_error("there is no part named " + name);
}

double bytes_of(const Json& explanation, const std::string& name) {
  return part_of(explanation, name).at("bytes");
}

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
  EXPECT_NEAR(bytes_of(explanation, "free space pinned by live blocks"), kPinnedBytes, kSlack) << explanation;
  EXPECT_NEAR(bytes_of(explanation, "free pages that could be returned"), kReturnableBytes, kSlack);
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
  EXPECT_NEAR(bytes_of(explanation, "heap from before the attach"), 25000 * 64, 50'000);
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

// Each script keeps objects, and prints the bytes that its runtime says they take.
TEST_F(HostExplain, ACollectorsHeapIsItsOwnPart) {
  const Args scripts[] = {{"ruby", "--disable-gems", "-robjspace", "-e",
                           R"($stdout.sync = true; puts; gets; before = ObjectSpace.memsize_of_all(Array)
100_000.times { $kept = [$kept, 1, 2, 3, 4, 5, 6, 7] * 1 }; GC.start; Thread.pass
puts ObjectSpace.memsize_of_all(Array) - before; gets)"},
                          {"/usr/bin/python3.11", "-Su", "-c",
                           R"py(import sys; print(); input(); kept = None
for _ in range(200_000): kept = (kept, 1, 2)
print(200_000 * sys.getsizeof(kept)); input())py"}};
  for (const Args& script : scripts) {
    SCOPED_TRACE(script[0]);
    Child target(script);
    target.read_line();
    const Daemon daemon({"--pid", target.id(), "--sample", "16k", "--max-overhead", "off", "--record",
                         "mapped", "--no-fast"});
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
