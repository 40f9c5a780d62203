// The processes being profiled, and what their starts and ends mean for images and heaps.
#pragma once

#include <absl/container/node_hash_map.h>

#include "daemon/ingest/images.h"
#include "daemon/observe/target.h"

namespace allocprof {

class Targets {
 public:
  // With `hide_unprobed`, a process in which no allocator is probed leaves no record.
  Targets(Images& images, heap::Ledger& ledger, bool hide_unprobed)
      : images_(images), ledger_(ledger), hide_unprobed_(hide_unprobed) {}

  Target* find(Pid pid);
  absl::node_hash_map<Pid, Target>& all() { return targets_; }
  heap::PageLedger& pages() { return images_.pages(); }
  bool is_hidden(const Target& target) const;

  // For a process that is already running; /proc describes it.
  Target& adopt(Pid pid, uint32_t generation, std::shared_ptr<const Policy> policy);
  void link_to_parent(Target& target, Pid parent);
  Target& fork(Target& parent, Pid pid, uint32_t generation, bool shares_memory, uint64_t time);
  // The target stays, with a new and empty image.
  void exec(Target& target, uint32_t generation, uint64_t time);
  // The target is destroyed.
  void end(Target& target, wire::Image::End how, uint64_t time);

  static void describe_from_proc(Target& target);
  static void note_cgroup(Target& target);

 private:
  Target& add(Pid pid, uint32_t generation, wire::Image& image, std::shared_ptr<const Policy> policy);
  void end_image(Target& target, wire::Image::End how, uint64_t time);
  void pass_on_heap(const Target& owner, uint64_t time);

  Images& images_;
  heap::Ledger& ledger_;
  bool hide_unprobed_;
  absl::node_hash_map<Pid, Target> targets_;
};

}  // namespace allocprof
