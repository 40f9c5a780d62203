#include "daemon/snapshot/profile_builder.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "daemon/heap/totals.h"
#include "daemon/runtimes/runtime.h"
#include "profile/model/doubted_lines.h"

namespace allocprof {
namespace {

// Each module gets a range of its own, so an address means the same in every process and every profile.
constexpr unsigned kModuleAddressBits = 36;

// Says at what intervals the calls of each image, and of each of its samples, may have been passed over.
void add_intervals(const heap::Snapshot& ledger, profile::Profile& profile) {
  absl::flat_hash_map<uint32_t, heap::Intervals::ByStack> of_images;
  for (const auto& [id, account] : ledger.accounts) {
    const auto image = std::ranges::lower_bound(profile.images, id, {}, &wire::Image::id);
    if (image == profile.images.end() || image->id() != id) continue;
    constexpr double kLargest = 0x1p60;  // A program that samples itself can claim any interval.
    const auto overall = static_cast<uint64_t>(std::round(std::min(account.overall_interval(), kLargest)));
    image->set_effective_sample_bytes(std::max(image->effective_sample_bytes(), overall));
    if (image->effective_sample_bytes() != 0 && account.tallies)
      of_images.try_emplace(id, account.tallies->intervals);
  }
  for (profile::Sample& sample : profile.samples) {
    const auto found = of_images.find(sample.image);
    if (found == of_images.end()) continue;
    sample.allocated.interval = sample.live.interval =
        static_cast<float>(found->second.find(sample.stack, static_cast<uint8_t>(sample.allocator)));
  }
}

}  // namespace

profile::Amount RecorderSnapshot::exported(heap::SiteId site, const heap::Amount& amount) const {
  profile::Amount result{amount.objects, amount.bytes, amount.variance, amount.waste};
  const uint32_t type = ledger.sites[site].type;
  // Enough that no sum of them passes for exact. Tables by site add the doubt about the line itself.
  if (type != 0 && amount.objects > 0 && types[type].is_approximate)
    result.variance += amount.bytes * amount.bytes / amount.objects;
  return result;
}

profile::Location ProfileBuilder::locate(const stacks::NamedFrame& frame, size_t number,
                                         profile::Symbols& symbols) {
  profile::Location location{.address = number + 1};
  if (const auto& module = frame.module) {
    const auto [mapping, is_new] = mapping_of_module_.try_emplace(module->id, symbols.mappings.size());
    const uint64_t start = uint64_t{module->id} << kModuleAddressBits,
                   size = uint64_t{1} << kModuleAddressBits;
    if (is_new)
      symbols.mappings.push_back(
          {printable(module->path), module->build_id, start, start + size, module->is_program, module->code});
    location.mapping = mapping->second;
    location.address = start + frame.offset % size;
  }
  for (const stacks::SourceLine& line : frame.lines) {
    const auto [function, is_new] = function_of_key_.try_emplace(
        line.function + '\0' + line.system_name + '\0' + line.file, symbols.functions.size());
    if (is_new)
      symbols.functions.push_back({printable(line.function), printable(line.system_name),
                                   printable(line.file), line.has_allocator_type});
    location.lines.push_back({function->second, line.line});
    location.flow = line.flow;
  }
  return location;
}

std::shared_ptr<const profile::Symbols> ProfileBuilder::symbols_for(const stacks::Names& names) {
  const std::lock_guard lock(mutex_);
  if (!symbols_->traits) symbols_->traits = runtimes::all_traits();
  for (size_t number = 0; number < names.frames.size(); number++) {
    if (number < frames_.size() && frames_[number] == names.frames[number]) continue;
    if (symbols_.use_count() > 1) symbols_ = std::make_shared<profile::Symbols>(*symbols_);
    frames_.resize(std::max(frames_.size(), names.frames.size()));
    symbols_->locations.resize(frames_.size());
    frames_[number] = names.frames[number];
    symbols_->locations[number] = locate(*frames_[number], number, *symbols_);
  }
  return symbols_;
}

profile::Profile ProfileBuilder::build(RecorderSnapshot snapshot, const stacks::Names& names) {
  profile::Profile profile;
  profile.symbols = symbols_for(names);
  profile.stacks = std::move(snapshot.stacks);
  profile.is_partial = snapshot.is_partial;
  profile.labels = std::move(snapshot.allocators);
  const auto first_type = static_cast<uint32_t>(profile.labels.size());
  for (const runtimes::BlockType& type : snapshot.types)
    profile.labels.push_back(profile::type_label(type.name, type.is_approximate));
  profile.images = std::move(snapshot.images);
  profile.health = std::move(snapshot.health);
  profile.pages = std::move(snapshot.pages);
  profile.start_unix_nanos = snapshot.start_unix_nanos;
  profile.time_unix_nanos = snapshot.time_unix_nanos;
  for (const std::string& warning : names.warnings) profile.health.add_warnings(printable(warning));
  for (const wire::Image& image : profile.images)
    profile.sample_bytes = std::max(profile.sample_bytes, image.sample_bytes());

  heap::Totals totals = heap::add_up(snapshot.ledger);
  profile.holder_sets = std::move(totals.holder_sets);
  profile.samples.reserve(totals.rows.size());
  const auto is_listed = [&](uint32_t id) {
    return std::ranges::binary_search(profile.images, id, {}, &wire::Image::id);
  };
  for (const heap::Row& row : totals.rows) {
    // A block can outlive the record of the image that allocated it.
    const uint32_t image = row.holders != 0 && !is_listed(row.origin) ? 0 : row.origin;
    const heap::Site& site = snapshot.ledger.sites[row.site];
    profile.samples.push_back(
        {.stack = site.stack,
         .image = image,
         .holders = row.holders,
         .allocator = site.allocator,
         .type = site.type == 0 ? 0 : first_type + site.type,
         .ended = row.folded,
         .allocated = snapshot.exported(row.site, row.allocated),
         .live = snapshot.exported(row.site, row.live),
         .unknown = snapshot.exported(row.site, row.unknown),
         .is_size_estimated = site.type != 0 && snapshot.types[site.type].is_size_estimated});
  }
  add_intervals(snapshot.ledger, profile);
  return profile;
}

}  // namespace allocprof
