#include "daemon/select/selection.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/clock.h"
#include "daemon/select/settings.h"

namespace allocprof::select {
namespace {

// Of looking for children that were forked just before their parent was taken. The kernel reports later ones.
constexpr int kMaxRounds = 16;

template <class List, class Value>
bool contains(const List& list, const Value& value) {
  return std::ranges::find(list, value) != std::ranges::end(list);
}

// A later rule that repeats a target takes it over for good from an attach.
void take_targets_from(Rule& earlier, const Rule& later) {
  std::erase_if(earlier.pids, [&](Pid pid) { return contains(later.pids, pid); });
  std::erase_if(earlier.selectors,
                [&](const Selector& selector) { return contains(later.selectors, selector); });
}

}  // namespace

bool Selection::has_selectors() const {
  return std::ranges::any_of(rules_, [](const Rule& rule) { return !rule.selectors.empty(); });
}

const Rule* Selection::rule_of(const observe::Policy& policy) const {
  const auto found = std::ranges::find(rules_, policy.rule, &Rule::number);
  return found == rules_.end() ? nullptr : &*found;
}

// Their pids may be given to other processes.
void Selection::forget_ended() {
  std::set<uint64_t> in_use;
  for (const Pid pid : observer_.pids()) in_use.insert(observer_.policy_of(pid)->rule);
  for (Rule& rule : rules_) std::erase_if(rule.pids, [&](Pid pid) { return !observer_.policy_of(pid); });
  std::erase_if(rules_, [&](const Rule& rule) {
    return rule.key.empty() && rule.pids.empty() && rule.selectors.empty() && !in_use.contains(rule.number);
  });
}

Result<> Selection::watch_for_candidates() {
  const auto all =
      std::find_if(rules_.rbegin(), rules_.rend(), [](const Rule& rule) { return rule.has_all(); });
  return observer_.set_machine_policy(all == rules_.rend() ? nullptr : all->unnamed).and_then([&] {
    return programs_.report_candidates(has_selectors());
  });
}

Selection::Draft Selection::begin_draft() {
  forget_ended();
  return {.first_new = last_rule_ + 1, .pools = observer_.catalog().pools()};
}

Result<Rule> Selection::make_rule(const wire::AttachRequest& request, Draft& draft) {
  const auto& given = request.targets().pids();
  auto pids = process::check_targets({given.begin(), given.end()});
  if (!pids) return fail(pids.error());
  const auto warnings = draft.pools.learn(pools_of(request), request.launch(), *pids, modules_);
  if (!warnings) return fail(warnings.error());
  std::ranges::copy(*warnings, std::back_inserter(draft.change.warnings));
  draft.change.named.insert(pids->begin(), pids->end());

  const uint64_t number = ++last_rule_, now = monotonic_nanos();
  const auto policy = [&](bool is_named) {
    auto made = std::make_shared<observe::Policy>(policy_of(request, is_named, now));
    made->rule = number;
    return made;
  };
  return Rule{.number = number,
              .is_launch = request.launch(),
              .pids = std::move(*pids),
              .selectors = selectors_in(request.targets()),
              .named = policy(true),
              .unnamed = policy(false)};
}

Result<Selection::Change> Selection::attach(const wire::AttachRequest& request) {
  Draft draft = begin_draft();
  const auto rule = make_rule(request, draft);
  if (!rule) return fail(rule.error());
  if (rule->is_launch && rule->pids.size() == 1) draft.change.launcher = rule->pids[0];
  draft.rules = rules_;
  for (Rule& earlier : draft.rules) {
    if (earlier.key.empty()) take_targets_from(earlier, *rule);
  }
  draft.rules.push_back(*rule);
  return commit(std::move(draft), false);
}

Result<Selection::Change> Selection::set_rules(const std::vector<wire::AttachRequest>& requests) {
  Draft draft = begin_draft();
  std::vector<Rule> attaches;
  std::ranges::copy_if(rules_, std::back_inserter(attaches),
                       [](const Rule& rule) { return rule.key.empty(); });
  for (const wire::AttachRequest& request : requests) {
    // Marked, since a request with nothing in it is serialized as nothing.
    const std::string key = '=' + request.SerializeAsString();
    std::erase_if(draft.rules, [&](const Rule& earlier) { return earlier.key == key; });
    if (const auto known = std::ranges::find(rules_, key, &Rule::key); known != rules_.end()) {
      draft.rules.push_back(*known);
      continue;
    }
    auto rule = make_rule(request, draft);
    if (!rule) return fail(rule.error());
    rule->key = key;
    for (Rule& attach : attaches) take_targets_from(attach, *rule);
    draft.rules.push_back(std::move(*rule));
  }
  draft.rules.insert(draft.rules.end(), attaches.begin(), attaches.end());
  return commit(std::move(draft), true);
}

Result<Selection::Change> Selection::commit(Draft draft, bool is_reload) {
  std::vector<Rule> former_rules = std::exchange(rules_, std::move(draft.rules));
  Pools former_pools = observer_.catalog().pools();
  observer_.catalog().set_pools(std::move(draft.pools));
  // An attach is the last rule, so no other has a say in what it covers.
  const std::span<const Rule> rules = is_reload ? std::span(rules_) : std::span(rules_).last(1);
  const auto done = watch_for_candidates().and_then(
      [&] { return take_claimed(rules, draft.first_new, is_reload, draft.change); });
  if (!done) {
    rules_ = std::move(former_rules);
    observer_.catalog().set_pools(std::move(former_pools));
    (void)watch_for_candidates();
    return fail(done.error());
  }
  for (const Pid pid : observer_.pids()) {
    if (rule_of(*observer_.policy_of(pid)) == nullptr) observer_.remove(pid);
  }
  return std::move(draft.change);
}

bool Selection::is_due(const Claim& claim, bool is_reload, const std::set<Pid>& taken) const {
  const observe::PolicyPointer present = observer_.policy_of(claim.pid);
  if (!present) {
    if (claim.must_work) return true;
    // An old rule does not take back what was detached, but does follow a parent that is taken.
    const auto has_taken_parent = [&] {
      return taken.contains(process::read_status(claim.pid).value_or(process::ProcessStatus{}).parent);
    };
    return (claim.is_new || has_taken_parent()) && can_be_selected(claim.pid);
  }
  if (present == claim.policy) return false;
  const Rule* rule = rule_of(*present);
  if (rule == nullptr) return true;
  if (claim.is_by_all && !(present->everywhere && present == rule->unnamed)) return false;
  return claim.is_new || (is_reload && !rule->key.empty());
}

// Only the first round can fail, and it does so before any process has been touched.
Result<> Selection::take_claimed(std::span<const Rule> rules, uint64_t first_new, bool is_reload,
                                 Change& change) {
  const bool needs_candidates =
      std::ranges::any_of(rules, [](const Rule& rule) { return !rule.selectors.empty(); });
  std::set<Pid> tried;
  for (int round = 0; round < kMaxRounds; round++) {
    Machine machine{.has_first_process = has_first_process()};
    if (needs_candidates) machine.candidates = list_processes();
    for (const Pid pid : observer_.pids()) machine.profiled[pid] = observer_.policy_of(pid);

    std::vector<Claim> due;
    std::vector<Pid> added;
    for (const Claim& claim : claims_of(rules, first_new, machine)) {
      if (!is_due(claim, is_reload, change.taken) || !tried.insert(claim.pid).second) continue;
      const auto is_added = observer_.add(claim.pid, claim.policy, change.launcher == claim.pid);
      if (!is_added && claim.must_work && round == 0) {
        for (const Pid pid : added) observer_.remove(pid);
        return fail(fmt::format("cannot attach to process {}: {}", claim.pid, is_added.error().message),
                    is_added.error().code);
      }
      failed_attaches_ += !is_added && is_added.error().code != ESRCH;
      if (!is_added) continue;
      if (*is_added) added.push_back(claim.pid);
      due.push_back(claim);
      change.taken.insert(claim.pid);
    }
    for (const Claim& claim : due) observer_.set_policy(claim.pid, claim.policy);
    if (added.empty()) break;
  }
  return {};
}

bool Selection::is_settled(const Change& change) const {
  return !observer_.has_leavers() &&
         std::ranges::all_of(change.taken, [&](Pid pid) { return observer_.is_settled(pid); });
}

wire::AttachReply Selection::finish(const Change& change, bool repeats_announcements) {
  wire::AttachReply reply;
  for (const std::string& warning : change.warnings) reply.add_warnings(warning);
  if (const auto policy = change.launcher ? observer_.policy_of(*change.launcher) : nullptr) {
    const auto library = policy->preloads ? observer_.prepare_preload(*change.launcher) : std::string();
    reply.set_preload(library.value_or(""));
    if (!library)
      reply.add_warnings(fmt::format("Uprobes stand in for the gate: {}.", library.error().message));
    if (const auto held = observer_.hold_opens(*change.launcher); !held) {
      reply.add_warnings(fmt::format(
          "A program with an allocator of its own will be probed a moment late: {}.", held.error().message));
    }
  }
  for (const Pid pid : change.taken) {
    const process::Image* image = observer_.image_of(pid);
    if (image == nullptr || (image->is_hidden() && !image->awaits_launch)) continue;
    reply.add_pids(pid);
    if (std::string said = observer_.gate_announcement(pid); repeats_announcements && !said.empty())
      reply.add_warnings(std::move(said));
    if (image->awaits_launch || !change.named.contains(pid)) continue;
    std::vector<std::string> sentences = image->remarks.gap_sentences();
    if (image->remarks.has(process::Remark::kGateRefused))
      std::ranges::copy(image->remarks.note_sentences(), std::back_inserter(sentences));
    for (const std::string& sentence : sentences)
      reply.add_warnings(fmt::format("Process {}: {}", pid, sentence));
    if (image->allocators.empty())
      reply.add_warnings(fmt::format("Process {} uses no allocator that is covered.", pid));
  }
  return reply;
}

Result<wire::DetachReply> Selection::detach(const wire::DetachRequest& request) {
  const wire::Targets& named = request.targets();
  const auto removed = selectors_in(named);
  const bool is_everything = named.all() || (removed.empty() && named.pids().empty());
  std::set<Pid> roots;
  for (const Pid pid : named.pids()) {
    if (!observer_.policy_of(pid))
      return fail(
          fmt::format("process {} is not being profiled; `allocprof status` lists those that are", pid));
    roots.insert(pid);
  }
  size_t selectors_removed = 0;
  for (Rule& rule : rules_) {
    selectors_removed += std::erase_if(
        rule.selectors, [&](const Selector& old) { return is_everything || contains(removed, old); });
  }
  for (const Pid pid : observer_.pids()) {
    if (is_everything ||
        std::ranges::any_of(removed, [pid](const Selector& one) { return one.matches(pid); }))
      roots.insert(pid);
  }
  if (!is_everything && roots.empty() && selectors_removed == 0)
    return fail("nothing being profiled matches; `allocprof status` lists the targets");
  if (!is_everything && !named.no_children())
    std::ranges::copy(process::list_descendants(roots), std::inserter(roots, roots.end()));
  if (auto done = watch_for_candidates(); !done) return fail(done.error());

  wire::DetachReply reply;
  for (const Pid pid : roots) {
    if (!observer_.policy_of(pid)) continue;
    observer_.remove(pid);
    reply.add_pids(pid);
  }
  forget_ended();
  return reply;
}

wire::Targets Selection::current() const {
  std::set<Pid> pids;
  std::vector<Selector> selectors;
  for (const Rule& rule : rules_) {
    pids.insert(rule.pids.begin(), rule.pids.end());
    std::erase_if(selectors, [&](const Selector& earlier) { return contains(rule.selectors, earlier); });
    selectors.insert(selectors.end(), rule.selectors.begin(), rule.selectors.end());
  }
  wire::Targets current;
  for (const Pid pid : pids) {
    if (observer_.policy_of(pid)) current.add_pids(pid);
  }
  for (const Selector& selector : selectors) selector.add_to(current);
  return current;
}

// A descendant keeps the policy of the process that matched, until it matches something itself.
void Selection::match(const std::set<Pid>& pids) {
  Machine machine{.has_first_process = has_first_process()};
  std::vector<Rule> selectors = rules_;
  std::set<Pid> named;
  for (Rule& rule : selectors) named.insert(rule.pids.begin(), rule.pids.end());
  for (Rule& rule : selectors) rule.pids.clear();
  for (const Pid pid : pids) {
    const observe::PolicyPointer present = observer_.policy_of(pid);
    // Listing descendants reads all of /proc, so it is done only for one whose rule changes.
    const auto is_match = [pid](const Selector& one) {
      return one.kind != Selector::Kind::kAll && one.matches(pid);
    };
    const auto best = std::find_if(selectors.rbegin(), selectors.rend(), [&](const Rule& rule) {
      return std::ranges::any_of(rule.selectors, is_match);
    });
    const bool is_settled = present && (best == selectors.rend() || present == best->named ||
                                        (present == best->unnamed && !best->has_all()));
    if (!is_settled && !named.contains(pid)) machine.candidates.push_back(pid);
  }
  for (int round = 0; round < kMaxRounds && !machine.candidates.empty(); round++) {
    bool has_added = false;
    for (const Claim& claim : claims_of(selectors, 0, machine)) {
      if (named.contains(claim.pid) || !is_due(claim, false, {})) continue;
      // A later --no-fast holds for the descendants that it covered, whatever they come to match.
      const observe::PolicyPointer present = observer_.policy_of(claim.pid);
      if (present && present->gate == observe::GateUse::kForbidden &&
          rule_of(*present) > rule_of(*claim.policy))
        continue;
      const auto is_added = observer_.add(claim.pid, claim.policy, false);
      failed_attaches_ += !is_added && is_added.error().code != ESRCH && round == 0;
      has_added |= is_added.value_or(false);
      observer_.set_policy(claim.pid, claim.policy);
    }
    if (!has_added) break;
  }
}

void Selection::match_changed() {
  const std::set<Pid> changed = std::exchange(changed_, {});
  if (changed.empty() || !has_selectors()) return;
  match(changed);
  to_recheck_.insert(changed.begin(), changed.end());
}

std::set<Pid> Selection::tick() {
  forget_ended();
  // The kernel reports a rename just before it happens.
  std::set<Pid> pids = std::exchange(to_recheck_, {});
  if (!pids.empty()) match(pids);
  return pids;
}

uint64_t Selection::expire(uint64_t now) {
  uint64_t next = UINT64_MAX;
  for (Rule& rule : rules_) {
    if (rule.named->ends_at == 0 || rule.has_ended) continue;
    if (!rule.named->has_expired(now)) {
      next = std::min(next, rule.named->ends_at);
      continue;
    }
    rule.has_ended = true;
    rule.pids.clear();
    rule.selectors.clear();
    (void)watch_for_candidates();
    for (const Pid pid : observer_.pids()) {
      if (observer_.policy_of(pid)->rule == rule.number) observer_.remove(pid);
    }
    next = now;
  }
  return next;
}

}  // namespace allocprof::select
