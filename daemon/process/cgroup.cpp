#include "daemon/process/cgroup.h"

#include <absl/strings/str_split.h>

#include <algorithm>

#include "base/files.h"

namespace allocprof::process {
namespace {

std::vector<std::string> parts_of(std::string_view path) {
  return absl::StrSplit(absl::string_view(path.data(), path.size()), '/', absl::SkipEmpty());
}

// Docker, containerd, CRI-O and Podman all name the cgroup after the 64 hex digits of the id.
std::string container_id_in(std::string_view name) {
  constexpr size_t kDigits = 64;
  if (name.ends_with(".scope")) name.remove_suffix(6);
  name.remove_prefix(name.find_last_not_of("0123456789abcdef") + 1);
  return std::string(name.size() == kDigits ? name : "");
}

bool is_unit_name(std::string_view name) {
  constexpr std::string_view kKinds[] = {".service", ".scope", ".socket", ".mount", ".swap"};
  return std::ranges::any_of(kKinds, [&](std::string_view kind) { return name.ends_with(kind); });
}

}  // namespace

Cgroups parse_cgroups(std::string_view text) {
  std::vector<std::pair<int, std::string>> ranked;
  for (const auto line : absl::StrSplit(absl::string_view(text.data(), text.size()), '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const int rank = fields[1].empty() ? 0 : fields[1] == "name=systemd" ? 1 : fields[1] == "memory" ? 2 : 3;
    ranked.emplace_back(fields[2] == "/" ? 4 : rank, fields[2]);
  }
  std::ranges::sort(ranked);

  Cgroups cgroups;
  for (auto& [rank, path] : ranked) {
    if (std::ranges::find(cgroups.paths, path) != cgroups.paths.end()) continue;
    std::string unit;
    for (const std::string& part : parts_of(path)) {
      if (is_unit_name(part)) unit = part;
      if (auto id = container_id_in(part); !id.empty()) cgroups.container = std::move(id);
    }
    if (cgroups.unit.empty()) cgroups.unit = unit;
    cgroups.paths.push_back(std::move(path));
  }
  return cgroups;
}

Cgroups read_cgroups(Pid pid) { return parse_cgroups(read_file(proc_path(pid, "cgroup")).value_or("")); }

bool Cgroups::is_within(std::string_view path) const {
  constexpr std::string_view kMountPoint = "/sys/fs/cgroup/";
  constexpr std::string_view kV1Folders[] = {"unified", "systemd",     "memory", "cpu",
                                             "cpuacct", "cpu,cpuacct", "cpuset", "pids",
                                             "freezer", "devices",     "blkio"};
  const bool has_mount_point = (std::string(path) + '/').starts_with(kMountPoint);
  auto wanted = parts_of(path.substr(has_mount_point ? kMountPoint.size() - 1 : 0));
  const auto contains_process = [&] {
    return std::ranges::any_of(paths, [&](const std::string& own) {
      const auto parts = parts_of(own);
      return parts.size() >= wanted.size() && std::equal(wanted.begin(), wanted.end(), parts.begin());
    });
  };
  if (contains_process()) return true;
  if (!has_mount_point || wanted.empty() || std::ranges::count(kV1Folders, wanted[0]) == 0) return false;
  wanted.erase(wanted.begin());
  return contains_process();
}

bool Cgroups::is_in_unit(std::string_view name) const {
  std::string wanted(name);
  if (!is_unit_name(name) && !name.ends_with(".slice")) wanted += ".service";
  return std::ranges::any_of(
      paths, [&](const std::string& own) { return std::ranges::count(parts_of(own), wanted); });
}

}  // namespace allocprof::process
