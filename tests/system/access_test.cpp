// What ordinary users can and cannot get from the daemon's socket.
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <filesystem>
#include <set>

#include "base/files.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

using namespace std::string_view_literals;

// Ids that no account has.
constexpr uid_t kAlice = 61001, kBob = 61002, kViewer = 61003;

class Access : public SystemTest {
 protected:
  // The build folder may be closed to other users.
  std::string shared(const std::string& path, const std::string& name) {
    return std::filesystem::exists(folder_ / name) ? folder_ / name : folder_.copy(path, name);
  }
  Args puppet(const std::string& name = "puppet") { return {shared(program("puppet"), name)}; }

  Outcome ask_as(uid_t user, const Daemon& daemon, const Args& args) {
    return run(Args{shared(cli_path(), "allocprof")} + args + Args{"--socket", daemon.socket()},
               {.user = user});
  }
  Json json_as(uid_t user, const Daemon& daemon, const Args& args) {
    const Outcome outcome = ask_as(user, daemon, args + Args{"--json"});
    if (outcome.status != 0) throw std::runtime_error(args[0] + " failed: " + outcome.err);
    return Json::parse(outcome.out);
  }
  int64_t total_as(uid_t user, const Daemon& daemon, const char* figure, const Args& view = {}) {
    return json_as(user, daemon, Args{"top"} + view).at("total").at(figure);
  }
  Args pids_as(uid_t user, const Daemon& daemon, const Args& view = {}) {
    const Json tree = json_as(user, daemon, Args{"tree"} + view);
    std::set<std::string> pids;
    for (const Json& image : tree.at("images")) pids.insert(image.at("pid").dump());
    return {pids.begin(), pids.end()};
  }
};
using HostAccess = Access;

TEST_F(HostAccess, NoCommandShowsAnotherUsersProcess) {
  Puppet mine(puppet(), {.user = kAlice});
  Puppet theirs(puppet("secret"), {.user = kBob});
  Puppet roots(puppet("secret"));
  const Daemon daemon(
      {"--pid", mine.id() + "," + theirs.id() + "," + roots.id(), "--name", "secret-rule-*", "--exact"});
  mine.tell("a 5 100");
  theirs.tell("b 7 1000000");
  roots.tell("c 9 1000000");

  std::vector<Args> commands{{"status"},
                             {"tree"},
                             {"leaks"},
                             {"diff", "peak", "now"},
                             {"top", "--at", "peak"},
                             {"explain", "--pid", mine.id()},
                             {"top", "--profile", "resident", "--by", "stack"}};
  for (const char* by : {"site", "stack", "process"}) commands.push_back({"top", "--by", by});
  for (Args& command : commands) command.push_back("--json");
  for (const char* format : {"folded", "speedscope", "html"})
    commands.push_back({"export", "--format", format, "-o", "-"});
  const auto tells_of_others = ContainsRegex("secret|site_[bc][^a-z]|:(61002|7000000|9000000|16000500)[,}]");
  for (const Args& command : commands) {
    const Outcome outcome = ask_as(kAlice, daemon, command);
    EXPECT_THAT(outcome, Succeeds()) << command[0];
    EXPECT_FALSE(testing::Value(outcome.out + outcome.err, tells_of_others)) << outcome;
  }
  EXPECT_THAT(daemon.answer({"status", "--json"}), tells_of_others);
  EXPECT_THAT(daemon.answer({"export", "--format", "html", "-o", "-"}), tells_of_others);

  write_file(folder_ / "own.pb.gz", ask_as(kAlice, daemon, {"export", "-o", "-"}).out);
  EXPECT_EQ(read_pprof(folder_ / "own.pb.gz").totals(), kept(5, 100));
  EXPECT_FALSE(testing::Value(output_of({"gzip", "-dc", folder_ / "own.pb.gz"}),
                              testing::AnyOf(HasSubstr("secret"), HasSubstr("site_b"))));
  EXPECT_EQ(total_as(kAlice, daemon, "live_bytes", {"--at", "peak"}), 500);
  EXPECT_EQ(total_as(kBob, daemon, "live_bytes"), 7'000'000);
  EXPECT_EQ(total_as(0, daemon, "live_bytes"), 16'000'500);
  if (kernel_at_least(6, 4)) {
    EXPECT_LT(total_as(kAlice, daemon, "live_bytes", {"--profile", "mapped"}), 1'000'000);
    EXPECT_GE(total_as(kBob, daemon, "live_bytes", {"--profile", "mapped"}), 7'000'000);
  }
  EXPECT_THAT(json_as(kAlice, daemon, {"status"}).at("targets").at("pids"), ElementsAre(mine.pid()));
  EXPECT_THAT(ask_as(kAlice, daemon, {"top", "--once"}).out, HasSubstr("only your own processes"));

  // A hidden process and an absent one get the same answer.
  for (const Args& command : {Args{"top", "--once", "--pid"}, {"tree", "--tree"}, {"explain", "--pid"}}) {
    Outcome hidden = ask_as(kAlice, daemon, command + Args{theirs.id()});
    ASSERT_THAT(hidden, FailsWith(1, theirs.id()));
    hidden.err.replace(hidden.err.find(theirs.id()), theirs.id().size(), "4194305");
    EXPECT_EQ(hidden.err, ask_as(kAlice, daemon, command + Args{"4194305"}).err);
  }
}

