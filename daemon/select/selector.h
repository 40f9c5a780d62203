// --all, --name, --cgroup or --unit, with the settings for the processes that match it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/proc.h"
#include "daemon/observe/policy.h"

namespace allocprof {

struct Selector {
  enum class Kind { kAll, kName, kCgroup, kUnit };
  Kind kind = Kind::kAll;
  std::string text;
  std::shared_ptr<const Policy> policy;

  bool matches(Pid pid) const;
  bool selects_like(const Selector& other) const { return kind == other.kind && text == other.text; }
  void add_to(wire::Targets& targets) const;
};

// Not a kernel thread, the daemon or one of its helpers.
bool can_be_selected(Pid pid);
// Last, so that it overrides the others; but --all goes first.
void add_selector(std::vector<Selector>& selectors, const Selector& selector);
std::vector<Selector> selectors_in(const wire::Targets& targets, const std::shared_ptr<const Policy>& policy);

}  // namespace allocprof
