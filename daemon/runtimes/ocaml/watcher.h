// Hands one runtime in one process over from probes on every allocation to hardware watchpoints.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <optional>
#include <utility>

#include "daemon/capture/watchpoints.h"
#include "daemon/heap/ledger.h"
#include "daemon/observe/catalog.h"
#include "daemon/observe/target.h"
#include "daemon/runtimes/ocaml/watch_plan.h"

namespace allocprof {

class Watcher {
 public:
  // `module` holds the runtime. The first report opens the watchpoints.
  void follow(const ap_watch_report& report, Target& target, uint32_t module, Catalog& catalog);
  // For the block that the latest hit found: among how many bytes one word was watched. 0 if it does not
  // count.
  uint64_t take_interval() { return std::exchange(interval_, 0); }
  // How many blocks with this stack the latest hit's word had found before. A loop whose period divides the
  // heap puts the same block there in every cycle.
  uint32_t count_repeat(uint32_t stack);
  // For each block of the runtime that is recorded, however it was seen.
  void add_estimate(const heap::Allocation& block);
  // Takes out the breakpoints of these roles, a bit for each.
  void retire_probes(uint64_t roles, Target& target, uint32_t module, Catalog& catalog);
  // A child gets its parent's code, without the retired probes, but not its watchpoints.
  Watcher fork(const Target& child) const;

 private:
  void open(uint64_t word, Target& target, uint32_t module, Catalog& catalog);
  void audit(uint64_t cycle_bytes, wire::Image& image);

  bool has_tried_to_open_ = false;
  std::optional<capture::Watchpoints> watchpoints_;
  std::unique_ptr<capture::WatchPlan> plan_;  // Only with watchpoints.
  uint64_t interval_ = 0;
  uint64_t word_ = 0;
  absl::flat_hash_map<std::pair<uint64_t, uint32_t>, uint32_t> recent_hits_;  // By word and stack.
  uint64_t cycles_ = 0;
  double true_bytes_ = 0;  // Both of the minor heap, since the first collection under watchpoints.
  double estimated_bytes_ = 0;
  bool is_far_off_ = false;
  bool has_retired_probes_ = false;
};

}  // namespace allocprof
