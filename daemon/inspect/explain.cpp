#include "daemon/inspect/explain.h"

#include <fmt/core.h>

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cmath>
#include <set>
#include <sstream>

#include "base/files.h"
#include "base/text.h"
#include "base/units.h"
#include "daemon/inspect/advice.h"
#include "daemon/inspect/heap_use.h"
#include "daemon/inspect/memory/live_process.h"
#include "daemon/inspect/regions.h"
#include "daemon/inspect/walkers/other_heaps.h"

namespace allocprof::inspect {
namespace {

using Part = wire::Explanation::Part;
using SiteList = google::protobuf::RepeatedPtrField<wire::Explanation::Site>;

// Each tmpfs, and the kernel's own one, which backs shared anonymous, memfd and System V memory.
std::set<uint64_t> shared_memory_devices(Pid pid) {
  std::set<uint64_t> devices;
  struct stat status{};
  if (const Fd own(memfd_create("device", MFD_CLOEXEC)); own && fstat(own.get(), &status) == 0)
    devices.insert(status.st_dev);
  std::istringstream mounts(read_file(proc_path(process::live_thread(pid), "mountinfo")).value_or(""));
  for (std::string line; std::getline(mounts, line);) {
    unsigned id = 0, parent = 0, major_number = 0, minor_number = 0;
    char colon = 0;
    if (line.find(" - tmpfs ") != std::string::npos &&
        std::istringstream(line) >> id >> parent >> major_number >> colon >> minor_number) {
      devices.insert(makedev(major_number, minor_number));
    }
  }
  return devices;
}

class Explainer {
 public:
  Explainer(LiveProcess& process, const Layout& layout, const Listing& listing, const Records& records)
      : process_(process),
        layout_(layout),
        listing_(listing),
        records_(records),
        sites_(records.names),
        blocks_(live_blocks(records)),
        other_heaps_(find_other_heaps(process.files(), listing)) {
    const auto found = std::ranges::find(records.names.images, records.image, &wire::Image::id);
    if (found == records.names.images.end()) return;
    image_ = &*found;
    older_bytes_ = static_cast<double>(image_->before_attach_bytes());
    saw_every_call_ = image_->coverage() == 1 && image_->lost_events() == 0 && image_->sample_bytes() == 0 &&
                      !image_->was_sampled() && image_->gaps().empty() && !image_->allocators().empty();
    for (LiveBlock& block : blocks_)
      block.is_collected = block.is_collected && !is_listed(records.names.labels[block.allocator]);
  }

  wire::Explanation run() && {
    add_files();
    ListedHeapUse listed = measure_listed_heaps(listing_, blocks_, resident_);
    const RangeSet other_heaps = add_regions(listed);
    add_listed_heaps(listed);
    add_other_heaps(measure_other_heaps(other_heaps, blocks_, resident_));
    add_gate();
    add_unknown();
    add_parts();
    list_sites(pinning_, estimated_pinning_, *answer_.mutable_pinning());
    list_sites(mapping_, false, *answer_.mutable_mapping());
    for (const std::string& damage : describe_damage(listing_, true)) answer_.add_notes(damage);
    if (static_cast<double>(layout_.swapped_bytes) >= kLeastNotedBytes) {
      answer_.add_notes(
          fmt::format("Another {} is swapped out. It is not read, so free space may be misjudged.",
                      format_size(static_cast<double>(layout_.swapped_bytes))));
    }
    if (image_ == nullptr)
      answer_.add_notes("No site can be named, since the process is not being profiled.");
    answer_.set_pid(process_.pid());
    answer_.set_comm(printable(process::read_comm(process_.pid())));
    answer_.set_advice(advice_for(answer_, circumstances(listed)));
    return std::move(answer_);
  }

 private:
  void add(Part::Kind kind, double bytes, bool estimated = false) {
    bytes_[kind] += bytes;
    estimated_[kind] |= estimated && bytes >= 1;
  }

  bool is_listed(std::string_view allocator) const {
    const auto* name = std::ranges::find(kAllocatorNames, allocator);
    return name != kAllocatorNames.end() && listing_.totals[name - kAllocatorNames.begin()].is_present();
  }

