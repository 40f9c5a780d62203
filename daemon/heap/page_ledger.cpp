#include "daemon/heap/page_ledger.h"

#include <algorithm>
#include <set>
#include <tuple>

namespace allocprof::heap {
namespace {

template <class Table>
Table& own_copy(std::shared_ptr<Table>& table) {
  if (table.use_count() != 1) table = table ? std::make_shared<Table>(*table) : std::make_shared<Table>();
  return *table;
}

Site site_of(const Extent& extent) { return {.stack = extent.stack, .allocator = extent.source}; }

Amount amount_of(const Extent& extent, uint64_t bytes) { return Amount::of(bytes, 1.0 / extent.weight); }

// The first extent that ends after `address`.
template <class Table>
auto first_reaching(Table& extents, uint64_t address) {
  const auto next = extents.upper_bound(address);
  return next != extents.begin() && std::prev(next)->second.end > address ? std::prev(next) : next;
}

// Where a piece of a range starts or ends in one image.
struct Edge {
  const Extent* extent = nullptr;
  uint64_t address = 0;
  bool opens = false;
  ImageId holder = 0;
};

class RangeAdder {
 public:
  Row& row(const Site& site, ImageId origin, uint32_t holders, bool folded) {
    const auto [id, is_new_site] = site_ids_.try_emplace(site, sums_.sites.size());
    if (is_new_site) sums_.sites.push_back(site);
    std::vector<Row>& rows = sums_.totals.rows;
    const auto [entry, is_new] = rows_.try_emplace({id->second, origin, holders, folded}, rows.size());
    if (is_new) rows.push_back({.site = id->second, .origin = origin, .holders = holders, .folded = folded});
    return rows[entry->second];
  }

  // Each stretch of a range counts once, under the set of images that still hold it.
  void add_shared(std::vector<Edge> edges) {
    std::ranges::sort(edges, {}, [](const Edge& edge) {
      return std::tuple(edge.extent->serial, edge.address, edge.opens);
    });
    std::set<ImageId> holders;
    for (size_t at = 0; at < edges.size(); at++) {
      const Edge& edge = edges[at];
      if (edge.opens) holders.insert(edge.holder);
      if (!edge.opens) holders.erase(edge.holder);
      if (holders.empty() || edges[at + 1].address == edge.address) continue;
      const Extent& extent = *edge.extent;
      const bool is_alone = holders.size() == 1 && holders.contains(extent.origin);
      row(site_of(extent), extent.origin, is_alone ? 0 : intern(holders), false).live +=
          amount_of(extent, edges[at + 1].address - edge.address);
    }
  }

  RangeLedger::Sums finish() && { return std::move(sums_); }

 private:
  uint32_t intern(const std::set<ImageId>& holders) {
    auto& sets = sums_.totals.holder_sets;
    const auto [entry, is_new] = holder_sets_.try_emplace({holders.begin(), holders.end()}, sets.size());
    if (is_new) sets.push_back(entry->first);
    return entry->second;
  }

