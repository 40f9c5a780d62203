// Follows tracked blocks through OCaml's promotion, marking and compaction, so that the daemon learns which
// have died and where the rest have moved.
#pragma once

#include "bpf/runtimes/ocaml/ocaml_report.bpf.h"

// One collection can report more than the ring holds. flush_updates() cannot do the waiting itself, since BPF
// allows calls only 8 deep.
__noinline int wait_between_updates(void) {
  enum { WAIT_NANOS_PER_UPDATE = 1000 };
  struct caller caller = {};
  if (find_caller(&caller)) wait_for_daemon(&caller, (__u64)AP_UPDATE_WORDS * WAIT_NANOS_PER_UPDATE);
  return 0;
}

__noinline __u64 surviving_address(struct sweep* sweep, __u64 address) {
  if (!sweep) return 0;
  if (sweep->words[0]++ % AP_UPDATE_WORDS == 0) wait_between_updates();
  struct {
    __u64 header, first_field;
  } block;
  if (bpf_probe_read_user(&block, sizeof block, (const void*)(address - 8))) return 0;
  if (sweep->space == YOUNG) return block.header == 0 ? block.first_field : 0;
  return block.header & COLOUR_BITS ? address : 0;
}

// The verifier knows nothing of what a global function returns, and must see that this is 0 or 1.
static __always_inline long loop_result(long stops) {
  barrier_var(stops);
  return stops & 1;
}

// Compaction leaves no forwarding pointers. But it puts each live block, in heap order, into the first chunk
// that has room, so it can be played through beforehand.
enum { CHUNK_SIZE = -32, CHUNK_NEXT = -24, SMALLEST_BLOCK_BYTES = 16, MAX_CHUNKS = 256 };

struct chunk_room {
  __u64 next, end;
};
_Static_assert(MAX_CHUNKS * sizeof(struct chunk_room) <= AP_EXTRA_BYTES, "the thread's detail holds them");

struct compaction {
  __u64 chunk, at, end;
  __u64 unlisted;  // The first chunk that has no chunk_room yet.
  __u64 listed, first_open, moves;
  __u64 wanted, found;
  __u32 generation;
};

static __always_inline struct chunk_room* room_of(struct detail* detail, __u64 chunk) {
  barrier_var(chunk);
  return (struct chunk_room*)detail->extra + (chunk & (MAX_CHUNKS - 1));
}

// Rooms are kept only from `first_open` on, so the limit is on chunks that are partly filled.
__noinline int try_chunk(struct compaction* run, __u64 chunk) {
  struct detail* detail = of_this_thread(&runtime_details);
  if (!run || !detail) return 1;
  struct chunk_room* room = room_of(detail, chunk);
  if (chunk == run->listed) {
    if (!run->unlisted) return 1;
    *room = (struct chunk_room){run->unlisted, run->unlisted + read_user_word(run->unlisted + CHUNK_SIZE)};
    run->unlisted = read_user_word(run->unlisted + CHUNK_NEXT);
    run->listed++;
  }
  if (room->end - room->next < run->wanted) return 0;
  run->found = room->next;
  room->next += run->wanted;
  return 1;
}

static long try_next_chunk(__u32 index, struct compaction* run) {
  return loop_result(try_chunk(run, run->first_open + index));
}

__noinline int close_full_chunk(struct compaction* run) {
  struct detail* detail = of_this_thread(&runtime_details);
  if (!run || !detail || run->first_open == run->listed) return 0;
  const struct chunk_room* room = room_of(detail, run->first_open);
  if (room->end - room->next < SMALLEST_BLOCK_BYTES) run->first_open++;
  return 0;
}

// Returns 1 at the end of the heap.
__noinline int compact_block(struct compaction* run) {
  if (!run || !run->chunk) return 1;
  if (run->at >= run->end) {
    if (run->end) run->chunk = read_user_word(run->chunk + CHUNK_NEXT);
    run->at = run->chunk;
    run->end = run->chunk + read_user_word(run->chunk + CHUNK_SIZE);
    return 0;
  }
  const __u64 header = read_user_word(run->at), from = run->at + 8;
  run->wanted = bytes_of(header);
  run->at += run->wanted;
  if (!header || (header & COLOUR_BITS)) return 0;

  run->found = 0;
  if (!try_chunk(run, run->first_open)) {
    close_full_chunk(run);
    struct compaction copy = *run;  // A loop's context must be on the stack.
    bpf_loop(MAX_CHUNKS, try_next_chunk, &copy, 0);
    *run = copy;
  }
  // Once one block has found no place, those of all later ones are unknown.
  if (!run->found) run->unlisted = run->listed = run->first_open = 0;
  __u64 to = run->found ? run->found + 8 : 0;
  if (to == from || !untrack_block(run->generation, OLD, from)) return 0;
  if (!to) count_collector_loss(true);
  if (to && !track_block(run->generation, OLD, to)) to = 0;
  if (run->moves++ % AP_UPDATE_WORDS == 0) wait_between_updates();
  return queue_update(run->generation, from, to);
}

static long compact_next_block(__u32 index, struct compaction* run) {
  (void)index;
  return loop_result(compact_block(run));
}

static __always_inline void replay_compaction(const struct hit* hit) {
  const __u64 first = variable(hit, AP_OCAML_HEAP_START);
  struct compaction run = {.chunk = first, .unlisted = first, .generation = hit->generation};
  // One bpf_loop() takes at most 2^23 turns, so this covers a billion blocks.
  for (int round = 0; round < 128 && run.chunk; round++) bpf_loop(1 << 23, compact_next_block, &run, 0);
  flush_updates(hit->generation);
}
