// What the commands show of a process that was probed in windows.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "cli/explain_report.h"
#include "cli/reports.h"
#include "daemon/serve/prometheus.h"
#include "profile/formats/profile_file.h"
#include "profile/model/summary.h"
#include "profile/views/viewer.h"
#include "tests/system/support/child.h"
#include "tests/unit/profile/example_profile.h"

namespace allocprof::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kWhyWindows = "Its probes cost over 5% of a core; leave out --no-fast.";

class Windows : public testing::Test {
 protected:
  // `busy` allocated most, and `lucky` has a block that the last window saw.
  Windows() {
    isolate_environment();
    wire::Image& server = builder_.image(0, 100, "server", wire::Image::ATTACH);
    server.set_observation(wire::Image::WINDOWS);
    server.set_coverage(0.1);
    server.add_unknown_live_allocators("glibc");
    server.set_why_windows(kWhyWindows);
    builder_.sample(1, {"lucky", "main"}, blocks(10, 100), blocks(1, 100));
    builder_.sample(1, {"busy", "main"}, blocks(2048, 1024), {});
  }

  wire::Image& server() { return builder_.profile.images[0]; }

  // Only a collector is in windows now, and malloc, which holds 3 KiB at `kept`, is seen whole.
  void gate_malloc() {
    builder_.profile.labels.emplace_back("ruby");
    server().add_allocators("ruby");
    server().set_unknown_live_allocators(0, "ruby");
    for (profile::Sample& sample : builder_.profile.samples) sample.allocator = 2;
    builder_.sample(1, {"kept", "main"}, blocks(4, 1024), blocks(3, 1024));
  }

  std::string saved() {
    write_file(folder_ / "heap", profile::encode_pprof(builder_.profile).value());
    return folder_ / "heap";
  }
  std::string shown(const std::string& command) { return output_of({cli_path(), command, saved()}); }
  nlohmann::json top_json() {
    return nlohmann::json::parse(output_of({cli_path(), "top", saved(), "--json"}));
  }
  std::string metrics() {
    return serve::metrics_text(profile::Scope::create(builder_.profile, {}).value(), {});
  }

  static std::string joined(const cli::TextLines& lines) {
    std::string text;
    for (const cli::TextLine& line : lines) text += line.text() + "\n";
    return text;
  }

  TempDir folder_;
  ProfileBuilder builder_;
};

TEST_F(Windows, TopSaysThatTheLiveHeapIsUnknownAndSortsByAllocation) {
  EXPECT_THAT(shown("top"), AllOf(ContainsRegex("\nlive +unknown\n"), Not(HasSubstr("LIVE")),
                                  ContainsRegex("busy.*lucky"), HasSubstr(kWhyWindows)));
  const auto top = top_json();
  EXPECT_EQ(top["live_heap"], "unknown");
  EXPECT_EQ(top["sites"][0]["function"], "busy");
  EXPECT_EQ(top["total"]["live_bytes"], 100);
  EXPECT_EQ(top["total"]["live_is_unknown"], true);
}

TEST_F(Windows, TheLiveHeapIsUnknownEvenIfNoWindowSawACall) {
  builder_.profile.samples.clear();
  EXPECT_THAT(shown("top"), ContainsRegex("\nlive +unknown\n"));
  EXPECT_THAT(shown("leaks"), ContainsRegex("\nlive +unknown\n"));
}

