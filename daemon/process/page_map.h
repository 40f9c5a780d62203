// Reads which pages of a running process are resident, and their contents, from /proc/PID/smaps, pagemap and
// mem. `explain` is built on this. It neither stops the process nor changes what is resident.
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
  uint64_t anonymous_bytes = 0;  // The part of `resident_bytes` that no file backs.
};

std::vector<Area> parse_areas(std::string_view smaps);
Result<std::vector<Area>> read_areas(Pid pid);

class PageMap {
 public:
  static Result<PageMap> open(Pid pid);

  // For each page from `start` on, whether it is private anonymous memory that counts in RSS.
  // Fails once the process has ended.
  Result<std::vector<bool>> resident(uint64_t start, uint64_t end) const;
  // Call it only for resident pages, since reading any other would make it resident.
  bool read(uint64_t address, std::span<std::byte> bytes) const;

 private:
  Fd entries_;
  Fd memory_;
};

}  // namespace allocprof::process
