#include "daemon/observe/machine_probes.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "daemon/capture/breakpoints.h"
#include "daemon/process/procfs.h"

namespace allocprof::observe {

Result<AttachmentPointer> MachineProbes::feed() {
  if (auto feed = feed_.lock()) return feed;
  auto feed =
      std::make_shared<Attachment>(Attachment{.handles = kernel_.attacher().new_handles(), .was_held = true});
  if (auto opened = kernel_.sideband().watch_everything(feed->handles->descriptors); !opened)
    return fail(opened.error());
  feed_ = feed;
  return feed;
}

Result<AttachmentPointer> MachineProbes::probes(const SetPointer& set) {
  if (const auto known = by_file_.find(set->identity); known != by_file_.end()) {
    // A file that was overwritten in place keeps its identity, but not its offsets.
    if (!known->second.attachment->set->file->was_overwritten()) return known->second.attachment;
  }
  auto attachment = std::make_shared<Attachment>(Attachment{set, kernel_.attacher().new_handles()});
  if (auto placed =
          kernel_.attacher().attach(set, capture::Mechanism::kEverywhere, 0, true, *attachment->handles);
      !placed) {
    return fail(placed.error());
  }
  attachment->since = monotonic_nanos();
  struct stat file{};
  fstat(set->file->fd(), &file);
  by_file_[set->identity] = {attachment, attachment->since, file.st_ino};
  exempt(getpid());
  return attachment;
}

Result<> MachineProbes::set_enabled(bool enabled) {
  if (!enabled) {
    kept_feed_.reset();
    by_file_.clear();
    return {};
  }
  const auto opened = feed();
  if (!opened) return fail(opened.error());
  kept_feed_ = *opened;
  return {};
}

// A translator maps code without making it executable, and the kernel puts breakpoints there all the same.
// Only the inode is compared here, since disarm() writes only where it finds the file's own code.
void MachineProbes::exempt(Pid pid) {
  std::vector<capture::BreakpointSite> sites;
  for (const process::MappedRange& range : process::read_read_only_file_maps(pid)) {
    for (const auto& [identity, entry] : by_file_) {
      if (range.inode == identity.second || range.inode == entry.visible_inode)
        capture::append_sites(*entry.attachment->set, range.start, range.end, range.file_offset, sites);
    }
  }
  std::set<uint64_t> removed;
  (void)capture::disarm(pid, sites, removed);
}

void MachineProbes::release_unused(uint64_t now) {
  // Long enough that a program which runs now and then is covered from its first allocation.
  constexpr uint64_t kKeptFor = 600 * kSecond;
  constexpr size_t kMaxFiles = 256;
  const uint64_t kept_for = by_file_.size() > kMaxFiles || !is_enabled() ? 0 : kKeptFor;
  for (auto& [identity, probes] : by_file_) {
    if (probes.attachment.use_count() > 1) probes.used_at = now;
  }
  std::erase_if(by_file_, [&](const auto& entry) { return entry.second.used_at + kept_for < now; });
}

}  // namespace allocprof::observe
