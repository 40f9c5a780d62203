#include "daemon/inspect/explain.h"

#include <fmt/core.h>

#include <cmath>

#include "base/text.h"
#include "base/units.h"
#include "daemon/inspect/advice.h"
#include "daemon/inspect/heap_use.h"
#include "profile/model/wrappers.h"

namespace allocprof::inspect {
namespace {

using Part = wire::Explanation::Part;
using SiteList = google::protobuf::RepeatedPtrField<wire::Explanation::Site>;

bool is_collected(const std::string& allocator, const RuntimeTraits& traits) {
  return std::ranges::count(traits.collected_heaps, allocator) != 0;
}

std::vector<LiveBlock> live_blocks(const Records& records, const profile::Profile& names) {
  const RuntimeTraits& traits = profile::traits_of(*names.symbols);
  std::vector<LiveBlock> blocks;
  for (const auto& [image, account] : records.blocks.accounts) {
    if (image != records.image) continue;
    heap::BlockTable::for_each(account.blocks.root(), [&](const heap::Block& block) {
      const heap::Site& site = records.blocks.sites[block.site];
      const double weight = heap::live_amount(block, records.blocks.thinning_bytes).objects;
      if (weight == 0) return;
      blocks.push_back(
          {block.key ^ heap::block_key(site.allocator, 0), block.size,
           std::max({block.size, block.real_size, uint64_t{1}}), weight, site.stack,
           site.allocator < names.labels.size() && is_collected(names.labels[site.allocator], traits)});
    });
  }
  std::ranges::sort(blocks, {}, &LiveBlock::start);
  return blocks;
}

// A sanitizer's shadow memory spans terabytes, whose page map would take minutes to read. So areas past the
// first 512 GiB of address space are left out, and stay unexplained.
Result<RangeSet> resident_pages(const std::vector<process::Area>& areas, const process::PageMap& memory) {
  uint64_t bytes_to_read = uint64_t{512} << 30;
  RangeSet resident;
  for (const process::Area& area : areas) {
    if (area.is_file || area.anonymous_bytes == 0 || area.end - area.start > bytes_to_read) continue;
    bytes_to_read -= area.end - area.start;
    const auto pages = memory.resident(area.start, area.end);
    if (!pages) return fail(pages.error());
    for (uint64_t page = 0, at = area.start; page < pages->size(); page++, at += process::kPageSize) {
      if ((*pages)[page]) resident.add(at, at + process::kPageSize);
    }
  }
  return resident;
}

class Explainer {
 public:
  Explainer(const profile::Profile& names, heap::ImageId image) : sites_(names) {
    const auto found = std::ranges::find(names.images, image, &wire::Image::id);
    if (found == names.images.end()) return;
    image_ = &*found;
    older_bytes_ = static_cast<double>(image_->before_attach_bytes());
    saw_every_call_ = image_->coverage() == 1 && image_->lost_events() == 0 && image_->sample_bytes() == 0 &&
                      !image_->was_sampled() && image_->gaps().empty() && !image_->allocators().empty();
  }

  void run(const ProcessMemory& input, wire::Explanation& answer) {
    for (const process::Area& area : input.areas) {
      answer.set_rss_bytes(answer.rss_bytes() + area.resident_bytes);
      add(Part::FILES, static_cast<double>(area.resident_bytes - area.anonymous_bytes));
      if (area.is_file) add(Part::STATIC_DATA, static_cast<double>(area.anonymous_bytes));
      has_other_malloc_ |= area.is_file && base_name(area.name).find("malloc") != std::string_view::npos;
    }
    for (const Region& region : find_regions(input, sites_)) add_region(region, input);
    add_walked_heaps();
    add_other_heaps(answer);
    add_unknown(answer);

    double left = static_cast<double>(answer.rss_bytes());
    for (const double bytes : bytes_) left -= std::round(bytes);
    add(Part::UNEXPLAINED, std::max(left, 0.0));
    for (int kind = 0; kind < Part::Kind_ARRAYSIZE; kind++) {
      Part& part = *answer.add_parts();
      part.set_kind(static_cast<Part::Kind>(kind));
      part.set_bytes(std::llround(bytes_[kind]));
      part.set_estimated(estimated_[kind]);
    }
    list_sites(pinning_, estimated_pinning_, *answer.mutable_pinning());
    list_sites(mapping_, false, *answer.mutable_mapping());
    if (image_ == nullptr) answer.add_notes("No site can be named, since the process is not being profiled.");
    answer.set_advice(advice_for(answer, walked_.returnable >= other_.returnable));
  }

 private:
  void add(Part::Kind kind, double bytes, bool estimated = false) {
    bytes_[kind] += bytes;
    estimated_[kind] |= estimated && bytes >= 1;
  }

  bool has_collector() const {
    return image_ != nullptr && std::ranges::any_of(image_->allocators(), [this](const std::string& name) {
             return is_collected(name, sites_.traits());
           });
  }

