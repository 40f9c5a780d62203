#include "daemon/heap/totals.h"

#include <algorithm>
#include <tuple>

namespace allocprof::heap {
namespace {

using Node = BlockTable::Node;

// A subtree and the images whose tables lead to it.
struct Holding {
  const Node* node = nullptr;
  std::vector<ImageId> holders;
};

// Walks the tables of one family together, so that a subtree that they share is visited once.
class Adder {
 public:
  explicit Adder(const Snapshot& snapshot) : snapshot_(snapshot) {}

  Totals add_up() && {
    absl::flat_hash_map<ImageId, std::vector<Holding>> families;
    size_t tallies = 0;
    for (const auto& [image, account] : snapshot_.accounts)
      tallies += account.tallies ? account.tallies->allocated.size() : 0;
    totals_.rows.reserve(tallies);
    // The index has an entry for every site of the machine, so a query that has few of them does without it.
    constexpr size_t kSparsest = 16;
    if (tallies * kSparsest >= snapshot_.sites.size()) first_rows_.assign(snapshot_.sites.size(), kNoRow);
    for (const auto& [image, account] : snapshot_.accounts) {
      add_tallies(image, account);
      last_forks_[image] = account.last_fork;
      if (account.blocks.root() != nullptr)
        families[account.family].push_back({account.blocks.root(), {image}});
    }
    for (auto& family : families) walk(std::move(family.second));
    add_waiting();
    return std::move(totals_);
  }

 private:
  static constexpr uint32_t kNoRow = UINT32_MAX;

  struct Waiting {
    SiteId site = 0;
    ImageId origin = 0;
    uint32_t holders = 0;
    uint32_t row = kNoRow;
    Amount live;
  };

  void add_tallies(ImageId image, const Account& account) {
    if (!account.tallies) return;
    // Rows are made in the order of their sites, which is that of their stacks, so readers stay in the cache.
    using Tally = std::pair<SiteId, const Amount*>;
    std::vector<Tally> by_site;
    by_site.reserve(account.tallies->allocated.size());
    for (const auto& [site, allocated] : account.tallies->allocated) by_site.emplace_back(site, &allocated);
    std::ranges::sort(by_site, {}, &Tally::first);
    for (const auto& [site, allocated] : by_site) {
      const auto found = account.tallies->settled.find(site);
      const Settled tally = found == account.tallies->settled.end() ? Settled{} : found->second;
      if (account.own_blocks > 0) {
        const auto row = static_cast<uint32_t>(totals_.rows.size());
        if (!first_rows_.empty() && first_rows_[site] == kNoRow) {
          first_rows_[site] = row;
        } else {
          rows_.try_emplace({site, image, 0}, row);
        }
      }
      totals_.rows.push_back({site, image, 0, false, *allocated, tally.held_at_end, tally.unknown});
      if (tally.held_by_folded.objects > 0) {
        totals_.rows.push_back({.site = site, .origin = image, .folded = true, .live = tally.held_by_folded});
      }
    }
  }

  uint32_t intern(const std::vector<ImageId>& holders) {
    const auto [entry, is_new] = holder_sets_.try_emplace(holders, totals_.holder_sets.size());
    if (is_new) totals_.holder_sets.push_back(holders);
    return entry->second;
  }

  void add_block(const Block& block, uint32_t holders) {
    const Amount amount = live_amount(block, snapshot_.thinning_bytes);
    if (amount.objects == 0) return;
    const auto& images = totals_.holder_sets[holders];
    if (images.size() == 1 && images[0] == block.origin) holders = 0;
    waiting_.push_back(
        {block.site, block.origin, holders, first_rows_.empty() ? kNoRow : first_rows_[block.site], amount});
    constexpr size_t kBatch = 64;  // Enough to hide the wait for memory, and few enough to stay in the cache.
    if (waiting_.size() == kBatch) add_waiting();
  }

