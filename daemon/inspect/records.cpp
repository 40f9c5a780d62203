#include "daemon/inspect/records.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <random>

#include "profile/model/sites.h"
#include "profile/model/wrappers.h"

namespace allocprof::inspect {

std::vector<LiveBlock> live_blocks(const Records& records) {
  const RuntimeTraits& traits = profile::traits_of(*records.names.symbols);
  std::array<bool, UINT8_MAX + 1> is_collected{};
  for (size_t label = 0; label < std::min(is_collected.size(), records.names.labels.size()); label++)
    is_collected[label] = std::ranges::count(traits.collected_heaps, records.names.labels[label]) != 0;
  std::vector<LiveBlock> blocks;
  for (const auto& [image, account] : records.blocks.accounts) {
    if (image != records.image) continue;
    heap::BlockTable::for_each(account.blocks.root(), [&](const heap::Block& block) {
      const heap::Site& site = records.blocks.sites[block.site];
      const double weight = heap::live_amount(block, records.blocks.thinning_bytes).objects;
      if (weight == 0) return;
      blocks.push_back({block.key ^ heap::block_key(site.allocator, 0), block.size,
                        std::max({block.size, block.real_size, uint64_t{1}}), weight, block.born, site.stack,
                        site.allocator, is_collected[site.allocator]});
    });
  }
  std::ranges::sort(blocks, {}, &LiveBlock::start);
  return blocks;
}

std::span<const LiveBlock> blocks_between(std::span<const LiveBlock> blocks, uint64_t start, uint64_t end) {
  return {std::ranges::lower_bound(blocks, start, {}, &LiveBlock::start),
          std::ranges::lower_bound(blocks, end, {}, &LiveBlock::start)};
}

wire::LiveBlocks describe_live_blocks(const Records& records, const wire::Query& query, uint64_t now) {
  constexpr size_t kMostBlocks = 500'000;  // About 13 MB of reply.
  const std::vector<LiveBlock> blocks = live_blocks(records);
  const auto bytes_of = [](const LiveBlock& block) { return block.weight * static_cast<double>(block.size); };
  // Past the limit, a block is kept with a chance in proportion to its bytes, and stands for this many.
  double step = 0;
  for (size_t at = 0; blocks.size() > kMostBlocks && at < blocks.size(); at++)
    step += bytes_of(blocks[at]) / kMostBlocks;
  std::mt19937_64 random(now);
  std::uniform_real_distribution<double> draw(0, step);

  profile::SiteFinder sites(records.names, query.selection());
  absl::flat_hash_map<uint64_t, uint32_t> origin_numbers;
  wire::LiveBlocks answer;
  for (const LiveBlock& block : blocks) {
    if (bytes_of(block) < step && bytes_of(block) < draw(random)) continue;
    const uint64_t only_key = records.image;
    for (const uint64_t key :
         query.by() == wire::BY_PROCESS ? std::span(&only_key, 1) : sites.keys(block.stack, query.by())) {
      const auto [origin, is_new] = origin_numbers.try_emplace(key, answer.origins_size());
      if (is_new) {
        const wire::Frame frame = sites.site(block.stack);
        wire::LiveBlocks::Origin& added = *answer.add_origins();
        added.set_key(key);
        added.mutable_site()->set_function(frame.function());
        added.mutable_site()->set_file(frame.file());
        added.mutable_site()->set_line(frame.line());
      }
      answer.add_addresses(block.start);
      answer.add_real_sizes(block.real_size);
      answer.add_bytes(std::max(bytes_of(block), step));
      answer.add_ages_nanos(now - std::min(now, block.born));
      answer.add_origin_numbers(origin->second);
    }
  }
  return answer;
}

}  // namespace allocprof::inspect
