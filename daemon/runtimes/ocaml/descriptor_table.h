// Reads a native OCaml program's frame descriptors. The compiler writes one for each return address, for its
// collector: the frame's size, the blocks being allocated and the source lines. So they serve to unwind and
// name a stack without DWARF.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>
#include <vector>

#include "daemon/binary/byte_reader.h"
#include "daemon/binary/elf_file.h"
#include "daemon/runtimes/ocaml/names.h"

namespace allocprof::runtimes::ocaml {

struct Descriptor {
  // C called OCaml here; the stack holds a link to the OCaml frames beyond.
  static constexpr uint16_t kCallback = 0xffff;

  uint16_t frame_bytes = 0;
  uint8_t block_count = 0;        // The compiler combines neighbouring allocations.
  bool module_has_lines = false;  // It was compiled with -g.
  uint32_t lengths = 0;           // This and `lines` are positions in the table's data.
  uint32_t lines = 0;             // 0 if there are none.
};

class DescriptorTable {
 public:
  // `tables` is the address of the program's null-terminated list of its modules' tables.
  static Result<DescriptorTable> read(const binary::ElfFile& file, uint64_t tables);

  // By link-time return address.
  const absl::flat_hash_map<uint64_t, Descriptor>& descriptors() const { return descriptors_; }
  // Blocks are numbered from the lowest address. The header is included.
  uint32_t words_of(const Descriptor& descriptor, size_t block) const {
    return data_[descriptor.lengths + block] + 2U;
  }
  // The lengths follow it.
  uint64_t address_of_count(const Descriptor& descriptor) const { return start_ + descriptor.lengths - 1; }
  // Innermost inlined function first. A call has the lines of block 0.
  std::vector<SourcePosition> places_of(const Descriptor& descriptor, size_t block) const;

 private:
  void relocate(const binary::ElfFile& file);
  bool read_table(uint64_t address, size_t& allowed);
  binary::ByteReader reader_at(uint64_t position) const;

  uint64_t start_ = 0;  // The address of `data_`.
  std::vector<uint8_t> data_;
  absl::flat_hash_map<uint64_t, Descriptor> descriptors_;
};

}  // namespace allocprof::runtimes::ocaml
