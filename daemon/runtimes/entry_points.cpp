#include "daemon/runtimes/entry_points.h"

#include <fmt/core.h>

#include <algorithm>

#include "daemon/binary/probe_site.h"

namespace allocprof::runtimes {
namespace {

// Even the nothrow forms run the program's new-handler, which may throw.
constexpr EntryPoint kCppOperators[] = {
    {"_Znwm", kLikeNew},
    {"_Znam", kLikeNew},
    {"_ZnwmRKSt9nothrow_t", kLikeNew},
    {"_ZnamRKSt9nothrow_t", kLikeNew},
    {"_ZnwmSt11align_val_t", kLikeAlignedNew},
    {"_ZnamSt11align_val_t", kLikeAlignedNew},
    {"_ZnwmSt11align_val_tRKSt9nothrow_t", kLikeAlignedNew},
    {"_ZnamSt11align_val_tRKSt9nothrow_t", kLikeAlignedNew},
    {"_ZdlPv", kLikeFree},
    {"_ZdaPv", kLikeFree},
    {"_ZdlPvm", kLikeFree},
    {"_ZdaPvm", kLikeFree},
    {"_ZdlPvRKSt9nothrow_t", kLikeFree},
    {"_ZdaPvRKSt9nothrow_t", kLikeFree},
    {"_ZdlPvSt11align_val_t", kLikeFree},
    {"_ZdaPvSt11align_val_t", kLikeFree},
    {"_ZdlPvmSt11align_val_t", kLikeFree},
    {"_ZdaPvmSt11align_val_t", kLikeFree},
    {"_ZdlPvSt11align_val_tRKSt9nothrow_t", kLikeFree},
    {"_ZdaPvSt11align_val_tRKSt9nothrow_t", kLikeFree},
};

bool has_any(std::string_view name, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [name](std::string_view part) { return name.find(part) != name.npos; });
}

bool is_cpp_operator(std::string_view name) {
  return name.starts_with("_Znw") || name.starts_with("_Zna") || name.starts_with("_Zdl") ||
         name.starts_with("_Zda");
}

bool could_be_of_malloc(std::string_view name) {
  if (name.starts_with("_Z")) return is_cpp_operator(name);
  return name.starts_with("mi_") || name.starts_with("tc_") ||
         has_any(name, {"alloc", "free", "memalign", "morecore", "size_tab", "__dls", "strdup", "strndup"});
}

// A C library has many other functions with such words in their names, as fallocate and freeaddrinfo are.
bool is_named_like_entry_point(std::string_view name, bool is_libc) {
  if (is_libc) {
    return name.starts_with("free_") || name.starts_with("aligned_") ||
           (!name.starts_with('_') && has_any(name, {"malloc", "calloc", "realloc", "memalign"}));
  }
  return is_cpp_operator(name) || has_any(name, {"alloc", "free", "memalign", "dup", "_new", "tc_delete"});
}

}  // namespace

MallocSymbols::MallocSymbols(const binary::ElfFile& file) : file_(file) {
  const auto rank = [](const binary::Symbol& symbol) {
    return std::pair(!symbol.is_old_version, !symbol.is_local);
  };
  file.for_each_symbol([&](const binary::Symbol& symbol) {
    if (!could_be_of_malloc(symbol.name)) return;
    const auto [known, is_new] = symbols_.try_emplace(symbol.name, symbol);
    if (!is_new && rank(symbol) > rank(known->second)) known->second = symbol;
  });
}

const binary::Symbol* MallocSymbols::find(std::string_view name) const {
  const auto found = symbols_.find(name);
  return found == symbols_.end() ? nullptr : &found->second;
}

AllocatorBuilder::AllocatorBuilder(const binary::ElfFile& file, std::string name, SizeRule real_size)
    : file_(file), exit_finder_(file), allocator_{.name = std::move(name), .real_size = real_size} {}

void AllocatorBuilder::add(const binary::Symbol& function, const ap_probe& signature) {
  if (function.is_function) functions_.try_emplace(function.address, function, signature);
}

void AllocatorBuilder::add(const MallocSymbols& symbols, std::span<const EntryPoint> entries,
                           std::string_view prefix) {
  for (const EntryPoint& entry : entries) {
    if (const auto* symbol = symbols.find(std::string(prefix).append(entry.symbol)))
      add(*symbol, entry.signature);
  }
}

void AllocatorBuilder::add_cpp_operators(const MallocSymbols& symbols) {
  const binary::Symbol* plain_new = symbols.find("_Znwm");
  const binary::Symbol* malloc = symbols.find("malloc");
  if (plain_new == nullptr) return;
  if (malloc == nullptr || !functions_.contains(malloc->address)) {
    const auto exits = exit_finder_.find(*plain_new);
    if (!exits || exits->imports.contains("malloc") || (malloc && exits->callees.contains(malloc->address)))
      return;
  }
  add(symbols, kCppOperators);
}

