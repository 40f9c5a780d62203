// Lists the blocks of jemalloc 5.2 and 5.3. Its tables are apart from its blocks, in "base" blocks that can
// be recognised by their headers, so it needs no symbol even when it is linked in. A radix tree leads from
// each page to the record of its extent, which is one large block, or a slab of small ones with a bitmap. The
// comments give the names in jemalloc's source.
#include <absl/container/flat_hash_set.h>

#include <set>

#include "daemon/inspect/walkers/walk.h"

namespace allocprof::inspect {
namespace jemalloc {
namespace {

constexpr uint64_t kBaseAlignment = 2 << 20;  // HUGEPAGE
constexpr uint64_t kRecordAlignment = 64;
constexpr uint64_t kMostSlabBlocks = 512;  // SC_SLAB_MAXREGS

// In edata_t, which was extent_t up to 5.2.
constexpr uint64_t kAddress = 8, kSize = 16, kBitmap = 64;
constexpr uint64_t kArenaBits = 0xfff, kSlabBit = 1 << 12;

struct Version {
  int state_shift;
  int class_shift;   // Of szind, which has 8 bits and is followed by the 10 of nfree.
  uint64_t classes;  // SC_NSIZES. A build for 8-byte alignment, as Redis bundles, has three more.
  uint64_t quantum;

  bool has_stack_heads() const { return class_shift == 20; }
  uint64_t class_of(uint64_t bits) const { return bits >> class_shift & 0xff; }
  uint64_t free_count_of(uint64_t bits) const { return bits >> (class_shift + 8) & 0x3ff; }
  bool is_active(uint64_t bits) const { return (bits & ((1 << class_shift) - 1)) >> state_shift == 0; }

  // Classes go up by the quantum, and then by quarters of each power of two.
  uint64_t size_of(uint64_t size_class) const {
    if (quantum == 16 && size_class-- == 0) return 8;
    if (size_class < 4) return (size_class + 1) * quantum;
    return (5 + size_class % 4) * quantum << (size_class / 4 - 1);
  }
};
constexpr Version kVersions[] = {{17, 20, 232, 16}, {17, 20, 235, 8}, {16, 18, 232, 16}, {16, 18, 235, 8}};

// The rtree has two levels, or three if jemalloc was built on a machine with 57-bit addresses.
struct TreeShape {
  uint64_t node_entries;
  uint64_t leaf_entry_bytes;

  uint64_t leaf_bytes() const { return node_entries * leaf_entry_bytes; }
};
constexpr TreeShape kTwoLevels{1 << 18, 8}, kThreeLevels{1 << 15, 16};

struct Extent {
  uint64_t record = 0;
  uint64_t bits = 0;
  uint64_t address = 0;
  uint64_t size = 0;
};

class Walker {
 public:
  explicit Walker(Walk& walk) : walk_(walk), reader_(walk.reader) {}

  void run() {
    find_bases();
    if (version_ == nullptr) return;
    for (const uint64_t leaf : find_nodes(kTwoLevels.leaf_bytes())) read_leaf(leaf, kTwoLevels);
    if (extents_.empty()) {
      for (const uint64_t leaf : find_third_level()) read_leaf(leaf, kThreeLevels);
    }
    std::ranges::sort(extents_, {}, &Extent::address);
    // Large blocks start at a random offset in an extra page, unless cache_oblivious is off.
    is_padded_ = std::ranges::any_of(extents_, [this](const Extent& extent) {
      return is_large(extent) &&
             (extent.address % kPageSize != 0 ||
              extent.size == version_->size_of(version_->class_of(extent.bits)) + kPageSize);
    });
    for (const Extent& extent : extents_) add_extent(extent);
    find_words_in_tables();
    const RangeSet rest = walk_.unclaimed();
    for (const RangeSet::Run& run : rest.runs()) find_thread_caches(run);
  }

 private:
  // base_block_t is a size, a link, and the record of what is still unused, which ends where the block does.
  void find_bases() {
    const RangeSet& pages = walk_.layout.private_pages;
    for (uint64_t base = pages.next(0); base != UINT64_MAX;
         base = pages.next(align_up(base + 1, kBaseAlignment))) {
      const uint64_t size = base % kBaseAlignment == 0 ? reader_.word(base) : 0, record = base + 16;
      if (size == 0 || size % kBaseAlignment != 0 || size >= kAddressLimit || bases_.contains(base)) continue;
      const uint64_t bits = reader_.word(record);
      if ((bits & kArenaBits) != kArenaBits || base + size > walk_.end_of_anonymous(base) ||
          reader_.word(record + kAddress) + reader_.word(record + kSize) != base + size) {
        continue;
      }
      for (const Version& version : kVersions) {
        if (version.class_of(bits) != version.classes) continue;
        version_ = &version;
        bases_.add(base, base + size);
        add_span(base, base + size, HeapSpan::Kind::kTables);
      }
    }
  }

