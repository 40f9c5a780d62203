#include "daemon/watcher.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/clock.h"
#include "daemon/images.h"

namespace allocprof {

Watcher Watcher::fork() const {
  Watcher heir;
  heir.has_retired_probes_ = has_retired_probes_;
  return heir;
}

void Watcher::watch(binary::AddressRange range, Target& target, const capture::ProbeSet& set) {
  // Each move interrupts the process.
  constexpr uint64_t kShortestStay = kMillisecond;
  const uint64_t now = monotonic_nanos();
  if (range.start == range_.start && range.end == range_.end && now - scattered_at_ < kShortestStay) return;
  range_ = range;
  scattered_at_ = now;
  if (watchpoints_) {
    const auto moved = *watchpoints_ ? (*watchpoints_)->scatter(range) : Result<>();
    if (!moved) add_gap(*target.image, fmt::format("Its samples may be biased: {}.", moved.error().message));
    return;
  }
  const auto probe =
      std::ranges::find_if(set.probes, [](const auto& one) { return one.collector != nullptr; });
  if (probe == set.probes.end()) return;
  watchpoints_ =
      capture::Watchpoints::open(probe->collector->watch_program(), process::list_threads(target.pid), range);
  if (*watchpoints_ && has_retired_probes_) {
    add_note(*target.image, "Its first small blocks came before the watchpoints that sample them.");
  } else if (!*watchpoints_) {
    const std::string why =
        fmt::format("there are no watchpoints to sample with ({})", watchpoints_->error().message);
    if (has_retired_probes_) {
      add_gap(*target.image, fmt::format("Its small blocks are not counted, since {}.", why));
    } else {
      add_note(*target.image, fmt::format("Each of its allocations costs a trap, since {}.", why));
    }
  }
}

void Watcher::obey(const runtimes::ProcessView& request, Target& target, uint32_t module, Catalog& catalog) {
  const bool wants_watch = request.watch.start < request.watch.end;
  if (!wants_watch && request.retired_roles == 0) return;
  for (const process::Mapping& mapping : target.space->mappings()) {
    const auto set = mapping.module->id == module
                         ? catalog.look_up(mapping.module).set_for(!target.policy->interval)
                         : nullptr;
    if (!set) continue;
    if (wants_watch) return watch(request.watch, target, *set);

    std::vector<capture::BreakpointSite> sites;
    for (const capture::Probe& probe : set->probes) {
      const uint64_t into = probe.file_offset - mapping.file_offset, role = probe.for_collector.role;
      if (probe.collector && role < 64 && (request.retired_roles >> role & 1) != 0 &&
          into < mapping.end - mapping.start)
        sites.push_back({set.get(), probe.file_offset, mapping.start + into});
    }
    // If this fails they only cost time, which the budget sees.
    (void)capture::Breakpoints().disarm(process::live_thread(target.pid), sites);
    has_retired_probes_ = true;
  }
}

}  // namespace allocprof
