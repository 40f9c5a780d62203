// What the mapped and resident profiles cost a target, and a process that is none.
#include <fmt/core.h>

#include <algorithm>

#include "tests/bench/instruments.h"

namespace allocprof::test {
namespace {

// The least of a few, after one that gets the machine's pages ready.
double time_step(Child& pages, const std::string& what) {
  double least = 1e9;
  for (int round = 0; round < 4; round++) {
    pages.write_line("time " + what);
    least = std::min(least, std::stod(pages.read_line()));
    pages.read_line();
  }
  return least;
}

Suite of_step(const std::string& what) {
  const auto contender = [=](const std::string& profiles, bool is_target) {
    return [=] {
      Child timed({program("pages")}), other({program("pages")});
      timed.read_line();
      std::optional<Daemon> daemon;
      if (!profiles.empty())
        daemon.emplace(Args{"--pid", (is_target ? timed : other).id(), "--record", profiles});
      return Reading{time_step(timed, what)};
    };
  };
  return {"pages-" + what,
          "CPU ns each",
          {{kNative, contender("", false)},
           {"bystander", contender("mapped,resident", false)},
           {"target", contender("mapped,resident", true)}}};
}

// No allocator is probed, so that only the profiles below it count.
auto compile(const std::string& profiles) {
  return [=] {
    const TempDir folder;
    write_file(folder / "in.cpp",
               "#include <map>\n#include <string>\nstd::map<int, std::string> names{{1, \"\"}};\n");
    Job job({{"sh", "-c", "echo up; read go; g++ -O2 -S -o /dev/null \"$0\"; echo done; read end",
              folder / "in.cpp"},
             "go"});
    if (profiles.empty()) return Reading{job.work()};
    Daemon daemon(
        {"--pid", job.process().id(), "--probe-only", program("no_allocator"), "--record", profiles});
    return observed_by(daemon, [&] { return job.work(); });
  };
}

// The machine's speed drifts by more than this costs, so two compiles share one core at the same time, and
// their processor times are compared.
auto compile_beside_another(const std::string& profiles) {
  return [=] {
    const TempDir folder;
    write_file(folder / "in.cpp",
               "#include <regex>\nbool f(const char* s) { return std::regex_match(s, std::regex(s)); }\n");
    const Args argv{
        "taskset",
        "-c",
        "0",
        "bash",
        "-c",
        "echo up; read go; TIMEFORMAT='%3U %3S'; { time g++ -O1 -S -o /dev/null \"$0\"; } 2>&1; read end",
        folder / "in.cpp"};
    Child plain(argv), profiled(argv);
    for (Child* one : {&plain, &profiled}) one->read_line();
    std::optional<Daemon> daemon;
    if (!profiles.empty())
      daemon.emplace(
          Args{"--pid", profiled.id(), "--probe-only", program("no_allocator"), "--record", profiles});
    for (Child* one : {&plain, &profiled}) one->write_line("");
    const auto seconds_of = [](Child& compile) {
      const std::string times = compile.read_line();
      return std::stod(times) + std::stod(times.substr(times.find(' ')));
    };
    const double unprofiled = seconds_of(plain);
    return Reading{100 * (seconds_of(profiled) / unprofiled - 1), fmt::format("of {:.1f} s", unprofiled)};
  };
}

auto start_up(const std::string& profiles) {
  return [=] {
    const Puppet target;
    std::optional<Daemon> daemon;
    const double ready =
        milliseconds_of([&] { daemon.emplace(Args{"--pid", target.id(), "--record", profiles}); });
    return Reading{ready,
                   fmt::format("detach {:.0f} ms", milliseconds_of([&] { daemon->answer({"detach"}); }))};
  };
}

}  // namespace

void add_page_suites(Suites& suites) {
  for (const char* what : {"call", "map", "fault"}) suites.push_back(of_step(what));
  suites.push_back({"pages-compile",
                    "ms",
                    {{kNative, compile("")},
                     {"neither", compile("heap")},
                     {"resident", compile("resident")},
                     {"both", compile("mapped,resident")}}});
  suites.push_back({"pages-long-compile",
                    "% more processor time",
                    {{"unprofiled", compile_beside_another("")},
                     {"neither", compile_beside_another("heap")},
                     {"resident", compile_beside_another("resident")},
                     {"both", compile_beside_another("mapped,resident")}}});
  suites.push_back(
      {"pages-attach", "ms", {{"heap", start_up("heap")}, {"all", start_up("mapped,resident")}}});
}

}  // namespace allocprof::test
