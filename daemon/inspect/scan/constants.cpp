#include "daemon/inspect/scan/constants.h"

#include <fmt/core.h>

#include "daemon/binary/debug_files.h"

namespace allocprof::inspect {
namespace {

std::vector<binary::Symbol> read_data_symbols(const LoadedFile& file) {
  std::vector<binary::Symbol> symbols;
  if (file.elf() == nullptr) return symbols;
  const auto add = [&](const binary::Symbol& symbol) {
    if (!symbol.is_function && !symbol.is_thread_local && symbol.size != 0) symbols.push_back(symbol);
  };
  file.elf()->for_each_symbol(add);
  if (const auto debug = binary::find_debug_files(*file.elf(), file.module->root.get()).separate)
    debug->for_each_symbol(add);
  // Of aliases the shortest comes last, which is the one that a lookup finds.
  std::ranges::sort(symbols, {}, [](const binary::Symbol& symbol) {
    return std::pair(symbol.address, -std::ssize(symbol.name));
  });
  return symbols;
}

}  // namespace

uint64_t Constants::word(uint64_t address) {
  constexpr size_t kMostRemembered = 1 << 17;
  if (reader_.page(address) != nullptr) return reader_.word(address);
  if (file_at(address) == nullptr) return 0;
  if (words_.size() >= kMostRemembered) words_.clear();
  const auto [known, is_new] = words_.try_emplace(address - address % kWordBytes);
  if (is_new && !source_.read_constant(known->first, std::as_writable_bytes(std::span(&known->second, 1))))
    known->second = 0;
  return known->second;
}

std::string Constants::text(uint64_t address, size_t limit) {
  std::string bytes;
  for (; bytes.size() <= limit; address++) {
    const auto byte = static_cast<char>(word(address) >> address % kWordBytes * 8);
    if (byte == 0) return bytes;
    bytes += byte;
  }
  return "";
}

const binary::Symbol* Constants::symbol_at(const LoadedFile& file, uint64_t address) {
  const auto [entry, is_new] = symbols_.try_emplace(&file);
  if (is_new) entry->second = read_data_symbols(file);
  const auto after =
      std::ranges::upper_bound(entry->second, address - file.bias, {}, &binary::Symbol::address);
  return after != entry->second.begin() && after[-1].range().contains(address - file.bias) ? &after[-1]
                                                                                           : nullptr;
}

std::string Constants::offset_name(const LoadedFile& file, uint64_t address) {
  return fmt::format("{}+{:#x}", file.name, address - file.bias);
}

}  // namespace allocprof::inspect
