#include "daemon/snapshot/recorded_pages.h"

#include <fmt/core.h>

#include <algorithm>

#include "bpf/pages/page_events.h"
#include "daemon/process/page_map.h"
#include "profile/model/page_profiles.h"

namespace allocprof {
namespace {

using process::kPageSize;

class RecordedPages final : public profile::PageProfiles {
 public:
  RecordedPages(heap::PageLedger ledger, std::string why_not_mapped, std::string why_not_resident)
      : ledger_(std::move(ledger)),
        why_not_mapped_(std::move(why_not_mapped)),
        why_not_resident_(std::move(why_not_resident)) {}

  Result<profile::Profile> get(const profile::Profile& heap, profile::Kind kind) const override {
    const bool is_resident = kind == profile::Kind::kResident;
    if (const std::string& why_not = is_resident ? why_not_resident_ : why_not_mapped_; !why_not.empty())
      return fail(fmt::format("the {} profile is not recorded: {}", name_of(kind), why_not));
    profile::Profile profile{.symbols = heap.symbols, .stacks = heap.stacks, .images = heap.images};
    profile.kind = kind;
    profile.is_partial = heap.is_partial;
    profile.labels = {"", "fault", "brk", "mmap"};
    profile.health = heap.health;
    profile.health.clear_live_table_threshold_bytes();
    profile.time_unix_nanos = heap.time_unix_nanos;
    profile.start_unix_nanos = heap.start_unix_nanos;
    profile.sample_bytes = is_resident ? AP_PAGE_SAMPLING * kPageSize : 0;

    heap::RangeLedger ledger = is_resident ? ledger_.resident : ledger_.mapped;
    for (wire::Image& image : profile.images) {
      describe(image, profile);
      if (is_resident && image.end() == wire::Image::RUNNING)
        drop_pages(ledger, image.id(), absent_pages(image.pid(), ledger.extents(image.id())));
    }
    add_samples(ledger.add_up(), profile);
    return profile;
  }

 private:
  // What an image says of its allocators and their probes is not true of this profile.
  static void describe(wire::Image& image, const profile::Profile& profile) {
    const bool is_resident = profile.kind == profile::Kind::kResident;
    image.clear_allocators();
    image.add_allocators(is_resident ? "faults" : "mmap");
    image.set_mode(is_resident ? "perf" : "tracepoints");
    image.set_sample_bytes(profile.sample_bytes);
    image.set_was_sampled(is_resident);
    image.set_coverage(1);
    image.clear_observation();
    image.clear_totals_are_lower_bounds();
    image.clear_unknown_live_allocators();
    image.clear_why_windows();
    image.clear_gaps();
    image.clear_unseen_growth();
    image.clear_notes();
    if (is_resident || image.before_attach_bytes() == 0) return;
    image.clear_before_attach_bytes();
    image.add_notes("What it mapped before the attach is not shown.");
  }

  static void add_samples(heap::RangeLedger::Sums sums, profile::Profile& profile) {
    profile.holder_sets = std::move(sums.totals.holder_sets);
    const auto exported = [&](const heap::Amount& amount) {
      const bool counts_pages = profile.kind == profile::Kind::kResident;
      return profile::Amount{counts_pages ? amount.bytes / kPageSize : amount.objects, amount.bytes,
                             amount.variance};
    };
    for (const heap::Row& row : sums.totals.rows) {
      const bool is_listed = std::ranges::binary_search(profile.images, row.origin, {}, &wire::Image::id);
      const heap::Site& site = sums.sites[row.site];
      profile.samples.push_back({.stack = site.stack,
                                 .image = row.holders != 0 && !is_listed ? 0 : row.origin,
                                 .holders = row.holders,
                                 .allocator = site.allocator - AP_FROM_FAULT + 1U,
                                 .ended = row.folded,
                                 .allocated = exported(row.allocated),
                                 .live = exported(row.live)});
    }
  }

  heap::PageLedger ledger_;
  std::string why_not_mapped_;
  std::string why_not_resident_;
};

}  // namespace

std::vector<AbsentPage> absent_pages(Pid pid, const heap::Extents& extents) {
  std::vector<AbsentPage> absent;
  if (extents.empty()) return absent;
  const auto map = process::PageMap::open(pid);
  if (!map) return absent;
  for (const auto& [start, extent] : extents) {
    const auto pages = map->resident(start, extent.end);
    if (!pages) return {};
    for (size_t page = 0; page < pages->size(); page++) {
      if (!(*pages)[page]) absent.push_back({start + page * kPageSize, extent.serial});
    }
  }
  return absent;
}

void drop_pages(heap::RangeLedger& ledger, heap::ImageId image, const std::vector<AbsentPage>& absent) {
  for (const auto [address, serial] : absent) {
    const heap::Extent* extent = ledger.find(image, address);
    if (extent != nullptr && extent->serial == serial) ledger.release(image, address, address + kPageSize);
  }
}

std::shared_ptr<const profile::PageProfiles> recorded_pages(heap::PageLedger ledger,
                                                            std::string why_not_mapped,
                                                            std::string why_not_resident) {
  return std::make_shared<RecordedPages>(std::move(ledger), std::move(why_not_mapped),
                                         std::move(why_not_resident));
}

}  // namespace allocprof
