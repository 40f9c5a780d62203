// What allocprof knows about an allocator: how to recognise its file, and where to probe it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/binary/elf_file.h"
#include "daemon/runtimes/collector.h"
#include "daemon/runtimes/size_rule.h"

namespace allocprof::runtimes {

enum class Role {
  kAllocate,
  kResize,
  kFree,
  kBackPool,     // Gets memory for a pool, and hands none out.
  kReleaseHeap,  // Frees blocks without naming them.
  kReturn,       // A `ret` of a function that may throw.
  kHandOver,     // Its tail call into another file.
  kReportAllocation,
  kReportFree,
};

// In place of an argument that holds the alignment.
inline constexpr uint8_t kPageAligned = 7;

// How a function takes and gives blocks. Arguments are numbered from 1; 0 is none.
struct Signature {
  Role role = Role::kAllocate;
  uint8_t size = 0;
  uint8_t count = 0;
  uint8_t address = 0;
  uint8_t result = 0;  // Points to where the block is stored; the function then returns 0 for success.
  bool whole_pages = false;
  // Never reaches another probed function, so an unsampled call needs no return probe.
  bool is_leaf = false;
  uint8_t alignment = 0;
  bool log_alignment = false;   // The alignment is a logarithm, in the low six bits of its argument.
  bool returns_size = false;    // Resizes in place, and returns the size that the block has now.
  bool may_throw = false;       // So its `ret` instructions are probed, in place of its return address.
  uint32_t fixed_size = 0;      // Of each block, if no argument gives it.
  bool is_pool = false;         // What it allocates from other allocators is not counted.
  bool returns_string = false;  // Whose length gives the size.
};

// Where a USDT probe keeps an argument.
struct Operand {
  enum class Kind : uint8_t { kConstant, kRegister, kMemory };
  Kind kind = Kind::kConstant;
  uint8_t bytes = 8;
  uint8_t register_offset = 0;  // Among a thread's saved registers.
  int32_t value = 0;            // The constant, or the displacement.

  bool operator==(const Operand&) const = default;
};

struct ProbePoint {
  std::string function;
  Signature signature;
  uint64_t file_offset = 0;
  bool emulated = false;
  uint64_t semaphore_offset = 0;      // Of a counter in the file that is raised while the point is probed.
  std::array<Operand, 3> operands{};  // For the roles that report: address, size and weighted size.
};

struct Allocator {
  std::string name;  // The value of the `allocator` label.
  std::vector<ProbePoint> points;
  SizeRule real_size = nullptr;  // Null if the sizes that its probes report are the real ones.
};

// What the runtimes make of one file.
struct Findings {
  std::vector<Allocator> allocators;
  std::vector<std::string> gaps;  // Heaps in it that cannot be profiled, one sentence each.
  std::vector<Collector> collectors;
  const Fd* root = nullptr;  // Where paths that the file names are resolved; may be null.
};

// Adds to `findings`, which holds what the runtimes before it in the list have found.
using Recogniser = void (*)(const binary::ElfFile& file, Findings& findings);

Findings recognise(const binary::ElfFile& file, const Fd* root = nullptr);

}  // namespace allocprof::runtimes
