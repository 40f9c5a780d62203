// Whatever befalls the daemon, no target is harmed and every loss is reported. Instants are drawn from
// ALLOCPROF_TEST_SEED, and ALLOCPROF_TEST_CYCLES sets how many each test tries.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/un.h>

#include <cstring>
#include <filesystem>
#include <random>
#include <thread>

#include "tests/system/support/private_libc.h"
#include "tests/system/support/system_test.h"
#include "tests/system/support/usage.h"
#include "tests/system/support/web.h"

namespace allocprof::test {
namespace {

class HostFaults : public SystemTest {
 protected:
  using Span = std::chrono::nanoseconds;

  static int setting(const char* name, int otherwise) {
    const char* text = std::getenv(name);
    return text != nullptr ? std::stoi(text) : otherwise;
  }
  static int cycles(int usual) { return setting("ALLOCPROF_TEST_CYCLES", usual); }

  // Faults are spread over the time that the same work took without them, so they land in it on any machine.
  static Span time_of(const std::function<void()>& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::steady_clock::now() - start;
  }
  void sleep_within(Span span) { std::this_thread::sleep_for(Span(random_() % span.count())); }

  static void expect_flagged(const Profile& profile, const std::string& cause) {
    EXPECT_THAT(profile.comments, Contains("allocprof: not exact"));
    EXPECT_THAT(profile.comments, Contains(ContainsRegex("warning: .*(" + cause + ")")));
  }

  // A site's figures are right, or they fall short and a warning names the cause.
  static void expect_right_or_flagged(const Profile& profile, const std::string& site, const Totals& truth,
                                      const std::string& cause) {
    if (profile.at(site) == truth) return;
    EXPECT_LT(profile.at(site).alloc_space, truth.alloc_space);
    expect_flagged(profile, cause);
  }

  static void limit_descriptors(pid_t pid, rlim_t count) {
    rlimit limit{};
    ASSERT_EQ(prlimit(pid, RLIMIT_NOFILE, nullptr, &limit), 0);
    limit.rlim_cur = std::min(count, limit.rlim_max);
    ASSERT_EQ(prlimit(pid, RLIMIT_NOFILE, &limit, nullptr), 0);
  }

  std::string output() const { return folder_ / "out.pb.gz"; }

  std::mt19937_64 random_{static_cast<uint64_t>(setting("ALLOCPROF_TEST_SEED", 1))};
};

// The parameter is "uprobes" or "gate".
class HostFaultsUnder : public HostFaults, public testing::WithParamInterface<std::string> {
 protected:
  static bool is_gated() { return GetParam() == "gate"; }
  static Args capture() { return {is_gated() ? "--fast" : "--exact"}; }
  static Args attach(const Daemon& daemon, const std::string& pids) {
    return Args{cli_path(), "attach", "--socket", daemon.socket(), "--pid", pids} + capture();
  }
};

// A shell under `allocprof run`.
class ProfiledShell : public Child {
 public:
  ProfiledShell(const Args& flags, const std::string& output)
      : Child(Args{cli_path(), "run", "-o", output} + flags + Args{"--", "sh"}) {
    if (status_of("true") != "0") throw std::runtime_error("the shell did not start: " + errors());
    daemon_ = daemon_of(*this);
  }

  pid_t daemon() const { return daemon_; }
  void start(const std::string& command) { write_line(command + "; echo $?"); }
  std::string status_of(const std::string& command) {
    start(command);
    return read_line();
  }