TEST_F(Windows, NoOtherViewGivesALiveFigure) {
  EXPECT_THAT(shown("tree"), AllOf(ContainsRegex("100 +\\? +~2.00 MiB"), HasSubstr(kWhyWindows)));
  EXPECT_THAT(shown("leaks"), AllOf(HasSubstr("Leaks cannot be judged"), Not(HasSubstr("No leak")),
                                    Not(HasSubstr("steady")), HasSubstr(kWhyWindows)));
  EXPECT_THAT(metrics(),
              AllOf(Not(HasSubstr("allocprof_live_bytes")), HasSubstr("\nallocprof_live_heap_known 0\n")));

  wire::ViewRequest request;
  request.add_queries();
  const wire::View view = profile::Viewer().view(builder_.profile, request)->views(0);
  EXPECT_THAT(joined(cli::run_report(view, view, view, 200, cli::peak_lines(view, view, 200))),
              AllOf(ContainsRegex("\nlive +unknown\npeak +unknown\n\n"), Not(HasSubstr("LIVE"))));

  wire::Explanation explanation;
  explanation.set_unknown_live_warning(profile::unknown_live_warning(server()));
  EXPECT_THAT(joined(cli::explanation_report(explanation, 200)), HasSubstr(kWhyWindows));
}

TEST_F(Windows, ADiffIsUnknownAndDoesNotPassALimit) {
  const Outcome diff = run({cli_path(), "diff", saved(), saved(), "--fail-over", "1g"});
  EXPECT_THAT(diff.out, AllOf(ContainsRegex("\nlive +unknown\n"), Not(HasSubstr("Nothing changed"))));
  EXPECT_THAT(diff.err, HasSubstr("cannot be judged"));
  EXPECT_EQ(diff.status, 1);
}

TEST_F(Windows, ALowerBoundHasNoErrorBarAndAllowsForSampling) {
  server().set_totals_are_lower_bounds(true);
  builder_.profile.samples[1].allocated.variance = 1e10;  // The 95% error is 196,000 bytes.
  EXPECT_THAT(shown("top"),
              AllOf(ContainsRegex("allocated +at least 1.81 MiB"), ContainsRegex(">=1000 B +>=10 +lucky"),
                    ContainsRegex("warning: [^\n]*lower bound"), Not(HasSubstr("+-"))));
  const auto total = top_json()["total"];
  EXPECT_EQ(total["alloc_bytes"], 1000 + 2'097'152 - 196'000);
  EXPECT_EQ(total["alloc_bytes_error"], 0);
  EXPECT_EQ(total["alloc_is_lower_bound"], true);
}

TEST_F(Windows, AnAllocatorThatWasNotInWindowsStaysExact) {
  gate_malloc();
  server().set_totals_are_lower_bounds(true);
  EXPECT_THAT(shown("top"),
              AllOf(HasSubstr("partly unknown (ruby); the rest is 3.00 KiB in 3 objects"),
                    ContainsRegex("\n *3.00 KiB +3 +4.00 KiB +4 +kept[^\n]*\n *\\? +\\? +>=2.00 MiB"),
                    HasSubstr("the live heap of ruby is unknown")));
  EXPECT_EQ(top_json()["live_heap"], "partial");
  EXPECT_THAT(metrics(), HasSubstr("\nallocprof_live_bytes 3072\n"));
  EXPECT_THAT(shown("leaks"), HasSubstr("Leaks cannot be ruled out"));
}

TEST_F(Windows, AFileOfVersion1ShowsThemThroughItsCoverage) {
  server().clear_observation();
  server().clear_unknown_live_allocators();
  server().clear_why_windows();
  server().set_mode("windows");
  EXPECT_THAT(shown("top"), AllOf(ContainsRegex("\nlive +unknown\n"), Not(HasSubstr("--fast"))));
  EXPECT_EQ(profile::read_profile(saved())->images[0].observation(), wire::Image::WINDOWS);
}

TEST_F(Windows, TheGatesPauseIsSaidOnceForAllProcesses) {
  builder_.image(1, 101, "worker", wire::Image::FORK).set_gate_pause_seconds(0.002);
  wire::Image& of_version_1 = builder_.image(1, 102, "worker", wire::Image::FORK);
  of_version_1.clear_observation();
  of_version_1.add_notes("Placing the gate paused it for 3.25 ms.");
  EXPECT_THAT(top_json()["notes"].get<Args>(),
              testing::ElementsAre(HasSubstr("the gate paused 2 processes for at most 3.25 ms")));
}

}  // namespace
}  // namespace allocprof::test
