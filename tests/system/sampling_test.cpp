// Sampling sees quiet sites, and its figures say what it may have missed.
#include <cmath>

#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

class HostSampling : public SystemTest {
 protected:
  static constexpr double kLeakedBytes = 300 * 48;

  static Args leaking(const char* way, const char* churn_bytes, const char* churn_calls) {
    return {program("slow_leak"), "3", churn_bytes, "1", way, churn_calls};
  }

  static Json row_of(const Json& view, const char* function) {
    return having(view.at("sites"), "function", function).at(0);
  }

  // Two and a half bars are five deviations.
  static void expect_covered(const Json& row, const std::string& figure, double truth) {
    EXPECT_EQ(row.at("estimated"), true) << row;
    EXPECT_NEAR(row.at(figure).get<double>(), truth, 2.5 * row.at(figure + "_error").get<double>()) << row;
  }

  // With one interval for the whole process, the leak would get no sample and its bar would be megabytes.
  static void expect_leak_measured(const Json& view) {
    const Json leak = row_of(view, "leak");
    expect_covered(leak, "live_bytes", kLeakedBytes);
    EXPECT_LT(leak.at("live_bytes_error"), 10 * kLeakedBytes);
  }

  std::string record(const Args& flags, const Args& command) {
    const std::string file = folder_ / "out";
    output_of(Args{cli_path(), "run", "-o", file} + flags + Args{"--"} + command);
    return file;
  }
};

TEST_F(HostSampling, MeasuresASmallLeakThatSharesAWrapperWithHeavyChurn) {
  const std::string file = record({}, leaking("wrapper", "4096", "1220"));
  const Json top = cli_json({"top", file});
  expect_leak_measured(top);
  expect_covered(row_of(top, "churn"), "alloc_bytes", 300.0 * 1220 * 4096);
  EXPECT_GT(row_of(top, "churn").at("live_bytes_error"), 100'000) << "it could hide a leak of its own";
  // One sample of the churn stands for over a megabyte.
  EXPECT_LT(cli_json({"top", file, "--at", "peak"}).at("total").at("live_bytes"), 500'000);
}

TEST_F(HostSampling, TellsBlocksOfOneSizeApartByTheirCallerOrItsDepth) {
  for (const char* way : {"plain", "deeper"})
    expect_leak_measured(cli_json({"top", record({}, leaking(way, "48", "20000"))}));
}

TEST_F(HostSampling, AdmitsWhatALeakInTheChurnsOwnStratumMayHold) {
  const Json top = cli_json({"top", record({}, leaking("wrapper", "48", "2000"))});
  expect_covered(row_of(top, "leak"), "live_bytes", kLeakedBytes);
}

TEST_F(HostSampling, SeesQuietSitesWhenAttachedLateAndUnderUprobesAlone) {
  for (const Args& flags : {Args{}, {"--no-fast", "--max-overhead", "off"}}) {
    Child target({program("slow_leak"), "600", "4096", "0", "wrapper", "300"});
    target.write_line("");
    target.read_line();
    const Daemon daemon(Args{"--pid", target.id()} + flags);
    ASSERT_TRUE(eventually([&] {
      const Json status = daemon.status_of(target.id());
      return status.at("sample_bytes") > 0 && status.at("mode") == (flags.empty() ? "gate" : "uprobes");
    }));
    target.write_line(std::string(300, 'x'));
    target.read_line();
    // A ring that filled before the leak began widens its bar. One of the churn's samples would weigh more.
    const Json leak = row_of(daemon.json({"top"}), "leak");
    expect_covered(leak, "live_bytes", kLeakedBytes);
    EXPECT_LT(leak.at("live_bytes"), 4 * kLeakedBytes);
  }
}

TEST_F(HostSampling, ErrorBarsHoldWithThousandsOfThreads) {
  const std::string file = record({}, {program("turnover"), "2", "2000"});
  const std::vector<Json> children = having(cli_json({"tree", file}).at("images"), "origin", "fork");
  ASSERT_THAT(children, SizeIs(2));
  for (const Json& child : children) {
    const Json top = cli_json({"top", file, "--pid", child.at("pid").dump()});
    expect_covered(row_of(top, "site_busy"), "alloc_bytes", 240'000 * 200);
    expect_covered(row_of(top, "site_quiet"), "live_bytes", 4000 * 48);
  }
}

TEST_F(HostSampling, TheGateCountsEveryCallAndFreePastWhatItsTableHolds) {
  // Under this limit the gate takes its small table, for 126,000 blocks.
  Puppet target({"sh", "-c", "ulimit -v 1000000 && exec \"$0\"", program("puppet")});
  const Daemon daemon({"--pid", target.id(), "--exact", "--fast"});
  ASSERT_EQ(daemon.status_of(target.id()).at("mode"), "gate");
  target.tell("a 150000 32");
  target.tell("free 149000");
  EXPECT_EQ(daemon.profile().at("site_a"), (Totals{150'000, 4'800'000, 1000, 32'000}));
  EXPECT_EQ(daemon.json({"top"}).at("exact"), true);
}

}  // namespace
}  // namespace allocprof::test
