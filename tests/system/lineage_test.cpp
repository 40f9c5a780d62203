// Counts across fork and exec, and the tree of processes.
#include <filesystem>

#include "tests/system/support/system_test.h"
#include "tests/system/support/usage.h"

namespace allocprof::test {
namespace {

using Lineage = SystemTest;
using HostLineage = SystemTest;
using GuestLineage = SystemTest;

std::vector<Json> images_of(const Json& tree, const std::string& pid) {
  return having(tree.at("images"), "pid", std::stoi(pid));
}

TEST_F(Lineage, AChildHoldsWhatItInheritsAndFreesItAlone) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("a 100 10");
  const std::string child = target.ask("fork");
  target.tell("free 40");
  target.tell("c 7 30");

  const Profile childs = daemon.profile({"--pid", child});
  EXPECT_EQ(childs.at("site_a"), (Totals{0, 0, 60, 600}));
  EXPECT_EQ(childs.labelled("inherited", "true").totals(), childs.at("site_a"));
  EXPECT_EQ(childs.at("site_c"), kept(7, 30));
  EXPECT_EQ(daemon.profile({"--pid", target.id()}).totals(), kept(100, 10));
  EXPECT_EQ(daemon.profile({"--tree", target.id()}).totals(), (Totals{107, 1210, 107, 1210}));

  EXPECT_EQ(target.ask("exit 0"), "0") << "the parent saw more than an exit";
  target.tell("b 30 20");
  EXPECT_EQ(daemon.profile().totals(), (Totals{137, 1810, 130, 1600}));
  EXPECT_EQ(daemon.profile({"--pid", child}).at("site_c"), kept(7, 30));
}

TEST_F(Lineage, ExecClosesOneImageAndOpensAnother) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("a 2 100");
  const std::string child = target.ask("fork");
  target.tell("b 3 100");
  ASSERT_EQ(target.ask("exec /no/such/program"), "failed");
  ASSERT_EQ(target.ask("exec " + folder_.copy(program("puppet"), "successor")), child);
  target.tell("c 4 100");
  EXPECT_EQ(daemon.profile().labelled("comm", "successor").totals(), kept(4, 100));
  EXPECT_EQ(target.ask("exit 3"), "768");

  const Json tree = daemon.json({"tree"});
  const Json root = images_of(tree, target.id()).at(0);
  EXPECT_EQ(root.at("origin"), "attach");
  EXPECT_EQ(root.at("end"), nullptr);
  const auto images = images_of(tree, child);
  ASSERT_THAT(images, SizeIs(2));
  const auto story = [](const Json& image) {
    return Json{image.at("parent"), image.at("comm"), image.at("origin"), image.at("end"),
                image.at("alloc_bytes")};
  };
  EXPECT_EQ(story(images[0]), (Json{root.at("id"), "puppet", "fork", "exec", 300}));
  EXPECT_EQ(story(images[1]), (Json{images[0].at("id"), "successor", "exec", "exit", 400}));
  EXPECT_THAT(daemon.answer({"tree"}), ContainsRegex("exit[^\n]* 3"));
}

TEST_F(Lineage, FollowsChildrenFromBeforeTheAttachAndOrphans) {
  Puppet target;
  const std::string child = target.ask("fork");
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("a 5 100");
  EXPECT_EQ(daemon.profile({"--pid", child}).at("site_a"), kept(5, 100));
  EXPECT_EQ(daemon.profile({"--tree", target.id()}).at("site_a"), kept(5, 100));

  const std::string grandchild = target.ask("fork");
  target.signal(SIGKILL);
  target.wait();
  target.tell("b 6 100");
  EXPECT_EQ(daemon.profile({"--pid", grandchild}).at("site_b"), kept(6, 100));
}

TEST_F(Lineage, AnUnfollowedChildIsNeitherCountedNorTrapped) {
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--exact", "--no-children"});
  const int armed = std::stoi(target.ask("breakpoints"));
  target.ask("fork");
  target.tell("a 5 100");
  // Under perf events, the kernel takes each inherited breakpoint out at its first hit: here, malloc's.
  const int left = daemon.json({"status"}).at("mechanism") == "sessions" ? 0 : armed - 1;
  EXPECT_TRUE(eventually([&] { return std::stoi(target.ask("breakpoints")) <= left; }));
  target.ask("exit 0");
  target.tell("b 6 100");
  EXPECT_EQ(daemon.profile().totals(), kept(6, 100));
}

