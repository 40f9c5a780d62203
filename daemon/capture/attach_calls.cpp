#include "daemon/capture/attach_calls.h"

#include <linux/bpf.h>
#include <sys/syscall.h>

#include "base/files.h"

namespace allocprof::capture {
namespace {

// The BPF_LINK_CREATE member of union bpf_attr, as of Linux 6.6.
struct LinkAttributes {
  uint32_t program = 0;
  uint32_t target = 0;
  uint32_t attach_type = 0;
  uint32_t flags = 0;
  uint64_t path_or_cookie = 0;
  uint64_t offsets = 0;
  uint64_t semaphores = 0;
  uint64_t cookies = 0;
  uint32_t count = 0;
  uint32_t uprobe_flags = 0;
  uint32_t pid = 0;
  uint32_t padding = 0;
};

// Probes must not take the last descriptors: clients, symbols and held opens need them.
Result<Fd> take_descriptor(long returned, std::string_view failure) {
  constexpr long kSpareDescriptors = 64;
  Fd descriptor(static_cast<int>(returned));
  if (!descriptor) return fail_errno(failure);
  if (returned >= sysconf(_SC_OPEN_MAX) - kSpareDescriptors) return fail_errno(failure, EMFILE);
  return descriptor;
}

Result<Fd> create_link(const LinkAttributes& attributes) {
  return take_descriptor(syscall(SYS_bpf, BPF_LINK_CREATE, &attributes, sizeof attributes),
                         "cannot attach a probe");
}

}  // namespace

std::string path_of_descriptor(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

perf_event_attr dummy_event() {
  return {.type = PERF_TYPE_SOFTWARE, .size = sizeof(perf_event_attr), .config = PERF_COUNT_SW_DUMMY};
}

Result<Fd> open_perf_event(const perf_event_attr& attributes, int thread, int cpu) {
  return take_descriptor(syscall(SYS_perf_event_open, &attributes, thread, cpu, -1, PERF_FLAG_FD_CLOEXEC),
                         "cannot open a perf event");
}

Result<Fd> link_perf_event(int program, const Fd& event, uint64_t cookie) {
  return create_link({.program = static_cast<uint32_t>(program),
                      .target = static_cast<uint32_t>(event.get()),
                      .attach_type = BPF_PERF_EVENT,
                      .path_or_cookie = cookie});
}

Result<Fd> link_perf_uprobe(int program, const std::string& path, uint64_t offset, bool at_return,
                            uint64_t cookie, uint32_t thread, uint64_t semaphore) {
  const auto type = read_file("/sys/bus/event_source/devices/uprobe/type");
  if (!type && type.error().code != ENOENT) return fail(type.error());
  if (!type) return fail("the kernel has no uprobe events; boot one built with CONFIG_UPROBE_EVENTS");
  perf_event_attr attributes{.type = static_cast<uint32_t>(std::stoul(*type)), .size = sizeof attributes};
  attributes.config = semaphore << 32 | (at_return ? 1 : 0);
  attributes.uprobe_path = reinterpret_cast<uint64_t>(path.c_str());
  attributes.probe_offset = offset;
  const auto event = thread == 0 ? open_perf_event(attributes, -1, 0)
                                 : open_perf_event(attributes, static_cast<int>(thread), -1);
  if (!event) return fail(event.error());
  return link_perf_event(program, *event, cookie);
}

Result<Fd> link_uprobes(int program, uint32_t attach_type, const std::string& path,
                        const std::vector<uint64_t>& offsets, uint64_t cookie, uint32_t pid,
                        const std::vector<uint64_t>& semaphores) {
  const std::vector<uint64_t> cookies(offsets.size(), cookie);
  return create_link({.program = static_cast<uint32_t>(program),
                      .attach_type = attach_type,
                      .path_or_cookie = reinterpret_cast<uint64_t>(path.c_str()),
                      .offsets = reinterpret_cast<uint64_t>(offsets.data()),
                      .semaphores = semaphores.empty() ? 0 : reinterpret_cast<uint64_t>(semaphores.data()),
                      .cookies = reinterpret_cast<uint64_t>(cookies.data()),
                      .count = static_cast<uint32_t>(offsets.size()),
                      .pid = pid});
}

}  // namespace allocprof::capture
