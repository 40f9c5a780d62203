// Carries out the steps that plan.h asks for.
#include <algorithm>

#include "base/clock.h"
#include "daemon/observe/observer.h"
#include "daemon/observe/report.h"

namespace allocprof::observe {

using process::Remark;

void Observer::apply(Observed& observed) {
  // A step fails while the ring is full, or the thread that it went through is ending.
  constexpr uint64_t kRetryAfter = 20 * kMillisecond;
  if (!observed.is_started) return;
  State& state = observed.state;
  state.shares_heap = observed.image->shares_heap();
  // Its probes go in together once every file is known. Its events start to flow only after that, when every
  // thread has every probe, or a free could be missed. The machine's probes are in already.
  const bool is_first = observed.configured_at == 0 && observed.image->origin == Image::Origin::kAttach;
  if (is_first && !observed.unexamined.empty() && !state.is_leaving && !state.is_unsafe &&
      observed.probes.mechanism != capture::Mechanism::kEverywhere) {
    return;
  }
  while (const auto step = next_step(state)) {
    if (note_outcome(state, *step, take(observed, *step))) continue;
    // Otherwise its end is on its way through the ring.
    if (kernel_entry(observed)) wake_at(observed, monotonic_nanos() + kRetryAfter);
    break;
  }
  if (!observed.needs_settings || state.is_leaving) return;
  (void)kernel_.programs().configure(
      observed.image->pid,
      observed.policy->kernel_settings(static_cast<uint32_t>(observed.probes.mechanism)));
  observed.configured_at = monotonic_nanos();
  observed.needs_settings = false;
  if (is_first) observed.image->growth.seen_from = observed.configured_at;
  if (is_first) begin_trial(observed);
}

bool Observer::take(Observed& observed, const Step& step) {
  switch (step.action) {
    case Step::Action::kOpen:
      return open(observed, observed.files[step.file]);
    case Step::Action::kRelease:
      return Uprobes::release(observed.probes, *observed.files[step.file].entry->set);
    case Step::Action::kWithdraw:
      withdraw(observed, observed.files[step.file].entry->set.get());
      return true;
    case Step::Action::kArm:
      return arm(observed, observed.files[step.file]);
    case Step::Action::kDisarm:
      return disarm(observed, step.file);
    case Step::Action::kMute:
      return mute(observed, step.file);
    case Step::Action::kUnmute:
      return unmute(observed, step.file);
    case Step::Action::kWithdrawAll:
      withdraw(observed, nullptr);
      if (observed.probes.mechanism == capture::Mechanism::kEverywhere) {
        wake_at(observed, observed.exempt_at = 1);
      }
      return true;
    case Step::Action::kUnmuteAll:
      observed.probes_changed_at = monotonic_nanos();
      return set_paused(observed, 0, false, 0);
    case Step::Action::kRemoveGate:
      // The uprobes are in, so they count from now on. A process that is leaving has none.
      if (!observed.state.is_leaving) {
        observed.image->hand_over->end_at(monotonic_nanos());
        end_objects(observed);
      }
      observed.gate.modules.clear();
      [[fallthrough]];
    case Step::Action::kPlaceGate:
      queue_gate_job(observed);
      break;
  }
  return true;
}

std::optional<ap_process> Observer::kernel_entry(const Observed& observed) const {
  const auto entry = kernel_.programs().process(observed.image->pid);
  return entry && entry->generation == observed.image->generation ? entry : std::nullopt;
}

bool Observer::open(Observed& observed, ProbedFile& file) {
  Image& image = *observed.image;
  const SetPointer set = file.entry->set_for(!observed.policy->interval);
  const auto attachment = uprobes_.open(observed.probes, set, image.awaits_launch);
  const uint64_t mapped_at = std::exchange(file.mapped_at, 0);
  if (!attachment) {
    // Unless it has ended, having made no call that the probes were meant to see.
    if (attachment.error().code != ESRCH || mapped_at != 0)
      image.remarks.add(Remark::kNotProbed, file.module->path, attachment.error().message);
    return false;
  }
  if (has_disarmed_leaver_ && image.origin == Image::Origin::kAttach)
    uprobes_.restore_breakpoints(observed.probes, (*attachment)->set);
  // Once an overlay has copied a file up, no path leads to the lower one that an older process has mapped.
  const bool is_from_before = image.origin == Image::Origin::kAttach && mapped_at == 0;
  if (is_from_before && file.disarmed.empty() && process::is_on_overlay(set->file->fd()) &&
      capture::lacks_breakpoints(process::live_thread(image.pid), sites_of(observed, file))) {
    image.remarks.add(Remark::kProbesMissFile, file.module->path);
  }
  for (const std::string& name : set->allocators) image.add_allocator(name);
  if (mapped_at != 0 && (*attachment)->since > mapped_at)
    image.remarks.add(Remark::kProbedLate, file.module->path);
  return true;
}

// Closes the process's probes on one file or, with null, on all. The machine's probes cannot be closed for
// it.
void Observer::withdraw(Observed& observed, const capture::ProbeSet* set) {
  std::vector<AttachmentPointer> closing;
  std::erase_if(observed.probes.attachments, [&](const AttachmentPointer& attachment) {
    const bool is_meant = attachment->set && (set == nullptr || attachment->set->identity == set->identity);
    if (is_meant) closing.push_back(attachment);
    return is_meant;
  });
  if (observed.probes.mechanism != capture::Mechanism::kInherit) return;
  for (const AttachmentPointer& shared : closing) {
    for (auto other = observed_.begin(); other != observed_.end() && shared.use_count() > 1; ++other) {
      if (const auto replaced = uprobes_.replace(other->second.probes, shared); !replaced)
        other->second.image->remarks.add(Remark::kNotProbed, shared->set->file->path(),
                                         replaced.error().message);
    }
  }
}

// Only those of probes that it holds now.
std::vector<capture::BreakpointSite> Observer::sites_of(const Observed& observed, const ProbedFile& file) {
  std::vector<capture::BreakpointSite> sites;
  const AttachmentPointer attachment = observed.probes.find(*file.entry->set);
  if (!attachment) return sites;
  for (const process::Mapping& mapping : observed.image->space->mappings()) {
    if (mapping.module->id == file.module->id)
      capture::append_sites(*attachment->set, mapping.start, mapping.end, mapping.file_offset, sites);
  }
  return sites;
}

bool Observer::arm(Observed& observed, const ProbedFile& file) {
  if (file.disarmed.empty()) return true;
  observed.probes_changed_at = monotonic_nanos();
  const auto armed = capture::arm(process::live_thread(observed.image->pid), sites_of(observed, file),
                                  file.disarmed, [&] { return kernel_entry(observed).has_value(); });
  if (!armed && armed.error().code != ESRCH && armed.error().code != ENOENT)
    observed.image->remarks.add(Remark::kNotProbed, file.module->path, armed.error().message);
  return armed.has_value();
}

bool Observer::disarm(Observed& observed, size_t index) {
  ProbedFile& file = observed.files[index];
  const Pid pid = observed.image->pid;
  const auto sites = sites_of(observed, file);
  // The main thread nearly always serves, and finding another means reading /proc.
  auto done = capture::disarm(pid, sites, file.disarmed);
  if (!done) done = capture::disarm(process::live_thread(pid), sites, file.disarmed);
  observed.probes_changed_at = monotonic_nanos();
  if (done || done.error().code == ESRCH || done.error().code == ENOENT) return true;
  if (!observed.state.files[index].is_gated && !observed.state.is_leaving)
    observed.image->remarks.add(Remark::kCannotPause, file.module->path, done.error().message);
  return false;
}

bool Observer::set_paused(const Observed& observed, uint8_t allocator, bool paused, uint16_t flags) {
  const WindowScale::Scale scale = paused ? observed.spending.closing : WindowScale::Scale{};
  const ap_window change{{.allocator = allocator,
                          .flags = flags,
                          .pid = observed.image->pid,
                          .generation = observed.image->generation},
                         {static_cast<uint64_t>(scale.amount * double{AP_SCALE_ONE}),
                          static_cast<uint64_t>(scale.added_variance * double{AP_SCALE_ONE})}};
  return kernel_.programs().set_paused(paused, change).has_value();
}

bool Observer::mute(Observed& observed, size_t index) {
  const bool misses_calls = decide(observed.state, observed.state.files[index]) == Method::kPaused;
  const ProbedFile& file = observed.files[index];
  observed.probes_changed_at = monotonic_nanos();
  for (const uint8_t allocator : file.entry->allocators) {
    if (!set_paused(observed, allocator, true, misses_calls ? AP_MISSES_FREES : 0)) return false;
  }
  if (!misses_calls || observed.state.window == WindowPhase::kWaiting) return true;
  const bool is_first = observed.image->observation.why_windows.empty();
  note_windows(observed, index);
  if (is_first && !observed.policy->everywhere) options_.announce(windows_announcement(*observed.image));
  return true;
}

bool Observer::unmute(Observed& observed, size_t index) {
  const bool opens = opens_window(observed.state, observed.state.files[index]);
  observed.probes_changed_at = monotonic_nanos();
  return std::ranges::all_of(observed.files[index].entry->allocators, [&](uint8_t allocator) {
    return set_paused(observed, allocator, false, opens ? AP_OPENS_WINDOW : 0);
  });
}

}  // namespace allocprof::observe
