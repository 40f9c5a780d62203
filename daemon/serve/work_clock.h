// The processor time that a thread has caused: its own, and what other threads have spent on its jobs.
#pragma once

#include "base/clock.h"

namespace allocprof::serve {

class WorkClock {
 public:
  static uint64_t nanos() { return clock_nanos(CLOCK_THREAD_CPUTIME_ID) + delegated(); }
  static void add_delegated(uint64_t spent) { delegated() += spent; }

 private:
  static uint64_t& delegated() {
    thread_local uint64_t total = 0;
    return total;
  }
};

}  // namespace allocprof::serve
