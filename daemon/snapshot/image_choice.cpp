#include "daemon/snapshot/image_choice.h"

#include <algorithm>

#include "daemon/heap/peaks.h"

namespace allocprof {
namespace {

// A subset of the images, as one flag for each. A parent may have a later id than its child, as when it is
// attached to later, so nothing here relies on their order.
class ImageSubset {
 public:
  explicit ImageSubset(std::span<const ImageLink> images) : images_(images), members_(images.size()) {}

  template <class Predicate>
  void add_if(const Predicate& is_wanted) {
    for (size_t at = 0; at < images_.size(); at++) {
      if (is_wanted(images_[at])) members_[at] = true;
    }
  }

  void add_ancestors() {
    for (size_t at = 0; at < images_.size(); at++) {
      if (!members_[at]) continue;
      for (size_t above = parent_of(at); above != kNone && !members_[above]; above = parent_of(above))
        members_[above] = true;
    }
  }

  void add_descendants() {
    std::vector<bool> is_decided = members_;
    std::vector<size_t> path;
    for (size_t at = 0; at < images_.size(); at++) {
      size_t above = at;
      for (path.clear(); above != kNone && !is_decided[above]; above = parent_of(above)) {
        is_decided[above] = true;
        path.push_back(above);
      }
      for (const size_t step : path) members_[step] = above != kNone && members_[above];
    }
  }

  std::vector<heap::ImageId> ids() const {
    std::vector<heap::ImageId> ids;
    for (size_t at = 0; at < images_.size(); at++) {
      if (members_[at]) ids.push_back(images_[at].id);
    }
    return ids;
  }

 private:
  static constexpr size_t kNone = SIZE_MAX;

  size_t parent_of(size_t at) const {
    const auto found = std::ranges::lower_bound(images_, images_[at].parent, {}, &ImageLink::id);
    return found != images_.end() && found->id == images_[at].parent ? found - images_.begin() : kNone;
  }

  std::span<const ImageLink> images_;
  std::vector<bool> members_;
};

}  // namespace

ImageChoice::ImageChoice(std::span<const ImageLink> images, const profile::ImageFilter& filter,
                         bool with_peaks)
    : with_peaks_(with_peaks) {
  // A pid selects every image that has had it, since a user without privileges may see only an older one.
  ImageSubset subset(images);
  if (!filter.trees.empty()) {
    subset.add_if([&](const ImageLink& image) { return filter.trees.contains(image.pid); });
    subset.add_descendants();
  }
  subset.add_if([&](const ImageLink& image) {
    return filter.all || filter.pids.contains(image.pid) || filter.ids.contains(image.id) ||
           (filter.oom_killed && image.oom_killed);
  });
  selected_ = subset.ids();
  is_partial_ = !filter.all && selected_.size() < images.size();

  // A peak may hold inherited blocks that have since been freed. Only the ancestors' samples say how finely
  // those were sampled.
  ImageSubset counted = subset;
  if (with_peaks) {
    counted.add_ancestors();
    subset.add_descendants();
  }
  counted_ = counted.ids();
  subset.add_ancestors();
  listed_ = subset.ids();
}

heap::Snapshot ImageChoice::take_blocks(const heap::Ledger& ledger) const {
  return is_partial_ ? ledger.snapshot(counted_) : ledger.snapshot();
}

heap::PageLedger ImageChoice::take_pages(const heap::PageLedger& ledger) const {
  return is_partial_ ? heap::PageLedger{ledger.mapped.part(selected_), ledger.resident.part(selected_)}
                     : ledger;
}

HeapStatsSnapshot ImageChoice::take_stats(const heap::Ledger& ledger, bool with_lifetimes,
                                          uint64_t time) const {
  HeapStatsSnapshot stats{.time = time};
  if (with_peaks_) stats.peaks = is_partial_ ? ledger.peaks().snapshot(selected_) : ledger.peaks().snapshot();
  if (with_lifetimes)
    stats.lifetimes = is_partial_ ? ledger.lifetimes().snapshot(selected_) : ledger.lifetimes().snapshot();
  return stats;
}

}  // namespace allocprof
