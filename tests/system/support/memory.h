// What the tests and benchmarks of `explain` and `inspect` share.
#pragma once

#include "tests/system/support/daemon.h"

namespace allocprof::test {

constexpr const char* kPreloadJemalloc = "LD_PRELOAD=libjemalloc.so.2";

// Reads the line that a program prints when its heap is built, and returns the numbers on it once every
// thread sleeps.
std::vector<double> await_heap(Child& target);

// Of what `explain --json` prints.
const Json& part_of(const Json& explanation, const std::string& name);
double bytes_of(const Json& explanation, const std::string& name);

// The bytes that valgrind calls definitely or indirectly lost when the command has ended.
double lost_under_valgrind(const Args& command);

}  // namespace allocprof::test
