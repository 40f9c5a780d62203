// Tells the daemon of executable mappings and renames as they happen. They come as perf records, on the same
// clock as the ring, since /proc is too late for a process that ends quickly.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/mapped_memory.h"
#include "base/result.h"

namespace allocprof::capture {

struct SidebandRecord {
  enum class Kind { kMapping, kRename, kExec, kLost };
  Kind kind = Kind::kLost;
  uint32_t pid = 0;
  uint64_t time = 0;
  std::string text;  // A path or a name.
  uint64_t start = 0;
  uint64_t length = 0;
  uint64_t file_offset = 0;
  uint64_t device = 0;
  uint64_t inode = 0;
};

// Adds the perf record to `records` if it is one of ours, and whole.
void decode_sideband(std::span<const std::byte> bytes, std::vector<SidebandRecord>& records);

class Sideband {
 public:
  // The buffers, one per CPU, belong to events on `owner`, which must stay idle.
  static Result<Sideband> open(uint32_t owner);

  // Records flow while the descriptors are open: of `thread` and the threads it starts, and with
  // `children` of the processes too.
  Result<> watch(uint32_t thread, bool children, std::vector<Fd>& events) const;
  Result<> watch_everything(std::vector<Fd>& events) const;

  // Whatever is watched from now on also runs this kernel program at its page faults.
  void run_at_faults(int program) { fault_program_ = program; }

  std::vector<int> descriptors() const;
  size_t cpu_count() const { return buffers_.size(); }
  std::vector<SidebandRecord> drain();  // In time order.

 private:
  struct Buffer {
    int cpu = 0;
    Fd event;
    MappedMemory memory;
  };
  Result<> open_feeds(int thread, bool children, std::vector<Fd>& events) const;

  std::vector<Buffer> buffers_;
  size_t buffer_bytes_ = 0;
  int fault_program_ = -1;
};

}  // namespace allocprof::capture
