#include "daemon/ingest/unseen_growth.h"

#include <elf.h>
#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <utility>

#include "base/clock.h"
#include "base/units.h"
#include "bpf/pages/page_events.h"
#include "daemon/heap/peaks.h"
#include "daemon/ingest/claims.h"
#include "daemon/runtimes/collector.h"

namespace allocprof::ingest {
namespace {

using Place = process::UnseenGrowth::Place;

constexpr double kMebibyte = 1 << 20;
// The dynamic linker, thread-local storage and allocators' own tables stay well below this.
constexpr double kLeastUnseen = 16 * kMebibyte;
// The share of an allocator's memory that its tables may take besides. jemalloc's, the largest, take 2 to 5%.
constexpr double kTablesShare = 0.1;
// So many sampling intervals pass without a sample once in 3,000 times, and kLeastUnseen comes on top.
constexpr double kUnluckyIntervals = 8;

struct Finding {
  double bytes = 0;
  Place place = Place::kMappings;
};

// The pages that an image has touched, in bytes, by what accounts for them.
struct Touched {
  double claimed = 0;
  double stacks = 0;
  double static_data = 0;
  double in_break = 0;
  double in_own_mappings = 0;
  double in_foreign = 0;  // The part of those that was mapped by a file with no covered allocator.
  // In memory that it had before the attach or the fork, where a fault may only have copied a page.
  double in_older = 0;
};

// Sorted by their starts.
std::vector<binary::AddressRange> static_data_of(const process::AddressSpace& space) {
  std::vector<binary::AddressRange> ranges;
  for (const process::Mapping& mapping : space.mappings()) {
    const auto bias = runtimes::bias_of(mapping);
    if (!bias) continue;
    for (const binary::Segment& segment : mapping.module->file->segments()) {
      if (segment.type == PT_LOAD && (segment.flags & PF_W) != 0)
        ranges.push_back({*bias + segment.address, *bias + segment.address + segment.memory_size});
    }
  }
  std::ranges::sort(ranges, {}, &binary::AddressRange::start);
  return ranges;
}

const heap::Extent* overlapping(const heap::Extents& extents, uint64_t start, uint64_t end) {
  const auto next = extents.lower_bound(end);
  return next != extents.begin() && std::prev(next)->second.end > start ? &std::prev(next)->second : nullptr;
}

class Judge {
 public:
  Judge(const process::Image& image, const heap::PageLedger& pages)
      : image_(image), pages_(pages), static_data_(static_data_of(*image.space)) {
    for (const auto& [start, claim] : pages.claimed.extents(image.id)) {
      const auto bytes = static_cast<double>(claim.end - start);
      const bool is_one_page = static_cast<Claim>(claim.source) != Claim::kBlocks && bytes < 2 * kMebibyte;
      claimed_ += bytes * (is_one_page ? double{AP_PAGE_SAMPLING} : claim.weight);
      spare_ += bytes * (claim.weight - 1);
    }
    for (const auto& [start, page] : pages.resident.extents(image.id)) {
      if (page.origin == image.id) add(start, page);
    }
  }

  Finding by_page() const {
    double older = touched_.in_older;
    const double own = touched_.in_break + touched_.in_own_mappings;
    const bool began_empty =
        image_.origin == process::Image::Origin::kExec && image_.before_attach_bytes == 0;
    if (!began_empty)
      older =
          std::clamp(growth() - touched_.claimed - touched_.stacks - touched_.static_data - own, 0.0, older);
    const double bytes = own + older - spare_;
    // What no covered allocator has mapped holds neither its tables nor its unsampled blocks.
    if (bytes < std::max(touched_.in_foreign, kLeastUnseen + kTablesShare * touched_.claimed + uncertainty()))
      return touched_.in_foreign < kLeastUnseen ? Finding{} : Finding{touched_.in_foreign, Place::kMappings};
    if (touched_.in_break < bytes / 2) return {bytes, Place::kMappings};
    return {bytes, has_gate() ? Place::kMallocHeap : Place::kBreak};
  }

  Finding by_weight(const heap::Ledger& ledger) const {
    // Each thread's arena can keep as much as the whole heap's peak, and a few huge pages besides. The peak
    // itself is allowed three times more, for fragmentation and for pages that wait to be given back.
    const double threads = image_.growth.reading ? image_.growth.reading->threads : kUnknownThreads;
    const double besides = 2 * kLeastUnseen + threads * 4 * kMebibyte + uncertainty();
    if (!has_gate() || !image_.collections.empty() || touched_.claimed < besides) return {};
    const std::vector<heap::Peak> peaks = ledger.peaks().snapshot(std::span(&image_.id, 1));
    if (peaks.empty()) return {};
    double peak = peaks.front().bytes;
    for (const heap::Peak::Share& share : peaks.front().shares)
      peak += std::max(share.amount.waste + kHeaderBytes * share.amount.objects, 0.0);
    const double held = image_.growth.reading ? std::min(touched_.claimed, growth()) : touched_.claimed;
    return held < besides + (3 + threads) * peak ? Finding{} : Finding{held - peak, Place::kMallocHeap};
  }

