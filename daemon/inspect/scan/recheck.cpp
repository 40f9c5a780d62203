#include "daemon/inspect/scan/recheck.h"

#include <cstring>

namespace allocprof::inspect {
namespace {

constexpr const char* kChanged = "(changed while it was read)";

class Round {
 public:
  using Index = BlockTable::Index;

  Round(const Recheck& recheck, Marker& marker, const Layout& layout)
      : recheck_(recheck),
        marker_(marker),
        blocks_(recheck.listing.blocks),
        layout_(layout),
        was_read_(layout.pages.bytes() / kPageSize),
        reader_(recheck.source, layout.pages, nullptr,
                [this](uint64_t address, const Page* page) {
                  was_read_[number_of(address)] = true;
                  recheck_.on_fetch(address, page);
                }),
        root_(marker.root(kChanged, Marker::Reach::kUndecided)) {}

  void look_for_pointers() {
    for_each_page(layout_.pages, [this](uint64_t page) { read_page(page); });
    for (const uint64_t value : recheck_.source.words_in_kernel()) spare(blocks_.find(value));
    marker_.spread();
  }

  // Returns what first did not add up in the new listing.
  uint64_t list_again() {
    const Listing now = list_blocks(recheck_.source, layout_, reader_);
    Index old = 0;
    for (Index at = 0; at < now.blocks.size(); at++) {
      const Block block = now.blocks[at];
      for (; old < blocks_.size() && blocks_[old].start < block.start; old++) spare(old);
      if (old < blocks_.size() && blocks_[old].start == block.start && blocks_[old].size == block.size) old++;
    }
    for (; old < blocks_.size(); old++) spare(old);
    marker_.spread();
    return now.first_damage;
  }

 private:
  size_t number_of(uint64_t page) const { return layout_.pages.bytes_in(0, page) / kPageSize; }

  void spare(Index block) {
    if (block != BlockTable::kNone) marker_.mark(root_, block);
  }

  void spare_targets(uint64_t start, uint64_t end) {
    reader_.for_each_word(start, end, [this](uint64_t, uint64_t value) { spare(blocks_.find(value)); });
  }

  // What was free may now hold new blocks. If it is still free, it has glibc's links, which hold nothing.
  void spare_targets_of_gap(uint64_t start, uint64_t end) {
    recheck_.listing.tables.for_each_gap(start, end, [this](uint64_t from, uint64_t to) {
      const bool is_heap = recheck_.listing.claimed.contains(from);
      reader_.for_each_word(from, to, [&](uint64_t, uint64_t value) {
        const Index block = blocks_.find(value);
        if (block != BlockTable::kNone && !(is_heap && blocks_[block].ends_with_chunk_at(value)))
          spare(block);
      });
    });
  }

  // Only the snapshot can show that a block on a changed page has not changed itself.
  bool is_as_in_snapshot(uint64_t start, uint64_t end) {
    const Page *then = recheck_.snapshot.find(page_of(start)), *now = reader_.page(start);
    const size_t word = start % kPageSize / kWordBytes;
    return then != nullptr && now != nullptr && std::memcmp(&(*then)[word], &(*now)[word], end - start) == 0;
  }

  // The pointers on a page that has never changed have been followed already.
  void read_page(uint64_t page) {
    if (!was_read_[number_of(page)]) reader_.page(page);
    if (!recheck_.changes.has_changed(page)) return;
    const uint64_t page_end = page + kPageSize;
    uint64_t done = page;
    for (Index at = blocks_.first_after(page); at < blocks_.size() && blocks_[at].start < page_end; at++) {
      const uint64_t start = std::max(blocks_[at].start, page), end = std::min(blocks_[at].end(), page_end);
      spare_targets_of_gap(done, start);
      if (!marker_.is_marked(at) && !is_as_in_snapshot(start, end)) spare(at);
      if (marker_.is_marked(at)) spare_targets(start, end);
      done = end;
    }
    spare_targets_of_gap(done, page_end);
  }

  const Recheck& recheck_;
  Marker& marker_;
  const BlockTable& blocks_;
  const Layout& layout_;
  std::vector<bool> was_read_;  // In this round.
  Reader reader_;
  Marker::Way root_;
};

using Counts = std::vector<Marker::Unmarked>;

// A pointer that keeps moving escapes each round with some chance. So where the rounds have spared blocks,
// what is left of their group may be more of the same. Returns for each group whether that could be so.
std::vector<bool> unsettled_groups(const Counts& at_first, const Counts& left) {
  constexpr uint64_t kSettledRatio = 50;
  // A few small blocks are too few for the rounds to show that their pointers move.
  constexpr uint64_t kFewBlocks = 4, kFewBytes = 1 << 20;
  const bool spared_any =
      !std::ranges::equal(at_first, left, {}, &Marker::Unmarked::blocks, &Marker::Unmarked::blocks);
  std::vector<bool> unsettled(left.size());
  for (size_t group = 0; group < left.size(); group++) {
    unsettled[group] = (at_first[group].blocks - left[group].blocks) * kSettledRatio > left[group].blocks ||
                       (spared_any && left[group].blocks < kFewBlocks && left[group].bytes < kFewBytes);
  }
  return unsettled;
}

}  // namespace

Result<> recheck_unmarked(const Recheck& recheck, Marker& marker) {
  // If each page that changed was in the snapshot, no pointer has moved past the scan. All that can be wrong
  // is a block that the allocator was handing over at that instant.
  const RangeSet uncopied = recheck.pages.without(recheck.snapshot.pages);
  const int rounds = recheck.changes.changed_among(uncopied).bytes() == 0 ? 1 : 2;
  const Counts at_first = marker.unmarked();
  for (int count = 1; count <= rounds && marker.has_unmarked(); count++) {
    const auto layout = recheck.source.layout();
    if (!layout) return fail("the process ended while it was read", ESRCH);
    if (layout->swapped_bytes != 0) return fail("part of its memory was swapped out while it was read");
    Round round(recheck, marker, *layout);
    recheck.on_pass(layout->pages.bytes());
    const uint64_t damage = count == 1 ? round.list_again() : 0;
    if (damage != 0 && damage == recheck.listing.first_damage) return fail("its heap seems to be damaged");
    round.look_for_pointers();
  }
  if (!marker.has_unmarked()) return {};
  const std::vector<bool> unsettled = unsettled_groups(at_first, marker.unmarked());
  const Marker::Way root = marker.root(kChanged, Marker::Reach::kUndecided);
  for (BlockTable::Index block = 0; block < recheck.listing.blocks.size(); block++) {
    if (unsettled[marker.graph().group_of(block)]) marker.mark(root, block);
  }
  marker.spread();
  return {};
}

}  // namespace allocprof::inspect
