// Walks a copy of a stack from the innermost frame outwards.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <span>
#include <vector>

#include "daemon/stacks/module_sites.h"

namespace allocprof::stacks {

class Unwinder {
 public:
  explicit Unwinder(FrameTable& frames) : frames_(frames) {}

  // The result lasts until the next call.
  std::span<const UnwoundFrame> unwind(const CapturedStack& stack, const process::AddressSpace& space);
  void forget_unused_modules();

 private:
  ModuleSites& sites_of(const std::shared_ptr<const process::Module>& module);

  FrameTable& frames_;
  absl::flat_hash_map<uint32_t, std::unique_ptr<ModuleSites>> modules_;
  std::vector<UnwoundFrame> unwound_{kMaxStackDepth + 1};
};

}  // namespace allocprof::stacks
