// What the daemon tells systemd. Without a NOTIFY_SOCKET, none of it does anything.
#pragma once

#include <chrono>
#include <optional>

namespace allocprof {

class ServiceManager {
 public:
  // A private daemon may have inherited the variables of the service that `allocprof run` is in.
  explicit ServiceManager(bool is_private);

  void say_ready() const { say("READY=1"); }
  void say_stopping() const { say("STOPPING=1"); }
  void feed_watchdog() const { say("WATCHDOG=1"); }
  // Empty if there is no watchdog.
  std::optional<std::chrono::milliseconds> feeding_interval() const { return feeding_interval_; }

 private:
  void say(const char* state) const;

  bool is_private_;
  std::optional<std::chrono::milliseconds> feeding_interval_;
};

bool stderr_is_the_journal();

}  // namespace allocprof
