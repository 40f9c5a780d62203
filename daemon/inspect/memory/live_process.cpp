#include "daemon/inspect/memory/live_process.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/clock.h"
#include "base/files.h"
#include "daemon/inspect/memory/loaded_files.h"
#include "daemon/inspect/memory/snapshot.h"

namespace allocprof::inspect {
namespace {

using Backing = process::PageMap::Backing;

Result<> add_resident(const process::PageMap& memory, const process::Area& area, Backing backing,
                      RangeSet& pages) {
  const auto resident = memory.resident(area.start, area.end, backing);
  if (!resident) return fail(resident.error());
  for (uint64_t page = 0, at = area.start; page < resident->size(); page++, at += kPageSize) {
    if ((*resident)[page]) pages.add(at, at + kPageSize);
  }
  return {};
}

// Appends the hexadecimal number that follows each `label`.
void append_numbers_after(std::string_view label, const std::string& text, std::vector<uint64_t>& numbers) {
  for (size_t at = text.find(label); at != std::string::npos; at = text.find(label, at + 1))
    numbers.push_back(std::strtoull(&text[at + label.size()], nullptr, 16));
}

}  // namespace

Result<std::unique_ptr<LiveProcess>> LiveProcess::open(Pid named) {
  const auto refused = [named] {
    return fail(fmt::format("you may not read the memory of process {}, which takes the right to ptrace it; "
                            "use sudo",
                            named),
                EACCES);
  };
  const auto pid = process::check_target(named);
  if (!pid) return fail(pid.error());
  auto memory = process::PageMap::open(*pid);
  if (memory ? !memory->may_read() : memory.error().code == EACCES || memory.error().code == EPERM)
    return refused();
  const auto areas = read_file(proc_path(process::live_thread(*pid), "maps")).map(process::parse_areas);
  if (!memory || !areas || areas->empty()) return fail(fmt::format("process {} has ended", *pid), ESRCH);
  std::unique_ptr<LiveProcess> opened(new LiveProcess(*pid, std::move(*memory)));
  opened->files_ = find_loaded_files(*pid, *areas);
  return opened;
}

Result<Layout> LiveProcess::layout() {
  const auto ended = [this] { return fail(fmt::format("process {} has ended", pid_), ESRCH); };
  auto areas = process::read_areas(pid_);
  if (!areas || areas->empty()) return ended();
  Layout layout{.areas = std::move(*areas)};
  // The list is read in pieces, so that of a busy process can overlap itself.
  uint64_t listed_up_to = 0;
  for (process::Area& area : layout.areas) {
    area.start = std::max(area.start, listed_up_to);
    listed_up_to = area.end = std::max(area.start, area.end);
  }
  // A sanitizer's shadow memory spans terabytes, whose page map would take minutes to read.
  uint64_t span_to_read = uint64_t{512} << 30;
  RangeSet shared_pages;
  for (const process::Area& area : layout.areas) {
    layout.swapped_bytes += area.swapped_bytes;
    // The kernel leaves the pages of hugetlbfs out of an area's figures.
    const bool is_huge = area.name.starts_with("/anon_hugepage");
    const bool is_shared = is_huge || (area.is_shared && area.is_writable && area.resident_bytes > 0);
    if (area.is_device || (!is_shared && area.anonymous_bytes == 0)) continue;
    if (area.end - area.start > span_to_read) {
      layout.skipped_bytes += area.resident_bytes;
      continue;
    }
    span_to_read -= area.end - area.start;
    if (!add_resident(memory_, area, is_shared ? Backing::kAny : Backing::kAnonymous,
                      is_shared ? shared_pages : layout.private_pages)) {
      return ended();
    }
  }
  layout.pages = layout.private_pages.with(shared_pages);
  return layout;
}

bool LiveProcess::read_constant(uint64_t address, std::span<std::byte> bytes) {
  const LoadedFile* file = file_at(address);
  if (file == nullptr) return false;
  const auto resident = memory_.resident(page_of(address), address + bytes.size(), Backing::kAny);
  if (resident && std::ranges::count(*resident, false) == 0) return memory_.read(address, bytes);
  const auto offset = file->elf() ? file->elf()->offset_of_address(address - file->bias) : std::nullopt;
  return offset && file->elf()->read_into(*offset, bytes);
}

uint64_t LiveProcess::processor_nanos() {
  clockid_t clock{};
  return clock_getcpuclockid(static_cast<pid_t>(pid_), &clock) == 0 ? clock_nanos(clock) : monotonic_nanos();
}

Result<Snapshot> LiveProcess::take_snapshot(std::span<const RangeSet> pages) {
  return stop_and_copy(pid_, files_, pages, longest_pause_nanos_);
}

std::vector<uint64_t> LiveProcess::words_in_kernel() {
  const Pid thread = process::live_thread(pid_);
  std::vector<uint64_t> words;
  std::error_code error, gone;
  for (std::filesystem::directory_iterator entry(proc_path(thread, "fd"), error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::filesystem::read_symlink(entry->path(), gone) != "anon_inode:[eventpoll]") continue;
    const auto events = read_file(proc_path(thread, "fdinfo/" + entry->path().filename().string()));
    append_numbers_after(" data:", events.value_or(""), words);
  }
  // A timer's value follows its signal, as in "signal: 14/000055d0c0a012a0".
  append_numbers_after("/", read_file(proc_path(thread, "timers")).value_or(""), words);
  return words;
}

}  // namespace allocprof::inspect
