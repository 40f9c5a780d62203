// How often the error bars of the default sampling hold: at a busy site, at a quiet one, and at a peak.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tests/bench/instruments.h"

namespace allocprof::test {
namespace {

// Estimates of one figure whose true value is known.
class Estimates {
 public:
  Estimates(const char* function, const char* figure, double truth)
      : function_(function), figure_(figure), truth_(truth) {}

  // With no function, it takes the view's total. A site that is not shown has the total's bar.
  void add(const Json& view) {
    const std::vector<Json> rows = having(view.at("sites"), "function", function_);
    const Json& row = rows.empty() ? view.at("total") : rows[0];
    const double estimate = rows.empty() && !function_.empty() ? 0 : row.at(figure_).get<double>();
    const double error = std::abs(estimate - truth_), bar = row.at(figure_ + "_error");
    count_++;
    covered_ += error <= bar ? 1 : 0;
    sum_ += estimate / truth_;
    bars_ += bar / truth_;
  }

  double percent_covered() const { return 100 * covered_ / count_; }
  std::string text() const {
    return fmt::format("mean {:.3f} of the truth, bars +-{:.0f}%, which held in {} of {}", sum_ / count_,
                       100 * bars_ / count_, covered_, count_);
  }

 private:
  std::string function_, figure_;
  double truth_;
  double count_ = 0, covered_ = 0, sum_ = 0, bars_ = 0;
};

constexpr int kRuns = 100, kRunsInBatch = 10;

// `command` starts a batch of processes that allocate alike.
Reading coverage_of(const Args& command, Estimates busy, Estimates quiet, Estimates peak) {
  const TempDir folder;
  const std::string file = folder / "out";
  int runs = 0, spoiled = 0;
  for (int batch = 0; batch < kRuns / kRunsInBatch;) {
    output_of(Args{cli_path(), "run", "-o", file, "--"} + command);
    const Json tree = cli_json({"tree", file});
    // After a loss the bars are so wide that they could not fail.
    if (tree.at("lost_events") != 0) {
      if (++spoiled > 5) throw std::runtime_error("the daemon keeps losing events");
      continue;
    }
    batch++;
    for (const Json& image : tree.at("images")) {
      if (image.at("alloc_bytes") < 1'000'000) continue;
      const Args top{"top", file, "--pid", image.at("pid").dump()};
      const Json at_end = cli_json(top);
      busy.add(at_end);
      quiet.add(at_end);
      peak.add(cli_json(top + Args{"--at", "peak"}));
      runs++;
    }
  }
  if (runs != kRuns) throw std::runtime_error(fmt::format("{} runs of {} were seen", runs, kRuns));
  return {std::min({busy.percent_covered(), quiet.percent_covered(), peak.percent_covered()}),
          fmt::format("\n    busy: {}\n    quiet: {}\n    peak: {}", busy.text(), quiet.text(), peak.text())};
}

Reading coverage_of_turnover(int threads) {
  // The C library allocates about 300 bytes for each thread.
  return coverage_of({program("turnover"), std::to_string(kRunsInBatch), std::to_string(threads)},
                     {"site_busy", "alloc_bytes", 240'000 * 200}, {"site_quiet", "live_bytes", 4000 * 48},
                     {"", "live_bytes", 20'000 * 200 + 4000 * 48 + threads * 300.0});
}

Reading coverage_of_slow_leak() {
  const char* script = R"(for run in $(seq "$1"); do "$0" 4 50000 1 wrapper & sleep 0.2; done; wait)";
  return coverage_of({"sh", "-c", script, program("slow_leak"), std::to_string(kRunsInBatch)},
                     {"churn", "alloc_bytes", 400 * 5e6}, {"leak", "live_bytes", 400 * 48},
                     {"", "live_bytes", 399 * 48 + 50'000});
}

}  // namespace

void add_sampling_suites(Suites& suites) {
  suites.push_back({"sampling-bars",
                    "% held, at worst",
                    {{"1 thread", [] { return coverage_of_turnover(1); }},
                     {"2,000 threads", [] { return coverage_of_turnover(2000); }},
                     {"slow_leak", coverage_of_slow_leak}},
                    1});
}

}  // namespace allocprof::test
