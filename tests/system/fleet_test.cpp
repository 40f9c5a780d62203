// allocprofd --listen, read by the tools that fleets run.
#include "tests/system/support/system_test.h"
#include "tests/system/support/web.h"

namespace allocprof::test {
namespace {

class HostFleet : public SystemTest {
 protected:
  Args serving(const Puppet& target) {
    return {"--pid", target.id(), "--exact", "--listen", "0", "--token-file", write_token(folder_)};
  }
};

TEST_F(HostFleet, GoToolPprofReadsOverHttp) {
  Puppet target;
  const Daemon daemon(serving(target));
  const Site site = Site::named_in(daemon.log());
  target.tell("a 10 1000");
  target.tell("b 50 300");
  target.tell("free 30");
  const auto top = [&](const std::string& path) {
    return run({"go", "tool", "pprof", "-top", "-unit=B", site.url_with_token("/debug/pprof/" + path)},
               {.environment = {"PPROF_TMPDIR=" + folder_.path()}});
  };
  EXPECT_THAT(top("heap").out,
              ContainsRegex("Type: inuse_space.* 10000B [^\n]* site_a.* 6000B [^\n]* site_b"));
  EXPECT_THAT(top("allocs?pid=" + target.id()).out,
              ContainsRegex("Type: alloc_space.* 15000B [^\n]* site_b"));
  EXPECT_THAT(top("allocs?seconds=1").out, ContainsRegex("Duration: 1.* of 0 total"));
  EXPECT_THAT(top("heap?pid=1").err, HasSubstr("process 1 is not in this profile"));
}

TEST_F(HostFleet, PrometheusDiscoversAndScrapesEachProcess) {
  Puppet target;
  const Daemon daemon(serving(target));
  const Site site = Site::named_in(daemon.log());
  target.tell("a 10 1000");
  const std::string child = target.ask("fork");
  target.tell("b 5 100");

  const Json token{{"type", "Bearer"}, {"credentials_file", folder_ / "token"}};
  const Json discovery{{"url", "http://" + site.authority() + "/targets"}, {"authorization", token}};
  const Json job{{"job_name", "allocprof"},
                 {"scrape_interval", "200ms"},
                 {"authorization", token},
                 {"http_sd_configs", Json::array({discovery})}};
  write_file(folder_ / "prometheus.yml", Json{{"scrape_configs", Json::array({job})}}.dump());
  const Child prometheus({"prometheus", "--config.file=" + folder_ / "prometheus.yml",
                          "--storage.tsdb.path=" + folder_ / "data", "--web.listen-address=127.0.0.1:0"});
  const std::string announcement = "msg=\"Listening on\"";
  ASSERT_TRUE(eventually([&] { return prometheus.errors().find(announcement) != std::string::npos; }))
      << prometheus.errors();
  const Site api = Site::named_in(prometheus.errors().substr(prometheus.errors().find(announcement)));

  std::map<std::string, std::string> live;
  EXPECT_TRUE(eventually([&] {
    const Fetched reply = api.get("/api/v1/query?query=allocprof_live_bytes", {});
    const Json answer = reply.status == 200 ? Json::parse(reply.body).at("data").at("result") : Json::array();
    for (const Json& series : answer) live[series.at("metric").at("pid")] = series.at("value").at(1);
    return live.size() == 2;
  })) << prometheus.errors();
  EXPECT_EQ(live, (std::map<std::string, std::string>{{target.id(), "10000"}, {child, "10500"}}));
}

TEST_F(HostFleet, StuckClientsCostNoEventAndDoNotDelayTheEnd) {
  Puppet target;
  // The events below fit this ring one batch at a time, and only if it is read all along.
  Daemon daemon(serving(target) + Args{"--ring-size", "16m"});
  const Site site = Site::named_in(daemon.log());
  std::vector<Fd> stuck;
  for (int i = 0; i < 20; ++i) {
    for (const std::string& bytes :
         Args{"", "GET /", site.request_for("/"), site.request_for("/debug/pprof/heap?seconds=3600")})
      stuck.push_back(site.send(bytes));
  }
  for (int i = 0; i < 50; ++i) {
    target.ask("churn 1000 64");
    EXPECT_EQ(site.get("/targets").status, 200);
  }
  EXPECT_EQ(site.profile("/debug/pprof/allocs").at("site_churn"), (Totals{50'000, 3'200'000, 0, 0}));
  EXPECT_EQ(daemon.json({"status"}).at("lost_events"), 0);

  // The control: had the clients held up the ring's reader, the same work would have lost events.
  daemon.process().signal(SIGSTOP);
  for (int i = 0; i < 50; ++i) target.ask("churn 1000 64");
  daemon.process().signal(SIGCONT);
  EXPECT_GT(daemon.json({"status"}).at("lost_events"), 0);
  EXPECT_EQ(daemon.stop(SIGTERM), 0);
}

TEST_F(HostFleet, HttpNeedsAPrivateToken) {
  const Args daemon{daemon_path(), "--socket", folder_ / "socket", "--listen"};
  EXPECT_THAT(run(daemon + Args{"0"}), FailsWith(1, "needs --token-file"));
  EXPECT_THAT(run(daemon + Args{"0", "--token-file", write_token(folder_, kToken, 0644)}),
              FailsWith(1, "chmod 600"));
  EXPECT_THAT(run(daemon + Args{"nowhere"}), FailsWith(2, "not an address"));
}

}  // namespace
}  // namespace allocprof::test
