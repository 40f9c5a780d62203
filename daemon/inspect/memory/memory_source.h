// All that `inspect` and `explain` ask of the process that they look inside. It is an interface so that tests
// and the fuzzer can supply a heap that is damaged, swapped out, or changes at a chosen moment.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"
#include "daemon/inspect/memory/range_set.h"
#include "daemon/process/address_space.h"
#include "daemon/process/page_map.h"

namespace allocprof::inspect {

using process::kPageSize;
constexpr uint64_t kWordBytes = 8;
using Page = std::array<uint64_t, kPageSize / kWordBytes>;

constexpr uint64_t page_of(uint64_t address) { return address - address % kPageSize; }
constexpr uint64_t align_up(uint64_t address, uint64_t alignment) {
  return (address + alignment - 1) & ~(alignment - 1);
}

// Calls `visit(address)` for each page of a set of whole pages.
template <class Visit>
void for_each_page(const RangeSet& pages, const Visit& visit) {
  for (const RangeSet::Run& run : pages.runs()) {
    for (uint64_t address = run.start; address < run.end; address += kPageSize) visit(address);
  }
}

// What is mapped and resident at one time. No other page is ever read, since that would make it resident.
struct Layout {
  std::vector<process::Area> areas;
  RangeSet private_pages;  // Anonymous ones, and the process's own copies of a file's.
  RangeSet pages;          // Those and the writable shared ones: all that could hold a pointer to a block.
  uint64_t swapped_bytes = 0;  // These and the next could hold one too, and are not read.
  uint64_t skipped_bytes = 0;

  const process::Area* area_at(uint64_t address) const {
    const auto area = std::ranges::upper_bound(areas, address, {}, &process::Area::end);
    return area != areas.end() && area->start <= address ? &*area : nullptr;
  }
  // Whether the area looks like a stack: the main one, or one with a guard of a few pages in it or below it.
  bool is_stack(const process::Area& area) const {
    constexpr uint64_t kLargestGuard = 64 << 10;
    if (area.name == "[stack]" || area.has_guard_pages) return true;
    const process::Area* below = area_at(area.start - 1);
    return !area.is_file && below != nullptr && !below->is_file && !below->is_accessible &&
           below->end - below->start <= kLargestGuard;
  }
};

// The program, or one of its libraries.
struct LoadedFile {
  std::string name;  // Without its folder.
  uint64_t bias = 0;
  binary::AddressRange range;  // Other mappings may lie in the holes between its segments.
  binary::AddressRange code;
  RangeSet data;  // Its writable segments, with the zero-filled part that no file backs.
  bool is_program = false;
  std::shared_ptr<const process::Module> module;  // Null, or without a file, if that cannot be opened.

  const binary::ElfFile* elf() const { return module ? module->file.get() : nullptr; }
  bool is_libc() const { return name.starts_with("libc.so") || name.starts_with("libc-2."); }
};

struct ThreadState {
  Pid id = 0;
  uint64_t stack_pointer = 0;
  uint64_t thread_pointer = 0;
  std::vector<uint64_t> registers;
};

// What was copied while every thread stood still.
struct Snapshot {
  std::vector<ThreadState> threads;
  RangeSet pages;
  std::shared_ptr<const Page[]> copies;  // In the order of their addresses.

  const Page* find(uint64_t address) const {
    return pages.contains(address) ? &copies[static_cast<ptrdiff_t>(pages.bytes_in(0, address) / kPageSize)]
                                   : nullptr;
  }
};

class MemorySource {
 public:
  virtual ~MemorySource() = default;

  // Fails with ESRCH once the process has ended, or has started another program.
  virtual Result<Layout> layout() = 0;
  virtual bool is_alive() = 0;
  // Only for resident pages.
  virtual bool read(uint64_t address, std::span<std::byte> bytes) = 0;
  // Sorted by address.
  virtual const std::vector<LoadedFile>& files() = 0;
  // Reads from a loaded file's range, and takes the bytes from the file if their page is not resident.
  virtual bool read_constant(uint64_t address, std::span<std::byte> bytes) = 0;

  // This changes whenever any thread runs.
  virtual uint64_t processor_nanos() = 0;
  // Stops the process briefly, and copies as many of the pages as there is time for, the first sets first.
  virtual Result<Snapshot> take_snapshot(std::span<const RangeSet> pages) = 0;
  virtual uint64_t longest_pause_nanos() = 0;
  // The values that the kernel will hand back to the process, such as the data of its epoll events.
  virtual std::vector<uint64_t> words_in_kernel() = 0;

  const LoadedFile* file_at(uint64_t address) {
    const std::vector<LoadedFile>& all = files();
    const auto file =
        std::ranges::upper_bound(all, address, {}, [](const LoadedFile& one) { return one.range.end; });
    return file != all.end() && file->range.contains(address) ? &*file : nullptr;
  }
};

}  // namespace allocprof::inspect
