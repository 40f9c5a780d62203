// Hands one runtime in one process over from probes on every allocation to hardware watchpoints.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "daemon/capture/watch_plan.h"
#include "daemon/capture/watchpoints.h"
#include "daemon/catalog.h"
#include "daemon/target.h"

namespace allocprof {

class Watcher {
 public:
  // `module` holds the runtime. The first report opens the watchpoints.
  void follow(const ap_watch_report& report, Target& target, uint32_t module, Catalog& catalog);
  // For the block that the latest hit found: among how many bytes one word was watched. 0 if it does not
  // count.
  uint64_t take_interval() { return std::exchange(interval_, 0); }
  // Takes out the breakpoints of these roles, a bit for each.
  void retire_probes(uint64_t roles, Target& target, uint32_t module, Catalog& catalog);
  // A child gets its parent's code, without the retired probes, but not its watchpoints.
  Watcher fork(const Target& child) const;

 private:
  void open(uint64_t word, Target& target, uint32_t module, Catalog& catalog);

  bool has_tried_to_open_ = false;
  std::optional<capture::Watchpoints> watchpoints_;
  std::unique_ptr<capture::WatchPlan> plan_;  // Only with watchpoints.
  uint64_t interval_ = 0;
  bool has_retired_probes_ = false;
};

}  // namespace allocprof
