// Maps, fills and gives back the gate's memory in a stopped process; gate/state.h describes its parts.
//
// The helper may die after any step. So a part is named in the gate's State only once it is ready, and is
// unmapped only once State no longer names it.
#pragma once

#include <cstdint>
#include <span>

#include "base/result.h"
#include "daemon/inject/borrowed_thread.h"
#include "daemon/inject/gate_file.h"
#include "daemon/inject/target_survey.h"
#include "gate/memory_limits.h"

namespace allocprof::inject {

class GateMemory {
 public:
  // `target` must have been surveyed during this stop. Its `gate` is kept up to date.
  GateMemory(StoppedProcess& process, TargetSurvey& target, const GateFile& file)
      : process_(process), target_(target), file_(file) {}

  // Whether a thread is at work in the table, or about to store to a countdown. Nothing may change then.
  bool is_in_use();
  // Maps whatever the process lacks, and gives the gate a new, empty table. The gate stops sampling.
  // With `is_to_be_filled`, its pages are brought in now, which spares the pause in which it is filled.
  Result<> prepare(uint64_t buckets, bool is_to_be_filled);
  // Puts the blocks in the empty table, and makes every countdown start anew. Returns how many did not fit.
  // The table is built in `draft`, which is zeroed memory of draft_bytes(), and then copied.
  Result<uint64_t> fill(std::span<const uint64_t> blocks, std::byte* draft);
  static uint64_t draft_bytes(uint64_t buckets) { return gate::sampling_bytes(buckets); }
  // Unmaps the table, and frees the pages of the workspace.
  Result<> release();

  // Writes one member of the gate's State.
  template <class T>
  Result<> store(T gate::State::* member, const T& value) {
    T& copy = state().*member = value;
    const auto offset = reinterpret_cast<const char*>(&copy) - reinterpret_cast<const char*>(&state());
    return target_.memory.write_value(state_address() + offset, copy);
  }

 private:
  gate::State& state() { return target_.gate.value().state; }
  uint64_t state_address() const { return target_.gate.value().address + file_.layout().state; }
  Result<uint64_t> map_anonymous(BorrowedThread& thread, uint64_t bytes) const;
  Result<> map_code(BorrowedThread& thread);
  Result<> map_workspace(BorrowedThread& thread);
  Result<> unmap_table(BorrowedThread& thread);
  Result<> write_used_pages(uint64_t address, std::byte* pages, uint64_t bytes) const;

  StoppedProcess& process_;
  TargetSurvey& target_;
  const GateFile& file_;
  std::vector<uint64_t> used_countdowns_;  // Addresses of pages, as is_in_use() found them.
};

}  // namespace allocprof::inject
