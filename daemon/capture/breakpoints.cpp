#include "daemon/capture/breakpoints.h"

#include <fcntl.h>

#include <algorithm>
#include <span>

#include "base/files.h"

namespace allocprof::capture {
namespace {

constexpr uint8_t kBreakpoint = 0xcc;

Result<Fd> open_memory(Pid thread) { return open_file(proc_path(thread, "mem"), O_RDWR); }

// The first byte at `address`, if the rest is `code` but for other breakpoints.
std::optional<uint8_t> first_byte(const Fd& memory, uint64_t address, std::span<const uint8_t> code) {
  std::vector<uint8_t> present(code.size());
  if (pread(memory.get(), present.data(), present.size(), static_cast<off_t>(address)) != std::ssize(present))
    return {};
  const auto same = [](uint8_t now, uint8_t original) { return now == original || now == kBreakpoint; };
  if (!std::ranges::equal(present, code, same)) return {};
  return present[0];
}

Result<> write_byte(const Fd& memory, uint64_t address, uint8_t byte) {
  if (pwrite(memory.get(), &byte, 1, static_cast<off_t>(address)) == 1) return {};
  return fail_errno("cannot write to the process's code");
}

}  // namespace

void append_sites(const ProbeSet& set, uint64_t start, uint64_t end, uint64_t file_offset,
                  std::vector<BreakpointSite>& sites) {
  for (const Probe& probe : set.probes) {
    const uint64_t into = probe.file_offset - file_offset;
    if (into < end - start) sites.push_back({&set, probe.file_offset, start + into});
  }
}

Result<> Breakpoints::disarm(Pid thread, const std::vector<BreakpointSite>& sites) {
  const auto memory = open_memory(thread);
  if (!memory) return fail(memory.error());
  // Through a main thread that has exited, the file opens but holds nothing.
  if (uint8_t byte = 0;
      !sites.empty() && pread(memory->get(), &byte, 1, static_cast<off_t>(sites[0].address)) == 0)
    return fail("the thread has ended", ESRCH);
  for (const BreakpointSite& site : sites) {
    Removed removed{site.address};
    if (!site.set->file->read_into(site.file_offset, std::as_writable_bytes(std::span(removed.code))))
      continue;
    if (removed.code[0] == kBreakpoint || first_byte(*memory, site.address, removed.code) != kBreakpoint)
      continue;
    if (auto written = write_byte(*memory, site.address, removed.code[0]); !written) return written;
    if (std::ranges::count(removed_, site.address, &Removed::address) == 0) removed_.push_back(removed);
  }
  return {};
}

Result<> Breakpoints::arm(Pid thread) {
  if (removed_.empty()) return {};
  const auto memory = open_memory(thread);
  if (!memory) return fail(memory.error());
  for (const Removed& removed : removed_) {
    if (first_byte(*memory, removed.address, removed.code) != removed.code[0]) continue;
    if (auto written = write_byte(*memory, removed.address, kBreakpoint); !written) return written;
  }
  return {};
}

}  // namespace allocprof::capture
