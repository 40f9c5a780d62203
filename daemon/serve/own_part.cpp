#include "daemon/serve/own_part.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "profile/model/page_profiles.h"
#include "proto/heap_stats.pb.h"

namespace allocprof::serve {
namespace {

// Losses are not always known by process, so their counts stay. A warning that names a file is for those
// whose own stacks pass through it.
wire::Health own_health(const wire::Health& whole, const std::vector<std::string_view>& own_files) {
  wire::Health health = whole;
  health.clear_warnings();
  for (const std::string& warning : whole.warnings()) {
    const size_t path = warning.find('/');
    const auto is_named = [&](std::string_view file) {
      return std::string_view(warning).substr(path).starts_with(std::string(file) + ": ");
    };
    if (path == std::string::npos || std::ranges::any_of(own_files, is_named)) health.add_warnings(warning);
  }
  return health;
}

std::vector<std::string_view> files_in_stacks(const profile::Profile& profile) {
  std::vector<bool> seen_nodes(profile.stacks.size()), seen_mappings(profile.symbols->mappings.size());
  std::vector<std::string_view> files;
  for (const profile::Sample& sample : profile.samples) {
    for (uint32_t node = sample.stack; node != 0 && !seen_nodes[node]; node = profile.stacks[node].caller) {
      seen_nodes[node] = true;
      const uint32_t mapping = profile.symbols->locations[profile.stacks[node].location].mapping;
      if (mapping == profile::Location::kNoMapping || seen_mappings[mapping]) continue;
      seen_mappings[mapping] = true;
      files.emplace_back(profile.symbols->mappings[mapping].path);
    }
  }
  return files;
}

class OwnerFilter {
 public:
  OwnerFilter(const profile::Profile& whole, uid_t uid) : whole_(whole) {
    for (const wire::Image& image : whole.images) {
      parents_[image.id()] = image.parent();
      if (image.owner() == uid) own_.insert(image.id());
    }
  }

  // Stacks and symbols stay whole: views and files name only those that a sample uses.
  profile::Profile own_profile() const {
    profile::Profile part{.symbols = whole_.symbols, .stacks = whole_.stacks, .labels = whole_.labels};
    part.time_unix_nanos = whole_.time_unix_nanos;
    part.start_unix_nanos = whole_.start_unix_nanos;
    part.kind = whole_.kind;
    part.is_partial = whole_.is_partial;
    for (const wire::Image& image : whole_.images) {
      if (!owns(image.id())) continue;
      part.images.emplace_back(image).set_parent(own_ancestor(image.id()));
      part.sample_bytes = std::max(part.sample_bytes, image.sample_bytes());
    }
    keep_own_samples(part);
    if (whole_.stats) part.stats = own_heap_stats(*whole_.stats);
    part.health =
        whole_.health.warnings().empty() ? whole_.health : own_health(whole_.health, files_in_stacks(part));
    return part;
  }

 private:
  bool owns(uint32_t image) const { return own_.contains(image); }

  uint32_t parent_of(uint32_t image) const {
    const auto found = parents_.find(image);
    return found == parents_.end() ? 0 : found->second;
  }

  uint32_t own_ancestor(uint32_t image) const {
    // A damaged file can hold a cycle.
    for (size_t steps = 0; steps < parents_.size() && image != 0; ++steps) {
      image = parent_of(image);
      if (owns(image)) return image;
    }
    return 0;
  }

  void keep_own_samples(profile::Profile& part) const {
    part.holder_sets = whole_.holder_sets;
    for (std::vector<uint32_t>& holders : part.holder_sets)
      std::erase_if(holders, [this](uint32_t image) { return !owns(image); });
    for (profile::Sample sample : whole_.samples) {
      const std::vector<uint32_t>& holders = part.holder_sets[sample.holders];
      if (!owns(sample.image)) {
        // What the user's process inherited is in its own memory, but who allocated it is not told.
        if (holders.empty()) continue;
        sample.image = 0;
        sample.allocated = {};
      } else if (sample.holders != 0 && holders.empty()) {
        if (sample.allocated.empty()) continue;
        sample.holders = 0;
        sample.live = sample.unknown = {};
      }
      part.samples.push_back(sample);
    }
  }

  // Returns the images with a descendant that is not the user's.
  absl::flat_hash_set<uint32_t> mixed_trees() const {
    absl::flat_hash_set<uint32_t> mixed;
    for (const auto& [image, parent] : parents_) {
      uint32_t above = owns(image) ? 0 : parent;
      while (above != 0 && mixed.insert(above).second) above = parent_of(above);
    }
    return mixed;
  }

  std::shared_ptr<const wire::HeapStats> own_heap_stats(const wire::HeapStats& whole) const {
    using Peak = wire::HeapStats::Peak;
    auto part = std::make_shared<wire::HeapStats>();
    for (const auto& watch : whole.image_stats()) {
      if (owns(watch.image())) *part->add_image_stats() = watch;
    }
    for (const auto& record : whole.stack_stats()) {
      if (owns(record.image())) *part->add_stack_stats() = record;
    }
    const auto mixed = mixed_trees();
    for (const Peak& peak : whole.peaks()) {
      if (peak.of() == Peak::ALL || !owns(peak.image())) continue;
      const bool is_mixed = mixed.contains(peak.image()) || peak.has_unlisted_images() ||
                            !std::ranges::all_of(peak.images(), [this](uint32_t one) { return owns(one); });
      if (peak.of() == Peak::PROCESS || !is_mixed) *part->add_peaks() = peak;
    }
    return part;
  }

  const profile::Profile& whole_;
  absl::flat_hash_map<uint32_t, uint32_t> parents_;
  absl::flat_hash_set<uint32_t> own_;
};

// The page profile is built from the whole heap profile and filtered afterwards. Built from the user's part,
// it would count other users' pages under the user's images.
class OwnPages final : public profile::PageProfiles {
 public:
  OwnPages(std::shared_ptr<const profile::Profile> whole, uid_t uid) : whole_(std::move(whole)), uid_(uid) {}

  Result<profile::Profile> get(const profile::Profile&, profile::Kind kind) const override {
    return whole_->pages->get(*whole_, kind).map([this](const profile::Profile& pages) {
      return OwnerFilter(pages, uid_).own_profile();
    });
  }

 private:
  std::shared_ptr<const profile::Profile> whole_;
  uid_t uid_;
};

}  // namespace

profile::Profile own_part(const std::shared_ptr<const profile::Profile>& whole, uid_t uid) {
  profile::Profile part = OwnerFilter(*whole, uid).own_profile();
  if (whole->pages) part.pages = std::make_shared<OwnPages>(whole, uid);
  return part;
}

wire::Status own_part(const wire::Status& whole, uid_t uid) {
  wire::Status part;
  part.set_version(whole.version());
  part.set_daemon_pid(whole.daemon_pid());
  part.set_start_unix_nanos(whole.start_unix_nanos());
  part.set_mechanism(whole.mechanism());
  *part.mutable_health() = own_health(whole.health(), {});
  part.mutable_targets()->set_all(whole.targets().all());
  absl::flat_hash_set<uint32_t> own;
  for (const wire::Image& image : whole.processes()) {
    if (image.owner() != uid) continue;
    own.insert(image.id());
    *part.add_processes() = image;
    if (std::ranges::count(whole.targets().pids(), image.pid()) > 0)
      part.mutable_targets()->add_pids(image.pid());
  }
  for (wire::Image& image : *part.mutable_processes()) {
    if (!own.contains(image.parent())) image.clear_parent();
  }
  return part;
}

}  // namespace allocprof::serve
