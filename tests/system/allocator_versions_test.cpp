// Each version of each malloc, against its own answers: its real sizes, and its newer entry points.
#include <optional>
#include <sstream>

#include "tests/system/support/debian.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

struct MallocBuild {
  std::string allocator;
  std::string library;
  std::string suite;    // Empty for the machine's own.
  std::string package;  // How the name of its package's file begins in that suite.
};

struct MallocRun {
  MallocBuild build;
  std::string gate_flag;
};

std::string name_of(const MallocRun& run) {
  return run.build.allocator + (run.build.suite.empty() ? "" : "_" + run.build.suite) +
         (run.gate_flag == "--fast" ? "_gate" : "");
}
void PrintTo(const MallocRun& run, std::ostream* out) { *out << name_of(run); }

std::vector<MallocRun> runs_of(const std::vector<MallocBuild>& under_both,
                               const std::vector<MallocBuild>& under_uprobes) {
  std::vector<MallocRun> runs;
  for (const MallocBuild& build : under_both)
    runs.insert(runs.end(), {{build, "--no-fast"}, {build, "--fast"}});
  for (const MallocBuild& build : under_uprobes) runs.push_back({build, "--no-fast"});
  return runs;
}

MallocBuild newest_glibc() { return {"glibc", "", "sid", "libc6_2.43"}; }
MallocBuild newest_jemalloc() { return {"jemalloc", "libjemalloc.so.2", "sid", "libjemalloc2_5.3.1"}; }
MallocBuild newest_mimalloc() { return {"mimalloc", "libmimalloc.so.3", "sid", "libmimalloc3_3.6.0"}; }
MallocBuild newest_tcmalloc() {
  return {"tcmalloc", "libtcmalloc_minimal.so.4", "sid", "libtcmalloc-minimal4t64_2.18"};
}

class MallocVersion : public SystemTest, public testing::WithParamInterface<MallocRun> {
 protected:
  void SetUp() override {
    SystemTest::SetUp();
    const MallocBuild& build = GetParam().build;
    if (IsSkipped() || build.suite.empty()) return;
    // An older library runs on the machine's own libc.
    root_ = debian_root(build.suite, is_older() ? Args{"libjemalloc2"}
                                                : Args{"libc6", "libgcc-s1", "libstdc++6", "libjemalloc2",
                                                       "libmimalloc3", "libtcmalloc-minimal4t64"});
    if (!root_) GTEST_SKIP() << kNoDebianSuite;
    if (contents(*root_ + "/.complete").find(build.package) == std::string::npos)
      GTEST_SKIP() << build.suite << " has moved on from " << build.package;
  }

  // Gives what this one of tests/programs printed.
  std::istringstream record(const std::string& name) const {
    const auto& [build, gate_flag] = GetParam();
    const bool has_own_libc = root_ && !is_older();
    const std::string command = has_own_libc ? folder_ / name : program(name);
    if (has_own_libc) compile_against(*root_, name + ".c", command);
    const std::string folder = root_ && !build.library.empty() ? *root_ + "/usr/lib/x86_64-linux-gnu/" : "";
    const std::string printed = output_of({cli_path(), "run", "--exact", gate_flag, "-o", file(), "--", "env",
                                           "LD_PRELOAD=" + folder + build.library, command});
    EXPECT_EQ(cli_json({"tree", file()}).at("images").back().at("mode"),
              gate_flag == "--fast" ? "gate" : "uprobes");
    return std::istringstream(printed);
  }

  std::string file() const { return folder_ / "out.pb.gz"; }

 private:
  static bool is_older() { return GetParam().build.suite == "bullseye"; }

  std::optional<std::string> root_;
};

class HostRealSizes : public MallocVersion {};

