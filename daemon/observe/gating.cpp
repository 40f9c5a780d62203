// Gives a process the gate, with its live heap carried over, and hands it back to uprobes where that fails.
// docs/fast.md describes the gate itself.
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/binary/target_files.h"
#include "daemon/observe/observer.h"
#include "daemon/observe/report.h"
#include "gate/pace.h"

namespace allocprof::observe {
namespace {

using process::Remark;

// Listing these and writing them to the gate is part of the target's pause. So many give their total to 1%.
constexpr size_t kMostCarriedBlocks = 30'000;

std::set<uint8_t> gateable_allocators(const Observed& observed) {
  std::set<uint8_t> allocators{observed.image->hand_over->gate_allocator};
  for (const ProbedFile& file : observed.files) {
    if (file.entry->is_gateable) allocators.insert(file.entry->allocators.front());
  }
  return allocators;
}

void note_pause(Image& image, uint64_t nanos) {
  image.observation.gate_pause_nanos = std::max(image.observation.gate_pause_nanos, nanos);
}

}  // namespace

Result<std::string> Observer::prepare_preload(Pid launcher) {
  Observed* observed = find(launcher);
  if (observed == nullptr) return fail("the command has ended", ESRCH);
  auto path = gate_jobs_.prepare_preload(observed->policy->interval);
  if (path) return path;
  observed->state.awaits_preload = false;
  refuse_gate(*observed, {path.error().message});
  return path;
}

// A job starts once the ring has been read, so that little is left to read while the process is stopped.
void Observer::queue_gate_job(Observed& observed) {
  observed.gate.queued_at = monotonic_nanos();
  gate_queue_.push_back(observed.image->pid);
  options_.post([this] { start_gate_job(); });
}

void Observer::start_gate_job() {
  while (gate_jobs_.is_idle() && !gate_queue_.empty()) {
    const Pid pid = gate_queue_.front();
    gate_queue_.pop_front();
    Observed* observed = find(pid);
    if (observed == nullptr) continue;
    State& state = observed->state;
    if (state.gate == GatePhase::kRemoving) {
      gate_job_image_ = observed->image;
      gate_jobs_.remove(pid, [this, pid](const Result<>& removal) { on_removal(pid, removal); });
    }
    if (std::exchange(observed->objects.wants_entry, false) && state.gate == GatePhase::kActive &&
        !state.is_leaving)
      start_python_job(*observed);
    if (state.gate != GatePhase::kPlacing) continue;
    const auto is_on_fuse = [](const process::Mapping& mapping) {
      return mapping.module->problem == binary::kOnFuse;
    };
    if (!may_have_gate(state)) {
      on_gate_cancelled(state);
      apply(*observed);
    } else if (std::ranges::any_of(observed->image->space->mappings(), is_on_fuse)) {
      // Placing it reads the headers of every loaded file from the process's memory.
      refuse_gate(*observed, {"it runs code from FUSE"});
    } else {
      gate_job_image_ = observed->image;
      observed->gate.interval = observed->policy->interval;
      std::set<uint8_t> carried = gateable_allocators(*observed);
      carried.insert(observed->image->hand_over->object_allocator);
      accounts_.thin_out(*observed->image, carried, kMostCarriedBlocks);
      gate_jobs_.place(
          pid, {.interval = observed->gate.interval, .is_busy = observed->policy->gate == GateUse::kWhenBusy},
          {[this, pid] { return blocks_for_gate(pid); },
           [this, pid](const Result<inject::PlacedGate>& placed) { on_placement(pid, placed); }});
    }
  }
}

std::vector<uint64_t> Observer::blocks_for_gate(Pid pid) {
  Observed* observed = find(pid);
  if (observed == nullptr) return {};
  // After an exec since the job began, the gate is going into the new program.
  if (std::exchange(gate_job_image_, observed->image) != observed->image) {
    observed->state.gate = GatePhase::kPlacing;
    observed->gate.interval = observed->policy->interval;
  }
  std::vector<uint64_t> blocks = accounts_.live_blocks(*observed->image, gateable_allocators(*observed));
  const std::vector<uint64_t> objects = objects_for_gate(*observed);
  blocks.insert(blocks.end(), objects.begin(), objects.end());
  return blocks;
}

void Observer::on_placement(Pid pid, const Result<inject::PlacedGate>& placement) {
  options_.post([this] { start_gate_job(); });
  const ImagePointer placed_in = std::exchange(gate_job_image_, nullptr);
  Observed* observed = find(pid);
  if (observed == nullptr || observed->image != placed_in) return;
  Image& image = *observed->image;
  note_pause(image, gate_jobs_.pause_nanos());
  if (!placement) return refuse_gate(*observed, placement.error());

  const double pause_millis = static_cast<double>(image.observation.gate_pause_nanos) / kMillisecond;
  image.remarks.remove(Remark::kGateRefused);
  image.remarks.remove(Remark::kGateStays);
  if (!placement->bypasses.empty())
    image.remarks.add(Remark::kGateBypassed, fmt::format("{}", fmt::join(placement->bypasses, ", ")));
  for (const gate::Bypass bypass : placement->other_bypasses)
    image.remarks.add(Remark::kGateAvoided, inject::describe(bypass));
  if (placement->untracked_blocks != 0)
    image.remarks.add(Remark::kGateTableFull, std::to_string(placement->untracked_blocks));
  const Policy& policy = *observed->policy;
  if (image.hand_over->ignored_pools != 0 && policy.gates_objects && policy.gate != GateUse::kFromStart) {
    announce_objects(*observed, pause_millis);
  } else if (policy.gate == GateUse::kWhenBusy) {
    options_.announce(observed->gate.announcement = observe::gate_announcement(image, pause_millis));
  }

  (void)kernel_.programs().set_gate(pid, placement->address, gate_jobs_.placed_file().layout().code_bytes);
  observed->gate.address = placement->address;
  observed->gate.is_paced = observed->policy->gate == GateUse::kWhenBusy && !observed->gate.interval;
  observed->gate.slowdown = 1;
  observed->objects.gate_address = placement->address;
  const uint8_t objects = image.hand_over->object_allocator;
  *image.hand_over = {.object_allocator = objects, .ignored_pools = objects};
  observed->gate.modules.clear();
  for (const uint64_t allocator : placement->allocators) note_gated(*observed, allocator);
  begin_gate(*observed);
  on_python_status(*observed, placement->python);
  apply(*observed);
}

// The first library names the allocator; the others only fill in what it lacks.
void Observer::note_gated(Observed& observed, uint64_t code_address) {
  // A preloaded gate names them, so the target chooses how many there are.
  constexpr size_t kMostModules = 16;
  Image& image = *observed.image;
  const process::Mapping* mapping = image.space->find(code_address);
  const auto entry = mapping != nullptr ? catalog_.wait_for(mapping->module) : nullptr;
  const bool is_known = entry && entry->set;
  process::HandOver& hand_over = *image.hand_over;
  if (hand_over.gate_allocator == 0) {
    const std::string name = is_known             ? entry->set->allocators.front()
                             : mapping != nullptr ? printable(base_name(mapping->module->path))
                                                  : "malloc";
    hand_over.gate_allocator = is_known ? entry->allocators.front() : registry_.number_of(name);
    image.add_allocator(name);
  }
  if (mapping == nullptr || observed.gate.modules.size() >= kMostModules) return;
  observed.gate.modules.push_back(mapping->module->id);
  image.growth.allocator_modules.insert(mapping->module->id);
  for (const std::string& sentence : entry->uncovered) image.remarks.remove(Remark::kUncoveredHeap, sentence);
  if (!entry->why_not_probed.empty()) image.remarks.remove(Remark::kNotProbed, mapping->module->path);
  if (!is_known) return;
  for (const uint8_t allocator : entry->allocators) hand_over.gated_allocators.set(allocator);
  if (entry->has_pool || entry->collectors) {
    image.remarks.add(Remark::kNotProbed, mapping->module->path,
                      "the gate sees only its malloc; --no-fast sees its other heaps too");
  }
}

void Observer::begin_gate(Observed& observed) {
  Image& image = *observed.image;
  State& state = observed.state;
  std::vector<std::string>& unknown = image.observation.unknown_live_allocators;
  const size_t unknown_before = unknown.size();
  for (size_t at = 0; at < observed.files.size(); at++) {
    ProbedFile& file = observed.files[at];
    state.files[at].is_gated = std::ranges::count(observed.gate.modules, file.module->id) != 0;
    if (state.files[at].is_gated) {
      if (std::exchange(file.mapped_at, 0) != 0 && !state.is_preloaded)
        image.remarks.add(Remark::kProbedLate, file.module->path);
      for (const std::string& name : file.entry->set->allocators) std::erase(unknown, name);
    } else if (image.hand_over->gated_allocators[file.entry->allocators.front()]) {
      image.remarks.add(Remark::kNotProbed, file.module->path,
                        "another copy of it has the gate; --no-fast sees both");
    }
  }
  // What was lost in windows is now like memory from before a late attach.
  if (unknown.size() < unknown_before)
    image.before_attach_bytes =
        process::read_status(image.pid).value_or(process::ProcessStatus{}).anonymous_bytes;
  if (unknown.empty()) image.observation.why_windows.clear();
  if (observed.gate.interval) image.sample_bytes = *observed.gate.interval;
  observed.gate.failures = 0;
  on_gate_placed(state);
  if (state.window != WindowPhase::kContinuous && std::ranges::none_of(state.files, &FileState::is_costly))
    begin_phase(observed, WindowPhase::kContinuous, 0);
  // Its debt was run up without the gate.
  measure(observed);
  observed.spending.budget = {};
  observed.spending.meter.forget_recent(monotonic_nanos());
  set_budgets(observed, monotonic_nanos());
  apply(observed);
}

void Observer::refuse_gate(Observed& observed, const Error& reason) {
  Image& image = *observed.image;
  // Placing it again begins by stopping the gate that is there.
  if (!observed.gate.modules.empty() && observed.state.gate == GatePhase::kPlacing) {
    image.remarks.add(Remark::kGateHandOverFailed);
    image.hand_over->end_at(monotonic_nanos());
  }
  end_objects(observed);
  observed.gate.modules.clear();
  observed.gate.refusal = reason.message;
  image.remarks.remove(Remark::kGateRefused);
  image.remarks.add(Remark::kGateRefused, reason.message);
  on_gate_refused(observed.state);
  if (reason.code == EAGAIN) {
    // Each try may stop the process, so they grow rare: from 20 ms to about a minute and a half apart.
    const uint64_t wait = (20 * kMillisecond) << std::min(observed.gate.failures++, 12U);
    wake_at(observed, observed.gate.retry_at = monotonic_nanos() + wait);
  }
  apply(observed);
}

// The gate takes so many samples a second, whatever else the process does. That is too many for each of a
// server's workers, which have a small part of a core each, so they are given a rate by their CPU time.
void Observer::pace_gate(Observed& observed, uint64_t now) {
  GateRecord& gate = observed.gate;
  if (!gate.is_paced || observed.state.gate != GatePhase::kActive || observed.image->shares_heap()) return;
  measure(observed);
  const uint64_t cpu = observed.spending.meter.cpu_time();
  const uint64_t used = cpu - std::min(cpu, std::exchange(gate.cpu_when_paced, cpu));
  const uint64_t since = std::exchange(gate.paced_at, now);
  if (since == 0) return;
  // Python's frames make a sample several times as costly, and its growing objects get samples of their own.
  const uint64_t factor = observed.image->hand_over->object_allocator != 0 ? 4 : 1;
  // In powers of two, so that it seldom changes.
  const uint64_t slowdown = std::bit_floor(
      std::clamp<uint64_t>(factor * (now - since) / (used + 1), factor, gate::Pace::kMostSlowdown));
  if (slowdown == gate.slowdown) return;
  const auto is_same_image = [&] { return kernel_entry(observed).has_value(); };
  const auto pid = static_cast<pid_t>(observed.image->pid);
  if (inject::slow_gate(pid, gate_jobs_.placed_file(), gate.address, slowdown, is_same_image))
    gate.slowdown = slowdown;
}

void Observer::on_removal(Pid pid, const Result<>& removal) {
  options_.post([this] { start_gate_job(); });
  const ImagePointer removed_from = std::exchange(gate_job_image_, nullptr);
  Observed* observed = find(pid);
  if (observed == nullptr || observed->image != removed_from) return;
  note_pause(*observed->image, gate_jobs_.pause_nanos());
  if (!removal) observed->image->remarks.add(Remark::kGateStays, removal.error().message);
  observed->gate.announcement.clear();
  on_gate_removed(observed->state);
  apply(*observed);
}

void Observer::on_gate_notice(const Image& image, const ap_gate_notice& notice) {
  Observed* observed = find(image);
  if (observed == nullptr) return;
  const bool is_starting = observed->state.gate == GatePhase::kStarting;
  switch (static_cast<gate::Notice>(notice.notice)) {
    case gate::Notice::kCovers:
      if (is_starting) note_gated(*observed, notice.value);
      break;
    case gate::Notice::kStarted:
      if (!is_starting) break;
      for (const process::Mapping& code : image.space->mappings()) {
        if (!code.module->is_profiler_code) continue;
        (void)kernel_.programs().set_gate(image.pid, code.start, code.end - code.start);
        observed->objects.gate_address = code.start - code.file_offset;
      }
      observed->gate.interval = observed->policy->interval;
      begin_gate(*observed);
      break;
    case gate::Notice::kDeclined: {
      if (!is_starting) break;
      const auto refusal = static_cast<gate::Refusal>(notice.value);
      // Under a sanitizer, nothing calls the libraries that were left unprobed.
      for (ProbedFile& file : observed->files) {
        if (refusal == gate::Refusal::kSanitizer) file.mapped_at = 0;
      }
      refuse_gate(*observed, {inject::describe(refusal)});
      break;
    }
    case gate::Notice::kObjects:
    case gate::Notice::kObjectsAndReuse:
      begin_objects(*observed, notice.value);
      observed->image->hand_over->sees_reuse =
          notice.notice == static_cast<uint64_t>(gate::Notice::kObjectsAndReuse);
      apply(*observed);
      break;
    case gate::Notice::kStartedLate:
      observed->image->remarks.add(Remark::kGateStartedLate);
      break;
    case gate::Notice::kBypassed:
      observed->image->remarks.add(Remark::kGateAvoided,
                                   inject::describe(static_cast<gate::Bypass>(notice.value)));
      break;
    default:
      break;  // The ring's reader has counted it.
  }
}

}  // namespace allocprof::observe
