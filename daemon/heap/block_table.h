// The live blocks of one heap, by address. It is a hash trie whose copies share their nodes, because a plain
// hash table would have to be copied at every fork and every query. Here either costs one pointer, and a
// later change copies only the path to it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace allocprof::heap {

using ImageId = uint32_t;
using SiteId = uint32_t;

// Two allocators may hand out the same address, as when a pool's first block starts a malloc'd chunk.
constexpr uint64_t block_key(uint8_t allocator, uint64_t address) {
  return uint64_t{allocator} << 56 ^ address;
}

struct Block {
  uint64_t key = 0;
  uint64_t born = 0;  // With `key`, the block's identity across forks.
  uint64_t size = 0;
  uint64_t real_size = 0;  // What the allocator gave; 0 if that is `size`.
  double chance = 1;       // Of having been sampled.
  SiteId site = 0;
  ImageId origin = 0;
};

class BlockTable {
 public:
  // A branch if it has children, else a leaf.
  struct Node {
    ImageId writer = 0;  // The last image to change it. An image's own blocks lie only under nodes it wrote.
    std::vector<Block> blocks;
    std::vector<std::shared_ptr<Node>> children;
  };
  static constexpr size_t kFanOut = 16;

  explicit BlockTable(ImageId writer) : writer_(writer) {}
  BlockTable forked(ImageId writer) const;

  // Returns the block that had the same key.
  std::optional<Block> insert(const Block& block);
  const Block* find(uint64_t key) const;
  std::optional<Block> erase(uint64_t key, uint64_t born_before);
  // Offers each block that this table's writer allocated, and erases those for which `take` is true.
  void take_own(const std::function<bool(const Block&)>& take);
  void clear() { root_.reset(); }

  const Node* root() const { return root_.get(); }

  template <class Visit>
  static void for_each(const Node* node, const Visit& visit) {
    if (node == nullptr) return;
    for (const Block& block : node->blocks) visit(block);
    for (const auto& child : node->children) for_each(child.get(), visit);
  }

 private:
  Node& writable(std::shared_ptr<Node>& slot) const;
  void split(Node& leaf, unsigned depth) const;
  Block erase_from(std::shared_ptr<Node>& slot, uint64_t key, unsigned depth) const;
  void take_from(std::shared_ptr<Node>& slot, const std::function<bool(const Block&)>& take) const;

  ImageId writer_;
  std::shared_ptr<Node> root_;
};

}  // namespace allocprof::heap