TEST_F(Access, SetuidAndNonDumpableProcessesAreHiddenEvenIfTheyEndAtOnce) {
  const std::string setuid = puppet("setuid")[0];
  ASSERT_EQ(chown(setuid.c_str(), kBob, kBob), 0);
  ASSERT_EQ(chmod(setuid.c_str(), 04755), 0);
  Puppet shell(puppet(), {.user = kAlice});
  const Daemon daemon({"--pid", shell.id(), "--exact"});
  shell.tell("a 5 100");

  shell.ask("fork");
  shell.ask("exec " + setuid);
  ASSERT_EQ(shell.ask("euid"), std::to_string(kBob));
  shell.ask("exit 0");
  const std::string agent = shell.ask("fork");
  shell.tell("undumpable");
  shell.tell("b 7 1000");
  shell.ask("exit 0");

  const Json tree = json_as(kAlice, daemon, {"tree"});
  EXPECT_THAT(having(tree.at("images"), "comm", "setuid"), IsEmpty());
  EXPECT_THAT(having(tree.at("images"), "pid", std::stoi(agent)), IsEmpty());
  EXPECT_EQ(total_as(kAlice, daemon, "alloc_bytes"), 500);
  EXPECT_THAT(pids_as(kBob, daemon), IsEmpty());
  EXPECT_THAT(having(daemon.json({"tree"}).at("images"), "comm", "setuid"), SizeIs(1));
  EXPECT_EQ(daemon.profile({"--pid", agent}).at("site_b"), kept(7, 1000));
}

TEST_F(HostAccess, AProcessIsHiddenFromTheAttachOrAsSoonAsItStopsBeingDumpable) {
  const std::string setgid = puppet("setgid")[0];
  ASSERT_EQ(chown(setgid.c_str(), 0, kBob), 0);
  ASSERT_EQ(chmod(setgid.c_str(), 02755), 0);
  const Puppet raised({setgid}, {.user = kAlice});
  Puppet dropped(puppet());
  dropped.tell("setuid " + std::to_string(kAlice));
  Puppet agent(puppet(), {.user = kAlice});
  const Daemon daemon({"--pid", raised.id() + "," + dropped.id() + "," + agent.id()});

  EXPECT_THAT(pids_as(kAlice, daemon), ElementsAre(agent.id()));
  agent.tell("undumpable");
  EXPECT_THAT(pids_as(kAlice, daemon), IsEmpty());
  EXPECT_THAT(json_as(kAlice, daemon, {"status"}).at("processes"), IsEmpty());
  for (const std::string& pid : {raised.id(), dropped.id(), agent.id()})
    EXPECT_THAT(ask_as(kAlice, daemon, {"explain", "--pid", pid}), FailsWith(1, "not one of yours"));
}

