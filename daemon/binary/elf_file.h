// One x86-64 ELF file: its segments, sections, symbols, relocations and notes.
//
// This is written by hand, not with libelf, because the root daemon reads files that their owners can change
// at any moment. A mapped file that is truncated kills its reader with SIGBUS, and without mapping libelf
// keeps each section that it has read in memory. Here every read is a bounded pread, and nothing is kept but
// the headers. Dynamic symbols are found as the loader finds them, so a file needs no section table.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/code_segment.h"
#include "base/fd.h"
#include "base/result.h"

namespace allocprof::binary {

struct AddressRange {
  uint64_t start = 0;
  uint64_t end = 0;

  bool contains(uint64_t address) const { return address >= start && address < end; }
};

struct Symbol {
  std::string name;  // Without a version suffix.
  uint64_t address = 0;
  uint64_t size = 0;
  bool is_function = false;
  bool is_exported = false;      // In .dynsym.
  bool is_indirect = false;      // An IFUNC: the address is its resolver's, and is_function is false.
  bool is_thread_local = false;  // The address is an offset in the file's TLS block.
  bool is_local = false;
  bool is_weak = false;
  bool is_old_version = false;  // name@VERSION, which new programs do not bind to.

  AddressRange range() const { return {address, address + size}; }
};

struct Segment {
  uint32_t type = 0;   // PT_*
  uint32_t flags = 0;  // PF_*
  uint64_t offset = 0;
  uint64_t address = 0;
  uint64_t file_size = 0;
  uint64_t memory_size = 0;
  uint64_t alignment = 0;
};

struct Section {
  std::string name;
  uint32_t type = 0;   // SHT_*
  uint64_t flags = 0;  // SHF_*
  uint64_t offset = 0;
  uint64_t address = 0;
  uint64_t size = 0;
  uint32_t link = 0;
};

// A word that the dynamic linker fills with a symbol's address.
struct Relocation {
  enum class Kind { kJumpSlot, kGlobalData, kAbsolute };
  std::string name;
  uint64_t address = 0;
  Kind kind = Kind::kJumpSlot;
  int64_t addend = 0;
};

struct UsdtProbe {
  std::string provider;
  std::string name;
  uint64_t address = 0;
  uint64_t semaphore = 0;  // An address; 0 if there is none.
  std::string arguments;   // Such as "8@%rdi -4@%esi".
};

// "Address" is the link-time virtual address throughout. Const methods may be called from any thread.
class ElfFile {
 public:
  // A file states its own tables' sizes, so one read is limited. The largest real ones are string tables.
  static constexpr size_t kMaxReadBytes = size_t{512} << 20;

  // Reads only headers and notes, so it is cheap. Fails with ENOEXEC on what is not ELF, and with ELIBBAD on
  // an ELF file that is 32-bit, for another machine or damaged.
  static Result<std::shared_ptr<ElfFile>> open(Fd fd, std::string path);

  int fd() const { return fd_.get(); }
  const std::string& path() const { return path_; }          // As the target names it.
  const std::string& build_id() const { return build_id_; }  // Lowercase hex; may be empty.
  uint64_t size() const { return size_; }
  uint64_t entry_address() const { return entry_; }
  bool is_position_independent() const { return is_position_independent_; }
  std::string soname() const;
  std::string interpreter() const;  // Empty for a static program or a library.
  std::vector<std::string> needed_libraries() const;
  // Tells whether the file was written over since open(). Ask after reading, not before: only then does a
  // "no" cover what was read.
  bool was_overwritten() const;

  const std::vector<Segment>& segments() const { return segments_; }
  std::optional<Segment> find_segment(uint32_t type) const;
  std::vector<Section> sections() const;  // Empty if the table is missing or damaged.
  std::optional<Section> find_section(std::string_view name) const;
  bool has_section(std::string_view name) const { return find_section(name).has_value(); }
  Result<std::vector<uint8_t>> read_section(const Section& section) const;  // As stored: not decompressed.

  std::optional<uint64_t> address_of_code_offset(uint64_t file_offset) const;
  std::optional<uint64_t> offset_of_address(uint64_t address) const;
  AddressRange code_range() const;  // Spans the executable segments.
  // For a separate debug file these are worked out, as those that its program is likely to have.
  std::vector<CodeSegment> code_segments() const;
  Result<std::vector<uint8_t>> read(uint64_t address, size_t size) const;
  Result<std::vector<uint8_t>> read_at_offset(uint64_t offset, size_t size) const;
  bool read_into(uint64_t offset, std::span<std::byte> bytes) const;

  // Returns the symbols of these names that .dynsym or .symtab define, one for each name. Each call reads the
  // tables again.
  std::vector<Symbol> find_symbols(const std::vector<std::string_view>& names) const;
  std::vector<Symbol> find_symbols_by_prefix(std::string_view prefix) const;
  // Visits every defined symbol, those of .dynsym first.
  void for_each_symbol(const std::function<void(const Symbol&)>& visit) const;

  // Returns the relocations against these names, or all of them if no name is given.
  std::vector<Relocation> find_relocations(const std::vector<std::string_view>& names) const;
  std::vector<UsdtProbe> usdt_probes() const;

 private:
  struct SectionTable {
    uint64_t offset = 0;
    uint64_t count = 0;
    uint32_t names_index = 0;
  };
  std::string read_build_id() const;

  Fd fd_;
  std::string path_;
  std::string build_id_;
  uint64_t size_ = 0;
  timespec modified_{};
  uint64_t entry_ = 0;
  bool is_position_independent_ = false;
  std::vector<Segment> segments_;
  SectionTable section_table_;
};

}  // namespace allocprof::binary
