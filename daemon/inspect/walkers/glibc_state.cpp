#include "daemon/inspect/walkers/glibc_state.h"

#include <bit>

namespace allocprof::inspect::glibc {
namespace {

// The fast bins came before `top` until 2.43 removed them. The later fields are given from `top`.
constexpr uint64_t kTopOffsets[] = {96, 8};
constexpr uint64_t kFastBinsOffset = 16;
constexpr uint64_t kBins = 16, kBinCount = 127, kBinBytes = 16;
constexpr uint64_t kNext = 2064, kSystemMem = 2088, kArenaEnd = 2104;
constexpr size_t kMostArenas = 1 << 14;  // glibc makes eight for each processor.

// tcache_perthread_struct: a count for each bin, and then the bins' first entries.
struct CacheFormat {
  uint64_t chunk_size;
  uint64_t bins;
  uint64_t count_bytes;
  bool counts_free_slots;
};
constexpr CacheFormat kCacheFormats[] = {
    {0x250, 64, 1, false},  // Up to 2.29.
    {0x290, 64, 2, false},
    {0x300, 76, 2, true},  // From 2.42.
};
constexpr uint64_t kSmallCacheBins = 64;  // Each of these has chunks of one size.

// Notices a loop in a linked list, by Brent's method.
class LoopGuard {
 public:
  bool has_looped(uint64_t node) {
    if (node == mark_) return true;
    if (std::has_single_bit(++steps_)) mark_ = node;
    return false;
  }

