// Hands one runtime in one process over from probes on every allocation to hardware watchpoints.
#pragma once

#include <optional>

#include "daemon/capture/watchpoints.h"
#include "daemon/catalog.h"
#include "daemon/target.h"

namespace allocprof {

class Watcher {
 public:
  // Does what a decoder has asked for. `module` holds its runtime.
  void obey(const runtimes::ProcessView& request, Target& target, uint32_t module, Catalog& catalog);
  // A child gets its parent's code, without the retired probes, but not its watchpoints.
  Watcher fork() const;

 private:
  void watch(binary::AddressRange range, Target& target, const capture::ProbeSet& set);

  std::optional<Result<capture::Watchpoints>> watchpoints_;
  binary::AddressRange range_;
  uint64_t scattered_at_ = 0;
  bool has_retired_probes_ = false;
};

}  // namespace allocprof
