// A process that a test starts, talks to, and always ends.
#pragma once

#include <sys/types.h>

#include <optional>
#include <ostream>
#include <string>

#include "base/fd.h"
#include "tests/system/support/environment.h"

namespace allocprof::test {

constexpr uid_t kNobody = 65534;

struct Launch {
  std::string directory;  // Empty for the test's own.
  Args environment;       // NAME=VALUE, added to the test's own.
  std::optional<uid_t> user;
};

struct Outcome {
  int status = 0;  // The exit status, or minus the signal that killed it.
  std::string out;
  std::string err;
};
std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);

// Leads a process group of its own, which the destructor ends: politely, then by force.
class Child {
 public:
  explicit Child(const Args& argv, const Launch& launch = {});
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  std::string id() const { return std::to_string(pid_); }
  bool running() const { return !ends_within(std::chrono::milliseconds(0)); }
  void signal(int number) const;

  void write_line(const std::string& line);
  std::string read_line();
  // Its standard error so far.
  std::string errors() const;

  // Waits for its end. It stays a zombie until the destructor, so that nothing else can get its id.
  int wait() const;
  // Closes its input, reads its output to the end, and waits.
  Outcome finish();

 private:
  bool ends_within(std::chrono::milliseconds limit) const;
  bool read_more();
  [[noreturn]] void give_up(const std::string& why) const;

  std::string name_;
  pid_t pid_ = 0;
  Fd handle_;
  Fd input_;
  Fd output_;
  Fd errors_;
  std::string unread_;
};

Outcome run(const Args& argv, const Launch& launch = {});
// The standard output of a command that must succeed.
std::string output_of(const Args& argv, const Launch& launch = {});
// `argv` in a private mount namespace, after the shell commands `setup` have run there.
Args with_private_mounts(const std::string& setup, const Args& argv);

// tests/programs/puppet.c, which lists the commands. `argv` may run it under another program.
class Puppet : public Child {
 public:
  explicit Puppet(const Args& argv = {program("puppet")}, const Launch& launch = {});

  // The pid that it greeted with, which is not id() when another program runs it.
  const std::string& first_pid() const { return first_pid_; }
  std::string ask(const std::string& command);
  // For commands that answer "ok".
  void tell(const std::string& command);

 private:
  std::string first_pid_;
};

}  // namespace allocprof::test
