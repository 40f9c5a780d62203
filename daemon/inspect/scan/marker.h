// Marks the blocks that roots lead to, breadth first, and notes by which way each was reached. A way is a
// root and the groups after it. When it comes back to a group, as along a list, it goes on from where it
// first met that group, so a million nodes share one way.
#pragma once

#include "daemon/inspect/scan/block_graph.h"

namespace allocprof::inspect {

// The paths of lost blocks start with one of these in place of a root.
constexpr const char* kNothing = "nothing";
constexpr const char* kCycle = "a cycle";

struct Holder {
  std::vector<std::string> path;  // The root, and then the groups between.
  uint64_t bytes = 0;
};

class Marker {
 public:
  using Index = BlockTable::Index;
  using Way = uint32_t;
  enum class Reach : uint8_t { kHeld, kUndecided, kLost };

  explicit Marker(const BlockGraph& graph);

  const BlockGraph& graph() const { return graph_; }
  // Roots of one name are one root.
  Way root(const std::string& name, Reach reach = Reach::kHeld);
  // Marks the block, if it is not marked yet. spread() then marks all that it leads to.
  void mark(Way from, Index block);
  void spread();
  // Marks all the rest as lost: first what nothing points to and what that holds, and then the cycles.
  void mark_rest_as_lost();

  bool is_marked(Index block) const { return is_marked_[block]; }
  const std::vector<bool>& marks() const { return is_marked_; }
  struct Unmarked {
    uint64_t bytes = 0;
    uint64_t blocks = 0;
  };
  const std::vector<Unmarked>& unmarked() const { return unmarked_; }  // By group.
  bool has_unmarked() const {
    return std::ranges::any_of(unmarked_, [](const Unmarked& group) { return group.blocks != 0; });
  }

  struct GroupReach {
    std::array<uint64_t, 3> bytes{};  // By Reach, as is the next.
    std::array<uint64_t, 3> blocks{};
    std::vector<Holder> holders;       // The largest few.
    std::vector<Holder> lost_holders;  // The same for the lost blocks.
  };
  // By group.
  std::vector<GroupReach> summarize() const;

 private:
  static constexpr Way kNoWay = UINT32_MAX;
  struct Step {
    Way before = kNoWay;  // kNoWay for a root.
    uint32_t number = 0;  // Of its group, or of a root's name.
    Reach reach = Reach::kHeld;
    uint64_t bytes = 0;
    uint64_t blocks = 0;
  };

  void mark_targets();
  Way follow(Way from, GroupNumber group);
  Way add_step(Way before, uint32_t number, Reach reach);
  Holder holder_at(Way way) const;

  const BlockGraph& graph_;
  std::vector<bool> is_marked_;
  std::vector<Unmarked> unmarked_;
  std::deque<std::pair<Index, Way>> queue_;
  std::vector<std::pair<Index, Way>> targets_;  // Those of a batch of the queue.
  std::vector<Step> steps_;
  std::vector<std::string> root_names_;
  absl::flat_hash_map<std::pair<std::string, Reach>, Way> roots_;
  absl::flat_hash_map<std::pair<Way, GroupNumber>, Way> next_steps_;
  std::array<Way, 3> overflow_roots_{};  // By Reach.
};

}  // namespace allocprof::inspect