  // Blocks come in no order, so their rows are fetched from memory many at a time.
  void add_waiting() {
    std::vector<Row>& rows = totals_.rows;
    for (const Waiting& block : waiting_) {
      if (block.row == kNoRow) continue;
      __builtin_prefetch(&rows[block.row]);
      __builtin_prefetch(&rows[block.row].live.waste);
    }
    for (const auto& [site, origin, holders, row, live] : waiting_) {
      if (row != kNoRow && holders == 0 && rows[row].origin == origin) {
        rows[row].live += live;
        continue;
      }
      const auto [entry, is_new] = rows_.try_emplace({site, origin, holders}, rows.size());
      if (is_new) rows.push_back({.site = site, .origin = origin, .holders = holders});
      rows[entry->second].live += live;
    }
    waiting_.clear();
  }

  static std::vector<Holding> merge_same_nodes(std::vector<Holding> holdings) {
    std::ranges::sort(holdings, {}, &Holding::node);
    std::vector<Holding> merged;
    for (Holding& holding : holdings) {
      if (merged.empty() || merged.back().node != holding.node) {
        merged.push_back(std::move(holding));
      } else {
        merged.back().holders.insert(merged.back().holders.end(), holding.holders.begin(),
                                     holding.holders.end());
      }
    }
    for (Holding& holding : merged) std::ranges::sort(holding.holders);
    return merged;
  }

  // All of `holdings` are at the same place in their tries.
  void walk(std::vector<Holding> holdings) {
    holdings = merge_same_nodes(std::move(holdings));
    if (holdings.size() == 1) {
      const uint32_t holders = intern(holdings[0].holders);
      BlockTable::for_each(holdings[0].node, [&](const Block& block) { add_block(block, holders); });
    } else if (std::ranges::any_of(holdings, [](const Holding& one) { return one.node->children.empty(); })) {
      match_blocks(holdings);
    } else {
      for (size_t digit = 0; digit < BlockTable::kFanOut; digit++) {
        std::vector<Holding> below;
        for (const Holding& holding : holdings) {
          if (const Node* child = holding.node->children[digit].get())
            below.push_back({child, holding.holders});
        }
        if (!below.empty()) walk(std::move(below));
      }
    }
  }

  // The subtrees differ, so the blocks that they have in common are found by identity.
  void match_blocks(const std::vector<Holding>& holdings) {
    std::vector<std::pair<const Block*, const Holding*>> copies;
    for (const Holding& holding : holdings) {
      const ImageId first = holding.holders[0];
      const uint64_t last_fork = last_forks_[first];
      BlockTable::for_each(holding.node, [&](const Block& block) {
        if (block.origin == first && block.born > last_fork) return add_block(block, 0);
        copies.emplace_back(&block, &holding);
      });
    }
    const auto identity = [](const auto& copy) {
      return std::tuple(copy.first->key, copy.first->born, copy.first->origin, copy.first->site,
                        copy.first->size);
    };
    std::ranges::sort(copies, {}, identity);
    std::vector<ImageId> holders;
    for (size_t at = 0; at < copies.size(); at++) {
      holders.insert(holders.end(), copies[at].second->holders.begin(), copies[at].second->holders.end());
      if (at + 1 < copies.size() && identity(copies[at + 1]) == identity(copies[at])) continue;
      std::ranges::sort(holders);
      add_block(*copies[at].first, intern(holders));
      holders.clear();
    }
  }

  const Snapshot& snapshot_;
  Totals totals_;
  std::vector<uint32_t> first_rows_;  // By site: the row of the first image that may hold its blocks alone.
  absl::flat_hash_map<std::tuple<SiteId, ImageId, uint32_t>, size_t> rows_;  // The others.
  std::vector<Waiting> waiting_;
  absl::flat_hash_map<std::vector<ImageId>, uint32_t> holder_sets_;
  absl::flat_hash_map<ImageId, uint64_t> last_forks_;
};

}  // namespace

Totals add_up(const Snapshot& snapshot) { return Adder(snapshot).add_up(); }

}  // namespace allocprof::heap
