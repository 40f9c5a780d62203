// Measures the processor time that a thread has caused: its own, and what the event thread has spent on its
// jobs. The rate limit charges a client for both.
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
