// What is kept for each process image in order to tell growth that was seen from growth that was not.
// daemon/ingest/unseen_growth.h has the method.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

namespace allocprof::process {

// Private anonymous memory that a process has gained, and in which no recorded block has lain.
struct UnseenGrowth {
  // Numbered as wire::UnseenGrowth::Place, which describes them.
  enum class Place : uint8_t { kMappings, kRuntimeHeap, kMallocHeap, kBreak, kStacks, kStaticData };

  uint64_t bytes = 0;
  uint64_t most_bytes = 0;
  uint64_t nanos = 0;
  Place place = Place::kMappings;
  std::string where;
};

struct Growth {
  static constexpr uint64_t kNotYet = UINT64_MAX;

  // What /proc last said of the process's anonymous memory, resident or swapped.
  struct Reading {
    uint64_t first_bytes = 0;  // When its allocators' calls began to be seen.
    uint64_t bytes = 0;
    uint64_t time = 0;
    uint32_t threads = 0;
    uint64_t before_attach_bytes = 0;  // The image's, at the first; a change means a new beginning.
  };

  // The span of time in which its allocators' calls are seen.
  uint64_t seen_from = 0;
  uint64_t seen_until = kNotYet;
  std::set<uint32_t> allocator_modules;  // The ids of its files that hold a covered allocator or collector.
  std::optional<Reading> reading;
  uint64_t widest_interval = 0;  // The most unsampled bytes that one block has stood for.
  // The growth at the last reading that was beyond all claims, less what has been claimed since.
  double beyond_claims = 0;
  uint64_t next_look = 0;  // Looking at a large process takes a while, so it is not done again until then.
  std::optional<UnseenGrowth> unseen;
  bool is_certain = false;  // `unseen` was found page by page, so it stays even if the memory is given back.
};

}  // namespace allocprof::process
