// What the suites share: workloads, clocks, and the floor that probes are measured against.
#pragma once

#include "tests/bench/suite.h"
#include "tests/system/support/daemon.h"
#include "tests/system/support/uprobe.h"

namespace allocprof::test {

// A program that prints "up", works when told to, and prints "done", with its own figure if it has one.
struct Workload {
  Args argv;
  std::string go;        // The input that sets it to work.
  std::string greeting;  // The input that makes it print "up", if it needs any.
  Args environment;
};

class Job {
 public:
  // Returns once it is up. `wrapper` is a command to start it under.
  explicit Job(const Workload& workload, const Args& wrapper = {});

  Child& process() { return process_; }
  // The workload's own figure, or else the milliseconds that it took.
  double work();

 private:
  std::string go_;
  Child process_;
};

// The median ratio of so many pairs of turns, in which each goes first as often as the other.
double take_turns(Job& plain, Job& profiled, int count);

// Reads past other lines, such as a profiler's chatter.
std::string read_until(Child& child, const std::string& part);

double milliseconds_of(const std::function<void()>& action);

// The cores that this process may use, in order.
std::vector<int> usable_cores();
// A command prefix that keeps a program on one core.
Args on_core(int core);

// The longest pause, in milliseconds, that the daemon says it caused by placing a gate.
std::optional<double> reported_pause(const Daemon& daemon);

// Runs `work` under a daemon, and notes the daemon's share of a core meanwhile and the events that it lost.
Reading observed_by(Daemon& daemon, const std::function<double()>& work);

}  // namespace allocprof::test
