// Gives targets the gate, by preloading or placing it, and hands them to uprobes where that fails.
// docs/fast.md tells the whole story.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "daemon/inject/gate_file.h"
#include "daemon/inject/placement.h"
#include "daemon/observe/throttle.h"

namespace allocprof {

// The gate and the uprobes both report this.
inline constexpr std::string_view kHeapReleasedGap =
    "mi_heap_destroy freed blocks without naming them, so they count as live until their addresses are "
    "reused.";

class GateKeeper {
 public:
  // `catch_up` applies every event so far.
  GateKeeper(capture::Kernel& kernel, Targets& targets, Prober& prober, Throttle& throttle, Catalog& catalog,
             heap::Ledger& ledger, std::function<void()> catch_up);

  // Returns the file to preload into the command that this target is about to become.
  Result<std::string> prepare_launch(Target& target);
  // Has place_requested() switch the target to the gate. If it is under uprobes, it keeps its live heap.
  void request(const Target& target);
  // Not while an event is being handled, since it reads further ones.
  void place_requested();
  // Call while the target is still tracked, so that a last fork is seen.
  void remove(Target& target);

  void on_fork(const Target& parent, Target& child);
  void on_usage(const Target& target, const ap_usage& usage);
  void on_notice(Target& target, const ap_gate_notice& event);
  // The allocator that an event counts under; none if its allocation must be ignored, since the target
  // is on its way between uprobes and the gate and both report.
  std::optional<uint8_t> allocator_of(Target& target, const ap_header& event);

  uint64_t dropped_samples() const { return dropped_samples_; }

 private:
  struct ProbedFile {
    std::unique_ptr<inject::GateFile> file;
    std::shared_ptr<capture::Placement> probes;
  };

  Result<ProbedFile> probe(Result<std::unique_ptr<inject::GateFile>> file);
  void place(Pid pid);
  std::vector<uint64_t> live_blocks(const Target& target);
  void cover(Target& target, uint64_t code_address);
  void begin(Target& target, uint64_t unprobed_since);
  void give_up(Target& target, const std::string& reason, uint64_t unprobed_since);

  capture::Kernel& kernel_;
  Targets& targets_;
  Prober& prober_;
  Throttle& throttle_;
  Catalog& catalog_;
  heap::Ledger& ledger_;
  std::function<void()> catch_up_;

  ProbedFile placed_;
  std::vector<ProbedFile> preloaded_;
  std::set<std::pair<Pid, uint32_t>> requests_;  // With the generation.
  uint64_t dropped_samples_ = 0;
};

}  // namespace allocprof
