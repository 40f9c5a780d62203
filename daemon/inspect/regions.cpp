#include "daemon/inspect/regions.h"

#include <set>

#include "daemon/inspect/glibc_heap.h"
#include "profile/model/wrappers.h"

namespace allocprof::inspect {
namespace {

using process::Area;

bool mentions(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != text.npos; });
}

// Infers what a mapping is for from the frames between the system call and the program's own code.
Use use_of_stack(uint32_t stack, profile::SiteFinder& sites) {
  const RuntimeTraits& traits = sites.traits();
  google::protobuf::RepeatedPtrField<wire::Frame> frames;
  sites.append_frames(stack, frames);
  for (const wire::Frame& frame : frames) {
    const std::string& name = frame.function();
    const auto starts_name = [&](const std::string& prefix) { return name.starts_with(prefix); };
    if (std::ranges::count(traits.collector_libraries, frame.module()) != 0 ||
        std::ranges::any_of(traits.collector_functions, starts_name)) {
      return Use::kCollector;
    }
    if (std::ranges::any_of(traits.malloc_functions, starts_name)) return Use::kHeap;
    if (!frame.wrapper() && !profile::is_system_library(frame.module(), traits)) break;
    if (mentions(name, {"pthread_create"})) return Use::kStack;
    if (frame.module().starts_with("ld-")) return Use::kStaticData;
    if (mentions(frame.module(), {"malloc"}) ||
        mentions(name, {"malloc", "calloc", "realloc", "memalign", "operator new"})) {
      return Use::kHeap;
    }
  }
  return Use::kMapping;
}

// Returns the function that called mmap. In a stripped file its name is an offset, which identifies it as
// well.
std::string mapper_of(uint32_t stack, profile::SiteFinder& sites) {
  google::protobuf::RepeatedPtrField<wire::Frame> frames;
  sites.append_frames(stack, frames);
  const auto caller = std::ranges::find_if(frames, [](const wire::Frame& frame) {
    return !frame.function().ends_with("mmap") && !frame.function().ends_with("mmap64");
  });
  return caller == frames.end() ? "" : caller->function();
}

// Code that has mapped a collected block is a collector's, also where no block happened to be sampled.
std::set<std::string> collectors_mappers(const ProcessMemory& input, profile::SiteFinder& sites) {
  std::set<uint32_t> stacks;
  for (const auto& [start, extent] : input.mapped) {
    const auto blocks = blocks_between(input.blocks, start, extent.end);
    if (!blocks.empty() && blocks.front().is_collected) stacks.insert(extent.stack);
  }
  std::set<std::string> mappers;
  for (const uint32_t stack : stacks) mappers.insert(mapper_of(stack, sites));
  return mappers;
}

class RegionFinder {
 public:
  RegionFinder(const ProcessMemory& input, profile::SiteFinder& sites)
      : input_(input),
        sites_(sites),
        glibc_(input.memory, input.resident),
        collectors_mappers_(collectors_mappers(input, sites)) {}

  std::vector<Region> find() && {
    const std::vector<Area>& areas = input_.areas;
    // A heap can span several areas: after a fork the kernel no longer merges them.
    std::vector<uint64_t> run_ends(areas.size());
    for (size_t at = areas.size(); at-- > 0;) {
      const bool continues = at + 1 < areas.size() && areas[at + 1].start == areas[at].end &&
                             areas[at + 1].is_accessible && !areas[at + 1].is_file &&
                             areas[at + 1].name == areas[at].name;
      run_ends[at] = continues ? run_ends[at + 1] : areas[at].end;
    }
    uint64_t done = 0;
    for (size_t at = 0; at < areas.size(); at++) {
      const Area& area = areas[at];
      if (area.is_file || area.end <= done) continue;
      done = std::max(done, area.start);
      if (auto used = area.name == "[heap]" ? glibc_.walk(done, run_ends[at]) : std::nullopt) {
        done = regions_.emplace_back(Region{done, run_ends[at], Use::kHeap, 0, std::move(used)}).end;
      }
      const Use usual = use_from_layout(area, at > 0 ? &areas[at - 1] : nullptr);
      while (input_.resident.bytes_in(done, area.end) > 0)
        done = regions_.emplace_back(region_at(done, area.end, run_ends[at], usual)).end;
    }
    return std::move(regions_);
  }

 private:
  static Use use_from_layout(const Area& area, const Area* below) {
    // A thread's stack lies just above an inaccessible guard of one or a few pages.
    constexpr uint64_t kLargestGuard = 64 << 10;
    if (area.name == "[stack]") return Use::kStack;
    if (area.name == "[heap]") return Use::kHeap;
    if (below == nullptr || below->end != area.start) return Use::kUnknown;
    if (below->is_file) return below->anonymous_bytes > 0 ? Use::kStaticData : Use::kUnknown;
    return !below->is_accessible && below->end - below->start <= kLargestGuard ? Use::kStack : Use::kUnknown;
  }

  Use use_of(uint32_t stack) {
    const Use use = use_of_stack(stack, sites_);
    return use == Use::kMapping && collectors_mappers_.contains(mapper_of(stack, sites_)) ? Use::kCollector
                                                                                          : use;
  }

  Region region_at(uint64_t start, uint64_t area_end, uint64_t run_end, Use usual) {
    Region region{start, area_end, usual};
    const auto later = input_.mapped.upper_bound(start);
    const bool was_seen = later != input_.mapped.begin() && std::prev(later)->second.end > start;
    if (was_seen) {
      region.stack = std::prev(later)->second.stack;
      region.end = std::min(area_end, std::prev(later)->second.end);
      const auto [known, is_new] = uses_.try_emplace(region.stack);
      if (is_new) known->second = use_of(region.stack);
      region.use = known->second;
    } else if (later != input_.mapped.end()) {
      region.end = std::min(area_end, later->first);
    }
    if (auto heap = glibc_.heap_at(start, run_end)) return {start, heap->end, Use::kHeap, 0, heap->used};
    // The kernel merges neighbouring mappings, so one of glibc's may start at any page.
    for (uint64_t page = start; !was_seen && pages_to_search_ > 0; pages_to_search_--) {
      page = input_.resident.next(page + process::kPageSize);
      if (page >= region.end) break;
      if (glibc_.heap_at(page, run_end)) region.end = page;
    }
    const auto blocks = blocks_between(input_.blocks, start, region.end);
    if (!blocks.empty()) region.use = blocks.front().is_collected ? Use::kCollector : Use::kHeap;
    return region;
  }

  const ProcessMemory& input_;
  profile::SiteFinder& sites_;
  GlibcHeapReader glibc_;
  std::set<std::string> collectors_mappers_;
  std::vector<Region> regions_;
  absl::flat_hash_map<uint32_t, Use> uses_;
  // Looking for glibc's headers reads a page each time, so it stops after 4 GiB.
  size_t pages_to_search_ = size_t{1} << 20;
};

}  // namespace

std::span<const LiveBlock> blocks_between(std::span<const LiveBlock> blocks, uint64_t start, uint64_t end) {
  return {std::ranges::lower_bound(blocks, start, {}, &LiveBlock::start),
          std::ranges::lower_bound(blocks, end, {}, &LiveBlock::start)};
}

std::vector<Region> find_regions(const ProcessMemory& input, profile::SiteFinder& sites) {
  return RegionFinder(input, sites).find();
}

}  // namespace allocprof::inspect
