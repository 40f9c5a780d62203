#include "tests/bench/instruments.h"

#include <fmt/core.h>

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

Reading observed_by(Daemon& daemon, const std::function<double()>& work) {
  const double before = processor_milliseconds(daemon.process().pid());
  double value = 0;
  const double elapsed = milliseconds_of([&] { value = work(); });
  const double used = processor_milliseconds(daemon.process().pid()) - before;
  return {value, fmt::format("daemon {:.1f}% of a core, {} lost", 100 * used / elapsed,
                             daemon.json({"status"}).at("lost_events").dump())};
}

}  // namespace allocprof::test
