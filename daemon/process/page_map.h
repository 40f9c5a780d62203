// Reads which pages of a running process are resident, and their contents, from /proc/PID/smaps, pagemap and
// mem. `explain` and `inspect` are built on this. It neither stops the process nor changes what is resident.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/fd.h"
#include "daemon/process/procfs.h"

namespace allocprof::process {

constexpr uint64_t kPageSize = 4096;

// One entry of /proc/PID/smaps.
struct Area {
  uint64_t start = 0;
  uint64_t end = 0;
  bool is_accessible = false;
  bool is_file = false;  // Shared memory counts as a file.
  std::string name;
  uint64_t resident_bytes = 0;
  uint64_t anonymous_bytes = 0;     // The part of `resident_bytes` that no file backs.
  uint64_t lazily_freed_bytes = 0;  // The part of that which was given up with MADV_FREE.
  uint64_t swapped_bytes = 0;
  bool is_writable = false;
  bool is_executable = false;
  bool is_shared = false;
  bool is_device = false;
  bool has_guard_pages = false;  // Inside it, from MADV_GUARD_INSTALL.
  uint64_t file_offset = 0;
  uint64_t device = 0;
  uint64_t inode = 0;
};

std::vector<Area> parse_areas(std::string_view smaps);
Result<std::vector<Area>> read_areas(Pid pid);

class PageMap {
 public:
  static Result<PageMap> open(Pid pid);
  // Reading contents takes the right to ptrace the process, which may be refused where its map is not.
  bool may_read() const { return static_cast<bool>(memory_); }

  enum class Backing { kAnonymous, kAny };

  // For each page from `start` on, whether it counts in RSS, and is private anonymous memory if that is
  // asked. Fails once the process has ended.
  Result<std::vector<bool>> resident(uint64_t start, uint64_t end,
                                     Backing backing = Backing::kAnonymous) const;
  // Call it only for resident pages, since reading any other would make it resident.
  bool read(uint64_t address, std::span<std::byte> bytes) const;

 private:
  Fd entries_;
  Fd memory_;
};

}  // namespace allocprof::process
