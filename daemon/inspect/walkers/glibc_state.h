// Finds and reads the state of glibc's malloc, 2.28 to 2.43: its arenas, its counters and its lists of free
// chunks. None of it is exported, so each structure is recognised by its shape. The comments give the names
// in glibc's malloc/malloc.c and arena.c.
#pragma once

#include "daemon/inspect/walkers/walk.h"

namespace allocprof::inspect::glibc {

// A chunk is two words, prev_size and size, and then the block. The block's last word is the next prev_size.
constexpr uint64_t kChunkAlignment = 16;  // MALLOC_ALIGNMENT, and also CHUNK_HDR_SZ
constexpr uint64_t kSmallestChunk = 32;   // MINSIZE
constexpr uint64_t kPreviousInUse = 1;    // PREV_INUSE
constexpr uint64_t kHasOwnMapping = 2;    // IS_MMAPPED
constexpr uint64_t kInThreadArena = 4;    // NON_MAIN_ARENA
constexpr uint64_t kChunkFlags = 7;       // SIZE_BITS

inline uint64_t chunk_size(Reader& reader, uint64_t chunk) { return reader.word(chunk + 8) & ~kChunkFlags; }

// malloc_state
struct Arena {
  uint64_t start = 0;
  uint64_t top_field = 0;

  uint64_t end() const;
  uint64_t top(Reader& reader) const { return reader.word(top_field); }
  uint64_t system_bytes(Reader& reader) const;
};

// malloc_par
struct Parameters {
  uint64_t heap_start = 0;    // sbrk_base
  uint64_t mapped_bytes = 0;  // mmapped_mem
};

// Returns the main arena and then the others, or nothing if the file has no malloc that has been used.
std::vector<Arena> find_arenas(Reader& reader, const LoadedFile& file);
std::optional<Parameters> find_parameters(Walk& walk, const LoadedFile& file);
// Returns the heap_info of this arena's heap that holds the address, or 0.
uint64_t heap_holding(Reader& reader, uint64_t address, uint64_t arena);

// Gives the chunks in the fast bins to `walk.freed`. Returns the free bytes as mallinfo2 counts them.
uint64_t read_free_lists(Walk& walk, const Arena& arena);
// If the chunk is a thread's cache, gives the chunks in it to `walk.cached`.
void read_if_thread_cache(Walk& walk, uint64_t chunk, uint64_t size);

}  // namespace allocprof::inspect::glibc
