#include "daemon/stacks/stack_table.h"

#include <algorithm>

namespace allocprof::stacks {
namespace {

constexpr StackId kTruncatedStack = 1;
// This is mostly enough to get past an allocator's wrappers to the site.
constexpr size_t kFramesKeptWhenFull = 4;

}  // namespace

StackTable::StackTable(size_t max_nodes)
    : max_nodes_(std::min<size_t>(max_nodes, UINT32_MAX)),
      nodes_{{}, {kTruncatedFrame, 0}},
      index_({kTruncatedStack}, 0, ByContent{&nodes_}, ByContent{&nodes_}),
      last_callee_(nodes_.size()) {}

StackId StackTable::intern(std::span<const FrameId> innermost_first) {
  if (const auto id = intern_within(innermost_first, max_nodes_ - max_nodes_ / 8)) return *id;

  // The last eighth of the table is for the innermost frames, which say most about an allocation.
  ++overflowed_stacks_;
  const auto innermost = innermost_first.first(std::min(innermost_first.size(), kFramesKeptWhenFull));
  std::vector<FrameId> kept(innermost.begin(), std::ranges::find(innermost, kTruncatedFrame));
  kept.push_back(kTruncatedFrame);
  return intern_within(kept, max_nodes_).value_or(kTruncatedStack);
}

std::optional<StackId> StackTable::intern_within(std::span<const FrameId> innermost_first, size_t limit) {
  const auto shared = std::ranges::mismatch(latest_.begin(), latest_.end(), innermost_first.rbegin(),
                                            innermost_first.rend(), {}, &Step::frame);
  latest_.erase(shared.in1, latest_.end());
  StackId id = latest_.empty() ? 0 : latest_.back().id;
  for (size_t left = innermost_first.size() - latest_.size(); left > 0; --left) {
    const auto callee = intern_node({innermost_first[left - 1], id}, nodes_.size() + left <= limit);
    if (!callee) return std::nullopt;
    id = *callee;
    latest_.push_back({innermost_first[left - 1], id});
  }
  return id;
}

std::optional<StackId> StackTable::intern_node(StackNode node, bool may_add) {
  StackId id = last_callee_[node.caller];
  if (id != 0 && nodes_[id].location == node.location) return id;

  if (const auto found = index_.find(node); found != index_.end()) {
    id = *found;
  } else if (may_add) {
    id = static_cast<StackId>(nodes_.size());
    nodes_.push_back(node);
    last_callee_.push_back(0);
    index_.insert(id);
  } else {
    return std::nullopt;
  }
  return last_callee_[node.caller] = id;
}

}  // namespace allocprof::stacks
