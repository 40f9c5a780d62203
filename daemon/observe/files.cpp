// Files that a process maps, from their examination to their place in its State.
#include <algorithm>

#include "base/clock.h"
#include "daemon/observe/hazards.h"
#include "daemon/observe/observer.h"
#include "daemon/process/moved_code.h"

namespace allocprof::observe {
namespace {

using process::Remark;

// The gate can cover a malloc that uprobes cannot, but it knows no more of its functions than they do.
void add_remarks(Image& image, const process::Module& module, const Catalog::Entry& entry, bool is_gated) {
  if (!entry.unknown_entry_points.empty())
    image.remarks.add(Remark::kUnknownEntryPoints, module.path, entry.unknown_entry_points);
  if (is_gated) return;
  for (const std::string& sentence : entry.uncovered) image.remarks.add(Remark::kUncoveredHeap, sentence);
  if (!entry.uncovered_runtime.empty()) image.uncovered_runtime = entry.uncovered_runtime;
  // An image that has ended has no hand-over.
  if (image.hand_over && image.hand_over->object_allocator != 0 && entry.collectors) {
    for (const runtimes::Collector& collector : *entry.collectors)
      image.remarks.remove(Remark::kUncoveredHeap, collector.gap_without_gate);
  }
  if (!entry.why_not_probed.empty()) image.remarks.add(Remark::kNotProbed, module.path, entry.why_not_probed);
}

// The kernel puts uprobes only in a file's own pages.
bool has_probes_in_moved_code(const Image& image, const process::Module& module,
                              const capture::ProbeSet& set) {
  return std::ranges::any_of(image.space->moved_code(), [&](const process::Mapping& moved) {
    return moved.module->id == module.id && std::ranges::any_of(set.probes, [&](const capture::Probe& probe) {
             return probe.file_offset - moved.file_offset < moved.end - moved.start;
           });
  });
}

}  // namespace

void Observer::on_mapping(const Image& image, const process::Mapping& mapping, uint64_t time) {
  Observed* observed = find(image);
  if (observed == nullptr) return;
  note_mapping(*observed, mapping, time);
  if (observed->image->space->take_displaced_file()) note_moved_code(*observed, time);
  apply(*observed);
}

// Takes new mappings to date from `since`; 0 means from before the attach.
void Observer::rescan(Observed& observed, uint64_t since) {
  const Pid thread = process::live_thread(observed.image->pid);
  std::vector<process::Mapping> mappings;
  for (const process::MappedRange& range : process::read_executable_maps(observed.image->pid)) {
    process::Mapping mapping{range.start, range.end, range.file_offset, modules_.of_mapping(thread, range)};
    // Before any file is probed, whichever comes first in the list.
    note_hazard(observed, hazard_of_file(*mapping.module));
    if (observed.image->space->map(mapping)) mappings.push_back(std::move(mapping));
  }
  for (const process::Mapping& mapping : mappings) note_mapping(observed, mapping, since);
  note_moved_code(observed, since);
}

// A file whose code has all been moved has no mapping left, and would otherwise never be examined.
void Observer::note_moved_code(Observed& observed, uint64_t since) {
  process::AddressSpace& space = *observed.image->space;
  for (process::Mapping& origin : process::find_moved_code(observed.image->pid, space, modules_))
    space.add_moved_code(std::move(origin));
  for (const process::Mapping& origin : space.moved_code()) note_mapping(observed, origin, since);
}

void Observer::rescan_all(uint64_t time) {
  for (auto& [pid, observed] : observed_) {
    rescan(observed, time);
    apply(observed);
  }
}

void Observer::note_hazard(Observed& observed, const std::string& hazard) {
  if (hazard.empty()) return;
  observed.state.is_unsafe = true;
  observed.image->remarks.add(Remark::kUnsafeToProbe, hazard);
}

void Observer::note_mapping(Observed& observed, const process::Mapping& mapping, uint64_t mapped_at) {
  const process::Module& module = *mapping.module;
  if (module.is_profiler_code && observed.policy->preloads && observed.state.gate == GatePhase::kAbsent) {
    observed.state.gate = GatePhase::kStarting;
    observed.state.is_preloaded = true;
  }
  if (!module.problem.empty() && !module.file)
    observed.image->remarks.add(Remark::kUnreadableFile, module.path, module.problem);
  if (!module.file) return;
  note_hazard(observed, hazard_of_file(module));
  if (mapped_at != 0) note_hazard(observed, hazard_of_loading(observed.image->pid, module));
  if (const auto entry = catalog_.find(mapping.module))
    return add_file(observed, {mapping, mapped_at}, entry);
  observed.unexamined.push_back({mapping, mapped_at});
  awaiting_files_.insert(observed.image->pid);
}

void Observer::add_file(Observed& observed, const UnexaminedFile& file, const Catalog::EntryPointer& entry) {
  const ModulePointer& module = file.mapping.module;
  Image& image = *observed.image;
  const bool is_gated = std::ranges::count(observed.gate.modules, module->id) != 0;
  add_remarks(image, *module, *entry, is_gated);
  if (!is_gated && entry->set && has_probes_in_moved_code(image, *module, *entry->set))
    image.remarks.add(Remark::kNotProbed, module->path, "the process has moved its code onto huge pages");
  catalog_.introduce_interpreter(image.pid, image.generation, file.mapping, *entry);
  const auto is_same = [&](const ProbedFile& known) { return known.module->id == module->id; };
  if (!entry->set || std::ranges::any_of(observed.files, is_same)) return;

  observed.files.push_back({module, entry, file.mapped_at});
  image.growth.allocator_modules.insert(module->id);
  on_new_file(observed.state, entry->is_gateable, is_gated);
  note_object_heap(observed);
  // Probes that reach it already have put their breakpoints in, whether or not they are wanted.
  const bool is_reached =
      observed.probes.mechanism == capture::Mechanism::kEverywhere || observed.probes.find(*entry->set);
  if (!is_reached || observed.state.is_unsafe || observed.state.is_leaving) return;
  const Step step{Step::Action::kOpen, observed.files.size() - 1};
  note_outcome(observed.state, step, take(observed, step));
}

void Observer::on_examined() {
  const uint64_t examined = catalog_.examined();
  if (std::exchange(files_taken_in_, examined) == examined) return;
  for (const Pid pid : std::exchange(awaiting_files_, {})) {
    Observed* observed = find(pid);
    if (observed == nullptr) continue;
    std::erase_if(observed->unexamined, [&](const UnexaminedFile& file) {
      const auto entry = catalog_.find(file.mapping.module);
      if (entry) add_file(*observed, file, entry);
      return entry != nullptr;
    });
    if (!observed->unexamined.empty()) awaiting_files_.insert(pid);
    apply(*observed);
  }
  std::erase_if(unexamined_of_ended_, [&](const auto& ended) {
    const auto& [image, file] = ended;
    const auto entry = catalog_.find(file.mapping.module);
    if (!entry) return false;
    add_remarks(*image, *file.mapping.module, *entry, false);
    if (entry->set && file.mapped_at != 0)
      image->remarks.add(Remark::kNotProbed, file.mapping.module->path, "the process had ended");
    return true;
  });
  serve_held_opens();
}

}  // namespace allocprof::observe
