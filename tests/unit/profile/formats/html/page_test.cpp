// The page in Chromium and Firefox, by what a user would see and do. Starting a browser costs more than all
// that is done in it, so each test takes one through several steps.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "base/units.h"
#include "daemon/serve/http_server.h"
#include "profile/formats/html/html.h"
#include "profile/formats/profile_file.h"
#include "proto/heap_stats.pb.h"
#include "tests/system/support/browser.h"
#include "tests/system/support/web.h"
#include "tests/unit/daemon/serve/fake_backend.h"
#include "tests/unit/profile/formats/html/round_profile.h"

namespace allocprof::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

class Page : public testing::TestWithParam<std::string> {
 protected:
  Page() { isolate_environment(); }

  Json see(const std::string& expression) { return browser_.see(expression); }
  std::string text(const std::string& id) { return see("text('" + id + "')"); }
  void click_on(const std::string& selector, const std::string& start) {
    browser_.click(fmt::format("saying('{}', '{}')", selector, start));
  }
  void choose(const std::string& id, const std::string& value) {
    browser_.choose(fmt::format("option('{}', '{}')", id, value));
  }
  std::string details_of(const std::string& frame) {
    browser_.point_at("frame('" + frame + "')");
    return text("details");
  }

  TempDir folder_;
  Browser browser_{GetParam(), contents(source_path("tests/unit/profile/formats/html/driver.js"))};
};

class SavedPage : public Page {
 protected:
  std::string saved(const profile::Profile& profile) {
    const std::string path = folder_ / fmt::format("{}.pb.gz", ++files_);
    write_file(path, profile::encode_pprof(profile).value());
    return path;
  }

  // Runs an allocprof command that writes a page, opens that, and returns its address.
  std::string open(const Args& command, const std::string& fragment = "") {
    const std::string path = folder_ / fmt::format("{}.html", ++files_);
    output_of(Args{cli_path()} + command + Args{"-o", path});
    browser_.open("file://" + path + fragment);
    return "file://" + path;
  }

 public:
  void zooms_searches_and_inverts();
  void keeps_its_state_in_the_address();
  void has_the_table_of_top();
  void gives_the_peak();
  void compares();
  void marks_what_is_unknown_or_absent();
  void works_by_keyboard();
  void fits_narrow_windows();
  void reaches_narrow_frames();
  void keeps_names_as_text();

 private:
  const Json whole_{"all 0 100%",  "copy 3 30%",   "copy 3 60%", "load 2 10%",
                    "main 1 100%", "replay 2 30%", "serve 2 60%"};
  const Json zoomed_{"all 0 100%", "copy 3 100%", "main 1 100%", "serve 2 100%"};
  int files_ = 0;
};

void SavedPage::zooms_searches_and_inverts() {
  open({"export", saved(round_profile())});
  EXPECT_EQ(text("title") + ": " + text("subject"), "Heap: shop (100) and 1 more");
  EXPECT_THAT(text("facts"), StartsWith("exact · 10s recorded"));
  EXPECT_EQ(see("picture()"), whole_);
  EXPECT_EQ(details_of("serve"), "serve 5.86 KiB live, 60.0% of all");
  EXPECT_EQ(see("cells('#processes')"),
            (Json{"shop -v|100|running|3.91 KiB|128 KiB", "└ worker -v|101|running|6.84 KiB|5.86 KiB"}));
  browser_.press({"/", "C", "O", "P"});
  EXPECT_EQ(text("matched"), "8.79 KiB matched, 90.0% of all");
  EXPECT_EQ(see("[tint('copy'), tint('load'), ...names()]"), (Json{"purple", "red", "copy shop.c:30"}));
  click_on("button", "Reset");
  browser_.click("one('#inverted')");
  EXPECT_EQ(see("picture()"), (Json{"all 0 100%", "copy 1 90%", "load 1 10%", "main 2 10%", "main 3 30%",
                                    "main 3 60%", "replay 2 30%", "serve 2 60%"}));
  browser_.click("one('#inverted')");
  click_on("#rows tr", "load");
  EXPECT_EQ(see("picture()"), (Json{"load 0 100%", "load 2 100%", "main 1 100%"}));
  click_on("button", "Reset");
  choose("metric", "alloc_objects");
  EXPECT_EQ(details_of("replay"), "replay 130 allocations, 65.0% of all");
}

