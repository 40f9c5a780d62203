// Decides which processes are profiled. It keeps one ordered list of rules: those of the command line and the
// config file, then one for each `attach`. Every change to the list is applied in the same way, and either
// takes effect whole or leaves everything as it was.
#pragma once

#include <set>

#include "daemon/observe/observer.h"
#include "daemon/select/rule.h"

namespace allocprof::select {

class Selection {
 public:
  // A change whose probes are still going in.
  struct Change {
    std::set<Pid> taken;
    std::set<Pid> named;
    std::vector<std::string> warnings;
    std::optional<Pid> launcher;
  };

  Selection(capture::Programs& programs, process::Modules& modules, observe::Observer& observer)
      : programs_(programs), modules_(modules), observer_(observer) {}

  Result<Change> attach(const wire::AttachRequest& request);
  // Replaces the rules given before. An unchanged one does not undo what attach() and detach() have done
  // since.
  Result<Change> set_rules(const std::vector<wire::AttachRequest>& requests);
  bool is_settled(const Change& change) const;
  // Once it is settled. With `repeats_announcements`, the reply says what the log has said about gates.
  wire::AttachReply finish(const Change& change, bool repeats_announcements);
  // The processes leave over the next turns of the event loop.
  Result<wire::DetachReply> detach(const wire::DetachRequest& request);

  wire::Targets current() const;
  // Whether any process is profiled, or could come to be.
  bool is_active() const { return has_selectors() || !observer_.is_empty(); }
  // Processes that matched, and could not be attached to.
  uint64_t failed_attaches() const { return failed_attaches_; }

  // The process may match a selector now.
  void on_changed(Pid pid) { changed_.insert(pid); }
  void match_changed();
  // Ends what has had its --duration; returns when the next one is due.
  uint64_t expire(uint64_t now);
  // Returns the processes that it has looked at again.
  std::set<Pid> tick();

 private:
  struct Draft {
    std::vector<Rule> rules;
    uint64_t first_new = 0;
    Pools pools;
    Change change;
  };

  Draft begin_draft();
  Result<Rule> make_rule(const wire::AttachRequest& request, Draft& draft);
  Result<Change> commit(Draft draft, bool is_reload);
  Result<> take_claimed(std::span<const Rule> rules, uint64_t first_new, bool is_reload, Change& change);
  bool is_due(const Claim& claim, bool is_reload, const std::set<Pid>& taken) const;
  Result<> watch_for_candidates();
  void match(const std::set<Pid>& pids);
  void forget_ended();
  bool has_selectors() const;
  const Rule* rule_of(const observe::Policy& policy) const;
  bool has_first_process() const { return programs_.globals().pid_namespace == 0; }

  capture::Programs& programs_;
  process::Modules& modules_;
  observe::Observer& observer_;
  std::vector<Rule> rules_;
  uint64_t last_rule_ = 0;
  std::set<Pid> changed_;
  std::set<Pid> to_recheck_;
  uint64_t failed_attaches_ = 0;
};

}  // namespace allocprof::select