  // The part of the last reading that nothing could account for, for by_total() to judge the next time.
  double beyond_claims() const {
    double bytes = growth() - claimed_;
    for (const binary::AddressRange& range : static_data_)
      bytes -= static_cast<double>(range.end - range.start);
    return by_total(bytes).bytes;
  }

  Finding by_total(double beyond_claims) const {
    if (!image_.growth.reading) return {};
    // The gate's tables, and a huge page of each thread's stack, may have come in without a recorded fault.
    const double besides = 2 * kLeastUnseen + image_.growth.reading->threads * 2 * kMebibyte;
    if (beyond_claims < besides + kTablesShare * claimed_ + uncertainty()) return {};
    return {beyond_claims, Place::kMappings};
  }

  Finding outside_heaps() const {
    const Finding larger = touched_.stacks > touched_.static_data
                               ? Finding{touched_.stacks, Place::kStacks}
                               : Finding{touched_.static_data, Place::kStaticData};
    const bool may_be_copies =
        image_.before_attach_bytes != 0 || image_.origin == process::Image::Origin::kFork;
    const double bytes = may_be_copies ? std::min(larger.bytes, growth()) : larger.bytes;
    return bytes < kLeastUnseen ? Finding{} : Finding{bytes, larger.place};
  }

 private:
  static constexpr double kHeaderBytes = 16;
  static constexpr double kUnknownThreads = 8;  // For a process that ended before /proc was read.

  void add(uint64_t start, const heap::Extent& page) {
    const double bytes = static_cast<double>(page.end - start) * page.weight;
    if (const heap::Extent* claim = overlapping(pages_.claimed.extents(image_.id), start, page.end)) {
      if (static_cast<Claim>(claim->source) == Claim::kBlocks) touched_.claimed += bytes;
      if (static_cast<Claim>(claim->source) == Claim::kStack) touched_.stacks += bytes;
      return;
    }
    const auto next = std::ranges::upper_bound(static_data_, start, {}, &binary::AddressRange::start);
    const heap::Extent* mapping = pages_.mapped.find(image_.id, start);
    if (next != static_data_.begin() && std::prev(next)->contains(start)) {
      touched_.static_data += bytes;
    } else if (mapping == nullptr || mapping->origin != image_.id) {
      touched_.in_older += bytes;
    } else if (mapping->source == AP_FROM_BRK) {
      touched_.in_break += bytes;
    } else {
      touched_.in_own_mappings += bytes;
      if (mapping->mapped_by != 0 && !image_.growth.allocator_modules.contains(mapping->mapped_by))
        touched_.in_foreign += bytes;
    }
  }

  double growth() const {
    const auto& reading = image_.growth.reading;
    return reading ? static_cast<double>(reading->bytes) - static_cast<double>(reading->first_bytes) : 0;
  }

  // How much of a sampled heap may have had no sample.
  double uncertainty() const {
    return kUnluckyIntervals *
           static_cast<double>(std::max(image_.growth.widest_interval, image_.sample_bytes));
  }

  bool has_gate() const { return image_.hand_over->gate_allocator != 0; }

