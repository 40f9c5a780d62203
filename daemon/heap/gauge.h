// Follows the live bytes of some processes by site, and remembers them as they were at their highest total. A
// growing heap reaches a new high with almost every block, so the figures cannot be copied each time. Instead
// a site's figure is noted when it first changes after a high, and a new high drops the notes.
//
// One sample of a busy site may stand for more than the whole heap, and be freed a microsecond later. So
// moments are compared by the low end of their 95% intervals, which a few such samples cannot raise.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "daemon/heap/ledger.h"

namespace allocprof::heap {

constexpr double kPeakDeviations = 1.96;

struct Peak {
  struct Share {
    SiteId site = 0;
    ImageId origin = 0;
    Amount amount;  // Negative where inherited blocks had been freed.
  };
  ImageId image = 0;  // 0 for all processes.
  bool of_tree = false;
  uint64_t time = 0;
  double bytes = 0;
  std::vector<Share> shares;
  // The blocks that the process inherited at its fork. They add to `shares`.
  BlockTable inherited{0};
  uint64_t inherited_thinning_bytes = 0;
  double highest_high_end = 0;  // Of any moment's 95% interval. It is `bytes` unless blocks were sampled.
  double least_bytes = 0;       // What is live now, or was at a process's end. Views show that too.
  double later_variance = 0;    // Of the samples that came afterwards, while about as much was live.
};

// `amount` times `factor`, as when it is taken back out of a sum.
Amount scaled(const Amount& amount, double factor);

class Gauge {
 public:
  void inherit(const BlockTable& blocks, const Gauge& parent, uint64_t thinning_bytes, uint64_t time);
  // From now on the peak lists only what `owner` allocated itself.
  void forget_inherited(ImageId owner);

  void add(const Block& block, const Amount& amount);
  // Moves a live block's share to another site, in the peak too if it was live then.
  void change_site(const Block& block, const Amount& amount, SiteId site);
  void check_for_high(uint64_t time);
  // Makes this moment the peak if its estimate is the higher, however uncertain it is.
  void insist_on_present();
  // Nothing more will be added, so only the peak is kept.
  void close();

  double bytes() const { return bytes_; }
  Peak peak(ImageId image, bool of_tree) const;

 private:
  using Key = std::pair<SiteId, ImageId>;
  using Amounts = absl::flat_hash_map<Key, Amount>;

  const Amount& at_peak(const Amounts::value_type& live) const;
  bool is_above_peak() const { return bytes_ >= high_bytes_ + 0.5; }
  void note_high();
  void sweep();

  // A smaller table is not worth sweeping for sites that hold nothing.
  static constexpr size_t kFirstSweep = 1024;
  Amounts live_;
  Amounts at_high_;  // What those in `live_` that have changed since the high were at it.
  size_t sweep_at_ = kFirstSweep;
  BlockTable inherited_{0};
  uint64_t inherited_thinning_bytes_ = 0;
  double bytes_ = 0;
  double variance_ = 0;
  uint64_t time_ = 0;
  double highest_low_end_ = 0;
  double high_bytes_ = 0;
  uint64_t high_time_ = 0;
  double near_high_bytes_ = 0;  // Above this, chance alone may be what keeps the estimate below the high.
  // These are as in Peak.
  double highest_high_end_ = 0;
  double least_bytes_ = 0;
  double later_variance_ = 0;
};

// Returns one share for each site and origin, in their order, inherited blocks included. It may run on any
// thread.
std::vector<Peak::Share> add_up(const Peak& peak);

}  // namespace allocprof::heap
