// Which pages of a running process are resident, and what they hold. Reading stops nothing in the process.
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
  bool is_file = false;  // Or shared memory.
  std::string name;
  uint64_t resident_bytes = 0;
  uint64_t anonymous_bytes = 0;  // Of those.
};

std::vector<Area> parse_areas(std::string_view smaps);
Result<std::vector<Area>> read_areas(Pid pid);

class PageMap {
 public:
  static Result<PageMap> open(Pid pid);

  // For each page from `start` on, whether it is private anonymous memory that counts in RSS.
  // Fails once the process has ended.
  Result<std::vector<bool>> resident(uint64_t start, uint64_t end) const;
  // Call it only for resident pages: it would bring in any other.
  bool read(uint64_t address, std::span<std::byte> bytes) const;

 private:
  Fd entries_;
  Fd memory_;
};

}  // namespace allocprof::process
