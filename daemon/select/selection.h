// Decides which processes are targets: those named by pid, those that match a selector now or later, and
// their descendants.
#pragma once

#include <functional>
#include <set>

#include "daemon/ingest/ring_reader.h"
#include "daemon/inject/exec_hold.h"
#include "daemon/select/selector.h"

namespace allocprof {

class Targeting {
 public:
  // `wake` may be called from any thread, to have serve_held_opens() called soon.
  Targeting(capture::Kernel& kernel, process::Modules& modules, Targets& targets, Tracker& tracker,
            Prober& prober, Throttle& throttle, GateKeeper& gate, std::function<void()> wake);

  Result<wire::AttachReply> attach(const wire::AttachRequest& request);
  Result<wire::DetachReply> detach(const wire::DetachRequest& request);
  // Replaces the rules given before, or fails and leaves them running. Where several cover a process, the
  // last wins. An unchanged rule does not undo what attach() and detach() have done since.
  Result<wire::AttachReply> set_rules(const std::vector<wire::AttachRequest>& requests);
  wire::Targets current() const;
  // Whether any process is a target, or could become one.
  bool is_active() const { return !selectors_.empty() || !targets_.all().empty(); }
  // Processes that matched, and could not be attached to.
  uint64_t failed_attaches() const { return failed_attaches_; }

  void serve_held_opens();
  void match_changed_processes();
  // Ends what has had its --duration; returns when the next one is due.
  uint64_t expire(uint64_t now);
  void tick();

 private:
  using PolicyPointer = std::shared_ptr<const Policy>;

  // Of looking for children that were forked just before their parent was taken.
  static constexpr int kMaxTakingRounds = 16;

  struct Rule {
    wire::AttachRequest request;
    std::string key;  // The request, serialized.
    PolicyPointer policy;
    std::vector<Pid> pids;  // Those that it names, for as long as they are targets.
    bool is_new = true;     // Until the end of the set_rules() that brings it.
  };
  struct Claim {
    Pid pid = 0;
    PolicyPointer policy;   // Of the last rule that covers it.
    bool is_new = false;    // A new rule covers it.
    bool is_named = false;  // A new rule names it.
  };

  Result<std::vector<Rule>> check_rules(const std::vector<wire::AttachRequest>& requests) const;
  Result<> learn_pools(const std::vector<Rule>& rules, wire::AttachReply& reply);
  Result<> start_rules(std::vector<Rule> rules, std::set<Pid>& taken);
  void order_selectors(const std::vector<Rule>& former);
  bool is_from_rule(const PolicyPointer& policy) const;
  bool selects(const Selector& selector, Pid pid) const;
  std::vector<Pid> covered_by(const Rule& rule, const std::vector<Pid>& processes) const;
  std::vector<Claim> claims() const;
  bool is_due(const Claim& claim, const std::set<Pid>& taken) const;
  Result<> take_newcomers(std::set<Pid>& taken);
  void take_claimed(std::set<Pid>& taken, wire::AttachReply& reply);
  void finish_rules(std::set<Pid>& taken);

  void report(const std::set<Pid>& taken, const std::vector<Pid>& named, wire::AttachReply& reply) const;
  void forget_former_targets();
  Result<> update_watching();
  const Selector* selector_for(Pid pid) const;
  Result<> take(Pid pid, const PolicyPointer& policy, bool awaits_launch, std::set<Pid>& taken);
  void take_descendants(const PolicyPointer& policy, std::set<Pid>& taken);
  void take_matching(const std::vector<Pid>& pids, std::set<Pid>& taken);
  void activate(const std::set<Pid>& taken);
  std::vector<Pid> drop(const std::function<bool(const Target&)>& is_dropped);

  capture::Kernel& kernel_;
  process::Modules& modules_;
  Targets& targets_;
  Tracker& tracker_;
  Prober& prober_;
  Throttle& throttle_;
  GateKeeper& gate_;
  std::function<void()> wake_;

  std::vector<Selector> selectors_;  // A later one overrides an earlier one, and any overrides --all.
  std::map<Pid, PolicyPointer> named_pids_;
  std::vector<Rule> rules_;
  std::set<PolicyPointer> retiring_;
  std::multiset<uint64_t> deadlines_;
  std::vector<std::unique_ptr<inject::ExecHold>> holds_;
  std::set<Pid> to_recheck_;
  uint64_t failed_attaches_ = 0;
};

}  // namespace allocprof
