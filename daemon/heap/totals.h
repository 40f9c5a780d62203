// Adds a snapshot of the ledger up into rows, by site, allocating image and set of holders. After a fork
// several images hold one block, and here each allocation and each live block lands in exactly one row. It
// reads every live block, so it runs on the query's thread.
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
