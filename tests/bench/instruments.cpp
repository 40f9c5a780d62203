#include "tests/bench/instruments.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <regex>

#include "tests/system/support/usage.h"

namespace allocprof::test {

Job::Job(const Workload& workload, const Args& wrapper)
    : go_(workload.go), process_(wrapper + workload.argv, {.environment = workload.environment}) {
  if (!workload.greeting.empty()) process_.write_line(workload.greeting);
  while (process_.read_line() != "up") {
  }
}

double Job::work() {
  std::string answer;
  const double elapsed = milliseconds_of([&] {
    process_.write_line(go_);
    answer = read_until(process_, "done");
  });
  return answer == "done" ? elapsed : std::stod(answer.substr(answer.find(' ')));
}

double take_turns(Job& plain, Job& profiled, int count) {
  std::vector<double> ratios;
  for (int turn = 0; turn < count; ++turn) {
    const double before = turn % 2 == 0 ? plain.work() : 0;
    const double figure = profiled.work();
    ratios.push_back(figure / (turn % 2 == 0 ? before : plain.work()));
  }
  std::ranges::sort(ratios);
  return ratios[ratios.size() / 2];
}

std::string read_until(Child& child, const std::string& part) {
  while (true) {
    if (std::string line = child.read_line(); line.find(part) != std::string::npos) return line;
  }
}

double milliseconds_of(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

std::vector<int> usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) throw std::runtime_error("cannot list the cores");
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return cores;
}

Args on_core(int core) { return {"taskset", "-c", std::to_string(core)}; }

std::optional<double> reported_pause(const Daemon& daemon) {
  const std::string said = daemon.json({"status"}).dump() + daemon.log();
  const std::regex pause(R"((?:paused|stopped)(?: it)? for ([0-9.]+) ms)");
  std::optional<double> longest;
  for (auto found = std::sregex_iterator(said.begin(), said.end(), pause); found != std::sregex_iterator();
       ++found) {
    longest = std::max(longest.value_or(0), std::stod((*found)[1]));
  }
  return longest;
}

Reading observed_by(Daemon& daemon, const std::function<double()>& work) {
  const double before = processor_milliseconds(daemon.process().pid());
  double value = 0;
  const double elapsed = milliseconds_of([&] { value = work(); });
  const double used = processor_milliseconds(daemon.process().pid()) - before;
  return {value, fmt::format("daemon {:.1f}% of a core, {} lost", 100 * used / elapsed,
                             daemon.json({"status"}).at("lost_events").dump())};
}

}  // namespace allocprof::test
