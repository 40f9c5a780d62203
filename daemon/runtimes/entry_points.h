// Turns a table of allocator functions into probe points.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string_view>

#include "daemon/binary/exits.h"
#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {

struct EntryPoint {
  std::string_view symbol;
  Signature signature;
};

// The signatures that allocators share.
inline constexpr Signature kLikeMalloc{.size = 1};
inline constexpr Signature kLeafMalloc{.size = 1, .is_leaf = true};
inline constexpr Signature kLikeCalloc{.size = 2, .count = 1};
inline constexpr Signature kLeafCalloc{.size = 2, .count = 1, .is_leaf = true};
inline constexpr Signature kLikeRealloc{.role = Role::kResize, .size = 2, .address = 1};
inline constexpr Signature kLikeFree{.role = Role::kFree, .address = 1};
inline constexpr Signature kLikeMemalign{.size = 2, .alignment = 1};
inline constexpr Signature kLikePosixMemalign{.size = 3, .result = 1, .alignment = 2};
inline constexpr Signature kLikeValloc{.size = 1, .alignment = kPageAligned};
inline constexpr Signature kLikePvalloc{.size = 1, .whole_pages = true, .alignment = kPageAligned};
inline constexpr Signature kLikeNew{.size = 1, .may_throw = true};
inline constexpr Signature kLikeAlignedNew{.size = 1, .alignment = 2, .may_throw = true};

// Those of a file's symbols that could belong to a malloc, read in one pass.
class MallocSymbols {
 public:
  explicit MallocSymbols(const binary::ElfFile& file);

  const binary::ElfFile& file() const { return file_; }
  const binary::Symbol* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  const auto& all() const { return symbols_; }

 private:
  const binary::ElfFile& file_;
  std::map<std::string, binary::Symbol, std::less<>> symbols_;
};

// Gathers the functions of one allocator. Aliases get one probe, and one that only jumps to another gets
// none.
class AllocatorBuilder {
 public:
  AllocatorBuilder(const binary::ElfFile& file, std::string name, SizeRule real_size);

  void add(const binary::Symbol& function, const Signature& signature);
  // Leaves out those that the file lacks.
  void add(const MallocSymbols& symbols, std::span<const EntryPoint> entries, std::string_view prefix = "");
  // Unless they are the C++ library's, in front of another malloc. Call after the other functions are added.
  void add_cpp_operators(const MallocSymbols& symbols);
  // For an allocator whose leaves are leaves only where the compiler has inlined what they call.
  void check_leaves();
  // Adds the allocator to `findings`, or a gap if one of its functions cannot be probed.
  void finish(Findings& findings) &&;

 private:
  Result<> place(const binary::Symbol& function, const Signature& signature, Findings& findings);
  Result<> place_exits(const binary::Symbol& function, const Signature& signature, Findings& findings);

  const binary::ElfFile& file_;
  binary::ExitFinder exit_finder_;
  Allocator allocator_;
  std::map<uint64_t, std::pair<binary::Symbol, Signature>> functions_;  // By address.
  std::set<uint64_t> exits_;
};

}  // namespace allocprof::runtimes
