#include "daemon/observe/uprobes.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/clock.h"
#include "daemon/capture/features.h"
#include "daemon/ingest/images.h"

namespace allocprof {
namespace {

using capture::Mechanism;

bool is_feed(const std::shared_ptr<const Attachment>& attachment) { return !attachment->set; }

}  // namespace

Prober::Prober(capture::Kernel& kernel, process::Modules& modules, Catalog& catalog,
               std::optional<Mechanism> forced)
    : kernel_(kernel),
      modules_(modules),
      catalog_(catalog),
      machine_(kernel, modules, catalog),
      forced_(forced),
      return_probes_pass_seccomp_(capture::return_probes_pass_seccomp()) {}

Mechanism Prober::mechanism_for(const Policy& policy) const {
  if (is_everywhere()) return Mechanism::kEverywhere;
  if (forced_) return *forced_;
  const capture::Placer& placer = kernel_.placer();
  if (placer.can_use_sessions() && !(policy.follow_children && placer.can_inherit()))
    return Mechanism::kSessions;
  return placer.can_inherit() ? Mechanism::kInherit : Mechanism::kPerf;
}

// Threads that start meanwhile inherit the events or are found in the next round.
Result<Prober::Shared> Prober::open_on_threads(const Target& target, const SetPointer& set, bool held) {
  constexpr int kMaxRounds = 8;
  Attachment attachment{set, kernel_.placer().new_placement()};
  const bool children = target.policy->follow_children;
  std::vector<Pid> tried;
  for (int round = 0; round < kMaxRounds; round++) {
    const size_t known = tried.size();
    for (const Pid thread : list_threads(target.pid)) {
      if (std::binary_search(tried.begin(), tried.begin() + static_cast<ptrdiff_t>(known), thread)) continue;
      tried.push_back(thread);
      const auto opened =
          set ? kernel_.placer().place(set, Mechanism::kInherit, thread, children, *attachment.placement)
              : kernel_.sideband().watch(thread, children, attachment.placement->descriptors);
      if (opened) attachment.threads.push_back(thread);
      if (!opened && opened.error().code != ESRCH) return fail(opened.error());
    }
    if (tried.size() == known) break;
    std::ranges::sort(tried);
  }
  if (attachment.threads.empty()) return fail("the process had ended", ESRCH);
  attachment.since = monotonic_nanos();
  attachment.was_held = held && tried.size() == 1;
  return std::make_shared<const Attachment>(std::move(attachment));
}

Result<Prober::Shared> Prober::open_feed(const Target& target) {
  // A feed takes an event per thread and CPU; past this many, one for the whole machine is cheaper.
  constexpr size_t kMaxEvents = 4096;
  if (target.mechanism == Mechanism::kEverywhere ||
      list_threads(target.pid).size() * kernel_.sideband().cpu_count() > kMaxEvents) {
    return machine_.feed();
  }
  return open_on_threads(target, nullptr, target.awaits_launch);
}

void Prober::ensure_feed(Target& target) {
  const auto feed = open_feed(target);
  if (feed) {
    target.attachments.push_back(*feed);
  } else if (feed.error().code != ESRCH) {
    add_gap(*target.image, fmt::format("Libraries that it loads are not seen: {}.", feed.error().message));
  }
}

Result<Prober::Shared> Prober::open_probes(const Target& target, const SetPointer& set, bool held) {
  if (target.mechanism == Mechanism::kEverywhere) return machine_.probes(set);
  if (!return_probes_pass_seccomp_ &&
      process::read_status(target.pid).value_or(process::ProcessStatus{}).has_seccomp_filter) {
    return fail(
        "on this kernel a return probe could kill a process under seccomp; upgrade it, or use --fast");
  }
  if (target.mechanism == Mechanism::kInherit) return open_on_threads(target, set, held);
  Attachment attachment{set, kernel_.placer().new_placement()};
  const Pid task = target.mechanism == Mechanism::kPerf ? process::live_thread(target.pid) : target.pid;
  if (auto placed = kernel_.placer().place(set, target.mechanism, task, false, *attachment.placement);
      !placed) {
    return fail(placed.error());
  }
  attachment.since = monotonic_nanos();
  return std::make_shared<const Attachment>(std::move(attachment));
}

Result<Prober::Shared> Prober::ensure_probes(Target& target, const SetPointer& set, bool held) {
  std::erase_if(target.attachments, [&](const Shared& attachment) {
    return attachment->set && attachment->set != set && attachment->set->identity == set->identity &&
           attachment->set->file->was_overwritten();
  });
  for (const Shared& attachment : target.attachments) {
    if (attachment->set && attachment->set->identity == set->identity) return attachment;
  }
  auto attachment = open_probes(target, set, held);
  if (attachment) target.attachments.push_back(*attachment);
  return attachment;
}

void Prober::cover(Target& target, const std::shared_ptr<const process::Module>& module, uint64_t mapped_at) {
  const Catalog::Entry entry = catalog_.look_up(module);
  if ((!entry.set && entry.gaps.empty()) || target.gate.stands_in_for(*module)) return;
  for (const std::string& gap : entry.gaps) add_gap(*target.image, gap);
  if (!entry.set) return;
  const auto attachment =
      ensure_probes(target, entry.set_for(!target.policy->interval), target.awaits_launch);
  // It has ended, and made no call that the probes were meant to see.
  if (!attachment && attachment.error().code == ESRCH && mapped_at == 0) return;
  if (!attachment) {
    return add_gap(*target.image, fmt::format("The allocator in {} is not probed: {}.", module->path,
                                              attachment.error().message));
  }
  for (const std::string& name : entry.set->allocators) add_allocator(*target.image, name);
  if (mapped_at != 0 && (*attachment)->since > mapped_at) {
    add_gap(*target.image,
            fmt::format("{} ran for a moment before it was probed, so its first allocations may be missing.",
                        module->path));
  }
}

void Prober::on_mapping(Target& target, const process::Mapping& mapping, uint64_t mapped_at) {
  const process::Mapping* old = target.space->find(mapping.start);
  const bool is_known = old != nullptr && old->module->id == mapping.module->id;
  target.space->map(mapping);
  if (mapping.module->is_profiler_code && target.policy->preloads && !target.gate.was_tried) {
    target.gate = {.phase = GateStanding::Phase::kAwaited, .is_preloaded = true};
  }
  if (is_known) return;
  cover(target, mapping.module, mapped_at);
  catalog_.introduce_interpreter(target.pid, target.generation, mapping);
}

// The dynamic linker maps each library before it opens the next, in the order that the gate surveys them.
bool Prober::will_be_gated(const Target& target, const process::Module& opened) const {
  if (target.awaits_launch || !target.gate.will_stand_in_for(opened)) return false;
  return target.gate.is_active() ||
         std::ranges::none_of(target.space->mappings(), [&](const process::Mapping& earlier) {
           return earlier.module->id != opened.id && catalog_.look_up(earlier.module).ends_gates_search;
         });
}

bool Prober::on_held_open(Target& target, const std::shared_ptr<const process::Module>& module,
                          bool is_still_held) {
  const SetPointer set = catalog_.look_up(module).set_for(!target.policy->interval);
  // A failure is reported if the file is then mapped.
  if (set && !will_be_gated(target, *module)) (void)ensure_probes(target, set, is_still_held);
  return set != nullptr;
}

void Prober::cover_all(Target& target, uint64_t mapped_at) {
  for (const process::Mapping& mapping : target.space->mappings()) cover(target, mapping.module, mapped_at);
}

void Prober::leave_to_gate(Target& target) {
  target.gate.disarmed_at = monotonic_nanos();
  std::set<capture::FileIdentity> files;
  for (const process::Mapping& mapping : target.space->mappings()) {
    const SetPointer set = catalog_.look_up(mapping.module).set;
    if (set && target.gate.stands_in_for(*mapping.module)) files.insert(set->identity);
  }
  const auto is_replaced = [&](const Shared& attachment) {
    return attachment->set && files.contains(attachment->set->identity);
  };
  // Probes that relatives need cannot be closed, so the process is disarmed instead.
  std::erase_if(target.attachments,
                [&](const Shared& one) { return is_replaced(one) && one.use_count() == 1; });
  auto sites = breakpoint_sites(target);
  std::erase_if(sites,
                [&](const capture::BreakpointSite& site) { return !files.contains(site.set->identity); });
  if (!sites.empty()) (void)capture::Breakpoints().disarm(process::live_thread(target.pid), sites);
}

bool Prober::has_probes_beside_gate(const Target& target) const {
  return std::ranges::any_of(target.space->mappings(), [&](const process::Mapping& mapping) {
    return catalog_.look_up(mapping.module).set && !target.gate.stands_in_for(*mapping.module);
  });
}

void Prober::rescan(Target& target, uint64_t since) {
  const Pid thread = process::live_thread(target.pid);
  for (const process::MappedRange& range : process::read_executable_maps(target.pid)) {
    on_mapping(target, {range.start, range.end, range.file_offset, modules_.of_mapping(thread, range)},
               since);
  }
}

Result<> Prober::attach(Target& target) {
  target.mechanism = mechanism_for(*target.policy);
  // The kernel matches a link's process through its main thread.
  if (target.mechanism == Mechanism::kSessions && process::live_thread(target.pid) != target.pid) {
    target.mechanism = kernel_.placer().can_inherit() ? Mechanism::kInherit : Mechanism::kPerf;
  }
  const auto feed = open_feed(target);
  if (!feed) return fail(feed.error());
  target.attachments.push_back(*feed);
  rescan(target, 0);

  // Only a new registration brings back breakpoints that detach() took out under probes that stayed.
  for (const Shared& attachment : target.attachments) {
    if (!has_disarmed_former_target_ || !attachment->set) continue;
    const auto passing = kernel_.placer().new_placement();
    (void)kernel_.placer().place(attachment->set, Mechanism::kPerf, process::live_thread(target.pid), false,
                                 *passing);
  }
  return {};
}

void Prober::activate(Target& target) {
  (void)kernel_.programs().configure(target.pid,
                                     target.policy->kernel_settings(static_cast<uint32_t>(target.mechanism)));
  target.configured_at = monotonic_nanos();
}

void Prober::detach(const std::vector<Target*>& leaving) {
  std::map<const Attachment*, long> departures;
  for (const Target* target : leaving) {
    for (const Shared& attachment : target->attachments) departures[attachment.get()]++;
  }
  // Probes that others still need cannot be closed, so the process is disarmed instead.
  const auto stays = [&](const Shared& attachment) {
    return attachment->set && attachment.use_count() > departures[attachment.get()];
  };
  for (Target* target : leaving) {
    if (target->shares_heap() || std::ranges::none_of(target->attachments, stays)) continue;
    has_disarmed_former_target_ = true;
    (void)target->allowance.breakpoints.disarm(process::live_thread(target->pid), breakpoint_sites(*target));
  }
}

// Gives the child events of its own beside those that it may, or may not, have inherited.
void Prober::reopen_inherited(Target& child) {
  std::vector<SetPointer> sets;
  for (const Shared& attachment : child.attachments) {
    if (attachment->set && std::ranges::count(sets, attachment->set) == 0) sets.push_back(attachment->set);
  }
  for (const SetPointer& set : sets) {
    if (const auto own = open_on_threads(child, set, false)) child.attachments.push_back(*own);
  }
}

void Prober::on_fork(Target& parent, Target& child, Pid thread, uint64_t time) {
  child.attachments = parent.attachments;
  if (child.mechanism == Mechanism::kEverywhere) return;
  if (child.mechanism != Mechanism::kInherit) std::erase_if(child.attachments, std::not_fn(is_feed));

  // The kernel copies perf events early in a fork, and reports the fork at its end.
  constexpr uint64_t kLongestFork = 100 * kMillisecond;
  const auto may_have_missed = [&](const Shared& attachment) {
    return time < attachment->since + (attachment->was_held ? 0 : kLongestFork);
  };
  const bool raced = std::ranges::any_of(child.attachments, may_have_missed);
  if (raced) ensure_feed(child);

  if (child.mechanism != Mechanism::kInherit) {
    if (child.shares_heap()) return;
    for (const process::Mapping& mapping : child.space->mappings()) cover(child, mapping.module, time);
    return;
  }
  const bool may_stray = kernel_.placer().inherited_events_may_stray();
  if (raced || may_stray) reopen_inherited(child);
  const auto steadies_thread = [&](const Shared& attachment) {
    return attachment->set && attachment->since < time &&
           std::ranges::count(attachment->threads, thread) != 0;
  };
  if (may_stray && !std::ranges::all_of(parent.attachments, is_feed) &&
      std::ranges::none_of(parent.attachments, steadies_thread)) {
    constexpr std::string_view kGap =
        "Before Linux 6.12, probes can miss a moment after a fork by a new process or thread.";
    add_gap(*child.image, kGap);
    if (thread == parent.pid) add_gap(*parent.image, kGap);
  }
}

void Prober::on_unfollowed_fork(const Target& parent) {
  // Under perf events, the kernel takes a stray breakpoint out at its first hit.
  if (parent.mechanism != Mechanism::kSessions) return;
  for (const Shared& attachment : parent.attachments) {
    if (attachment->set) kernel_.placer().sweep_breakpoints(attachment->set);
  }
}

void Prober::on_leader_exit(Target& target) {
  if (target.mechanism != Mechanism::kSessions && target.mechanism != Mechanism::kPerf) return;
  // The kernel reports the exit while /proc still shows the thread alive, and new probes must not go on it.
  for (int waited = 0; waited < 200 && process::live_thread(target.pid) == target.pid; waited++) {
    if (list_threads(target.pid).size() < 2) break;
    usleep(1000);
  }
  const auto old = target.attachments;  // Kept until the new probes are in.
  std::erase_if(target.attachments, std::not_fn(is_feed));
  target.mechanism = kernel_.placer().can_inherit() && !forced_ ? Mechanism::kInherit : Mechanism::kPerf;
  for (const process::Mapping& mapping : target.space->mappings()) cover(target, mapping.module, 0);
  activate(target);
  add_gap(*target.image,
          "Its probes were moved when its main thread exited, and may have missed some calls.");
}

void Prober::on_exec(Target& target, bool lost_perf_events) {
  if (!lost_perf_events || target.mechanism == Mechanism::kEverywhere) return;
  // Its earlier children may still depend on these; they hold them too.
  std::erase_if(target.attachments, [&](const Shared& attachment) {
    return is_feed(attachment) || target.mechanism != Mechanism::kSessions;
  });
  ensure_feed(target);
}

Result<> Prober::set_everywhere(bool enabled) {
  if (enabled && !return_probes_pass_seccomp_) {
    return fail(
        "on this kernel a return probe could kill any process under seccomp; upgrade it, or name processes "
        "with --pid");
  }
  return machine_.set_enabled(enabled);
}

std::vector<capture::BreakpointSite> Prober::breakpoint_sites(const Target& target) const {
  std::vector<capture::BreakpointSite> sites;
  for (const process::Mapping& mapping : target.space->mappings()) {
    const SetPointer set = catalog_.look_up(mapping.module).set;
    const auto probed = std::ranges::find_if(target.attachments, [&](const Shared& attachment) {
      return set && attachment->set && attachment->set->identity == set->identity;
    });
    if (probed != target.attachments.end())
      capture::append_sites(*(*probed)->set, mapping.start, mapping.end, mapping.file_offset, sites);
  }
  return sites;
}

void Prober::release_unused(uint64_t now) {
  machine_.release_unused(now);
  kernel_.placer().release_unused(false);
}

}  // namespace allocprof
