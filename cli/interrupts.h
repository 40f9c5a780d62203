// Turns the signals that ask a program to stop into something that it can wait for. That lets ^C end a
// recording early and still print its result, or leave the full screen with the terminal restored.
#pragma once

#include <chrono>
#include <csignal>

namespace allocprof::cli {

// Create it before any thread. While it lives, SIGINT, SIGTERM and SIGHUP end nothing by themselves.
class Interrupts {
 public:
  Interrupts() {
    sigemptyset(&signals_);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals_, signal);
    ::pthread_sigmask(SIG_BLOCK, &signals_, &original_);
  }
  ~Interrupts() { ::pthread_sigmask(SIG_SETMASK, &original_, nullptr); }
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;

  bool arrives_within(std::chrono::milliseconds patience) const {
    const timespec timeout{patience.count() / 1000, patience.count() % 1000 * 1'000'000};
    return ::sigtimedwait(&signals_, nullptr, &timeout) > 0;
  }

 private:
  sigset_t signals_{};
  sigset_t original_{};
};

}  // namespace allocprof::cli
