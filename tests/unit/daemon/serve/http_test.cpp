// The HTTP server, on a backend with profiles written by hand.
#include <gmock/gmock.h>

#include <future>

#include "daemon/serve/http_server.h"
#include "daemon/serve/shared_profiles.h"
#include "profile/formats/gzip.h"
#include "proto/pprof.pb.h"
#include "tests/system/support/web.h"
#include "tests/unit/daemon/serve/fake_backend.h"

namespace allocprof::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

// Serves `first` once, and `later` from then on.
struct ChangingBackend : FakeBackend {
  Result<profile::Profile> profile(const serve::ProfileNeeds&) override {
    return calls++ == 0 ? first : later;
  }

  profile::Profile first = shop_profile();
  profile::Profile later = shop_profile();
  std::atomic<int> calls = 0;
};

class Http : public testing::Test {
 protected:
  Http() {
    isolate_environment();
    server_->start(backend_);
  }

  std::string reply_to(std::string_view bytes) { return read_all(site_.send(bytes).get(), 1 << 20).value(); }

  pprof::Profile header_of(const std::string& path) {
    pprof::Profile file;
    EXPECT_TRUE(file.ParseFromString(profile::gunzip(site_.get(path).body, 1 << 20).value()));
    return file;
  }

  std::string refusal_of_token(const std::string& text, mode_t mode = 0600) {
    const auto access = serve::HttpAccess::load({.token_file = write_token(folder_, text, mode)});
    return access ? "accepted" : access.error().message;
  }

  // Ten seconds on, the worker has allocated 100 more blocks and ended, and counts under the server.
  void let_the_worker_end() {
    profile::Profile& later = backend_.later;
    later.time_unix_nanos += 10 * kSecond;
    later.images.erase(later.images.begin() + 1);
    later.holder_sets = {{}, {1, 3}, {}};
    later.samples[2].holders = 0, later.samples[2].live = {};
    later.samples[3].image = 1, later.samples[3].ended = true, later.samples[3].allocated = blocks(400, 4096);
  }

  TempDir folder_;
  ChangingBackend backend_;
  std::unique_ptr<serve::HttpServer> server_ =
      serve::HttpServer::listen(
          {serve::parse_listen_address(":0").value(), write_token(folder_), {"Shop.Test"}})
          .value();
  Site site_ = Site::named_in(server_->url());
};

TEST(ListenAddress, IsLoopbackUnlessToldOtherwise) {
  const auto parsed = [](const char* text) {
    const auto address = serve::parse_listen_address(text);
    return address ? address->host + " " + std::to_string(address->port) : address.error().message;
  };
  EXPECT_EQ(parsed("9464"), "127.0.0.1 9464");
  EXPECT_EQ(parsed(":9464"), "127.0.0.1 9464");
  EXPECT_EQ(parsed("0.0.0.0:80"), "0.0.0.0 80");
  EXPECT_EQ(parsed("[::1]:80"), "::1 80");
  for (const char* bad : {"", "shop", "shop:", "shop:65536", "shop:-1", "::1", "[::1]", "shop:http"})
    EXPECT_THAT(parsed(bad), HasSubstr("is not an address")) << bad;
}

TEST_F(Http, TheTokenFileMustBePrivateAndHoldOneLongWord) {
  EXPECT_EQ(refusal_of_token("\xef\xbb\xbf" + kToken + "\r\n", 0600), "accepted");
  for (const mode_t mode : {0640, 0604, 0620})
    EXPECT_THAT(refusal_of_token(kToken, mode), HasSubstr("chmod 600"));
  for (const std::string& text : Args{"", "short", kToken + "\nmore", std::string(5000, 'x')})
    EXPECT_THAT(refusal_of_token(text), HasSubstr("must hold one word"));
  EXPECT_THAT(serve::HttpAccess::load({}).error().message, HasSubstr("needs --token-file"));
  EXPECT_THAT(serve::HttpAccess::load({.token_file = folder_.path()}).error().message,
              HasSubstr("not a regular"));
  const serve::HttpOptions taken{{"127.0.0.1", static_cast<uint16_t>(site_.port)}, write_token(folder_)};
  EXPECT_THAT(serve::HttpServer::listen(taken).error().message, HasSubstr("in use"));
}

TEST_F(Http, TheRecipesMakeTokensThatCanStandInAUrl) {
  for (const std::string& text :
       {serve::HttpAccess::load({}).error().message, contents(source_path("docs/fleets.md"))}) {
    const size_t start = text.find("umask 077;");
    const std::string token = output_of({"sh", "-c", text.substr(start, text.find(" > ", start) - start)});
    EXPECT_THAT(token, testing::MatchesRegex("[0-9a-f]{48}"));
    EXPECT_EQ(refusal_of_token(token), "accepted");
  }
}

