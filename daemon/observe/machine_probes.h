// The probes, and the feed of mappings, that reach every process at once under --all, and that its targets
// share.
#pragma once

#include <map>

#include "daemon/capture/kernel.h"
#include "daemon/observe/catalog.h"

namespace allocprof::observe {

// Perf events or links that reach a process: its own, an ancestor's that it inherited, or the machine's.
struct Attachment {
  SetPointer set;  // Null for the feed of mappings.
  std::shared_ptr<capture::ProbeHandles> handles;
  uint64_t since = 0;
  std::vector<Pid> threads;  // Those that it was opened on.
  bool was_held = false;     // The process could not have been forking meanwhile.
};
using AttachmentPointer = std::shared_ptr<const Attachment>;

class MachineProbes {
 public:
  explicit MachineProbes(capture::Kernel& kernel) : kernel_(kernel) {}

  // While it is enabled, the feed stays open with no target.
  Result<> set_enabled(bool enabled);
  bool is_enabled() const { return kept_feed_ != nullptr; }

  Result<AttachmentPointer> feed();
  Result<AttachmentPointer> probes(const SetPointer& set);
  // Takes the breakpoints out of a process that must not trap, wherever it has a probed file's code mapped.
  void exempt(Pid pid);
  void release_unused(uint64_t now);

 private:
  struct Entry {
    AttachmentPointer attachment;
    uint64_t used_at = 0;
    uint64_t visible_inode = 0;  // On overlayfs, it differs from the one in the file's identity.
  };

  capture::Kernel& kernel_;
  AttachmentPointer::weak_type feed_;
  AttachmentPointer kept_feed_;
  std::map<capture::FileIdentity, Entry> by_file_;
};

}  // namespace allocprof::observe
