#include "daemon/inject/saved_pointers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/files.h"
#include "daemon/process/page_map.h"

namespace allocprof::inject {
namespace {

// Beyond this a segment is mostly buffers, which reading would bring into memory.
constexpr uint64_t kMostScannedPerSegment = 4 << 20;
// This much takes about 30 ms, by which the placement is delayed.
constexpr uint64_t kMostScannedHeap = 32 << 20;
constexpr uint64_t kMostScannedPerArea = 8 << 20;
constexpr uint64_t kMostScannedPerStack = 256 << 10;
constexpr uint64_t kLargestStackGuard = 64 << 10;
constexpr size_t kMostSavedPointers = 8;  // As many as a message can name.

class PointerSearch {
 public:
  explicit PointerSearch(const TargetSurvey& target, const gate::Range& python = {})
      : target_(target), python_(python) {}

  void search_globals();
  void search_heap();
  void search_stacks(std::span<const uint64_t> stacks);
  void add(size_t row, std::string_view place);
  const std::set<std::string>& found() const { return found_; }

 private:
  struct Pointer {
    size_t row;
    uint64_t address;
    bool frees() const { return gate::kEntryPoints[row].shape == gate::Shape::kFree; }
  };

  std::vector<Pointer> search(uint64_t address, uint64_t size) const;
  void search_heap_page(uint64_t address);
  bool is_tracemallocs(const Pointer& pointer) const;
  bool is_address_taken(size_t row) const;

  const TargetSurvey& target_;
  gate::Range python_;
  std::set<std::string> found_;
};

void PointerSearch::add(size_t row, std::string_view place) {
  if (row != gate::kRows && gate::kEntryPoints[row].shape <= gate::Shape::kShadowed &&
      found_.size() < kMostSavedPointers)
    found_.insert(fmt::format("{} {}", gate::kEntryPoints[row].name, place));
}

std::vector<PointerSearch::Pointer> PointerSearch::search(uint64_t address, uint64_t size) const {
  const std::string bytes = target_.memory.read_now(address, size);
  const gate::Range functions = target_.redirector->function_span();
  std::vector<Pointer> pointers;
  const char* start = bytes.data();
  for (size_t at = 0, end = bytes.size(); at + sizeof(uint64_t) <= end; at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, start + at, sizeof word);
    if (word < functions.start || word >= functions.end) continue;
    if (const size_t row = target_.redirector->row_of_function(word); row != gate::kRows)
      pointers.push_back({row, address + at});
  }
  return pointers;
}

// From 3.13 every CPython has tracemalloc's hash tables, whose entries are none of the program's memory. Each
// table has two functions of the interpreter's, two optional ones, and then malloc.
bool PointerSearch::is_tracemallocs(const Pointer& pointer) const {
  std::array<uint64_t, 4> before{};
  const std::string bytes = target_.memory.read_now(pointer.address - sizeof before, sizeof before);
  std::memcpy(before.data(), bytes.data(), bytes.size());
  return python_.contains(before[0]) && python_.contains(before[1]);
}

// `free` is left out: it is a common destructor, and the gate notices by itself if that matters.
void PointerSearch::search_heap_page(uint64_t address) {
  for (const Pointer& pointer : search(address, gate::kPageBytes)) {
    if (!pointer.frees() && !is_tracemallocs(pointer)) add(pointer.row, "on the heap");
  }
}

// Whether code outside the C library can get the function's address, rather than only call it.
bool PointerSearch::is_address_taken(size_t row) const {
  return std::ranges::any_of(target_.objects, [&](const NamedObject& named) {
    const RemoteObject& object = named.object;
    if (object.find("__libc_start_main") || target_.redirector->is_allocator_only(object)) return false;
    bool is_taken = false;
    object.for_each_relocation([&](const Elf64_Rela& relocation) {
      const Elf64_Sym symbol = object.symbol(ELF64_R_SYM(relocation.r_info));
      if (is_taken || symbol.st_shndx != SHN_UNDEF) return;
      const bool is_only_called = ELF64_R_TYPE(relocation.r_info) == R_X86_64_JUMP_SLOT;
      is_taken = object.is_named(symbol, "dlsym") ||
                 (!is_only_called && object.is_named(symbol, gate::kEntryPoints[row].name));
    });
    return is_taken;
  });
}

// The dynamic linker leaves dead copies of what it binds, and later frames are built over them.
void PointerSearch::search_stacks(std::span<const uint64_t> stacks) {
  const auto areas = process::parse_areas(read_file(target_.memory.proc_folder() + "/maps").value_or(""));
  std::set<size_t> rows;
  for (const uint64_t stack : stacks) {
    const auto area = std::ranges::upper_bound(areas, stack, {}, &process::Area::end);
    if (area == areas.end() || area->start > stack) continue;
    for (const Pointer& pointer :
         search(stack & -uint64_t{8}, std::min(area->end - stack, kMostScannedPerStack))) {
      if (!pointer.frees()) rows.insert(pointer.row);
    }
  }
  for (const size_t row : rows) {
    if (is_address_taken(row)) add(row, "on a stack");
  }
}

void PointerSearch::search_globals() {
  for (const NamedObject& named : target_.objects) {
    if (target_.redirector->is_allocator_only(named.object) || GateFile::is_gate_path(named.name)) continue;
    named.object.for_each_segment([&](const Elf64_Phdr& segment, const gate::Range& range) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) return;
      const uint64_t bytes = std::min(segment.p_memsz + 7, kMostScannedPerSegment);
      for (const Pointer& pointer : search(range.start & -uint64_t{8}, bytes))
        add(pointer.row, "in " + named.name);
    });
  }
}

