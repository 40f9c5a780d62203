// The full screen of `top` on a pre-fork server, and the page of a real run.
#include "tests/system/support/browser.h"
#include "tests/system/support/system_test.h"
#include "tests/system/support/terminal.h"

namespace allocprof::test {
namespace {

using HostScreens = SystemTest;

TEST_F(HostScreens, TopOnAMasterShowsItsWorkers) {
  Child server({program("prefork")});
  const std::string leaking = server.read_line();
  const Args top{cli_path(), "top", "--socket", folder_ / "absent", "--pid", server.id()};
  const Terminal terminal(top + Args{"--max-overhead", "off"});
  terminal.await("and 3 more.*live bytes over.*RSS over.*cache_put");
  terminal.press({"/", "token", "Enter"});
  terminal.await("leak +[^\n]*parse_token  prefork.c:[0-9]+");
  terminal.press({"c"});
  terminal.await("- parse_token[^\n]*\n[^\n]*main  prefork.c:[0-9]+");
  terminal.press({"c", "m"});
  EXPECT_THAT(terminal.await("resident memory of prefork"),
              Not(HasSubstr("of prefork (" + server.id() + ")")));
  terminal.press({"q"});
  terminal.await("exit status 0");

  const Json once = Json::parse(output_of(top + Args{"--json", "--duration", "100ms"}));
  EXPECT_THAT(once.at("sites"), IsEmpty());
  EXPECT_THAT(once.at("notes").dump(),
              ContainsRegex("3 workers .*" + leaking + ".*use --tree " + server.id()));
}

TEST_F(HostScreens, TopOfARunningDaemonKeepsToTheMasterButExplainsAWorker) {
  Child server({program("prefork")});
  server.read_line();
  const Daemon daemon({"--pid", server.id(), "--max-overhead", "off"});
  const Terminal terminal({cli_path(), "top", "--socket", daemon.socket(), "--pid", server.id()});
  EXPECT_THAT(terminal.await("has 3 workers"), Not(HasSubstr("cache_put")));
  terminal.press({"m"});
  terminal.await("resident memory of its largest worker");
}

// The peak is over before the timeline's next point.
TEST_F(HostScreens, ThePageOfARunGivesABriefPeakAndItsHolder) {
  Puppet target({cli_path(), "run", "--exact", "-o", folder_ / "run.html", "--", program("puppet")});
  target.tell("a 4 1024");
  const std::string child = target.ask("fork");
  target.tell("b 2 104857600");
  target.tell("free 2");
  ASSERT_THAT(target.finish(), Succeeds());

  Browser browser("chromium", contents(source_path("tests/unit/profile/formats/html/driver.js")));
  browser.open("file://" + folder_ / "run.html");
  EXPECT_THAT(browser.see("answers()[1]").get<std::string>(),
              ContainsRegex("^Peak 200 MiB 200 MiB from site_b · puppet.c:[0-9]+ 200 MiB held by puppet \\(" +
                            child + "\\) at [0-9.]+s"));
}

}  // namespace
}  // namespace allocprof::test
