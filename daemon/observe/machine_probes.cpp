#include "daemon/observe/machine_probes.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/files.h"

namespace allocprof {

Result<MachineProbes::Shared> MachineProbes::feed() {
  if (auto feed = feed_.lock()) return feed;
  auto feed = std::make_shared<Attachment>(
      Attachment{.placement = kernel_.placer().new_placement(), .was_held = true});
  if (auto opened = kernel_.sideband().watch_everything(feed->placement->descriptors); !opened)
    return fail(opened.error());
  feed_ = feed;
  return feed;
}

Result<MachineProbes::Shared> MachineProbes::probes(const SetPointer& set) {
  if (const auto known = by_file_.find(set->identity); known != by_file_.end()) {
    // A file that was overwritten in place keeps its identity, but not its offsets.
    if (!known->second.attachment->set->file->was_overwritten()) return known->second.attachment;
  }
  auto attachment = std::make_shared<Attachment>(Attachment{set, kernel_.placer().new_placement()});
  if (auto placed =
          kernel_.placer().place(set, capture::Mechanism::kEverywhere, 0, true, *attachment->placement);
      !placed) {
    return fail(placed.error());
  }
  attachment->since = monotonic_nanos();
  by_file_[set->identity] = {attachment, attachment->since};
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
  for (const std::string& path : catalog_.only_files()) {
    auto file = open_file(path, O_RDONLY);
    const SetPointer set =
        file ? catalog_.look_up(modules_.of_descriptor(getpid(), std::move(*file), path)).set : nullptr;
    if (set) (void)probes(set);
  }
  return {};
}

void MachineProbes::exempt(Pid pid) {
  std::vector<capture::BreakpointSite> sites;
  for (const process::MappedRange& range : process::read_executable_maps(pid)) {
    const SetPointer set = catalog_.look_up(modules_.of_mapping(pid, range)).set;
    const auto probed = set ? by_file_.find(set->identity) : by_file_.end();
    if (probed != by_file_.end()) {
      capture::append_sites(*probed->second.attachment->set, range.start, range.end, range.file_offset,
                            sites);
    }
  }
  if (!sites.empty()) (void)capture::Breakpoints().disarm(pid, sites);
}

void MachineProbes::release_unused(uint64_t now) {
  // Long enough that a program which runs now and then is covered from its first allocation.
  constexpr uint64_t kKeptFor = 600 * kSecond;
  constexpr size_t kMaxFiles = 256;
  const uint64_t kept_for = by_file_.size() > kMaxFiles ? 0 : kKeptFor;
  for (auto& [identity, probes] : by_file_) {
    if (probes.attachment.use_count() > 1) probes.used_at = now;
  }
  std::erase_if(by_file_, [&](const auto& entry) { return entry.second.used_at + kept_for < now; });
}

}  // namespace allocprof
