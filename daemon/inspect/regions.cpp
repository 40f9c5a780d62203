#include "daemon/inspect/regions.h"

#include <set>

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
    if (mentions(name, {"cgo_mmap"})) return Use::kCollector;  // Go's stacks stop there.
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

// Go asks for its heap at fixed addresses, and from 1.25 names its mappings where the kernel allows that.
bool is_heap_of_go(const Area& area) {
  constexpr uint64_t kFirstArena = uint64_t{0xc0} << 32, kArenasEnd = uint64_t{1} << 40;
  return area.name.starts_with("[anon: Go:") || (area.start >= kFirstArena && area.start < kArenasEnd);
}

class RegionFinder {
 public:
  RegionFinder(const ProcessMemory& input, profile::SiteFinder& sites)
      : input_(input), sites_(sites), collectors_mappers_(collectors_mappers(input, sites)) {
    for (const LoadedFile& file : input.files) {
      for (const RangeSet::Run& run : file.data.runs()) globals_.add(run.start, run.end);
    }
  }

  std::vector<Region> find() && {
    for (const Area& area : input_.layout.areas) {
      if (area.is_file || area.anonymous_bytes == 0) continue;
      input_.heaps.for_each_gap(area.start, area.end, [&](uint64_t start, uint64_t end) {
        globals_.for_each_piece(start, end, [this](uint64_t from, uint64_t to) {
          regions_.push_back({from, to, Use::kStaticData});
        });
        globals_.for_each_gap(start, end, [&](uint64_t from, uint64_t to) {
          while (input_.layout.private_pages.bytes_in(from, to) > 0)
            from = regions_.emplace_back(region_at(from, to, area)).end;
        });
      });
    }
    std::ranges::sort(regions_, {}, &Region::start);
    return std::move(regions_);
  }

 private:
  Use use_of(uint32_t stack) {
    const Use use = use_of_stack(stack, sites_);
    return use == Use::kMapping && collectors_mappers_.contains(mapper_of(stack, sites_)) ? Use::kCollector
                                                                                          : use;
  }

  Region region_at(uint64_t start, uint64_t end, const Area& area) {
    if (input_.has_go && is_heap_of_go(area)) return {start, end, Use::kCollector};
    Region region{start, end,
                  input_.layout.is_stack(area) ? Use::kStack
                  : area.name == "[heap]"      ? Use::kHeap
                                               : Use::kUnknown};
    const auto later = input_.mapped.upper_bound(start);
    if (later != input_.mapped.begin() && std::prev(later)->second.end > start) {
      region.stack = std::prev(later)->second.stack;
      region.end = std::min(end, std::prev(later)->second.end);
      const auto [known, is_new] = uses_.try_emplace(region.stack);
      if (is_new) known->second = use_of(region.stack);
      region.use = known->second;
    } else if (later != input_.mapped.end()) {
      region.end = std::min(end, later->first);
    }
    const auto blocks = blocks_between(input_.blocks, start, region.end);
    if (!blocks.empty()) region.use = blocks.front().is_collected ? Use::kCollector : Use::kHeap;
    return region;
  }

  const ProcessMemory& input_;
  profile::SiteFinder& sites_;
  std::set<std::string> collectors_mappers_;
  RangeSet globals_;
  std::vector<Region> regions_;
  absl::flat_hash_map<uint32_t, Use> uses_;
};

}  // namespace

std::vector<Region> find_regions(const ProcessMemory& input, profile::SiteFinder& sites) {
  return RegionFinder(input, sites).find();
}

}  // namespace allocprof::inspect
