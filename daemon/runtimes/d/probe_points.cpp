#include "daemon/runtimes/d/probe_points.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "bpf/runtimes/d/d_runtime.h"
#include "daemon/binary/instruction.h"

namespace allocprof::runtimes::d {
namespace {

using binary::Instruction;
using Code = std::map<size_t, Instruction>;  // By offset.

struct Function {
  std::string_view name;
  std::string_view symbol;  // After the prefix. It spells out the parameters, so they are checked too.
  d_role entry_role;
  unsigned arguments;
  uint32_t exit_role = 0;
  std::vector<uint64_t> offsets_used = {};  // Of fields that the probes read, and that its code must name.
};

std::vector<Function> probed_functions() {
  return {
      {"freeNoSync", "14ConservativeGC10freeNoSyncMFNbNiPvZv", D_FREE, 2},
      {"sweep", "3Gcx5sweepMFNbZm", D_SWEEP, 1, 0, {D_STATE_POOLS, D_POOL_PAGE_COUNT, D_POOL_MARKS}},
      {"fullcollect", "3Gcx11fullcollectMFNbbbbZm", D_COLLECTION, 2},
      {"extendNoSync",
       "14ConservativeGC12extendNoSyncMFNbPvmmxC8TypeInfoZm",
       D_RESIZE,
       2,
       D_RESIZED,
       {D_GC_STATE, D_POOL_PAGE_KINDS, D_POOL_PAGE_RUNS}},
      {"reallocNoSync", "14ConservativeGC13reallocNoSyncMFNbPvmKkKmxC8TypeInfoZQt", D_RESIZE, 2, D_RESIZED},
      {"bigAlloc", "3Gcx8bigAllocMFNbmKmkxC8TypeInfoZPv", D_LARGE_ALLOCATION, 5, D_ALLOCATED},
      {"smallAlloc",
       "3Gcx10smallAllocMFNbmKmkxC8TypeInfoZPv",
       D_SMALL_ALLOCATION,
       5,
       D_ALLOCATED,
       {D_STATE_FREE_LISTS, D_POOL_SHIFT}},
  };
}

const binary::Symbol* symbol_named(std::span<const binary::Symbol> symbols, std::string_view rest) {
  const auto found = std::ranges::find_if(symbols, [&](const binary::Symbol& symbol) {
    return symbol.name.substr(kCollectorPrefix.size()) == rest;
  });
  return found == symbols.end() ? nullptr : &*found;
}

Result<> check_tables(const binary::ElfFile& file, std::span<const binary::Symbol> symbols) {
  // The linker may have dropped these two.
  for (const auto& [name, size] :
       {std::pair{"3Gcx6__initZ", D_STATE_BYTES}, {"4Pool6__initZ", D_POOL_BYTES}}) {
    const binary::Symbol* initial = symbol_named(symbols, name);
    if (initial != nullptr && initial->size != size) return fail("its structures have other sizes");
  }
  const binary::Symbol* sizes = symbol_named(symbols, "7binsizeyG15s");
  if (sizes == nullptr) return fail("it has no table of block sizes");
  const auto bytes = file.read(sizes->address, sizeof d_bin_sizes);
  if (!bytes || std::memcmp(bytes->data(), d_bin_sizes, sizeof d_bin_sizes) != 0)
    return fail("it has other block sizes");
  return {};
}

Code decode_function(const binary::ElfFile& file, const binary::Symbol& function) {
  constexpr uint64_t kLargest = 65536;
  const auto bytes = file.read(function.address, std::min(function.size, kLargest));
  Code code;
  for (size_t offset = 0; bytes && offset < bytes->size();) {
    const auto instruction = binary::decode(*bytes, offset);
    if (!instruction) return {};
    code.emplace(offset, *instruction);
    offset = instruction->next();
  }
  return code;
}

bool names_offset(const Code& code, uint64_t offset) {
  return std::ranges::any_of(code, [offset](const auto& entry) {
    const auto& raw = entry.second.decoded.raw;
    return static_cast<uint64_t>(raw.disp.value) == offset ||
           (raw.imm[0].is_relative == 0 && raw.imm[0].value.u == offset);
  });
}

bool is_jump(const Instruction& instruction) {
  const ZydisInstructionCategory category = instruction.decoded.meta.category;
  return category == ZYDIS_CATEGORY_COND_BR || category == ZYDIS_CATEGORY_UNCOND_BR;
}

// smallAlloc tests the head of a free list, and refills the list if it is empty. Gives the instructions by
// which that slow path rejoins the fast one, or none if the code is not of this shape.
std::vector<const Instruction*> find_rejoins(const Code& code) {
  const auto test =
      std::ranges::adjacent_find(code, [](const auto&, const auto& next) { return is_jump(next.second); });
  if (test == code.end() || !test->second.is(ZYDIS_MNEMONIC_TEST)) return {};
  const ZydisRegister head = test->second.operands[0].reg.value;
  const Instruction& choice = std::next(test)->second;
  if (!choice.is(ZYDIS_MNEMONIC_JZ) && !choice.is(ZYDIS_MNEMONIC_JNZ)) return {};
  size_t fast = choice.next(), slow = choice.branch_target().value_or(0);
  if (choice.is(ZYDIS_MNEMONIC_JNZ)) std::swap(fast, slow);
  const auto pop = code.find(fast);
  if (pop == code.end() || !pop->second.has_memory(1) || pop->second.operands[1].mem.base != head) return {};

  std::vector<const Instruction*> rejoins;
  std::set<size_t> seen{fast};
  for (std::vector<size_t> pending{slow}; !pending.empty();) {
    const auto at = code.find(pending.back());
    pending.pop_back();
    if (at == code.end()) return {};
    if (!seen.insert(at->first).second) continue;
    const Instruction& instruction = at->second;
    if (instruction.is(ZYDIS_MNEMONIC_RET)) return {};
    const size_t known = pending.size();
    if (is_jump(instruction)) pending.push_back(instruction.branch_target().value_or(SIZE_MAX));
    if (!instruction.is(ZYDIS_MNEMONIC_JMP) && !instruction.is_trap()) pending.push_back(instruction.next());
    if (std::ranges::count(std::span(pending).subspan(known), fast) != 0) rejoins.push_back(&instruction);
  }
  return rejoins;
}

Result<> add_points(const binary::ElfFile& file, const Function& function, const binary::Symbol& symbol,
                    std::vector<CollectorPoint>& points) {
  const Code code = decode_function(file, symbol);
  if (!std::ranges::all_of(function.offsets_used,
                           [&](uint64_t offset) { return names_offset(code, offset); }))
    return fail("it uses other offsets");
  const auto entry = entry_point(file, symbol, function.entry_role, function.arguments);
  if (!entry) return fail(entry.error());

  const auto rejoins =
      function.entry_role == D_SMALL_ALLOCATION ? find_rejoins(code) : std::vector<const Instruction*>();
  for (const Instruction* rejoin : rejoins)
    points.push_back(
        {.address = symbol.address + rejoin->offset, .role = D_REFILLED, .emulated = is_jump(*rejoin)});
  if (rejoins.empty() && function.exit_role != 0) {
    const auto exits = exit_points(file, symbol, function.exit_role);
    if (!exits) return fail(exits.error());
    points.insert(points.end(), exits->begin(), exits->end());
  }
  points.push_back(*entry);
  return {};
}

}  // namespace

bool has_collector(std::span<const binary::Symbol> symbols) {
  return std::ranges::any_of(symbols, [](const binary::Symbol& symbol) {
    return symbol.is_function && symbol.name.substr(kCollectorPrefix.size()).starts_with("3Gcx");
  });
}

Result<Collector> describe_collector(const binary::ElfFile& file, std::span<const binary::Symbol> symbols) {
  Collector collector{.name = "d"};
  for (const Function& function : probed_functions()) {
    const binary::Symbol* symbol = symbol_named(symbols, function.symbol);
    const auto added = symbol != nullptr ? add_points(file, function, *symbol, collector.points)
                                         : fail("it is missing, or takes other parameters");
    if (!added) return fail(fmt::format("as for {}, {}", function.name, added.error().message));
  }
  const binary::Symbol* counter = symbol_named(symbols, "14numCollectionsm");
  if (counter == nullptr) return fail("it has no count of collections");
  collector.parameters[D_COLLECTION_COUNTER] = counter->address;
  return check_tables(file, symbols).map([&] { return std::move(collector); });
}

}  // namespace allocprof::runtimes::d
