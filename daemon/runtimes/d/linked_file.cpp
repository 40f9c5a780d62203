#include "daemon/runtimes/d/linked_file.h"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "daemon/runtimes/collector.h"

namespace allocprof::runtimes::d {
namespace {

// A name comes from the target, so its length is bounded.
constexpr uint64_t kLongestName = 4096;

template <class Value>
Value value_in(const binary::ElfFile& file, uint64_t address) {
  Value value{};
  if (const auto bytes = file.read(address, sizeof value)) std::memcpy(&value, bytes->data(), sizeof value);
  return value;
}

bool names_type_information(std::string_view symbol) {
  return symbol.ends_with("__ClassZ") || symbol.ends_with("__InterfaceZ") ||
         ((symbol.ends_with("__initZ") || symbol.ends_with("__vtblZ")) &&
          symbol.find("TypeInfo") != symbol.npos);
}

}  // namespace

bool holds_d_code(const binary::ElfFile& file) {
  return file.has_section("__minfo") || file.has_section("minfo");
}

LinkedFile::LinkedFile(const binary::ElfFile& file) {
  // This bounds the work on a hostile file. Phobos's table is far smaller.
  constexpr uint64_t kLargestTable = uint64_t{64} << 20;
  if (!holds_d_code(file)) return;
  symbols_at_ = file.find_section(".dynsym").value_or(binary::Section{}).address;
  names_at_ = file.find_section(".dynstr").value_or(binary::Section{}).address;
  for (const char* name : {".rela.dyn", ".rela.plt"}) {
    const auto section = file.find_section(name);
    if (!section || section->size > kLargestTable) continue;
    const auto table = file.read_section(*section).value_or(std::vector<uint8_t>());
    for (size_t at = 0; at + sizeof(Elf64_Rela) <= table.size(); at += sizeof(Elf64_Rela)) {
      Elf64_Rela entry{};
      std::memcpy(&entry, &table[at], sizeof entry);
      const auto symbol = static_cast<uint32_t>(ELF64_R_SYM(entry.r_info));
      if (ELF64_R_TYPE(entry.r_info) == R_X86_64_COPY) {
        copies_[entry.r_offset] = symbol;
      } else {
        relocations_[entry.r_offset] = {symbol, static_cast<uint64_t>(entry.r_addend)};
      }
    }
  }
  file.for_each_symbol([this](const binary::Symbol& symbol) {
    if (symbol.is_exported && names_type_information(symbol.name)) exports_[symbol.name] = symbol.address;
  });
}

std::string LinkedFile::symbol_name(const binary::ElfFile& file, uint32_t number) const {
  if (number == 0) return {};
  const auto symbol = value_in<Elf64_Sym>(file, symbols_at_ + number * sizeof(Elf64_Sym));
  const uint64_t offset = file.offset_of_address(names_at_ + symbol.st_name).value_or(file.size());
  std::string name(std::min(kLongestName, file.size() - std::min(offset, file.size())), '\0');
  if (!file.read_into(offset, std::as_writable_bytes(std::span(name)))) name.clear();
  name.resize(std::strlen(name.c_str()));
  return name.empty() ? "?" : name;
}

LinkedFile::Pointee LinkedFile::pointee(const binary::ElfFile& file, uint64_t address) const {
  const auto found = relocations_.find(address);
  if (found == relocations_.end()) return {"", value_in<uint64_t>(file, address)};
  return {symbol_name(file, found->second.symbol), found->second.addend};
}

std::optional<LinkedFile::Pointee> LinkedFile::original_of(const binary::ElfFile& file,
                                                           uint64_t address) const {
  const auto after = copies_.upper_bound(address);
  if (after == copies_.begin()) return std::nullopt;
  const auto& [start, number] = *std::prev(after);
  if (address - start >= value_in<Elf64_Sym>(file, symbols_at_ + number * sizeof(Elf64_Sym)).st_size)
    return std::nullopt;
  return Pointee{symbol_name(file, number), address - start};
}

std::optional<uint64_t> LinkedFile::exported(const std::string& symbol) const {
  const auto found = exports_.find(symbol);
  return found == exports_.end() ? std::nullopt : std::optional(found->second);
}

std::shared_ptr<const LinkedFile> StaticMemory::linked(const process::Module& module) {
  // The cache outlives the processes that fill it, so it is bounded.
  constexpr size_t kMaxFiles = 1024;
  if (const auto known = files_.find(module.id); known != files_.end()) return known->second;
  if (files_.size() >= kMaxFiles) files_.clear();
  return files_[module.id] = std::make_shared<const LinkedFile>(*module.file);
}

ModuleAddress StaticMemory::place_of(uint64_t address_in_process) const {
  for (const process::Mapping& mapping : space_.mappings()) {
    const auto bias = bias_of(mapping);
    if (!bias) continue;
    const uint64_t address = address_in_process - *bias;
    for (const binary::Segment& segment : mapping.module->file->segments()) {
      if (segment.type == PT_LOAD && address - segment.address < segment.memory_size)
        return {mapping.module.get(), address};
    }
  }
  return {};
}

// Definitions of one symbol all say the same, so any will do.
ModuleAddress StaticMemory::resolve(const LinkedFile::Pointee& pointee, const process::Module* other_than) {
  for (const process::Mapping& mapping : space_.mappings()) {
    const process::Module* module = mapping.module.get();
    if (module == other_than || !module->file) continue;
    if (const auto address = linked(*module)->exported(pointee.symbol))
      return {module, *address + pointee.addend};
  }
  return {};
}

ModuleAddress StaticMemory::original(ModuleAddress place) {
  if (place.module == nullptr) return {};
  const auto source = linked(*place.module)->original_of(*place.module->file, place.address);
  return source ? resolve(*source, place.module) : place;
}

ModuleAddress StaticMemory::pointer_at(ModuleAddress place) {
  place = original(place);
  if (place.module == nullptr) return {};
  const auto pointee = linked(*place.module)->pointee(*place.module->file, place.address);
  if (!pointee.symbol.empty()) return resolve(pointee, nullptr);
  return pointee.addend == 0 ? ModuleAddress{} : ModuleAddress{place.module, pointee.addend};
}

std::string StaticMemory::symbol_at(ModuleAddress place) {
  return place.module == nullptr ? ""
                                 : linked(*place.module)->pointee(*place.module->file, place.address).symbol;
}

uint64_t StaticMemory::number_at(ModuleAddress place) {
  place = original(place);
  return place.module == nullptr ? 0 : value_in<uint64_t>(*place.module->file, place.address);
}

std::string StaticMemory::string_at(ModuleAddress slice) {
  const ModuleAddress text = pointer_at(slice + 8);
  if (text.module == nullptr) return {};
  const auto bytes = text.module->file->read(text.address, std::min(number_at(slice), kLongestName));
  return bytes ? std::string(bytes->begin(), bytes->end()) : "";
}

}  // namespace allocprof::runtimes::d
