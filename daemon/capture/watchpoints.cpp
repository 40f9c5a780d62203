#include "daemon/capture/watchpoints.h"

#include <linux/hw_breakpoint.h>
#include <sys/ioctl.h>

#include "daemon/capture/attach_calls.h"

namespace allocprof::capture {
namespace {

perf_event_attr watch_event(uint64_t address) {
  perf_event_attr attributes{.type = PERF_TYPE_BREAKPOINT, .size = sizeof(perf_event_attr)};
  attributes.sample_period = 1;
  attributes.sample_type = PERF_SAMPLE_ADDR;
  attributes.inherit = attributes.inherit_thread = attributes.remove_on_exec = 1;
  attributes.exclude_kernel = attributes.exclude_hv = 1;
  attributes.bp_type = HW_BREAKPOINT_W;
  attributes.bp_addr = address;
  attributes.bp_len = HW_BREAKPOINT_LEN_8;
  return attributes;
}

}  // namespace

Result<Watchpoints> Watchpoints::open(int program, const std::vector<uint32_t>& threads, uint64_t word) {
  Watchpoints result;
  // All are opened before any has its program, so that a failure leaves none running.
  for (std::vector<Fd>& events : result.events_) {
    const perf_event_attr attributes = watch_event(word);
    for (const uint32_t thread : threads) {
      auto event = open_perf_event(attributes, static_cast<int>(thread), -1);
      if (!event && event.error().code != ESRCH) return fail(event.error());
      if (event) events.push_back(std::move(*event));
    }
  }
  for (const std::vector<Fd>& events : result.events_) {
    for (const Fd& event : events) {
      if (ioctl(event.get(), PERF_EVENT_IOC_SET_BPF, program) != 0)
        return fail_errno("cannot use a watchpoint");
    }
  }
  return result;
}

Result<> Watchpoints::move(size_t watchpoint, uint64_t word) {
  perf_event_attr attributes = watch_event(word);
  for (const Fd& event : events_.at(watchpoint)) {
    if (ioctl(event.get(), PERF_EVENT_IOC_MODIFY_ATTRIBUTES, &attributes) != 0)
      return fail_errno("cannot move a watchpoint");
  }
  return {};
}

}  // namespace allocprof::capture