  bool may_be_node(uint64_t address, uint64_t bytes) const {
    return address % kRecordAlignment == 0 && bases_.bytes_in(address, address + bytes) == bytes;
  }

  // The root of the rtree is a global. Whatever else points into a base fails the test of read_leaf().
  std::set<uint64_t> find_nodes(uint64_t bytes) {
    std::set<uint64_t> nodes;
    for (const LoadedFile& file : walk_.source.files()) {
      for (const RangeSet::Run& run : file.data.runs()) {
        reader_.for_each_word(run.start, run.end, [&](uint64_t, uint64_t value) {
          if (may_be_node(value, bytes)) nodes.insert(value);
        });
      }
    }
    return nodes;
  }

  // Only the entries for addresses that are mapped are tried, so that a false node gives few false leaves.
  std::set<uint64_t> find_third_level() {
    constexpr uint64_t kEntries = kThreeLevels.node_entries, kLeafSpan = kEntries * kPageSize;
    std::set<uint64_t> numbers, leaves;
    for (const process::Area& area : walk_.layout.areas) {
      const uint64_t first = area.start / kLeafSpan, last = std::min(area.end / kLeafSpan, first + kEntries);
      for (uint64_t at = first; !area.is_file && area.is_writable && at <= last; at++)
        numbers.insert(at % kEntries);
    }
    for (const uint64_t node : find_nodes(kEntries * kWordBytes)) {
      for (const uint64_t number : numbers) {
        const uint64_t leaf = reader_.word(node + number * kWordBytes);
        if (may_be_node(leaf, kThreeLevels.leaf_bytes())) leaves.insert(leaf);
      }
    }
    return leaves;
  }

  // An entry counts only if its record names the page that the entry is for.
  void read_leaf(uint64_t leaf, const TreeShape& shape) {
    std::vector<std::pair<uint64_t, uint64_t>> entries;
    reader_.for_each_word(leaf, leaf + shape.leaf_bytes(), [&](uint64_t address, uint64_t value) {
      const uint64_t record = value % kAddressLimit & ~(kRecordAlignment - 1);
      if (bases_.contains(record) && (entries.empty() || entries.back().first != record))
        entries.emplace_back(record, (address - leaf) / shape.leaf_entry_bytes);
    });
    for (const auto& [record, page] : entries) {
      const Extent extent{record, reader_.word(record), reader_.word(record + kAddress),
                          page_of(reader_.word(record + kSize))};
      if (extent.address / kPageSize % shape.node_entries == page && extent.size != 0 &&
          extent.size < kAddressLimit && extent.address < kAddressLimit &&
          walk_.layout.area_at(extent.address) != nullptr && !bases_.contains(extent.address) &&
          seen_records_.insert(record).second) {
        extents_.push_back(extent);
      }
    }
  }

  bool is_large(const Extent& extent) const {
    return version_->is_active(extent.bits) && (extent.bits & kSlabBit) == 0 &&
           version_->class_of(extent.bits) < version_->classes;
  }

  void add_extent(const Extent& extent) {
    const uint64_t start = page_of(extent.address), end = start + extent.size;
    if (!version_->is_active(extent.bits)) return add_span(start, end, HeapSpan::Kind::kTrimmable);
    if (version_->class_of(extent.bits) >= version_->classes) return;  // It is being handed over.
    if (!is_large(extent)) return add_slab(extent);
    const uint64_t size = extent.size - (is_padded_ ? kPageSize : 0);
    if (extent.address % kWordBytes != 0 || extent.address + size > end)
      return add_span(start, end, HeapSpan::Kind::kUndivided);
    walk_.add_block({extent.address, size, Allocator::kJemalloc});
    walk_.totals(Allocator::kJemalloc).own_bytes += size;
    add_span(start, end, HeapSpan::Kind::kSlabs);
  }

  // A set bit is a free block.
  void add_slab(const Extent& slab) {
    const uint64_t size = version_->size_of(version_->class_of(slab.bits)), count = slab.size / size;
    const uint64_t free_count = version_->free_count_of(slab.bits), start = page_of(slab.address);
    if (count > kMostSlabBlocks || count * size != slab.size || free_count > count || start != slab.address)
      return add_span(start, start + slab.size, HeapSpan::Kind::kUndivided);
    uint64_t used = 0;
    for (uint64_t at = 0; at < count; at++) {
      if ((reader_.word(slab.record + kBitmap + at / 64 * kWordBytes) >> at % 64 & 1) != 0) continue;
      walk_.add_block({start + at * size, size, Allocator::kJemalloc});
      used++;
    }
    if (used + free_count != count) walk_.note_damage(slab.record);
    walk_.totals(Allocator::kJemalloc).own_bytes += (count - free_count) * size;
    add_span(start, start + slab.size, HeapSpan::Kind::kSlabs);
  }

