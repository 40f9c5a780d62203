#include "daemon/stacks/stack_table.h"

#include <algorithm>

namespace allocprof::stacks {
namespace {

constexpr StackId kTruncatedStack = 1;
constexpr size_t kFramesKeptWhenFull = 4;

}  // namespace

StackTable::StackTable(size_t max_nodes)
    : max_nodes_(std::min<size_t>(max_nodes, UINT32_MAX)),
      nodes_{{}, {kTruncatedFrame, 0}},
      index_({kTruncatedStack}, 0, ByContent{&nodes_}, ByContent{&nodes_}) {}

StackId StackTable::intern(std::span<const FrameId> innermost_first) {
  if (extend_path(innermost_first, max_nodes_ - max_nodes_ / 8)) return path_.back();

  // The last eighth of the table is for the innermost frames, which say most about an allocation.
  ++overflowed_stacks_;
  const auto innermost = innermost_first.first(std::min(innermost_first.size(), kFramesKeptWhenFull));
  std::vector<FrameId> kept(innermost.begin(), std::ranges::find(innermost, kTruncatedFrame));
  kept.push_back(kTruncatedFrame);
  return extend_path(kept, max_nodes_) ? path_.back() : kTruncatedStack;
}

bool StackTable::extend_path(std::span<const FrameId> innermost_first, size_t limit) {
  size_t left = innermost_first.size();
  size_t shared = 1;
  while (left > 0 && shared < path_.size() && nodes_[path_[shared]].frame == innermost_first[left - 1]) {
    ++shared;
    --left;
  }
  path_.resize(shared);

  for (; left > 0; --left) {
    const Node node{innermost_first[left - 1], path_.back()};
    if (const auto found = index_.find(node); found != index_.end()) {
      path_.push_back(*found);
      continue;
    }
    if (nodes_.size() + left > limit) return false;
    path_.push_back(static_cast<StackId>(nodes_.size()));
    nodes_.push_back(node);
    index_.insert(path_.back());
  }
  return true;
}

}  // namespace allocprof::stacks
