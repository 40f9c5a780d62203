#include "daemon/heap/ledger.h"

#include <algorithm>
#include <random>

#include "daemon/heap/lifetimes.h"
#include "daemon/heap/peaks.h"

namespace allocprof::heap {
namespace {

// Returns a random number from 0 to 1 that decides whether thinning keeps the block. It is a hash
// (SplitMix64), so that every heap which holds the block decides alike, and it does not depend on the site.
double thinning_draw(const Block& block) {
  uint64_t bits = block.key * 0x9e3779b97f4a7c15ULL + block.born;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
  return static_cast<double>((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

Account::Tallies& own_tallies(Account& account) {
  if (!account.tallies) {
    account.tallies = std::make_shared<Account::Tallies>();
  } else if (account.tallies.use_count() > 1) {
    account.tallies = std::make_shared<Account::Tallies>(*account.tallies);
  }
  return *account.tallies;
}

Amount& allocated_at(Account& account, SiteId site) { return own_tallies(account).allocated[site]; }

Settled& settled_at(Account& account, SiteId site) {
  allocated_at(account, site);
  return account.tallies->settled[site];
}

}  // namespace

Amount Amount::of(uint64_t size, double chance, uint64_t real_size) {
  const double bytes = static_cast<double>(size) / chance;
  return {1 / chance, bytes, bytes * bytes * (1 - chance),
          static_cast<double>(std::max(real_size, size) - size) / chance};
}

Amount& Amount::operator+=(const Amount& other) {
  objects += other.objects;
  bytes += other.bytes;
  variance += other.variance;
  waste += other.waste;
  return *this;
}

double Account::overall_interval() const {
  return std::max(inherited_interval, tallies ? tallies->intervals.overall() : 0);
}

Amount live_amount(const Block& block, uint64_t thinning_bytes) {
  const double stands_for = static_cast<double>(std::max<uint64_t>(block.size, 1)) / block.chance;
  if (stands_for >= static_cast<double>(thinning_bytes))
    return Amount::of(block.size, block.chance, block.real_size);
  const double kept = stands_for / static_cast<double>(thinning_bytes);
  return thinning_draw(block) < kept ? Amount::of(block.size, block.chance * kept, block.real_size)
                                     : Amount{};
}

Ledger::Ledger(size_t max_blocks)
    : max_blocks_(max_blocks),
      peaks_(std::make_unique<Peaks>(*this)),
      lifetimes_(std::make_unique<Lifetimes>()) {}

Ledger::~Ledger() = default;

const Account* Ledger::account(ImageId image) const {
  const auto found = accounts_.find(image);
  return found == accounts_.end() ? nullptr : &found->second;
}

Account* Ledger::find(ImageId image) {
  const auto found = accounts_.find(image);
  return found == accounts_.end() ? nullptr : &found->second;
}

SiteId Ledger::intern(const Site& site) {
  const auto [entry, is_new] = site_ids_.try_emplace(site, static_cast<SiteId>(sites_.size()));
  if (is_new) sites_.push_back(site);
  return entry->second;
}

void Ledger::open(ImageId image) {
  accounts_.try_emplace(image, image);
  peaks_->open(image);
  lifetimes_->open(image, now_);
}

void Ledger::fork(ImageId parent, ImageId child, uint64_t time) {
  Account heir(child);
  if (Account* source = find(parent); source != nullptr && source->blocks.root() != nullptr) {
    // Another thread's allocation can be ahead of the fork in the ring and yet carry a later time.
    source->last_fork = std::max({source->last_fork, time, source->last_birth});
    heir.blocks = source->blocks.forked(child);
    heir.family = source->family;
    heir.inherited_interval = source->overall_interval();
  }
  accounts_.insert_or_assign(child, std::move(heir));
  peaks_->fork(parent, child);
}

void Ledger::settle_own_blocks(Account& account, Amount Settled::* column, uint64_t born_after) {
  account.blocks.take_own([&](const Block& block) {
    if (born_after != 0 && block.born <= born_after) return false;
    if (column != nullptr) settled_at(account, block.site).*column += live_amount(block, thinning_bytes_);
    account.own_blocks--;
    blocks_--;
    return true;
  });
}

void Ledger::end(ImageId image) {
  close_windows(image);
  Account* account = find(image);
  if (account == nullptr) return;
  peaks_->end(image);
  lifetimes_->end(image, account->blocks, thinning_bytes_, now_);
  settle_own_blocks(*account, &Settled::held_at_end, account->last_fork);
}

bool Ledger::forget_inherited(ImageId image) {
  Account* account = find(image);
  if (account == nullptr || account->family == image || account->blocks.root() == nullptr) return false;
  peaks_->forget_inherited(image);
  BlockTable own(image);
  if (account->own_blocks > 0) {
    BlockTable::for_each(account->blocks.root(), [&](const Block& block) {
      if (block.origin == image) own.insert(block);
    });
  }
  account->blocks = own;
  return true;
}

void Ledger::fold(ImageId image, ImageId into, bool descendants_remain) {
  Account* account = find(image);
  Account* heir = find(into);
  if (account == nullptr || heir == nullptr || account == heir) return;
  peaks_->erase(image);
  lifetimes_->erase(image);
  settle_own_blocks(*account, descendants_remain ? nullptr : &Settled::held_at_end, 0);
  if (account->tallies) {
    own_tallies(*heir).intervals.merge(account->tallies->intervals);
    for (const auto& [site, amount] : account->tallies->allocated) allocated_at(*heir, site) += amount;
    for (const auto& [site, tally] : account->tallies->settled) {
      Settled& sum = settled_at(*heir, site);
      sum.unknown += tally.unknown;
      sum.held_by_folded += tally.held_at_end;
      sum.held_by_folded += tally.held_by_folded;
    }
  }
  accounts_.erase(image);
}

void Ledger::erase(ImageId image) {
  close_windows(image);
  peaks_->erase(image);
  lifetimes_->erase(image);
  if (const auto account = accounts_.extract(image)) blocks_ -= account.mapped().own_blocks;
}

void Ledger::drop(Account& account, ImageId image, const Block& block) {
  if (block.origin != image) return;
  account.own_blocks--;
  blocks_--;
}

void Ledger::on_freed(Account& account, ImageId image, const Block& block) {
  const Amount amount = live_amount(block, thinning_bytes_);
  peaks_->release(image, block, amount);
  lifetimes_->freed(image, block, amount, now_);
  drop(account, image, block);
}

void Ledger::allocate(ImageId image, const Allocation& allocation) {
  Account* account = find(image);
  if (account == nullptr) return;
  const Block block{.key = block_key(allocation.site.allocator, allocation.address),
                    .born = allocation.time,
                    .size = allocation.size,
                    .real_size = allocation.real_size,
                    .chance = allocation.chance,
                    .site = intern(allocation.site),
                    .origin = image};
  own_tallies(*account).intervals.add(allocation.site.stack, allocation.site.allocator, allocation.sampling);
  const auto window = windows_.find({image, allocation.site.allocator});
  if (window != windows_.end()) window->second.keys.push_back(block.key);
  if (allocation.kept_bytes == 0 || allocation.kept_bytes < block.size) {
    Amount added = Amount::of(block.size - allocation.kept_bytes, block.chance, block.real_size);
    // N blocks that are seen or missed together have N squared times the variance of one.
    added.variance *= 1 + 2.0 * allocation.repeats;
    (window == windows_.end() ? allocated_at(*account, block.site) : window->second.allocated[block.site]) +=
        added;
  }

  const Amount live = live_amount(block, thinning_bytes_);
  if (live.objects == 0) {
    free(image, allocation.site.allocator, allocation.address);
    return;
  }
  // An address that is handed out again was freed, whether or not that has been reported yet.
  if (const auto replaced = account->blocks.insert(block)) on_freed(*account, image, *replaced);
  peaks_->hold(image, block, live);
  lifetimes_->born(block, live);
  account->last_birth = std::max(account->last_birth, block.born);
  account->own_blocks++;
  if (++blocks_ > max_blocks_) thin();
}

void Ledger::free(ImageId image, uint8_t allocator, uint64_t address, uint64_t born_before) {
  Account* account = find(image);
  if (account == nullptr) return;
  if (const auto freed = account->blocks.erase(block_key(allocator, address), born_before)) {
    on_freed(*account, image, *freed);
  } else {
    lifetimes_->freed_unmatched(image);
  }
}

void Ledger::move(ImageId image, uint8_t allocator, uint64_t from, uint64_t to) {
  Account* account = find(image);
  auto block =
      account != nullptr ? account->blocks.erase(block_key(allocator, from), UINT64_MAX) : std::nullopt;
  if (!block) return;
  // Thinning decides by address, so its decision for the old address is fixed in the block's chance.
  const Amount amount = live_amount(*block, thinning_bytes_);
  if (amount.objects == 0) return drop(*account, image, *block);
  // A relative may still hold it at the old address, and from now on those are two blocks.
  const bool may_be_shared = block->origin != image || block->born <= account->last_fork;
  if (may_be_shared) peaks_->release(image, *block, amount);
  if (thinning_bytes_ != 0) block->chance = 1 / amount.objects;
  block->key = block_key(allocator, to);
  if (const auto window = windows_.find({image, allocator}); window != windows_.end())
    window->second.keys.push_back(block->key);
  if (const auto replaced = account->blocks.insert(*block)) on_freed(*account, image, *replaced);
  if (may_be_shared) peaks_->hold(image, *block, amount);
}

void Ledger::retype(ImageId image, const Allocation& allocation, uint32_t type) {
  Account* account = find(image);
  const uint8_t allocator = allocation.site.allocator;
  const Block* found =
      account != nullptr ? account->blocks.find(block_key(allocator, allocation.address)) : nullptr;
  if (found == nullptr || found->born != allocation.time || found->born <= account->last_fork ||
      found->origin != image || sites_[found->site] != allocation.site || allocation.site.type == type)
    return;
  Block block = *found;
  Site typed = allocation.site;
  typed.type = type;
  const SiteId site = intern(typed);

  const auto window = windows_.find({image, allocator});
  auto& allocated = window != windows_.end() ? window->second.allocated : own_tallies(*account).allocated;
  const Amount amount = Amount::of(allocation.size, allocation.chance, allocation.real_size);
  allocated[site] += amount;
  Amount& former = allocated[block.site];
  former += scaled(amount, -1);
  // A block weighs at least 1, so what is left below that is rounding.
  if (former.objects < 0.5) {
    former = {};
    if (!own_tallies(*account).settled.contains(block.site)) allocated.erase(block.site);
  }
  const Amount live = live_amount(block, thinning_bytes_);
  peaks_->change_site(image, block, live, site);
  lifetimes_->change_site(block, live, site);
  block.site = site;
  account->blocks.insert(block);
}

void Ledger::thin() {
  // Thinning visits every block, so it frees a quarter of the table to be rare. It starts at 64 bytes, since
  // few blocks are much smaller.
  constexpr uint64_t kLargest = uint64_t{1} << 62;
  while (blocks_ > max_blocks_ / 4 * 3 && thinning_bytes_ < kLargest) {
    peaks_->rescale(std::exchange(thinning_bytes_, std::max<uint64_t>(thinning_bytes_ * 2, 64)));
    for (auto& entry : accounts_) {
      Account& account = entry.second;
      account.blocks.take_own([&](const Block& block) {
        if (live_amount(block, thinning_bytes_).objects != 0) return false;
        drop(account, block.origin, block);
        return true;
      });
    }
  }
}

void Ledger::open_window(ImageId image, uint8_t allocator) { windows_.try_emplace({image, allocator}); }

void Ledger::close_window(ImageId image, uint8_t allocator, double scale, double added_variance) {
  const auto window = windows_.extract({image, allocator});
  Account* account = find(image);
  if (window.empty() || account == nullptr) return;
  for (const auto& [site, seen] : window.mapped().allocated) {
    // The window is itself a sample, of one part in `scale`.
    const double variance = scale * scale * seen.variance +
                            scale * (scale - 1 + scale * added_variance) * seen.bytes * seen.bytes;
    allocated_at(*account, site) += {seen.objects * scale, seen.bytes * scale, variance, seen.waste * scale};
  }
}

void Ledger::close_windows(ImageId image) {
  for (auto open = windows_.lower_bound({image, 0}); open != windows_.end() && open->first.first == image;)
    close_window(image, (open++)->first.second, 1);
}

bool Ledger::thin_out(ImageId image, const std::set<uint8_t>& allocators, size_t most) {
  Account* account = find(image);
  if (account == nullptr || account->own_blocks <= most) return false;
  const auto weight_of = [&](const Block& block) {
    return std::max(live_amount(block, thinning_bytes_).bytes, 1.0);
  };
  std::vector<Block> blocks;
  double total_weight = 0;
  BlockTable::for_each(account->blocks.root(), [&](const Block& block) {
    if (block.origin != image || block.born <= account->last_fork) return;
    if (!allocators.contains(sites_[block.site].allocator)) return;
    blocks.push_back(block);
    total_weight += weight_of(block);
  });
  if (blocks.size() <= most) return false;
  own_tallies(*account).intervals.add_thinning(total_weight / static_cast<double>(most));

  // All go before any comes back heavier, so that no peak is made up.
  std::vector<Block> kept;
  std::mt19937_64 random(now_);
  for (Block& block : blocks) {
    const Amount amount = live_amount(block, thinning_bytes_);
    const double chance = weight_of(block) * static_cast<double>(most) / total_weight;
    if (chance >= 1) continue;
    account->blocks.erase(block.key, UINT64_MAX);
    peaks_->release(image, block, amount);
    block.chance = chance / amount.objects;
    if (std::bernoulli_distribution(chance)(random)) {
      kept.push_back(block);
    } else {
      drop(*account, image, block);
    }
  }
  for (const Block& block : kept) {
    account->blocks.insert(block);
    peaks_->hold(image, block, live_amount(block, thinning_bytes_));
  }
  return true;
}

std::vector<uint64_t> Ledger::live_addresses(ImageId image, const std::set<uint8_t>& allocators) const {
  std::vector<uint64_t> addresses;
  const auto account = accounts_.find(image);
  if (account == accounts_.end()) return addresses;
  BlockTable::for_each(account->second.blocks.root(), [&](const Block& block) {
    const uint8_t allocator = sites_[block.site].allocator;
    if (allocators.contains(allocator))
      addresses.push_back(block_key(allocator, block.key));  // Its own inverse.
  });
  return addresses;
}

void Ledger::lose_track(ImageId image, uint8_t allocator, double scale, double added_variance) {
  Account* account = find(image);
  if (account == nullptr) return;
  // A window lists its blocks, so that closing it takes no walk over those of other allocators.
  std::vector<uint64_t> keys;
  if (const auto window = windows_.find({image, allocator}); window != windows_.end()) {
    keys = std::move(window->second.keys);
  } else {
    for (const uint64_t address : live_addresses(image, {allocator}))
      keys.push_back(block_key(allocator, address));
  }
  close_window(image, allocator, scale, added_variance);
  for (const uint64_t key : keys) {
    const auto block = account->blocks.erase(key, UINT64_MAX);
    if (!block) continue;
    const Amount amount = live_amount(*block, thinning_bytes_);
    peaks_->release(image, *block, amount);
    if (block->origin == image) settled_at(*account, block->site).unknown += amount;
    drop(*account, image, *block);
  }
}

size_t Ledger::tally_count(ImageId image) const {
  const auto found = accounts_.find(image);
  return found != accounts_.end() && found->second.tallies ? found->second.tallies->allocated.size() : 0;
}

bool Ledger::holds(ImageId image, uint8_t allocator, uint64_t address) const {
  const Account* holder = account(image);
  return holder != nullptr && holder->blocks.find(block_key(allocator, address)) != nullptr;
}

uint64_t Ledger::real_size(ImageId image, uint8_t allocator, uint64_t address) const {
  const auto found = accounts_.find(image);
  if (found == accounts_.end()) return 0;
  const Block* block = found->second.blocks.find(block_key(allocator, address));
  return block == nullptr || sites_[block->site].type != 0 ? 0 : std::max(block->size, block->real_size);
}

Snapshot Ledger::snapshot() const {
  Snapshot snapshot{sites_, {accounts_.begin(), accounts_.end()}, thinning_bytes_};
  std::ranges::sort(snapshot.accounts, {}, &std::pair<ImageId, Account>::first);
  return snapshot;
}

Snapshot Ledger::snapshot(std::span<const ImageId> images) const {
  Snapshot snapshot{sites_, {}, thinning_bytes_};
  for (const ImageId image : images) {
    if (const Account* found = account(image)) snapshot.accounts.emplace_back(image, *found);
  }
  return snapshot;
}

}  // namespace allocprof::heap