  // Whether the daemon has found an allocator that no walker lists, and that is, or is not, a collector.
  bool records_unlisted(bool collected) const {
    return image_ != nullptr && std::ranges::any_of(image_->allocators(), [&](const std::string& name) {
             return name != "glibc" && !is_listed(name) &&
                    (std::ranges::count(sites_.traits().collected_heaps, name) != 0) == collected;
           });
  }
  bool has_unlisted(bool collected) const {
    return records_unlisted(collected) ||
           std::ranges::count(other_heaps_, collected, &OtherHeap::is_collected) != 0;
  }

  void add_files() {
    const std::set<uint64_t> shared_devices = shared_memory_devices(process_.pid());
    RangeSet anonymous;
    for (const process::Area& area : layout_.areas) {
      answer_.set_rss_bytes(answer_.rss_bytes() + area.resident_bytes);
      add(area.is_file && shared_devices.contains(area.device) ? Part::SHARED : Part::FILES,
          static_cast<double>(area.resident_bytes - area.anonymous_bytes));
      if (area.is_file) {
        add(Part::STATIC_DATA, static_cast<double>(area.anonymous_bytes));
      } else {
        anonymous.add(area.start, area.end);
      }
    }
    resident_ = layout_.private_pages.within(anonymous);
  }

  // The kernel counts MADV_FREE pages for each area, and does not say which they are. They are taken to be
  // its free pages first. Returns the ranges of the heaps that are not listed.
  RangeSet add_regions(const ListedHeapUse& listed) {
    std::map<uint64_t, uint64_t> lazily_freed;
    for (const process::Area& area : layout_.areas) {
      const uint64_t in_heap =
          std::min(area.lazily_freed_bytes, listed.returnable.bytes_in(area.start, area.end));
      lazy_in_heaps_ += in_heap;
      if (area.lazily_freed_bytes > in_heap) lazily_freed[area.start] = area.lazily_freed_bytes - in_heap;
    }
    add(Part::LAZILY_FREED, static_cast<double>(lazy_in_heaps_));

    RangeSet walked, heaps;
    for (const HeapSpan& span : listing_.spans) walked.add(span.start, span.end);
    const bool has_go = std::ranges::count(other_heaps_, kGoHeap, &OtherHeap::name) != 0;
    for (const Region& region : find_regions(
             {layout_, process_.files(), walked, records_.mapped.extents(records_.image), blocks_, has_go},
             sites_)) {
      uint64_t& lazy_left = lazily_freed[layout_.area_at(region.start)->start];
      const uint64_t resident = resident_.bytes_in(region.start, region.end),
                     lazy = std::min(lazy_left, resident);
      lazy_left -= lazy;
      add(Part::LAZILY_FREED, static_cast<double>(lazy));
      if (region.use == Use::kHeap) {
        heaps.add(region.start, region.end);
        lazy_in_other_heaps_ += lazy;
      } else {
        add_region(region, static_cast<double>(resident - lazy));
      }
    }
    return heaps;
  }

  void add_region(const Region& region, double bytes) {
    if (region.use == Use::kCollector) {
      add(Part::COLLECTOR, bytes);
    } else if (region.use == Use::kMapping) {
      mapping_[region.stack] += bytes;
      add(Part::MAPPINGS, bytes);
    } else if (region.use == Use::kStack) {
      // If its mmap was not seen, the kernel may have merged it with a mapping of another kind.
      stack_count_++;
      add(Part::STACKS, bytes,
          region.stack == 0 && bytes >= kLeastNotedBytes && layout_.area_at(region.start)->name != "[stack]");
    } else if (region.use == Use::kStaticData) {
      add(Part::STATIC_DATA, bytes);
    } else {
      unknown_ += bytes;
    }
  }

  // Counts the recorded blocks, scaled down if they exceed `room`. Returns what is left of it.
  double add_blocks(const HeapUse& heap, double room, bool estimated) {
    const double recorded = heap.live + heap.rounding + heap.collected;
    const double scale = recorded > room ? room / recorded : 1;
    add(Part::LIVE, heap.live * scale, estimated);
    add(Part::ROUNDING, heap.rounding * scale, estimated);
    add(Part::COLLECTOR, heap.collected * scale, estimated);
    return std::max(room - recorded, 0.0);
  }

  // Takes as much of `bytes` as can be older than the attach. Returns the rest.
  double add_older(double bytes, bool estimated) {
    const double older = std::min(bytes, older_bytes_);
    older_bytes_ -= older;
    add(Part::BEFORE_ATTACH, older, estimated);
    return bytes - older;
  }

