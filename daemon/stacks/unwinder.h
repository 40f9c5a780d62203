// Walks a copy of a stack from the innermost frame outwards.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <span>
#include <vector>

#include "daemon/stacks/unwind_cache.h"

namespace allocprof::stacks {

class Unwinder {
 public:
  explicit Unwinder(FrameTable& frames) : frames_(frames) {}

  // The result lasts until the next call.
  std::span<const UnwoundFrame> unwind(const CapturedStack& stack, const process::AddressSpace& space);
  void forget_unused_modules();

 private:
  struct RecentEntry {
    uint64_t offset = 0;
    uint32_t module_id = 0;
    UnwindEntry entry;
  };
  static constexpr int kRecentEntryBits = 11;

  const UnwindEntry& entry_at(const process::Mapping& mapping, uint64_t address, bool is_return_address);
  UnwindCache& cache_of(const std::shared_ptr<const process::Module>& module);

  FrameTable& frames_;
  absl::flat_hash_map<uint32_t, std::unique_ptr<UnwindCache>> modules_;
  // Each frame waits for the look-up before it, and one slot is found sooner than a place in two maps.
  std::vector<RecentEntry> recent_{size_t{1} << kRecentEntryBits};
  std::vector<UnwoundFrame> unwound_{kMaxStackDepth + 1};
};

}  // namespace allocprof::stacks
