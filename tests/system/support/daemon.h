// allocprofd on a private socket, and the commands that query it.
#pragma once

#include <memory>
#include <nlohmann/json.hpp>

#include "tests/system/support/child.h"
#include "tests/system/support/pprof.h"

namespace allocprof::test {

using Json = nlohmann::json;

class Daemon {
 public:
  // Returns once it is ready. `wrapper` is a command to start it under.
  explicit Daemon(const Args& flags, const Args& wrapper = {});
  // Prints the log if the test failed.
  ~Daemon();

  Child& process() { return *process_; }
  std::string socket() const { return folder_ / "socket"; }
  std::string log() const { return process_->errors(); }
  // Signals it, waits for its end and reaps it; gives its Outcome::status.
  int stop(int signal);

  // Runs `allocprof ARGS` against this daemon.
  Outcome cli(const Args& args) const;
  // Its standard output; it must succeed.
  std::string answer(const Args& args) const;
  // The same with --json.
  Json json(const Args& args) const;
  // What `allocprof export VIEW` writes.
  Profile profile(const Args& view = {}) const;
  // The entry for a running process in `status`; throws if there is none.
  Json status_of(const std::string& pid) const;

 private:
  Launch client() const { return {.environment = {"ALLOCPROF_SOCKET=" + socket()}}; }

  TempDir folder_;
  std::unique_ptr<Child> process_;
};

// What `allocprof ARGS --json` prints; it must succeed.
Json cli_json(const Args& args);
// What `allocprof run FLAGS -- COMMAND` writes; it must succeed.
Profile profile_run(const Args& flags, const Args& command, const Launch& launch = {});
// The private daemon that `allocprof run` has started; throws if there is none.
pid_t daemon_of(const Child& run);
// The objects in `list` whose `key` is `value`.
std::vector<Json> having(const Json& list, const std::string& key, const Json& value);

}  // namespace allocprof::test
