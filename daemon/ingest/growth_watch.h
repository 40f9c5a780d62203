// Reads how much memory running processes have, a few at a time, and has their growth judged. It keeps its
// cost small however many and however large they are, so its findings can be some seconds old.
#pragma once

#include <vector>

#include "daemon/ingest/images.h"

namespace allocprof::ingest {

class GrowthWatch {
 public:
  GrowthWatch(Images& images, const heap::Ledger& ledger) : images_(images), ledger_(ledger) {}

  // Four times a second.
  void tick();
  // For a process that is being asked about.
  void look_at(Image& image);
  // Every event before `time` has been counted.
  void note_counted(uint64_t time) { counted_until_ = time; }

 private:
  Images& images_;
  const heap::Ledger& ledger_;
  uint64_t counted_until_ = 0;
  std::vector<Pid> waiting_;  // Those that this round has yet to look at.
};

}  // namespace allocprof::ingest
