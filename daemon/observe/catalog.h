// Which files hold which allocators, and the probes for them. Each version of a file is examined once, in the
// background, since that can mean disassembling it and loading a runtime's kernel programs.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/capture/background.h"
#include "daemon/capture/probe_set.h"
#include "daemon/process/address_space.h"
#include "daemon/process/remarks.h"
#include "daemon/runtimes/custom/pools.h"
#include "daemon/runtimes/registry.h"

namespace allocprof::observe {

using ModulePointer = std::shared_ptr<const process::Module>;
using SetPointer = std::shared_ptr<const capture::ProbeSet>;

class Catalog {
 public:
  struct Entry {
    SetPointer set_for(bool is_adaptive) const { return is_adaptive && light_set ? light_set : set; }

    SetPointer set;                             // Null if there is nothing to probe.
    SetPointer light_set;                       // With the collectors' light points; may be null.
    std::vector<uint8_t> allocators;            // The numbers of those in `set`, each once.
    runtimes::Registry::Collectors collectors;  // May be null.
    std::vector<std::string> uncovered;         // A sentence for each heap in it that cannot be profiled.
    std::string uncovered_runtime;
    std::string unknown_entry_points;  // As a list for people.
    std::string why_not_probed;
    bool has_pool = false;
    bool is_gateable = false;        // It is a library that exports malloc, and has no other kind of heap.
    bool is_dynamic_linker = false;  // As musl is.
    // It is the C library, or a program with a malloc of its own: the gate covers nothing that loads later.
    bool ends_gates_search = false;
  };
  using EntryPointer = std::shared_ptr<const Entry>;

  // If `only_files` is not empty, no other file is probed. `on_examined` is called on another thread.
  Catalog(capture::Programs& programs, runtimes::Registry& registry, std::vector<std::string> only_files,
          std::function<void()> on_examined)
      : programs_(programs),
        registry_(registry),
        only_files_(std::move(only_files)),
        on_examined_(std::move(on_examined)) {}

  // Null until the file has been examined, which this sets going.
  EntryPointer find(const ModulePointer& module);
  // For the rare caller that cannot go on without it.
  EntryPointer wait_for(const ModulePointer& module) { return request(module).get(); }
  // Files are examined in order, so each one of the first is done once the second has reached its count.
  uint64_t requested() const { return requested_; }
  uint64_t examined() const { return examined_; }

  const std::vector<std::string>& only_files() const { return only_files_; }
  const Pools& pools() const { return *pools_; }
  // Files that a new pool is in are examined again.
  void set_pools(Pools pools);
  void forget_closed_files();
  void forget_ended_images();
  // Tells the kernel programs of an interpreter in this mapping, if there is one.
  void introduce_interpreter(Pid pid, uint32_t generation, const process::Mapping& mapping,
                             const Entry& entry);

 private:
  struct Slot {
    ModulePointer::weak_type module;
    ModulePointer while_probed;  // Keeps its id, by which the ring's reader finds its collectors.
    std::string pools;           // Those that were looked for in it.
    std::shared_future<EntryPointer> entry;
  };
  std::shared_future<EntryPointer> request(const ModulePointer& module);
  // These run in the background.
  Entry examine(const process::Module& module, const Pools& pools);
  Result<std::shared_ptr<capture::CollectorPrograms>> programs_of(const runtimes::Collector& collector);
  Result<> add_collector(const runtimes::Collector& collector, capture::ProbeSet& set);
  SetPointer lighten(const Entry& entry);
  bool is_allowed(const capture::FileIdentity& identity);

  capture::Programs& programs_;
  runtimes::Registry& registry_;
  const std::vector<std::string> only_files_;
  const std::function<void()> on_examined_;
  std::shared_ptr<const Pools> pools_ = std::make_shared<Pools>();
  absl::flat_hash_map<uint32_t, Slot> slots_;  // By module.
  uint64_t requested_ = 0;
  std::atomic<uint64_t> examined_ = 0;

  std::mutex collector_programs_mutex_;
  // By object, loaded when first needed.
  absl::flat_hash_map<const std::byte*, Result<std::shared_ptr<capture::CollectorPrograms>>>
      collector_programs_;
  capture::Background examiner_{1};  // Last, so that its jobs end first.
};

}  // namespace allocprof::observe