  // jemalloc takes some tables from its own heap. An extent's address, which is in a record's second word,
  // holds nothing.
  void find_words_in_tables() {
    for (const RangeSet::Run& run : bases_.runs()) {
      reader_.for_each_word(run.start, run.end, [this](uint64_t address, uint64_t value) {
        if (value < kAddressLimit && value % kWordBytes == 0 && address % kRecordAlignment != kAddress &&
            !bases_.contains(value) && walk_.layout.pages.contains(value)) {
          walk_.words_in_tables.push_back(value);
        }
      });
    }
  }

  // A cache_bin_t is three words, and owns a stack of free blocks.
  struct CacheBin {
    uint64_t first = 0;  // The address of the entry of the first block that is cached.
    uint64_t end = 0;
  };
  static constexpr uint64_t kBinBytes = 24;

  std::optional<CacheBin> read_bin(uint64_t bin) {
    if (version_->has_stack_heads()) {
      // stack_head, and then the low bits of the stack's other positions.
      const uint64_t head = reader_.word(bin);
      const auto full = reader_.number<uint16_t>(bin + 18), empty = reader_.number<uint16_t>(bin + 20);
      const auto cached = static_cast<uint16_t>(empty - head), room = static_cast<uint16_t>(empty - full);
      if (head < kPageSize || head >= kAddressLimit || (head | full | empty) % kWordBytes != 0 || room == 0 ||
          cached > room) {
        return std::nullopt;
      }
      return CacheBin{head, head + cached};
    }
    // low_water and ncached, and then `avail`, below which the stack lies.
    const auto low_water = reader_.number<int32_t>(bin), count = reader_.number<int32_t>(bin + 4);
    const uint64_t end = reader_.word(bin + 16);
    if (count < 0 || count > UINT16_MAX / 8 || low_water < -1 || low_water > count || end < UINT16_MAX ||
        end >= kAddressLimit || end % kWordBytes != 0) {
      return std::nullopt;
    }
    return CacheBin{end - count * kWordBytes, end};
  }

  // Appends the bins from this address on whose stacks follow each other. Returns where they end.
  uint64_t read_bins(uint64_t at, std::vector<CacheBin>& bins) {
    constexpr uint64_t kSmallestStack = 2 * kWordBytes;
    for (; const auto bin = read_bin(at); at += kBinBytes) {
      if (!bins.empty() && (bin->first < bins.back().end || bin->end - bins.back().end < kSmallestStack ||
                            bin->end - bins.back().end > UINT16_MAX)) {
        break;
      }
      bins.push_back(*bin);
    }
    return at;
  }

  // A thread's bins are an array in its thread-local data, and their stacks follow each other in one block.
  void find_thread_caches(const RangeSet::Run& run) {
    constexpr size_t kFewestBins = 30;  // There are 36 small classes.
    constexpr uint64_t kDescriptorWithin = 128;
    std::vector<CacheBin> bins;
    for (uint64_t first = align_up(run.start, kWordBytes); first < run.end; first += kWordBytes) {
      if (reader_.word(first + 16) == 0) continue;
      bins.clear();
      const uint64_t end = read_bins(first, bins);
      if (bins.size() < kFewestBins) continue;
      // Up to 5.2 the large classes have an array of their own. A descriptor after this one points to both.
      for (uint64_t at = end; !version_->has_stack_heads() && at < end + kDescriptorWithin;
           at += kWordBytes) {
        if (reader_.word(at) == first) read_bins(reader_.word(at + kWordBytes), bins);
      }
      const auto holder = std::ranges::upper_bound(extents_, bins[0].first - 1, {}, &Extent::address);
      const bool is_in_extent =
          holder != extents_.begin() && bins.back().end < holder[-1].address + holder[-1].size;
      if (!is_in_extent && !bases_.contains(bins[0].first)) continue;
      for (const CacheBin& bin : bins)
        reader_.for_each_word(bin.first, bin.end,
                              [this](uint64_t, uint64_t block) { walk_.cached.push_back(block); });
      if (is_in_extent && is_large(holder[-1])) add_stacks(holder[-1], bins.back().end);
      first = end - kWordBytes;
    }
  }

  // The stacks keep the addresses of blocks that were handed out, which would hide their loss. But what
  // follows the last stack that was understood may be another.
  void add_stacks(const Extent& extent, uint64_t understood_up_to) {
    walk_.cached.push_back(extent.address);
    reader_.for_each_word(understood_up_to, page_of(extent.address) + extent.size,
                          [this](uint64_t, uint64_t value) { walk_.words_in_tables.push_back(value); });
  }

  void add_span(uint64_t start, uint64_t end, HeapSpan::Kind kind) {
    walk_.add_span({start, end, Allocator::kJemalloc, kind});
  }

  Walk& walk_;
  Reader& reader_;
  const Version* version_ = nullptr;
  RangeSet bases_;
  absl::flat_hash_set<uint64_t> seen_records_;
  std::vector<Extent> extents_;
  bool is_padded_ = false;
};

}  // namespace
}  // namespace jemalloc

void walk_jemalloc(Walk& walk) { jemalloc::Walker(walk).run(); }

}  // namespace allocprof::inspect
