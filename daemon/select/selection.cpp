#include "daemon/select/selection.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/clock.h"
#include "daemon/capture/attach_calls.h"

namespace allocprof {

Targeting::Targeting(capture::Kernel& kernel, process::Modules& modules, Targets& targets, Tracker& tracker,
                     Prober& prober, Throttle& throttle, GateKeeper& gate, std::function<void()> wake)
    : kernel_(kernel),
      modules_(modules),
      targets_(targets),
      tracker_(tracker),
      prober_(prober),
      throttle_(throttle),
      gate_(gate),
      wake_(std::move(wake)) {}

const Selector* Targeting::selector_for(Pid pid) const {
  const auto found = std::find_if(selectors_.rbegin(), selectors_.rend(),
                                  [&](const Selector& one) { return one.matches(pid); });
  return found == selectors_.rend() ? nullptr : &*found;
}

Result<> Targeting::update_watching() {
  const auto all = std::ranges::find(selectors_, Selector::Kind::kAll, &Selector::kind);
  const PolicyPointer policy = all == selectors_.end() ? nullptr : all->policy;
  if (auto done = prober_.set_everywhere(policy != nullptr); !done) return done;
  tracker_.set_stranger_policy(policy);
  throttle_.set_machine_budget(policy ? policy->budget : 0);
  return kernel_.programs().report_strangers(!selectors_.empty());
}

Result<> Targeting::take(Pid pid, const PolicyPointer& policy, bool awaits_launch, std::set<Pid>& taken) {
  Target* target = targets_.find(pid);
  if (target != nullptr &&
      (target->policy->follow_children != policy->follow_children ||
       (!policy->pools.empty() && target->policy->pools != policy->pools)) &&
      target->mechanism != capture::Mechanism::kEverywhere) {
    // Which functions get probes, and whether children inherit them, is fixed when they are placed.
    tracker_.detach({&pid, 1});
    target = nullptr;
  }
  if (target == nullptr) {
    const auto adopted = tracker_.adopt(pid, policy, awaits_launch);
    if (!adopted)
      return fail(fmt::format("cannot attach to process {}: {}", pid, adopted.error().message),
                  adopted.error().code);
    if (*adopted == nullptr) tracker_.catch_up();
    target = targets_.find(pid);
  }
  if (target == nullptr) return {};
  target->policy = policy;
  throttle_.start(*target, monotonic_nanos());
  taken.insert(pid);
  return {};
}

// Children of a tracked process are reported by the kernel; only those of a process not yet taken can slip
// by.
void Targeting::take_descendants(const PolicyPointer& policy, std::set<Pid>& taken) {
  for (int round = 0; round < kMaxTakingRounds && policy->follow_children && !taken.empty(); round++) {
    const size_t before = taken.size();
    for (const Pid pid : process::list_descendants(taken)) {
      const auto done = take(pid, policy, false, taken);
      failed_attaches_ += !done && done.error().code != ESRCH;
    }
    if (taken.size() == before) break;
  }
}

void Targeting::take_matching(const std::vector<Pid>& pids, std::set<Pid>& taken) {
  std::map<PolicyPointer, std::set<Pid>> by_policy;
  for (const Pid pid : pids) {
    const Selector* selector = named_pids_.contains(pid) ? nullptr : selector_for(pid);
    const Target* target = targets_.find(pid);
    if (selector == nullptr) continue;
    // A descendant keeps the policy of the process that matched, until it matches something itself.
    const bool is_overridden = target != nullptr && selector->kind == Selector::Kind::kAll &&
                               !target->policy->everywhere && !retiring_.contains(target->policy);
    if (target != nullptr && (target->policy == selector->policy || is_overridden)) continue;
    if (!can_be_selected(pid)) continue;
    const auto done = take(pid, selector->policy, false, by_policy[selector->policy]);
    failed_attaches_ += !done && done.error().code != ESRCH;
  }
  for (auto& [policy, matched] : by_policy) {
    if (!policy->everywhere) take_descendants(policy, matched);
    taken.merge(matched);
  }
}

void Targeting::activate(const std::set<Pid>& taken) {
  for (const Pid pid : taken) {
    Target* target = targets_.find(pid);
    if (target == nullptr) continue;
    prober_.activate(*target);
    if (target->policy->fast && !target->policy->everywhere) gate_.request(*target);
  }
  gate_.place_requested();
}

Result<wire::AttachReply> Targeting::attach(const wire::AttachRequest& request) {
  const auto policy = std::make_shared<const Policy>(Policy::of(request, monotonic_nanos()));
  const auto& named_pids = request.targets().pids();
  const auto checked = process::check_targets({named_pids.begin(), named_pids.end()});
  if (!checked) return fail(checked.error());
  const std::vector<Pid>& pids = *checked;
  const auto pool_warnings = prober_.catalog().learn_pools(request, pids, modules_);
  if (!pool_warnings) return fail(pool_warnings.error());
  tracker_.catch_up();

  std::set<Pid> taken;
  const auto previous_selectors = selectors_;
  const auto added = selectors_in(request.targets(), policy);
  for (const Selector& selector : added) {
    std::erase_if(selectors_, [&](const Selector& old) { return old.selects_like(selector); });
    add_selector(selectors_, selector);
  }
  Result<> done = added.empty() ? Result<>() : update_watching();
  for (const Pid pid : pids) done = done.and_then([&] { return take(pid, policy, request.launch(), taken); });
  if (!done) {
    selectors_ = previous_selectors;
    (void)update_watching();
    drop([&](const Target& target) { return target.policy == policy && target.configured_at == 0; });
    activate(taken);
    return fail(done.error());
  }

  for (const Pid pid : pids) named_pids_[pid] = policy;
  if (!request.launch()) take_descendants(policy, taken);
  // Twice, for the children that a process forked just before it was taken.
  for (int round = 0; round < 2 && !added.empty(); round++) take_matching(list_processes(), taken);
  activate(taken);
  tracker_.catch_up();
  if (policy->ends_at != 0) deadlines_.insert(policy->ends_at);

  wire::AttachReply reply;
  for (const std::string& warning : *pool_warnings) reply.add_warnings(warning);
  if (request.launch() && pids.size() == 1) {
    if (Target* command = targets_.find(pids[0]); command != nullptr && policy->preloads) {
      const auto library = gate_.prepare_launch(*command);
      reply.set_preload(library.value_or(""));
      if (!library)
        reply.add_warnings(fmt::format("Uprobes stand in for the gate: {}.", library.error().message));
    }
    if (auto hold = inject::ExecHold::start(pids[0], wake_)) {
      holds_.push_back(std::move(*hold));
    } else {
      reply.add_warnings(fmt::format(
          "A program with an allocator of its own will be probed a moment late: {}.", hold.error().message));
    }
  }
  report(taken, pids, reply);
  return reply;
}

void Targeting::report(const std::set<Pid>& taken, const std::vector<Pid>& named,
                       wire::AttachReply& reply) const {
  for (const Pid pid : taken) {
    const Target* target = targets_.find(pid);
    if (target == nullptr || (targets_.is_hidden(*target) && !target->awaits_launch)) continue;
    reply.add_pids(pid);
    if (target->awaits_launch || std::ranges::count(named, pid) == 0) continue;
    for (const std::string& gap : target->image->gaps())
      reply.add_warnings(fmt::format("Process {}: {}", pid, gap));
    if (target->policy->fast && !target->gate.is_active()) {
      for (const std::string& note : target->image->notes())
        reply.add_warnings(fmt::format("Process {}: {}", pid, note));
    }
    if (target->image->allocators().empty())
      reply.add_warnings(fmt::format("Process {} uses no allocator that is covered.", pid));
  }
}

// Their pids may be given to other processes.
void Targeting::forget_former_targets() {
  const auto is_gone = [&](Pid pid) { return targets_.find(pid) == nullptr; };
  std::erase_if(named_pids_, [&](const auto& named) { return is_gone(named.first); });
  for (Rule& rule : rules_) std::erase_if(rule.pids, is_gone);
  if (targets_.all().empty()) holds_.clear();
}

std::vector<Pid> Targeting::drop(const std::function<bool(const Target&)>& is_dropped) {
  std::vector<Pid> dropped;
  // A child forked meanwhile is tracked already, and shows up in the next round.
  for (size_t before = SIZE_MAX; before != dropped.size();) {
    before = dropped.size();
    tracker_.catch_up();
    for (const auto& [pid, target] : targets_.all()) {
      if (is_dropped(target)) dropped.push_back(pid);
    }
    tracker_.detach(std::span(dropped).subspan(before));
  }
  forget_former_targets();
  return dropped;
}

Result<wire::DetachReply> Targeting::detach(const wire::DetachRequest& request) {
  const wire::Targets& named = request.targets();
  const auto removed = selectors_in(named, nullptr);
  const bool everything = named.all() || (removed.empty() && named.pids().empty());
  tracker_.catch_up();

  std::set<Pid> roots;
  for (const Pid pid : named.pids()) {
    if (targets_.find(pid) == nullptr)
      return fail(
          fmt::format("process {} is not being profiled; `allocprof status` lists those that are", pid));
    roots.insert(pid);
  }
  const size_t selectors_removed = std::erase_if(selectors_, [&](const Selector& old) {
    return everything ||
           std::ranges::any_of(removed, [&](const Selector& one) { return one.selects_like(old); });
  });
  for (const auto& [pid, target] : targets_.all()) {
    if (!everything &&
        std::ranges::any_of(removed, [id = pid](const Selector& one) { return one.matches(id); }))
      roots.insert(pid);
  }
  if (!everything && roots.empty() && selectors_removed == 0)
    return fail("nothing being profiled matches; `allocprof status` lists the targets");
  if (!everything && !named.no_children())
    std::ranges::copy(process::list_descendants(roots), std::inserter(roots, roots.end()));
  if (auto done = update_watching(); !done) return fail(done.error());

  wire::DetachReply reply;
  for (const Pid pid : drop([&](const Target& target) { return everything || roots.contains(target.pid); }))
    reply.add_pids(pid);
  return reply;
}

wire::Targets Targeting::current() const {
  wire::Targets current;
  for (const auto& named : named_pids_) {
    if (targets_.find(named.first) != nullptr) current.add_pids(named.first);
  }
  for (auto selector = selectors_.begin(); selector != selectors_.end(); ++selector) {
    const auto repeats = [&](const Selector& later) { return later.selects_like(*selector); };
    if (std::none_of(selector + 1, selectors_.end(), repeats)) selector->add_to(current);
  }
  return current;
}

void Targeting::serve_held_opens() {
  for (const auto& hold : holds_) {
    const auto waiting = hold->take_waiting();
    if (!waiting.empty()) tracker_.catch_up();
    for (const inject::ExecHold::Open& open : waiting) {
      bool is_settled = false;
      if (Target* target = targets_.find(open.pid)) {
        std::error_code ignored;
        const std::string path =
            std::filesystem::read_symlink(capture::path_of_descriptor(open.file.get()), ignored);
        const auto module =
            modules_.of_descriptor(open.pid, Fd(fcntl(open.file.get(), F_DUPFD_CLOEXEC, 0)), path);
        is_settled = !prober_.on_held_open(*target, module, open.is_surely_held()) && module->file;
      }
      hold->release(open, is_settled);
    }
  }
}

void Targeting::match_changed_processes() {
  const std::set<Pid> changed = tracker_.take_changed();
  if (selectors_.empty() || changed.empty()) return;
  std::set<Pid> taken;
  take_matching({changed.begin(), changed.end()}, taken);
  activate(taken);
  to_recheck_.insert(changed.begin(), changed.end());
}

uint64_t Targeting::expire(uint64_t now) {
  if (!deadlines_.empty() && *deadlines_.begin() <= now) {
    deadlines_.erase(deadlines_.begin(), deadlines_.upper_bound(now));
    if (std::erase_if(selectors_,
                      [&](const Selector& selector) { return selector.policy->has_expired(now); }) > 0)
      (void)update_watching();
    drop([&](const Target& target) { return target.policy->has_expired(now); });
  }
  return deadlines_.empty() ? UINT64_MAX : *deadlines_.begin();
}

void Targeting::tick() {
  forget_former_targets();
  // The kernel reports a rename just before it happens.
  const std::set<Pid> pids = std::exchange(to_recheck_, {});
  std::set<Pid> taken;
  take_matching({pids.begin(), pids.end()}, taken);
  activate(taken);
  for (const Pid pid : pids) {
    if (Target* target = targets_.find(pid)) Targets::note_cgroup(*target);
  }
  if (!prober_.is_everywhere()) return;
  for (const Pid helper : list_own_children()) {
    if (helper != kernel_.anchor().pid()) prober_.exempt(helper);
  }
}

}  // namespace allocprof