 private:
  pid_t daemon_ = 0;
};

Fd connect_to(const std::string& path) {
  Fd client(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  if (connect(client.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    throw std::runtime_error("cannot connect to " + path);
  return client;
}

// What `allocprof ARGS` sends first.
std::string request_of(const Args& args) {
  const TempDir folder;
  const Fd listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  (folder / "socket").copy(address.sun_path, sizeof address.sun_path - 1);
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener.get(), 1) != 0) {
    throw std::runtime_error("cannot listen");
  }
  const Child client(Args{cli_path()} + args + Args{"--socket", folder / "socket"});
  const Fd peer(accept(listener.get(), nullptr, nullptr));
  std::string bytes(4096, '\0');
  bytes.resize(std::max<ssize_t>(recv(peer.get(), bytes.data(), bytes.size(), 0), 0));
  return bytes;
}

// A client that stays connected, and so can be answered by a daemon that has no descriptor to spare.
class StatusClient {
 public:
  explicit StatusClient(const Daemon& daemon) : socket_(connect_to(daemon.socket())) { ask(); }

  // The daemon answers only when it has dealt with every earlier event.
  void ask() {
    if (!write_all(socket_.get(), request_)) throw std::runtime_error("the daemon has hung up");
    const std::string header = receive(8);
    uint32_t length = 0;
    std::memcpy(&length, &header[4], sizeof length);
    receive(length);
  }

 private:
  std::string receive(size_t length) {
    std::string bytes(length, '\0');
    if (recv(socket_.get(), bytes.data(), length, MSG_WAITALL) != std::ssize(bytes))
      throw std::runtime_error("the daemon has hung up");
    return bytes;
  }

  Fd socket_;
  std::string request_ = request_of({"status"});
};

// Allocates 1234 bytes at site_once, from a libc that the daemon has yet to see.
std::string once_with(const PrivateLibc& libc) {
  return libc.launch().environment[0] + " " + program("puppet") + " once";
}

TEST_P(HostFaultsUnder, TheDaemonIsKilledWhileItAttachesRecordsOrDetaches) {
  Puppet busy({program("gate_target"), "busy"});
  Puppet quiet;
  const auto visit = [&](const Daemon& daemon) {
    return Args{"sh", "-c", R"("$@" && "$1" status --socket "$4" && "$1" detach --socket "$4")", "sh"} +
           attach(daemon, busy.id() + "," + quiet.id());
  };
  std::optional<Daemon> daemon(std::in_place, Args{});
  const Span whole = time_of([&] { output_of(visit(*daemon)); });
  for (int cycle = 0; cycle < cycles(5); ++cycle) {
    daemon.emplace(Args{});
    Child client(visit(*daemon));
    sleep_within(whole);
    EXPECT_EQ(daemon->stop(SIGKILL), -SIGKILL);
    busy.tell("check");
    EXPECT_THAT(client.finish().status, testing::AnyOf(0, 1));
    EXPECT_TRUE(eventually([&] { return quiet.ask("breakpoints") == "0"; }));
  }
  daemon.emplace(Args{"--pid", quiet.id()} + capture());
  quiet.tell("a 5 100");
  EXPECT_EQ(daemon->profile().at("site_a"), kept(5, 100));
  EXPECT_THAT(busy.finish(), Succeeds());
}

TEST_P(HostFaultsUnder, TheDaemonIsStoppedWhileItAttaches) {
  Puppet busy({program("gate_target"), "busy"});
  Puppet quiet;
  const std::string both = quiet.id() + "," + busy.id();
  Daemon daemon({});
  const Span whole = time_of([&] { output_of(attach(daemon, both)); });
  for (int cycle = 0; cycle < cycles(4); ++cycle) {
    daemon.answer({"detach"});
    Child client(attach(daemon, both));
    sleep_within(whole);
    daemon.process().signal(SIGSTOP);
    busy.tell("check");
    quiet.tell("b 1 100");
    daemon.process().signal(SIGCONT);
    ASSERT_THAT(client.finish(), Succeeds());
    quiet.tell("a 3 100");
    EXPECT_EQ(daemon.profile({"--pid", quiet.id()}).at("site_a"), kept(3, 100));
    busy.tell("check");
  }
  EXPECT_THAT(busy.finish(), Succeeds());
}

TEST_P(HostFaultsUnder, WhatAStoppedDaemonMissesIsCountedAsLost) {
  constexpr int kEach = 1000;  // Four times this is within what the gate records in full.
  Puppet target;
  Daemon daemon(Args{"--pid", target.id(), "--ring-size", "256KiB", "--record", "heap"} + capture());
  const std::string command = "a " + std::to_string(kEach) + " 10";
  daemon.process().signal(SIGSTOP);
  const Span whole = time_of([&] { target.tell(command); });
  for (int round = 1; round < 4; ++round) {
    daemon.process().signal(SIGCONT);
    target.write_line(command);
    sleep_within(whole);
    daemon.process().signal(SIGSTOP);
    EXPECT_EQ(target.read_line(), "ok");
  }
  daemon.process().signal(SIGCONT);
  const int64_t lost = daemon.json({"top"}).at("lost_events");
  EXPECT_GT(lost, 0);
  EXPECT_EQ(daemon.profile().at("site_a").alloc_objects + lost, 4 * kEach);
}

TEST_P(HostFaultsUnder, ACommandOutlivesItsDaemonAndRunSaysSo) {
  for (int cycle = 0; cycle < cycles(3); ++cycle) {
    const PrivateLibc first, second;
    ProfiledShell shell(capture(), output());
    const Span whole = time_of([&] { EXPECT_EQ(shell.status_of(once_with(first)), "0"); });
    shell.start(once_with(second));
    sleep_within(whole);
    kill(shell.daemon(), SIGKILL);
    EXPECT_EQ(shell.read_line(), "0");
    EXPECT_EQ(shell.status_of(once_with(second)), "0");
    EXPECT_THAT(shell.finish(), FailsWith(1, "allocprofd died"));
    EXPECT_FALSE(std::filesystem::exists(output()));
  }
}

TEST_P(HostFaultsUnder, ACommandOpensNewProgramsWhileItsDaemonIsStopped) {
  const PrivateLibc first, second;
  ProfiledShell shell(capture(), output());
  kill(shell.daemon(), SIGSTOP);
  EXPECT_EQ(shell.status_of(once_with(first)), "0");
  EXPECT_EQ(shell.status_of(once_with(second)), "0");
  kill(shell.daemon(), SIGCONT);
  ASSERT_THAT(shell.finish(), Succeeds());
  expect_right_or_flagged(read_pprof(output()), "site_once", kept(2, 1234),
                          "libc.so.6.*(had ended|before it was probed)|ended before it could be probed");
}

TEST_P(HostFaultsUnder, TargetsAreKilledDuringTheAttach) {
  Puppet steady;
  Daemon daemon(Args{"--pid", steady.id()} + capture());
  const Args busy{program("gate_target"), "busy"};
  Span whole{};
  {
    const Puppet first(busy);
    whole = time_of([&] { output_of(attach(daemon, first.id())); });
  }
  const int count = cycles(10);
  for (int cycle = 0; cycle < count; ++cycle) {
    const Puppet victim(busy);
    Child client(attach(daemon, victim.id()));
    sleep_within(whole);
    victim.signal(SIGKILL);
    EXPECT_EQ(victim.wait(), -SIGKILL);
    EXPECT_THAT(client.finish(), testing::AnyOf(Succeeds(), FailsWith(1, victim.id())));
    daemon.json({"status"});
    steady.tell("a 1 100");
  }
  EXPECT_TRUE(eventually([&] { return daemon.json({"status"}).at("processes").size() == 1; }));
  EXPECT_EQ(daemon.profile({"--pid", steady.id()}).at("site_a"), kept(count, 100));
}

TEST_P(HostFaultsUnder, TheDaemonStartsWithTooFewDescriptors) {
  int64_t enough = 0;
  {
    const Puppet target;
    Daemon daemon(Args{"--pid", target.id()} + capture());
    enough = open_descriptors(daemon.process().pid()) + 4;
  }
  constexpr int kFewest = 4;  // The three streams, and one for the dynamic linker.
  for (int cycle = 0; cycle < cycles(5); ++cycle) {
    const std::string limit = "--nofile=" + std::to_string(kFewest + (cycle == 0 ? 0 : random_() % enough));
    SCOPED_TRACE(limit);
    Puppet target;
    Child daemon(Args{"prlimit", limit, daemon_path(), "--socket", folder_ / "socket", "--pid", target.id(),
                      "-o", output()} +
                 capture());
    ASSERT_TRUE(
        eventually([&] { return !daemon.running() || daemon.errors().find(" ready") != std::string::npos; }));
    target.tell("a 5 100");
    EXPECT_THAT(target.finish(), Succeeds());
    const Outcome outcome = daemon.finish();
    if (outcome.status == 0) {
      expect_right_or_flagged(read_pprof(output()), "site_a", kept(5, 100), "open files");
    } else {
      EXPECT_EQ(outcome.status, 1);
      EXPECT_THAT(lines_of(outcome.err).back(), HasSubstr("open files"));
    }
  }
}

TEST_P(HostFaultsUnder, TheDaemonRunsOutOfDescriptorsAndRecovers) {
  Puppet target;
  Daemon daemon(Args{"--pid", target.id()} + capture());
  StatusClient connected(daemon);
  limit_descriptors(daemon.process().pid(), 3);
  Child client({cli_path(), "status", "--socket", daemon.socket()});
  const std::string child = target.ask("fork");
  target.ask("exec " + folder_.copy(program("puppet"), "new"));
  target.tell("a 5 100");
  connected.ask();
  limit_descriptors(daemon.process().pid(), RLIM_INFINITY);
  EXPECT_THAT(client.finish(), Succeeds());
  expect_flagged(daemon.profile({"--pid", child}), "/new cannot be read.*open files");
  EXPECT_EQ(target.ask("exit 0"), "0");
  target.tell("b 7 100");
  EXPECT_EQ(daemon.profile({"--pid", target.id()}).at("site_b"), kept(7, 100));
}

TEST_P(HostFaultsUnder, ACommandOpensNewProgramsWhileItsDaemonHasNoDescriptors) {
  const PrivateLibc libc;
  ProfiledShell shell(capture(), output());
  limit_descriptors(shell.daemon(), 3);
  EXPECT_EQ(shell.status_of(once_with(libc)), "0");
  limit_descriptors(shell.daemon(), RLIM_INFINITY);
  ASSERT_THAT(shell.finish(), Succeeds());
  expect_right_or_flagged(read_pprof(output()), "site_once", kept(1, 1234), "open files");
}

// Touching a page of it that is gone would raise SIGBUS, in the daemon or in the target.
TEST_P(HostFaultsUnder, ALoadedLibraryIsTruncated) {
  const std::string whole = contents(program("gate_target_plugin.so"));
  const std::string host = folder_.copy(program("gate_target"), "gate_target");
  const Daemon daemon({});
  for (int cycle = 0; cycle < cycles(4); ++cycle) {
    const bool before_attach = cycle % 2 == 0;
    const size_t length = cycle < 2 ? 0 : random_() % whole.size();
    SCOPED_TRACE(std::to_string(length) + (before_attach ? " bytes, before" : " bytes, after"));
    const std::string plugin = folder_ / "gate_target_plugin.so";
    std::filesystem::remove(plugin);
    write_file(plugin, whole);
    Puppet target({host});
    target.tell("plugin-load");
    if (before_attach) std::filesystem::resize_file(plugin, length);
    output_of(attach(daemon, target.id()));
    if (!before_attach) target.tell("plugin-keep");
    std::filesystem::resize_file(plugin, length);
    target.tell("keep 5");
    EXPECT_EQ(daemon.profile({"--pid", target.id()}).at("site_keep"), kept(5, 100));
    daemon.answer({"explain", "--pid", target.id()});
    daemon.answer({"detach"});
    target.tell("drop");
    EXPECT_THAT(target.finish(), Succeeds());
  }
}

INSTANTIATE_TEST_SUITE_P(, HostFaultsUnder, testing::Values("uprobes", "gate"),
                         [](const auto& test) { return test.param; });

TEST_F(HostFaults, AProgramAndItsLibcAreTruncatedWhileTheyAreRead) {
  ProfiledShell shell({"--exact"}, output());
  const int count = cycles(8);
  for (int cycle = 0; cycle < count; ++cycle) {
    const TempDir files;
    const std::string libc = files.copy("/lib/x86_64-linux-gnu/libc.so.6", "libc.so.6");
    const std::string puppet = files.copy(program("puppet"), "puppet");
    sleep_within(time_of([&] {
      EXPECT_EQ(shell.status_of("LD_LIBRARY_PATH=" + files.path() + " " + puppet + " once"), "0");
    }));
    for (const std::string& file : {libc, puppet})
      std::filesystem::resize_file(file, random_() % std::filesystem::file_size(file));
  }
  ASSERT_THAT(shell.finish(), Succeeds());
  const Profile profile = read_pprof(output()).labelled("comm", "puppet");
  EXPECT_EQ(profile.totals(), kept(count, 1234));
  for (const Sample& sample : profile.samples)
    EXPECT_THAT(sample.frames.at(0).function, ContainsRegex("^(site_once|puppet\\+0x[0-9a-f]+)$"));
}

TEST_F(HostFaults, AFullDiskAtTheEndKeepsTheOldOutputAndSaysSo) {
  Puppet target;
  const std::string setup = "mount -t tmpfs -o size=64k none " + folder_.path() + "; echo old >" + output();
  Daemon daemon({"--pid", target.id(), "-o", output()}, with_private_mounts(setup, {}));
  // This keeps the disk after the daemon's namespace has gone.
  const Fd disk = open_file("/proc/" + daemon.process().id() + "/root" + folder_.path(), O_PATH).value();
  const std::string inside = "/proc/self/fd/" + std::to_string(disk.get());
  EXPECT_THROW(write_file(inside + "/filler", std::string(1 << 20, 'x')), std::runtime_error);
  target.tell("a 5 100");
  EXPECT_THAT(target.finish(), Succeeds());
  EXPECT_EQ(daemon.process().wait(), 1);
  EXPECT_THAT(lines_of(daemon.log()).back(), HasSubstr("free some space"));
  EXPECT_EQ(contents(inside + "/out.pb.gz"), "old\n");
}

TEST_F(HostFaults, WithNoRoomForTheGateOrTheLogTheCaptureGoesOn) {
  const std::string setup =
      "for full in /run /var/cache; do mount -t tmpfs -o size=4k none $full; echo >$full/filler; done";
  const Outcome outcome =
      run(with_private_mounts(setup, {cli_path(), "run", "-o", output(), "--", program("puppet"), "once"}));
  ASSERT_THAT(outcome, Succeeds());
  EXPECT_THAT(outcome.err, ContainsRegex("Uprobes stand in for the gate.*space"));
  EXPECT_EQ(read_pprof(output()).at("site_once"), kept(1, 1234));

  Puppet target;
  const std::string socket = folder_ / "socket";
  const Child daemon({"sh", "-c", R"(exec "$@" 2>/dev/full)", "sh", daemon_path(), "--socket", socket,
                      "--pid", target.id(), "--exact"});
  ASSERT_TRUE(eventually([&] { return run({cli_path(), "status", "--socket", socket}).status == 0; }));
  target.tell("a 5 100");
  output_of({cli_path(), "export", "--socket", socket, "-o", output()});
  EXPECT_EQ(read_pprof(output()).at("site_a"), kept(5, 100));
}

TEST_F(HostFaults, JunkAndHalfOpenClientsCostNothing) {
  Puppet target;
  Daemon daemon(
      {"--pid", target.id(), "--exact", "--listen", "127.0.0.1:0", "--token-file", write_token(folder_)});
  const Site site = Site::named_in(daemon.log());
  const std::array<std::string, 2> requests{request_of({"export", "-o", "-"}), site.request_for("/metrics")};
  target.tell("a 1 100");
  daemon.profile();
  const int64_t descriptors = open_descriptors(daemon.process().pid());

  std::string broken_text = request_of({"detach", "--name", "text"});
  broken_text.at(broken_text.find("text")) = '\xff';
  const Fd sender = connect_to(daemon.socket());
  ASSERT_TRUE(write_all(sender.get(), broken_text));

  const int count = cycles(10);
  for (int cycle = 0; cycle < count; ++cycle) {
    std::vector<Fd> lingering;
    for (size_t number = 0; number < 8; ++number) {
      std::string bytes = requests.at(number % 2);
      if (number / 2 == 1) bytes.resize(random_() % bytes.size());
      if (number / 2 == 2) bytes.insert(random_() % 8, 1, '\xff');
      if (number / 2 == 3) std::ranges::generate(bytes, [&] { return static_cast<char>(random_()); });
      Fd client = number % 2 == 0 ? connect_to(daemon.socket()) : site.send("");
      send(client.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      const auto leaving = random_() % 4;
      if (leaving < 2) shutdown(client.get(), leaving == 0 ? SHUT_RD : SHUT_WR);
      if (leaving != 2) lingering.push_back(std::move(client));
    }
    target.tell("b 1 100");
    EXPECT_EQ(daemon.profile().at("site_b"), kept(cycle + 1, 100));
  }
  EXPECT_TRUE(eventually([&] {
    // A server lets go of its finished clients when the next one comes.
    return site.get("/targets").status == 200 && daemon.json({"status"}).at("lost_events") == 0 &&
           open_descriptors(daemon.process().pid()) <= descriptors + 3;
  }));
  EXPECT_THAT(daemon.log(), Not(HasSubstr("libprotobuf"))) << "clients can fill the log";
  EXPECT_EQ(daemon.stop(SIGTERM), 0);
}

}  // namespace
}  // namespace allocprof::test