void SavedPage::keeps_its_state_in_the_address() {
  const std::string address = open({"export", saved(round_profile())});
  browser_.click("frame('serve')");
  EXPECT_EQ(see("picture()"), zoomed_);
  const std::string link = see("location.href");
  EXPECT_EQ(link, address + "#metric=inuse_space&zoom=main&zoom=serve");
  browser_.press({"/", "c", "o"});
  browser_.back();
  browser_.await("one('#search').value === ''");
  EXPECT_EQ(see("picture()"), zoomed_) << "a word is one step";
  browser_.back();
  browser_.await("frame('replay')");
  EXPECT_EQ(see("picture()"), whole_);
  browser_.open(link);
  browser_.await("!frame('replay')");

  click_on("button", "Reset");
  click_on("#processes tr", "worker");
  browser_.reload();
  EXPECT_EQ(text("subject"), "only worker (101)");
  EXPECT_EQ(details_of("serve"), "serve 5.86 KiB live, 85.7% of worker (101)");
  EXPECT_EQ(see("cells('#rows')[1]"), "load shop.c:10|1000 B|0 B") << "it inherited these";
}

void SavedPage::has_the_table_of_top() {
  profile::Profile shop = shop_profile();
  shop.labels.emplace_back("Entry");
  shop.samples[3].type = 2;
  shop.samples[3].live = {256.4, 1048576.3, 1e10, 0, 4096};
  shop.samples[3].allocated = {300.4, 1228800.3, 2e10, 0, 4096};
  const std::string file = saved(shop);
  const auto expect_rows_of_top = [&](const Args& flags, const std::string& name) {
    const Json top = Json::parse(output_of(Args{cli_path(), "top", file, "--json"} + flags));
    const Json rows = see("cells('#rows')");
    ASSERT_EQ(rows.size(), top.at("sites").size()) << rows;
    for (size_t at = 0; at < rows.size(); ++at) {
      const Json& site = top["sites"][at];
      const auto size = [&](const std::string& figure) {
        const double error = site.value(figure + "_bytes_error", 0.0);
        const std::string bytes = format_size(site.at(figure + "_bytes"));
        return error > 0 ? "~" + bytes + " ±" + format_size(error) : bytes;
      };
      const std::string named = site.at(name).is_null() ? "" : site[name];
      const auto has_figures = testing::EndsWith("|" + size("live") + "|" + size("alloc"));
      const auto has_name = StartsWith(named.empty() ? "[no type]" : named.substr(named.rfind('/') + 1));
      // Rows with equal figures may come in either order.
      EXPECT_THAT(rows[at].get<std::string>(), has_figures);
      EXPECT_THAT(rows.get<Args>(), testing::Contains(testing::AllOf(has_name, has_figures)));
    }
  };
  open({"export", file});
  EXPECT_EQ(see("names()[2]"), "load_config shop.c:20") << "past xmalloc";
  expect_rows_of_top({}, "function");
  click_on("#titles button", "Allocated");
  expect_rows_of_top({"--sort", "alloc"}, "function");
  click_on("#titles button", "Allocated");
  EXPECT_EQ(see("names()[0]"), "load_config shop.c:20") << "the least first";
  click_on("#titles button", "Line");
  EXPECT_EQ(see("names().at(-1)"), "parse_request shop.c:40");
  click_on("#titles button", "Live");
  for (const char* by : {"function", "file", "type"}) {
    choose("by", by);
    expect_rows_of_top({"--by", by}, by);
  }
  const Args flags{"--skip", "parse_*", "--focus", "serve", "--cumulative"};
  open(Args{"export", file} + flags);
  EXPECT_THAT(text("facts"), HasSubstr("only stacks through 'serve' · skipping parse_*"));
  EXPECT_THAT(see("names()").get<Args>(),
              testing::UnorderedElementsAre("main shop.c:30", "serve shop.c:50", "cache_insert shop.c:70"));
  expect_rows_of_top(flags, "function");
}

