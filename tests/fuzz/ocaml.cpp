// OCaml's files: Marshal, bytecode with its DBUG section, and native frame tables.
#include "daemon/runtimes/ocaml/bytecode_file.h"
#include "daemon/runtimes/ocaml/descriptor_table.h"
#include "daemon/runtimes/ocaml/marshal.h"
#include "tests/fuzz/target.h"

namespace allocprof::fuzz {
namespace {

using runtimes::ocaml::Marshalled;

Seeds marshal_seeds() { return {sample("values.marshal")}; }

bool run_marshal(Bytes input) {
  const auto read = Marshalled::read(input);
  if (!read) return false;
  std::vector<Marshalled::Value> values{read->root()};
  for (size_t at = 0; at < std::min(values.size(), 4 * read->object_count()); at++) {
    const Marshalled::Value value = values[at];
    require(std::string(value.text()).size() <= input.size(), "a string lies in the input");
    for (size_t field = 0; value.is_block() && field < 8; field++) values.push_back(value.field(field));
  }
  return true;
}

Seeds bytecode_seeds() { return {sample("bare.byte")}; }

bool run_bytecode(Bytes input) {
  auto file = runtimes::ocaml::BytecodeFile::open(file_holding(input));
  bool found_line = false;
  for (uint64_t offset = 0; file && offset < std::min<uint64_t>(file->code_bytes(), 1024); offset += 4) {
    file->place_of_return(offset);
    found_line |= file->place_of_allocation(offset).line != 0;
  }
  return found_line;
}

// The list of tables; one table of one descriptor, which allocates one block; its line; and the names.
Seeds frame_table_seeds() {
  const std::string list = packed(kSegmentAddress + 16, uint64_t{0});
  const std::string descriptor = packed(uint64_t{0x1234}, uint16_t{16 | 3}, uint16_t{1}, uint16_t{0},
                                        uint8_t{1}, uint8_t{2}, int32_t{8}, int32_t{0});
  const std::string line = packed(uint32_t{8}, uint32_t{7 << 12}, int32_t{11}, "Main.f", "main.ml");
  return {list + packed(uint64_t{1}) + descriptor + line};
}

bool run_frame_table(Bytes input) {
  const auto table = runtimes::ocaml::DescriptorTable::read(*elf_around(input), kSegmentAddress);
  if (!table) return false;
  bool found_line = false;
  for (const auto& [address, descriptor] : table->descriptors()) {
    for (size_t block = 0; block < descriptor.block_count; block++) {
      table->words_of(descriptor, block);
      for (const auto& place : table->places_of(descriptor, block)) found_line |= place.file == "main.ml";
    }
  }
  return found_line;
}

Seeds ocaml_name_seeds() { return {"camlStdlib__List__rev_map_123"}; }

bool run_ocaml_name(Bytes input) {
  runtimes::ocaml::source_name(text_of(input));
  return runtimes::ocaml::name_of_symbol(text_of(input)) != text_of(input);
}

constexpr Part kOcamlParts[] = {{marshal_seeds, run_marshal},
                                {bytecode_seeds, run_bytecode},
                                {frame_table_seeds, run_frame_table},
                                {ocaml_name_seeds, run_ocaml_name}};

}  // namespace

const FuzzTarget kOcaml{"ocaml", [] { return seeds_of(kOcamlParts); },
                        [](Bytes input) { return run_one_of(kOcamlParts, input); }};

}  // namespace allocprof::fuzz