  void add_region(const Region& region, const ProcessMemory& input) {
    const auto bytes = static_cast<double>(input.resident.bytes_in(region.start, region.end));
    // If its mmap was not seen, its use comes from its neighbour, and the kernel may have merged it with a
    // mapping of another kind.
    const bool is_guess = region.stack == 0 && bytes >= kLeastNotedBytes;
    switch (region.use) {
      case Use::kHeap:
        return (region.used ? walked_ : other_)
            .add(region, blocks_between(input.blocks, region.start, region.end), input.resident);
      case Use::kCollector:
        return add(Part::COLLECTOR, bytes);
      case Use::kMapping:
        mapping_[region.stack] += bytes;
        return add(Part::MAPPINGS, bytes);
      case Use::kStack:
        return add(Part::STACKS, bytes, is_guess);
      case Use::kStaticData:
        return add(Part::STATIC_DATA, bytes, is_guess);
      case Use::kUnknown:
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

  // In a glibc heap, the chunk headers say what is in use, and the recorded blocks say by whom.
  void add_walked_heaps() {
    const bool estimated = walked_.is_sampled || !saw_every_call_;
    const double rest =
        add_older(add_blocks(walked_, walked_.used, estimated), estimated && image_ != nullptr);
    if (has_collector()) {
      add(Part::COLLECTOR, rest, true);  // A collector's own calls to malloc are not recorded.
    } else {
      // If every call was seen, these are freed blocks that glibc caches, and its own state.
      add(estimated ? Part::LIVE : Part::PINNED, rest, estimated);
    }
    add(Part::PINNED, walked_.pinned);
    add(Part::RETURNABLE, walked_.returnable);
    add_pinning(walked_, walked_.pinned, estimated);
  }

  void add_other_heaps(wire::Explanation& answer) {
    const bool estimated = other_.is_sampled || !saw_every_call_;
    const double unrecorded = add_blocks(other_, other_.used + other_.pinned + other_.returnable, estimated);
    const double rest = add_older(unrecorded, true);
    if (!estimated) {
      const double pinned = std::min(rest, other_.pinned);
      add(Part::PINNED, pinned, rest != unrecorded);
      add(Part::RETURNABLE, rest - pinned, true);  // The allocator's own state is among them.
      add_pinning(other_, pinned, rest != unrecorded);
    } else if (rest >= kLeastNotedBytes) {
      answer.add_notes(fmt::format(
          "{} of the unexplained part is heap, of which not every call was recorded.", format_size(rest)));
    }
  }

  // Assigns the memory that was mapped before the attach and holds no recorded block.
  void add_unknown(wire::Explanation& answer) {
    const auto any = [](const auto& texts, const auto& test) { return std::ranges::any_of(texts, test); };
    const auto is_runtime_gap = [this](const std::string& gap) {
      return std::ranges::count(sites_.traits().uncovered_heaps, gap) != 0;
    };
    if (has_collector() || (image_ != nullptr && any(image_->gaps(), is_runtime_gap)))
      return add(Part::COLLECTOR, unknown_, true);
    if (has_other_malloc_ || (image_ != nullptr && any(image_->allocators(), [](const std::string& name) {
                                return name != "glibc";
                              }))) {
      add_older(unknown_, true);
    } else if (walked_.used > 0) {
      add(Part::MAPPINGS, unknown_, true);
      if (unknown_ < kLeastNotedBytes) return;
      answer.add_notes(fmt::format(
          "{} of the direct mappings were not seen being made, and could be another allocator's heap.",
          format_size(unknown_)));
    }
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

  profile::SiteFinder sites_;
  const wire::Image* image_ = nullptr;
  double older_bytes_ = HUGE_VAL;  // How much more can be from before the attach.
  bool saw_every_call_ = false;
  bool has_other_malloc_ = false;

  HeapUse walked_;  // The glibc heaps whose chunks could be walked.
  HeapUse other_;
  double unknown_ = 0;
  std::array<double, Part::Kind_ARRAYSIZE> bytes_{};
  std::array<bool, Part::Kind_ARRAYSIZE> estimated_{};
  BytesByStack pinning_;
  bool estimated_pinning_ = false;
  BytesByStack mapping_;
};

}  // namespace

Result<wire::Explanation> explain(uint32_t pid, const profile::Profile& names, const Records& records) {
  const auto unreadable = [pid](const Error& error) {
    return fail(fmt::format("cannot read the memory of process {}: {}", pid, error.message), error.code);
  };
  const auto memory = process::PageMap::open(pid);
  if (!memory) return unreadable(memory.error());
  const auto areas = process::read_areas(pid);
  if (!areas) return unreadable(areas.error());
  if (areas->empty()) return unreadable({"it has ended", ESRCH});
  const auto resident = resident_pages(*areas, *memory);
  if (!resident) return unreadable(resident.error());

  wire::Explanation answer;
  answer.set_pid(pid);
  answer.set_comm(printable(process::read_comm(pid)));
  const std::vector<LiveBlock> blocks = live_blocks(records, names);
  Explainer(names, records.image)
      .run({*areas, *memory, *resident, records.mapped.extents(records.image), blocks}, answer);
  return answer;
}

}  // namespace allocprof::inspect
