#include "daemon/heap/gauge.h"

#include <algorithm>
#include <cmath>

namespace allocprof::heap {
namespace {

// Weights are at least 1, so anything less is rounding.
bool is_nothing(const Amount& amount) {
  return std::abs(amount.objects) < 0.01 && std::abs(amount.bytes) < 0.5;
}

}  // namespace

Amount scaled(const Amount& amount, double factor) {
  return {amount.objects * factor, amount.bytes * factor, amount.variance * factor, amount.waste * factor};
}

void Gauge::inherit(const BlockTable& blocks, const Gauge& parent, uint64_t thinning_bytes, uint64_t time) {
  inherited_ = blocks;
  inherited_thinning_bytes_ = thinning_bytes;
  bytes_ += parent.bytes_;
  variance_ += parent.variance_;
  check_for_high(time);
}

void Gauge::forget_inherited(ImageId owner) {
  if (inherited_.root() == nullptr) return;
  inherited_.clear();
  for (Amounts* amounts : {&live_, &at_high_})
    absl::erase_if(*amounts, [owner](const auto& entry) { return entry.first.second != owner; });
}

void Gauge::add(const Block& block, const Amount& amount) {
  if (live_.size() >= sweep_at_) sweep();
  const Key key{block.site, block.origin};
  Amount& live = live_[key];
  at_high_.try_emplace(key, live);
  live += amount;
  bytes_ += amount.bytes;
  variance_ = std::max(variance_ + amount.variance, 0.0);
  if (amount.variance > 0 && bytes_ > near_high_bytes_) later_variance_ += amount.variance;
}

void Gauge::change_site(const Block& block, const Amount& amount, SiteId site) {
  for (const auto& [at, sign] : {std::pair(block.site, -1), std::pair(site, 1)}) {
    const Key key{at, block.origin};
    Amount& live = live_[key];
    Amount& noted = at_high_.try_emplace(key, live).first->second;
    live += scaled(amount, sign);
    if (block.born <= high_time_) noted += scaled(amount, sign);
  }
}

void Gauge::check_for_high(uint64_t time) {
  time_ = std::max(time_, time);
  const double bar = kPeakDeviations * std::sqrt(variance_), low_end = bytes_ - bar;
  highest_high_end_ = std::max(highest_high_end_, bytes_ + bar);
  if (low_end < highest_low_end_ + 0.5 || bytes_ < least_bytes_) return;
  highest_low_end_ = low_end;
  note_high();
}

void Gauge::insist_on_present() {
  if (is_above_peak()) note_high();
  least_bytes_ = std::max(least_bytes_, bytes_);
}

void Gauge::note_high() {
  // The highest of a million looks lies five deviations above the level.
  constexpr double kNearDeviations = 6;
  high_bytes_ = bytes_;
  high_time_ = time_;
  near_high_bytes_ = bytes_ - kNearDeviations * std::sqrt(variance_);
  later_variance_ = 0;
  at_high_.clear();
}

const Amount& Gauge::at_peak(const Amounts::value_type& live) const {
  const auto noted = at_high_.find(live.first);
  return noted == at_high_.end() ? live.second : noted->second;
}

void Gauge::close() {
  insist_on_present();
  Amounts peak;
  for (const auto& live : live_) {
    if (const Amount& amount = at_peak(live); !is_nothing(amount)) peak.emplace(live.first, amount);
  }
  live_ = std::move(peak);
  at_high_ = Amounts();
}

void Gauge::sweep() {
  absl::erase_if(live_,
                 [this](const auto& live) { return is_nothing(live.second) && is_nothing(at_peak(live)); });
  absl::erase_if(at_high_, [this](const auto& noted) { return !live_.contains(noted.first); });
  sweep_at_ = std::max(kFirstSweep, 2 * live_.size());
}

Peak Gauge::peak(ImageId image, bool of_tree) const {
  const bool is_now = is_above_peak();
  Peak peak{.image = image,
            .of_tree = of_tree,
            .time = is_now ? time_ : high_time_,
            .bytes = is_now ? bytes_ : high_bytes_,
            .inherited = inherited_,
            .inherited_thinning_bytes = inherited_thinning_bytes_,
            .highest_high_end = highest_high_end_,
            .least_bytes = std::max(least_bytes_, bytes_),
            .later_variance = later_variance_};
  for (const auto& live : live_) {
    const Amount& amount = is_now ? live.second : at_peak(live);
    if (!is_nothing(amount)) peak.shares.push_back({live.first.first, live.first.second, amount});
  }
  return peak;
}

std::vector<Peak::Share> add_up(const Peak& peak) {
  std::vector<Peak::Share> shares = peak.shares;
  if (peak.inherited.root() != nullptr) {
    absl::flat_hash_map<std::pair<SiteId, ImageId>, size_t> places;
    for (size_t at = 0; at < shares.size(); at++) places[{shares[at].site, shares[at].origin}] = at;
    BlockTable::for_each(peak.inherited.root(), [&](const Block& block) {
      const auto [place, is_new] = places.try_emplace({block.site, block.origin}, shares.size());
      if (is_new) shares.push_back({block.site, block.origin});
      shares[place->second].amount += live_amount(block, peak.inherited_thinning_bytes);
    });
  }
  std::erase_if(shares, [](const Peak::Share& share) { return share.amount.objects < 0.01; });
  std::ranges::sort(shares, {}, [](const Peak::Share& share) { return std::pair(share.site, share.origin); });
  return shares;
}

}  // namespace allocprof::heap
