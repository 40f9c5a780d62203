// Gives each distinct stack a number, by storing stacks as a tree of nodes, each a frame and its caller. It
// runs for every sampled allocation, so two caches spare most of its hash look-ups. Numbers never change, and
// the table never shrinks; once it is full, new stacks are cut short.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <bit>
#include <optional>
#include <span>
#include <vector>

#include "daemon/stacks/stacks.h"

namespace allocprof::stacks {

class StackTable {
 public:
  explicit StackTable(size_t max_nodes);
  StackTable(const StackTable&) = delete;
  StackTable& operator=(const StackTable&) = delete;

  StackId intern(std::span<const FrameId> innermost_first);
  const StackTree& nodes() const { return nodes_; }
  uint64_t overflowed_stacks() const { return overflowed_stacks_; }

 private:
  // Lets the index hold ids alone, at a third of the memory, and still be searched by node.
  struct ByContent {
    using is_transparent = void;
    const StackTree* nodes;

    static uint64_t key(StackNode node) { return std::bit_cast<uint64_t>(node); }
    uint64_t key(StackId id) const { return key((*nodes)[id]); }
    size_t operator()(auto value) const { return absl::Hash<uint64_t>{}(key(value)); }
    bool operator()(auto left, auto right) const { return key(left) == key(right); }
  };

  struct Step {
    FrameId frame = 0;
    StackId id = 0;
  };

  // Returns none if that would take more than `limit` nodes in all.
  std::optional<StackId> intern_within(std::span<const FrameId> innermost_first, size_t limit);
  std::optional<StackId> intern_node(StackNode node, bool may_add);

  size_t max_nodes_;
  StackTree nodes_;
  absl::flat_hash_set<StackId, ByContent, ByContent> index_;
  // For each node, the callee that followed it last time. It most likely does again, which spares the index.
  std::vector<StackId> last_callee_;
  std::vector<Step> latest_;  // The last stack, from its root. The next one mostly starts in the same way.
  uint64_t overflowed_stacks_ = 0;
};

}  // namespace allocprof::stacks