TEST_F(Http, EachExportFormatHasARoute) {
  EXPECT_THAT(site_.get("/export/folded?pid=101").body, HasSubstr("main;serve;cache_insert 1048576\n"));
  EXPECT_THAT(site_.get("/export/speedscope").body, HasSubstr("speedscope.app"));
  EXPECT_EQ(site_.get("/export/flame").status, 404);
}

TEST_F(Http, EveryPathNeedsTheToken) {
  for (const char* path : {"/", "/page.json", "/debug/pprof/heap", "/debug/pprof/allocs", "/metrics",
                           "/targets", "/ping", "/export/folded", "/x"})
    EXPECT_EQ(site_.get(path, {}).status, 401) << path;
  for (const std::string& wrong : Args{kToken + "x", kToken.substr(1), "X" + kToken.substr(1)}) {
    EXPECT_EQ(site_.get("/metrics", {"--oauth2-bearer", wrong}).status, 401);
    EXPECT_EQ(site_.get("/metrics", {"-u", "anyone:" + wrong}).status, 401);
  }
  EXPECT_EQ(backend_.calls, 0);
  EXPECT_EQ(site_.get("/metrics", {"-H", "authorization: bearer  " + kToken}).status, 200);
  EXPECT_EQ(site_.get("/metrics", {"-u", ":" + kToken}).status, 200);
}

TEST_F(Http, OnlyOurOwnNamesAreHostsAndNothingIsWritten) {
  const auto status_with = [&](const Args& flags) {
    return site_.get("/targets", flags + Args{"-u", ":" + kToken}).status;
  };
  for (const std::string host : {"LOCALHOST:1", "[::1]:1", "[::1]", "192.0.2.1", "shop.test.:80"})
    EXPECT_EQ(status_with({"-H", "Host: " + host}), 200) << host;
  for (const std::string host : {"other.test", "localhost.other.test", "127.0.0.1.test", "localhost:x", ""})
    EXPECT_EQ(status_with({"-H", "Host:" + host}), 403) << host;
  for (const char* method : {"POST", "PUT", "DELETE"})
    EXPECT_EQ(status_with({"-X", method, "-d", "a=b"}), 405);
}

