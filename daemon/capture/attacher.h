// Attaches probe sets to processes, by whichever mechanism is asked for. docs/kernels.md compares them.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "daemon/capture/anchor.h"
#include "daemon/capture/background.h"
#include "daemon/capture/probe_set.h"
#include "daemon/capture/programs.h"
#include "daemon/capture/tracefs.h"

namespace allocprof::capture {

enum class Mechanism {
  kSessions = AP_VIA_SESSIONS,      // Links for one process; unsampled calls skip the return probe.
  kInherit = AP_VIA_INHERIT,        // Events on each thread, which new threads and children inherit.
  kPerf = AP_VIA_PERF,              // Plain perf events for one process.
  kEverywhere = AP_VIA_EVERYWHERE,  // No filter: every process that maps the file.
};

std::string_view name_of(Mechanism mechanism);

// The probes stay while anyone holds this, and are closed in the background.
struct ProbeHandles {
  std::shared_ptr<const void> needs;  // Outlives the descriptors.
  std::vector<Fd> descriptors;
};

class Attacher {
 public:
  Attacher(Programs& programs, const Anchor& anchor, Background& background, bool use_sessions);

  bool can_inherit() const { return tracefs_ != nullptr; }
  const std::string& why_no_inherit() const { return tracefs_problem_; }
  bool inherited_events_may_stray() const { return !events_stay_put_; }
  bool can_use_sessions() const { return use_sessions_; }

  std::shared_ptr<ProbeHandles> new_handles();
  // `task` is a process for kSessions, a thread for kInherit and kPerf, and unused for kEverywhere.
  // kInherit may be called for several threads with one handles.
  Result<> attach(const std::shared_ptr<const ProbeSet>& set, Mechanism mechanism, Pid task, bool children,
                  ProbeHandles& handles);
  // Makes the kernel take this set's breakpoints out of processes that inherited them and are not probed.
  void sweep_breakpoints(const std::shared_ptr<const ProbeSet>& set);
  // Lets go of files that no handles has used for a while; with `all`, of every file, so call that only
  // when no handles is left.
  void release_unused(bool all);

 private:
  struct Group {
    uint64_t cookie = 0;
    ProbePrograms programs;
    std::vector<uint64_t> all, returning, entry_only;  // File offsets.
  };
  struct Prepared;

  Result<std::shared_ptr<Prepared>> prepare(const std::shared_ptr<const ProbeSet>& set, Mechanism mechanism);
  Result<> define_events(Prepared& prepared, const std::vector<uint64_t>& offsets, bool at_return,
                         int program, uint64_t cookie);
  Result<> attach_links(const Prepared& prepared, Pid pid, ProbeHandles& handles);
  Result<> attach_perf(const Prepared& prepared, Pid thread, ProbeHandles& handles);
  Result<> attach_inherited(const Prepared& prepared, Pid thread, bool children, ProbeHandles& handles) const;

  Programs& programs_;
  const Anchor& anchor_;
  Background& background_;
  bool use_sessions_;
  bool events_stay_put_;
  std::shared_ptr<Tracefs> tracefs_;
  std::string tracefs_problem_;
  uint64_t last_cookie_ = 0;
  std::map<std::pair<const ProbeSet*, Mechanism>, std::shared_ptr<Prepared>> prepared_;
};

}  // namespace allocprof::capture
