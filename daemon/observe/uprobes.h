// Opens and closes the uprobes, and the feed of mappings, that reach one process. It knows how each attach
// mechanism behaves at a fork or an exec, and decides nothing about which files are probed.
#pragma once

#include <optional>

#include "daemon/capture/breakpoints.h"
#include "daemon/observe/machine_probes.h"
#include "daemon/observe/policy.h"
#include "daemon/process/image.h"

namespace allocprof::observe {

// The kernel copies a process's memory and perf events early in a fork, and reports the fork at its end.
// Copying the page tables of tens of gigabytes takes this long.
constexpr uint64_t kLongestFork = 100'000'000;

// What reaches one process. It outlives an exec, as perf events do.
struct ProcessProbes {
  AttachmentPointer find(const capture::ProbeSet& set) const;  // Of the same file; may be null.

  Pid pid = 0;
  capture::Mechanism mechanism = capture::Mechanism::kInherit;
  bool follows_children = true;
  std::vector<AttachmentPointer> attachments;
};

class Uprobes {
 public:
  Uprobes(capture::Kernel& kernel, std::optional<capture::Mechanism> forced);

  capture::Mechanism mechanism_for(const Policy& policy) const;
  // Chooses the mechanism for a running process, and opens its feed. With `is_held`, it cannot be forking.
  Result<ProcessProbes> start(Pid pid, const Policy& policy, bool is_held);
  Result<AttachmentPointer> open(ProcessProbes& probes, const SetPointer& set, bool is_held);
  // False, and nothing is closed, if other processes need those probes too.
  static bool release(ProcessProbes& probes, const capture::ProbeSet& set);
  // Has a process do without an attachment that it shares, which is about to be closed.
  Result<> replace(ProcessProbes& probes, const AttachmentPointer& shared);
  // Has the kernel put back the breakpoints that were taken out of a process when it was last detached.
  void restore_breakpoints(const ProcessProbes& probes, const SetPointer& set);

  // `thread` made the fork.
  ProcessProbes on_fork(const ProcessProbes& parent, process::Image& parent_image, process::Image& child,
                        Pid thread, uint64_t time);
  void on_unfollowed_fork(const ProcessProbes& parent);
  // Returns the attachments that no longer work, to be kept until new ones are in.
  std::vector<AttachmentPointer> on_main_thread_exit(ProcessProbes& probes);
  // The kernel drops a process's perf events at an exec that gains privileges.
  void on_events_dropped(ProcessProbes& probes, process::Image& image);

  // While this is on, files are probed for every process at once.
  Result<> set_everywhere(bool enabled, bool needs_pauses);
  MachineProbes& machine() { return machine_; }
  bool is_everywhere() const { return machine_.is_enabled(); }
  void release_unused(uint64_t now);

 private:
  Result<AttachmentPointer> open_on_threads(const ProcessProbes& probes, const SetPointer& set, bool is_held);
  Result<AttachmentPointer> open_feed(const ProcessProbes& probes, bool is_held);
  Result<AttachmentPointer> open_new(const ProcessProbes& probes, const SetPointer& set, bool is_held);
  void add_feed(ProcessProbes& probes, process::Image& image);
  void reopen_inherited(ProcessProbes& child);

  capture::Kernel& kernel_;
  MachineProbes machine_;
  std::optional<capture::Mechanism> forced_;
  bool return_probes_pass_seccomp_;
};

}  // namespace allocprof::observe
