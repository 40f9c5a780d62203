// One --all, --name, --cgroup or --unit: a test that present and future processes are put to.
#pragma once

#include <string>
#include <vector>

#include "base/proc.h"
#include "proto/control.pb.h"

namespace allocprof::select {

struct Selector {
  enum class Kind { kAll, kName, kCgroup, kUnit };

  bool operator==(const Selector&) const = default;
  bool matches(Pid pid) const;
  // False for one so broad that its user cannot have had particular processes in mind: --all, a slice, the
  // root cgroup, or a glob that matches everything.
  bool names_processes() const;
  void add_to(wire::Targets& targets) const;

  Kind kind = Kind::kAll;
  std::string text;
};

std::vector<Selector> selectors_in(const wire::Targets& targets);
// Not a kernel thread, the daemon or one of its helpers.
bool can_be_selected(Pid pid);

}  // namespace allocprof::select
