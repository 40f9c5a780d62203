// Turns a table of an allocator's functions into probe points. All mallocs, and the pools of --probe, differ
// only in their functions' names and arguments, so they share the search for a safe and cheap instruction in
// each.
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
  ap_probe signature;
};

// The signatures that allocators share.
inline constexpr ap_probe kLikeMalloc{.role = AP_ROLE_ALLOCATE, .size_argument = 1};
inline constexpr ap_probe kLeafMalloc{.role = AP_ROLE_ALLOCATE, .flags = AP_LEAF, .size_argument = 1};
inline constexpr ap_probe kLikeCalloc{.role = AP_ROLE_ALLOCATE, .size_argument = 2, .count_argument = 1};
inline constexpr ap_probe kLeafCalloc{
    .role = AP_ROLE_ALLOCATE, .flags = AP_LEAF, .size_argument = 2, .count_argument = 1};
inline constexpr ap_probe kLikeRealloc{.role = AP_ROLE_RESIZE, .size_argument = 2, .address_argument = 1};
inline constexpr ap_probe kLikeFree{.role = AP_ROLE_FREE, .address_argument = 1};
inline constexpr ap_probe kLikeMemalign{
    .role = AP_ROLE_ALLOCATE, .size_argument = 2, .alignment_argument = 1};
inline constexpr ap_probe kLikePosixMemalign{
    .role = AP_ROLE_ALLOCATE, .size_argument = 3, .result_argument = 1, .alignment_argument = 2};
inline constexpr ap_probe kLikeValloc{
    .role = AP_ROLE_ALLOCATE, .size_argument = 1, .alignment_argument = AP_PAGE_ALIGNED};
inline constexpr ap_probe kLikePvalloc{.role = AP_ROLE_ALLOCATE,
                                       .flags = AP_WHOLE_PAGES,
                                       .size_argument = 1,
                                       .alignment_argument = AP_PAGE_ALIGNED};
inline constexpr ap_probe kLikeNew{.role = AP_ROLE_ALLOCATE, .flags = AP_RETURNS_PROBED, .size_argument = 1};
inline constexpr ap_probe kLikeAlignedNew{
    .role = AP_ROLE_ALLOCATE, .flags = AP_RETURNS_PROBED, .size_argument = 1, .alignment_argument = 2};

// The symbols of a file that could belong to a malloc. They are read in one pass, since a file may have
// millions.
class MallocSymbols {
 public:
  explicit MallocSymbols(const binary::ElfFile& file);

  const binary::ElfFile& file() const { return file_; }
  const binary::Symbol* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  // CPython has a mimalloc of its own from 3.13, whose blocks are counted as Python's objects.
  bool is_cpython() const { return has("PyObject_Malloc"); }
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

  void add(const binary::Symbol& function, const ap_probe& signature);
  // Leaves out those that the file lacks.
  void add(const MallocSymbols& symbols, std::span<const EntryPoint> entries, std::string_view prefix = "");
  // Adds operator new and delete, unless they are the C++ library's and only call malloc. Call this last.
  void add_cpp_operators(const MallocSymbols& symbols);
  // Call it after everything has been added. Notes each exported function that is named like an entry point
  // and is neither probed nor among `others`. In the allocator's own library, whose name begins with
  // `library`, that is any such function; elsewhere, only one with this `prefix`.
  void note_unknown(const MallocSymbols& symbols, std::string_view library, std::string_view prefix,
                    std::span<const std::string_view> others, Findings& findings);
  // Clears AP_LEAF from each function that, in this build, can reach another that is probed.
  void check_leaves();
  // Adds the allocator to `findings`, or a gap if one of its functions cannot be probed.
  void finish(Findings& findings) &&;

 private:
  Result<> place(const binary::Symbol& function, const ap_probe& signature, Findings& findings);
  Result<> place_exits(const binary::Symbol& function, const ap_probe& signature, Findings& findings);

  const binary::ElfFile& file_;
  binary::ExitFinder exit_finder_;
  Allocator allocator_;
  std::map<uint64_t, std::pair<binary::Symbol, ap_probe>> functions_;  // By address.
  std::set<uint64_t> exits_;
};

}  // namespace allocprof::runtimes