TEST_F(Lineage, AttachesAfterTheMainThreadHasExited) {
  Puppet target;
  target.tell("handover");
  ASSERT_TRUE(eventually(
      [&] { return contents("/proc/" + target.id() + "/stat").find(") Z") != std::string::npos; }));
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("a 5 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(5, 100));
}

// The kernel drops a process's perf events at such an exec.
TEST_F(Lineage, ASetuidProgramKeepsItsPrivilegeAndIsCountedOrFlagged) {
  const std::string setuid = folder_.copy(program("puppet"), "setuid");
  std::filesystem::permissions(setuid, std::filesystem::perms::set_uid, std::filesystem::perm_options::add);
  Puppet target;
  const Daemon daemon({"--pid", target.id(), "--exact"});
  target.tell("setuid 65534");
  target.ask("exec " + setuid);
  EXPECT_EQ(target.ask("euid"), "0");
  target.tell("a 5 100");
  if (daemon.status_of(target.id()).at("gaps").empty()) {
    EXPECT_EQ(daemon.profile().at("site_a"), kept(5, 100));
  }
  const int64_t before = daemon.profile().at("site_a").alloc_objects;
  target.tell("a 6 100");
  EXPECT_EQ(daemon.profile().at("site_a").alloc_objects, before + 6);
}

TEST_F(GuestLineage, AReusedPidIsANewImage) {
  Puppet target;
  Daemon daemon({"--pid", target.id(), "--exact"});
  // Or a new thread of the daemon might take the pid.
  daemon.process().signal(SIGSTOP);
  const std::string child = target.ask("fork");
  target.tell("a 5 100");
  target.ask("exit 0");
  const auto reuse_pid = [&] {
    write_file("/proc/sys/kernel/ns_last_pid", std::to_string(std::stoi(child) - 1));
  };

  reuse_pid();
  ASSERT_EQ(target.ask("fork"), child);
  target.tell("b 6 100");
  target.ask("exit 0");
  reuse_pid();
  Puppet stranger;
  ASSERT_EQ(stranger.id(), child);
  stranger.tell("c 7 100");
  daemon.process().signal(SIGCONT);

  const auto images = images_of(daemon.json({"tree"}), child);
  ASSERT_THAT(images, SizeIs(2));
  EXPECT_EQ(images[0].at("alloc_bytes"), 500);
  EXPECT_EQ(images[1].at("alloc_bytes"), 600);
  EXPECT_EQ(daemon.profile().sum("alloc_space"), 1100);
}

TEST_F(HostLineage, ASavedFileKeepsTheTreeAndTheProcesses) {
  const std::string file = folder_ / "out.pb.gz";
  Puppet command({cli_path(), "run", "--exact", "-o", file, "--", program("puppet")});
  command.tell("a 10 100");
  const std::string child = command.ask("fork");
  command.tell("b 3 100");
  ASSERT_THAT(command.finish(), Succeeds());

  const auto live_at = [&](const Args& view, const std::string& site) {
    const auto sites = having(cli_json(Args{"top", file} + view).at("sites"), "function", site);
    return sites.empty() ? Json(0) : sites[0].at("live_bytes");
  };
  EXPECT_EQ(live_at({"--pid", child}, "site_a"), 1000);
  EXPECT_EQ(live_at({"--pid", command.first_pid()}, "site_b"), 0);
  EXPECT_EQ(live_at({"--tree", command.first_pid()}, "site_a"), 1000);
  EXPECT_EQ(live_at({"--tree", command.first_pid()}, "site_b"), 300);
  EXPECT_EQ(images_of(cli_json({"tree", file}), child).at(0).at("alloc_bytes"), 300);
  EXPECT_THAT(output_of({cli_path(), "top", "--once", "--by", "process", file}), HasSubstr(child));
}

TEST_F(HostLineage, APreforkServerShowsThreeWorkers) {
  Child server({program("prefork")});
  server.read_line();
  const Daemon daemon({"--pid", server.id(), "--exact"});
  std::vector<std::string> workers;
  const Json status = daemon.json({"status"});
  for (const Json& process : status.at("processes")) {
    if (process.at("pid") != server.pid()) workers.push_back(process.at("pid").dump());
  }
  ASSERT_THAT(workers, SizeIs(3));
  for (const std::string& worker : workers) {
    EXPECT_TRUE(eventually(
        [&] { return daemon.profile({"--pid", worker}).at("session_open").inuse_objects == 256; }));
  }
  EXPECT_THAT(having(daemon.json({"top"}).at("sites"), "function", "cache_put"), SizeIs(1));
}

TEST_F(HostLineage, ShortProcessesFoldWithoutLosingTotalsOrLeakingDescriptors) {
  Puppet target;
  Daemon daemon({"--pid", target.id(), "--exact"});
  target.ask("execs 100");
  EXPECT_EQ(daemon.profile().at("site_once").alloc_objects, 100);
  const int64_t descriptors = open_descriptors(daemon.process().pid());

  target.ask("execs 3000");
  EXPECT_EQ(daemon.profile().at("site_once"), (Totals{3100, 3100 * 1234, 0, 0}));
  EXPECT_LT(daemon.json({"tree"}).at("images").size(), 6200U);
  EXPECT_TRUE(eventually([&] { return open_descriptors(daemon.process().pid()) <= descriptors + 2; }));
}

}  // namespace
}  // namespace allocprof::test