Result<> AllocatorBuilder::place_exits(const binary::Symbol& function, const ap_probe& signature,
                                       Findings& findings) {
  const auto exits = exit_finder_.find(function);
  if (!exits) return fail(exits.error());
  const auto add_exit = [&](uint64_t address, uint8_t role) {
    const auto offset = file_.offset_of_address(address);
    // The kernel emulates a jump, but steps through a `ret`.
    const uint8_t flags = role == AP_ROLE_RETURN ? AP_LEAF | AP_SINGLE_STEPPED : AP_LEAF;
    if (offset && exits_.insert(address).second)
      allocator_.points.push_back({{.role = role, .flags = flags}, *offset});
  };
  for (const uint64_t address : exits->returns) add_exit(address, AP_ROLE_RETURN);
  // The known allocators leave in other ways only when memory has run out.
  if ((signature.flags & AP_POOL) == 0) return {};
  for (const uint64_t address : exits->jumps_out) add_exit(address, AP_ROLE_HAND_OVER);
  if (exits->jumps_through_pointer && signature.role != AP_ROLE_BACK_POOL) {
    findings.gaps.push_back(
        fmt::format("{} in {} can end by jumping through a pointer, and blocks that it gives that way are "
                    "missed; add the "
                    "function that it jumps to to --probe.",
                    function.name, file_.path()));
  }
  return {};
}

Result<> AllocatorBuilder::place(const binary::Symbol& function, const ap_probe& signature,
                                 Findings& findings) {
  const bool frees = signature.role == AP_ROLE_FREE;
  const uint8_t alignment =
      signature.alignment_argument == AP_PAGE_ALIGNED ? 0 : signature.alignment_argument;
  const auto site = binary::choose_probe_site(
      file_, function,
      {.arguments = std::max({signature.size_argument, signature.count_argument, signature.address_argument,
                              signature.result_argument, alignment}),
       .return_probe = !frees && signature.role != AP_ROLE_RELEASE_HEAP,
       .may_miss_null = frees && signature.address_argument == 1});
  if (!site) return fail(site.error());
  const auto offset = file_.offset_of_address(site->address);
  if (!offset) return fail("it lies outside the file");
  allocator_.points.push_back({signature, *offset});
  if (!site->emulated) allocator_.points.back().meaning.flags |= AP_SINGLE_STEPPED;
  return (signature.flags & AP_RETURNS_PROBED) != 0 ? place_exits(function, signature, findings) : Result<>();
}

void AllocatorBuilder::note_unknown(const MallocSymbols& symbols, std::string_view library,
                                    std::string_view prefix, std::span<const std::string_view> others,
                                    Findings& findings) {
  // These only ask or advise, in every allocator that has them.
  constexpr std::string_view kQueries[] = {
      "malloc_usable_size", "malloc_size", "malloc_good_size", "malloc_stats",
      "malloc_info",        "malloc_trim", "nallocx"};
  const bool is_own_library = file_.soname().starts_with(library);
  const bool is_libc = symbols.has("__default_morecore") || symbols.has("__dls3");
  for (const auto& [name, symbol] : symbols.all()) {
    const bool has_prefix = !prefix.empty() && name.starts_with(prefix);
    if (!symbol.is_function || !symbol.is_exported || symbol.is_old_version ||
        !(is_own_library || has_prefix))
      continue;
    const std::string_view plain = std::string_view(name).substr(has_prefix ? prefix.size() : 0);
    const auto is_listed = [&](std::string_view other) { return other == name || other == plain; };
    if (!is_named_like_entry_point(name, is_libc) || functions_.contains(symbol.address) ||
        std::ranges::any_of(kQueries, is_listed) || std::ranges::any_of(others, is_listed)) {
      continue;
    }
    findings.unknown_entry_points.push_back(name);
  }
}

void AllocatorBuilder::check_leaves() {
  for (auto& [address, entry] : functions_) {
    auto& [function, signature] = entry;
    if ((signature.flags & AP_LEAF) == 0) continue;
    const auto exits = exit_finder_.find(function);
    const auto is_reached = [&](const auto& other) {
      return exits->callees.contains(other.first) || exits->jump_targets.contains(other.first) ||
             exits->imports.contains(other.second.first.name);
    };
    if (!exits || std::ranges::any_of(functions_, is_reached)) signature.flags ^= AP_LEAF;
  }
}

void AllocatorBuilder::finish(Findings& findings) && {
  for (const auto& [address, entry] : functions_) {
    const auto& [function, signature] = entry;
    const auto target = exit_finder_.forwards_to(address);
    if (target && *target != address && functions_.contains(*target) && (signature.flags & AP_POOL) == 0)
      continue;
    if (const auto placed = place(function, signature, findings); !placed) {
      findings.gaps.push_back(fmt::format("The {} heap is not covered: {} in {} cannot be probed: {}.",
                                          allocator_.name, function.name, file_.path(),
                                          placed.error().message));
      return;
    }
  }
  if (!allocator_.points.empty()) findings.allocators.push_back(std::move(allocator_));
}

}  // namespace allocprof::runtimes