  RangeLedger::Sums sums_;
  absl::flat_hash_map<Site, SiteId> site_ids_;
  absl::flat_hash_map<std::tuple<SiteId, ImageId, uint32_t, bool>, size_t> rows_;
  absl::flat_hash_map<std::vector<ImageId>, uint32_t> holder_sets_;
};

}  // namespace

const Extents& RangeLedger::extents(ImageId image) const {
  static const Extents kNone;
  const auto found = accounts_.find(image);
  return found != accounts_.end() && found->second.extents ? *found->second.extents : kNone;
}

const Extent* RangeLedger::find(ImageId image, uint64_t address) const {
  const Extents& all = extents(image);
  const auto found = first_reaching(all, address);
  return found != all.end() && found->first <= address ? &found->second : nullptr;
}

void RangeLedger::fork(ImageId parent, ImageId child) {
  const auto source = accounts_.find(parent);
  if (source == accounts_.end()) return;
  source->second.last_fork = last_serial_;
  RangeAccount heir{.extents = source->second.extents, .last_fork = last_serial_};
  accounts_[child] = std::move(heir);
}

template <class Predicate>
void RangeLedger::settle(ImageId image, const Predicate& is_settled) {
  const auto found = accounts_.find(image);
  if (found == accounts_.end() || !found->second.extents) return;
  RangeAccount& account = found->second;
  const auto settles = [&](const auto& entry) { return is_settled(account, entry.second); };
  if (std::ranges::none_of(*account.extents, settles)) return;
  auto kept = std::make_shared<Extents>();
  for (const auto& entry : *account.extents) {
    const auto& [start, extent] = entry;
    if (!settles(entry)) {
      kept->insert(kept->end(), entry);
    } else if (extent.serial > account.last_fork) {
      own_copy(account.tallies)[site_of(extent)].held_at_end += amount_of(extent, extent.end - start);
    }
  }
  account.extents = kept->empty() ? nullptr : std::move(kept);
}

void RangeLedger::end(ImageId image) {
  settle(image,
         [](const RangeAccount& account, const Extent& one) { return one.serial > account.last_fork; });
}

void RangeLedger::forget_inherited(ImageId image) {
  settle(image, [image](const RangeAccount&, const Extent& extent) { return extent.origin != image; });
}

// Ranges that the image may share are not moved: those who still hold them go on counting them.
void RangeLedger::fold(ImageId image, ImageId into) {
  const auto account = accounts_.extract(image);
  if (account.empty() || !account.mapped().tallies) return;
  Tallies& sums = own_copy(accounts_[into].tallies);
  for (const auto& [site, tally] : *account.mapped().tallies) {
    Tally& sum = sums[site];
    sum.allocated += tally.allocated;
    sum.held_by_folded += tally.held_at_end;
    sum.held_by_folded += tally.held_by_folded;
  }
}

std::vector<std::pair<uint64_t, Extent>> RangeLedger::take(ImageId image, uint64_t start, uint64_t end) {
  std::vector<std::pair<uint64_t, Extent>> taken;
  const Extents& held = extents(image);
  for (auto at = first_reaching(held, start); start < end && at != held.end() && at->first < end; ++at)
    taken.emplace_back(*at);
  if (taken.empty()) return taken;

  Extents& table = own_copy(accounts_[image].extents);
  table.erase(table.find(taken.front().first), table.lower_bound(end));
  if (auto& [first_start, first] = taken.front(); first_start < start)
    (table[std::exchange(first_start, start)] = first).end = start;
  if (Extent& last = taken.back().second; last.end > end) {
    table[end] = last;
    last.end = end;
  }
  return taken;
}

void RangeLedger::add(ImageId image, uint64_t start, Extent extent) {
  if (extent.end <= start) return;
  take(image, start, extent.end);
  extent.serial = ++last_serial_;
  extent.origin = image;
  RangeAccount& account = accounts_[image];
  own_copy(account.tallies)[site_of(extent)].allocated += amount_of(extent, extent.end - start);
  own_copy(account.extents)[start] = extent;
}

void RangeLedger::move(ImageId image, uint64_t start, uint64_t end, uint64_t to) {
  if (start == to) return;
  auto moved = take(image, start, end);
  take(image, to, to + (end - start));
  for (auto& [address, extent] : moved) {
    extent.end += to - start;
    own_copy(accounts_[image].extents)[address + (to - start)] = extent;
  }
}

RangeLedger RangeLedger::part(std::span<const ImageId> images) const {
  RangeLedger part;
  part.last_serial_ = last_serial_;
  for (const ImageId image : images) {
    if (const auto found = accounts_.find(image); found != accounts_.end()) part.accounts_.insert(*found);
  }
  return part;
}

RangeLedger::Sums RangeLedger::add_up() const {
  RangeAdder adder;
  std::vector<Edge> edges;
  for (const auto& [image, account] : accounts_) {
    if (account.tallies) {
      for (const auto& [site, tally] : *account.tallies) {
        Row& row = adder.row(site, image, 0, false);
        row.allocated += tally.allocated;
        row.live += tally.held_at_end;
        if (tally.held_by_folded.objects > 0) adder.row(site, image, 0, true).live += tally.held_by_folded;
      }
    }
    for (const auto& [start, extent] : extents(image)) {
      if (extent.serial > account.last_fork) {
        adder.row(site_of(extent), image, 0, false).live += amount_of(extent, extent.end - start);
      } else {
        edges.insert(edges.end(), {{&extent, start, true, image}, {&extent, extent.end, false, image}});
      }
    }
  }
  adder.add_shared(std::move(edges));
  return std::move(adder).finish();
}

}  // namespace allocprof::heap
