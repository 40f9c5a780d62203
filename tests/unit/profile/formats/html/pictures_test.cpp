// Pages in headless Chromium, and speedscope files, as the allocprof program exports them.
#include <gmock/gmock.h>

#include "profile/formats/profile_file.h"
#include "tests/system/support/web.h"
#include "tests/unit/profile/example_profile.h"

namespace allocprof::test {
namespace {

using testing::HasSubstr;

class Pictures : public testing::Test {
 protected:
  Pictures() { isolate_environment(); }

  std::string saved(const profile::Profile& profile, const std::string& name = "now.pb.gz") {
    write_file(folder_ / name, profile::encode_pprof(profile).value());
    return folder_ / name;
  }

  std::string exported(const Args& arguments, const std::string& name) {
    output_of(Args{cli_path(), command_, "-o", folder_ / name} + arguments);
    return contents(folder_ / name);
  }

  // `steps` is JavaScript that uses driver.js, and notes what it sees in the object `seen`.
  Json browse(const Args& arguments, const std::string& steps, const std::string& fragment = "") {
    write_file(folder_ / "driven.html",
               exported(arguments, "page.html") + "<script>" +
                   contents(source_path("tests/unit/profile/formats/html/driver.js")) + "drive((seen) => {" +
                   steps + "});</script>");
    const std::string page = chromium(
        {"--virtual-time-budget=2000", "--dump-dom", "file://" + folder_ / "driven.html" + fragment});
    const size_t start = page.rfind("<body>SEEN") + 10;
    Json seen = Json::parse(page.substr(start, page.find('<', start) - start));
    EXPECT_EQ(seen.at("errors"), Json::array());
    return seen;
  }

