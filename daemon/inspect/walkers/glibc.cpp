// Lists glibc's blocks. A heap is a chain of chunks, each of which gives its size and says whether the one
// before it is in use. A large block has a mapping of its own, which no table lists.
#include <set>

#include "daemon/inspect/walkers/glibc_state.h"

namespace allocprof::inspect {
namespace glibc {
namespace {

using SpanKind = HeapSpan::Kind;

struct Heap {
  uint64_t first_chunk = 0;
  uint64_t end = 0;
  uint64_t top = 0;         // The arena's last chunk, which may be in another of its heaps.
  uint64_t arena_flag = 0;  // What each chunk in use has.
};

class HeapWalker {
 public:
  explicit HeapWalker(Walk& walk) : walk_(walk), reader_(walk.reader) {}

  void walk(const Heap& heap) {
    const bool has_top = heap.top >= heap.first_chunk && heap.top < heap.end;
    const SpanKind last_kind =
        has_top && heap.arena_flag != 0 ? SpanKind::kThreadHeapTop : SpanKind::kTrimmable;
    uint64_t claimed_from = heap.first_chunk;
    for (uint64_t chunk = heap.first_chunk; chunk < heap.end;) {
      const uint64_t size = chunk_size(reader_, chunk);
      if (is_last(heap, chunk, size)) {
        // Someone else may have moved the break beyond the main arena's top.
        const bool ends_early = heap.arena_flag == 0 && size >= kSmallestChunk && size < heap.end - chunk;
        return add_span(claimed_from, ends_early ? chunk + size : heap.end, last_kind);
      }
      const State state = state_of(heap, chunk, size);
      if (state == State::kInUse) {
        walk_.add_block({chunk + kChunkAlignment, size - kWordBytes, Allocator::kGlibc});
        read_if_thread_cache(walk_, chunk, size);
      }
      if (state != State::kUnsound) {
        chunk += size;
        continue;
      }
      const uint64_t next = find_next_chunk(heap, chunk + kChunkAlignment);
      add_span(claimed_from, chunk + kWordBytes, SpanKind::kTrimmable);
      claimed_from = std::min(next + kWordBytes, heap.end);
      // Two chunks that are too small to use mark where someone else's sbrk interrupted the heap.
      const bool is_fence = size == kChunkAlignment && chunk_size(reader_, chunk + size) == kChunkAlignment;
      if (!is_fence) add_span(chunk + kWordBytes, claimed_from, SpanKind::kUndivided);
      chunk = next;
    }
  }

 private:
  enum class State { kInUse, kFree, kUnsound };

  void add_span(uint64_t start, uint64_t end, SpanKind kind) {
    walk_.add_span({start, end, Allocator::kGlibc, kind});
  }

  // A heap ends in its free top or, once it is full, in a chunk of at most the smallest size and a bare
  // header.
  static bool is_last(const Heap& heap, uint64_t chunk, uint64_t size) {
    const uint64_t room = heap.end - chunk;
    return chunk == heap.top || size == room || (size <= kSmallestChunk && size + kChunkAlignment == room);
  }

  State state_of(const Heap& heap, uint64_t chunk, uint64_t size) {
    const uint64_t flags = reader_.word(chunk + 8) & (kHasOwnMapping | kInThreadArena);
    if (size < kSmallestChunk || size % kChunkAlignment != 0 || size >= heap.end - chunk)
      return State::kUnsound;
    if ((reader_.word(chunk + size + 8) & kPreviousInUse) != 0)
      return flags == heap.arena_flag ? State::kInUse : State::kUnsound;
    return reader_.word(chunk + size) == size ? State::kFree : State::kUnsound;
  }

  // Finds where the chain goes on after a header that makes no sense.
  uint64_t find_next_chunk(const Heap& heap, uint64_t from) {
    constexpr int kChunksByChance = 8;  // Other data can pass for a few.
    for (uint64_t first = from; first < heap.end && tries_left_ > 0; first += kChunkAlignment) {
      if (reader_.page(first) == nullptr) first = reader_.pages().next(page_of(first) + kPageSize);
      if (first >= heap.end) break;
      uint64_t chunk = first;
      for (int count = 0; tries_left_ > 0; count++, tries_left_--) {
        const uint64_t size = chunk_size(reader_, chunk);
        if (count == kChunksByChance || is_last(heap, chunk, size)) return first;
        if (state_of(heap, chunk, size) == State::kUnsound) break;
        chunk += size;
      }
    }
    return heap.end;
  }

