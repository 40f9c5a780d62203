// What SIGHUP does to the rules of a config file.
#include "tests/system/support/system_test.h"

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

}  // namespace
}  // namespace allocprof::test
