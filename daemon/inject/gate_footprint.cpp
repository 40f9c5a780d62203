#include "daemon/inject/gate_footprint.h"

#include <algorithm>

#include "daemon/process/page_map.h"
#include "daemon/process/remote_memory.h"
#include "gate/state.h"

namespace allocprof::inject {

uint64_t resident_gate_bytes(pid_t pid, const GateFile& file, uint64_t address) {
  // The sizes are read from the process, which may have written anything there.
  constexpr uint64_t kLargestPart = 64 << 20;
  auto memory = process::RemoteMemory::open(pid);
  if (!memory) return 0;
  const auto pages = process::PageMap::open(memory->thread());
  if (!pages) return 0;
  const auto resident = [&](uint64_t start, uint64_t bytes) -> uint64_t {
    if (start == 0 || start % gate::kPageBytes != 0 || bytes > kLargestPart || start + bytes < start)
      return 0;
    const auto found = pages->resident(start, start + (bytes & -gate::kPageBytes));
    return found ? std::ranges::count(*found, true) * gate::kPageBytes : 0;
  };
  const uint64_t state = address + file.layout().state;
  const auto table = memory->read<gate::TableMapping>(state + offsetof(gate::State, table));
  return resident(address, file.layout().total_bytes) + resident(table.buckets, table.bytes()) +
         resident(memory->read<uint64_t>(state + offsetof(gate::State, workspace)), sizeof(gate::Workspace));
}

}  // namespace allocprof::inject
