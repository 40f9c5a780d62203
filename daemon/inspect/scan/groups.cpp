#include "daemon/inspect/scan/groups.h"

#include <fmt/core.h>

#include <bit>

#include "base/text.h"
#include "base/units.h"

namespace allocprof::inspect {

std::string Group::name() const {
  if (!type.empty()) return printable(type);
  const auto size = [](uint64_t count) { return format_size(static_cast<double>(count)); };
  const std::string look = fmt::format("{} of {}", kKindNames[static_cast<size_t>(kind)], size(smallest));
  return size(smallest) == size(largest) ? look : fmt::format("{} to {}", look, size(largest));
}

Group::Kind BlockLook::kind() const {
  if (words_set == 0) return Group::Kind::kZeros;
  if (pointers * 4 >= words_set) return Group::Kind::kPointers;
  // A string may follow a small header, and be followed by whatever the block held before.
  int set = 0, letters = 0;
  for (const std::byte raw : std::as_bytes(head)) {
    const auto byte = static_cast<uint8_t>(raw);
    set += byte != 0;
    letters +=
        (static_cast<uint8_t>(byte - ' ') <= '~' - ' ') + (static_cast<uint8_t>(byte - '\t') <= '\r' - '\t');
  }
  return letters >= 4 && letters * 10 >= set * 7 ? Group::Kind::kText : Group::Kind::kData;
}

// Group 0 takes the blocks of any further types, once the numbers have run out.
Groups::Groups() { add(Group::Kind::kData, "(other types)"); }

GroupNumber Groups::add(Group::Kind kind, const std::string& type) {
  if (groups_.size() > UINT16_MAX) return 0;
  groups_.push_back({kind, type});
  return static_cast<GroupNumber>(groups_.size() - 1);
}

GroupNumber Groups::of_type(Group::Kind kind, const std::string& type) {
  if (const auto known = by_type_.find(type); known != by_type_.end()) return known->second;
  const GroupNumber number = add(kind, type);
  if (number != 0) by_type_.emplace(type, number);
  return number;
}

// Structures of one kind have one size. Text and large arrays vary, so they go together up to twice the size.
GroupNumber Groups::of_look(Group::Kind kind, uint64_t bytes) {
  constexpr uint64_t kLargestStructure = 1024;
  const uint64_t size =
      kind == Group::Kind::kText || bytes > kLargestStructure ? std::bit_ceil(bytes) : bytes;
  const auto [known, is_new] = by_look_.try_emplace(size << 8 | static_cast<uint64_t>(kind));
  if (is_new) known->second = add(kind, "");
  return known->second;
}

void Groups::count(GroupNumber number, const Block& block) {
  Group& group = groups_[number];
  group.blocks++;
  group.bytes += block.bytes();
  group.smallest = std::min(group.smallest, block.bytes());
  group.largest = std::max(group.largest, block.bytes());
}

}  // namespace allocprof::inspect
