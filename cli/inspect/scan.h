// Scans one process with its progress shown, and finds the daemon's sampled blocks among the listed ones.
#pragma once

#include "cli/source.h"
#include "daemon/inspect/scan/inspection.h"

namespace allocprof::cli {

struct Scan {
  Pid pid = 0;
  std::string comm;
  uint64_t began = 0;  // On the monotonic clock.
  inspect::Inspection heap;
};

Result<Scan> scan_process(Pid named, bool with_contents);

using OnSample = std::function<void(const wire::LiveBlocks::Origin& origin, double bytes,
                                    const inspect::Inspection::Place& place)>;
// Visits the sampled blocks that were live throughout the scan. The address of any other may have been
// another block's at the time.
Result<> for_each_sample(Source& daemon, const wire::Query& query, const Scan& scan, const OnSample& visit);

}  // namespace allocprof::cli
