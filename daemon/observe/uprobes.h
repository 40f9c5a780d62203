// Sees to it that each target has probes on its allocators and a feed of its mappings, and records a gap
// wherever they came late or not at all.
#pragma once

#include <optional>

#include "daemon/capture/kernel.h"
#include "daemon/observe/catalog.h"
#include "daemon/observe/machine_probes.h"
#include "daemon/observe/target.h"
#include "daemon/process/modules.h"

namespace allocprof {

class Prober {
 public:
  Prober(capture::Kernel& kernel, process::Modules& modules, Catalog& catalog,
         std::optional<capture::Mechanism> forced);

  // For a running process. Its events start to flow at activate().
  Result<> attach(Target& target);
  void activate(Target& target);
  // Call before targets are let go while their processes live on.
  void detach(const std::vector<Target*>& leaving);

  // `thread` made the fork.
  void on_fork(Target& parent, Target& child, Pid thread, uint64_t time);
  void on_unfollowed_fork(const Target& parent);
  void on_mapping(Target& target, const process::Mapping& mapping, uint64_t mapped_at);
  // The target is held while it opens this file. True if it is an allocator's.
  bool on_held_open(Target& target, const std::shared_ptr<const process::Module>& module, bool is_still_held);
  void on_leader_exit(Target& target);
  void on_exec(Target& target, bool lost_perf_events);
  // Reads its mappings from /proc, taking new ones to date from `since`; 0 means from before the attach.
  void rescan(Target& target, uint64_t since);

  // Probes every allocator that it has mapped, but for those that its gate stands in for.
  void cover_all(Target& target, uint64_t mapped_at);
  // Takes the uprobes off those.
  void leave_to_gate(Target& target);

  // While this is on, files are probed for every process at once.
  Result<> set_everywhere(bool enabled);
  bool is_everywhere() const { return machine_.is_enabled(); }
  void exempt(Pid pid) { machine_.exempt(pid); }

  std::vector<capture::BreakpointSite> breakpoint_sites(const Target& target) const;
  bool has_probes_beside_gate(const Target& target) const;
  capture::Mechanism mechanism_for(const Policy& policy) const;
  Catalog& catalog() const { return catalog_; }
  void release_unused(uint64_t now);

 private:
  using Shared = MachineProbes::Shared;
  using SetPointer = MachineProbes::SetPointer;

  Result<Shared> open_on_threads(const Target& target, const SetPointer& set, bool held);
  Result<Shared> open_feed(const Target& target);
  Result<Shared> open_probes(const Target& target, const SetPointer& set, bool held);
  Result<Shared> ensure_probes(Target& target, const SetPointer& set, bool held);
  bool will_be_gated(const Target& target, const process::Module& opened) const;
  void ensure_feed(Target& target);
  void cover(Target& target, const std::shared_ptr<const process::Module>& module, uint64_t mapped_at);
  void reopen_inherited(Target& child);

  capture::Kernel& kernel_;
  process::Modules& modules_;
  Catalog& catalog_;
  MachineProbes machine_;
  std::optional<capture::Mechanism> forced_;
  bool return_probes_pass_seccomp_;
  bool has_disarmed_former_target_ = false;
};

}  // namespace allocprof
