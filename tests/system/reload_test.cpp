// What SIGHUP does to the rules of a config file.
#include "tests/system/support/system_test.h"
#include "tests/system/support/usage.h"

namespace allocprof::test {
namespace {

class HostReload : public SystemTest {
 protected:
  Args configured(const std::string& text) const {
    write_file(config_, text);
    return {"--config", config_};
  }

  // Whether the daemon took the file.
  bool reload(Daemon& daemon, const std::string& text) const {
    const size_t known = daemon.log().size();
    const auto has_logged = [&](const char* words) {
      return daemon.log().find(words, known) != std::string::npos;
    };
    write_file(config_, text);
    daemon.process().signal(SIGHUP);
    EXPECT_TRUE(
        eventually([&] { return has_logged("reloaded") || has_logged("the running settings stay"); }));
    return has_logged("reloaded");
  }

  static std::string pid_rule(const std::string& pid) { return "pid = " + pid + "\n"; }

  std::string config_ = folder_ / "allocprof.toml";
};

TEST_F(HostReload, AFailureLeavesTheRulesAndTargetsAsTheyWere) {
  Puppet target, other;
  const std::string good = "exact = true\n" + pid_rule(target.id());
  const std::string probe = "probe = '" + program("puppet") + ":nosuchfn(size)'\n";
  Daemon daemon(configured(good));
  target.tell("a 5 100");

  EXPECT_FALSE(reload(daemon, good + probe));
  EXPECT_FALSE(reload(daemon, good + probe));
  EXPECT_FALSE(reload(daemon, pid_rule(other.id()) + "[[override]]\n" + pid_rule(target.id()) + probe));
  const Json status = daemon.json({"status"});
  EXPECT_THAT(status.at("targets").at("pids"), ElementsAre(target.pid()));
  EXPECT_THAT(status.at("processes"), SizeIs(1));
  EXPECT_TRUE(reload(daemon, good));
  target.tell("a 5 100");
  EXPECT_EQ(daemon.profile().at("site_a"), kept(10, 100));
}

TEST_F(HostReload, AProcessThatCannotBeAttachedToLeavesThemToo) {
  Puppet target, crowded;
  // Each thread takes a descriptor or more.
  for (int thread = 0; thread < 40; thread++) crowded.ask("standby");
  Daemon daemon(configured(pid_rule(target.id())));
  const std::string room = std::to_string(open_descriptors(daemon.process().pid()) + 20);
  output_of({"prlimit", "--pid", daemon.process().id(), "--nofile=" + room + ":"});

  EXPECT_FALSE(reload(daemon, pid_rule(crowded.id())));
  EXPECT_FALSE(reload(daemon, pid_rule(crowded.id())));
  EXPECT_THAT(daemon.log(), HasSubstr("cannot attach to process " + crowded.id()));
  EXPECT_THAT(daemon.json({"status"}).at("targets").at("pids"), ElementsAre(target.pid()));
  EXPECT_THAT(daemon.json({"tree"}).at("images"), SizeIs(1));
}

// `pid` is the process that the puppet's commands go to.
int64_t interval_in_force(const Daemon& daemon, Puppet& puppet, const std::string& pid) {
  puppet.tell("c 1 50000000");
  return daemon.status_of(pid).at("sample_bytes");
}

std::string sampled(const std::string& interval) { return "sample = '" + interval + "'\n"; }

TEST_F(HostReload, AnUnchangedOverrideStillWinsAndGivesWayWhenItGoes) {
  Puppet target;
  const std::string pid = pid_rule(target.id()), last = "[[override]]\n" + pid + sampled("4k");
  Daemon daemon(configured(pid + sampled("512k") + last));

  ASSERT_TRUE(reload(daemon, pid + sampled("256k") + last));
  EXPECT_EQ(interval_in_force(daemon, target, target.id()), 4096);
  ASSERT_TRUE(reload(daemon, pid + sampled("256k")));
  EXPECT_EQ(interval_in_force(daemon, target, target.id()), 262'144);
  EXPECT_THAT(daemon.json({"tree"}).at("images"), SizeIs(1));
}

TEST_F(HostReload, AnOverriddenChildKeepsItsSettingsAndItsProfile) {
  Puppet family;
  const std::string child = family.ask("fork");
  const std::string last = "[[override]]\nno-children = true\n" + pid_rule(child) + sampled("4k");
  Daemon daemon(configured(pid_rule(family.id()) + sampled("512k") + last));

  ASSERT_TRUE(reload(daemon, pid_rule(family.id()) + sampled("256k") + last));
  EXPECT_EQ(interval_in_force(daemon, family, child), 4096);
  EXPECT_THAT(daemon.json({"tree"}).at("images"), SizeIs(2));
  family.ask("exit 0");
  EXPECT_EQ(interval_in_force(daemon, family, family.id()), 262'144);
}

TEST_F(HostReload, SelectorsKeepTheOrderOfTheFileForPresentAndFutureProcesses) {
  const std::string name = "ap" + std::to_string(getpid()) + "r";
  const Args command{folder_.copy(program("puppet"), name)};
  const auto rule = [](const std::string& glob, const std::string& interval) {
    return "[[override]]\nname = '" + glob + "'\n" + sampled(interval);
  };
  Puppet present(command);
  Daemon daemon(configured(rule(name + "*", "512k") + rule(name, "4k")));
  const auto expect_after = [&](const std::string& text, int64_t interval) {
    ASSERT_TRUE(reload(daemon, text));
    EXPECT_EQ(interval_in_force(daemon, present, present.id()), interval) << text;
    Puppet future(command);
    ASSERT_TRUE(eventually(
        [&] { return !having(daemon.json({"status"})["processes"], "pid", future.pid()).empty(); }));
    EXPECT_EQ(interval_in_force(daemon, future, future.id()), interval) << text;
  };
  expect_after(rule(name + "*", "256k") + rule(name, "4k"), 4096);
  expect_after(rule(name, "4k") + rule(name + "*", "256k"), 262'144);
  expect_after(rule(name, "4k") + rule(name, "8k"), 8192);
  expect_after(rule(name, "4k"), 4096);
  expect_after(pid_rule(present.id()) + sampled("16k") + rule(name, "4k"), 4096);
}

TEST_F(HostReload, AnUnchangedRuleDoesNotUndoAnAttachOrADetach) {
  Puppet changed, detached, added;
  const std::string rules = "pid = [" + changed.id() + ", " + detached.id() + "]\n" + sampled("4k");
  Daemon daemon(configured(rules));
  daemon.answer({"attach", "--pid", changed.id(), "--sample", "8k"});
  daemon.answer({"detach", "--pid", detached.id()});

  ASSERT_TRUE(reload(daemon, rules + "[[override]]\n" + pid_rule(added.id())));
  EXPECT_EQ(interval_in_force(daemon, changed, changed.id()), 8192);
  EXPECT_THAT(daemon.json({"status"}).at("targets").at("pids"),
              testing::UnorderedElementsAre(changed.pid(), added.pid()));
}

}  // namespace
}  // namespace allocprof::test
