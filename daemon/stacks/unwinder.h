// Turns a copy of a thread's registers and stack into frames, from the innermost outwards. It uses DWARF's
// unwind tables, so targets need no frame pointers. It runs for every sample, on the event thread; where it
// cannot be sure of a caller, it ends the stack with "[truncated]" rather than guess.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <span>
#include <vector>

#include "daemon/stacks/unwind_cache.h"

namespace allocprof::stacks {

class Unwinder {
 public:
  explicit Unwinder(FrameInterner& frames) : frames_(frames) {}

  // The result lasts until the next call.
  std::span<const UnwoundFrame> unwind(const CapturedStack& stack, const process::AddressSpace& space);
  void forget_unused_modules();

 private:
  struct RecentEntry {
    uint64_t offset = 0;
    uint32_t module_id = 0;
    UnwindEntry entry;
  };
  // 2,048 entries hold the hot addresses of a large program, and still fit in a core's second-level cache.
  static constexpr int kRecentEntryBits = 11;

  const UnwindEntry& entry_at(const process::Mapping& mapping, uint64_t address, bool is_return_address);
  UnwindCache& cache_of(const std::shared_ptr<const process::Module>& module);

  FrameInterner& frames_;
  absl::flat_hash_map<uint32_t, std::unique_ptr<UnwindCache>> modules_;
  // This direct-mapped cache is in front of the two hash maps. Each look-up depends on the one before it, so
  // their latency sets the speed of unwinding.
  std::vector<RecentEntry> recent_{size_t{1} << kRecentEntryBits};
  std::vector<UnwoundFrame> unwound_{kMaxStackDepth + 1};
};

}  // namespace allocprof::stacks