TEST_F(Http, BadQueriesNameTheirCause) {
  const auto refusal = [&](const std::string& path) {
    const Fetched reply = site_.get(path);
    return std::to_string(reply.status) + " " + reply.body;
  };
  for (const std::string seconds : {"0", "-1", "1.5", "1s", "", "3601"})
    EXPECT_THAT(refusal("/debug/pprof/heap?seconds=" + seconds), StartsWith("400 seconds='" + seconds + "'"));
  EXPECT_THAT(refusal("/metrics?pid=abc"), StartsWith("400 pid='abc'"));
  EXPECT_THAT(refusal("/debug/pprof/heap?pdi=100"), StartsWith("400 'pdi=100' is not understood"));
  EXPECT_THAT(refusal("/debug/pprof/allocs?pid=7&seconds=3600"), StartsWith("404 process 7 is not"));
  EXPECT_THAT(refusal("/debug/pprof/profile"), StartsWith("404 no such path"));
  EXPECT_THAT(reply_to("nonsense\r\n\r\n"), StartsWith("HTTP/1.1 400"));
  EXPECT_THAT(reply_to("GET /" + std::string(20'000, 'a')), StartsWith("HTTP/1.1 431"));
  EXPECT_EQ(
      site_.get("/targets", {"-u", ":" + kToken, "-H", "Range: bytes=0-" + std::string(8000, '9')}).status,
      200);
}

TEST_F(Http, ProfilesFollowGoAndParca) {
  EXPECT_EQ(site_.get("/debug/pprof/heap").content_type, "application/octet-stream");
  for (const std::string name : {"heap", "allocs"}) {
    const std::string path = "/debug/pprof/" + name;
    EXPECT_EQ(site_.profile(path + "?gc=1").totals(), (Totals{1316, 1'556'264, 271, 1'049'896})) << name;
    const Profile worker = site_.profile(path + "?pid=101");
    EXPECT_EQ(worker.totals(), (Totals{300, 1'228'800, 271, 1'049'896})) << name;
    EXPECT_EQ(worker.labelled("pid", "101").labelled("inherited", "true").sum("inuse_space"), 1320) << name;
    const pprof::Profile file = header_of(path);
    EXPECT_EQ(file.string_table(static_cast<int>(file.default_sample_type())),
              name == "heap" ? "" : "alloc_space");
    EXPECT_EQ(file.duration_nanos(), 0);
    for (int i = 0; i < file.location_size(); ++i) EXPECT_EQ(file.location(i).id(), i + 1U);
    for (int i = 0; i < file.function_size(); ++i) EXPECT_EQ(file.function(i).id(), i + 1U);
    EXPECT_EQ(file.mapping(0).id(), 1U);
  }
}

// Alloy subtracts alloc_* by stack and labels, and takes a new sample for all new.
TEST_F(Http, AScraperCountsNothingTwiceWhenAProcessEnds) {
  let_the_worker_end();
  std::map<std::string, int64_t> changes;
  for (const int sign : {-1, 1}) {
    for (const Sample& sample : site_.profile("/debug/pprof/allocs").samples) {
      std::string identity = Json(sample.labels).dump();
      for (const Frame& frame : sample.frames) identity += frame.function;
      changes[identity] += sign * sample.values.at("alloc_objects");
    }
  }
  int64_t counted = 0;
  for (const auto& [identity, change] : changes) counted += std::abs(change);
  EXPECT_EQ(counted, 100);
}

TEST_F(Http, SecondsSubtractsAllFourColumns) {
  let_the_worker_end();
  const Profile change = site_.profile("/debug/pprof/heap?seconds=1");
  EXPECT_EQ(change.at("cache_insert"), (Totals{100, 409'600, -256, -1'048'576}));
  EXPECT_EQ(change.at("parse_request"), (Totals{0, 0, -5, -320}));
  EXPECT_THAT(change.samples, testing::SizeIs(2));
  backend_.calls = 0;
  const pprof::Profile file = header_of("/debug/pprof/allocs?seconds=1");
  EXPECT_EQ(file.duration_nanos(), 10 * kSecond);
  EXPECT_EQ(file.time_nanos(), 1020 * kSecond);
}

TEST_F(Http, MetricsPassPromtool) {
  backend_.first.health.set_lost_events(3);
  (*backend_.first.health.mutable_losses())["ring \"full\"\\\n"] = 3;
  const Fetched metrics = site_.get("/metrics");
  EXPECT_THAT(metrics.content_type, StartsWith("text/plain; version=0.0.4"));
  EXPECT_THAT(lines_of(metrics.body),
              testing::IsSupersetOf({"allocprof_live_bytes 1049896", "allocprof_allocations_total 1316",
                                     "allocprof_resident_bytes 12582912", "allocprof_processes 2",
                                     "allocprof_exact 0", "allocprof_events_lost_total 3",
                                     R"(allocprof_build_info{version="9.9"} 1)"}));
  write_file(folder_ / "metrics", metrics.body);
  output_of({"sh", "-c", "promtool check metrics < metrics"}, {.directory = folder_.path()});
  EXPECT_THAT(site_.get("/metrics?pid=100").body, HasSubstr("\nallocprof_live_bytes 1000\n"));
}

TEST_F(Http, StuckClientsHoldUpNobodyAndAreLimited) {
  std::vector<Fd> stuck;
  stuck.push_back(site_.send(site_.request_for("/debug/pprof/heap?seconds=3600")));
  stuck.push_back(site_.send("GET / HT"));
  EXPECT_EQ(site_.get("/metrics").status, 200);
  // The half-sent request would time out; those that have asked stay for as long as the test needs.
  stuck.pop_back();
  EXPECT_TRUE(eventually([&] {
    while (stuck.size() < serve::HttpServer::kMaxClients)
      stuck.push_back(site_.send(site_.request_for("/debug/pprof/heap?seconds=3600")));
    stuck.push_back(site_.send(site_.request_for("/debug/pprof/heap?seconds=3600")));
    return site_.get("/targets").status == 503;
  }));
  stuck.resize(1);
  EXPECT_TRUE(eventually([&] { return site_.get("/targets").status == 200; }));
  server_.reset();
  EXPECT_THAT(read_all(stuck[0].get(), 4096).value(), HasSubstr("cut short"));
}

TEST(SharedProfiles, CallersWhoWaitTogetherShareOneButNeverAnOlderOne) {
  struct CountingBackend : FakeBackend {
    Result<profile::Profile> profile(const serve::ProfileNeeds&) override {
      return profile::Profile{.time_unix_nanos = ++calls};
    }
    std::atomic<int64_t> calls = 0;
  } backend;
  serve::SharedProfiles profiles(backend);
  std::vector<std::future<bool>> callers(64);
  for (auto& caller : callers) {
    caller = std::async(std::launch::async, [&] {
      const int64_t before = backend.calls;
      return profiles.fresh({}).value()->time_unix_nanos > before;
    });
  }
  for (auto& caller : callers) EXPECT_TRUE(caller.get());
  EXPECT_LT(backend.calls, 64);
  const int64_t before = backend.calls;
  EXPECT_EQ(profiles.fresh({}).value()->time_unix_nanos, before + 1);
}

}  // namespace
}  // namespace allocprof::test
