#include "daemon/select/selector.h"

#include <fnmatch.h>

#include "base/text.h"
#include "daemon/process/cgroup.h"
#include "daemon/process/procfs.h"

namespace allocprof {

bool Selector::matches(Pid pid) const {
  const auto is_named = [&](std::string_view name) {
    return !name.empty() && fnmatch(text.c_str(), std::string(name).c_str(), 0) == 0;
  };
  switch (kind) {
    case Kind::kName:
      // The kernel cuts a name at 15 bytes.
      return is_named(process::read_comm(pid)) || is_named(base_name(process::read_program_path(pid)));
    case Kind::kCgroup:
      return process::read_cgroups(pid).is_within(text);
    case Kind::kUnit:
      return process::read_cgroups(pid).is_in_unit(text);
    case Kind::kAll:
      break;
  }
  return true;
}

bool can_be_selected(Pid pid) {
  const auto status = process::read_status(pid);
  const Pid self = getpid();
  return status && status->has_memory && pid != self && status->parent != self;
}

void add_selector(std::vector<Selector>& selectors, const Selector& selector) {
  selectors.insert(selector.kind == Selector::Kind::kAll ? selectors.begin() : selectors.end(), selector);
}

std::vector<Selector> selectors_in(const wire::Targets& targets,
                                   const std::shared_ptr<const Policy>& policy) {
  std::vector<Selector> selectors;
  if (targets.all()) selectors.push_back({Selector::Kind::kAll, "", policy});
  for (const std::string& name : targets.names()) selectors.push_back({Selector::Kind::kName, name, policy});
  for (const std::string& path : targets.cgroups())
    selectors.push_back({Selector::Kind::kCgroup, path, policy});
  for (const std::string& unit : targets.units()) selectors.push_back({Selector::Kind::kUnit, unit, policy});
  return selectors;
}

void Selector::add_to(wire::Targets& targets) const {
  if (kind == Kind::kAll) targets.set_all(true);
  if (kind == Kind::kName) targets.add_names(text);
  if (kind == Kind::kCgroup) targets.add_cgroups(text);
  if (kind == Kind::kUnit) targets.add_units(text);
}

}  // namespace allocprof