// The second of three commands holds 200 MiB between two points of the timeline.
void SavedPage::gives_the_peak() {
  ProfileBuilder job;
  job.image(0, 100, "sh", wire::Image::ATTACH);
  job.image(1, 101, "sort", wire::Image::FORK);
  job.sample(1, {"read_script", "main"}, blocks(1, 32 << 20), blocks(1, 32 << 20));
  const uint32_t stack = job.sample(2, {"fill_buffer", "main"}, blocks(200, 1 << 20), {}).stack;
  job.profile.timeline = {
      {1000 * kSecond, 0, 64 << 20}, {1009 * kSecond, 32 << 20, 0}, {1010 * kSecond, 32 << 20, 128 << 20}};
  const auto stats = std::make_shared<wire::HeapStats>();
  wire::HeapStats::Peak& peak = *stats->add_peaks();
  peak.set_unix_nanos(1004 * kSecond);
  peak.add_stacks(stack), peak.add_images(2), peak.add_objects(200), peak.add_bytes(200 << 20);
  peak.add_variances(0), peak.add_wastes(0);
  job.profile.stats = stats;
  const std::string file = saved(job.profile);
  const std::string answer =
      "Peak 200 MiB 200 MiB from fill_buffer · shop.c:30 200 MiB held by sort (101) at 4s, ";

  open({"export", file});
  EXPECT_THAT(see("answers()[1]").get<std::string>(), StartsWith(answer));
  EXPECT_EQ(see("line('live')"), (Json{"0,0", "40,78", "90,13", "100,13"}));
  EXPECT_EQ(see("line('rss')"), (Json{"0,25", "100,50"})) << "a point without RSS is not one of 0";
  browser_.point_at("one('#timeline circle')");
  EXPECT_EQ(text("moment"), "at 4s: 200 MiB live, the peak");
  click_on("#answers button", "Peak");
  EXPECT_EQ(see("picture()"), (Json{"all 0 100%", "fill_buffer 2 100%", "main 1 100%"}));

  open({"export", file, "--at", "peak"});
  EXPECT_EQ(text("title"), "Heap at its peak");
  EXPECT_THAT(see("answers()[0]").get<std::string>(), StartsWith(answer));
  EXPECT_THAT(see("scale()").get<Args>(), testing::IsSupersetOf({"0s", "10s", "256 MiB"}));
  EXPECT_THAT(text("remarks"), HasSubstr("allocated figures are for the whole capture"));
}

void SavedPage::compares() {
  ProfileBuilder before, after;
  for (ProfileBuilder* shop : {&before, &after}) shop->image(0, 100, "shop", wire::Image::ATTACH);
  const auto keep = [](ProfileBuilder& shop, const char* name, double bytes, double variance = 0) {
    shop.sample(1, {name, "main"}, {1, bytes, variance}, {1, bytes, variance});
  };
  // They come in another order, so that lines and addresses differ.
  keep(before, "fixed", 600), keep(before, "shrank", 300), keep(before, "grew.part.0", 50),
      keep(before, "noisy", 50, 900);
  keep(after, "noisy", 100, 1600), keep(after, "grew", 600), keep(after, "shrank", 300 - 200);
  const Args sides{saved(before.profile), saved(after.profile)};
  const std::string exported = open({"export", sides[1], "--base", sides[0]});
  const std::string page = open(Args{"diff"} + sides);
  EXPECT_TRUE(contents(page.substr(7)) == contents(exported.substr(7)));
  EXPECT_THAT(text("title"), testing::MatchesRegex("Heap diff: [0-9]+.pb.gz → [0-9]+.pb.gz"));
  // Deviations of 40 and 30 make one of 50.
  EXPECT_EQ(see("cells('#rows')"),
            (Json{"fixed shop.c|600 B|0 B|−600 B", "grew shop.c|50 B|600 B|+550 B",
                  "shrank shop.c|300 B|100 B|−200 B", "noisy shop.c|~50 B ±59 B|~100 B ±78 B|~+50 B ±98 B"}));
  EXPECT_EQ(see("answers().slice(1)"),
            (Json::array({"Grew most +550 B grew · shop.c", "Shrank most −600 B fixed · shop.c"})));
  EXPECT_EQ(see("['grew', 'shrank', 'fixed', 'noisy'].map(tint)"), (Json{"red", "blue", "blue", "grey"}));
  EXPECT_EQ(details_of("fixed"), "fixed −600 B live, from 600 B to 0 B");
  click_on("#answers button", "Grew");
  EXPECT_EQ(see("names()"), (Json{"grew shop.c", "noisy shop.c", "shrank shop.c", "fixed shop.c"}));
  choose("widths", "before");
  EXPECT_EQ(see("picture()"),
            (Json{"all 0 100%", "fixed 2 60%", "grew 2 5%", "main 1 100%", "noisy 2 5%", "shrank 2 30%"}));
  EXPECT_EQ(run(Args{cli_path(), "diff", "-o", folder_ / "change.pb.gz"} + sides).status, 2);
}

