// The record of one process image: a process from a fork or exec to the next exec or exit. daemon/ingest
// keeps its lineage and its counts, and daemon/observe says how it is seen. A snapshot turns it into a wire
// message.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <bitset>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/proc.h"
#include "daemon/process/address_space.h"
#include "daemon/process/growth.h"
#include "daemon/process/lineage.h"
#include "daemon/process/recent_intervals.h"
#include "daemon/process/remarks.h"

namespace allocprof::process {

// What one garbage collector did while it was probed.
struct Collections {
  uint64_t count = 0;
  uint64_t pause_nanos = 0;
  uint64_t longest_pause_nanos = 0;

  void add(const Collections& more);
};

// Which of the gate and the uprobes counts, while a process is on its way from one to the other and both
// report. No call is counted twice, since each is decided by its place in the ring or by its time.
struct HandOver {
  void end_at(uint64_t time) { ends_at = std::min(ends_at, time); }

  uint8_t gate_allocator = 0;         // The number that the gate's samples count under; 0 if none do.
  std::bitset<256> gated_allocators;  // Their uprobes' allocations are ignored.
  uint64_t ends_at = UINT64_MAX;      // From this time on, the uprobes count again.

  uint8_t object_allocator = 0;  // The number that the gate's Python objects count under; 0 if none do.
  uint8_t ignored_pools = 0;     // The allocator whose pools do not count, since its objects do or soon will.
  bool sees_reuse = false;       // Objects that come from free lists are sampled too.
};

// How an image is seen, as its user is told.
struct Observation {
  enum class Mode : uint8_t { kUnobserved, kUprobes, kWindows, kWaiting, kGate };

  Mode mode = Mode::kUnobserved;
  uint64_t gate_bytes = 0;      // Resident, of a gate that was placed in it.
  double overhead_percent = 0;  // Of one core, lately.
  double coverage = 1;          // The share of its time that was not between windows.
  bool totals_are_lower_bounds = false;
  std::vector<std::string> unknown_live_allocators;
  std::string why_windows;
  uint64_t gate_pause_nanos = 0;  // The longest.
};

struct Image {
  enum class Origin : uint8_t { kAttach, kFork, kExec };
  enum class End : uint8_t { kRunning, kExecuted, kExited, kDetached };

  void add_allocator(std::string_view name);
  // For when calls are passed over, though no sample may ever show it.
  void note_sampling(uint64_t interval);
  void note_sample(uint64_t interval, bool is_stratified, uint64_t time);
  void read_from_proc();
  void read_cgroup();
  // After vfork, its allocations count under its parent.
  bool shares_heap() const { return heap != id; }
  bool is_hidden() const { return awaits_launch || (is_hidden_unless_probed && allocators.empty()); }

  ImageId id = 0;
  Pid pid = 0;
  uint32_t generation = 0;  // The kernel programs' name for it.
  Origin origin = Origin::kAttach;
  End end = End::kRunning;
  int64_t start_unix_nanos = 0;
  int64_t end_unix_nanos = 0;
  std::optional<int32_t> wait_status;
  bool oom_killed = false;
  uint32_t folded_images = 0;  // Ended descendants whose totals now count under this one.

  std::string comm;
  std::string command_line;
  std::string cgroup;
  std::string unit;
  std::string container;
  uint32_t uid = 0;
  uint32_t owner = 0;                // The one user who may see it without privileges; 0 if there is none.
  uint64_t before_attach_bytes = 0;  // Anonymous memory that was resident at the attach.

  ImageId heap = 0;                     // The image whose account its allocations go to.
  std::shared_ptr<AddressSpace> space;  // Shared after vfork, as `hand_over` is. Null once it has ended.
  std::shared_ptr<HandOver> hand_over;
  bool awaits_launch = false;  // It is still `allocprof run`, about to exec the command.
  bool is_hidden_unless_probed = false;

  std::vector<std::string> allocators;
  uint64_t sample_bytes = 0;  // The mean interval now; 0 is every allocation.
  bool was_sampled = false;
  uint64_t first_interval = 0;  // At which it began to be sampled.
  RecentIntervals recent_intervals;
  uint64_t lost_events = 0;
  std::map<std::string, Collections> collections;  // By allocator.
  Observation observation;
  std::string uncovered_runtime;  // A runtime or allocator in it that is known and not covered.
  Growth growth;
  Remarks remarks;
};

using ImagePointer = std::shared_ptr<Image>;
using RunningImages = absl::flat_hash_map<Pid, ImagePointer>;

}  // namespace allocprof::process
