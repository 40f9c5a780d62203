// Records how the blocks of each site come and go in each image: the change of live bytes over time, and the
// ages at which blocks are freed. Totals cannot tell a leak from a cache that is filling; these can. Time is
// cut into a fixed number of windows, which merge in pairs as it goes on, so memory stays bounded.
#pragma once

#include <deque>

#include "base/buckets.h"
#include "daemon/heap/ledger.h"
#include "daemon/heap/sparse_sums.h"

namespace allocprof::heap {

// What the allocations and frees of one site have added up to.
struct SiteLifetimes {
  SiteId site = 0;
  uint64_t longest_life = 0;
  double short_lived_bytes = 0;
  SparseSums<kWindows> changes;       // The change of live bytes, by window.
  SparseSums<kAgeBuckets> lifetimes;  // Freed objects.
};

// The live blocks of one site. They are counted from the live table when a query asks, which costs events
// nothing.
struct Survivors {
  uint64_t samples = 0;
  SparseSums<kWindows> bytes_by_birth;
  SparseSums<kSizeBuckets> sizes;
  SparseSums<kAgeBuckets> ages;
};

// The lifetimes of the blocks that one image allocated itself. Copies are cheap, and later changes do not
// reach them.
struct ImageLifetimes {
  using SurvivorsBySite = absl::flat_hash_map<SiteId, Survivors>;
  // 67 ms, so that a run of a second or two still fills most of the windows.
  static constexpr uint64_t kFirstWindowNanos = uint64_t{1} << 26;

  size_t window_of(uint64_t time) const { return (std::max(time, start) - start) / window_nanos; }
  SiteLifetimes& writable(size_t place);
  // Windows merge in pairs until they reach `time`.
  void extend_to(uint64_t time);
  SurvivorsBySite count_survivors(const BlockTable& blocks, uint64_t thinning_bytes) const;

  ImageId image = 0;
  uint64_t start = 0;
  uint64_t last = 0;
  uint64_t window_nanos = kFirstWindowNanos;
  double inherited_frees = 0;
  uint64_t unmatched_frees = 0;
  bool was_sampled = false;  // Then most unmatched frees are of blocks that sampling passed over.
  std::vector<std::shared_ptr<std::vector<SiteLifetimes>>>
      sites;  // In pieces, so that a change during a query copies little.
  std::shared_ptr<const SurvivorsBySite> survivors_at_end;
};

class Lifetimes {
 public:
  void open(ImageId image, uint64_t time);
  void born(const Block& block, const Amount& amount);
  void freed(ImageId image, const Block& block, const Amount& amount, uint64_t time);
  void change_site(const Block& block, const Amount& amount, SiteId site);
  void freed_unmatched(ImageId image);
  void end(ImageId image, const BlockTable& blocks, uint64_t thinning_bytes, uint64_t time);
  void erase(ImageId image);

  std::vector<ImageLifetimes> snapshot() const;
  std::vector<ImageLifetimes> snapshot(std::span<const ImageId> images) const;

 private:
  struct Entry {
    ImageLifetimes lifetimes;
    absl::flat_hash_map<SiteId, uint32_t> places;  // Empty once it has ended.
    size_t sites = 0;
  };
  Entry* running(ImageId image);
  static SiteLifetimes& find_or_add(Entry& entry, SiteId site, uint64_t time);

  absl::flat_hash_map<ImageId, Entry> entries_;
  std::deque<ImageId> ended_;
  size_t ended_sites_ = 0;
};

}  // namespace allocprof::heap
