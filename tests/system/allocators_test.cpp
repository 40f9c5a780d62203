// Views of real sizes, pools, and programs in other languages. The cases cover each allocator's counts.
#include <filesystem>

#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

using HostAllocators = SystemTest;
using Pools = SystemTest;
using HostPools = SystemTest;

Json site_named(const Json& view, const std::string& function) {
  const auto sites = having(view.at("sites"), "function", function);
  if (sites.size() != 1) throw std::runtime_error("no one site is " + function + " in " + view.dump());
  return sites[0];
}

TEST_F(HostAllocators, AnExportInRealSizesKeepsBothFigures) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("a 10 25");  // glibc gives 40 bytes for 25.
  EXPECT_EQ(daemon.profile({"--size", "real"}).at("site_a"), kept(10, 40));
  EXPECT_THAT(daemon.answer({"top", "--size", "REAL"}), ContainsRegex("WASTE.*\n400 B +150 B"));
  const std::string file = folder_ / "real.pb.gz";
  daemon.answer({"export", "--size", "real", "-o", file});
  EXPECT_EQ(site_named(cli_json({"top", file}), "site_a").at("live_bytes"), 250);
  EXPECT_THAT(daemon.cli({"top", "--size", "big"}), FailsWith(2, "neither requested nor real"));
}

TEST_F(HostAllocators, AResizeOfABlockFromBeforeTheAttachHasAnEstimatedSize) {
  for (const char* gate_flag : {"--no-fast", "--fast"}) {
    Child target({program("real_sizes"), "shrink"}, {.environment = {"LD_PRELOAD=libtcmalloc_minimal.so.4"}});
    target.read_line();
    const Daemon daemon({"--pid", target.id(), "--exact", gate_flag});
    target.write_line("");
    const double real = std::stod(target.read_line());
    const Json given = site_named(daemon.json({"top", "--size", "real"}), "site_shrunk");
    EXPECT_NEAR(given.at("live_bytes").get<double>(), real, given.at("live_bytes_error").get<double>())
        << given;
    EXPECT_THAT(daemon.answer({"top", "--size", "real"}), ContainsRegex("~.*site_shrunk"));
    EXPECT_THAT(daemon.answer({"top"}), Not(HasSubstr("~")));
  }
}

TEST_F(HostAllocators, DestroyingAHeapOfMimallocsIsAdmitted) {
  for (const char* gate_flag : {"--no-fast", "--fast"}) {
    const Profile profile = profile_run({"--exact", gate_flag}, {program("destroyed_heap")});
    EXPECT_EQ(profile.at("site_doomed").alloc_space, 10 * 100);
    EXPECT_THAT(profile.comments, Contains(HasSubstr("mi_heap_destroy freed blocks")));
  }
}

// A call that is sampled out must not get a second chance in the function that it calls.
TEST_F(HostAllocators, ALinkedInMimallocCountsEachCallOnce) {
  for (const char* name : {"linked_mimalloc", "linked_mimalloc_static"}) {
    const Profile profile = profile_run({"--sample", "4k"}, {program(name)});
    const Totals linked = profile.labelled("allocator", "mimalloc").at("site_linked");
    EXPECT_NEAR(static_cast<double>(linked.alloc_space), 20e6, 2e6) << name;
    EXPECT_NEAR(static_cast<double>(linked.inuse_space), 10e6, 1e6) << name;
    EXPECT_EQ(profile.labelled("allocator", "glibc").at("site_glibc"), kept(1, 1 << 20)) << name;
  }
}

TEST_F(HostAllocators, MimallocsSizesInWordsCountAsBytes) {
  const Profile profile = profile_run({"--exact"}, {program("linked_mimalloc"), "words"});
  EXPECT_EQ(profile.at("site_words"), (Totals{4, 120, 4, 120}));
}

TEST_F(HostAllocators, AThreadsFirstCallIsNotLostToATimer) {
  const Profile profile =
      profile_run({"--exact", "--no-fast", "--max-overhead", "off"}, {program("new_threads"), "3000"});
  EXPECT_EQ(profile.at("site_in_thread"), kept(3000, 100));
}

TEST_F(HostAllocators, ARustSiteIsPastTheAllocationLibrary) {
  const std::string file = folder_ / "rust.pb.gz";
  output_of({cli_path(), "run", "--exact", "-o", file, "--", program("rust_sites")});
  const Json view = cli_json({"top", file, "--by", "function"});
  EXPECT_EQ(site_named(view, "rust_sites::site_vector").at("live_bytes"), 5000);
  EXPECT_EQ(site_named(view, "rust_sites::site_boxed").at("live_bytes"), 30 * 40);
  EXPECT_EQ(site_named(view, "rust_sites::site_text").at("live_bytes"), 20 * 7);
}

TEST_F(HostAllocators, AGoProgramIsUnharmedAndItsHeapIsNamed) {
  for (const char* gate_flag : {"--no-fast", "--fast"}) {
    const std::string file = folder_ / "go.pb.gz";
    EXPECT_EQ(output_of({cli_path(), "run", "--exact", gate_flag, "-o", file, "--", program("go_and_c")}),
              "unharmed\n");
    const Profile profile = read_pprof(file);
    EXPECT_EQ(profile.at("site_in_c"), kept(40, 123));
    EXPECT_THAT(profile.comments, Contains(HasSubstr("The Go heap is not covered")));
  }
}