void PointerSearch::search_heap() {
  const auto pages = process::PageMap::open(target_.memory.thread());
  if (!pages) return;
  // The objects' own data has been searched, or holds the real functions on purpose, as the gate's does.
  std::vector<gate::Range> skipped;
  if (target_.gate) skipped.push_back({target_.gate->address, target_.gate->address + target_.gate->bytes});
  for (const NamedObject& named : target_.objects) {
    named.object.for_each_segment([&](const Elf64_Phdr& segment, const gate::Range& range) {
      if (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) != 0) skipped.push_back(range);
    });
  }
  uint64_t left = kMostScannedHeap;
  uint64_t guard_end = 0;
  for (const process::Area& area :
       process::parse_areas(read_file(target_.memory.proc_folder() + "/maps").value_or(""))) {
    if (!area.is_accessible && area.end - area.start <= kLargestStackGuard) guard_end = area.end;
    // Stacks are searched apart, and only where they are in use.
    if (!area.is_accessible || area.is_file || area.start == guard_end || area.name == "[stack]") continue;
    const auto resident = pages->resident(area.start, std::min(area.end, area.start + kMostScannedPerArea));
    for (size_t page = 0; resident && page < resident->size(); ++page) {
      const uint64_t address = area.start + page * gate::kPageBytes;
      const auto overlaps = [&](const gate::Range& range) {
        return range.start < address + gate::kPageBytes && range.end > address;
      };
      if (!(*resident)[page] || std::ranges::any_of(skipped, overlaps)) continue;
      search_heap_page(address);
      left -= gate::kPageBytes;
      if (left == 0) return;
    }
  }
}

}  // namespace

std::set<std::string> find_pointers_in_registers(const process::StoppedProcess& process,
                                                 const TargetSurvey& target) {
  PointerSearch search(target);
  for (const process::StoppedThread& thread : process.threads()) {
    const user_regs_struct& r = thread.registers;
    for (const uint64_t value : {r.rbx, r.rbp, r.r12, r.r13, r.r14, r.r15})
      search.add(target.redirector->row_of_function(value), "in a register");
  }
  return search.found();
}

std::set<std::string> find_pointers_in_globals(const TargetSurvey& target) {
  PointerSearch search(target);
  search.search_globals();
  return search.found();
}

std::set<std::string> find_pointers_on_stacks(const TargetSurvey& target, std::span<const uint64_t> stacks) {
  PointerSearch search(target);
  search.search_stacks(stacks);
  return search.found();
}

std::set<std::string> find_pointers_on_heap(const TargetSurvey& target, const gate::Range& python_code) {
  PointerSearch search(target, python_code);
  search.search_heap();
  return search.found();
}

}  // namespace allocprof::inject
