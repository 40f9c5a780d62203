#include "daemon/capture/breakpoints.h"

#include <fcntl.h>
#include <sys/ptrace.h>

#include <algorithm>
#include <array>
#include <span>
#include <thread>

#include "base/files.h"

namespace allocprof::capture {
namespace {

constexpr uint8_t kBreakpoint = 0xcc;

// A byte is written only where this much of the file's code stands, in case the file has been unmapped.
using Code = std::array<uint8_t, 32>;

struct CodeByte {
  uint64_t address = 0;
  uint8_t value = 0;
};

Result<Fd> open_memory(Pid thread) { return open_file(proc_path(thread, "mem"), O_RDWR); }

struct SiteBytes {
  uint8_t original = 0;
  uint8_t present = 0;
};

// None unless the process has the file's code at the site, apart from breakpoints.
std::optional<SiteBytes> read_site(const Fd& memory, const BreakpointSite& site) {
  Code original, present;
  if (!site.set->file->read_into(site.file_offset, std::as_writable_bytes(std::span(original))) ||
      pread(memory.get(), present.data(), present.size(), static_cast<off_t>(site.address)) !=
          std::ssize(present))
    return {};
  const auto same = [](uint8_t now, uint8_t in_file) { return now == in_file || now == kBreakpoint; };
  if (original[0] == kBreakpoint || !std::ranges::equal(present, original, same)) return {};
  return SiteBytes{original[0], present[0]};
}

Result<> write_bytes(const Fd& memory, const std::vector<CodeByte>& bytes) {
  for (const CodeByte& byte : bytes) {
    const ssize_t written = pwrite(memory.get(), &byte.value, 1, static_cast<off_t>(byte.address));
    if (written == 0) return fail("the thread has ended", ESRCH);
    if (written < 0) return fail_errno("cannot write to the process's code");
  }
  return {};
}

// With proc_mem.force_override=ptrace, the default from Linux 7.1, only a process's tracer may write to its
// code. Seizing does not stop it, and the tracer's exit lets it go.
Result<> write_code(Pid thread, const Fd& memory, const std::vector<CodeByte>& bytes) {
  Result<> written = write_bytes(memory, bytes);
  if (written || written.error().code != EIO) return written;
  std::jthread([&] {
    if (ptrace(PTRACE_SEIZE, static_cast<pid_t>(thread), 0L, 0L) == 0) written = write_bytes(memory, bytes);
  }).join();
  return written;
}

}  // namespace

void append_sites(const ProbeSet& set, uint64_t start, uint64_t end, uint64_t file_offset,
                  std::vector<BreakpointSite>& sites) {
  for (const Probe& probe : set.probes) {
    const uint64_t into = probe.file_offset - file_offset;
    if (into < end - start) sites.push_back({&set, probe.file_offset, start + into});
  }
}

Result<> disarm(Pid thread, const std::vector<BreakpointSite>& sites, std::set<uint64_t>& removed) {
  if (sites.empty()) return {};
  const auto memory = open_memory(thread);
  if (!memory) return fail(memory.error());
  // Through a main thread that has exited, the file opens but holds nothing.
  if (uint8_t byte = 0; pread(memory->get(), &byte, 1, static_cast<off_t>(sites[0].address)) == 0)
    return fail("the thread has ended", ESRCH);
  std::vector<CodeByte> originals;
  for (const BreakpointSite& site : sites) {
    const auto bytes = read_site(*memory, site);
    if (!bytes || bytes->present != kBreakpoint) continue;
    originals.push_back({site.address, bytes->original});
    removed.insert(site.address);
  }
  return write_code(thread, *memory, originals);
}

Result<> arm(Pid thread, const std::vector<BreakpointSite>& sites, const std::set<uint64_t>& removed,
             const std::function<bool()>& is_same_image) {
  if (removed.empty()) return {};
  const auto memory = open_memory(thread);
  if (!memory) return fail(memory.error());
  if (!is_same_image()) return fail("the program has ended", ESRCH);
  std::vector<CodeByte> breakpoints;
  for (const BreakpointSite& site : sites) {
    const auto bytes = removed.contains(site.address) ? read_site(*memory, site) : std::nullopt;
    if (bytes && bytes->present != kBreakpoint) breakpoints.push_back({site.address, kBreakpoint});
  }
  return write_code(thread, *memory, breakpoints);
}

bool lacks_breakpoints(Pid thread, const std::vector<BreakpointSite>& sites) {
  const auto memory = open_file(proc_path(thread, "mem"), O_RDONLY);
  return memory && !sites.empty() && std::ranges::all_of(sites, [&](const BreakpointSite& site) {
           const auto bytes = read_site(*memory, site);
           return bytes && bytes->present != kBreakpoint;
         });
}

bool can_write_code(Pid own_process, uint64_t address) {
  const auto memory = open_memory(own_process);
  CodeByte same{address};
  return memory && pread(memory->get(), &same.value, 1, static_cast<off_t>(address)) == 1 &&
         write_code(own_process, *memory, {same});
}

}  // namespace allocprof::capture
