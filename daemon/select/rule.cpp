#include "daemon/select/rule.h"

#include <algorithm>

#include "daemon/process/procfs.h"

namespace allocprof::select {
namespace {

class Claims {
 public:
  explicit Claims(uint64_t first_new) : first_new_(first_new) {}

  Claim& add(Pid pid, const observe::PolicyPointer& policy, bool is_by_all) {
    const auto [place, is_first] = places_.try_emplace(pid, claims_.size());
    Claim& claim =
        is_first ? claims_.emplace_back(Claim{.pid = pid, .is_by_all = true}) : claims_[place->second];
    claim.is_new |= policy->rule >= first_new_;
    if (is_by_all && !claim.is_by_all) return claim;
    claim.policy = policy;
    claim.is_by_all = is_by_all;
    return claim;
  }

  void add_trees(const std::set<Pid>& roots, const observe::PolicyPointer& policy, bool follows_children) {
    for (const Pid pid : roots) add(pid, policy, false);
    if (roots.empty() || !follows_children) return;
    for (const Pid pid : process::list_descendants(roots)) add(pid, policy, false);
  }

  bool must_work(Pid pid) const { return places_.contains(pid) && claims_[places_.at(pid)].must_work; }
  std::vector<Claim> take() { return std::move(claims_); }

 private:
  uint64_t first_new_;
  std::vector<Claim> claims_;
  std::map<Pid, size_t> places_;
};

void add_claims(const Rule& rule, bool is_new, const Machine& machine, Claims& claims) {
  for (const auto& [pid, policy] : machine.profiled) {
    // Unless a new rule gives its pid, and so has taken it from this one.
    if (policy->rule == rule.number && !claims.must_work(pid))
      claims.add(pid, policy, rule.has_all() && policy == rule.unnamed);
  }
  std::set<Pid> named(rule.pids.begin(), rule.pids.end()), unnamed;
  for (const Selector& selector : rule.selectors) {
    std::set<Pid>& roots = selector.names_processes() ? named : unnamed;
    for (const Pid pid : machine.candidates) {
      if (selector.kind == Selector::Kind::kAll) {
        claims.add(pid, rule.unnamed, true);
      } else if (selector.matches(pid)) {
        roots.insert(pid);
      }
    }
  }
  // A fault in it would take the machine down, and to name it with its descendants is to name everything.
  if (machine.has_first_process && named.erase(1) != 0) unnamed.insert(1);
  const bool follows_children = rule.named->follow_children && !rule.is_launch;
  claims.add_trees(unnamed, rule.unnamed, follows_children);
  claims.add_trees(named, rule.named, follows_children);
  for (const Pid pid : rule.pids)
    claims.add(pid, named.contains(pid) ? rule.named : rule.unnamed, false).must_work |= is_new;
}

}  // namespace

bool Rule::has_all() const {
  return std::ranges::count(selectors, Selector::Kind::kAll, &Selector::kind) != 0;
}

std::vector<Claim> claims_of(std::span<const Rule> rules, uint64_t first_new, const Machine& machine) {
  Claims claims(first_new);
  for (const Rule& rule : rules) add_claims(rule, rule.number >= first_new, machine, claims);
  return claims.take();
}

}  // namespace allocprof::select
