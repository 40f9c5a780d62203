// Reads what gives blocks and roots their names: type descriptions, and the symbols of globals. Those lie in
// a file's pages that the process may never have touched, and are then taken from the file.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>

#include "daemon/inspect/memory/reader.h"

namespace allocprof::inspect {

class Constants {
 public:
  Constants(MemorySource& source, const RangeSet& pages) : source_(source), reader_(source, pages) {}

  const LoadedFile* file_at(uint64_t address) { return source_.file_at(address); }
  // Returns 0 if it cannot be read.
  uint64_t word(uint64_t address);
  // Returns the bytes up to a NUL, or nothing if none comes within `limit`.
  std::string text(uint64_t address, size_t limit);

  // Returns the variable or table that holds the address, if the file or its debug file names one.
  const binary::Symbol* symbol_at(const LoadedFile& file, uint64_t address);
  // "server+0x4040".
  static std::string offset_name(const LoadedFile& file, uint64_t address);

 private:
  MemorySource& source_;
  Reader reader_;
  absl::flat_hash_map<uint64_t, uint64_t> words_;
  std::map<const LoadedFile*, std::vector<binary::Symbol>> symbols_;
};

}  // namespace allocprof::inspect
