// The probes, and the feed of mappings, that reach every process at once and that targets share.
#pragma once

#include <map>

#include "daemon/capture/kernel.h"
#include "daemon/observe/catalog.h"
#include "daemon/observe/target.h"
#include "daemon/process/modules.h"

namespace allocprof {

class MachineProbes {
 public:
  using Shared = std::shared_ptr<const Attachment>;
  using SetPointer = std::shared_ptr<const capture::ProbeSet>;

  MachineProbes(capture::Kernel& kernel, process::Modules& modules, Catalog& catalog)
      : kernel_(kernel), modules_(modules), catalog_(catalog) {}

  // While it is enabled, the feed stays open with no target.
  Result<> set_enabled(bool enabled);
  bool is_enabled() const { return kept_feed_ != nullptr; }

  Result<Shared> feed();
  Result<Shared> probes(const SetPointer& set);
  // Takes the breakpoints out of a process that is no target.
  void exempt(Pid pid);
  void release_unused(uint64_t now);

 private:
  struct Entry {
    Shared attachment;
    uint64_t used_at = 0;
  };

  capture::Kernel& kernel_;
  process::Modules& modules_;
  Catalog& catalog_;
  std::weak_ptr<const Attachment> feed_;
  Shared kept_feed_;
  std::map<capture::FileIdentity, Entry> by_file_;
};

}  // namespace allocprof