  Walk& walk_;
  Reader& reader_;
  int tries_left_ = 1 << 20;  // Each can cost a system call, so this bounds the search to a few seconds.
};

void walk_main_heap(Walk& walk, HeapWalker& walker, const Arena& arena,
                    const std::optional<Parameters>& known) {
  const uint64_t top = arena.top(walk.reader), system_bytes = arena.system_bytes(walk.reader);
  const uint64_t start = known ? known->heap_start : top + chunk_size(walk.reader, top) - system_bytes;
  uint64_t end = 0;
  for (const process::Area& area : walk.layout.areas) {
    if (area.name == "[heap]" && (area.start == end || (area.start <= start && start < area.end)))
      end = area.end;
  }
  if (system_bytes != 0 && end != 0) walker.walk({align_up(start, kChunkAlignment), end, top, 0});
}

// Returns the bytes of the heaps' own headers.
uint64_t walk_thread_heaps(Walk& walk, HeapWalker& walker, const Arena& arena) {
  Reader& reader = walk.reader;
  const uint64_t top = arena.top(reader), first_heap = heap_holding(reader, arena.start, arena.start);
  std::set<uint64_t> heaps{first_heap};
  // heap_info is ar_ptr, prev and size. The first heap holds the arena, just after that.
  uint64_t heap = heap_holding(reader, top, arena.start);
  while (heap != 0 && heaps.insert(heap).second)
    heap = heap_holding(reader, reader.word(heap + 8), arena.start);
  if (heap != first_heap) walk.note_damage(arena.start);
  uint64_t header_bytes = 0;
  for (const uint64_t start : heaps) {
    const uint64_t end = start + reader.word(start + 16);
    const uint64_t first_chunk =
        align_up(start == first_heap ? arena.end() : start + (arena.start - first_heap), kChunkAlignment);
    if (start == 0 || first_chunk >= end || end > kAddressLimit) continue;
    walk.add_span({start, first_chunk, Allocator::kGlibc, SpanKind::kTables});
    walker.walk({first_chunk, end, top, kInThreadArena});
    header_bytes += first_chunk - start;
  }
  return header_bytes;
}

// A mapped chunk's first word is its offset in the mapping, with a flag for huge pages. From 2.43 its size
// leaves out one header at the end. Returns the length of the mapping, or 0 if this is no such chunk.
uint64_t mapping_length(Reader& reader, uint64_t mapping, uint64_t chunk) {
  const uint64_t offset = chunk - mapping, header = reader.word(chunk + 8);
  if ((reader.word(chunk) & ~uint64_t{1}) != offset || (header & kChunkFlags) != kHasOwnMapping) return 0;
  const uint64_t length = offset + (header & ~kChunkFlags), rounded = align_up(length, kPageSize);
  return header < kAddressLimit && length > offset &&
                 (rounded == length || rounded == length + kChunkAlignment)
             ? rounded
             : 0;
}

// The kernel merges neighbouring mappings, so a chunk may start at any page. Returns their bytes.
uint64_t walk_mapped_chunks(Walk& walk) {
  constexpr uint64_t kLargestAlignment = 2 << 20;
  Reader& reader = walk.reader;
  const RangeSet pages = walk.unclaimed();
  uint64_t bytes = 0;
  for (uint64_t mapping = pages.next(0); mapping != UINT64_MAX;) {
    uint64_t chunk = mapping, length = mapping % kPageSize == 0 ? mapping_length(reader, mapping, chunk) : 0;
    // memalign adds a header before the aligned block, and only that one follows a later realloc.
    for (uint64_t alignment = kSmallestChunk; length != 0 && alignment <= kLargestAlignment; alignment *= 2) {
      for (const uint64_t least_offset : {kChunkAlignment, kChunkAlignment + kSmallestChunk}) {
        const uint64_t inner = align_up(mapping + least_offset, alignment) - kChunkAlignment;
        if (chunk != mapping || inner - mapping >= length || mapping_length(reader, mapping, inner) == 0)
          continue;
        chunk = inner;
        length = mapping_length(reader, mapping, inner);
      }
    }
    if (length == 0 || mapping + length > walk.end_of_anonymous(mapping)) {
      mapping = pages.next(page_of(mapping) + kPageSize);
      continue;
    }
    const uint64_t block = chunk + kChunkAlignment;
    if (block < mapping + length) walk.add_block({block, mapping + length - block, Allocator::kGlibc});
    walk.add_span({mapping, mapping + length, Allocator::kGlibc, SpanKind::kSlabs});
    bytes += length;
    walk.totals(Allocator::kGlibc).own_bytes -= chunk - mapping + kWordBytes;  // The lead is in no block.
    mapping = pages.next(mapping + length);
  }
  return bytes;
}

}  // namespace
}  // namespace glibc

void walk_glibc(Walk& walk) {
  Reader& reader = walk.reader;
  AllocatorTotals& totals = walk.totals(Allocator::kGlibc);
  glibc::HeapWalker walker(walk);
  bool has_arena = false;
  std::optional<uint64_t> mapped_bytes;
  const bool is_static = std::ranges::none_of(walk.source.files(), &LoadedFile::is_libc);
  for (const LoadedFile& file : walk.source.files()) {
    if (is_static ? !file.is_program : !file.is_libc()) continue;
    const std::vector<glibc::Arena> arenas = glibc::find_arenas(reader, file);
    if (arenas.empty()) continue;
    has_arena = true;
    const auto parameters = glibc::find_parameters(walk, file);
    if (parameters) mapped_bytes = parameters->mapped_bytes;
    walk.add_span({arenas[0].start, arenas[0].end(), Allocator::kGlibc, HeapSpan::Kind::kTables});
    for (const glibc::Arena& arena : arenas) {
      if (arena.system_bytes(reader) == 0) continue;
      const uint64_t system_bytes = arena.system_bytes(reader);
      totals.own_bytes += system_bytes - std::min(system_bytes, glibc::read_free_lists(walk, arena));
      if (&arena == arenas.data()) {
        glibc::walk_main_heap(walk, walker, arena, parameters);
      } else {
        totals.own_bytes -= glibc::walk_thread_heaps(walk, walker, arena);
      }
    }
  }
  if (has_arena && mapped_bytes != 0) {
    const uint64_t found = glibc::walk_mapped_chunks(walk);
    totals.own_bytes += mapped_bytes.value_or(found);
    if (mapped_bytes && found > *mapped_bytes) walk.note_damage(found);  // Some data has passed for a chunk.
  }
  if (totals.own_bytes >= kAddressLimit) totals.own_bytes = 0;  // Damaged counters have gone below zero.
}

}  // namespace allocprof::inspect