  TempDir folder_;
  std::string command_ = "export";
};

// 10,000 bytes are live: 1,000 that both processes hold, 6,000 in the worker, 3,000 in the server.
profile::Profile round_profile() {
  ProfileBuilder shop;
  shop.image(0, 100, "shop", wire::Image::ATTACH);
  shop.image(1, 101, "worker", wire::Image::FORK);
  shop.sample(1, {"load", "main"}, blocks(10, 100), blocks(10, 100), {1, 2});
  shop.sample(2, {"copy", "serve", "main"}, blocks(60, 100), blocks(60, 100));
  shop.sample(1, {"copy", "replay", "main"}, blocks(130, 1000), blocks(3, 1000));
  return shop.profile;
}

TEST_F(Pictures, AnUnknownLiveHeapIsNotDrawnAndTotalsAreLowerBounds) {
  profile::Profile windowed = round_profile();
  for (wire::Image& image : windowed.images) {
    image.set_coverage(0.1);
    image.add_unknown_live_allocators("glibc");
    image.set_totals_are_lower_bounds(true);
  }
  const Json seen = browse({saved(windowed)}, R"(
    seen.facts = text("facts"); seen.serve = hover("serve"); seen.live = processRows()[0].cells[3].textContent;
    enter("metric", "inuse_space"); seen.flame = text("flame");)");
  EXPECT_THAT(seen["facts"].get<std::string>(), testing::StartsWith("live heap unknown"));
  EXPECT_EQ(seen["serve"], "at least 5.86 KiB allocated, 4.4% of all");
  EXPECT_EQ(seen["live"], "unknown");
  EXPECT_THAT(seen["flame"].get<std::string>(), HasSubstr("The live heap is unknown"));
}

TEST_F(Pictures, ThePageZoomsSearchesInvertsAndChoosesMetricsAndProcesses) {
  const Json seen = browse({saved(round_profile())}, R"(
    seen.subject = text("subject"); seen.facts = text("facts"); seen.first = picture(); seen.serve = hover("serve");
    seen.label = frame("serve").querySelector("div").textContent;
    seen.processes = processRows().map((row) => [...row.cells].map((cell) => cell.textContent).join("|"));
    click(frame("serve")); seen.zoomed = picture(); seen.address = location.hash;
    click(frame("all")); seen.back = picture();
    enter("search", "COP"); seen.matched = text("matched"); seen.colours = [colour("copy"), colour("load")];
    press("reset"); press("inverted"); seen.inverted = picture(); press("inverted");
    click(processRows()[1]); seen.worker = hover("all"); press("reset");
    enter("metric", "alloc_objects"); seen.counts = picture(); seen.replay = hover("replay");)");
  const Json whole{"all 0 100%",  "copy 3 30%",   "copy 3 60%", "load 2 10%",
                   "main 1 100%", "replay 2 30%", "serve 2 60%"};
  EXPECT_EQ(seen["subject"], "shop (100) and 1 more");
  EXPECT_THAT(seen["facts"].get<std::string>(), testing::StartsWith("exact · 10s recorded"));
  EXPECT_EQ(seen["first"], whole);
  EXPECT_EQ(seen["label"], "serve");
  EXPECT_EQ(seen["serve"], "5.86 KiB live, 60.0% of all");
  EXPECT_EQ(seen["processes"],
            (Json{"shop -v|100|running|3.91 KiB|128 KiB", "└ worker -v|101|running|6.84 KiB|5.86 KiB"}));
  EXPECT_EQ(seen["zoomed"], (Json{"all 0 100%", "copy 3 100%", "main 1 100%", "serve 2 100%"}));
  EXPECT_EQ(seen["address"], "#metric=inuse_space&zoom=main&zoom=serve");
  EXPECT_EQ(seen["back"], whole);
  EXPECT_EQ(seen["matched"], "8.79 KiB matched, 90.0% of all");
  EXPECT_EQ(seen["colours"][0], "#d98cf0");
  EXPECT_NE(seen["colours"][1], "#d98cf0");
  EXPECT_EQ(seen["inverted"], (Json{"all 0 100%", "copy 1 90%", "load 1 10%", "main 2 10%", "main 3 30%",
                                    "main 3 60%", "replay 2 30%", "serve 2 60%"}));
  EXPECT_EQ(seen["worker"], "6.84 KiB live") << "its own 6,000 bytes and the 1,000 that it shares";
  EXPECT_EQ(seen["counts"], (Json{"all 0 100%", "copy 3 30%", "copy 3 65%", "load 2 5%", "main 1 100%",
                                  "replay 2 65%", "serve 2 30%"}));
  EXPECT_EQ(seen["replay"], "130 allocations, 65.0% of all");
}

TEST_F(Pictures, ColoursShowChangesBeyondTheErrorMatchedByName) {
  ProfileBuilder before, after;
  for (ProfileBuilder* shop : {&before, &after}) shop->image(0, 100, "shop", wire::Image::ATTACH);
  const auto keep = [](ProfileBuilder& shop, const char* name, double bytes, double variance = 0) {
    shop.sample(1, {name, "main"}, {1, bytes, variance}, {1, bytes, variance});
  };
  // In another order, so that lines and addresses differ.
  keep(before, "gone", 400), keep(before, "shrank", 400), keep(before, "grew", 100),
      keep(before, "noisy", 100, 900);
  keep(after, "noisy", 150, 1600), keep(after, "grew", 650), keep(after, "shrank", 200);
  const Args sides{saved(before.profile, "before.pb.gz"), saved(after.profile)};
  const std::string with_base = exported({sides[1], "--base", sides[0]}, "export.html");
  command_ = "diff";
  const Json seen = browse(sides, R"(
    const tint = (name) => { const { r, b } = d3.rgb(colour(name)); return r > b ? "red" : r < b ? "blue" : "grey"; };
    seen.tints = ["grew", "shrank", "noisy"].map(tint); seen.texts = ["grew", "noisy"].map(hover);
    press("base"); seen.before = picture(); seen.gone = tint("gone");)");
  EXPECT_EQ(seen["tints"], (Json{"red", "blue", "grey"}));
  EXPECT_EQ(seen["texts"][0], "650 B live, 65.0% of all; up 550 B from 100 B");
  // Deviations of 40 and 30 make one of 50.
  EXPECT_EQ(seen["texts"][1], "~150 B ±78 B live, 15.0% of all; up ~50 B ±98 B from ~100 B ±59 B");
  EXPECT_EQ(seen["before"],
            (Json{"all 0 100%", "gone 2 40%", "grew 2 10%", "main 1 100%", "noisy 2 10%", "shrank 2 40%"}));
  EXPECT_EQ(seen["gone"], "blue");
  EXPECT_TRUE(contents(folder_ / "page.html") == with_base);
  EXPECT_EQ(run(Args{cli_path(), "diff", "-o", folder_ / "change.pb.gz"} + sides).status, 2);
}

TEST_F(Pictures, TheTimelineOfAFileIsDrawnToScaleAndReadByPointing) {
  profile::Profile profile = round_profile();
  profile.timeline = {
      {1000 * kSecond, 0, 2 << 20}, {1005 * kSecond, 3 << 20, 4 << 20}, {1010 * kSecond, 1 << 20, 4 << 20}};
  const Json seen = browse({saved(profile)}, R"(
    const svg = document.getElementById("timeline"), box = svg.getBoundingClientRect();
    const levels = [...svg.querySelectorAll("line")].map((line) => line.y1.baseVal.value);
    const [left, right] = ["x1", "x2"].map((end) => svg.querySelector("line")[end].baseVal.value);
    const percent = (value, from, to) => Math.round((100 * (value - from)) / (to - from));
    for (const name of ["live", "rss"]) {
      const line = svg.querySelector("." + name);
      seen[name] = [...line.points].map(({ x, y }) => `${percent(x, left, right)},${percent(y, levels[0], levels.at(-1))}`);
      seen[name + "_stroke"] = getComputedStyle(line).stroke;
    }
    seen.shown = box.width > 300 && box.height > 100;
    seen.labels = [...svg.querySelectorAll("text")].map((label) => label.textContent);
    svg.dispatchEvent(new MouseEvent("mousemove", { clientX: box.left + (left + right) / 2, clientY: box.top + 50 }));
    seen.moment = text("moment");)");
  EXPECT_EQ(seen["shown"], true);
  EXPECT_EQ(seen["live"], (Json{"0,0", "50,75", "100,25"}));
  EXPECT_EQ(seen["rss"], (Json{"0,50", "50,100", "100,100"}));
  EXPECT_NE(seen["live_stroke"], seen["rss_stroke"]);
  EXPECT_THAT(seen["labels"].get<Args>(), testing::IsSupersetOf({"0 B", "4.00 MiB", "10s"}));
  EXPECT_EQ(seen["moment"], "at 5s: 3.00 MiB live, 4.00 MiB resident");
}

TEST_F(Pictures, NamesStayTextAndNarrowFramesAppearOnZooming) {
  const std::string name = R"x(</script><!--<img src=x onerror="errors.push(1)">'\&amp;é)x";
  ProfileBuilder shop;
  shop.image(0, 100, name, wire::Image::ATTACH).add_gaps(name);
  shop.sample(1, {name, "main"}, blocks(1, 0x1p40), {1, 0x1p39, 0, 0x1p39});
  shop.sample(1, {"speck", "small", "main"}, blocks(1, 8), blocks(1, 8));
  const Json seen = browse({saved(shop.profile), "--size", "real"}, R"(
    seen.linked = picture(); press("reset"); seen.whole = picture(); seen.total = hover("all");
    seen.texts = [text("subject"), text("remarks"), text("processes"), document.title];
    seen.images = document.images.length;)",
                           "#zoom=main&zoom=small");
  EXPECT_EQ(seen["linked"], (Json{"all 0 100%", "main 1 100%", "small 2 100%", "speck 3 100%"}));
  EXPECT_EQ(seen["whole"], (Json{name + " 2 100%", "all 0 100%", "main 1 100%"}));
  EXPECT_EQ(seen["total"], "1.00 TiB live") << "half requested, and half waste";
  for (const std::string text : seen["texts"]) EXPECT_THAT(text, HasSubstr(name));
  EXPECT_EQ(seen["images"], 0);
}

TEST_F(Pictures, SpeedscopeHasRootFirstStacksAndTheirWeights) {
  const Json file =
      Json::parse(exported({saved(round_profile()), "--sort", "alloc-count"}, "a.speedscope.json"));
  EXPECT_EQ(file.at("$schema"), "https://www.speedscope.app/file-format-schema.json");
  const Json& profile = file.at("profiles").at(0);
  std::map<std::string, int> weights;
  for (size_t i = 0; i < profile.at("samples").size(); ++i) {
    std::string stack;
    for (const size_t frame : profile["samples"][i])
      stack += "/" + file.at("shared").at("frames").at(frame).at("name").get<std::string>();
    weights[stack] = profile.at("weights").at(i);
  }
  EXPECT_EQ(Json(weights), (Json{{"/main/load", 10}, {"/main/serve/copy", 60}, {"/main/replay/copy", 130}}));
  EXPECT_EQ(
      (Json{profile["type"], profile["name"], profile["unit"], profile["startValue"], profile["endValue"]}),
      (Json{"sampled", "alloc_objects", "none", 0, 200}));
}

TEST_F(Pictures, ABadBaselineIsNamedAndWritesNothing) {
  const Args command{cli_path(), "export", saved(round_profile()), "--base", folder_ / "absent", "-o"};
  const Outcome absent = run(command + Args{folder_ / "page.html"});
  EXPECT_EQ(absent.status, 1);
  EXPECT_THAT(absent.err, testing::ContainsRegex("--base: .*absent"));
  EXPECT_FALSE(read_file(folder_ / "page.html"));
  const Outcome not_a_page = run(command + Args{folder_ / "heap.pb.gz"});
  EXPECT_EQ(not_a_page.status, 2);
  EXPECT_THAT(not_a_page.err, HasSubstr("only a page"));
}

}  // namespace
}  // namespace allocprof::test
