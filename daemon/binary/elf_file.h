// One x86-64 ELF file, read with pread so that its owner cannot fault us by truncating it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace allocprof::binary {

struct Symbol {
  std::string name;  // Without a version suffix.
  uint64_t address = 0;
  uint64_t size = 0;
  bool is_function = false;
  bool is_exported = false;  // In .dynsym.
};

struct AddressRange {
  uint64_t start = 0;
  uint64_t end = 0;
};

// "Address" is the link-time virtual address throughout. Const methods may be called from any thread.
class ElfFile {
 public:
  // Cheap: reads headers and notes only. Fails with ENOEXEC on what is not ELF, and with ELIBBAD on an
  // ELF file that is 32-bit, for another machine or damaged.
  static Result<std::shared_ptr<ElfFile>> open(Fd fd, std::string path);

  int fd() const;
  const std::string& path() const;      // As the target names it.
  const std::string& build_id() const;  // Lowercase hex; may be empty.
  std::string soname() const;
  std::string interpreter() const;  // Empty for a static program or a library.
  std::vector<std::string> needed_libraries() const;
  bool has_section(std::string_view name) const;

  std::optional<uint64_t> address_of_code_offset(uint64_t file_offset) const;
  std::optional<uint64_t> offset_of_address(uint64_t address) const;
  AddressRange code_range() const;  // Spans the executable segments.
  Result<std::vector<uint8_t>> read(uint64_t address, size_t size) const;

  // The symbols of these names that .dynsym or .symtab define, one per name. Keeps nothing in memory.
  std::vector<Symbol> find_symbols(const std::vector<std::string_view>& names) const;
};

}  // namespace allocprof::binary
