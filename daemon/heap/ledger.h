// The ledger: the daemon's record of who allocated what, and who holds it now. It does no I/O, so tests can
// replay any order of events through it.
//
// A parent allocates A and B, then forks; the child frees A and allocates C:
//
//           allocated   holds
//   parent  A, B        A, B
//   child   C           B (inherited), C
//   both    A, B, C     A, B, C          each block once
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "base/append_only_vector.h"
#include "daemon/heap/block_table.h"
#include "daemon/heap/intervals.h"

namespace allocprof::heap {

// A number of blocks and their bytes, scaled up for sampling. The variance is that of `bytes`.
struct Amount {
  double objects = 0;
  double bytes = 0;
  double variance = 0;
  double waste = 0;  // What the allocator gave beyond `bytes`.

  // What one block stands for, if it had this chance of being seen.
  static Amount of(uint64_t size, double chance, uint64_t real_size = 0);
  Amount& operator+=(const Amount& other);
};

// What blocks are summed by. Views later merge these by the innermost frame that is the program's own.
struct Site {
  uint32_t stack = 0;
  uint32_t type = 0;
  uint8_t allocator = 0;

  bool operator==(const Site&) const = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const Site& site) {
    return Hash::combine(std::move(hash), uint64_t{site.stack} << 32 | site.type, site.allocator);
  }
};

struct Allocation {
  Site site;
  uint64_t address = 0;
  uint64_t size = 0;
  uint64_t real_size = 0;  // As malloc_usable_size gives it; 0 if that is `size`.
  double chance = 1;
  uint64_t time = 0;
  uint64_t kept_bytes = 0;  // Its size before it was resized in place. Only what was added is charged.
  uint32_t repeats = 0;     // Earlier blocks of its site that one and the same random draw has picked.
  Sampling sampling;
};

// The blocks of one site that have left the live table without being freed.
struct Settled {
  Amount held_at_end;     // What this image alone held when it ended.
  Amount held_by_folded;  // What the images folded into this one held when they ended.
  Amount unknown;         // Blocks whose free may have been missed.
};

// One image's side of the ledger. Copies are cheap, and later changes do not reach them.
struct Account {
  // These are two maps, since a running image seldom has anything settled.
  struct Tallies {
    absl::flat_hash_map<SiteId, Amount> allocated;  // Has every site of `settled`.
    absl::flat_hash_map<SiteId, Settled> settled;
    Intervals intervals;
  };

  explicit Account(ImageId image) : blocks(image), family(image) {}

  // The interval that most of what it allocated or inherited has met; 0 if every call was taken.
  double overall_interval() const;

  BlockTable blocks;
  std::shared_ptr<Tallies> tallies;  // Null while empty.
  ImageId family;                    // Only accounts of one family can share blocks.
  uint64_t last_fork = 0;            // Own blocks born later are held by no other image.
  uint64_t last_birth = 0;
  size_t own_blocks = 0;
  double inherited_interval = 0;  // The sampling interval of the blocks that it got at its fork.
};

// The ledger at one moment. It may be read on another thread.
struct Snapshot {
  AppendOnlyVector<Site> sites;
  std::vector<std::pair<ImageId, Account>> accounts;  // By id.
  uint64_t thinning_bytes = 0;
};

class Lifetimes;
class Peaks;

class Ledger {
 public:
  // Past `max_blocks`, only a known share of the smaller blocks stays in the live table.
  explicit Ledger(size_t max_blocks);
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  ~Ledger();

  // Sets the time of the calls that follow.
  void set_time(uint64_t time) { now_ = time; }
  uint64_t now() const { return now_; }

  void open(ImageId image);
  void fork(ImageId parent, ImageId child, uint64_t time);
  // The image keeps what it holds now.
  void end(ImageId image);
  // An ended image lets go of the blocks that it shares with others. True if it had any.
  bool forget_inherited(ImageId image);
  // Moves an ended image's totals to another one. Blocks that `descendants_remain` to hold stay with them.
  void fold(ImageId image, ImageId into, bool descendants_remain);
  void erase(ImageId image);

  void allocate(ImageId image, const Allocation& allocation);
  void free(ImageId image, uint8_t allocator, uint64_t address, uint64_t born_before = UINT64_MAX);
  // The block keeps its site and its age.
  void move(ImageId image, uint8_t allocator, uint64_t from, uint64_t to);
  // Gives the block that `allocation` made another type, as if it had always had it. Nothing happens if the
  // block has gone, or if a fork has shared it.
  void retype(ImageId image, const Allocation& allocation, uint32_t type);

  // One allocator's allocations inside a window count once it closes, each standing for `scale` like it.
  // `added_variance` allows for error in the scale, and is relative to the square of the scaled bytes.
  void open_window(ImageId image, uint8_t allocator);
  void close_window(ImageId image, uint8_t allocator, double scale, double added_variance = 0);
  // That allocator's frees are about to be missed: its blocks become unknown, and its window closes.
  void lose_track(ImageId image, uint8_t allocator, double scale = 1, double added_variance = 0);

  // Leaves about `most` of these allocators' blocks in the image's table, chosen at random by their weight,
  // and has them stand for the rest. Blocks that other images may hold are left alone. True if any went.
  bool thin_out(ImageId image, const std::set<uint8_t>& allocators, size_t most);
  std::vector<uint64_t> live_addresses(ImageId image, const std::set<uint8_t>& allocators) const;
  bool holds(ImageId image, uint8_t allocator, uint64_t address) const;
  // 0 if the image does not hold such a block, or its type says that the size is an estimate.
  uint64_t real_size(ImageId image, uint8_t allocator, uint64_t address) const;
  Snapshot snapshot() const;
  // Takes the accounts of `images` alone, which are sorted. Other holders of their blocks are then not seen.
  Snapshot snapshot(std::span<const ImageId> images) const;
  uint64_t thinning_bytes() const { return thinning_bytes_; }
  size_t tally_count(ImageId image) const;
  const Account* account(ImageId image) const;
  Peaks& peaks() { return *peaks_; }
  const Peaks& peaks() const { return *peaks_; }
  const Lifetimes& lifetimes() const { return *lifetimes_; }

 private:
  Account* find(ImageId image);
  SiteId intern(const Site& site);
  void drop(Account& account, ImageId image, const Block& block);
  void on_freed(Account& account, ImageId image, const Block& block);
  void settle_own_blocks(Account& account, Amount Settled::* column, uint64_t born_after);
  void close_windows(ImageId image);
  void thin();

  size_t max_blocks_;
  std::unique_ptr<Peaks> peaks_;
  std::unique_ptr<Lifetimes> lifetimes_;
  uint64_t now_ = 0;
  size_t blocks_ = 0;
  uint64_t thinning_bytes_ = 0;
  AppendOnlyVector<Site> sites_;
  absl::flat_hash_map<Site, SiteId> site_ids_;
  absl::flat_hash_map<ImageId, Account> accounts_;
  struct Window {
    absl::flat_hash_map<SiteId, Amount> allocated;
    std::vector<uint64_t> keys;  // Of its blocks, which are the only live ones that the allocator has.
  };
  std::map<std::pair<ImageId, uint8_t>, Window> windows_;
};

// Returns what a block in the live table stands for. When the table is full it is thinned: a block that
// stands for fewer than `thinning_bytes` stays only by a chance in proportion, and otherwise stands for
// nothing.
Amount live_amount(const Block& block, uint64_t thinning_bytes);

}  // namespace allocprof::heap