  void add_pinning(const HeapUse& heap, double pinned, bool estimated) {
    double recorded = 0;
    for (const auto& [stack, bytes] : heap.pinning) recorded += bytes;
    for (const auto& [stack, bytes] : heap.pinning)
      pinning_[stack] += recorded > pinned ? bytes * pinned / recorded : bytes;
    estimated_pinning_ |= estimated && recorded > 0;
  }

  // The listing says what is in use, and the recorded blocks say by whom.
  void add_listed_heaps(const ListedHeapUse& heap) {
    const bool estimated = image_ != nullptr && (heap.is_sampled || !saw_every_call_);
    const double rest = add_older(add_blocks(heap, heap.used, estimated), estimated);
    if (records_unlisted(true)) {
      add(Part::COLLECTOR, rest, true);  // A collector's own calls to malloc are not recorded.
    } else {
      // If every call was seen, these are the blocks that the allocator takes for itself.
      add(image_ == nullptr || estimated ? Part::LIVE : Part::ALLOCATOR_TABLES, rest, estimated);
    }
    add(Part::PINNED, heap.pinned);
    add(Part::RETURNABLE, static_cast<double>(heap.returnable.bytes() - lazy_in_heaps_));
    add(Part::KEPT, heap.thread_tops + heap.cached);
    add(Part::ALLOCATOR_TABLES, heap.tables);
    add_pinning(heap, heap.pinned, estimated);
  }

  void add_other_heaps(const HeapUse& heap) {
    const bool estimated = heap.is_sampled || !saw_every_call_;
    const double room = heap.used + heap.pinned + static_cast<double>(heap.returnable.bytes()) -
                        static_cast<double>(lazy_in_other_heaps_);
    const double unrecorded = add_blocks(heap, room, estimated);
    const double rest = add_older(unrecorded, true);
    if (estimated) {
      undivided_ += rest;
      return;
    }
    const double pinned = std::min(rest, heap.pinned);
    add(Part::PINNED, pinned, rest != unrecorded);
    add(Part::RETURNABLE, rest - pinned, true);  // The allocator's own state is among them.
    add_pinning(heap, pinned, rest != unrecorded);
  }

  // Its mappings are never recorded, so they lie among the unknown ones.
  void add_gate() {
    const double bytes =
        image_ != nullptr ? std::min(unknown_, static_cast<double>(image_->gate_bytes())) : 0;
    unknown_ -= bytes;
    add(Part::ALLOCATOR_TABLES, bytes, true);
    if (bytes >= kLeastNotedBytes)
      answer_.add_notes(
          fmt::format("{} of the allocator's own tables is allocprof's gate.", format_size(bytes)));
  }

  // Assigns the memory that was not seen being mapped, and holds no listed or recorded block.
  void add_unknown() {
    const bool lists_any = std::ranges::any_of(listing_.totals, &AllocatorTotals::is_present);
    const auto is_about_collector = [this](const std::string& gap) {
      return std::ranges::count(sites_.traits().uncovered_heaps, gap) != 0;
    };
    if (has_unlisted(true) ||
        (image_ != nullptr && std::ranges::any_of(image_->gaps(), is_about_collector))) {
      add(Part::COLLECTOR, unknown_, true);
    } else if (has_unlisted(false)) {
      undivided_ += add_older(unknown_, true);
    } else if (lists_any) {
      add(Part::MAPPINGS, unknown_, true);
      if (unknown_ >= kLeastNotedBytes) {
        answer_.add_notes(fmt::format(
            "{} of the direct mappings were not seen being made, and could be another allocator's heap.",
            format_size(unknown_)));
      }
    }
    if (undivided_ < kLeastNotedBytes) return;
    const auto other = std::ranges::find(other_heaps_, false, &OtherHeap::is_collected);
    answer_.add_notes(
        fmt::format("Up to {} of the unexplained part is the heap of {}, which cannot be listed, and is "
                    "divided only if every "
                    "call is recorded.",
                    format_size(undivided_), other != other_heaps_.end() ? other->name : "an allocator"));
  }

  void add_parts() {
    double left = static_cast<double>(answer_.rss_bytes());
    for (const double bytes : bytes_) left -= std::round(bytes);
    // The process may have grown since its RSS was read. And only root can tell the kernel's page of zeros,
    // which RSS leaves out, from a page that is in it.
    if (const auto largest = std::ranges::max_element(bytes_); left < 0) {
      *largest = std::max(*largest + left, 0.0);
      estimated_[largest - bytes_.begin()] |= -left >= kLeastNotedBytes;
    }
    add(Part::UNEXPLAINED, std::max(left, 0.0));
    for (int kind = 0; kind < Part::Kind_ARRAYSIZE; kind++) {
      Part& part = *answer_.add_parts();
      part.set_kind(static_cast<Part::Kind>(kind));
      part.set_bytes(std::llround(bytes_[kind]));
      part.set_estimated(estimated_[kind]);
    }
  }

