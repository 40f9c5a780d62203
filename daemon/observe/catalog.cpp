#include "daemon/observe/catalog.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>

#include "base/files.h"
#include "bpf/pages/page_events.h"
#include "daemon/observe/gate_standing.h"

namespace allocprof {

uint8_t Catalog::allocator_number(const std::string& name, runtimes::SizeRule real_size) {
  for (size_t number = 0; number < allocator_names_.size(); number++) {
    if (allocator_names_[number] == name && (real_size == nullptr || size_rules_[number] == real_size))
      return static_cast<uint8_t>(number);
  }
  if (allocator_names_.size() >= AP_FROM_FAULT) return 0;
  size_rules_[allocator_names_.size()] = real_size;
  allocator_names_.push_back(name);
  return static_cast<uint8_t>(allocator_names_.size() - 1);
}

// By path, so that a file that replaces an allowed one is allowed too.
bool Catalog::is_allowed(const capture::FileIdentity& identity) {
  return only_files_.empty() || std::ranges::any_of(only_files_, [&](const std::string& path) {
           return open_file(path, O_RDONLY).and_then([&](const Fd& file) {
             return programs_.identify(file.get());
           }) == identity;
         });
}

Result<> Catalog::add_collector(const runtimes::Collector& collector, capture::ProbeSet& set) {
  const auto [programs, is_new] = collector_programs_.try_emplace(collector.object.data());
  if (is_new) programs->second = capture::CollectorPrograms::load(programs_, collector.object);
  if (!programs->second) return fail(programs->second.error());
  const auto probes =
      capture::make_probes(*set.file, collector, *programs->second, allocator_number(collector.name));
  if (!probes) return fail(probes.error());
  set.allocators.push_back(collector.name);
  set.probes.insert(set.probes.end(), probes->begin(), probes->end());
  return {};
}

std::shared_ptr<const capture::ProbeSet> Catalog::lighten(const Entry& entry) {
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

void Catalog::introduce_interpreter(Pid pid, uint32_t generation, const process::Mapping& mapping) {
  const auto collectors = look_up(mapping.module).collectors;
  const auto bias = collectors ? runtimes::bias_of(mapping) : std::nullopt;
  if (!bias) return;
  for (const runtimes::Collector& collector : *collectors) {
    if (collector.interpreter == 0) continue;
    ap_interpreter interpreter{collector.interpreter, allocator_number(collector.name), 0, generation, *bias};
    for (size_t place = 0; place < AP_INTERPRETER_PLACES; place++)
      interpreter.places[place] = static_cast<uint32_t>(collector.parameters[place]);
    (void)programs_.set_interpreter(pid, interpreter);
  }
}

void Catalog::forget_ended_images() {
  for (const auto& [object, programs] : collector_programs_) {
    if (programs) (*programs)->forget_ended_images(programs_);
  }
}

Catalog::Entry Catalog::examine(const process::Module& module) {
  runtimes::Findings findings = runtimes::recognise(*module.file, module.root.get());
  pools_.recognise(module, findings);
  Entry entry{.gaps = std::move(findings.gaps), .pools = pools_.description_for(module)};
  const bool allocates = !findings.allocators.empty() || !findings.collectors.empty();
  if (allocates || module.is_program) {
    entry.ends_gates_search = exports_symbol(module, module.is_program ? "malloc" : "__libc_start_main");
  }
  if (!allocates) return entry;

  const auto identity = programs_.identify(module.file->fd());
  if (!identity || !is_allowed(*identity)) {
    entry.gaps.push_back(fmt::format("The allocator in {} is not probed: {}.", module.path,
                                     identity ? "--probe-only leaves it out" : identity.error().message));
    return entry;
  }
  capture::ProbeSet set{module.file, *identity};
  for (const runtimes::Allocator& allocator : findings.allocators) {
    set.allocators.push_back(allocator.name);
    const uint8_t number = allocator_number(allocator.name, allocator.real_size);
    for (const runtimes::ProbePoint& point : allocator.points) {
      set.probes.push_back(capture::make_probe(*module.file, point, number));
    }
  }
  std::erase_if(findings.collectors, [&](const runtimes::Collector& collector) {
    const auto added = add_collector(collector, set);
    if (!added)
      entry.gaps.push_back(
          fmt::format("The {} heap is not covered: {}.", collector.name, added.error().message));
    return !added;
  });
  if (set.allocators.empty()) return entry;
  entry.collectors = std::make_shared<const std::vector<runtimes::Collector>>(std::move(findings.collectors));
  entry.set = std::make_shared<const capture::ProbeSet>(std::move(set));
  entry.light_set = lighten(entry);
  return entry;
}

Catalog::Entry Catalog::look_up(const std::shared_ptr<const process::Module>& module) {
  if (!module->file) {
    if (module->problem.empty()) return {};
    return {nullptr,
            {fmt::format("{} cannot be read, so an allocator in it would be missed: {}.", module->path,
                         module->problem)}};
  }
  if (module->is_profiler_code) return {};
  const auto [known, is_new] = entries_.try_emplace(module->id);
  known->second.first = module;
  if (is_new) known->second.second = examine(*module);
  return known->second.second;
}

Result<std::vector<std::string>> Catalog::learn_pools(const wire::AttachRequest& request,
                                                      const std::vector<Pid>& pids,
                                                      process::Modules& modules) {
  auto warnings = pools_.learn(request, pids, modules);
  if (request.capture().probes().empty()) return warnings;
  absl::erase_if(entries_, [&](const auto& entry) {
    const auto module = entry.second.first.lock();
    return !module || entry.second.second.pools != pools_.description_for(*module);
  });
  return warnings;
}

void Catalog::forget_closed_files() {
  absl::erase_if(entries_, [](const auto& entry) { return entry.second.first.expired(); });
}

}  // namespace allocprof