 private:
  uint64_t mark_ = 0;
  uint64_t steps_ = 0;
};

// Appends the blocks of a singly linked list of chunks of one size, or of any if that is 0. A link leads to
// `to_block` bytes before a block. From 2.32 links are mangled, and only the right reading reaches the end.
bool follow_list(Reader& reader, uint64_t head, uint64_t to_block, uint64_t size,
                 std::vector<uint64_t>& blocks) {
  const size_t before = blocks.size();
  for (const bool is_mangled : {true, false}) {
    LoopGuard guard;
    uint64_t link = head;
    while (link != 0) {
      const uint64_t block = link + to_block, found = chunk_size(reader, block - kChunkAlignment);
      if (block % kChunkAlignment != 0 || found < kSmallestChunk || (size != 0 && found != size) ||
          guard.has_looped(block)) {
        break;
      }
      blocks.push_back(block);
      link = reader.word(block) ^ (is_mangled ? block >> 12 : 0);
    }
    if (link == 0) return true;
    blocks.resize(before);
  }
  return false;
}

std::vector<Arena> follow_arenas(Reader& reader, const Arena& main) {
  std::vector<Arena> arenas{main};
  LoopGuard guard;
  while (arenas.size() < kMostArenas) {
    const uint64_t next = reader.word(arenas.back().top_field + kNext);
    if (next == main.start) return arenas;
    if (next == 0 || heap_holding(reader, next, next) == 0 || guard.has_looped(next)) break;
    arenas.push_back({next, next + (main.top_field - main.start)});
  }
  return {};
}

uint64_t size_of_cache_bin(uint64_t bin) {
  return bin < kSmallCacheBins ? kSmallestChunk + bin * kChunkAlignment : 0;
}

// In a real cache, every empty bin has the same count, and every other one starts with a chunk of its size.
bool has_shape_of_cache(Reader& reader, uint64_t counts, const CacheFormat& format) {
  const uint64_t entries = counts + format.bins * format.count_bytes;
  std::optional<uint64_t> count_if_empty;
  if (!format.counts_free_slots) count_if_empty = 0;
  for (const bool reads_chunks : {false, true}) {
    for (uint64_t bin = 0; bin < kSmallCacheBins; bin++) {
      const uint64_t entry = reader.word(entries + bin * kWordBytes);
      const uint64_t count = format.count_bytes == 1 ? reader.number<uint8_t>(counts + bin)
                                                     : reader.number<uint16_t>(counts + 2 * bin);
      if (entry == 0 && !count_if_empty) count_if_empty = count;
      if ((entry == 0) != (count == count_if_empty) || entry % kChunkAlignment != 0) return false;
      if (reads_chunks && entry != 0 && chunk_size(reader, entry - kChunkAlignment) != size_of_cache_bin(bin))
        return false;
    }
  }
  return !format.counts_free_slots || count_if_empty != 0;
}

}  // namespace

uint64_t Arena::end() const { return top_field + kArenaEnd; }
uint64_t Arena::system_bytes(Reader& reader) const { return reader.word(top_field + kSystemMem); }

// A heap is aligned to HEAP_MAX_SIZE, which is smaller under glibc.malloc.hugetlb, and starts with ar_ptr.
uint64_t heap_holding(Reader& reader, uint64_t address, uint64_t arena) {
  for (const uint64_t alignment : {uint64_t{8} << 20, uint64_t{64} << 20}) {
    const uint64_t heap = address - address % alignment, size = reader.word(heap + 16);
    if (reader.word(heap) == arena && size % kPageSize == 0 && size != 0 && size <= (uint64_t{64} << 20))
      return heap;
  }
  return 0;
}

// An arena's last bin is never used, so both of its links lead to itself. The ring of arenas confirms it.
std::vector<Arena> find_arenas(Reader& reader, const LoadedFile& file) {
  std::vector<uint64_t> empty_bins;
  for (const RangeSet::Run& run : file.data.runs()) {
    reader.for_each_word(run.start, run.end, [&](uint64_t address, uint64_t value) {
      if (value == address - kChunkAlignment) empty_bins.push_back(address);
    });
  }
  for (const uint64_t bin : empty_bins) {
    const uint64_t top_field = bin - (kBinCount - 1) * kBinBytes - kBins;
    if (reader.word(bin + kWordBytes) != bin - kChunkAlignment || reader.word(top_field) == 0) continue;
    for (const uint64_t offset : kTopOffsets) {
      if (auto arenas = follow_arenas(reader, {top_field - offset, top_field}); !arenas.empty())
        return arenas;
    }
  }
  return {};
}

// sbrk_base comes after mmapped_mem and max_mmapped_mem, and before tcache_bins and tcache_max_bytes.
std::optional<Parameters> find_parameters(Walk& walk, const LoadedFile& file) {
  std::vector<uint64_t> candidates;
  for (const RangeSet::Run& run : file.data.runs()) {
    uint64_t previous_address = 0;
    walk.reader.for_each_word(run.start, run.end, [&](uint64_t address, uint64_t value) {
      if (value <= kSmallCacheBins && previous_address == address - kWordBytes)
        candidates.push_back(previous_address);
      const process::Area* area = walk.layout.area_at(value);
      previous_address = area != nullptr && area->name == "[heap]" ? address : 0;
    });
  }
  for (const uint64_t field : candidates) {
    const uint64_t mapped = walk.reader.word(field - 16), most_mapped = walk.reader.word(field - 8);
    const uint64_t bins = walk.reader.word(field + 8), most_cached = walk.reader.word(field + 16);
    const uint64_t counts_or_bytes = walk.reader.word(field - 32) | most_mapped;
    if ((mapped | most_mapped) % kPageSize == 0 && mapped <= most_mapped && counts_or_bytes != 0 &&
        most_cached + kChunkAlignment >= bins * kChunkAlignment && most_cached < (8 << 20) &&
        (mapped == 0) == (walk.reader.number<uint32_t>(field - 32) == 0)) {
      return Parameters{walk.reader.word(field), mapped};
    }
  }
  return std::nullopt;
}

uint64_t read_free_lists(Walk& walk, const Arena& arena) {
  Reader& reader = walk.reader;
  uint64_t bytes = chunk_size(reader, arena.top(reader));
  uint64_t size = kSmallestChunk;
  for (uint64_t bin = arena.start + kFastBinsOffset; bin < arena.top_field; bin += kWordBytes) {
    const size_t before = walk.freed.size();
    if (!follow_list(reader, reader.word(bin), kChunkAlignment, size, walk.freed)) walk.note_damage(bin);
    bytes += (walk.freed.size() - before) * size;
    size += kChunkAlignment;
  }
  // A bin is a ring, in which it stands for a chunk.
  for (uint64_t number = 0; number < kBinCount; number++) {
    const uint64_t bin = arena.top_field + kBins + number * kBinBytes - kChunkAlignment;
    LoopGuard guard;
    for (uint64_t previous = bin, chunk = 0; (chunk = reader.word(previous + 16)) != bin; previous = chunk) {
      if (reader.word(chunk + 24) != previous || guard.has_looped(chunk)) {
        walk.note_damage(previous);
        break;
      }
      bytes += chunk_size(reader, chunk);
    }
  }
  return bytes;
}

void read_if_thread_cache(Walk& walk, uint64_t chunk, uint64_t size) {
  const uint64_t counts = chunk + kChunkAlignment;
  for (const CacheFormat& format : kCacheFormats) {
    // A chunk is one step larger if the rest of the free one was too small to split off.
    if (size - format.chunk_size > kChunkAlignment || !has_shape_of_cache(walk.reader, counts, format))
      continue;
    for (uint64_t bin = 0; bin < format.bins; bin++) {
      const uint64_t entry = counts + format.bins * format.count_bytes + bin * kWordBytes;
      if (!follow_list(walk.reader, walk.reader.word(entry), 0, size_of_cache_bin(bin), walk.cached))
        walk.note_damage(entry);
    }
  }
}

}  // namespace allocprof::inspect::glibc
