// Finds processes that grow outside their heap, where a heap profile alone would look healthy.
#include <fmt/core.h>

#include "base/units.h"
#include "daemon/inspect/explain.h"
#include "daemon/process/procfs.h"

namespace allocprof::inspect {

void note_other_growth(profile::Profile& profile) {
  // Stacks and allocator caches commonly add a few megabytes, and fragmentation up to as much as is live.
  // Neither deserves a note.
  constexpr uint64_t kLeastGrowthBytes = uint64_t{16} << 20;
  constexpr double kLeastExplainedShare = 0.5;
  absl::flat_hash_map<uint32_t, double> held;
  for (const wire::Image& image : profile.images) {
    const bool is_watched =
        image.end() == wire::Image::RUNNING && image.coverage() == 1 && !image.has_unseen_growth();
    if (is_watched && image.rss_bytes() >= image.before_attach_bytes() + kLeastGrowthBytes)
      held[image.id()] = 0;
  }
  if (held.empty()) return;

  std::vector<double> by_set(profile.holder_sets.size());
  const auto add = [&](uint32_t image, double bytes) {
    if (const auto found = held.find(image); found != held.end()) found->second += bytes;
  };
  for (const profile::Sample& sample : profile.samples) {
    const double bytes = sample.ended ? 0 : sample.live.bytes + sample.unknown.bytes;
    if (sample.holders == 0) add(sample.image, bytes);
    by_set[sample.holders] += bytes;
  }
  for (size_t set = 1; set < by_set.size(); set++) {
    for (const uint32_t image : profile.holder_sets[set]) add(image, by_set[set]);
  }

  for (wire::Image& image : profile.images) {
    const auto status = held.contains(image.id()) ? process::read_status(image.pid()) : std::nullopt;
    if (!status || status->anonymous_bytes < image.before_attach_bytes() + kLeastGrowthBytes) continue;
    const auto growth = static_cast<double>(status->anonymous_bytes - image.before_attach_bytes());
    if (held[image.id()] >= growth * kLeastExplainedShare) continue;
    image.add_notes(fmt::format("The heap explains {} of its {} of growth; see 'allocprof explain --pid {}'.",
                                format_size(held[image.id()]), format_size(growth), image.pid()));
  }
}

}  // namespace allocprof::inspect