  const process::Image& image_;
  const heap::PageLedger& pages_;
  std::vector<binary::AddressRange> static_data_;
  Touched touched_;
  double claimed_ = 0;  // The size of all claims, with what they stand for.
  double spare_ = 0;    // The part of that which lies at no known address.
};

std::string describe_place(Place place, const process::Image& image) {
  switch (place) {
    case Place::kMappings:
      return "anonymous mappings";
    case Place::kRuntimeHeap:
      return fmt::format("anonymous mappings, most likely the {} heap", image.uncovered_runtime);
    case Place::kMallocHeap:
      return "malloc's own heap, most likely through calls that go around the gate";
    case Place::kBreak:
      return "the heap that brk extends";
    case Place::kStacks:
      return "thread stacks";
    case Place::kStaticData:
      break;
  }
  return "static data";
}

bool is_in_a_heap(Place place) { return place < Place::kStacks; }

void keep(process::Image& image, Finding finding, bool is_certain, uint64_t now) {
  process::Growth& growth = image.growth;
  if (!growth.is_certain) growth.unseen.reset();
  image.remarks.remove(process::Remark::kUnseenGrowth);
  image.remarks.remove(process::Remark::kGrowthOutsideHeaps);
  if (finding.bytes == 0 && !growth.unseen) return;

  process::UnseenGrowth& unseen = growth.unseen ? *growth.unseen : growth.unseen.emplace();
  const int64_t since = std::max(image.start_unix_nanos, to_unix_nanos(std::min(growth.seen_from, now)));
  unseen.nanos = static_cast<uint64_t>(std::max<int64_t>(to_unix_nanos(now) - since, 0));
  unseen.bytes = static_cast<uint64_t>(finding.bytes);
  if (unseen.bytes > unseen.most_bytes) {
    unseen.most_bytes = unseen.bytes;
    const bool is_runtimes = finding.place == Place::kMappings && !image.uncovered_runtime.empty();
    unseen.place = is_runtimes ? Place::kRuntimeHeap : finding.place;
    unseen.where = describe_place(unseen.place, image);
  }
  growth.is_certain |= is_certain;
  const bool has_shrunk = unseen.bytes < unseen.most_bytes / 10 * 9;
  image.remarks.add(
      is_in_a_heap(unseen.place) ? process::Remark::kUnseenGrowth : process::Remark::kGrowthOutsideHeaps,
      (has_shrunk ? "up to " : "") +
          format_size(static_cast<double>(has_shrunk ? unseen.most_bytes : unseen.bytes)),
      unseen.where);
}

bool is_being_seen(const process::Image& image) {
  return image.growth.seen_from != process::Growth::kNotYet && !is_in_windows(image);
}

uint64_t memory_at_start(const process::Image& image, const process::ProcessStatus& status) {
  // What a child had at its fork is not known, so its growth counts from the first look.
  if (image.origin == process::Image::Origin::kFork) return status.anonymous_bytes + status.swapped_bytes;
  return image.before_attach_bytes == 0 ? 0 : image.before_attach_bytes + status.swapped_bytes;
}

// Most processes are too small to be worth a Judge.
bool may_have_grown(const process::Image& image, const heap::PageLedger& pages) {
  const auto& reading = image.growth.reading;
  if (image.growth.unseen || (reading && static_cast<double>(reading->bytes) >
                                             static_cast<double>(reading->first_bytes) + kLeastUnseen))
    return true;
  double touched = 0;
  return std::ranges::any_of(pages.resident.extents(image.id), [&](const auto& page) {
    touched += static_cast<double>(page.second.end - page.first) * page.second.weight;
    return touched >= kLeastUnseen;
  });
}

}  // namespace

bool note_memory(process::Image& image, const process::ProcessStatus& status, uint64_t now) {
  constexpr uint64_t kSmallChange = uint64_t{1} << 20;
  process::Growth& growth = image.growth;
  auto& reading = growth.reading;
  if (growth.seen_until != process::Growth::kNotYet) return false;
  if (!is_being_seen(image)) {
    reading.reset();
    growth.beyond_claims = 0;
    return false;
  }
  const uint64_t bytes = status.anonymous_bytes + status.swapped_bytes;
  if (!reading || reading->before_attach_bytes != image.before_attach_bytes) {
    reading = {.first_bytes = memory_at_start(image, status),
               .before_attach_bytes = image.before_attach_bytes};
    growth.beyond_claims = 0;
  }
  reading->threads = std::max(reading->threads, status.threads);
  const uint64_t change = std::max(bytes, reading->bytes) - std::min(bytes, reading->bytes);
  if (change < kSmallChange && !growth.unseen && growth.beyond_claims <= 0) return false;
  reading->bytes = bytes;
  reading->time = now;
  return true;
}

void judge_growth(process::Image& image, const heap::PageLedger& pages, const heap::Ledger& ledger,
                  uint64_t now) {
  const double beyond_claims = std::exchange(image.growth.beyond_claims, 0);
  if (image.shares_heap() || !image.space || image.awaits_launch || !is_being_seen(image) ||
      !may_have_grown(image, pages)) {
    return;
  }
  const Judge judge(image, pages);
  image.growth.beyond_claims = judge.beyond_claims();
  const Finding by_page = judge.by_page();
  Finding finding = std::ranges::max({by_page, judge.by_weight(ledger), judge.by_total(beyond_claims)}, {},
                                     &Finding::bytes);
  // The total cannot tell where; the pages can.
  if (by_page.bytes > finding.bytes / 2) finding = by_page;
  if (finding.bytes == 0 && !image.growth.is_certain) finding = judge.outside_heaps();
  keep(image, finding, by_page.bytes > 0, now);
}

}  // namespace allocprof::ingest
