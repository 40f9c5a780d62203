// What `inspect` costs, and how right it and `explain` are.
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/bench/instruments.h"
#include "tests/bench/servers.h"
#include "tests/bench/stop_watcher.h"
#include "tests/system/support/memory.h"

namespace allocprof::test {
namespace {

double figure_of(const Json& object, const char* key) { return object.at(key).get<double>(); }

Launch with_allocator(const std::string& allocator) {
  return {.environment = allocator == "jemalloc" ? Args{kPreloadJemalloc} : Args{}};
}

struct TimedInspection {
  explicit TimedInspection(const Child& target) {
    const StopWatcher watcher({target.pid()});
    milliseconds = milliseconds_of([&] {
      Child command({cli_path(), "inspect", "--pid", target.id(), "--json"});
      answer = Json::parse(command.finish().out);
      // Only the system call itself gives the usage of a child that is left a zombie.
      siginfo_t ending{};
      syscall(SYS_waitid, P_PID, command.pid(), &ending, WEXITED | WNOWAIT, &usage);
    });
    pause_milliseconds = std::max(watcher.longest_milliseconds(), figure_of(answer, "pause_nanos") / 1e6);
  }

  Json answer;
  double milliseconds = 0;
  double pause_milliseconds = 0;
  rusage usage{};
};

// The blocks have 107 bytes on average, so ten million are 1 GiB.
auto speed_on(const std::string& heap, const std::string& allocator) {
  return [=] {
    const auto timed = [&](const char* blocks) {
      Child target({program("heaps"), heap, blocks}, with_allocator(allocator));
      await_heap(target);
      return TimedInspection(target);
    };
    const TimedInspection small = timed("1000000"), large = timed("10000000");
    return Reading{large.milliseconds / 1000,
                   "",
                   {{"times as long as a million", large.milliseconds / small.milliseconds},
                    {"our peak RSS, B a block",
                     static_cast<double>(large.usage.ru_maxrss) * 1024 / figure_of(large.answer, "blocks")},
                    {"the longest pause, ms", std::max(small.pause_milliseconds, large.pause_milliseconds)},
                    {"% of the lost blocks found", figure_of(large.answer, "unreachable_blocks") / 1e4}}};
  };
}

auto totals_with(const std::string& allocator) {
  return [=] {
    Child target({program("heaps"), "mixed", "60000"}, with_allocator(allocator));
    const std::vector<double> truth = await_heap(target);
    const Json totals = cli_json({"inspect", "--pid", target.id()}).at("allocators").at(0);
    return Reading{100 * (figure_of(totals, "bytes") + figure_of(totals, "cached_bytes")) / truth.at(2),
                   "",
                   {{"% of the program's own blocks", 100 * figure_of(totals, "blocks") / truth.at(0)}}};
  };
}

// valgrind counts the bytes that were asked for, and `inspect` those that were given. The program knows both
// for what it has lost, which gives the ratio.
auto losses_in(const Args& command, const std::string& allocator) {
  return [=] {
    const double reference = lost_under_valgrind(command);
    Child target(command, with_allocator(allocator));
    const std::vector<double> truth = await_heap(target);
    const double found = figure_of(cli_json({"inspect", "--pid", target.id()}), "unreachable_bytes");
    return Reading{100 * found / truth.at(1) * truth.at(0) / reference,
                   "",
                   {{"valgrind's lost MiB", reference / (1 << 20)}}};
  };
}

// Of all a server's processes together.
Reading health_of(const std::vector<pid_t>& pids) {
  double lost = 0, judged = 0, pause = 0, worst_unexplained = 0, worst_guessed = 0;
  std::vector<std::string> groups;
  for (const pid_t pid : pids) {
    const Json answer = cli_json({"inspect", "--pid", std::to_string(pid)});
    lost += figure_of(answer, "unreachable_bytes");
    judged += answer.at("unreachable_is_known") == true ? 1 : 0;
    pause = std::max(pause, figure_of(answer, "pause_nanos") / 1e6);
    for (const Json& group : answer.at("groups")) {
      if (group.at("unreachable_blocks") != 0)
        groups.push_back(fmt::format("{} x {}", group.at("unreachable_blocks").dump(),
                                     group.at("type").get<std::string>()));
    }
    const Json explanation = cli_json({"explain", "--pid", std::to_string(pid)});
    const double percent = figure_of(explanation, "rss_bytes") / 100;
    worst_unexplained = std::max(worst_unexplained, bytes_of(explanation, "unexplained") / percent);
    worst_guessed = std::max(worst_guessed, bytes_of(explanation, "direct mappings") / percent);
  }
  return {lost,
          fmt::format("{}", fmt::join(groups, ", ")),
          {{"% of the processes judged", 100 * judged / static_cast<double>(pids.size())},
           {"the longest pause, ms", pause},
           {"explain: worst % unexplained", worst_unexplained},
           {"explain: worst % direct mappings", worst_guessed}}};
}

auto health_of_server(const ServerFactory& start, bool is_loaded) {
  return [=] {
    const auto server = start();
    server->requests();  // By then the processes that set it up have ended.
    if (is_loaded) server->start_load();
    return health_of(server->processes());
  };
}

// Four threads turn documents into text and back, and keep the last thousand.
auto health_of_python(bool is_loaded) {
  return [=] {
    Child target({"/usr/bin/python3", "-uc", R"(import collections, json, re, sys, threading
recent = collections.deque(maxlen=1000)
def serve(requests):
    for number in range(requests):
        text = json.dumps({"id": number, "tags": [str(tag) * 30 for tag in range(number % 40)]})
        recent.append((json.loads(text), re.findall(r"\d+", text)))
serve(2000)
for _ in range(4): threading.Thread(target=serve, args=[int(sys.argv[1])], daemon=True).start()
print(); input())",
                  is_loaded ? "1000000000" : "1"});
    target.read_line();
    return health_of({target.pid()});
  };
}

}  // namespace

void add_inspect_suites(Suites& suites) {
  Suite speed{"inspect-speed", "s for 10 million blocks", {}, 3},
      totals{"inspect-totals", "% of its own count", {}, 1};
  Suite losses{"inspect-lost", "% of valgrind's found", {}, 1},
      healthy{"inspect-healthy", "bytes called lost", {}, 3};
  for (const std::string allocator : {"glibc", "jemalloc"}) {
    speed.contenders.push_back({allocator + ", asleep", speed_on("many", allocator)});
    speed.contenders.push_back({allocator + ", running", speed_on("many_and_busy", allocator)});
    totals.contenders.push_back({allocator, totals_with(allocator)});
    losses.contenders.push_back(
        {allocator + ", lists and cycles", losses_in({program("heaps"), "lose", "2000"}, allocator)});
    losses.contenders.push_back(
        {allocator + ", amid churn", losses_in({program("heaps"), "lose_in_churn", "200000"}, allocator)});
  }
  for (const bool is_loaded : {false, true}) {
    const std::string state = is_loaded ? ", under load" : ", idle";
    healthy.contenders.push_back(
        {"Redis" + state, health_of_server([] { return std::make_unique<Redis>(); }, is_loaded)});
    healthy.contenders.push_back({"nginx" + state, health_of_server(start_nginx, is_loaded)});
    healthy.contenders.push_back(
        {"PostgreSQL" + state, health_of_server([] { return start_postgres(2); }, is_loaded)});
    healthy.contenders.push_back({"CPython" + state, health_of_python(is_loaded)});
  }
  suites.insert(suites.end(), {speed, totals, losses, healthy});
}

}  // namespace allocprof::test
