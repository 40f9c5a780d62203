// Has the gate sample a Python's objects in place of the probes on its pools, and sees that it stays in the
// interpreter's tables. docs/python.md says what a user sees of this.
#include <fmt/format.h>

#include <algorithm>

#include "base/clock.h"
#include "daemon/inject/python_gate.h"
#include "daemon/observe/observer.h"

namespace allocprof::observe {
namespace {

using process::Remark;
using Tables = inject::PythonStatus::Tables;

const runtimes::Collector* object_heap_in(const Catalog::Entry& entry) {
  if (!entry.collectors) return nullptr;
  const auto found =
      std::ranges::find_if(*entry.collectors, [](const auto& one) { return one.pool_roles.has_value(); });
  return found == entry.collectors->end() ? nullptr : &*found;
}

// The first of the process's files that is an interpreter whose objects the gate can sample.
std::optional<size_t> interpreter_of(const Observed& observed) {
  for (size_t at = 0; at < observed.files.size(); at++) {
    if (object_heap_in(*observed.files[at].entry) != nullptr) return at;
  }
  return {};
}

}  // namespace

// Uprobes cannot see objects at all, so a Python does not wait until it is busy.
void Observer::want_object_gate(Observed& observed) {
  const auto index = interpreter_of(observed);
  State& state = observed.state;
  if (!index || !observed.policy->gates_objects) return;
  observed.objects.check_at = 0;
  if (state.gate != GatePhase::kAbsent || observed.policy->preloads || !may_have_gate(state)) return;
  state.wants_gate = true;
  // The few pools until then would stay in the profile for good.
  const ProbedFile& file = observed.files[*index];
  observed.image->hand_over->ignored_pools = registry_.number_of(object_heap_in(*file.entry)->name);
  if (observed.objects.was_seen_starting) observed.image->remarks.add(Remark::kObjectsLate);
}

void Observer::note_object_heap(Observed& observed) {
  const ProbedFile& file = observed.files.back();
  if (interpreter_of(observed) != observed.files.size() - 1) return;
  observed.objects.was_seen_starting = file.mapped_at != 0;
  observed.state.gate_use = std::max(observed.state.gate_use, gate_use_of(observed));
  // A preloaded gate may have spoken before the file was examined.
  if (observed.image->hand_over->object_allocator != 0) retire_pool_probes(observed);
  want_object_gate(observed);
}

GateUse Observer::gate_use_of(const Observed& observed) {
  const Policy& policy = *observed.policy;
  const bool needs_gate = policy.gates_objects && interpreter_of(observed);
  return needs_gate ? std::max(policy.gate, GateUse::kWhenBusy) : policy.gate;
}

void Observer::on_python_status(Observed& observed, const inject::PythonStatus& status) {
  Image& image = *observed.image;
  if (status.tables == Tables::kGated) {
    if (observed.objects.was_seen_starting && image.hand_over->object_allocator == 0)
      image.remarks.add(Remark::kObjectsLate);
    return begin_objects(observed, status.code);
  }
  // A wrapper that came after the gate still calls it.
  if (status.tables == Tables::kHidden && image.hand_over->object_allocator != 0) return;
  end_objects(observed);
  if (status.tables == Tables::kHidden)
    image.remarks.add(Remark::kObjectsRefused, "another tool has replaced its allocator");
  if (status.tables == Tables::kUseMalloc) image.remarks.remove(Remark::kObjectsLate);
}

void Observer::begin_objects(Observed& observed, uint64_t code_address) {
  Image& image = *observed.image;
  const process::Mapping* mapping = image.space->find(code_address);
  const auto entry = mapping != nullptr ? catalog_.wait_for(mapping->module) : nullptr;
  // Without its frames an interpreter's objects would tell nothing, and a gap already says why it has none.
  const runtimes::Collector* heap = entry ? object_heap_in(*entry) : nullptr;
  if (heap == nullptr || observed.state.gate != GatePhase::kActive) return;
  process::HandOver& hand_over = *image.hand_over;
  if (hand_over.object_allocator != 0) return;
  hand_over.object_allocator = hand_over.ignored_pools = registry_.number_of(heap->name);
  accounts_.lose_track(image, hand_over.object_allocator);
  image.add_allocator(heap->name);
  image.remarks.remove(Remark::kObjectsRefused);
  image.remarks.remove(Remark::kUncoveredHeap, heap->gap_without_gate);
  std::erase(image.observation.unknown_live_allocators, heap->name);
  if (image.observation.unknown_live_allocators.empty()) image.observation.why_windows.clear();
  retire_pool_probes(observed);
  const State& state = observed.state;
  if (state.window != WindowPhase::kContinuous && std::ranges::none_of(state.files, &FileState::is_costly))
    begin_phase(observed, WindowPhase::kContinuous, 0);
}

// Another process's registration on the file puts them back, so this is done again and again.
void Observer::retire_pool_probes(Observed& observed) {
  const auto index = interpreter_of(observed);
  if (!index) return;
  on_objects_gated(observed.state.files[*index]);
  ProbedFile& file = observed.files[*index];
  const uint64_t roles = object_heap_in(*file.entry)->pool_roles.value_or(0);
  std::vector<capture::BreakpointSite> sites = sites_of(observed, file);
  std::erase_if(sites, [&](const capture::BreakpointSite& site) {
    const auto probe = std::ranges::find(site.set->probes, site.file_offset, &capture::Probe::file_offset);
    const uint64_t role = probe->for_collector.role;
    return !probe->collector || role >= 64 || (roles >> role & 1) == 0;
  });
  if (sites.empty()) return;
  // If this fails they only cost time, which the budget sees.
  (void)capture::disarm(process::live_thread(observed.image->pid), sites, observed.objects.retired);
  for (const capture::BreakpointSite& site : sites) {
    if (file.disarmed.erase(site.address) != 0) observed.objects.retired.insert(site.address);
  }
}

// The frees of the objects that are live will not be seen, and pools count again.
void Observer::end_objects(Observed& observed) {
  Image& image = *observed.image;
  process::HandOver& hand_over = *image.hand_over;
  hand_over.ignored_pools = 0;
  hand_over.sees_reuse = false;
  const uint8_t allocator = std::exchange(hand_over.object_allocator, 0);
  if (allocator == 0) return;
  accounts_.lose_track(image, allocator);
  image.remarks.add(Remark::kObjectsMissed);
  const auto index = interpreter_of(observed);
  if (!index) return;
  ProbedFile& file = observed.files[*index];
  if (const std::string& gap = object_heap_in(*file.entry)->gap_without_gate; !gap.empty())
    image.remarks.add(Remark::kUncoveredHeap, gap);
  file.disarmed.merge(observed.objects.retired);
  on_objects_ungated(observed.state.files[*index]);
}

std::vector<uint64_t> Observer::objects_for_gate(const Observed& observed) {
  const uint8_t allocator = observed.image->hand_over->object_allocator;
  if (allocator == 0) return {};
  std::vector<uint64_t> keys = accounts_.live_blocks(*observed.image, {allocator});
  std::ranges::transform(keys, keys.begin(), inject::key_of_object);
  return keys;
}

// The probes that are left count collections, which are not worth much of the budget.
void Observer::drop_costly_probes(Observed& observed, size_t index, uint64_t now) {
  constexpr double kMostShare = 0.01;
  const CostMeter& meter = observed.spending.meter;
  FileState& file = observed.state.files[index];
  const double budget = observed.policy->budget;
  if (budget == 0 || file.is_dropped || meter.recent_trap_share(now) <= std::min(budget, kMostShare) ||
      !meter.is_costly(ap_usage_slot(observed.image->hand_over->object_allocator))) {
    return;
  }
  file.is_dropped = true;
  observed.image->remarks.add(Remark::kCollectionsDropped);
  apply(observed);
}

// The interpreter overwrites its tables as it starts if PYTHONMALLOC or -X dev is given, and when a program
// that embeds it starts it again. It may also be loaded long after the gate.
void Observer::check_objects(Observed& observed, uint64_t now) {
  ObjectRecord& record = observed.objects;
  const State& state = observed.state;
  if (state.gate != GatePhase::kActive || state.is_leaving || record.gate_address == 0) return;
  const auto index = interpreter_of(observed);
  if (!index || observed.image->shares_heap()) return;
  const bool is_gated = observed.image->hand_over->object_allocator != 0;
  if (is_gated) drop_costly_probes(observed, *index, now);
  if (now < record.check_at) return;
  record.check_at = now + kSecond;
  if (is_gated) retire_pool_probes(observed);
  const auto pid = static_cast<pid_t>(observed.image->pid);
  const auto status = inject::look_at_python(pid, gate_jobs_.any_file().layout(), record.gate_address);
  if (!status || !kernel_entry(observed)) return;
  // The interpreter may yet overwrite a preloaded gate, so it is for the gate's notice to begin the objects.
  if (status->tables == Tables::kGated) return;
  on_python_status(observed, *status);
  if (status->tables == Tables::kOpen || status->tables == Tables::kNotFound) {
    // Each try may stop the process, so they grow rare: from a second to about four minutes apart.
    record.check_at = now + (kSecond << std::min(record.entries++, 8U));
    record.wants_entry = true;
    queue_gate_job(observed);
  }
  apply(observed);
}

void Observer::start_python_job(Observed& observed) {
  const Pid pid = observed.image->pid;
  gate_job_image_ = observed.image;
  gate_jobs_.enter_python(pid, [this, pid](const Result<inject::PythonStatus>& status) {
    options_.post([this] { start_gate_job(); });
    const ImagePointer entered = std::exchange(gate_job_image_, nullptr);
    Observed* same = find(pid);
    if (same == nullptr || same->image != entered || same->state.gate != GatePhase::kActive) return;
    uint64_t& pause = entered->observation.gate_pause_nanos;
    pause = std::max(pause, gate_jobs_.pause_nanos());
    // A child that was forked meanwhile tells of its own gate by a notice, as this process may have done.
    if (status && status->tables == Tables::kGated && same->objects.was_seen_starting)
      entered->remarks.add(Remark::kObjectsLate);
    if (status) on_python_status(*same, *status);
    if (!status && status.error().code != ESRCH)
      entered->remarks.add(Remark::kObjectsRefused, status.error().message);
    apply(*same);
  });
}

void Observer::announce_objects(Observed& observed, double pause_millis) const {
  observed.gate.announcement = fmt::format(
      "Process {} ({}) runs Python, so the sampling gate was placed in it to see its objects, which "
      "paused it for {:.1f} ms; --no-fast forbids that.",
      observed.image->pid, observed.image->comm, pause_millis);
  options_.announce(observed.gate.announcement);
}

}  // namespace allocprof::observe
