// Where one process image stands with the gate. A fork copies it and an exec clears it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "daemon/process/address_space.h"
#include "proto/control.pb.h"

namespace allocprof {

bool exports_symbol(const process::Module& module, std::string_view name);

struct GateStanding {
  enum class Phase : uint8_t {
    kAbsent,
    kAwaited,  // It is about to be placed or to start, so shared allocators are not probed yet.
    kActive,
  };

  bool is_active() const { return phase == Phase::kActive; }
  // Whether the allocator in this mapped file needs no uprobes.
  bool stands_in_for(const process::Module& module) const;
  // The same for a file that the process is opening, perhaps for the program that it is about to exec.
  bool will_stand_in_for(const process::Module& module) const;
  // Sets the image's mode, and for one that should have the gate and has none, says why.
  void describe(wire::Image& image, bool is_wanted) const;

  Phase phase = Phase::kAbsent;
  bool is_preloaded = false;
  bool was_tried = false;  // It is not tried again unless the user asks.
  uint8_t allocator = 0;   // The number that its samples count under.
  std::optional<uint64_t> interval;
  uint64_t disarmed_at = 0;
  std::vector<uint32_t> covered_modules;
};

}  // namespace allocprof
