// Which file is mapped at each code address of one process. The unwinder looks every return address up here.
// It is kept up to date from mapping events, because the process may be gone by the time that a stack is
// read.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "daemon/binary/elf_file.h"

namespace allocprof::process {

// The gate's library is recognised by a section of this name.
constexpr std::string_view kProfilerCodeSection = ".allocprof_gate";

// One version of one file, shared by every process that maps it.
struct Module {
  uint32_t id = 0;                        // Above 0 and never reused.
  std::string path;                       // As the target names it; "[vdso]" or "[anon]" if it has none.
  std::shared_ptr<binary::ElfFile> file;  // Null if it could not be opened or is not ELF.
  std::shared_ptr<const Fd> root;         // The root folder of the first process that mapped it; may be null.
  bool is_program = false;
  bool is_profiler_code = false;  // This is the gate, whose frames are left out of stacks.
  std::string problem;            // Why there is no `file`, if there should have been one.
  uint32_t first_pid = 0;         // The first process that mapped it.
};

struct Mapping {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t file_offset = 0;
  std::shared_ptr<const Module> module;
};

// Returns what lies of `mapping` between the two addresses.
Mapping part_of(const Mapping& mapping, uint64_t start, uint64_t end);

class AddressSpace {
 public:
  // Replaces whatever the range held. False if it began with the same file already.
  bool map(Mapping mapping);
  const Mapping* find(uint64_t address) const;
  const std::vector<Mapping>& mappings() const { return mappings_; }

  // A program may copy its code onto huge pages, and map those where its file was. Such code is the file's to
  // the unwinder, but has no uprobes, so mappings() and find() still give the pages as they are.
  const Mapping* find_code(uint64_t address) const;
  const std::vector<Mapping>& moved_code() const { return moved_code_; }
  void add_moved_code(Mapping origin);
  // Whether pages without a file have taken a file's place since the last call. For a library, only /proc can
  // tell if they hold its code, or other code where it was unloaded.
  bool take_displaced_file() { return std::exchange(has_displaced_file_, false); }

 private:
  std::vector<Mapping> mappings_;  // Sorted and disjoint.
  std::vector<Mapping> moved_code_;
  bool has_displaced_file_ = false;
};

}  // namespace allocprof::process
