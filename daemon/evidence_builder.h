// Turns the ledger's peaks and lifetimes into a profile's evidence, off the event thread.
#pragma once

#include "daemon/heap/gauge.h"
#include "daemon/heap/lifetimes.h"
#include "proto/profile.h"

namespace allocprof {

struct EvidenceSnapshot {
  std::vector<heap::Peak> peaks;
  std::vector<heap::Biography> biographies;
  uint64_t time = 0;  // On the monotonic clock.
};

// `images` are sorted by id.
std::shared_ptr<const wire::Evidence> build_evidence(EvidenceSnapshot snapshot, const heap::Snapshot& ledger,
                                                     const std::vector<wire::Image>& images);

}  // namespace allocprof