void SavedPage::marks_what_is_unknown_or_absent() {
  profile::Profile windowed = round_profile();
  for (wire::Image& image : windowed.images) {
    image.set_coverage(0.1);
    image.add_unknown_live_allocators("glibc");
    image.set_totals_are_lower_bounds(true);
  }
  open({"export", saved(windowed)});
  EXPECT_THAT(text("facts"), StartsWith("live heap unknown"));
  EXPECT_EQ(details_of("serve"), "serve at least 5.86 KiB allocated, 4.4% of all");
  EXPECT_EQ(see("cells('#rows')[1]"), "load shop.c:10|unknown|at least 1000 B");
  choose("metric", "inuse_space");
  EXPECT_THAT(text("flame"), HasSubstr("The live heap is unknown"));

  profile::Profile foreign = round_profile();
  foreign.absent = {.live_objects = true, .live_bytes = true};
  foreign.lacks_errors = true;
  foreign.kind = profile::Kind::kMapped;
  wire::Selection mapped;
  mapped.set_profile(wire::Selection::MAPPED);
  write_file(folder_ / "foreign.html",
             profile::encode_html(*profile::Scope::create(foreign, mapped), {}).value());
  browser_.open("file://" + folder_ / "foreign.html");
  EXPECT_EQ(text("title"), "Mapped memory");
  EXPECT_EQ(see("cells('#rows')[1]"), "load shop.c:10|absent|~1000 B");
}

void SavedPage::works_by_keyboard() {
  open({"export", saved(round_profile())});
  Args stops;
  while (stops.size() < 20 && (stops.empty() || stops.back() != "all")) {
    browser_.press({kTab});
    stops.push_back(see("focused()"));
  }
  EXPECT_THAT(stops,
              testing::ElementsAre(StartsWith("Live 9.77 KiB"), StartsWith("shop -v"), "Figure", "Grouping",
                                   "Search", "Reset", "Line", StartsWith("copy"), "", "all"));
  browser_.press({kDown, kDown, kLeft});
  EXPECT_EQ(text("details"), "replay 2.93 KiB live, 30.0% of all");
  browser_.press({kRight, kEnter});
  EXPECT_EQ(see("picture()"), zoomed_);
  EXPECT_EQ(see("focused()"), "serve");
  browser_.press({kEscape});
  EXPECT_EQ(see("picture()"), whole_);
  see("one('#processes [tabindex=\"0\"]').focus()");
  browser_.press({kDown, kEnter});
  EXPECT_EQ(text("subject"), "only worker (101)");
  EXPECT_THAT(see("focused()").get<std::string>(), HasSubstr("worker -v"));
}

void SavedPage::fits_narrow_windows() {
  profile::Profile shop = shop_profile();
  shop.timeline = {{1000 * kSecond, 0, 4096}, {1010 * kSecond, 2048, 4096}};
  shop.images[0].set_command_line("/opt/a/very/long/folder/name/for/this/program/bin/shop -v");
  const std::string address = open({"export", saved(shop)});
  for (const int width : {375, 960}) {
    browser_.open_at_width(address, width);
    EXPECT_EQ(see("innerWidth"), width);
    EXPECT_EQ(see("isCut(document.documentElement)"), false) << width;
    EXPECT_EQ(see("visible('#processes .line, #rows .line').filter(isCut).map(words)"), Json::array())
        << width;
    EXPECT_THAT(see("cells('#rows')[0]").get<std::string>(), StartsWith("cache_insert shop.c:70|1.00 MiB"));
    EXPECT_THAT(see("cells('#processes')[0]").get<std::string>(), StartsWith("shop -v|100|"));
  }
}

void SavedPage::reaches_narrow_frames() {
  ProfileBuilder shop;
  shop.image(0, 100, "shop", wire::Image::ATTACH);
  shop.sample(1, {"wide", "main"}, blocks(1, 1e6), blocks(1, 1e6));
  for (int i = 0; i < 2000; ++i)
    shop.sample(1, {fmt::format("speck{:04}", i), "main"}, blocks(1, 50), blocks(1, 50));
  open({"export", saved(shop.profile)});
  browser_.click("frame('[2,000 narrow frames]')");
  browser_.click("frame('[100 narrow frames]')");
  browser_.reload();
  EXPECT_EQ(details_of("speck0042"), "speck0042 50 B live, 0.0% of all");
  click_on("button", "Show more (1,981 left)");
  EXPECT_EQ(see("names().length"), 220);
}

