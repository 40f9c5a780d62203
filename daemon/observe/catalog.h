// Which files hold which allocators. Each version of a file is examined once.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "daemon/capture/probe_set.h"
#include "daemon/process/address_space.h"
#include "daemon/runtimes/custom/pools.h"

namespace allocprof {

class Catalog {
 public:
  struct Entry {
    std::shared_ptr<const capture::ProbeSet> set;  // Null if there is nothing to probe.
    std::vector<std::string> gaps;
    std::shared_ptr<const std::vector<runtimes::Collector>> collectors;  // Those in `set`; may be null.
    std::string pools;                                                   // Those that were looked for in it.
    std::shared_ptr<const capture::ProbeSet> light_set;  // With the collectors' light points; may be null.
    // It is the C library, or a program with a malloc of its own: the gate covers nothing that loads later.
    bool ends_gates_search = false;

    auto set_for(bool is_adaptive) const { return is_adaptive && light_set ? light_set : set; }
  };

  // If `only_files` is not empty, no other file is probed.
  Catalog(capture::Programs& programs, std::vector<std::string> only_files)
      : programs_(programs), only_files_(std::move(only_files)) {}

  Entry look_up(const std::shared_ptr<const process::Module>& module);
  const std::vector<std::string>& only_files() const { return only_files_; }
  // The number that events carry for this value of the `allocator` label.
  // Builds of one allocator that round differently get a number each.
  uint8_t allocator_number(const std::string& name, runtimes::SizeRule real_size = nullptr);
  // See Pools::learn. Files that a new pool is in are examined again.
  Result<std::vector<std::string>> learn_pools(const wire::AttachRequest& request,
                                               const std::vector<Pid>& pids, process::Modules& modules);
  const std::vector<std::string>& allocator_names() const { return allocator_names_; }
  // Null if the allocator's blocks are as large as was asked.
  runtimes::SizeRule size_rule(uint8_t allocator) const { return size_rules_[allocator]; }
  void forget_closed_files();
  // Whether any file so far had a garbage collector.
  bool has_collectors() const { return !collector_programs_.empty(); }
  void forget_ended_images();
  // Tells the kernel programs of an interpreter in this mapping, if there is one.
  void introduce_interpreter(Pid pid, uint32_t generation, const process::Mapping& mapping);

 private:
  Entry examine(const process::Module& module);
  Result<> add_collector(const runtimes::Collector& collector, capture::ProbeSet& set);
  std::shared_ptr<const capture::ProbeSet> lighten(const Entry& entry);
  bool is_allowed(const capture::FileIdentity& identity);

  capture::Programs& programs_;
  std::vector<std::string> only_files_;
  // By object, loaded when first needed.
  absl::flat_hash_map<const std::byte*, Result<std::shared_ptr<capture::CollectorPrograms>>>
      collector_programs_;
  Pools pools_;
  std::vector<std::string> allocator_names_{""};
  std::array<runtimes::SizeRule, 256> size_rules_{};
  absl::flat_hash_map<uint32_t, std::pair<std::weak_ptr<const process::Module>, Entry>> entries_;
};

}  // namespace allocprof
