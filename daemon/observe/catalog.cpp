#include "daemon/observe/catalog.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/files.h"
#include "daemon/binary/code_movers.h"

namespace allocprof::observe {
namespace {

bool exports_symbol(const process::Module& module, std::string_view name) {
  return std::ranges::any_of(module.file->find_symbols({name}), &binary::Symbol::is_exported);
}

std::string list_briefly(const std::vector<std::string>& names) {
  constexpr size_t kMostNames = 4;
  if (names.size() <= kMostNames) return fmt::format("{}", fmt::join(names, ", "));
  return fmt::format("{} and {} more", fmt::join(names.begin(), names.begin() + kMostNames, ", "),
                     names.size() - kMostNames);
}

bool is_ready(const std::shared_future<Catalog::EntryPointer>& entry) {
  return entry.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace

// Files are looked up by path each time, so that a file that replaces an allowed one is allowed too.
bool Catalog::is_allowed(const capture::FileIdentity& identity) {
  return only_files_.empty() || std::ranges::any_of(only_files_, [&](const std::string& path) {
           return open_file(path, O_RDONLY).and_then([&](const Fd& file) {
             return programs_.identify(file.get());
           }) == identity;
         });
}

Result<std::shared_ptr<capture::CollectorPrograms>> Catalog::programs_of(
    const runtimes::Collector& collector) {
  // Only this thread adds to the table, so it may look without the lock.
  if (const auto known = collector_programs_.find(collector.object.data());
      known != collector_programs_.end())
    return known->second;
  auto loaded = capture::CollectorPrograms::load(programs_, collector.object);
  const std::lock_guard lock(collector_programs_mutex_);
  return collector_programs_[collector.object.data()] = std::move(loaded);
}

Result<> Catalog::add_collector(const runtimes::Collector& collector, capture::ProbeSet& set) {
  return programs_of(collector).and_then([&](const auto& programs) {
    return set.add(collector, programs, registry_.number_of(collector.name));
  });
}

// Makes the set in which each collector's light points stand in for its usual ones, if any has them.
SetPointer Catalog::lighten(const Entry& entry) {
  if (std::ranges::all_of(*entry.collectors, [](const auto& one) { return one.light_points.empty(); }))
    return nullptr;
  capture::ProbeSet set = *entry.set;
  std::erase_if(set.probes, [](const capture::Probe& probe) { return probe.collector != nullptr; });
  for (runtimes::Collector collector : *entry.collectors) {
    if (!collector.light_points.empty()) collector.points = collector.light_points;
    if (!add_collector(collector, set)) return nullptr;
  }
  set.probes.shrink_to_fit();
  set.allocators = entry.set->allocators;
  return std::make_shared<const capture::ProbeSet>(std::move(set));
}

void Catalog::introduce_interpreter(Pid pid, uint32_t generation, const process::Mapping& mapping,
                                    const Entry& entry) {
  const auto bias = entry.set && entry.set->interpreter ? runtimes::bias_of(mapping) : std::nullopt;
  if (!bias) return;
  ap_interpreter interpreter = *entry.set->interpreter;
  interpreter.generation = generation;
  interpreter.bias = *bias;
  // This fails only for a process that has ended.
  (void)programs_.set_interpreter(pid, interpreter);
}

void Catalog::forget_ended_images() {
  const std::lock_guard lock(collector_programs_mutex_);
  for (const auto& [object, programs] : collector_programs_) {
    if (programs) (*programs)->forget_ended_images(programs_);
  }
}

Catalog::Entry Catalog::examine(const process::Module& module, const Pools& pools) {
  runtimes::Findings findings = runtimes::recognise(*module.file, module.root.get());
  const size_t without_pools = findings.allocators.size();
  pools.recognise(module, findings);
  Entry entry{.uncovered = std::move(findings.gaps), .has_pool = findings.allocators.size() > without_pools};
  entry.uncovered_runtime = std::move(findings.uncovered_runtime);
  entry.unknown_entry_points = list_briefly(findings.unknown_entry_points);
  const bool allocates = !findings.allocators.empty() || !findings.collectors.empty();
  if (allocates || module.is_program)
    entry.ends_gates_search = exports_symbol(module, module.is_program ? "malloc" : "__libc_start_main");
  if (!allocates) return entry;
  entry.is_gateable = !module.is_program && !entry.has_pool && findings.collectors.empty() &&
                      exports_symbol(module, "malloc");
  entry.is_dynamic_linker = entry.is_gateable && exports_symbol(module, "_dl_debug_addr");

  const auto identity = programs_.identify(module.file->fd());
  if (!identity || !is_allowed(*identity)) {
    entry.why_not_probed = identity ? "--probe-only leaves it out" : identity.error().message;
    return entry;
  }
  // Not even in a process that is past its move: probes outlive an exec, and reach the processes it starts.
  if (binary::may_move_own_code(*module.file)) {
    entry.why_not_probed =
        "that file can copy its code onto huge pages, where a probe would kill the process";
    return entry;
  }
  capture::ProbeSet set{module.file, *identity};
  for (const runtimes::Allocator& allocator : findings.allocators) {
    set.allocators.push_back(allocator.name);
    entry.allocators.push_back(registry_.number_of(allocator.name, allocator.real_size));
    for (const runtimes::ProbePoint& point : allocator.points)
      set.probes.push_back(capture::make_probe(*module.file, point, entry.allocators.back()));
  }
  std::erase_if(findings.collectors, [&](const runtimes::Collector& collector) {
    const auto added = add_collector(collector, set);
    if (added) {
      entry.allocators.push_back(registry_.number_of(collector.name));
      if (const Result<> walker = programs_of(collector).value()->walker_status(); !walker) {
        entry.uncovered.push_back(fmt::format("The stacks of malloc and mmap lack their {} frames: {}.",
                                              collector.name, walker.error().message));
      }
    } else {
      entry.uncovered.push_back(
          fmt::format("The {} heap is not covered: {}.", collector.name, added.error().message));
    }
    return !added;
  });
  if (set.allocators.empty()) return entry;
  entry.set = std::make_shared<const capture::ProbeSet>(std::move(set));
  if (findings.collectors.empty()) return entry;
  entry.collectors = std::make_shared<const std::vector<runtimes::Collector>>(std::move(findings.collectors));
  registry_.set_collectors(module.id, entry.collectors);
  entry.light_set = lighten(entry);
  return entry;
}

std::shared_future<Catalog::EntryPointer> Catalog::request(const ModulePointer& module) {
  const auto [slot, is_new] = slots_.try_emplace(module->id);
  slot->second.module = module;
  if (!is_new) return slot->second.entry;
  const auto promise = std::make_shared<std::promise<EntryPointer>>();
  slot->second.entry = promise->get_future();
  slot->second.pools = pools_->description_for(*module);
  if (!module->file || module->is_profiler_code) {
    promise->set_value(std::make_shared<const Entry>());
    return slot->second.entry;
  }
  requested_++;
  examiner_.run([this, module, promise, pools = pools_] {
    promise->set_value(std::make_shared<const Entry>(examine(*module, *pools)));
    examined_++;
    on_examined_();
  });
  return slot->second.entry;
}

Catalog::EntryPointer Catalog::find(const ModulePointer& module) {
  const auto entry = request(module);
  return is_ready(entry) ? entry.get() : nullptr;
}

void Catalog::set_pools(Pools pools) {
  pools_ = std::make_shared<const Pools>(std::move(pools));
  absl::erase_if(slots_, [&](const auto& entry) {
    const auto module = entry.second.module.lock();
    return !module || entry.second.pools != pools_->description_for(*module);
  });
}

void Catalog::forget_closed_files() {
  for (auto& [id, slot] : slots_) {
    const Entry* entry = is_ready(slot.entry) ? slot.entry.get().get() : nullptr;
    const bool is_probed =
        entry != nullptr && (entry->set.use_count() > 1 || entry->light_set.use_count() > 1);
    slot.while_probed = is_probed && entry->collectors ? slot.module.lock() : nullptr;
  }
  absl::erase_if(slots_, [](const auto& entry) { return entry.second.module.expired(); });
}

}  // namespace allocprof::observe
