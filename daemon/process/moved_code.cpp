#include "daemon/process/moved_code.h"

#include <elf.h>

#include <algorithm>
#include <set>

namespace allocprof::process {
namespace {

constexpr uint64_t kWithinSmallPage = 0xfff;

bool lacks_file(const Mapping* mapping) {
  return mapping != nullptr && !mapping->module->file && !mapping->module->path.starts_with("[uprobes");
}

// Every segment must be where the bias puts it: mapped from the file still, or replaced by executable pages.
bool is_loaded_at(const binary::ElfFile& file, uint64_t inode, uint64_t bias,
                  const std::vector<MappedRange>& ranges, const AddressSpace& space) {
  return std::ranges::all_of(file.segments(), [&](const binary::Segment& segment) {
    if (segment.type != PT_LOAD || segment.file_size == 0) return true;
    const uint64_t address = bias + segment.address;
    const auto range = std::ranges::upper_bound(ranges, address, {}, &MappedRange::end);
    if (range == ranges.end() || range->start > address) return false;
    if (range->inode == inode) return range->file_offset + (address - range->start) == segment.offset;
    return (segment.flags & PF_W) == 0 && lacks_file(space.find(address));
  });
}

// Segments may share a page of the file, so a mapping's offset can suggest several biases.
std::optional<uint64_t> load_bias(const binary::ElfFile& file, const MappedRange& mapped,
                                  const std::vector<MappedRange>& ranges, const AddressSpace& space) {
  // This is several times what linkers make, and bounds the work on a hostile file.
  constexpr size_t kMaxSegmentsTried = 64;
  if (file.segments().size() > kMaxSegmentsTried) return std::nullopt;
  for (const binary::Segment& segment : file.segments()) {
    if (segment.type != PT_LOAD || mapped.file_offset < (segment.offset & ~kWithinSmallPage) ||
        mapped.file_offset >= segment.offset + segment.file_size) {
      continue;
    }
    const uint64_t bias = mapped.start - mapped.file_offset + segment.offset - segment.address;
    if (is_loaded_at(file, mapped.inode, bias, ranges, space)) return bias;
  }
  return std::nullopt;
}

// Returns the positions of the nearest mappings of files on both sides of the code that has none.
std::set<size_t> neighbouring_files(const std::vector<MappedRange>& ranges, const AddressSpace& space) {
  std::set<size_t> neighbours;
  std::optional<size_t> last_file;
  bool has_passed_code = false;
  for (size_t at = 0; at < ranges.size(); ++at) {
    if (lacks_file(space.find(ranges[at].start))) {
      has_passed_code = true;
      if (last_file) neighbours.insert(*last_file);
    } else if (ranges[at].inode != 0) {
      if (std::exchange(has_passed_code, false)) neighbours.insert(at);
      last_file = at;
    }
  }
  return neighbours;
}

}  // namespace

std::vector<Mapping> find_moved_code(Pid pid, const AddressSpace& space, Modules& modules) {
  const auto is_suspect = [](const Mapping& mapping) {
    constexpr uint64_t kFirstKernelAddress = uint64_t{1} << 63;  // [vsyscall] lies above it.
    return lacks_file(&mapping) && mapping.start < kFirstKernelAddress;
  };
  if (std::ranges::none_of(space.mappings(), is_suspect)) return {};
  const std::vector<MappedRange> ranges = read_all_maps(pid);
  const Pid thread = live_thread(pid);
  std::vector<Mapping> moved;
  for (const size_t neighbour : neighbouring_files(ranges, space)) {
    const auto module = modules.of_mapping(thread, ranges[neighbour]);
    const auto bias =
        module->file ? load_bias(*module->file, ranges[neighbour], ranges, space) : std::nullopt;
    if (!bias) continue;
    for (const CodeSegment& code : module->file->code_segments()) {
      const Mapping origin{*bias + code.address, *bias + code.address + code.size, code.offset, module};
      for (const Mapping& pages : space.mappings()) {
        if (lacks_file(&pages) && pages.start < origin.end && origin.start < pages.end)
          moved.push_back(part_of(origin, pages.start, pages.end));
      }
    }
  }
  return moved;
}

}  // namespace allocprof::process
