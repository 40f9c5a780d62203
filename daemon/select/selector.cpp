#include "daemon/select/selector.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "daemon/process/cgroup.h"
#include "daemon/process/procfs.h"

namespace allocprof::select {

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

bool Selector::names_processes() const {
  switch (kind) {
    case Kind::kName: {
      // No letter is in all of these, so a glob that matches them all is meant for any name.
      constexpr std::array kUnlikeNames{"systemd", "nginx", "java", "php-fpm"};
      return !std::ranges::all_of(kUnlikeNames,
                                  [&](const char* name) { return fnmatch(text.c_str(), name, 0) == 0; });
    }
    case Kind::kCgroup:
      return !process::Cgroups{.paths = {"/"}}.is_within(text) &&
             !std::string_view(text).substr(0, text.find_last_not_of('/') + 1).ends_with(".slice");
    case Kind::kUnit:
      return !text.ends_with(".slice");
    case Kind::kAll:
      break;
  }
  return false;
}

std::vector<Selector> selectors_in(const wire::Targets& targets) {
  std::vector<Selector> selectors;
  if (targets.all()) selectors.push_back({Selector::Kind::kAll, ""});
  for (const std::string& name : targets.names()) selectors.push_back({Selector::Kind::kName, name});
  for (const std::string& path : targets.cgroups()) selectors.push_back({Selector::Kind::kCgroup, path});
  for (const std::string& unit : targets.units()) selectors.push_back({Selector::Kind::kUnit, unit});
  return selectors;
}

void Selector::add_to(wire::Targets& targets) const {
  if (kind == Kind::kAll) targets.set_all(true);
  if (kind == Kind::kName) targets.add_names(text);
  if (kind == Kind::kCgroup) targets.add_cgroups(text);
  if (kind == Kind::kUnit) targets.add_units(text);
}

}  // namespace allocprof::select
