#include "cli/inspect/unreachable.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "cli/inspect/scan.h"

namespace allocprof::cli {
namespace {

struct ScannedBytes {
  double all = 0;
  double unreachable = 0;
};

Result<> add_scanned_bytes(Source& daemon, const wire::Query& query, Pid pid,
                           std::map<uint64_t, ScannedBytes>& by_row) {
  const auto scan = scan_process(pid, false);
  if (!scan) return fail(scan.error());
  if (!scan->heap.doubt.empty()) return fail(scan->heap.doubt);
  size_t found = 0;
  auto visited = for_each_sample(
      daemon, query, *scan,
      [&](const wire::LiveBlocks::Origin& origin, double bytes, const inspect::Inspection::Place& place) {
        found++;
        by_row[origin.key()].all += bytes;
        by_row[origin.key()].unreachable += place.is_unreachable ? bytes : 0;
      });
  if (visited && found == 0 && !scan->heap.is_complete) return fail("its heap cannot be listed");
  return visited;
}

}  // namespace

void add_unreachable_shares(Source& daemon, const wire::Query& query, wire::View& view) {
  constexpr size_t kMostProcesses = 16;  // Each is stopped once, and takes seconds for each gigabyte.
  std::vector<Pid> pids;
  for (const wire::Row& row : view.rows()) {
    for (const Pid pid : row.finding().pids()) {
      if (row.live().bytes() > 0 && std::ranges::count(pids, pid) == 0) pids.push_back(pid);
    }
  }
  if (pids.size() > kMostProcesses) {
    view.mutable_summary()->add_warnings(fmt::format(
        "the share that is lost is that of the first {} of {} processes; choose others with --pid",
        kMostProcesses, pids.size()));
    pids.resize(kMostProcesses);
  }
  std::map<uint64_t, ScannedBytes> by_row;
  for (const Pid pid : pids) {
    if (const auto added = add_scanned_bytes(daemon, query, pid, by_row); !added) {
      view.mutable_summary()->add_warnings(
          fmt::format("what process {} has lost is unknown: {}", pid, added.error().message));
    }
  }
  for (wire::Row& row : *view.mutable_rows()) {
    if (const ScannedBytes bytes = by_row[row.key()]; bytes.all > 0)
      row.set_unreachable_share(bytes.unreachable / bytes.all);
  }
}

}  // namespace allocprof::cli
