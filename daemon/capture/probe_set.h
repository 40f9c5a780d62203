// The probes for one file, in the form that the kernel programs read. A set is made once for each file, and
// then attached for any number of processes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/binary/elf_file.h"
#include "daemon/capture/collector_programs.h"
#include "daemon/runtimes/runtime.h"

namespace allocprof::capture {

struct Probe {
  uint64_t file_offset = 0;
  ap_probe meaning{};
  uint64_t semaphore_offset = 0;
  // If this is set, these programs serve the probe, and `for_collector` is what it means.
  std::shared_ptr<CollectorPrograms> collector;
  ap_collector_probe for_collector{};

  bool awaits_return() const {
    if (for_collector.wants_return != 0) return true;
    return (meaning.role == AP_ROLE_ALLOCATE || meaning.role == AP_ROLE_RESIZE) &&
           (meaning.flags & AP_RETURNS_PROBED) == 0;
  }
};

struct ProbeSet {
  std::shared_ptr<const binary::ElfFile> file;
  FileIdentity identity;
  std::vector<std::string> allocators;
  std::vector<Probe> probes;
  // If the file is an interpreter: what to tell the kernel of a process that maps it, less the bias.
  std::optional<ap_interpreter> interpreter;

  // Adds the probes of a collector in this file, whose programs have been loaded.
  Result<> add(const runtimes::Collector& collector, const std::shared_ptr<CollectorPrograms>& programs,
               uint8_t allocator);
  // The file offset of the semaphore of the probe at each of these offsets, or 0.
  std::vector<uint64_t> semaphores(const std::vector<uint64_t>& offsets) const;
};

Probe make_probe(const binary::ElfFile& file, const runtimes::ProbePoint& point, uint8_t allocator);

// Splits probes so that each group has the same programs, and the address within the page tells them apart.
std::vector<std::vector<Probe>> group_by_cookie(const std::vector<Probe>& probes);

}  // namespace allocprof::capture
