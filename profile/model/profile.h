// A profile in memory: samples, each of which is a stack with what one process allocated there and what is
// still live, and the processes and names that they refer to. The daemon builds one for each query, a file is
// read into one, and every view and export reads one, so a command works alike on a daemon and on a file. All
// text in it is printable UTF-8.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/call_flow.h"
#include "base/code_segment.h"
#include "base/stack_tree.h"
#include "proto/control.pb.h"

namespace allocprof {
struct RuntimeTraits;
}

namespace allocprof::wire {
class HeapStats;
}

namespace allocprof::profile {

struct Mapping {
  std::string path;
  std::string build_id;  // Lowercase hex.
  // Addresses are the same in every process and stable while a daemon runs: start + the file offset.
  uint64_t start = 0;
  uint64_t limit = 0;
  bool is_program = false;
  std::vector<CodeSegment> code;  // Empty if the file could not be read, or another tool wrote the profile.
  // The file offset at which another tool saw it mapped, if that tool left its frames for pprof to name.
  std::optional<uint64_t> mapped_offset;
};

struct Function {
  std::string name;
  std::string system_name;
  std::string file;
  bool has_allocator_type = false;  // It takes a size_t and returns a pointer to plain bytes.
};

struct Line {
  uint32_t function = 0;  // Index into Symbols::functions.
  uint32_t line = 0;
};

struct Location {
  static constexpr uint32_t kNoMapping = UINT32_MAX;
  uint32_t mapping = kNoMapping;
  uint64_t address = 0;
  std::vector<Line> lines;  // Innermost inlined function first; never empty.
  CallFlow flow;
};

// The names behind a profile's stacks. It may hold entries that no sample uses.
struct Symbols {
  std::vector<Mapping> mappings;
  std::vector<Function> functions;
  std::vector<Location> locations;
  std::shared_ptr<const RuntimeTraits> traits;  // May be null, so read it through traits_of().
};

// A figure already scaled for sampling. The variance is that of `bytes`, and 0 when nothing was sampled.
struct Amount {
  double objects = 0;
  double bytes = 0;
  double variance = 0;
  double waste = 0;  // What the allocator gave beyond `bytes`: the two add up to the real size.
  // The variance knows only of the samples that were taken. These two say what may have been missed besides,
  // and a sum has the largest of its parts'.
  float interval = 0;  // The mean bytes between samples, where such calls may have been passed over.
  float lost = 0;      // Events that were lost, any of which may have belonged here.

  bool empty() const { return objects == 0 && bytes == 0; }
  // Returns the amount with `bytes` raised by `extra`, and its error raised in proportion.
  Amount plus_bytes(double extra) const {
    const double scale = bytes > 0 ? (bytes + extra) / bytes : 1;
    return {objects, bytes + extra, variance * scale * scale, waste, interval, lost};
  }
  Amount& operator+=(const Amount& other) {
    objects += other.objects;
    bytes += other.bytes;
    variance += other.variance;
    waste += other.waste;
    allow_for(other);
    return *this;
  }
  void allow_for(const Amount& other) {
    interval = std::max(interval, other.interval);
    lost = std::max(lost, other.lost);
  }
};

// The type of a block from malloc whose real size could only be estimated. It is how a file marks them.
inline constexpr const char* kEstimatedSizeType = "(real size estimated)";

// Each allocation and each live block is in exactly one sample, however many processes hold the block.
struct Sample {
  uint32_t stack = 0;      // Index into Profile::stacks: the leaf.
  uint32_t image = 0;      // Id of the image that allocated; 0 if that is not known.
  uint32_t holders = 0;    // Index into Profile::holder_sets; 0 means `image` alone holds `live`.
  uint32_t allocator = 0;  // Index into Profile::labels.
  uint32_t type = 0;       // Index into Profile::labels.
  bool ended = false;      // `live` is what images since folded into `image` held at their end.
  Amount allocated;
  Amount live;
  Amount unknown;                  // Blocks whose free may have been missed; not part of `live`.
  bool is_size_estimated = false;  // Its waste is only an estimate.
};

// The totals of all running processes at one time, counting each live block once.
struct TimelinePoint {
  int64_t unix_nanos = 0;
  uint64_t live_bytes = 0;
  uint64_t rss_bytes = 0;
};
constexpr size_t kMaxTimelinePoints = 1024;  // About one for each pixel of a chart.

// What a profile's samples measure; numbered as wire::Selection::Kind.
enum class Kind : uint8_t { kHeap, kMapped, kResident };
class PageProfiles;

// The figures that another tool's file does not have. They are 0 in every sample.
struct AbsentFigures {
  bool alloc_objects = false;
  bool alloc_bytes = false;
  bool live_objects = false;
  bool live_bytes = false;
};

struct Profile {
  std::shared_ptr<const Symbols> symbols = std::make_shared<Symbols>();
  StackTree stacks{StackNode{}};  // It may hold stacks that no sample uses.
  std::vector<Sample> samples;
  std::vector<std::string> labels{""};
  std::vector<std::vector<uint32_t>> holder_sets{{}};  // Sorted image ids.
  std::vector<wire::Image> images;                     // By id.
  std::vector<TimelinePoint> timeline;                 // Oldest first; sparser as the capture goes on.
  std::shared_ptr<const wire::HeapStats> stats;        // Peaks and ages; null unless asked for.
  wire::Health health;
  int64_t time_unix_nanos = 0;
  int64_t start_unix_nanos = 0;  // When capture began.
  uint64_t sample_bytes = 0;     // The largest mean interval in use; 0 is every allocation.
  bool knows_waste = true;       // False for a file that another tool wrote.
  bool is_partial = false;       // It was built for one selection, so it lacks other images or their samples.
  Kind kind = Kind::kHeap;
  std::shared_ptr<const PageProfiles> pages;  // The other kinds, beside a heap; may be null.
  AbsentFigures absent;
  bool lacks_errors = false;  // Its file does not say how it was sampled, so no figure has an error bar.
};

}  // namespace allocprof::profile
