// Reads the kernel's events in order and applies them to the targets and the ledger. Where lineage events
// were lost, it notices and repairs from /proc.
#pragma once

#include <sys/eventfd.h>

#include <set>

#include "daemon/ingest/collectors.h"
#include "daemon/ingest/mapping_queue.h"
#include "daemon/observe/gate_keeper.h"
#include "daemon/observe/throttle.h"
#include "daemon/stacks/stacks.h"

namespace allocprof {

class Tracker {
 public:
  Tracker(capture::Kernel& kernel, process::Modules& modules, Targets& targets, Prober& prober,
          Throttle& throttle, GateKeeper& gate, Collectors& collectors, heap::Ledger& ledger);

  // Reads a bounded batch. True if there is more to read at once.
  bool read_some();
  // Reads everything that has happened so far.
  void catch_up();

  // Starts to profile a running process, all but Prober::activate(). Null if its fork is already in the ring.
  Result<Target*> adopt(Pid pid, const std::shared_ptr<const Policy>& policy, bool awaits_launch);
  void detach(std::span<const Pid> pids);
  // For processes that the kernel programs take on by themselves; null turns that off.
  void set_stranger_policy(std::shared_ptr<const Policy> policy);
  // Processes that may match a selector now, and not have done before.
  std::set<Pid> take_changed() { return std::exchange(changed_, {}); }
  uint64_t lost_mapping_batches() const { return lost_mapping_batches_; }

  // An eventfd that counts the targets that were OOM-killed.
  int oom_descriptor() const { return oom_kills_.get(); }

 private:
  bool read_up_to(uint64_t position, uint64_t end, uint64_t time);
  void handle(std::span<const std::byte> record);
  void on_allocation(Target& target, const ap_allocation& event, std::span<const std::byte> stack_bytes);
  runtimes::RealSize real_size_of(const Target& target, uint8_t allocator, const ap_block& block) const;
  void on_fork(Target& parent, const ap_fork& event);
  void on_exec(const ap_exec& event);
  void on_exit(Target& target, const ap_exit& event);

  Target* target_of(const ap_header& header);
  Target* repair(Pid pid, uint32_t generation, uint64_t time);
  void repair_all();
  void end_unseen(Target& target, uint64_t time);

  capture::Kernel& kernel_;
  Targets& targets_;
  Prober& prober_;
  Throttle& throttle_;
  GateKeeper& gate_;
  Collectors& collectors_;
  heap::Ledger& ledger_;
  MappingQueue mappings_;

  std::shared_ptr<const Policy> stranger_policy_;
  std::shared_ptr<const Policy> latest_policy_;
  std::set<Pid> changed_;
  Fd oom_kills_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  uint64_t repaired_losses_ = 0;
  uint64_t lost_mapping_batches_ = 0;
  bool mappings_need_repair_ = false;
};

}  // namespace allocprof
