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

void Gauge::inherit(const BlockTable& blocks, double bytes, uint64_t thinning_bytes, uint64_t time) {
  inherited_ = blocks;
  inherited_thinning_bytes_ = thinning_bytes;
  bytes_ += bytes;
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
  if (bytes_ < highest_bytes_ + 0.5) return;
  highest_bytes_ = bytes_;
  high_time_ = time;
  at_high_.clear();
}

const Amount& Gauge::at_peak(const Amounts::value_type& live) const {
  const auto noted = at_high_.find(live.first);
  return noted == at_high_.end() ? live.second : noted->second;
}

void Gauge::close() {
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
  Peak peak{image, of_tree, high_time_, highest_bytes_, {}, inherited_, inherited_thinning_bytes_};
  for (const auto& live : live_) {
    const Amount& amount = at_peak(live);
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
