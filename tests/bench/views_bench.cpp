// Times views and exports of a synthetic profile: views_bench [--page] [STACKS...]
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <random>

#include "profile/formats/exports.h"
#include "profile/formats/profile_file.h"
#include "profile/views/viewer.h"
#include "tests/system/support/browser.h"

namespace allocprof::profile {
namespace {

constexpr uint32_t kFrames = 24;
constexpr uint32_t kProcesses = 8;

// The hard case: stacks share no callers, and their frames are drawn evenly from all locations.
Profile synthetic_profile(uint32_t stacks) {
  constexpr uint32_t kFunctions = 10'000;
  constexpr uint32_t kLocations = 50'000;
  std::mt19937 random(1);
  const auto below = [&random](uint32_t limit) { return static_cast<uint32_t>(random() % limit); };
  auto symbols = std::make_shared<Symbols>();
  symbols->mappings.push_back({"/usr/bin/server", "00ff", 0x400000, 0x900000, true});
  for (uint32_t i = 0; i < kFunctions; ++i) {
    const std::string name = fmt::format("{}::Part{}::step(int)", i % 4 == 0 ? "std" : "app", i);
    symbols->functions.push_back({name, name, fmt::format("/src/file{}.cpp", i / 20)});
  }
  // One call in three returns its block, so that choosing sites must count every function's callers.
  for (uint32_t i = 0; i < kLocations; ++i) {
    const uint32_t returns = i % 3 == 0 ? CallFlow::kMayReturnResult | CallFlow::kReturnsResult : 0;
    symbols->locations.push_back(
        {0, 0x400000 + 16 * i, {{i % kFunctions, i}}, {.flags = CallFlow::kIsKnown | returns}});
  }

  Profile profile{.symbols = symbols, .time_unix_nanos = 2'000'000'000, .start_unix_nanos = 1};
  for (uint32_t id = 1; id <= kProcesses; ++id) {
    wire::Image& image = profile.images.emplace_back();
    image.set_id(id);
    image.set_pid(100 + id);
    image.set_comm("server");
    image.set_coverage(1);
    image.add_allocators("glibc");
  }
  for (uint32_t i = 0; i < stacks; ++i) {
    uint32_t node = 0;
    for (uint32_t frame = 0; frame < kFrames; ++frame) {
      profile.stacks.push_back({below(kLocations), node});
      node = static_cast<uint32_t>(profile.stacks.size() - 1);
    }
    const Amount amount{1.5 + below(100), 64.5 * below(10'000), 1e6};
    profile.samples.push_back(
        {.stack = node, .image = 1 + below(kProcesses), .allocated = amount, .live = amount});
  }
  return profile;
}

template <class Work>
void report(const char* name, int runs, Work work) {
  std::vector<double> times;
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work().value();
    times.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  fmt::print("  {:28}{:8.0f} ms\n", name, times[times.size() / 2]);
}

// Each time runs until the browser has drawn the result.
void measure_html(const Profile& profile) {
  wire::ExportRequest request;
  request.set_format(wire::ExportRequest::HTML);
  Result<wire::ExportReply> page;
  report("export html", 1, [&] { return page = export_profile(profile, request); });
  const test::TempDir folder;
  for (const char* name : {"chromium", "firefox"}) {
    test::Browser browser(name);
    const auto measure_step = [&](const char* step, const auto& act) {
      report(fmt::format("{}: {}", name, step).c_str(), 3, [&] {
        act();
        browser.see("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))");
        const bool is_drawn =
            browser.see("['#rows tr', '#flame div'].every((s) => document.querySelector(s))");
        return is_drawn ? std::optional(true) : std::nullopt;
      });
    };
    // Each copy has its own address, so that the browser has nothing of it yet.
    for (const char* copy : {"0", "1", "2"}) test::write_file(folder / copy + ".html", page->contents());
    int opened = 0;
    measure_step("open", [&] { browser.open(fmt::format("file://{}/{}.html", folder.path(), opened++)); });
    measure_step("sort", [&] { browser.click("document.querySelector('#titles .shown button')"); });
    measure_step("invert", [&] { browser.click("document.querySelector('#inverted')"); });
    browser.press({"/"});
    size_t typed = 0;
    measure_step("type a letter", [&] { browser.press({std::string("app").substr(typed++, 1)}); });
  }
}

void measure(uint32_t stacks, bool page) {
  Profile profile = synthetic_profile(stacks);
  fmt::print("{} stacks of {} frames\n", stacks, kFrames);
  if (page) return measure_html(profile);
  for (const wire::Grouping by : {wire::BY_SITE, wire::BY_STACK}) {
    wire::ViewRequest request;
    for (const wire::Grouping part : {by, wire::BY_PROCESS}) {
      wire::Query& query = *request.add_queries();
      query.set_by(part);
      query.set_limit(200);
    }
    Viewer viewer;
    report(by == wire::BY_SITE ? "top by site, and processes" : "top by stack, and processes", 5, [&] {
      profile.time_unix_nanos += 1'000'000'000;
      return viewer.view(profile, request);
    });
  }
  wire::ViewRequest cumulative;
  cumulative.add_queries()->set_limit(200);
  cumulative.mutable_queries(0)->mutable_selection()->set_cumulative(true);
  report("top --cumulative", 5, [&] { return Viewer().view(profile, cumulative); });
  Result<std::string> file;
  report("export pprof", 3, [&] { return file = encode_pprof(profile); });
  report("read pprof", 1, [&] { return decode_pprof(*file); });
  wire::ExportRequest folded;
  folded.set_format(wire::ExportRequest::FOLDED);
  report("export folded", 1, [&] { return export_profile(profile, folded); });
}

}  // namespace
}  // namespace allocprof::profile

int main(int argc, char** argv) try {
  std::vector<std::string> counts(argv + 1, argv + argc);
  const bool page = std::erase(counts, "--page") > 0;
  if (counts.empty()) counts = {"100000", "1000000"};
  for (const std::string& count : counts) allocprof::profile::measure(std::stoi(count), page);
} catch (const std::exception& error) {
  std::fprintf(stderr, "views_bench: %s\n", error.what());
  return 1;
}
