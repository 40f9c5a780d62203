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

// `command` starts `runs` processes that allocate alike.
Reading coverage_of(const Args& command, size_t runs, Estimates busy, Estimates quiet, Estimates peak) {
  const TempDir folder;
  // Lost events would widen the bars, so the daemon goes first when the processor is short.
  output_of(Args{cli_path(), "run", "-o", folder / "out", "--", "nice", "-n", "19"} + command);
  const Json tree = cli_json({"tree", folder / "out"});
  size_t found = 0;
  double lost = 0;
  for (const Json& image : tree.at("images")) {
    if (image.at("alloc_bytes") < 1'000'000) continue;
    const Args top{"top", folder / "out", "--pid", image.at("pid").dump()};
    const Json at_end = cli_json(top);
    busy.add(at_end);
    quiet.add(at_end);
    peak.add(cli_json(top + Args{"--at", "peak"}));
    lost = std::max(lost, at_end.at("lost_events").get<double>());
    found++;
  }
  if (found != runs) throw std::runtime_error(fmt::format("{} runs of {} were seen", found, runs));
  return {std::min({busy.percent_covered(), quiet.percent_covered(), peak.percent_covered()}),
          fmt::format("{} events lost\n    busy: {}\n    quiet: {}\n    peak: {}", lost, busy.text(),
                      quiet.text(), peak.text())};
}

Reading coverage_of_turnover(int threads) {
  constexpr size_t kRuns = 100;
  // The C library allocates about 300 bytes for each thread.
  return coverage_of({program("turnover"), std::to_string(kRuns), std::to_string(threads)}, kRuns,
                     {"site_busy", "alloc_bytes", 240'000 * 200}, {"site_quiet", "live_bytes", 4000 * 48},
                     {"", "live_bytes", 20'000 * 200 + 4000 * 48 + threads * 300.0});
}

Reading coverage_of_slow_leak() {
  const char* script = R"(for run in $(seq 100); do "$0" 4 50000 1 wrapper & sleep 0.5; done; wait)";
  return coverage_of({"sh", "-c", script, program("slow_leak")}, 100, {"churn", "alloc_bytes", 400 * 5e6},
                     {"leak", "live_bytes", 400 * 48}, {"", "live_bytes", 399 * 48 + 50'000});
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
