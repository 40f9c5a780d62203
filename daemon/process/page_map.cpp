#include "daemon/process/page_map.h"

#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <charconv>

#include "base/files.h"

namespace allocprof::process {
namespace {

// These are the fields of a pagemap entry; see the kernel's admin-guide/mm/pagemap.rst.
constexpr uint64_t kPresentBit = uint64_t{1} << 63;
constexpr uint64_t kFileBit = uint64_t{1} << 61;
constexpr uint64_t kFrameBits = (uint64_t{1} << 55) - 1;

bool read_entries(const Fd& page_map, uint64_t address, std::span<uint64_t> entries) {
  const auto offset = static_cast<off_t>(address / kPageSize * sizeof(uint64_t));
  return pread(page_map.get(), entries.data(), entries.size_bytes(), offset) ==
         static_cast<ssize_t>(entries.size_bytes());
}

// Memory that has been read but never written maps the kernel's one zero page, which is present yet not part
// of RSS. Returns that page's frame number, or 0 if frame numbers are hidden from us.
uint64_t find_zero_frame() {
  void* page = mmap(nullptr, kPageSize, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (page == MAP_FAILED) return 0;
  uint64_t entry = 0;
  if (const auto own = open_file("/proc/self/pagemap", O_RDONLY))
    read_entries(*own, reinterpret_cast<uint64_t>(page), {&entry, 1});
  munmap(page, kPageSize);
  return entry & kFrameBits;
}

uint64_t leading_number(std::string_view text, int base) {
  uint64_t number = 0;
  std::from_chars(text.begin(), text.end(), number, base);
  return number;
}

void read_field(const std::vector<std::string_view>& words, Area& area) {
  const uint64_t bytes = leading_number(words[1], 10) * 1024;
  if (words[0] == "Rss:") area.resident_bytes = bytes;
  if (words[0] == "Anonymous:") area.anonymous_bytes = bytes;
  if (words[0] == "LazyFree:") area.lazily_freed_bytes = bytes;
  if (words[0] == "Swap:") area.swapped_bytes = bytes;
  if (words[0] != "VmFlags:") return;
  const auto has = [&](std::string_view flag) { return std::ranges::count(words, flag) != 0; };
  area.is_device = has("io") || has("pf");
  area.has_guard_pages = has("gu");
}

}  // namespace

std::vector<Area> parse_areas(std::string_view smaps) {
  std::vector<Area> areas;
  for (const absl::string_view line : absl::StrSplit(absl::string_view(smaps.data(), smaps.size()), '\n')) {
    std::vector<std::string_view> words;
    for (const absl::string_view word : absl::StrSplit(line, ' ', absl::SkipEmpty()))
      words.emplace_back(word.data(), word.size());
    if (words.size() >= 5 && !words[0].ends_with(':')) {
      areas.push_back({.start = leading_number(words[0], 16),
                       .end = leading_number(words[0].substr(words[0].find('-') + 1), 16),
                       .is_accessible = !words[1].starts_with("---"),
                       .is_file = words[4] != "0" || words[1].ends_with('s'),
                       .name = words.size() > 5 ? std::string(words[5].begin(), line.end()) : "",
                       .is_writable = words[1].find('w') != std::string_view::npos,
                       .is_executable = words[1].find('x') != std::string_view::npos,
                       .is_shared = words[1].ends_with('s'),
                       .file_offset = leading_number(words[2], 16),
                       .device = makedev(static_cast<unsigned>(leading_number(words[3], 16)),
                                         static_cast<unsigned>(
                                             leading_number(words[3].substr(words[3].find(':') + 1), 16))),
                       .inode = leading_number(words[4], 10)});
    } else if (words.size() >= 2 && !areas.empty()) {
      read_field(words, areas.back());
    }
  }
  return areas;
}

Result<std::vector<Area>> read_areas(Pid pid) {
  constexpr size_t kMaxBytes = size_t{1} << 30;
  return read_file(proc_path(live_thread(pid), "smaps"), kMaxBytes).map(parse_areas);
}

Result<PageMap> PageMap::open(Pid pid) {
  const Pid thread = live_thread(pid);
  auto entries = open_file(proc_path(thread, "pagemap"), O_RDONLY);
  if (!entries) return fail(entries.error());
  PageMap map;
  map.entries_ = std::move(*entries);
  map.memory_ = open_file(proc_path(thread, "mem"), O_RDONLY).value_or(Fd());
  return map;
}

Result<std::vector<bool>> PageMap::resident(uint64_t start, uint64_t end, Backing backing) const {
  // One read covers 16 MiB of the process, so its memory map is never locked for long.
  constexpr uint64_t kPagesAtOnce = 4096;
  static const uint64_t kZeroFrame = find_zero_frame();
  const uint64_t tested_bits = backing == Backing::kAny ? kPresentBit : kPresentBit | kFileBit;
  std::vector<bool> pages;
  std::vector<uint64_t> entries;
  for (uint64_t at = start; at < end; at += entries.size() * kPageSize) {
    entries.resize(std::min((end - at + kPageSize - 1) / kPageSize, kPagesAtOnce));
    if (!read_entries(entries_, at, entries)) return fail("the process has ended", ESRCH);
    for (const uint64_t entry : entries) {
      pages.push_back((entry & tested_bits) == kPresentBit &&
                      (kZeroFrame == 0 || (entry & kFrameBits) != kZeroFrame));
    }
  }
  return pages;
}

bool PageMap::read(uint64_t address, std::span<std::byte> bytes) const {
  return pread(memory_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address)) == std::ssize(bytes);
}

}  // namespace allocprof::process