TEST_F(HostAccess, AllocatingOnACollectedHeapWhileNotDumpableHidesForGood) {
  // It does what ocaml_undumpable.ml does.
  const std::string ruby = R"($stdout.sync = true
puts "up"
while line = gets
  syscall(157, 4, line.size == 1 ? 1 : 0)
  100.times { Object.new }
  syscall(157, 4, 1)
  puts "ok"
end)";
  for (const Args& command : {Args{shared(program("ocaml_undumpable"), "ocaml")},
                              Args{"/usr/bin/ruby3.1", "--disable-gems", "-e", ruby}}) {
    Child target(command, {.directory = "/", .user = kAlice});
    target.read_line();
    const Daemon daemon({"--pid", target.id(), "--exact", "--record", "heap"});
    // This also makes the calls to malloc that a first turn needs, which would hide it too.
    target.write_line("");
    ASSERT_EQ(target.read_line(), "ok");
    EXPECT_THAT(pids_as(kAlice, daemon), ElementsAre(target.id())) << command[0];
    target.write_line("hide");
    ASSERT_EQ(target.read_line(), "ok");
    EXPECT_THAT(pids_as(kAlice, daemon), IsEmpty()) << command[0];
  }
}

TEST_F(HostAccess, AHiddenChildIsInNoFigureOfItsParent) {
  Puppet shell(puppet(), {.user = kAlice});
  const Daemon daemon({"--pid", shell.id(), "--exact"});
  shell.tell("a 5 100");
  shell.ask("fork");
  shell.tell("undumpable");
  shell.tell("b 7 1000");
  shell.ask("exit 0");

  const Args tree{"--tree", shell.id()};
  EXPECT_EQ(total_as(0, daemon, "live_bytes", tree + Args{"--at", "peak"}), 7500);
  EXPECT_EQ(total_as(kAlice, daemon, "live_bytes", tree + Args{"--at", "peak"}), 500);
  EXPECT_EQ(json_as(kAlice, daemon, {"tree"}).at("images").at(0).at("tree_alloc_bytes"), 500);
}

TEST_F(HostAccess, TheGroupSeesAllButOnlyRootAttachesAndDetaches) {
  write_file(folder_ / "group", "root:x:0:\nallocprof:x:" + std::to_string(kViewer) + ":\n");
  Puppet roots(puppet());
  const Puppet mine(puppet(), {.user = kAlice});
  const Daemon daemon({"--pid", roots.id(), "--exact"},
                      with_private_mounts("mount --bind " + folder_ / "group" + " /etc/group", {}));
  roots.tell("a 5 100");

  EXPECT_EQ(total_as(kViewer, daemon, "live_bytes"), 500);
  EXPECT_THAT(ask_as(kViewer, daemon, {"explain", "--pid", roots.id()}), Succeeds());
  EXPECT_EQ(total_as(kAlice, daemon, "live_bytes"), 0);
  const std::string alice = std::to_string(kAlice);
  EXPECT_THAT(
      output_of({"setpriv", "--reuid", alice, "--regid", alice, "--groups", "7," + std::to_string(kViewer),
                 folder_ / "allocprof", "top", "--once", "--socket", daemon.socket()}),
      HasSubstr("site_a"));

  for (const uid_t user : {kAlice, kViewer}) {
    EXPECT_THAT(ask_as(user, daemon, {"attach", "--pid", mine.id()}), FailsWith(1, "only root"));
    EXPECT_THAT(ask_as(user, daemon, {"detach"}), FailsWith(1, "only root"));
  }
  EXPECT_THAT(daemon.json({"status"}).at("targets").at("pids"), ElementsAre(roots.pid()));
}

TEST_F(HostAccess, TheClientWritesExportsWithItsOwnRights) {
  const Puppet mine(puppet(), {.user = kAlice});
  const Daemon daemon({"--pid", mine.id()});
  EXPECT_THAT(ask_as(kAlice, daemon, {"export", "-o", folder_ / "roots.pb.gz"}),
              FailsWith(1, "Permission denied"));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "roots.pb.gz"));

  std::filesystem::permissions(folder_.path(), std::filesystem::perms::all);
  EXPECT_THAT(ask_as(kAlice, daemon, {"export", "-o", folder_ / "own.pb.gz"}), Succeeds());
  struct stat file{};
  ASSERT_EQ(stat((folder_ / "own.pb.gz").c_str(), &file), 0);
  EXPECT_EQ(file.st_uid, kAlice);
}

