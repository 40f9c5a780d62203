#include "tests/system/support/environment.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "base/files.h"

namespace allocprof::test {

Args operator+(Args left, const Args& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

std::string source_path(const std::string& relative) { return ALLOCPROF_SOURCE_DIR "/" + relative; }
std::string build_path(const std::string& relative) { return ALLOCPROF_BUILD_DIR "/" + relative; }
std::string bin_folder() {
  const char* other = std::getenv("ALLOCPROF_BIN");
  return other ? other : build_path("bin");
}
std::string cli_path() { return bin_folder() + "/allocprof"; }
std::string daemon_path() { return bin_folder() + "/allocprofd"; }
std::string program(const std::string& name) { return build_path("tests/programs/bin/" + name); }

std::string guest_kernel() {
  const char* kernel = std::getenv("ALLOCPROF_TEST_GUEST");
  return kernel ? kernel : "";
}

bool kernel_at_least(int major, int minor) {
  utsname names{};
  uname(&names);
  std::pair<int, int> version;
  char dot = 0;
  std::istringstream(names.release) >> version.first >> dot >> version.second;
  return version >= std::pair(major, minor);
}

void isolate_environment() {
  for (const char* name : {"SUDO_UID", "SUDO_GID", "SUDO_USER", "SUDO_COMMAND", "DEBUGINFOD_URLS", "NO_COLOR",
                           "TMUX", "MAKEFLAGS", "LD_PRELOAD"}) {
    unsetenv(name);
  }
  setenv("ALLOCPROF_SOCKET", "/nonexistent/allocprofd.sock", 1);
  setenv("LC_ALL", "C.UTF-8", 1);
  std::signal(SIGPIPE, SIG_IGN);
  umask(022);
}

std::chrono::milliseconds patience() { return std::chrono::seconds(guest_kernel().empty() ? 60 : 120); }

bool eventually(const std::function<bool()>& condition) {
  const auto start = std::chrono::steady_clock::now();
  while (!condition()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > patience()) return false;
    // Backs off, so that a short wait ends promptly and a long one leaves the processor alone.
    std::this_thread::sleep_for(std::chrono::milliseconds(1) + waited / 50);
  }
  return true;
}

std::string contents(const std::string& path) {
  auto bytes = read_file(path);
  if (!bytes) throw std::runtime_error(bytes.error().message);
  return *bytes;
}

void write_file(const std::string& path, const std::string& bytes) {
  if (!(std::ofstream(path, std::ios::binary) << bytes << std::flush)) {
    throw std::runtime_error("cannot write " + path);
  }
}

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

TempDir::TempDir() : path_("/tmp/allocprof-test-XXXXXX") {
  if (!mkdtemp(path_.data()) || chmod(path_.c_str(), 0755) != 0) {
    throw std::runtime_error("cannot make " + path_);
  }
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempDir::copy(const std::string& file, const std::string& name) const {
  const std::filesystem::path target = *this / name;
  std::filesystem::create_directories(target.parent_path());
  std::filesystem::copy_file(file, target);
  return target;
}

}  // namespace allocprof::test
