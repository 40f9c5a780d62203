// The overhead budget, and --all on a private copy of libc.
#include <fmt/core.h>

#include <sstream>
#include <thread>

#include "tests/bench/instruments.h"
#include "tests/system/support/private_libc.h"
#include "tests/system/support/usage.h"

namespace allocprof::test {
namespace {

// One program measures its own slowdown, as the share of its time in slow stretches, and counts its own
// calls. So the machine's changing speed cancels out.
auto under_budget(int work_per_pair) {
  return [=] {
    Job job({{program("paced_churn")}, fmt::format("{} 500", work_per_pair)});
    const Daemon daemon({"--pid", job.process().id(), "--no-fast", "--no-children"});
    while (daemon.status_of(job.process().id())["mode"] != "windows") job.work();
    const int64_t before = daemon.profile().sum("alloc_space");
    job.process().write_line(fmt::format("{} 8000", work_per_pair));
    double slowdown = 0, bytes = 0;
    std::istringstream(read_until(job.process(), "done").substr(4)) >> slowdown >> bytes;
    const auto estimate = static_cast<double>(daemon.profile().sum("alloc_space") - before);
    const bool admits = daemon.status_of(job.process().id()).dump().find("lower bounds") != std::string::npos;
    return Reading{slowdown, fmt::format("alloc_space {:.2f} of the truth{}", estimate / bytes,
                                         admits ? ", shown as a lower bound" : "")};
  };
}

Reading unprobed_noise() { return {Job({{program("paced_churn")}, "0 4000"}).work()}; }

struct Crowd {
  explicit Crowd(int processes) { parent.tell("idlers " + std::to_string(processes - 1)); }

  PrivateLibc libc;
  Puppet parent{{program("puppet")}, libc.launch()};
};

auto crowd_ready(int processes) {
  return [=] {
    const Crowd crowd(processes);
    std::optional<Daemon> daemon;
    const double ready = milliseconds_of([&] { daemon.emplace(crowd.libc.all()); });
    const pid_t pid = daemon->process().pid();
    std::this_thread::sleep_for(std::chrono::seconds(1));
    const double before = processor_milliseconds(pid);
    const double elapsed = milliseconds_of([] { std::this_thread::sleep_for(std::chrono::seconds(2)); });
    return Reading{ready, fmt::format("{:.0f} MiB, {:.2f}% of a core", resident_mib(pid),
                                      100 * (processor_milliseconds(pid) - before) / elapsed)};
  };
}

auto crowd_pair(int processes) {
  return [=] {
    Crowd crowd(processes);
    const Daemon daemon(crowd.libc.all() + Args{"--sample", "512k", "--max-overhead", "off"});
    return Reading{std::stod(crowd.parent.ask("churn 200000 64")) / 200'000};
  };
}

auto short_compiles(bool profiled) {
  return [=] {
    const PrivateLibc libc;
    const TempDir folder;
    write_file(folder / "a.c", "int twice(int x) { return 2 * x; }\n");
    // The driver, the compiler and the assembler make three processes a file.
    write_file(folder / "Makefile",
               ".PHONY: all\nall: $(addsuffix .o,$(shell seq 333))\n%.o: ; @gcc -O2 -c a.c -o $@\n");
    std::optional<Daemon> daemon;
    if (profiled) daemon.emplace(libc.all());
    const double milliseconds =
        milliseconds_of([&] { output_of({"make", "-j2", "-C", folder.path()}, libc.launch()); });
    if (!daemon) return Reading{milliseconds};
    const Json programs = having(daemon->json({"tree"})["images"], "origin", "exec");
    return Reading{milliseconds, fmt::format("{} programs in the tree", programs.size())};
  };
}

}  // namespace

void add_machine_suites(Suites& suites) {
  suites.push_back({"budget",
                    "% slower, at 5%",
                    {{"churn, no daemon", unprobed_noise},
                     {"churn", under_budget(0)},
                     {"2,000 steps of work a pair", under_budget(2000)}},
                    3});
  suites.push_back({"all-ready",
                    "ms to ready",
                    {{"500 processes", crowd_ready(500)}, {"5,000 processes", crowd_ready(5000)}},
                    3});
  suites.push_back({"all-hits",
                    "ns a pair; native is one process",
                    {{kNative, crowd_pair(1)}, {"500 processes", crowd_pair(500)}}});
  suites.push_back(
      {"all-build", "ms", {{kNative, short_compiles(false)}, {"under --all", short_compiles(true)}}});
}

}  // namespace allocprof::test
