#include "daemon/observe/uprobes.h"

#include <algorithm>

#include "base/clock.h"
#include "daemon/capture/features.h"
#include "daemon/process/procfs.h"

namespace allocprof::observe {
namespace {

using capture::Mechanism;

bool is_feed(const AttachmentPointer& attachment) { return !attachment->set; }

bool is_of_file(const AttachmentPointer& attachment, const capture::ProbeSet& set) {
  return attachment->set && attachment->set->identity == set.identity;
}

}  // namespace

AttachmentPointer ProcessProbes::find(const capture::ProbeSet& set) const {
  const auto found =
      std::ranges::find_if(attachments, [&](const AttachmentPointer& one) { return is_of_file(one, set); });
  return found == attachments.end() ? nullptr : *found;
}

Uprobes::Uprobes(capture::Kernel& kernel, std::optional<Mechanism> forced)
    : kernel_(kernel),
      machine_(kernel),
      forced_(forced),
      return_probes_pass_seccomp_(capture::return_probes_pass_seccomp()) {}

Mechanism Uprobes::mechanism_for(const Policy& policy) const {
  if (is_everywhere()) return Mechanism::kEverywhere;
  if (forced_) return *forced_;
  const capture::Attacher& attacher = kernel_.attacher();
  if (attacher.can_use_sessions() && !(policy.follow_children && attacher.can_inherit()))
    return Mechanism::kSessions;
  return attacher.can_inherit() ? Mechanism::kInherit : Mechanism::kPerf;
}

// Threads that start meanwhile inherit the events or are found in the next round.
Result<AttachmentPointer> Uprobes::open_on_threads(const ProcessProbes& probes, const SetPointer& set,
                                                   bool is_held) {
  constexpr int kMaxRounds = 8;
  Attachment attachment{set, kernel_.attacher().new_handles()};
  const bool children = probes.follows_children;
  std::vector<Pid> tried;
  for (int round = 0; round < kMaxRounds; round++) {
    const size_t known = tried.size();
    for (const Pid thread : list_threads(probes.pid)) {
      if (std::binary_search(tried.begin(), tried.begin() + static_cast<ptrdiff_t>(known), thread)) continue;
      tried.push_back(thread);
      const auto opened =
          set ? kernel_.attacher().attach(set, Mechanism::kInherit, thread, children, *attachment.handles)
              : kernel_.sideband().watch(thread, children, attachment.handles->descriptors);
      if (opened) attachment.threads.push_back(thread);
      if (!opened && opened.error().code != ESRCH) return fail(opened.error());
    }
    if (tried.size() == known) break;
    std::ranges::sort(tried);
  }
  if (attachment.threads.empty()) return fail("the process had ended", ESRCH);
  attachment.since = monotonic_nanos();
  attachment.was_held = is_held && tried.size() == 1;
  return std::make_shared<const Attachment>(std::move(attachment));
}

Result<AttachmentPointer> Uprobes::open_feed(const ProcessProbes& probes, bool is_held) {
  // A feed takes an event per thread and CPU; past this many, one for the whole machine is cheaper.
  constexpr size_t kMaxEvents = 4096;
  if (probes.mechanism == Mechanism::kEverywhere ||
      list_threads(probes.pid).size() * kernel_.sideband().cpu_count() > kMaxEvents) {
    return machine_.feed();
  }
  return open_on_threads(probes, nullptr, is_held);
}

void Uprobes::add_feed(ProcessProbes& probes, process::Image& image) {
  const auto feed = open_feed(probes, false);
  if (feed) {
    probes.attachments.push_back(*feed);
  } else if (feed.error().code != ESRCH) {
    image.remarks.add(process::Remark::kMappingsUnseen, feed.error().message);
  }
}

Result<ProcessProbes> Uprobes::start(Pid pid, const Policy& policy, bool is_held) {
  ProcessProbes probes{pid, mechanism_for(policy), policy.follow_children};
  // The kernel matches a link's process through its main thread.
  if (probes.mechanism == Mechanism::kSessions && process::live_thread(pid) != pid)
    probes.mechanism = kernel_.attacher().can_inherit() ? Mechanism::kInherit : Mechanism::kPerf;
  return open_feed(probes, is_held).map([&](const AttachmentPointer& feed) {
    probes.attachments.push_back(feed);
    return probes;
  });
}

Result<AttachmentPointer> Uprobes::open_new(const ProcessProbes& probes, const SetPointer& set,
                                            bool is_held) {
  if (probes.mechanism == Mechanism::kEverywhere) return machine_.probes(set);
  if (!return_probes_pass_seccomp_ &&
      process::read_status(probes.pid).value_or(process::ProcessStatus{}).has_seccomp_filter) {
    return fail("on this kernel a return probe could kill a process under seccomp; upgrade the kernel");
  }
  if (probes.mechanism == Mechanism::kInherit) return open_on_threads(probes, set, is_held);
  Attachment attachment{set, kernel_.attacher().new_handles()};
  const Pid task = probes.mechanism == Mechanism::kPerf ? process::live_thread(probes.pid) : probes.pid;
  if (auto attached = kernel_.attacher().attach(set, probes.mechanism, task, false, *attachment.handles);
      !attached) {
    return fail(attached.error());
  }
  attachment.since = monotonic_nanos();
  return std::make_shared<const Attachment>(std::move(attachment));
}

Result<AttachmentPointer> Uprobes::open(ProcessProbes& probes, const SetPointer& set, bool is_held) {
  // A file that was overwritten in place keeps its identity, but not its offsets.
  std::erase_if(probes.attachments, [&](const AttachmentPointer& old) {
    return is_of_file(old, *set) && old->set != set && old->set->file->was_overwritten();
  });
  if (AttachmentPointer known = probes.find(*set)) return known;
  auto attachment = open_new(probes, set, is_held);
  if (attachment) probes.attachments.push_back(*attachment);
  return attachment;
}

bool Uprobes::release(ProcessProbes& probes, const capture::ProbeSet& set) {
  std::erase_if(probes.attachments,
                [&](const AttachmentPointer& one) { return is_of_file(one, set) && one.use_count() == 1; });
  return !probes.find(set);
}

Result<> Uprobes::replace(ProcessProbes& probes, const AttachmentPointer& shared) {
  if (std::erase(probes.attachments, shared) == 0) return {};
  const auto own = open_on_threads(probes, shared->set, false);
  if (own) probes.attachments.push_back(*own);
  if (!own && own.error().code != ESRCH) return fail(own.error());
  return {};
}

// Any new registration does it, however brief.
void Uprobes::restore_breakpoints(const ProcessProbes& probes, const SetPointer& set) {
  const auto passing = kernel_.attacher().new_handles();
  (void)kernel_.attacher().attach(set, Mechanism::kPerf, process::live_thread(probes.pid), false, *passing);
}

// Gives the child events of its own beside those that it may, or may not, have inherited.
void Uprobes::reopen_inherited(ProcessProbes& child) {
  std::vector<SetPointer> sets;
  for (const AttachmentPointer& attachment : child.attachments) {
    if (attachment->set && std::ranges::count(sets, attachment->set) == 0) sets.push_back(attachment->set);
  }
  for (const SetPointer& set : sets) {
    if (const auto own = open_on_threads(child, set, false)) child.attachments.push_back(*own);
  }
}

ProcessProbes Uprobes::on_fork(const ProcessProbes& parent, process::Image& parent_image,
                               process::Image& child_image, Pid thread, uint64_t time) {
  ProcessProbes child = parent;
  child.pid = child_image.pid;
  if (child.mechanism == Mechanism::kEverywhere) return child;
  if (child.mechanism != Mechanism::kInherit) std::erase_if(child.attachments, std::not_fn(is_feed));

  const auto may_have_missed = [&](const AttachmentPointer& attachment) {
    return time < attachment->since + (attachment->was_held ? 0 : kLongestFork);
  };
  const bool raced = std::ranges::any_of(child.attachments, may_have_missed);
  if (raced) add_feed(child, child_image);
  if (child.mechanism != Mechanism::kInherit) return child;

  const bool may_stray = kernel_.attacher().inherited_events_may_stray();
  if (raced || may_stray) reopen_inherited(child);
  const auto steadies_thread = [&](const AttachmentPointer& attachment) {
    return attachment->set && attachment->since < time &&
           std::ranges::count(attachment->threads, thread) != 0;
  };
  if (may_stray && !std::ranges::all_of(parent.attachments, is_feed) &&
      std::ranges::none_of(parent.attachments, steadies_thread)) {
    child_image.remarks.add(process::Remark::kEventsMayStray);
    if (thread == parent.pid) parent_image.remarks.add(process::Remark::kEventsMayStray);
  }
  return child;
}

void Uprobes::on_unfollowed_fork(const ProcessProbes& parent) {
  // Under perf events, the kernel takes a stray breakpoint out at its first hit.
  if (parent.mechanism != Mechanism::kSessions) return;
  for (const AttachmentPointer& attachment : parent.attachments) {
    if (attachment->set) kernel_.attacher().sweep_breakpoints(attachment->set);
  }
}

std::vector<AttachmentPointer> Uprobes::on_main_thread_exit(ProcessProbes& probes) {
  if (probes.mechanism != Mechanism::kSessions && probes.mechanism != Mechanism::kPerf) return {};
  // The kernel reports the exit while /proc still shows the thread alive, and new probes must not go on it.
  for (int waited = 0; waited < 200 && process::live_thread(probes.pid) == probes.pid; waited++) {
    if (list_threads(probes.pid).size() < 2) break;
    usleep(1000);
  }
  auto old = probes.attachments;
  std::erase_if(probes.attachments, std::not_fn(is_feed));
  probes.mechanism = kernel_.attacher().can_inherit() && !forced_ ? Mechanism::kInherit : Mechanism::kPerf;
  return old;
}

void Uprobes::on_events_dropped(ProcessProbes& probes, process::Image& image) {
  if (probes.mechanism == Mechanism::kEverywhere) return;
  // Its earlier children may still depend on these; they hold them too.
  std::erase_if(probes.attachments, [&](const AttachmentPointer& attachment) {
    return is_feed(attachment) || probes.mechanism != Mechanism::kSessions;
  });
  add_feed(probes, image);
}

Result<> Uprobes::set_everywhere(bool enabled, bool needs_pauses) {
  if (enabled && !return_probes_pass_seccomp_) {
    return fail(
        "on this kernel a return probe could kill any process under seccomp; upgrade it, or name processes "
        "with --pid");
  }
  if (enabled && needs_pauses &&
      !capture::can_write_code(kernel_.anchor().pid(), capture::Anchor::timed_function_address())) {
    return fail(
        "this kernel refuses writes to a process's code, so --all could not keep its budget; name processes "
        "with --pid, or give --max-overhead off");
  }
  return machine_.set_enabled(enabled);
}

void Uprobes::release_unused(uint64_t now) {
  machine_.release_unused(now);
  kernel_.attacher().release_unused(false);
}

}  // namespace allocprof::observe
