#include "daemon/process/address_space.h"

#include <algorithm>

namespace allocprof::process {
namespace {

bool overlap(const Mapping& one, const Mapping& other) {
  return one.start < other.end && other.start < one.end;
}

}  // namespace

Mapping part_of(const Mapping& mapping, uint64_t start, uint64_t end) {
  start = std::max(start, mapping.start);
  return {start, std::min(end, mapping.end), mapping.file_offset + (start - mapping.start), mapping.module};
}

bool AddressSpace::map(Mapping mapping) {
  if (mapping.start >= mapping.end) return false;
  const Mapping* old = find(mapping.start);
  const bool is_new = old == nullptr || old->module->id != mapping.module->id;
  const auto first = std::ranges::upper_bound(mappings_, mapping.start, {}, &Mapping::end);
  const auto last = std::ranges::lower_bound(mappings_, mapping.end, {}, &Mapping::start);

  if (mapping.module->file) {
    std::erase_if(moved_code_, [&](const Mapping& moved) { return overlap(moved, mapping); });
  } else {
    // Unmapping is not reported, but a program, unlike a library, is never unloaded.
    for (auto replaced = first; replaced != last; ++replaced) {
      if (replaced->module->is_program) add_moved_code(part_of(*replaced, mapping.start, mapping.end));
      has_displaced_file_ |= replaced->module->file != nullptr;
    }
  }

  std::vector<Mapping> pieces;
  if (first != last && first->start < mapping.start) {
    pieces.push_back({first->start, mapping.start, first->file_offset, first->module});
  }
  const uint64_t end = mapping.end;
  pieces.push_back(std::move(mapping));
  if (first != last && std::prev(last)->end > end) {
    const Mapping& cut = *std::prev(last);
    pieces.push_back({end, cut.end, cut.file_offset + (end - cut.start), cut.module});
  }
  mappings_.insert(mappings_.erase(first, last), pieces.begin(), pieces.end());
  return is_new;
}

const Mapping* AddressSpace::find(uint64_t address) const {
  const auto found = std::ranges::upper_bound(mappings_, address, {}, &Mapping::end);
  return found != mappings_.end() && found->start <= address ? &*found : nullptr;
}

const Mapping* AddressSpace::find_code(uint64_t address) const {
  const Mapping* mapping = find(address);
  if (mapping == nullptr || mapping->module->file) return mapping;
  const auto moved = std::ranges::find_if(
      moved_code_, [address](const Mapping& one) { return one.start <= address && address < one.end; });
  return moved == moved_code_.end() ? mapping : &*moved;
}

void AddressSpace::add_moved_code(Mapping origin) {
  // This is a gigabyte of code moved one huge page at a time, and it bounds each search of the list.
  constexpr size_t kMaxMovedRanges = 512;
  std::erase_if(moved_code_, [&](const Mapping& moved) { return overlap(moved, origin); });
  if (moved_code_.size() < kMaxMovedRanges) moved_code_.push_back(std::move(origin));
}

}  // namespace allocprof::process
