#include "daemon/inspect/scan/block_graph.h"

#include <fmt/core.h>

namespace allocprof::inspect {

BlockGraph::BlockGraph(const Listing& listing, Reader& reader, CppClasses& classes, PythonObjects* python)
    : blocks_(listing.blocks),
      heaps_(listing.claimed),
      is_tracked_(blocks_.size()),
      is_linked_(blocks_.size()),
      link_offsets_(UINT16_MAX + 1) {
  reserve_huge(group_numbers_, blocks_.size());
  reserve_huge(first_edges_, blocks_.size() + size_t{1});
  first_edges_.push_back(0);
  uint64_t last_page = 0;
  for (Index index = 0; index < blocks_.size(); index++) {
    // The targets of a page's pointers lie anywhere in the table, so their loads are made to overlap.
    if (const uint64_t page = page_of(blocks_[index].start); std::exchange(last_page, page) != page)
      reader.for_each_word(page, page + kPageSize,
                           [this](uint64_t, uint64_t value) { blocks_.prefetch_target(value); });
    add_block(index, reader, classes, python);
    first_edges_.push_back(is_whole() ? static_cast<uint32_t>(edges_.size()) : first_edges_.back());
  }
}

void BlockGraph::add_block(Index index, Reader& reader, CppClasses& classes, PythonObjects* python) {
  const Block block = blocks_[index];
  std::array<uint64_t, 8> first_words;
  const std::span head(first_words.data(), std::min<size_t>(first_words.size(), block.size / kWordBytes));
  for (size_t at = 0; at < head.size(); at++) head[at] = reader.word(block.start + at * kWordBytes);
  const auto identity = python != nullptr ? python->identify(block, head) : PythonObjects::Identity();

  BlockLook look{head};
  Index previous = index;
  const auto add_pointer = [&](Index target) {
    look.pointers++;
    if (target != previous && target != index) add_edge(std::exchange(previous, target), target);
  };
  reader.for_each_word(block.start, block.end(), [&](uint64_t address, uint64_t value) {
    look.words_set++;
    const Index target = blocks_.find(value);
    if (target == BlockTable::kNone) return;
    if (address - identity.links < PythonObjects::kLinkBytes) {
      is_linked_[target] = true;
    } else if (address >= block.start + 2 * kWordBytes && blocks_[target].ends_with_chunk_at(value)) {
      chunk_pointers_.emplace_back(address, target);
    } else {
      add_pointer(target);
    }
  });
  for (const auto& [address, target] : chunk_pointers_) {
    if (!is_leftover_link(address, reader)) add_pointer(target);
  }
  chunk_pointers_.clear();

  GroupNumber group = 0;
  if (!identity.type.empty()) {
    group = groups_.of_type(Group::Kind::kPythonType, identity.type);
  } else if (const auto of_class = group_by_class(head, classes)) {
    group = *of_class;
  } else {
    group = groups_.of_look(look.kind(), block.bytes());
  }
  group_numbers_.push_back(group);
  groups_.count(group, block);
  if (identity.links == 0) return;
  is_tracked_[index] = true;
  link_offsets_[group] = static_cast<uint8_t>(identity.links - block.start);
  if (identity.type == "module") python_modules_.push_back(identity.object);
}

// The part of a block that its program never wrote may still have the head of a free chunk of glibc's: a size
// with PREV_INUSE set, and two links to chunks. Those hold nothing, and would hide one lost block in ten.
bool BlockGraph::is_leftover_link(uint64_t address, Reader& reader) const {
  const uint64_t size = reader.word((address & ~kWordBytes) - kWordBytes),
                 other = reader.word(address ^ kWordBytes);
  if ((size & 0xb) != 1 || size < 32 || size > UINT32_MAX || other % 16 != 0 || !heaps_.contains(other))
    return false;
  const Index target = blocks_.find(other);
  return target == BlockTable::kNone || blocks_[target].ends_with_chunk_at(other);
}

// An object that is not at the start lies in a container's node, or in an array after its length.
std::optional<GroupNumber> BlockGraph::group_by_class(std::span<const uint64_t> head, CppClasses& classes) {
  for (size_t at = 0; at < head.size(); at++) {
    const std::string* name = head[at] != 0 ? classes.class_of(head[at]) : nullptr;
    if (name == nullptr) continue;
    const auto [known, is_new] = class_groups_.try_emplace({name, at});
    if (is_new) {
      known->second = groups_.of_type(
          Group::Kind::kClass, at == 0 ? *name : fmt::format("{} (at offset {})", *name, at * kWordBytes));
    }
    return known->second;
  }
  return std::nullopt;
}

void BlockGraph::add_edge(Index previous, Index target) {
  if (!is_whole()) return;
  const uint32_t difference = target - previous;
  uint32_t step = difference << 1 ^ -(difference >> 31);
  for (; step >= 0x80; step >>= 7) edges_.push_back(static_cast<uint8_t>(step | 0x80));
  edges_.push_back(static_cast<uint8_t>(step));
}

bool BlockGraph::is_collectors_link(Index block, uint64_t pointer) const {
  return is_tracked_[block] && pointer - blocks_[block].start - link_offsets_[group_of(block)] < kWordBytes;
}

}  // namespace allocprof::inspect
