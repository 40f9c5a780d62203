// Reads a process's constant data, such as D's TypeInfo objects, from its files as the dynamic linker would
// have left it. Unlike reading its memory, this works after the process has ended, and for pages that it
// never touched.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "daemon/process/address_space.h"

namespace allocprof::runtimes::d {

bool holds_d_code(const binary::ElfFile& file);

// The relocations of one file of D code, and the type information that it exports.
class LinkedFile {
 public:
  // What a word points to: the symbol plus the addend or, with no symbol, that address in this file.
  struct Pointee {
    std::string symbol;
    uint64_t addend = 0;
  };

  explicit LinkedFile(const binary::ElfFile& file);

  Pointee pointee(const binary::ElfFile& file, uint64_t address) const;
  // For an address in an object that is copied from a library at start-up.
  std::optional<Pointee> original_of(const binary::ElfFile& file, uint64_t address) const;
  std::optional<uint64_t> exported(const std::string& symbol) const;

 private:
  struct Relocation {
    uint32_t symbol = 0;
    uint64_t addend = 0;
  };
  std::string symbol_name(const binary::ElfFile& file, uint32_t number) const;

  uint64_t symbols_at_ = 0;
  uint64_t names_at_ = 0;
  absl::flat_hash_map<uint64_t, Relocation> relocations_;
  std::map<uint64_t, uint32_t> copies_;
  absl::flat_hash_map<std::string, uint64_t> exports_;
};

// By module id; shared by all processes.
using LinkedFiles = absl::flat_hash_map<uint32_t, std::shared_ptr<const LinkedFile>>;

// An address as linked, in one module.
struct ModuleAddress {
  const process::Module* module = nullptr;  // Null for nowhere: every read there fails.
  uint64_t address = 0;

  ModuleAddress operator+(uint64_t bytes) const { return {module, address + bytes}; }
};

class StaticMemory {
 public:
  StaticMemory(const process::AddressSpace& space, LinkedFiles& files) : space_(space), files_(files) {}

  ModuleAddress place_of(uint64_t address_in_process) const;
  ModuleAddress pointer_at(ModuleAddress place);
  // The symbol that the word there is bound to; empty if none.
  std::string symbol_at(ModuleAddress place);
  uint64_t number_at(ModuleAddress place);
  std::string string_at(ModuleAddress slice);  // Empty if it cannot be read.

 private:
  std::shared_ptr<const LinkedFile> linked(const process::Module& module);
  ModuleAddress original(ModuleAddress place);
  ModuleAddress resolve(const LinkedFile::Pointee& pointee, const process::Module* other_than);

  const process::AddressSpace& space_;
  LinkedFiles& files_;
};

}  // namespace allocprof::runtimes::d
