// A running tests/python/gate.py, for the tests and benchmarks of the gate in Python's allocator.
#pragma once

#include <cstdint>
#include <string>

#include "tests/system/support/daemon.h"

namespace allocprof::test {

class PythonPrompt : public Child {
 public:
  static Args command(const std::string& python) { return {python, source_path("tests/python/gate.py")}; }

  explicit PythonPrompt(const std::string& python, const Args& environment = {})
      : Child(command(python), {.environment = environment}) {
    read_line();
  }

  std::string evaluate(const std::string& expression) {
    write_line(expression);
    return read_line();
  }
  int64_t number(const std::string& expression) { return std::stoll(evaluate(expression)); }
};

// What tracemalloc says that the one line of `function` holds after `work`, in a process of its own.
inline double traced_bytes(const std::string& python, const std::string& work, const std::string& function) {
  PythonPrompt prompt(python);
  prompt.evaluate("tracemalloc.start(), " + work);
  return static_cast<double>(prompt.number("traced_bytes(" + function + ")"));
}

// Python counts the blocks that it passes on to malloc too, so both of these are for all allocators.
struct BlockCounts {
  int64_t allocated = 0;
  int64_t change = 0;  // Allocated less freed.
  int64_t change_by_python = 0;
};

// Does the work so many times under a daemon with --exact. A query after each keeps the ring from filling.
inline BlockCounts count_blocks(PythonPrompt& python, const Daemon& daemon, const std::string& work,
                                int times) {
  // The frees of blocks from before the attach are not counted, so caches are given new ones first.
  for (int warm = 0; warm < 2; ++warm) python.evaluate(work + ", blocks()");
  const int64_t blocks_before = python.number("blocks()");
  const Totals before = daemon.profile().totals();
  for (int time = 0; time < times; ++time) {
    python.evaluate(work);
    daemon.answer({"status"});
  }
  const int64_t blocks_after = python.number("blocks()");
  const Totals after = daemon.profile().totals();
  return {after.alloc_objects - before.alloc_objects, after.inuse_objects - before.inuse_objects,
          blocks_after - blocks_before};
}

}  // namespace allocprof::test