TEST_P(HostRealSizes, EqualMallocUsableSize) {
  const std::string& allocator = GetParam().build.allocator;
  std::istringstream truth = record(allocator == "musl" ? "real_sizes_musl" : "real_sizes");
  const Json as_asked = cli_json({"top", file(), "--by", "function"});
  const Json as_given = cli_json({"top", file(), "--by", "function", "--size", "real"});
  int sites = 0;
  std::string site;
  for (int64_t requested = 0, real = 0; truth >> site >> requested >> real; sites++) {
    SCOPED_TRACE(site);
    EXPECT_EQ(having(as_asked.at("sites"), "function", site).at(0).at("live_bytes"), requested);
    const Json given = having(as_given.at("sites"), "function", site).at(0);
    if (allocator == "mimalloc" && site == "site_aligned") {
      const int64_t error = std::abs(given.at("live_bytes").get<int64_t>() - real);
      EXPECT_LT(error, real / 10);
      EXPECT_GT(given.at("live_bytes_error").get<double>(), error) << given;
    } else {
      EXPECT_EQ(given.at("live_bytes_error").get<double>(), 0) << given;
      EXPECT_EQ(given.at("live_bytes"), real);
      EXPECT_EQ(given.at("live_waste_bytes"), real - requested);
    }
  }
  EXPECT_EQ(sites, allocator == "jemalloc" ? 6 : 5);
  EXPECT_EQ(as_given.at("exact") == as_asked.at("exact"), allocator != "mimalloc") << as_asked.at("warnings");
  EXPECT_THAT(read_pprof(file()).through({"site_small"}).labelled("allocator", allocator).samples,
              Not(IsEmpty()));
}

INSTANTIATE_TEST_SUITE_P(
    Host, HostRealSizes,
    testing::ValuesIn(runs_of(
        {{"glibc"}, {"jemalloc", "libjemalloc.so.2"}, {"mimalloc", "libmimalloc.so.2"}, newest_glibc()},
        {{"musl"},
         {"tcmalloc", "libtcmalloc_minimal.so.4"},
         {"jemalloc", "libjemalloc.so.2", "bullseye", "libjemalloc2_5.2.1"},
         {"mimalloc", "libmimalloc.so.3", "trixie", "libmimalloc3_3.0.1"},
         {"tcmalloc", "libtcmalloc_minimal.so.4", "trixie", "libtcmalloc-minimal4t64_2.16"},
         newest_jemalloc(),
         newest_mimalloc(),
         newest_tcmalloc()})),
    [](const auto& run) { return name_of(run.param); });

class HostEntryPoints : public MallocVersion {};

TEST_P(HostEntryPoints, EachCallCountsOnce) {
  int64_t blocks = 0, bytes = 0, freed = 0;
  record("entry_points") >> blocks >> bytes >> freed;
  const bool is_mimalloc = GetParam().build.allocator == "mimalloc";
  EXPECT_GE(blocks, is_mimalloc ? 25 : 4);
  EXPECT_GE(freed, is_mimalloc ? 9 : 3);
  const Profile profile = read_pprof(file());
  EXPECT_EQ(profile.at("site_kept"), (Totals{blocks, bytes, blocks, bytes}));
  EXPECT_EQ(profile.at("site_freed"), (Totals{freed, freed * 64, 0, 0}));
  EXPECT_THAT(cli_json({"tree", file()}).at("images").back().at("gaps"), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(
    Host, HostEntryPoints,
    testing::ValuesIn(runs_of({newest_glibc(), newest_jemalloc(), newest_mimalloc(), newest_tcmalloc()}, {})),
    [](const auto& run) { return name_of(run.param); });

using HostUncountedEntryPoint = SystemTest;

TEST_F(HostUncountedEntryPoint, IsAGapUnderTheGate) {
  const Profile profile =
      profile_run({}, {"env", "LD_PRELOAD=libmimalloc.so.2", program("entry_points"), "array"});
  EXPECT_THAT(profile.comments, Contains(ContainsRegex("warning: .*mi_reallocarr")));
}

}  // namespace
}  // namespace allocprof::test
