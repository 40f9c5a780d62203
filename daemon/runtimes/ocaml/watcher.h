// Hands one runtime in one process over from probes on every allocation to hardware watchpoints.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <utility>

#include "base/result.h"
#include "daemon/process/image.h"
#include "daemon/runtimes/ocaml/watch_plan.h"

namespace allocprof {

// The processor's watchpoints in one process, which only the observer may touch.
class WatchpointHost {
 public:
  virtual ~WatchpointHost() = default;
  virtual Result<> open(uint64_t word) = 0;
  virtual Result<> move(size_t watchpoint, uint64_t word) = 0;
  virtual double budget() const = 0;  // A share of one core; 0 is no limit.
};

class Watcher {
 public:
  // The first report opens the watchpoints.
  void follow(const ap_watch_report& report, process::Image& image, WatchpointHost& host);
  // For the block that the latest hit found: among how many bytes one word was watched. 0 if it does not
  // count.
  uint64_t take_interval() { return std::exchange(interval_, 0); }
  // How many blocks with this stack the latest hit's word had found before. A loop whose period divides the
  // heap puts the same block there in every cycle.
  uint32_t count_repeat(uint32_t stack);
  // For each block of the runtime that is recorded, however it was seen.
  void add_estimate(uint64_t size, double chance);
  // The probes on each allocation are being taken out.
  void on_probes_retired(process::Image& image);
  // A child gets its parent's code, without the retired probes, but not its watchpoints.
  Watcher fork(process::Image& child) const;

 private:
  void open(uint64_t word, process::Image& image, WatchpointHost& host);
  void audit(uint64_t cycle_bytes, process::Image& image);

  bool has_tried_to_open_ = false;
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