void SavedPage::keeps_names_as_text() {
  const std::string name = R"x(</script><!--<img src=x onerror="alert(1)">'\&amp;é)x";
  ProfileBuilder shop;
  shop.image(0, 100, name, wire::Image::ATTACH).add_gaps(name);
  shop.sample(1, {name, "main"}, blocks(1, 0x1p40), {1, 0x1p39, 0, 0x1p39});
  open({"export", saved(shop.profile), "--size", "real"}, "#metric=x&by=__proto__&sort=y&zoom=[1-0]&row=z");
  EXPECT_EQ(details_of("all"), "all 1.00 TiB live") << "half requested, and half waste";
  browser_.point_at("frames().at(-1)");
  browser_.click("one('#rows tr')");
  for (const char* id : {"subject", "remarks", "rows"}) EXPECT_THAT(text(id), HasSubstr(name));
  EXPECT_EQ(see("document.images.length"), 0);
}

TEST_P(SavedPage, AnswersByItself) {
  for (const auto step :
       {&SavedPage::zooms_searches_and_inverts, &SavedPage::keeps_its_state_in_the_address,
        &SavedPage::has_the_table_of_top, &SavedPage::gives_the_peak, &SavedPage::compares,
        &SavedPage::marks_what_is_unknown_or_absent, &SavedPage::works_by_keyboard,
        &SavedPage::fits_narrow_windows, &SavedPage::reaches_narrow_frames, &SavedPage::keeps_names_as_text})
    EXPECT_NO_THROW((this->*step)());
}

class ServedPage : public Page {
 protected:
  struct SettableBackend : FakeBackend {
    Result<profile::Profile> profile(const serve::ProfileNeeds&) override {
      const std::scoped_lock lock(mutex);
      return current;
    }
    std::mutex mutex;
    profile::Profile current;
  };

  void offer(const profile::Profile& profile) {
    const std::scoped_lock lock(backend_.mutex);
    backend_.current = profile;
  }

  // Listens on the same port each time.
  void listen(const std::string& token = kToken) {
    server_.reset();
    server_ = serve::HttpServer::listen({.address = {"127.0.0.1", static_cast<uint16_t>(site_.port)},
                                         .token_file = write_token(folder_, token)})
                  .value();
    site_ = Site::named_in(server_->url());
  }

  SettableBackend backend_;
  std::unique_ptr<serve::HttpServer> server_;
  Site site_;
};

TEST_P(ServedPage, FollowsItsDaemonAndSaysWhenItCannot) {
  profile::Profile shop = round_profile();
  offer(shop);
  listen();
  server_->start(backend_);
  browser_.open(site_.url_with_token("/?tree=100"));
  click_on("#processes tr", "worker");
  see("frame('serve').focus()");
  shop.samples[1].live = blocks(90, 100);
  offer(shop);
  browser_.await("text('details') === 'serve 8.79 KiB live, 90.0% of worker (101)'");
  EXPECT_EQ(see("focused()"), "serve");

  // A daemon that is stopped still has its port, which takes connections and never answers.
  listen();
  browser_.await(
      "text('trouble').startsWith('The daemon is gone, or does not answer. These figures are from')");

  // The next daemon has given the worker's number to another process.
  shop.images[1].set_pid(202);
  offer(shop);
  server_->start(backend_);
  browser_.await("text('trouble') === ''");
  EXPECT_THAT(text("remarks"), HasSubstr("The chosen process, 101, is no longer in this profile"));
  EXPECT_EQ(text("subject"), "shop (100) and 1 more");

  shop.images[0].set_pid(200);
  offer(shop);
  browser_.await("text('trouble').includes('(404): process 100 is not in this profile')");
  listen("another-token-0123456789");
  server_->start(backend_);
  browser_.await("text('trouble').includes('token')");
}

// The sanitizers see only the code that writes a page, which one browser covers.
#if __has_feature(address_sanitizer)
const auto kBrowsers = testing::Values("chromium");
#else
const auto kBrowsers = testing::Values("chromium", "firefox");
#endif
const auto kBrowserName = [](const auto& test) { return test.param; };
INSTANTIATE_TEST_SUITE_P(In, SavedPage, kBrowsers, kBrowserName);
INSTANTIATE_TEST_SUITE_P(In, ServedPage, kBrowsers, kBrowserName);

}  // namespace
}  // namespace allocprof::test
