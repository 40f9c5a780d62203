#include "daemon/ingest/page_recorder.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/clock.h"
#include "daemon/process/page_map.h"
#include "profile/model/page_profiles.h"

namespace allocprof {
namespace {

using process::kPageSize;

struct AbsentPage {
  uint64_t address = 0;
  uint64_t serial = 0;
};

// None if the process has ended.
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

// Leaves a page that has been touched anew, or moved, since it was found absent.
void drop_pages(heap::RangeLedger& ledger, heap::ImageId image, const std::vector<AbsentPage>& absent) {
  for (const auto [address, serial] : absent) {
    const heap::Extent* extent = ledger.find(image, address);
    if (extent != nullptr && extent->serial == serial) ledger.release(image, address, address + kPageSize);
  }
}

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
    // Room for a placed gate is mapped before it can be known as the gate's.
    const bool has_placed_gate = std::ranges::any_of(
        image.notes(), [](const std::string& note) { return note.starts_with("Placing the gate"); });
    image.clear_allocators();
    image.add_allocators(is_resident ? "faults" : "mmap");
    image.set_mode(is_resident ? "perf" : "tracepoints");
    image.set_sample_bytes(profile.sample_bytes);
    image.set_was_sampled(is_resident);
    image.set_coverage(1);
    image.clear_gaps();
    image.clear_notes();
    if (has_placed_gate && !is_resident)
      image.add_notes("The gate's tables are among its mappings; --no-fast has none.");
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
      profile.samples.push_back(
          {.stack = site.stack,
           .image = row.holders != 0 && !is_listed ? profile.holder_sets[row.holders][0] : row.origin,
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

// Its code is its first segment, and its tables are the last.
bool is_in_gate(const process::AddressSpace& space, uint64_t address) {
  return std::ranges::any_of(space.mappings(), [&](const process::Mapping& code) {
    if (!code.module->is_profiler_code) return false;
    return std::ranges::any_of(code.module->file->segments(), [&](const binary::Segment& segment) {
      return address - code.start - segment.address < segment.memory_size;
    });
  });
}

void record_pages(heap::PageLedger& ledger, heap::ImageId image, const ap_allocation& event, uint32_t stack) {
  const uint64_t start = event.block.address;
  heap::Extent extent{.end = start + event.block.size, .stack = stack, .source = event.header.allocator};
  if (extent.source != AP_FROM_FAULT) {
    if (extent.source == AP_FROM_MREMAP) {
      extent.source = AP_FROM_MMAP;
    } else {
      ledger.resident.release(image, start, extent.end);
    }
    return ledger.mapped.add(image, start, extent);
  }
  if (event.block.size == kPageSize) {
    // A huge page that has been split goes on counting for its unsampled pages, and so for this one.
    const heap::Extent* old = ledger.resident.find(image, start);
    if (old != nullptr && old->weight == 1) return;
    extent.weight = AP_PAGE_SAMPLING;
  }
  ledger.resident.add(image, start, extent);
}

void record_release(heap::PageLedger& ledger, heap::ImageId image, const ap_release& event) {
  const uint64_t end = event.address + event.length;
  if (event.stays_mapped == 0) ledger.mapped.release(image, event.address, end);
  ledger.resident.release(image, event.address + event.moved_length, end);
  ledger.resident.move(image, event.address, event.address + event.moved_length, event.moved_to);
}

PageRecorder::PageRecorder(capture::Kernel& kernel, Targets& targets, Tracker& tracker,
                           const std::vector<std::string>& profiles)
    : targets_(targets), tracker_(tracker) {
  const auto why_not = [&](const char* name) {
    return profiles.empty() || std::ranges::count(profiles, name) > 0 ? "" : "--record leaves it out";
  };
  why_not_mapped_ = why_not("mapped");
  why_not_resident_ = why_not("resident");
  if (profiles.empty() && !capture::faults_bypass_mapping_lock()) {
    why_not_mapped_ =
        "before Linux 6.4 it slows every process's page faults; to accept that, give the daemon or 'run' "
        "--record mapped,resident";
  }
  if (!why_not_mapped_.empty() && !why_not_resident_.empty()) return;
  auto programs =
      capture::PagePrograms::load(kernel.programs(), why_not_mapped_.empty(), why_not_resident_.empty());
  if (!programs) {
    why_not_mapped_ = why_not_resident_ = programs.error().message;
    return;
  }
  programs_ = std::move(*programs);
  if (why_not_resident_.empty()) kernel.sideband().run_at_faults(programs_->fault_program());
}

void PageRecorder::tick(uint64_t now) {
  // The ring waits meanwhile, so a large process is swept only when it is asked about.
  constexpr size_t kMaxExtents = 8192;
  constexpr uint64_t kRestFactor = 500;
  constexpr uint64_t kLongestSweep = 10 * kMillisecond;
  if (now < next_sweep_) return;
  heap::RangeLedger& ledger = targets_.pages().resident;
  std::vector<std::tuple<Pid, heap::ImageId, std::vector<AbsentPage>>> found;
  for (const auto& [pid, target] : targets_.all()) {
    const heap::Extents& extents = ledger.extents(target.heap);
    if (extents.size() > kMaxExtents || monotonic_nanos() - now > kLongestSweep) continue;
    if (auto absent = absent_pages(pid, extents); !absent.empty())
      found.emplace_back(pid, target.heap, std::move(absent));
  }
  next_sweep_ = now + (monotonic_nanos() - now) * kRestFactor;
  if (found.empty()) return;
  // An exec or an mremap that is still in the ring would explain an absence.
  tracker_.catch_up();
  for (const auto& [pid, image, absent] : found) {
    const Target* target = targets_.find(pid);
    if (target != nullptr && target->heap == image) drop_pages(ledger, image, absent);
  }
}

std::shared_ptr<const profile::PageProfiles> PageRecorder::snapshot() const {
  return std::make_shared<RecordedPages>(targets_.pages(), why_not_mapped_, why_not_resident_);
}

}  // namespace allocprof
