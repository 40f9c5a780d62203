// The ledger of the mapped and resident profiles: who mapped or first touched which ranges of addresses, and
// who holds them now. It is apart from the ledger of blocks because any part of a range can be released or
// moved. Copies are cheap, and later changes do not reach them.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>

#include <memory>
#include <vector>

#include "daemon/heap/totals.h"

namespace allocprof::heap {

struct Extent {
  uint64_t end = 0;
  uint64_t serial = 0;  // Shared by the pieces of one range, in every image that holds them.
  ImageId origin = 0;
  uint32_t stack = 0;
  uint32_t mapped_by = 0;  // For a mapping, the id of the file whose code called mmap, if that is known.
  uint16_t weight = 1;     // How many like it this one stands for.
  uint8_t source = 0;
};

using Extents = absl::btree_map<uint64_t, Extent>;  // By start; disjoint.

class RangeLedger {
 public:
  struct Sums {
    std::vector<Site> sites;
    Totals totals;
  };

  void fork(ImageId parent, ImageId child);
  // The image keeps what it holds now.
  void end(ImageId image);
  void forget_inherited(ImageId image);
  void fold(ImageId image, ImageId into);
  void erase(ImageId image) { accounts_.erase(image); }

  // Replaces whatever the range held. The ledger fills in the serial and the origin.
  void add(ImageId image, uint64_t start, Extent extent);
  void release(ImageId image, uint64_t start, uint64_t end) { take(image, start, end); }
  void move(ImageId image, uint64_t start, uint64_t end, uint64_t to);

  const Extents& extents(ImageId image) const;
  const Extent* find(ImageId image, uint64_t address) const;
  Sums add_up() const;
  // Returns a copy with the accounts of `images` alone.
  RangeLedger part(std::span<const ImageId> images) const;

 private:
  struct Tally : Settled {
    Amount allocated;
  };
  using Tallies = absl::flat_hash_map<Site, Tally>;
  struct RangeAccount {
    std::shared_ptr<Extents> extents;  // Null while empty, as is the next.
    std::shared_ptr<Tallies> tallies;
    uint64_t last_fork = 0;  // Extents with a later serial are held by no other image.
  };

  std::vector<std::pair<uint64_t, Extent>> take(ImageId image, uint64_t start, uint64_t end);
  // Takes out the extents for which `is_settled`; those of the image's own count as held at its end.
  template <class Predicate>
  void settle(ImageId image, const Predicate& is_settled);

  absl::flat_hash_map<ImageId, RangeAccount> accounts_;
  uint64_t last_serial_ = 0;
};

// The ledgers of both profiles, and of the ranges that are accounted for, which follow the same forks and
// ends.
struct PageLedger {
  RangeLedger mapped;
  RangeLedger resident;
  RangeLedger claimed;  // See daemon/ingest/claims.h.

  template <class... Arguments>
  void in_each(void (RangeLedger::*change)(Arguments...), std::type_identity_t<Arguments>... arguments) {
    (mapped.*change)(arguments...);
    (resident.*change)(arguments...);
    (claimed.*change)(arguments...);
  }
};

}  // namespace allocprof::heap
