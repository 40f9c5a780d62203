// A runtime is anything that hands out memory in a target: a malloc, a pool or a garbage collector. Each
// describes itself with a Runtime, and the rest of allocprof knows it only through that description. To add
// one, see docs/collectors.md.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/runtime_traits.h"
#include "bpf/core/events.h"
#include "daemon/binary/elf_file.h"
#include "daemon/runtimes/collector.h"
#include "daemon/runtimes/size_rule.h"

namespace allocprof::runtimes {

// An instruction to probe in a malloc-like allocator.
struct ProbePoint {
  ap_probe meaning{};  // Its role, flags and arguments. The rest is filled in when the probe is made.
  uint64_t file_offset = 0;
  uint64_t semaphore_offset = 0;  // Of a counter in the file that is raised while the point is probed.
};

struct Allocator {
  std::string name;  // The value of the `allocator` label.
  std::vector<ProbePoint> points;
  SizeRule real_size = nullptr;  // Null if the sizes that its probes report are the real ones.
};

// What the runtimes have found in one file.
struct Findings {
  std::vector<Allocator> allocators;
  std::vector<std::string> gaps;  // Heaps in it that cannot be profiled, one sentence each.
  std::vector<Collector> collectors;
  std::string uncovered_runtime;  // The name of the runtime or allocator that one of `gaps` is about.
  std::vector<std::string> unknown_entry_points;  // Functions of its allocators that may allocate or free.
  const Fd* root = nullptr;  // Where paths that the file names are resolved; may be null.
};

class MallocSymbols;

struct Runtime {
  // Looks at one file, and adds to `findings`, which holds what the runtimes before this one have found.
  void (*recognise)(const binary::ElfFile& file, Findings& findings) = nullptr;
  // A malloc has this instead, so that all mallocs share one pass over the file's symbols.
  void (*recognise_malloc)(const MallocSymbols& symbols, Findings& findings) = nullptr;
  RuntimeTraits traits;
};

#define RUNTIME(name) Runtime name##_runtime();
#include "daemon/runtimes/runtimes.def"
#undef RUNTIME

// Shows the file to every runtime.
Findings recognise(const binary::ElfFile& file, const Fd* root = nullptr);

// The traits of all runtimes together.
std::shared_ptr<const RuntimeTraits> all_traits();

}  // namespace allocprof::runtimes
