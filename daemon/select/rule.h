// Which processes to profile, and how. The command line, each part of a config file and each `attach` is one.
#pragma once

#include <map>
#include <set>
#include <span>

#include "daemon/observe/policy.h"
#include "daemon/select/selector.h"

namespace allocprof::select {

struct Rule {
  bool has_all() const;

  uint64_t number = 0;
  std::string key;  // A config file's request, serialized, by which a reload knows it. Empty for an attach.
  bool is_launch = false;
  bool has_ended = false;  // Its --duration has passed.
  std::vector<Pid> pids;   // Those that it names, for as long as they are profiled.
  std::vector<Selector> selectors;
  observe::PolicyPointer named;    // For the processes that it singles out, and their descendants.
  observe::PolicyPointer unnamed;  // For those of broad selectors.
};

// The policy that a process should have.
struct Claim {
  Pid pid = 0;
  observe::PolicyPointer policy;
  bool is_by_all = false;  // Nothing but --all covers it.
  bool is_new = false;     // A new rule covers it.
  bool must_work = false;  // A new rule gives its pid, so the change fails if it cannot be attached to.
};

// What the rules are applied to.
struct Machine {
  std::vector<Pid> candidates;                     // The processes that are put to the selectors.
  std::map<Pid, observe::PolicyPointer> profiled;  // Each stays with its rule, even as an orphan or renamed.
  bool has_first_process = false;                  // Pid 1 is the machine's, not a container's.
};

// The last rule that covers a process wins, and anything wins over --all. Rules numbered from `first_new` are
// new. Parents come before their descendants.
std::vector<Claim> claims_of(std::span<const Rule> rules, uint64_t first_new, const Machine& machine);

}  // namespace allocprof::select
