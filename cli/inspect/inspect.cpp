// `allocprof inspect`, which reads the process itself. A daemon only adds sites.
#include <unistd.h>

#include "cli/commands.h"
#include "cli/inspect/inspect_report.h"
#include "cli/inspect/profiling_daemon.h"

namespace allocprof::cli {
namespace {

void add_origins(Source& daemon, InspectAnswer& answer) {
  std::map<std::pair<inspect::GroupNumber, uint64_t>, double> bytes_by_origin;
  const auto visited = for_each_sample(
      daemon, {}, answer.scan,
      [&](const wire::LiveBlocks::Origin& origin, double bytes, const inspect::Inspection::Place& place) {
        const auto sum = static_cast<uint64_t>(bytes_by_origin[{place.group, origin.key()}] += bytes);
        wire::Explanation::Site& best = answer.origins[place.group];
        if (sum < best.bytes()) return;
        best = origin.site();
        best.set_bytes(sum);
      });
  if (!visited)
    answer.scan.heap.warnings.push_back("The daemon gave no sites: " + visited.error().message + ".");
}

}  // namespace

Result<int> inspect_command(const Options& options) {
  constexpr uint32_t kTableGroups = 15;
  auto scan = scan_process(options.selection.pids(0), options.contents);
  if (!scan) return fail(scan.error());
  InspectAnswer answer{std::move(*scan)};
  if (const auto daemon = find_profiling_daemon(options.socket, answer.scan.pid))
    add_origins(*daemon, answer);
  const size_t limit = options.limit.value_or(options.json ? 0 : kTableGroups),
               all = answer.scan.heap.groups.size();
  answer.shown_groups = limit == 0 ? all : std::min(limit, all);
  const auto printed = options.json ? print(inspection_json(answer))
                                    : print(inspection_report(answer, output_width(STDOUT_FILENO)));
  return printed.map([] { return 0; });
}

}  // namespace allocprof::cli
