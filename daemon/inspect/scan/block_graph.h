// Which blocks point to which, and the group of each. Following pointers in the process itself would cost a
// system call for nearly each one, and a copy of its heap would double the memory of a process that is
// already too large. So the heap is read once, in order, and only the edges are kept, at one to four bytes
// each.
#pragma once

#include <deque>

#include "daemon/inspect/scan/cpp_classes.h"
#include "daemon/inspect/scan/groups.h"
#include "daemon/inspect/scan/python_objects.h"
#include "daemon/inspect/walkers/listing.h"

namespace allocprof::inspect {

class BlockGraph {
 public:
  using Index = BlockTable::Index;

  // `python` may be null.
  BlockGraph(const Listing& listing, Reader& reader, CppClasses& classes, PythonObjects* python);

  const BlockTable& blocks() const { return blocks_; }
  const Groups& groups() const { return groups_; }
  GroupNumber group_of(Index block) const { return group_numbers_[block]; }
  std::vector<GroupNumber> take_group_numbers() && { return std::move(group_numbers_); }
  // False if there were more edges than can be numbered, which takes over a billion.
  bool is_whole() const { return edges_.size() <= UINT32_MAX; }

  // Whether Python's collector has the block in its lists. Their links are no edges, or each object would
  // seem to hold the next. A buffer can pass for such an object, so whatever a link leads to counts too.
  bool is_tracked(Index block) const { return is_tracked_[block] || is_linked_[block]; }
  bool is_collectors_link(Index block, uint64_t pointer) const;
  const std::vector<uint64_t>& python_modules() const { return python_modules_; }

  // These start loads from memory that the next questions about the block would wait for.
  void prefetch(Index block) const {
    blocks_.prefetch(block);
    __builtin_prefetch(&group_numbers_[block]);
    __builtin_prefetch(&first_edges_[block]);
  }
  void prefetch_edges(Index block) const {
    if (has_edges(block)) __builtin_prefetch(&edges_[first_edges_[block]]);
  }

  bool has_edges(Index block) const { return first_edges_[block] != first_edges_[block + 1]; }
  template <class Visit>
  void for_each_edge(Index block, const Visit& visit) const {
    auto byte = edges_.begin() + first_edges_[block];
    Index target = block;
    for (uint32_t left = first_edges_[block + 1] - first_edges_[block]; left > 0;) {
      uint32_t step = 0;
      for (int shift = 0, more = 1; more != 0; shift += 7, left--, ++byte) {
        step |= (*byte & 0x7fU) << shift;
        more = *byte & 0x80;
      }
      target += (step >> 1) ^ -(step & 1);
      visit(target);
    }
  }

 private:
  void add_block(Index index, Reader& reader, CppClasses& classes, PythonObjects* python);
  std::optional<GroupNumber> group_by_class(std::span<const uint64_t> head, CppClasses& classes);
  bool is_leftover_link(uint64_t address, Reader& reader) const;
  void add_edge(Index previous, Index target);

  const BlockTable& blocks_;
  const RangeSet& heaps_;
  std::vector<std::pair<uint64_t, Index>> chunk_pointers_;  // Those of the block that is being read.
  Groups groups_;
  std::vector<GroupNumber> group_numbers_;
  std::vector<bool> is_tracked_;
  std::vector<bool> is_linked_;
  std::vector<uint8_t> link_offsets_;  // By group.
  absl::flat_hash_map<std::pair<const std::string*, size_t>, GroupNumber> class_groups_;
  std::vector<uint64_t> python_modules_;
  // Each target is a difference from the one before, in the variable-length form that protobuf gives sint32.
  std::deque<uint8_t> edges_;
  std::vector<uint32_t> first_edges_;
};

}  // namespace allocprof::inspect
