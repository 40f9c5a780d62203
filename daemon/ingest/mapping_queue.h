// Mappings and renames wait here until the ring has reached their time, so that each stack is unwound in the
// address space that it was taken in.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>

#include "daemon/observe/targets.h"
#include "daemon/observe/uprobes.h"

namespace allocprof {

class MappingQueue {
 public:
  MappingQueue(process::Modules& modules, Prober& prober, Targets& targets)
      : modules_(modules), prober_(prober), targets_(targets) {}

  // Opens the files at once. False if the kernel has dropped records.
  bool add(std::vector<capture::SidebandRecord> records);
  // Applies what happened to the target's image up to `time`.
  void advance(Target& target, uint64_t time) {
    if (!waiting_.empty()) apply_waiting(target, time);
  }
  // For a target whose new image began by `time`. False if its first mappings were not recorded.
  bool advance_past_exec(Target& target, uint64_t time);
  // What a former owner of the pid left behind.
  void discard_before(Pid pid, uint64_t time);
  // The ring has been read up to `time`.
  void advance_all(uint64_t time);
  bool has_recent(uint64_t time) const { return latest_ >= time; }

 private:
  struct Change {
    capture::SidebandRecord::Kind kind;
    uint64_t time = 0;
    std::string name;
    process::Mapping mapping;
  };
  void apply_waiting(Target& target, uint64_t time);

  process::Modules& modules_;
  Prober& prober_;
  Targets& targets_;
  absl::flat_hash_map<Pid, std::deque<Change>> waiting_;
  uint64_t latest_ = 0;
};

}  // namespace allocprof
