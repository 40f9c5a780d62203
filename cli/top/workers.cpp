#include "cli/top/workers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>
#include <span>
#include <sstream>

#include "base/files.h"
#include "base/text.h"
#include "cli/wording.h"

namespace allocprof::cli {
namespace {

struct Relative {
  Pid pid = 0;
  Pid parent = 0;
  std::string name;
  bool is_fork = false;
};

// Returns nothing for a zombie or a kernel thread, which have no heap.
std::optional<Relative> read_relative(Pid pid) {
  constexpr uint64_t kForkedWithoutExec = 0x40, kKernelThread = 0x200000;  // PF_FORKNOEXEC and PF_KTHREAD.
  const std::string stat = read_file(proc_path(pid, "stat")).value_or("");
  const size_t open = stat.find('('), close = stat.rfind(')');
  if (close == stat.npos || open > close) return std::nullopt;
  Relative relative{.pid = pid, .name = stat.substr(open + 1, close - open - 1)};
  std::istringstream fields(stat.substr(close + 1));
  std::string state, skipped;
  uint64_t flags = 0;
  fields >> state >> relative.parent >> skipped >> skipped >> skipped >> skipped >> flags;
  if (!fields || state == "Z" || (flags & kKernelThread) != 0) return std::nullopt;
  relative.is_fork = (flags & kForkedWithoutExec) != 0;
  return relative;
}

}  // namespace

Workers running_workers(Pid master) {
  const auto own = read_relative(master);
  // The children of init are whatever has lost its parent.
  if (!own || master == 1) return {};
  std::map<Pid, std::vector<Relative>> children;
  for (const Pid pid : list_processes()) {
    if (const auto relative = read_relative(pid)) children[relative->parent].push_back(*relative);
  }
  Workers workers{.master = master, .name = printable(own->name), .are_all_below = true};
  for (std::vector<Pid> pending{master}; !pending.empty();) {
    const Pid parent = pending.back();
    pending.pop_back();
    for (const Relative& child : std::exchange(children[parent], {})) {
      const bool is_worker = child.is_fork || child.name == own->name;
      workers.are_all_below = workers.are_all_below && is_worker;
      if (is_worker && parent == master) workers.pids.push_back(child.pid);
      pending.push_back(child.pid);
    }
  }
  return workers;
}

Workers profiled_workers(Source& source, Pid master) {
  wire::Selection tree;
  tree.add_trees(master);
  const wire::Lineage lineage = source.lineage(tree).value_or(wire::Lineage());
  Workers workers{.master = master};
  std::vector<uint32_t> masters;  // Its images, which come before their children.
  for (const wire::Lineage::Node& node : lineage.nodes()) {
    const wire::Image& image = node.image();
    if (image.pid() == master) {
      masters.push_back(image.id());
      workers.name = image.comm();
    } else if (image.end() != wire::Image::EXECUTED && std::ranges::count(masters, image.parent()) > 0) {
      workers.pids.push_back(image.pid());
    }
  }
  return workers;
}

std::string workers_note(const Workers& workers, bool need_attach) {
  constexpr size_t kMaxListed = 3;
  const std::span listed(workers.pids.data(), std::min(workers.pids.size(), kMaxListed));
  return fmt::format("{} ({}) has {} ({}{}) that this leaves out; {}use --tree {}", workers.name,
                     workers.master, count_of(workers.pids.size(), "worker", "workers"),
                     fmt::join(listed, ", "), listed.size() < workers.pids.size() ? ", ..." : "",
                     need_attach ? "attach to each, and " : "", workers.master);
}

Pid largest_process(const std::vector<Pid>& pids) {
  Pid largest = 0;
  uint64_t most = 0;
  for (const Pid pid : pids) {
    const uint64_t kibibytes = std::strtoull(status_field(pid, "VmRSS").c_str(), nullptr, 10);
    if (kibibytes > most) largest = pid, most = kibibytes;
  }
  return largest;
}

}  // namespace allocprof::cli