TEST_F(HostAllocators, AJvmIsUnharmedAndItsHeapIsNamed) {
  for (const char* gate_flag : {"--no-fast", "--fast"}) {
    const std::string file = folder_ / "java.pb.gz";
    EXPECT_THAT(output_of({cli_path(), "run", gate_flag, "-o", file, "--", "/usr/bin/java", "--version"}),
                HasSubstr("Runtime Environment"));
    const Profile profile = read_pprof(file);
    EXPECT_GT(profile.at("JNI_CreateJavaVM").alloc_space, 0);
    EXPECT_THAT(profile.comments, Contains(HasSubstr("The Java heap is not covered")));
  }
}

TEST_F(HostAllocators, RedisGrowsByWhatItSaysItself) {
  for (const char* gate_flag : {"--no-fast", "--fast"}) {
    SCOPED_TRACE(gate_flag);
    const std::string socket = folder_ / "redis";
    Child server({"redis-server", "--port", "0", "--unixsocket", socket, "--save", ""},
                 {.directory = folder_.path()});
    ASSERT_TRUE(eventually([&] { return run({"redis-cli", "-s", socket, "ping"}).out == "PONG\n"; }));
    const auto used_memory = [&] {
      const std::string info = output_of({"redis-cli", "-s", socket, "info", "memory"});
      return std::stod(info.substr(info.find("used_memory:") + strlen("used_memory:")));
    };
    const Daemon daemon({"--pid", server.id(), "--exact", gate_flag});
    const double before = used_memory();
    output_of({"redis-benchmark", "-s", socket, "-t", "set", "-n", "4000", "-r", "1000000", "-d", "300", "-c",
               "1"});
    const double growth = used_memory() - before;
    const Json view = daemon.json({"top", "--size", "real"});
    RecordProperty(gate_flag + 2, std::to_string(view.at("total").at("live_bytes").get<double>() / growth));
    EXPECT_GT(growth, 4000 * 300);
    EXPECT_NEAR(view.at("total").at("live_bytes").get<double>(), growth, growth * 0.05);
    EXPECT_THAT(daemon.status_of(server.id()).at("allocators"), Contains("jemalloc"));
  }
}

Args pool_flags(const std::string& file) {
  return {"--exact", "--probe",
          "pool=" + file + ": pool_alloc(_, size), pool_free(_, address), pool_create()", "--probe",
          file + ":Slab::take(this, bytes=48)"};
}

void expect_pools(const Profile& profile) {
  EXPECT_EQ(profile.labelled("allocator", "pool").at("site_pooled"), (Totals{200, 20000, 120, 12000}));
  EXPECT_EQ(profile.at("site_pooled").inuse_space, 12000) << "its chunks must not count as well";
  EXPECT_EQ(profile.at("site_create"), Totals{});
  EXPECT_EQ(profile.at("site_oversized"), kept(20, 3000));
  EXPECT_EQ(profile.labelled("allocator", "glibc").at("site_plain"), kept(20, 77));
  EXPECT_EQ(profile.labelled("allocator", "Slab::take").at("site_node"), kept(20, 48));
}

TEST_F(Pools, EachByteCountsOnce) {
  expect_pools(profile_run(pool_flags(program("pools")), {program("pools")}));
}

TEST_F(HostPools, EachByteCountsOnceUnderTheGateAndEachMechanism) {
  expect_pools(profile_run(pool_flags("./pools") + Args{"--fast"}, {"./pools"},
                           {.directory = std::filesystem::path(program("pools")).parent_path()}));
  expect_pools(profile_run(pool_flags("pool*") + Args{"--mechanism", "perf"}, {program("pools")}));
}

TEST_F(HostPools, CanBeAddedToAProcessThatIsBeingProfiled) {
  Child target({program("pools"), "wait"});
  ASSERT_EQ(target.read_line(), "up");
  const Daemon daemon({"--pid", target.id(), "--no-children"});
  daemon.answer(Args{"attach", "--pid", target.id(), "--no-children"} + pool_flags("pools"));
  target.write_line("");
  ASSERT_EQ(target.read_line(), "done");
  expect_pools(daemon.profile());
}

TEST_F(HostPools, AWrongSpecIsExplained) {
  Child target({program("pools"), "wait"});
  ASSERT_EQ(target.read_line(), "up");
  const Daemon daemon({});
  const auto attach = [&](const std::string& spec) {
    return daemon.cli({"attach", "--pid", target.id(), "--probe", spec});
  };
  EXPECT_THAT(attach("pools: pool_aloc(_, size)"),
              FailsWith(1, "no function pool_aloc; near matches: pool_alloc"));
  EXPECT_THAT(attach("pools: take(bytes=8)"), FailsWith(1, "no function take; near matches: .*Slab::take"));
  EXPECT_THAT(attach("pools: pool_alloc(_, length)"), FailsWith(1, "'length' is not one of size"));
  EXPECT_THAT(attach("pools: pool_free(_, address)"), FailsWith(1, "none of its functions has a size"));
  EXPECT_THAT(attach("pools: f(_, _, _, _, _, _, size)"), FailsWith(1, "first six"));
  EXPECT_THAT(attach("pool_alloc(_, size)"), FailsWith(1, "names no file"));
  EXPECT_THAT(attach("/no/such/file: f(size)"), FailsWith(1, "/no/such/file is not a program"));
  EXPECT_THAT(daemon.json({"status"}).at("processes"), IsEmpty());
  EXPECT_THAT(
      run({cli_path(), "run", "--probe", program("pools") + ": pool_fre(size)", "--", program("pools")}),
      FailsWith(1, "no function pool_fre; near matches: pool_free"));
}

}  // namespace
}  // namespace allocprof::test
