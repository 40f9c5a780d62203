#include "daemon/heap/lifetimes.h"

#include <atomic>

namespace allocprof::heap {
namespace {

// A query copies one pointer for each piece, and the next change to a piece copies the piece.
constexpr size_t kSitesInPiece = 64;
// These bound what ended images keep, to some tens of megabytes. The latest stays, however large it is.
constexpr size_t kMaxEndedSites = 100'000;
constexpr size_t kMaxEndedImages = 4096;

template <class Visit>
void for_each_own_leaf(const BlockTable::Node* node, ImageId image, const Visit& visit) {
  if (node == nullptr || node->writer != image) return;
  visit(node->blocks);
  for (const auto& child : node->children) for_each_own_leaf(child.get(), image, visit);
}

}  // namespace

SiteLifetimes& ImageLifetimes::writable(size_t place) {
  auto& piece = sites[place / kSitesInPiece];
  if (piece.use_count() > 1) piece = std::make_shared<std::vector<SiteLifetimes>>(*piece);
  // A snapshot on another thread may have only just let go of this piece.
  std::atomic_thread_fence(std::memory_order_acquire);
  if (place % kSitesInPiece == piece->size()) piece->emplace_back();
  return (*piece)[place % kSitesInPiece];
}

void ImageLifetimes::extend_to(uint64_t time) {
  last = std::max(last, time);
  size_t merged = 1;
  for (; last - start >= kWindows * window_nanos; window_nanos *= 2) merged *= 2;
  for (size_t piece = 0; merged > 1 && piece < sites.size(); piece++) {
    for (size_t at = 0; at < sites[piece]->size(); at++) {
      auto& changes = writable(piece * kSitesInPiece + at).changes;
      const auto old = std::exchange(changes, {}).all();
      for (size_t window = 0; window < kWindows; window++) {
        if (old[window] != 0) changes.add(window / merged, old[window]);
      }
    }
  }
}

ImageLifetimes::SurvivorsBySite ImageLifetimes::count_survivors(const BlockTable& blocks,
                                                                uint64_t thinning_bytes) const {
  SurvivorsBySite by_site;
  by_site.reserve(sites.empty() ? 0 : (sites.size() - 1) * kSitesInPiece);
  for_each_own_leaf(blocks.root(), image, [&](const std::vector<Block>& leaf) {
    for (const Block& block : leaf) by_site.prefetch(block.site);
    for (const Block& block : leaf) {
      if (block.origin != image) continue;
      const Amount amount = live_amount(block, thinning_bytes);
      const uint64_t born = std::min(block.born, last);
      Survivors& survivors = by_site[block.site];
      survivors.samples++;
      survivors.bytes_by_birth.add(window_of(born), amount.bytes);
      survivors.sizes.add(bucket_of(kSizeEdges, block.size), amount.objects);
      survivors.ages.add(bucket_of(kAgeEdgesNanos, last - born), amount.objects);
    }
  });
  if (by_site.size() < by_site.capacity() / 4) by_site.rehash(0);
  return by_site;
}

void Lifetimes::open(ImageId image, uint64_t time) {
  entries_.try_emplace(image, Entry{{.image = image, .start = time, .last = time}});
}

Lifetimes::Entry* Lifetimes::running(ImageId image) {
  const auto found = entries_.find(image);
  return found == entries_.end() || found->second.lifetimes.survivors_at_end ? nullptr : &found->second;
}

SiteLifetimes& Lifetimes::find_or_add(Entry& entry, SiteId site, uint64_t time) {
  ImageLifetimes& lifetimes = entry.lifetimes;
  lifetimes.extend_to(time);
  const auto [place, is_new] = entry.places.try_emplace(site, entry.sites);
  if (is_new && entry.sites++ % kSitesInPiece == 0)
    lifetimes.sites.push_back(std::make_shared<std::vector<SiteLifetimes>>());
  SiteLifetimes& at_site = lifetimes.writable(place->second);
  at_site.site = site;
  return at_site;
}

void Lifetimes::born(const Block& block, const Amount& amount) {
  Entry* entry = running(block.origin);
  if (entry == nullptr) return;
  SiteLifetimes& at_site = find_or_add(*entry, block.site, block.born);
  at_site.changes.add(entry->lifetimes.window_of(block.born), amount.bytes);
  entry->lifetimes.was_sampled |= amount.objects != 1;
}

void Lifetimes::freed(ImageId image, const Block& block, const Amount& amount, uint64_t time) {
  Entry* entry = running(image);
  if (entry == nullptr) return;
  if (block.origin != image) {
    entry->lifetimes.inherited_frees += amount.objects;
    return;
  }
  SiteLifetimes& at_site = find_or_add(*entry, block.site, time);
  const uint64_t life = time - std::min(time, block.born);
  at_site.changes.add(entry->lifetimes.window_of(time), -amount.bytes);
  at_site.lifetimes.add(bucket_of(kAgeEdgesNanos, life), amount.objects);
  at_site.longest_life = std::max(at_site.longest_life, life);
  if (life <= kShortLifeNanos) at_site.short_lived_bytes += amount.bytes;
}

void Lifetimes::change_site(const Block& block, const Amount& amount, SiteId site) {
  Entry* entry = running(block.origin);
  if (entry == nullptr) return;
  for (const auto& [at, sign] : {std::pair(block.site, -1), std::pair(site, 1)}) {
    SiteLifetimes& at_site = find_or_add(*entry, at, block.born);
    at_site.changes.add(entry->lifetimes.window_of(block.born), sign * amount.bytes);
  }
}

void Lifetimes::freed_unmatched(ImageId image) {
  if (Entry* entry = running(image)) entry->lifetimes.unmatched_frees++;
}

void Lifetimes::end(ImageId image, const BlockTable& blocks, uint64_t thinning_bytes, uint64_t time) {
  Entry* entry = running(image);
  if (entry == nullptr) return;
  ImageLifetimes& lifetimes = entry->lifetimes;
  lifetimes.extend_to(time);
  lifetimes.survivors_at_end =
      std::make_shared<ImageLifetimes::SurvivorsBySite>(lifetimes.count_survivors(blocks, thinning_bytes));
  entry->places = {};
  ended_sites_ += entry->sites;
  for (; !ended_.empty() && (ended_sites_ > kMaxEndedSites || ended_.size() >= kMaxEndedImages);
       ended_.pop_front()) {
    erase(ended_.front());
  }
  ended_.push_back(image);
}

void Lifetimes::erase(ImageId image) {
  const auto entry = entries_.extract(image);
  if (entry && entry.mapped().lifetimes.survivors_at_end) ended_sites_ -= entry.mapped().sites;
}

std::vector<ImageLifetimes> Lifetimes::snapshot() const {
  std::vector<ImageLifetimes> lifetimes;
  lifetimes.reserve(entries_.size());
  for (const auto& entry : entries_) lifetimes.push_back(entry.second.lifetimes);
  return lifetimes;
}

std::vector<ImageLifetimes> Lifetimes::snapshot(std::span<const ImageId> images) const {
  std::vector<ImageLifetimes> lifetimes;
  for (const ImageId image : images) {
    if (const auto found = entries_.find(image); found != entries_.end())
      lifetimes.push_back(found->second.lifetimes);
  }
  return lifetimes;
}

}  // namespace allocprof::heap
