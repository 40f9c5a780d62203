// Adds a snapshot up, so that every allocation and every live block is in exactly one row.
#pragma once

#include <vector>

#include "daemon/heap/ledger.h"

namespace allocprof::heap {

struct Row {
  SiteId site = 0;
  ImageId origin = 0;    // The image that allocated; it may have been folded away since.
  uint32_t holders = 0;  // Index into Totals::holder_sets; 0 means `origin` alone.
  bool folded = false;   // `live` is what images folded into `origin` held at their ends.
  Amount allocated;
  Amount live;
  Amount unknown;
};

struct Totals {
  std::vector<Row> rows;
  std::vector<std::vector<ImageId>> holder_sets{{}};  // Each is sorted.
};

Totals add_up(const Snapshot& snapshot);

}  // namespace allocprof::heap
