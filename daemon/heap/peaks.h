// Remembers what was live when the heap was largest, for `--at peak`. The peak of several processes is not
// the sum of their peaks, so it keeps a Gauge for each image, for each process with its descendants, and for
// all processes. A tree counts each block once, for as long as any of its running images holds it.
#pragma once

#include <absl/container/node_hash_map.h>

#include "daemon/heap/gauge.h"

namespace allocprof::heap {

class Peaks {
 public:
  // Each level costs every allocation below it one more update.
  static constexpr int kDeepestTree = 12;

  explicit Peaks(const Ledger& ledger) : ledger_(ledger) {}

  void open(ImageId image);
  // Puts `image` in its parent's tree. Call it before the image holds anything.
  void link(ImageId image, ImageId parent, bool by_exec);
  // Call it after the ledger has given `child` its blocks.
  void fork(ImageId parent, ImageId child);
  void hold(ImageId image, const Block& block, const Amount& amount);
  // Call it after the block has left the image's table.
  void release(ImageId image, const Block& block, const Amount& amount);
  // For a block that `image` alone holds.
  void change_site(ImageId image, const Block& block, const Amount& amount, SiteId site);
  // Call these three before the ledger changes the tables.
  void end(ImageId image);
  void rescale(uint64_t old_thinning_bytes);
  void forget_inherited(ImageId image);
  void erase(ImageId image);

  double live_bytes() const { return all_->gauge.bytes(); }
  std::vector<Peak> snapshot() const;
  // Takes the peaks of `images` and of their trees, and not that of all processes.
  std::vector<Peak> snapshot(std::span<const ImageId> images) const;

 private:
  struct Tree {
    Gauge gauge;
    std::shared_ptr<Tree> outer;
    int depth = 0;
    size_t running = 0;
    absl::flat_hash_map<ImageId, std::vector<ImageId>> families;  // Running images that may share blocks.
  };
  struct Member {
    Gauge own;
    std::shared_ptr<Tree> tree;  // The smallest that it is in.
    bool is_root = false;        // Of `tree`.
    bool running = true;
    ImageId family = 0;  // Once it has forked or inherited.
  };

  Member* running(ImageId image);
  static void append_peaks(ImageId image, const Member& member, std::vector<Peak>& peaks);
  static void enter(Member& member, std::shared_ptr<Tree> tree);
  static void leave(Member& member, ImageId image);
  void join_family(Member& member, ImageId image);
  bool is_held_in(Tree& tree, ImageId family, const Block& block) const;
  // Adds `change` of each block that `image` holds, and no other image of the tree with an id under `below`.
  void shift(Tree& tree, ImageId image, ImageId below, const std::function<Amount(const Block&)>& change);
  std::function<Amount(const Block&)> amounts(double sign) const;

  const Ledger& ledger_;
  std::shared_ptr<Tree> all_ = std::make_shared<Tree>();
  absl::node_hash_map<ImageId, Member> members_;
};

}  // namespace allocprof::heap