  Circumstances circumstances(const ListedHeapUse& listed) const {
    const auto cached = [this](Allocator allocator) { return listing_.totals_of(allocator).cached_bytes; };
    Circumstances facts{.is_profiled = image_ != nullptr,
                        .caches_of = cached(Allocator::kJemalloc) > cached(Allocator::kGlibc)
                                         ? Allocator::kJemalloc
                                         : Allocator::kGlibc,
                        .cached_bytes = static_cast<uint64_t>(listed.cached),
                        .thread_top_bytes = static_cast<uint64_t>(listed.thread_tops),
                        .threads = list_threads(process_.pid()).size(),
                        .stacks = stack_count_};
    std::map<Allocator, uint64_t> returnable;
    for (const HeapSpan& span : listing_.spans)
      returnable[span.allocator] += listed.returnable.bytes_in(span.start, span.end);
    for (const auto& [allocator, all_bytes] : returnable) {
      const uint64_t bytes = all_bytes - std::min(all_bytes, lazy_in_heaps_);
      if (static_cast<double>(bytes) * 2 <= bytes_[Part::RETURNABLE]) continue;
      facts.returnable_in = allocator;
      facts.returnable_bytes = bytes;
    }
    return facts;
  }

  void list_sites(const BytesByStack& by_stack, bool estimated, SiteList& list) {
    constexpr size_t kMaxSites = 20;
    absl::flat_hash_map<uint64_t, std::pair<double, uint32_t>> by_site;
    for (const auto& [stack, bytes] : by_stack) {
      auto& [sum, example] = by_site[sites_.key(stack, wire::BY_SITE)];
      sum += bytes;
      example = stack;
    }
    std::vector<std::pair<double, uint32_t>> ranked;
    for (const auto& [key, site] : by_site) ranked.push_back(site);
    std::ranges::sort(ranked, std::greater());
    for (const auto& [bytes, stack] : std::span(ranked).first(std::min(ranked.size(), kMaxSites))) {
      if (bytes < 1) break;
      const wire::Frame frame = sites_.site(stack);
      wire::Explanation::Site& site = *list.Add();
      site.set_function(frame.function());
      site.set_file(frame.file());
      site.set_line(frame.line());
      site.set_bytes(std::llround(bytes));
      site.set_estimated(estimated);
    }
  }

  // An uncertainty below 1 MiB would not change what the user does, so it is not mentioned.
  static constexpr double kLeastNotedBytes = 1 << 20;

  LiveProcess& process_;
  const Layout& layout_;
  const Listing& listing_;
  const Records& records_;
  profile::SiteFinder sites_;
  std::vector<LiveBlock> blocks_;
  std::vector<OtherHeap> other_heaps_;
  const wire::Image* image_ = nullptr;
  bool saw_every_call_ = false;
  RangeSet resident_;  // The pages of anonymous mappings.

  double older_bytes_ = 0;  // How much more can be from before the attach.
  double unknown_ = 0;
  double undivided_ = 0;
  uint64_t lazy_in_heaps_ = 0;
  uint64_t lazy_in_other_heaps_ = 0;
  size_t stack_count_ = 0;
  std::array<double, Part::Kind_ARRAYSIZE> bytes_{};
  std::array<bool, Part::Kind_ARRAYSIZE> estimated_{};
  BytesByStack pinning_;
  bool estimated_pinning_ = false;
  BytesByStack mapping_;
  wire::Explanation answer_;
};

}  // namespace

Result<wire::Explanation> explain(uint32_t pid, const Records& records) {
  const auto process = LiveProcess::open(pid);
  if (!process) return fail(process.error());
  const auto layout = (*process)->layout();
  if (!layout) return fail(layout.error());
  Reader reader(**process, layout->pages);
  const Listing listing = list_blocks(**process, *layout, reader);
  if (!(*process)->is_alive()) return fail(fmt::format("process {} ended while it was read", pid), ESRCH);
  return Explainer(**process, *layout, listing, records).run();
}

}  // namespace allocprof::inspect
