#include "tests/system/support/usage.h"

#include <ctime>
#include <filesystem>
#include <stdexcept>

#include "tests/system/support/environment.h"

namespace allocprof::test {

double processor_milliseconds(pid_t pid) {
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0) {
    throw std::runtime_error("process " + std::to_string(pid) + " is gone");
  }
  return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

double resident_mib(pid_t pid) {
  const std::string status = contents("/proc/" + std::to_string(pid) + "/status");
  const std::string key = "VmRSS:";
  return std::stod(status.substr(status.find(key) + key.size())) / 1024;
}

int64_t open_descriptors(pid_t pid) {
  return std::distance(std::filesystem::directory_iterator("/proc/" + std::to_string(pid) + "/fd"), {});
}

}  // namespace allocprof::test
