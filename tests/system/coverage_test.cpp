// A profile is exact only if every allocator in the process is covered, and says where else it has grown.
#include <fmt/core.h>

#include <algorithm>

#include "tests/system/support/debian.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

class HostCoverage : public SystemTest {
 protected:
  static constexpr double kGrowth = 96 << 20;  // As in unseen.c.

  std::string record(const Args& flags, const Args& command) const {
    std::string file = folder_ / "out.pb.gz";
    output_of(Args{cli_path(), "run", "-o", file} + flags + Args{"--"} + command);
    return file;
  }

  static void expect_growth(const Json& image, const std::string& place) {
    const Json& growth = image.at("unseen_growth");
    ASSERT_FALSE(growth.is_null()) << image;
    EXPECT_EQ(growth.at("place"), place);
    EXPECT_NEAR(growth.at("bytes").get<double>(), kGrowth, kGrowth / 10);
  }

  // Line breaks depend on the pid.
  static std::string unwrapped(std::string text) {
    std::ranges::replace(text, '\n', ' ');
    return text;
  }
};

TEST_F(HostCoverage, AnAllocatorOfAProgramsOwnShowsInAFile) {
  const std::string file = record({}, {program("unseen"), "mmap"});
  expect_growth(cli_json({"tree", file}).at("images").back(), "mappings");
  EXPECT_THAT(read_pprof(file).comments, Contains("allocprof: not exact"));
  EXPECT_THAT(unwrapped(output_of({cli_path(), "leaks", file})),
              ContainsRegex("Leaks cannot be ruled out, since process .* in anonymous mappings"));
}

TEST_F(HostCoverage, CoarseSamplingDoesNotHideAProgramsOwnMappings) {
  const std::string file = record({"--sample", "64m"}, {program("unseen"), "mmap"});
  expect_growth(cli_json({"tree", file}).at("images").back(), "mappings");
}

TEST_F(HostCoverage, GrowthAfterAnAttachIsPlacedAndAFragmentedHeapIsNone) {
  struct Way {
    std::string name, flag, place;
    size_t gaps = 0;
  };
  const Way ways[] = {{"mmap", "--fast", "mappings", 1},     {"populate", "--no-fast", "mappings", 1},
                      {"sbrk", "--no-fast", "break", 1},     {"disguised", "--fast", "malloc_heap", 1},
                      {"mixed", "--fast", "malloc_heap", 1}, {"static", "--no-fast", "static_data"},
                      {"thread", "--no-fast", "stacks"},     {"fragments", "--fast", ""}};
  const Daemon daemon({});
  for (const Way& way : ways) {
    SCOPED_TRACE(way.name);
    Puppet target({program(way.name == "static" ? "unseen_with_table" : "unseen"), way.name});
    daemon.answer({"attach", "--pid", target.id(), way.flag});
    target.tell("");
    // Growth without page faults is believed at the second look.
    daemon.json({"status"});
    const Json image = daemon.status_of(target.id());
    if (way.place.empty()) {
      EXPECT_TRUE(image.at("unseen_growth").is_null()) << image;
    } else {
      expect_growth(image, way.place);
    }
    EXPECT_THAT(image.at("gaps"), SizeIs(way.gaps));
  }
}

TEST_F(HostCoverage, ABlockThatWasFreedBeforeTheEndIsNotUnseenGrowth) {
  EXPECT_THAT(read_pprof(record({}, {program("unseen"), "passing"})).comments, Contains("allocprof: exact"));
}

TEST_F(HostCoverage, LeaksNamesTheRuntimeWhoseHeapGrows) {
  const std::string script = R"(
    const fs = require("fs"), kept = [], wait = () => fs.readSync(0, Buffer.alloc(1));
    fs.writeSync(1, process.pid + "\n");
    wait();
    for (let i = 0; i < 96; i++) kept.push(new Array(1 << 17).fill(1.5));
    fs.writeSync(1, "ok\n");
    wait();
    console.log(kept.length);)";
  const std::pair<std::string, Args> runtimes[] = {{"Go", {program("go_and_c"), "grow"}},
                                                   {"V8", {"node", "-e", script}}};
  const Daemon daemon({});
  for (const auto& [name, command] : runtimes) {
    SCOPED_TRACE(name);
    Puppet target(command);
    daemon.answer({"attach", "--pid", target.id()});
    EXPECT_THAT(daemon.status_of(target.id()).at("gaps"),
                Contains(fmt::format("The {} heap is not covered.", name)));
    target.tell("");
    expect_growth(daemon.status_of(target.id()), "runtime_heap");
    const std::string report = unwrapped(daemon.answer({"leaks", "--pid", target.id()}));
    EXPECT_THAT(report, ContainsRegex(fmt::format("Leaks cannot be ruled out, since .*the {} heap", name)));
    EXPECT_THAT(report, Not(HasSubstr("No leak")));
  }
}

TEST_F(HostCoverage, AStrippedAllocatorIsNamedBeforeItGrows) {
  for (const std::string name : {"jemalloc", "tcmalloc"}) {
    const Profile profile = profile_run({}, {program("stripped_allocator_" + name)});
    EXPECT_THAT(profile.comments, Contains("allocprof: not exact"));
    EXPECT_THAT(profile.comments, Contains(HasSubstr(fmt::format("The {} heap is not covered", name))));
  }
}

TEST_F(HostCoverage, LeaksAreNotRuledOutWhileCallsGoAroundTheGate) {
  const std::string file = record({}, {program("gate_bypass"), "dlmopen"});
  EXPECT_THAT(unwrapped(output_of({cli_path(), "leaks", file})), HasSubstr("not every heap here is covered"));
}

TEST_F(HostCoverage, ARewrittenPltIsAGapUnderTheGateAndIsCountedWithoutIt) {
  // Marking a PLT takes binutils 2.42, and rewriting it glibc 2.39.
  const auto root = debian_root("trixie", {"libc6", "binutils-x86-64-linux-gnu", "libbinutils", "libctf0",
                                           "libsframe1", "libjansson4"});
  if (!root) GTEST_SKIP() << kNoDebianSuite;
  const std::string host = folder_ / "host", plugin = host + "_plugin.so";
  compile_against(*root, "gate_bypass.c", host);
  output_of({"gcc", "-O2", "-fno-builtin", "-fPIC", "-DPLUGIN", "-c",
             source_path("tests/programs/gate_bypass.c"), "-o", host + ".o"});
  output_of(with_libraries_of(*root, "",
                              {*root + "/usr/bin/x86_64-linux-gnu-ld.bfd", "-shared", "-z", "mark-plt", "-z",
                               "now", host + ".o", "-o", plugin}));
  const auto command = [&](const std::string& setting) {
    return Args{"env", "GLIBC_TUNABLES=glibc.cpu.plt_rewrite=" + setting, "LD_PRELOAD=" + plugin, host,
                "plain"};
  };
  EXPECT_THAT(profile_run({}, command("1")).comments, Contains(ContainsRegex("warning: .*plt_rewrite")));
  EXPECT_EQ(profile_run({"--no-fast"}, command("1")).at("site_plugin"), kept(1, 100000));
  const Profile untouched = profile_run({}, command("0"));
  EXPECT_EQ(untouched.at("site_plugin"), kept(1, 100000));
  EXPECT_THAT(untouched.comments, Contains("allocprof: exact"));
}

}  // namespace
}  // namespace allocprof::test
