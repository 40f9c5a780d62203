#include "base/proc.h"

#include <dirent.h>
#include <fmt/core.h>

#include <cstdlib>
#include <memory>
#include <sstream>

#include "base/files.h"

namespace allocprof {
namespace {

std::vector<Pid> list_numbers(const std::string& folder) {
  std::vector<Pid> numbers;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    if (const auto number = static_cast<Pid>(std::strtoul(entry->d_name, nullptr, 10)))
      numbers.push_back(number);
  }
  return numbers;
}

}  // namespace

std::string proc_path(Pid pid, std::string_view name) { return fmt::format("/proc/{}/{}", pid, name); }

std::vector<Pid> list_processes() { return list_numbers("/proc"); }

std::vector<Pid> list_threads(Pid pid) { return list_numbers(proc_path(pid, "task")); }

std::vector<Pid> list_own_children() {
  std::vector<Pid> children;
  // The `children` file exists only with CONFIG_PROC_CHILDREN.
  if (access("/proc/thread-self/children", R_OK) != 0) {
    children = list_processes();
    std::erase_if(children, [](Pid pid) { return status_field(pid, "PPid") != std::to_string(getpid()); });
    return children;
  }
  for (const Pid thread : list_numbers("/proc/self/task")) {
    std::istringstream words(read_file(fmt::format("/proc/self/task/{}/children", thread)).value_or(""));
    for (Pid pid = 0; words >> pid;) children.push_back(pid);
  }
  return children;
}

std::string status_field(Pid thread, std::string_view name) {
  const std::string status = read_file(proc_path(thread, "status")).value_or("");
  const std::string key = fmt::format("\n{}:\t", name);
  const size_t line = status.find(key);
  if (line == std::string::npos) return {};
  const size_t start = line + key.size();
  return status.substr(start, status.find('\n', start) - start);
}

}  // namespace allocprof
