// Answers `allocprof inspect`: what a process's heap holds, who holds it, and what nothing holds.
//
// The process runs on, except for one short stop, so the view is made consistent like this:
// 1. Every page is hashed. If the process ran meanwhile, they are hashed again, which shows the busy ones.
// 2. It is stopped. Its registers, its stacks, the busy pages and its globals are copied.
// 3. The blocks are listed and marked from those copies, and from the other pages as they are now. Each of
//    those is hashed again as it is read. If all are the same, the view is that of the instant of the stop.
// 4. If any page has changed, what seems lost is tested again; see recheck.h.
#pragma once

#include "daemon/inspect/scan/marker.h"
#include "daemon/inspect/walkers/listing.h"

namespace allocprof::inspect {

struct InspectOptions {
  bool with_contents = false;
  // Is told now and then what is being done, and how much of that is done, from 0 to 1.
  std::function<void(std::string_view stage, double share)> on_progress;
};

struct Share {
  uint64_t bytes = 0;
  uint64_t blocks = 0;
  uint64_t unreachable_bytes = 0;
  uint64_t unreachable_blocks = 0;
  uint64_t undecided_bytes = 0;  // No root was seen to lead to these, but that is not certain.
};

struct InspectedGroup : Share {
  GroupNumber number = 0;
  std::string name;
  Group::Kind kind = Group::Kind::kData;
  uint64_t smallest = 0;
  uint64_t largest = 0;
  std::vector<Holder> holders;  // The largest first, as are the next.
  std::vector<Holder> lost_holders;
  std::vector<std::string> contents;  // The first bytes of a few blocks, escaped.
};

struct Inspection : Share {
  std::vector<InspectedGroup> groups;  // The largest first.
  std::array<AllocatorTotals, kAllocatorNames.size()> allocators;
  uint64_t unlisted_bytes = 0;  // Anonymous memory that is no known heap, stack or global.
  std::vector<std::pair<std::string, uint64_t>> unlisted_objects;  // C++ objects seen there, the most first.
  uint64_t pause_nanos = 0;
  bool is_complete = true;  // Every heap was listed, and adds up.
  std::string doubt;        // If set, why nothing can be called unreachable. What seems so is then undecided.
  std::vector<std::string> warnings;

  struct Place {
    GroupNumber group = 0;
    bool is_unreachable = false;
    uint64_t size = 0;
  };
  // Says where the block that holds an address was counted.
  std::optional<Place> place_of(uint64_t address) const;

  BlockTable table;
  std::vector<GroupNumber> group_numbers;
  std::vector<bool> is_held;
};

Result<Inspection> inspect(MemorySource& source, const InspectOptions& options = {});

}  // namespace allocprof::inspect
