// The tree of process images, each of which lasts from a fork or exec to the next exec or exit. A server can
// fork for ever, so this also picks the ended images whose totals should be folded into their parents, which
// keeps the tree bounded.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <optional>
#include <set>

namespace allocprof::process {

using ImageId = uint32_t;

class Lineage {
 public:
  // Ids start at 1 and are never reused. A parent of 0 is none.
  ImageId add(ImageId parent);
  void set_parent(ImageId image, ImageId parent);
  void end(ImageId image);
  // The image's children become children of its parent.
  void remove(ImageId image);

  ImageId parent_of(ImageId image) const;
  bool has_children(ImageId image) const;
  size_t ended_count() const { return ended_leaves_.size() + ended_ancestors_.size(); }
  // Returns the childless image that ended first. Images with children are offered only once there are more
  // than `max_ancestors` of them, as when a program execs itself for ever.
  std::optional<ImageId> next_to_fold(size_t max_ancestors) const;

 private:
  struct Node {
    ImageId parent = 0;
    uint64_t end_order = 0;  // 0 while it runs.
    absl::flat_hash_set<ImageId> children;
  };
  using Queue = std::set<std::pair<uint64_t, ImageId>>;
  void requeue(ImageId image);

  ImageId last_id_ = 0;
  uint64_t ends_ = 0;
  absl::flat_hash_map<ImageId, Node> nodes_;
  Queue ended_leaves_;
  Queue ended_ancestors_;
};

}  // namespace allocprof::process
