// What `allocprof inspect` prints: a report, or under `--json` one object.
#pragma once

#include <map>

#include "cli/inspect/scan.h"
#include "cli/text_line.h"

namespace allocprof::cli {

struct InspectAnswer {
  Scan scan;
  // For each group, the site of most of the daemon's samples in it.
  std::map<inspect::GroupNumber, wire::Explanation::Site> origins;
  size_t shown_groups = 0;
};

TextLines inspection_report(const InspectAnswer& answer, int width);
std::string inspection_json(const InspectAnswer& answer);

}  // namespace allocprof::cli