TEST_F(HostAccess, HistoryIsDividedTooAndItsFilesArePrivate) {
  std::filesystem::create_directory(folder_ / "state");
  const Args state{"--state-dir", folder_ / "state"};
  Puppet mine(puppet(), {.user = kAlice});
  Puppet theirs(puppet(), {.user = kBob});
  {
    const Daemon daemon(Args{"--pid", mine.id() + "," + theirs.id(), "--exact"} + state);
    mine.tell("a 5 100");
    theirs.tell("b 7 1000");
  }
  const Daemon later(state);
  const Args then{"--at", "0s"};
  EXPECT_EQ(total_as(0, later, "live_bytes", then), 7500);
  EXPECT_EQ(total_as(kAlice, later, "live_bytes", then), 500);
  EXPECT_THAT(pids_as(kBob, later, then), ElementsAre(theirs.id()));
  EXPECT_THAT(ask_as(kAlice, later, Args{"top", "--pid", theirs.id()} + then),
              FailsWith(1, "not in this profile"));
  for (const auto& file : std::filesystem::directory_iterator(folder_ / "state"))
    EXPECT_EQ(file.status().permissions(), std::filesystem::perms{0600}) << file;
}

// The kernel notes the effective user at the moment of connecting.
Fd connect_as(uid_t user, const Daemon& daemon) {
  sockaddr_un address{.sun_family = AF_UNIX};
  daemon.socket().copy(address.sun_path, sizeof address.sun_path - 1);
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const bool connected =
      seteuid(user) == 0 && connect(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
  if (seteuid(0) != 0 || !connected) throw std::runtime_error("cannot connect to " + daemon.socket());
  return socket;
}

constexpr std::string_view kStatusRequest = "APF\1\2\0\0\0\x0a\0"sv;

std::string reply_to(const Fd& socket, std::string_view request) {
  send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL);
  std::string reply(65536, '\0');
  reply.resize(std::max<ssize_t>(recv(socket.get(), reply.data(), reply.size(), 0), 0));
  return reply;
}

TEST_F(HostAccess, NoUserCanCrowdOutAnotherAndNoUsersRoot) {
  const Daemon daemon({});
  std::vector<Fd> idle;
  const auto fill = [&](uid_t user) {
    for (int count = 0; count < 8; ++count) idle.push_back(connect_as(user, daemon));
  };
  fill(kAlice);
  EXPECT_THAT(ask_as(kAlice, daemon, {"status"}), FailsWith(1, "you already have 8 clients"));
  idle.push_back(connect_as(kBob, daemon));
  EXPECT_THAT(reply_to(idle.back(), kStatusRequest), HasSubstr("only your own"));
  for (uid_t user = 61010; user < 61020; ++user) fill(user);
  EXPECT_THAT(ask_as(kBob, daemon, {"status"}), FailsWith(1, "users already have 48 clients"));
  EXPECT_THAT(daemon.cli({"status"}), Succeeds());
  idle.clear();
  EXPECT_TRUE(eventually([&] { return ask_as(kAlice, daemon, {"status"}).status == 0; }));
}

TEST_F(HostAccess, AUsersConnectionsShareOneRateAndALargeRequestIsNotRead) {
  const Daemon daemon({});
  // Only the header is sent, so the refusal cannot have waited for the body.
  EXPECT_THAT(reply_to(connect_as(kBob, daemon), "APF\1\1\0\x10\0"sv), HasSubstr("limit of 1.00 MiB"));

  // Each connection stays far below the burst that one is allowed.
  int answered = 0;
  EXPECT_TRUE(eventually([&] {
    const Fd socket = connect_as(kAlice, daemon);
    for (int count = 0; count < 400; ++count, ++answered) {
      if (reply_to(socket, kStatusRequest).find("too many requests") != std::string::npos) return true;
    }
    return false;
  }));
  EXPECT_GE(answered, 800);
  EXPECT_THAT(ask_as(kBob, daemon, {"status"}), Succeeds());
}

}  // namespace
}  // namespace allocprof::test
