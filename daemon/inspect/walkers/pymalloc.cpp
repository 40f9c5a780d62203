// Lists the blocks in the pools of CPython's allocator for small objects. A pool is aligned to its size and
// has blocks of one class. Its header's fields depend on each other so closely that they identify it,
// whatever the version. The comments give the names in CPython's pool_header.
#include <bitset>

#include "daemon/inspect/walkers/other_heaps.h"
#include "daemon/inspect/walkers/walk.h"

namespace allocprof::inspect {
namespace {

constexpr uint64_t kPoolHeaderBytes = 48;  // POOL_OVERHEAD
constexpr uint64_t kPoolClassStep = 16, kPoolClasses = 32;
constexpr uint64_t kLargePool = 16384;  // From 3.10; a pool was one page before.

// Returns the pool's size, or 0 if none starts here.
uint64_t walk_pool(Walk& walk, uint64_t pool) {
  Reader& reader = walk.reader;
  const uint64_t size_class = reader.number<uint32_t>(pool + 36);  // szidx
  const uint64_t size = (size_class + 1) * kPoolClassStep;
  const uint64_t unused = reader.number<uint32_t>(pool + 40);             // nextoffset
  const uint64_t pool_bytes = reader.number<uint32_t>(pool + 44) + size;  // From maxnextoffset.
  const uint64_t used = reader.number<uint32_t>(pool);                    // ref.count
  if (size_class >= kPoolClasses || (pool_bytes != kLargePool && pool_bytes != kPageSize) ||
      pool % pool_bytes != 0 || unused <= kPoolHeaderBytes || unused > pool_bytes ||
      (unused - kPoolHeaderBytes) % size != 0 || used > (unused - kPoolHeaderBytes) / size) {
    return 0;
  }
  const uint64_t first = pool + kPoolHeaderBytes, count = (unused - kPoolHeaderBytes) / size;
  std::bitset<kLargePool / kPoolClassStep> is_free;
  uint64_t link = reader.word(pool + 8);  // freeblock
  for (; used != 0 && link != 0; link = reader.word(link)) {
    const uint64_t number = (link - first) / size;
    if (number >= count || (link - first) % size != 0 || is_free[number]) break;
    is_free[number] = true;
  }
  if (used != 0 && (link != 0 || is_free.count() + used != count)) walk.note_damage(pool);
  for (uint64_t number = 0; used != 0 && number < count; number++) {
    if (!is_free[number]) walk.add_block({first + number * size, size, Allocator::kPymalloc});
  }
  walk.totals(Allocator::kPymalloc).own_bytes += used * size;
  walk.add_span({pool, pool + pool_bytes, Allocator::kPymalloc, HeapSpan::Kind::kSlabs});
  return pool_bytes;
}

}  // namespace

void walk_pymalloc(Walk& walk) {
  if (find_python(walk.source.files()) == nullptr) return;
  const RangeSet pages = walk.unclaimed();
  for (uint64_t at = pages.next(0); at != UINT64_MAX;) {
    const uint64_t pool_bytes = at % kPageSize == 0 ? walk_pool(walk, at) : 0;
    at = pages.next(page_of(at) + std::max(pool_bytes, kPageSize));
  }
}

}  // namespace allocprof::inspect
