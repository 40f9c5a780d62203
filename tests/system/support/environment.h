// Where things are, how long to wait for them, and scratch space.
// Throughout the support code, what cannot be done throws, which fails the test and unwinds its processes.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace allocprof::test {

using Args = std::vector<std::string>;
Args operator+(Args left, const Args& right);

std::string source_path(const std::string& relative);
std::string build_path(const std::string& relative);
// The folder of the two programs: the build's, unless ALLOCPROF_BIN names another.
std::string bin_folder();
std::string cli_path();
std::string daemon_path();
// What tests/programs/NAME.* was compiled to.
std::string program(const std::string& name);

// "6.1" or "6.12" in a guest of tests/vm; empty on the host.
std::string guest_kernel();
bool kernel_at_least(int major, int minor);

// Drops the caller's settings that would reach a real daemon, a network or another user.
void isolate_environment();

// Long enough that only a hang reaches it.
std::chrono::milliseconds patience();
// Polls until `condition` holds; false if it never does.
[[nodiscard]] bool eventually(const std::function<bool()>& condition);

std::string contents(const std::string& path);
void write_file(const std::string& path, const std::string& bytes);
std::vector<std::string> lines_of(const std::string& text);

// A folder that every user may enter, removed with all that it holds.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  // Copies a file to `name` here, making folders as needed, and returns the copy's path.
  std::string copy(const std::string& file, const std::string& name) const;

 private:
  std::string path_;
};

}  // namespace allocprof::test
