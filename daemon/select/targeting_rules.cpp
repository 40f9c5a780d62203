// The part of Targeting that goes from one set of rules, as in a config file, to the next.
#include <algorithm>

#include "base/clock.h"
#include "daemon/runtimes/custom/pools.h"
#include "daemon/select/selection.h"

namespace allocprof {

// Changes nothing.
Result<std::vector<Targeting::Rule>> Targeting::check_rules(
    const std::vector<wire::AttachRequest>& requests) const {
  std::vector<Rule> rules;
  Pools trial;
  for (const wire::AttachRequest& request : requests) {
    const std::string key = request.SerializeAsString();
    std::erase_if(rules, [&](const Rule& earlier) { return earlier.key == key; });
    if (const auto known = std::ranges::find(rules_, key, &Rule::key); known != rules_.end()) {
      rules.push_back(*known);
      continue;
    }
    const auto& named_pids = request.targets().pids();
    const auto pids = process::check_targets({named_pids.begin(), named_pids.end()});
    if (!pids) return fail(pids.error());
    if (const auto pools = trial.learn(request, *pids, modules_); !pools) return fail(pools.error());
    rules.push_back(
        {request, key, std::make_shared<const Policy>(Policy::of(request, monotonic_nanos())), *pids});
  }
  return rules;
}

Result<> Targeting::learn_pools(const std::vector<Rule>& rules, wire::AttachReply& reply) {
  for (const Rule& rule : rules) {
    if (!rule.is_new) continue;
    const auto warnings = prober_.catalog().learn_pools(rule.request, rule.pids, modules_);
    if (!warnings) return fail(warnings.error());
    for (const std::string& warning : *warnings) reply.add_warnings(warning);
  }
  return {};
}

// Otherwise it came from attach().
bool Targeting::is_from_rule(const PolicyPointer& policy) const {
  return retiring_.contains(policy) || std::ranges::find(rules_, policy, &Rule::policy) != rules_.end();
}

// From the first rule that differs, each one's selectors go last in turn. One that a later rule repeats is
// kept, for when that rule goes.
void Targeting::order_selectors(const std::vector<Rule>& former) {
  std::erase_if(selectors_, [&](const Selector& selector) { return retiring_.contains(selector.policy); });
  const auto first = std::ranges::mismatch(rules_, former, {}, &Rule::key, &Rule::key).in1;
  for (const Rule& rule : std::span(first, rules_.end())) {
    const auto is_own = [&](const Selector& selector) { return selector.policy == rule.policy; };
    std::vector<Selector> own;
    std::ranges::copy_if(selectors_, std::back_inserter(own), is_own);
    std::erase_if(selectors_, is_own);
    for (const Selector& selector : own) add_selector(selectors_, selector);
    if (!rule.is_new) continue;
    for (const Selector& selector : selectors_in(rule.request.targets(), rule.policy)) {
      std::erase_if(selectors_, [&](const Selector& old) {
        return old.selects_like(selector) && !is_from_rule(old.policy);
      });
      add_selector(selectors_, selector);
    }
  }
}

// A rule's selector yields to a pid that was attached by hand, and --all to anything that was.
bool Targeting::selects(const Selector& selector, Pid pid) const {
  const auto named = named_pids_.find(pid);
  if (named != named_pids_.end() && !is_from_rule(named->second)) return false;
  if (selector.kind != Selector::Kind::kAll) return selector.matches(pid);
  const Target* target = targets_.find(pid);
  if (target != nullptr && !target->policy->everywhere && !is_from_rule(target->policy)) return false;
  return is_from_rule(selector_for(pid)->policy);
}

std::vector<Pid> Targeting::covered_by(const Rule& rule, const std::vector<Pid>& processes) const {
  if (!rule.is_new && rule.policy->has_expired(monotonic_nanos())) return {};
  std::vector<Pid> pids = rule.pids;
  std::set<Pid> roots(pids.begin(), pids.end());
  for (const Selector& selector : selectors_) {
    if (selector.policy != rule.policy) continue;
    for (const Pid pid : processes) {
      if (!selects(selector, pid)) continue;
      pids.push_back(pid);
      if (!rule.policy->everywhere) roots.insert(pid);
    }
  }
  if (rule.policy->follow_children && !roots.empty())
    std::ranges::copy(process::list_descendants(roots), std::back_inserter(pids));
  // Orphans, and processes that have changed their names.
  for (const auto& [pid, target] : targets_.all()) {
    if (target.policy == rule.policy) pids.push_back(pid);
  }
  return pids;
}

// Settled before any process is taken, since passing through an earlier rule could cost one its profile.
// They are in the order that the rules come to them, which keeps parents before their descendants.
std::vector<Targeting::Claim> Targeting::claims() const {
  const std::vector<Pid> processes = selectors_.empty() ? std::vector<Pid>() : list_processes();
  std::vector<Claim> claims;
  std::map<Pid, size_t> places;
  for (const Rule& rule : rules_) {
    for (const Pid pid : covered_by(rule, processes)) {
      const auto [place, is_first] = places.try_emplace(pid, claims.size());
      Claim& claim = is_first ? claims.emplace_back(Claim{.pid = pid}) : claims[place->second];
      claim.policy = rule.policy;
      claim.is_new |= rule.is_new;
      claim.is_named |= rule.is_new && std::ranges::count(rule.pids, pid) != 0;
    }
  }
  return claims;
}

bool Targeting::is_due(const Claim& claim, const std::set<Pid>& taken) const {
  if (const Target* target = targets_.find(claim.pid))
    return target->policy != claim.policy && (claim.is_new || is_from_rule(target->policy));
  if (claim.is_named) return true;
  if (!can_be_selected(claim.pid)) return false;
  return claim.is_new ||
         taken.contains(process::read_status(claim.pid).value_or(process::ProcessStatus{}).parent);
}

Result<> Targeting::take_newcomers(std::set<Pid>& taken) {
  tracker_.catch_up();
  for (const Claim& claim : claims()) {
    if (targets_.find(claim.pid) != nullptr || !is_due(claim, taken)) continue;
    // Any other gets a second try from take_claimed(), which counts the failure.
    if (auto done = take(claim.pid, claim.policy, false, taken); !done && claim.is_named) return done;
  }
  return {};
}

// The steps that can fail. They leave present targets alone, so that they can be undone.
Result<> Targeting::start_rules(std::vector<Rule> rules, std::set<Pid>& taken) {
  std::vector<Selector> former_selectors = selectors_;
  std::vector<Rule> former_rules = std::exchange(rules_, std::move(rules));
  for (const Rule& rule : former_rules) {
    if (!is_from_rule(rule.policy)) retiring_.insert(rule.policy);
  }
  order_selectors(former_rules);
  auto done = update_watching().and_then([&] { return take_newcomers(taken); });
  if (done) return {};

  std::set<PolicyPointer> refused;
  for (const Rule& rule : std::exchange(rules_, std::move(former_rules))) {
    if (rule.is_new) refused.insert(rule.policy);
  }
  selectors_ = std::move(former_selectors);
  retiring_.clear();
  (void)update_watching();
  drop([&](const Target& target) { return taken.contains(target.pid) || refused.contains(target.policy); });
  return done;
}

void Targeting::take_claimed(std::set<Pid>& taken, wire::AttachReply& reply) {
  std::set<Pid> tried;
  for (int round = 0; round < kMaxTakingRounds; round++) {
    const size_t before = tried.size();
    tracker_.catch_up();
    for (const Claim& claim : claims()) {
      if (!is_due(claim, taken) || !tried.insert(claim.pid).second) continue;
      const auto done = take(claim.pid, claim.policy, false, taken);
      failed_attaches_ += !done && done.error().code != ESRCH;
      if (!done && claim.is_named) reply.add_warnings(done.error().message);
    }
    if (tried.size() == before) break;
  }
}

void Targeting::finish_rules(std::set<Pid>& taken) {
  std::erase_if(named_pids_, [&](const auto& named) { return is_from_rule(named.second); });
  for (Rule& rule : rules_) {
    for (const Pid pid : rule.pids) {
      if (rule.is_new || !named_pids_.contains(pid)) named_pids_[pid] = rule.policy;
    }
    if (std::exchange(rule.is_new, false) && rule.policy->ends_at != 0)
      deadlines_.insert(rule.policy->ends_at);
  }
  // What no rule wants any more may match a selector from attach().
  std::vector<Pid> unwanted;
  for (const auto& [pid, target] : targets_.all()) {
    if (retiring_.contains(target.policy)) unwanted.push_back(pid);
  }
  take_matching(unwanted, taken);
  activate(taken);
  drop([&](const Target& target) { return retiring_.contains(target.policy); });
  retiring_.clear();
}

Result<wire::AttachReply> Targeting::set_rules(const std::vector<wire::AttachRequest>& requests) {
  tracker_.catch_up();
  forget_former_targets();
  auto rules = check_rules(requests);
  if (!rules) return fail(rules.error());
  wire::AttachReply reply;
  if (std::ranges::equal(*rules, rules_, {}, &Rule::key, &Rule::key)) return reply;
  std::set<Pid> taken;
  const auto started =
      learn_pools(*rules, reply).and_then([&] { return start_rules(std::move(*rules), taken); });
  if (!started) return fail(started.error());
  take_claimed(taken, reply);
  finish_rules(taken);

  std::vector<Pid> named;
  for (const Rule& rule : rules_) named.insert(named.end(), rule.pids.begin(), rule.pids.end());
  report(taken, named, reply);
  return reply;
}

}  // namespace allocprof
