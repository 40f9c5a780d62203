// Whole ELF files: what the daemon reads of them itself, and what its symbol worker does.
#include <array>

#include "daemon/binary/code_rules.h"
#include "daemon/binary/demangle.h"
#include "daemon/binary/exits.h"
#include "daemon/binary/probe_site.h"
#include "daemon/binary/symbol_table.h"
#include "daemon/binary/symbolizer.h"
#include "daemon/runtimes/runtime.h"
#include "tests/fuzz/target.h"

namespace allocprof::fuzz {
namespace {

std::vector<binary::Symbol> first_functions(const binary::ElfFile& file) {
  constexpr size_t kMost = 12;
  std::vector<binary::Symbol> functions;
  file.for_each_symbol([&](const binary::Symbol& symbol) {
    if (symbol.is_function && functions.size() < kMost) functions.push_back(symbol);
  });
  return functions;
}

bool unwinds(const binary::UnwindTable& table, uint64_t address) {
  const auto rule = table.find(address);
  const binary::Registers registers{.values = {address}, .known = binary::Registers::kAll};
  if (rule) binary::apply(*rule, registers, [](uint64_t at) { return std::optional(~at); });
  return rule.has_value();
}

Seeds elf_seeds() {
  return {sample("features.so"), sample("no-search-table.so"), sample("debug-frame.so"),
          sample("allocator.so"), sample("minidebuginfo.so")};
}

bool run_elf(Bytes input) {
  const auto file = elf_from(input);
  if (!file) return false;
  file->soname();
  file->interpreter();
  file->needed_libraries();
  file->was_overwritten();
  file->find_relocations({});
  file->usdt_probes();
  binary::supplement_link(*file);
  runtimes::recognise(*file);

  const binary::SymbolTable symbols(std::array<const binary::ElfFile*, 1>{file.get()});
  const binary::UnwindTable eh_frame(*file, binary::UnwindTable::Format::kEhFrame);
  const binary::UnwindTable debug_frame(*file, binary::UnwindTable::Format::kDebugFrame);
  binary::ExitFinder exits(*file);
  bool found_rule = false;
  for (const binary::Symbol& function : first_functions(*file)) {
    symbols.find(function.address);
    (void)exits.find(function);
    for (const uint64_t address : {function.address, function.address + function.size - 1})
      found_rule |= unwinds(eh_frame, address) || unwinds(debug_frame, address);
  }
  return found_rule;
}

Seeds dwarf_seeds() { return {sample("dwarf5.so"), sample("dwarf4.so"), sample("zstd.so")}; }

bool run_dwarf(Bytes input) {
  const auto file = elf_from(input);
  if (!file) return false;
  binary::Symbolizer symbolizer(file, {}, {});
  bool found_line = false;
  for (const binary::Symbol& function : first_functions(*file)) {
    for (const uint64_t address : {function.address, function.address + function.size / 2}) {
      const auto lines = symbolizer.find(file->offset_of_address(address).value_or(0));
      require(!lines.empty(), "an address has at least one line");
      found_line |= lines[0].line != 0;
    }
  }
  return found_line;
}

Seeds symbol_seeds() {
  return {"_ZNSt6vectorIiSaIiEE9push_backERKi.part.0", "_ZN5alloc3vec3Vec4push17h0123456789abcdefE",
          "_D3app4workFiZv"};
}

bool run_symbol(Bytes input) { return binary::display_name(text_of(input)) != text_of(input); }

constexpr Part kNameParts[] = {{dwarf_seeds, run_dwarf}, {symbol_seeds, run_symbol}};

}  // namespace

const FuzzTarget kElf{"elf", elf_seeds, run_elf};
const FuzzTarget kNames{"names", [] { return seeds_of(kNameParts); },
                        [](Bytes input) { return run_one_of(kNameParts, input); }};

}  // namespace allocprof::fuzz
