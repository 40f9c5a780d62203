#include "tests/system/support/uprobe.h"

#include <dlfcn.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

#include <stdexcept>

#include "base/result.h"
#include "tests/system/support/environment.h"

namespace allocprof::test {

Fd empty_uprobe(pid_t pid) {
  void* const address = dlsym(RTLD_NEXT, "malloc");
  Dl_info libc{};
  dladdr(address, &libc);
  // In glibc, code has the same offset in the file as in memory.
  return empty_uprobe(pid, libc.dli_fname, static_cast<char*>(address) - static_cast<char*>(libc.dli_fbase));
}

Fd empty_uprobe(pid_t pid, const char* file, uint64_t offset) {
  perf_event_attr event{};
  event.size = sizeof event;
  event.type = std::stoi(contents("/sys/bus/event_source/devices/uprobe/type"));
  event.uprobe_path = reinterpret_cast<uintptr_t>(file);
  event.probe_offset = offset;
  Fd probe(static_cast<int>(syscall(SYS_perf_event_open, &event, pid, -1, -1, PERF_FLAG_FD_CLOEXEC)));
  if (!probe) throw std::runtime_error(fail_errno("cannot place a uprobe").value().message);
  return probe;
}

}  // namespace allocprof::test
