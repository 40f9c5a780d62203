// Leaks, peaks, OOM kills, diffs and history, from outside.
#include <filesystem>

#include "tests/system/support/system_test.h"
#include "tests/system/support/terminal.h"

namespace allocprof::test {
namespace {

using HostQuestions = SystemTest;
using GuestOomKill = SystemTest;

Json figure_by_function(const Json& view, const std::string& figure = "live_bytes") {
  Json sites = Json::object();
  for (const Json& site : view.at("sites")) {
    if (site.at(figure) != 0) sites[site.at("function").get<std::string>()] = site.at(figure);
  }
  return sites;
}

std::set<std::string> files_in(const std::string& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

TEST_F(HostQuestions, TheLeakOfOneWorkerGoesBeforeItsCache) {
  Child server({program("prefork")});
  const int leaking = std::stoi(server.read_line());
  const Daemon daemon({"--pid", server.id(), "--max-overhead", "off"});
  EXPECT_THAT(having(daemon.json({"leaks"}).at("sites"), "verdict", "leak"), IsEmpty());
  ASSERT_TRUE(eventually([&] { return daemon.json({"top"}).at("elapsed_seconds") > 7; }));

  daemon.answer({"export", "-o", folder_ / "heap.pb.gz"});
  for (const Json& view : {daemon.json({"leaks"}), cli_json({"leaks", folder_ / "heap.pb.gz"})}) {
    const Json& sites = view.at("sites");
    EXPECT_EQ(sites.at(0).at("function"), "parse_token") << view;
    EXPECT_EQ(sites.at(0).at("verdict"), "leak") << view;
    EXPECT_EQ(sites.at(0).at("pids"), Json::array({leaking}));
    EXPECT_EQ(having(sites, "function", "cache_put").at(0).at("verdict"), "turnover");
    EXPECT_THAT(having(sites, "verdict", "leak"), SizeIs(1));
  }
  EXPECT_THAT(daemon.answer({"leaks"}), ContainsRegex("leak: parse_token.*1 of the 3 processes"));
}

TEST_F(HostQuestions, LeaksStartsItsOwnDaemonAndSeesWhatIsLiveAtTheEnd) {
  Child server({program("prefork")});
  server.read_line();
  const Json view = cli_json({"leaks", "--tree", server.id(), "--duration", "1s", "--max-overhead", "off"});
  const Json cache = having(view.at("sites"), "function", "cache_put").at(0);
  EXPECT_GT(cache.at("live_bytes"), 0);
  EXPECT_EQ(cache.at("verdict"), "undecided");
}

TEST_F(HostQuestions, APeakIsKeptForAProcessAndForItsTree) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("a 10 1000");
  target.tell("b 5 2000");
  target.tell("free 5");
  const std::string child = target.ask("fork");
  target.tell("c 3 5000");
  target.tell("free 8");

  daemon.answer({"export", "-o", folder_ / "heap.pb.gz"});
  for (const Args& top : {Args{"top", "--at", "peak"}, Args{"top", folder_ / "heap.pb.gz", "--at", "peak"}}) {
    EXPECT_EQ(figure_by_function(daemon.json(top + Args{"--pid", target.id()})),
              (Json{{"site_a", 10000}, {"site_b", 10000}}));
    for (const Args& subject : {Args{}, Args{"--tree", target.id()}, Args{"--pid", child}})
      EXPECT_EQ(figure_by_function(daemon.json(top + subject)), (Json{{"site_a", 10000}, {"site_c", 15000}}));
  }
  EXPECT_EQ(daemon.profile({"--at", "peak"}).at("site_c"), kept(3, 5000));
  EXPECT_EQ(figure_by_function(daemon.json({"diff", "peak", "now"})), (Json{{"site_c", -15000}}));

  const Terminal terminal({cli_path(), "top", folder_ / "heap.pb.gz"});
  terminal.await("site_a");
  terminal.press({"Enter"});
  terminal.await("live sizes <=1K 100%");
}

TEST_F(HostQuestions, RunSaysWhoHeldThePeakAndTwoRunsCompare) {
  const auto capture = [&](const std::string& name, const std::string& commands) {
    Puppet target({cli_path(), "run", "--exact", "-o", folder_ / name, "--", program("puppet")});
    for (const std::string& command : lines_of(commands)) target.ask(command);
    return target.finish().err;
  };
  EXPECT_THAT(capture("old", "a 4 1024\nfork\nb 2 1048576\nfree 2\n"),
              ContainsRegex(
                  "peak +2.00 MiB in 6 objects\n  held by +2.00 MiB +pid [0-9]+: .*from +2.00 MiB +site_b"));
  capture("new", "a 4 1024\nc 3 1024\n");

  const Args diff{"diff", folder_ / "old", folder_ / "new"};
  EXPECT_EQ(figure_by_function(cli_json(diff)), (Json{{"site_c", 3072}}));
  EXPECT_EQ(figure_by_function(cli_json(diff), "alloc_bytes"),
            (Json{{"site_b", -2097152}, {"site_c", 3072}}));
  EXPECT_THAT(cli_json(diff).at("sites"), SizeIs(2));
  EXPECT_THAT(run(Args{cli_path()} + diff + Args{"--fail-over", "3k"}), Succeeds());
  EXPECT_THAT(run(Args{cli_path()} + diff + Args{"--fail-over", "3071"}), FailsWith(1, "grew by 3.00 KiB"));
  EXPECT_THAT(run({cli_path(), "diff", folder_ / "old"}), FailsWith(2, "two files or moments"));
  EXPECT_THAT(run({cli_path(), "diff", folder_ / "old", "nwe"}), FailsWith(1, "no such file"));
  EXPECT_THAT(run({cli_path(), "top", folder_ / "old", "--at", "5m"}), FailsWith(1, "file is of one moment"));
  EXPECT_THAT(run({cli_path(), "top", folder_ / "old", "--at", "oom"}), FailsWith(1, "OOM-killed"));
  EXPECT_THAT(run({cli_path(), "top", "--at", "soon"}), FailsWith(2, "not a moment"));
}

TEST_F(HostQuestions, HistoryOutlivesKillNineAndDamage) {
  Puppet target;
  const std::string state = folder_ / "state";
  const auto past = [](const Daemon& daemon) {
    const Outcome outcome = daemon.cli({"top", "--at", "0s", "--json"});
    return outcome.status == 0 ? figure_by_function(Json::parse(outcome.out)) : Json();
  };
  const Json expected{{"site_a", 10000}};
  {
    Daemon first({"--pid", target.id(), "--state-dir", state, "--snapshot-interval", "100ms"});
    target.tell("a 10 1000");
    ASSERT_TRUE(eventually([&] { return past(first) == expected; }));
    first.stop(SIGKILL);
  }
  const std::string newest = *files_in(state).rbegin();
  write_file(state + "/.allocprof-1-0badf00d", "a draft");
  write_file(state + "/" + newest.substr(0, newest.find('.')) + ".999Z.pb.gz.other", "not ours");

  const Daemon second({"--pid", target.id(), "--state-dir", state});
  target.tell("b 1 500");
  EXPECT_EQ(past(second), expected);
  EXPECT_THAT(files_in(state), Not(Contains(".allocprof-1-0badf00d")));
  EXPECT_EQ(figure_by_function(second.json({"diff", "0s", "now"})),
            (Json{{"site_a", -10000}, {"site_b", 500}}));
  EXPECT_EQ(second.profile({"--at", "0s"}).at("site_a"), kept(10, 1000));
  EXPECT_EQ(second.json({"tree", "--at", "0s"}).at("images").at(0).at("live_bytes"), 10000);
  EXPECT_EQ(second.json({"leaks", "--at", "0s"}).at("sites").at(0).at("function"), "site_a");
  EXPECT_THAT(second.cli({"top", "--at", "1d"}), FailsWith(1, "history begins at"));

  std::filesystem::rename(state + "/" + newest, state + "/heap-20200101T000000.000Z.pb.gz");
  for (const std::string& name : files_in(state)) {
    if (!name.starts_with("heap-2020")) write_file(std::filesystem::path(state) / name, "damaged");
  }
  EXPECT_EQ(past(second), expected);
}

TEST_F(HostQuestions, ASnapshotHasWhatAnEndedProcessHeldAndLeavesItOutOfTotals) {
  Puppet parent;
  const Args state{"--state-dir", folder_ / "state"};
  std::string child;
  {
    const Daemon daemon(Args{"--pid", parent.id(), "--exact"} + state);
    parent.tell("a 5 100");
    child = parent.ask("fork");
    parent.tell("b 7 1000");
    parent.ask("exit 0");
  }
  const Daemon later(state);
  const Args top{"top", "--at", "0s"};
  EXPECT_EQ(figure_by_function(later.json(top + Args{"--pid", child})),
            (Json{{"site_a", 500}, {"site_b", 7000}}));
  EXPECT_EQ(figure_by_function(later.json(top)), (Json{{"site_a", 500}}));
  EXPECT_EQ(figure_by_function(later.json(top + Args{"--tree", parent.id()})), (Json{{"site_a", 500}}));
  EXPECT_EQ(later.profile({"--at", "0s"}).at("site_b").inuse_space, 0);
}

TEST_F(HostQuestions, AProcessThatComesAndGoesBetweenSnapshotsIsInTheNext) {
  Puppet target;
  const Args state{"--state-dir", folder_ / "state", "--snapshot-interval", "1h"};
  {
    const Daemon daemon(Args{"--pid", target.id(), "--exact"} + state);
    target.tell("a 5 100");
    target.finish();
  }
  {
    const Daemon idle(state);
    EXPECT_EQ(figure_by_function(idle.json({"top", "--at", "0s"}), "alloc_bytes"), (Json{{"site_a", 500}}));
  }
  EXPECT_THAT(files_in(folder_ / "state"), SizeIs(1));
}

TEST_F(HostQuestions, AFullDiskLosesOnlyTheSnapshotsThatDoNotFit) {
  Puppet target;
  Daemon daemon({"--pid", target.id(), "--state-dir", folder_.path(), "--snapshot-interval", "100ms"},
                with_private_mounts("mount -t tmpfs -o size=8k none " + folder_.path(), {}));
  ASSERT_TRUE(eventually([&] { return daemon.log().find("snapshots are being lost") != std::string::npos; }));
  target.tell("a 10 1000");
  EXPECT_THAT(daemon.json({"top", "--at", "0s"}).at("sites"), IsEmpty());
  EXPECT_EQ(figure_by_function(daemon.json({"top"})), (Json{{"site_a", 10000}}));
  // Each further attempt has a temporary file for a moment.
  const std::string disk = "/proc/" + daemon.process().id() + "/root" + folder_.path();
  EXPECT_TRUE(eventually([&] { return files_in(disk).size() == 2; }));
}

TEST_F(GuestOomKill, IsLoggedSavedAndOpenedAfterARestart) {
  const std::string cgroup = "/sys/fs/cgroup/hog";
  write_file("/sys/fs/cgroup/cgroup.subtree_control", "+memory");
  std::filesystem::create_directory(cgroup);
  write_file(cgroup + "/memory.max", "16M");
  Child hog({folder_.copy(program("hog"), "hog")}, {.user = kNobody});
  hog.read_line();
  write_file(cgroup + "/cgroup.procs", hog.id());

  const auto expect_kill = [](const Daemon& daemon) {
    const Json sites = figure_by_function(daemon.json({"top", "--at", "oom"}), "live_objects");
    EXPECT_EQ(sites.at("keep_settings"), 1000);
    EXPECT_THAT(sites.at("hoard").get<int>(), testing::AllOf(testing::Ge(14), testing::Le(17)));
  };
  const Args state{"--state-dir", folder_ / "state"};
  {
    const Daemon daemon(Args{"--pid", hog.id(), "--exact", "--ring-size", "8m"} + state);
    EXPECT_THAT(daemon.cli({"top", "--at", "oom"}), FailsWith(1, "no such OOM kill"));
    hog.write_line("");
    ASSERT_EQ(hog.wait(), -SIGKILL);
    expect_kill(daemon);
    EXPECT_THAT(daemon.log(), ContainsRegex("hog .[0-9]+. was OOM-killed holding .* from hoard.*saved as"));
  }
  const Daemon later(state);
  expect_kill(later);
  const Args ask{folder_.copy(cli_path(), "allocprof"), "top", "--at", "oom", "--socket", later.socket()};
  EXPECT_THAT(run(ask, {.user = kNobody}).out, HasSubstr("hoard"));
  EXPECT_THAT(run(ask, {.user = kNobody - 1}), FailsWith(1, "no such OOM kill"));
  std::filesystem::remove(cgroup);
}

}  // namespace
}  // namespace allocprof::test
