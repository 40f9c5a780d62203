#include "daemon/heap/block_table.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace allocprof::heap {
namespace {

// A leaf is searched and copied whole. Smaller ones would spend more memory on nodes than on blocks.
constexpr size_t kLeafBlocks = 32;
// Each level takes 4 bits of a 64-bit hash.
constexpr unsigned kDeepest = 16;

// Blocks within 128 bytes hash alike and share a leaf, so a child that changes one area copies few leaves.
size_t digit(uint64_t key, unsigned depth) {
  const uint64_t hash = (key >> 7) * 0x9e3779b97f4a7c15ULL;
  return hash >> (60 - 4 * depth) & 15;
}

bool is_empty(const BlockTable::Node& node) {
  return node.blocks.empty() && std::ranges::all_of(node.children, std::logical_not<>());
}

}  // namespace

BlockTable BlockTable::forked(ImageId writer) const {
  BlockTable copy(writer);
  copy.root_ = root_;
  return copy;
}

BlockTable::Node& BlockTable::writable(std::shared_ptr<Node>& slot) const {
  if (!slot) {
    slot = std::make_shared<Node>();
  } else if (slot.use_count() > 1) {
    slot = std::make_shared<Node>(*slot);
  }
  // A snapshot on another thread may have only just let go of this node.
  std::atomic_thread_fence(std::memory_order_acquire);
  slot->writer = writer_;
  return *slot;
}

void BlockTable::split(Node& leaf, unsigned depth) const {
  leaf.children.resize(kFanOut);
  for (const Block& block : std::exchange(leaf.blocks, {})) {
    writable(leaf.children[digit(block.key, depth)]).blocks.push_back(block);
  }
}

std::optional<Block> BlockTable::insert(const Block& block) {
  Node* node = &writable(root_);
  for (unsigned depth = 0;; depth++) {
    if (node->children.empty()) {
      const auto same = std::ranges::find(node->blocks, block.key, &Block::key);
      if (same != node->blocks.end()) return std::exchange(*same, block);
      if (node->blocks.size() < kLeafBlocks || depth == kDeepest) break;
      split(*node, depth);
    }
    node = &writable(node->children[digit(block.key, depth)]);
  }
  node->blocks.push_back(block);
  return std::nullopt;
}

const Block* BlockTable::find(uint64_t key) const {
  const Node* node = root_.get();
  for (unsigned depth = 0; node != nullptr && !node->children.empty(); depth++) {
    node = node->children[digit(key, depth)].get();
  }
  if (node == nullptr) return nullptr;
  const auto found = std::ranges::find(node->blocks, key, &Block::key);
  return found == node->blocks.end() ? nullptr : &*found;
}

std::optional<Block> BlockTable::erase(uint64_t key, uint64_t born_before) {
  // Looking first keeps the many frees of untracked blocks from copying shared nodes.
  const Block* block = find(key);
  if (block == nullptr || block->born > born_before) return std::nullopt;
  return erase_from(root_, key, 0);
}

Block BlockTable::erase_from(std::shared_ptr<Node>& slot, uint64_t key, unsigned depth) const {
  Node& node = writable(slot);
  Block erased;
  if (node.children.empty()) {
    erased = std::exchange(*std::ranges::find(node.blocks, key, &Block::key), node.blocks.back());
    node.blocks.pop_back();
  } else {
    erased = erase_from(node.children[digit(key, depth)], key, depth + 1);
  }
  if (is_empty(node)) slot.reset();
  return erased;
}

void BlockTable::take_own(const std::function<bool(const Block&)>& take) { take_from(root_, take); }

void BlockTable::take_from(std::shared_ptr<Node>& slot, const std::function<bool(const Block&)>& take) const {
  if (!slot || slot->writer != writer_) return;
  Node& node = writable(slot);
  std::erase_if(node.blocks, [&](const Block& block) { return block.origin == writer_ && take(block); });
  node.blocks.shrink_to_fit();
  for (auto& child : node.children) take_from(child, take);
  if (is_empty(node)) slot.reset();
}

}  // namespace allocprof::heap
