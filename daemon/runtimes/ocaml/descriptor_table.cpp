#include "daemon/runtimes/ocaml/descriptor_table.h"

#include <elf.h>

#include <algorithm>
#include <cstring>

namespace allocprof::runtimes::ocaml {

binary::ByteReader DescriptorTable::reader_at(uint64_t position) const {
  binary::ByteReader reader(data_);
  reader.seek(position);
  return reader;
}

// Some linkers leave the words that the loader will fill at zero.
void DescriptorTable::relocate(const binary::ElfFile& file) {
  const auto section = file.find_section(".rela.dyn");
  if (!section) return;
  const std::vector<uint8_t> bytes = file.read_section(*section).value_or(std::vector<uint8_t>());
  for (binary::ByteReader reader(bytes); reader.remaining() >= sizeof(Elf64_Rela);) {
    const auto entry = reader.read<Elf64_Rela>();
    const uint64_t position = entry.r_offset - start_;
    if (ELF64_R_TYPE(entry.r_info) == R_X86_64_RELATIVE && position < data_.size() &&
        data_.size() - position >= sizeof entry.r_addend) {
      std::memcpy(&data_[position], &entry.r_addend, sizeof entry.r_addend);
    }
  }
}

bool DescriptorTable::read_table(uint64_t address, size_t& allowed) {
  enum : uint16_t { kHasLines = 1, kAllocates = 2 };
  binary::ByteReader in = reader_at(address - start_);
  const auto count = in.read<uint64_t>();
  if (count > allowed) return false;
  allowed -= count;
  const auto align = [&](uint64_t bytes) { in.take(-(start_ + in.position()) % bytes); };
  std::vector<std::pair<uint64_t, Descriptor>> module;
  bool has_lines = false;
  for (uint64_t left = count; left > 0 && in.ok(); left--) {
    const auto return_address = in.read<uint64_t>();
    Descriptor descriptor{in.read<uint16_t>()};
    in.take(uint64_t{2} * in.read<uint16_t>());  // The live slots.
    const int flags = descriptor.frame_bytes == Descriptor::kCallback ? 0 : descriptor.frame_bytes & 3;
    descriptor.frame_bytes = static_cast<uint16_t>(descriptor.frame_bytes - flags);
    if ((flags & kAllocates) != 0) {
      descriptor.block_count = in.read<uint8_t>();
      descriptor.lengths = static_cast<uint32_t>(in.position());
      in.take(descriptor.block_count);
    }
    if ((flags & kHasLines) != 0) {
      align(4);
      descriptor.lines = static_cast<uint32_t>(in.position());
      in.take(uint64_t{4} * ((flags & kAllocates) != 0 ? descriptor.block_count : 1));
    }
    align(8);
    module.emplace_back(return_address, descriptor);
    has_lines = has_lines || (descriptor.block_count != 0 && descriptor.lines != 0);
  }
  for (auto& [return_address, descriptor] : module) {
    descriptor.module_has_lines = has_lines;
    descriptors_[return_address] = descriptor;
  }
  return in.ok();
}

Result<DescriptorTable> DescriptorTable::read(const binary::ElfFile& file, uint64_t tables) {
  const auto segment = std::ranges::find_if(file.segments(), [&](const binary::Segment& one) {
    return one.type == PT_LOAD && tables - one.address < one.file_size;
  });
  if (segment == file.segments().end()) return fail("its frame descriptors are missing");
  auto data = file.read(segment->address, segment->file_size);
  if (!data) return fail(data.error());
  DescriptorTable table;
  table.start_ = segment->address;
  table.data_ = std::move(*data);
  table.relocate(file);

  // Tables that overlap must not multiply the work.
  constexpr size_t kSmallestDescriptor = 16;
  size_t allowed = table.data_.size() / kSmallestDescriptor;
  binary::ByteReader list = table.reader_at(tables - table.start_);
  while (const auto address = list.read<uint64_t>()) {
    if (!table.read_table(address, allowed)) return fail("its frame descriptors are damaged");
  }
  return table;
}

std::vector<SourcePosition> DescriptorTable::places_of(const Descriptor& descriptor, size_t block) const {
  constexpr size_t kMostInlined = 64;
  constexpr uint32_t kHasNext = 1, kNameOffset = 0x3fffffc;
  std::vector<SourcePosition> places;
  if (descriptor.lines == 0) return places;
  const uint64_t link = descriptor.lines + 4 * block;
  const auto distance = reader_at(link).read<int32_t>();
  for (binary::ByteReader in = reader_at(link + distance); distance != 0 && places.size() < kMostInlined;) {
    const uint64_t entry = in.position();
    const auto low = in.read<uint32_t>(), high = in.read<uint32_t>();
    if (!in.ok()) break;
    const uint64_t names = entry + (low & kNameOffset);
    places.push_back({source_name(binary::string_at(data_, names + 4)),
                      std::string(binary::string_at(data_, names + reader_at(names).read<int32_t>())),
                      high >> 12});
    if ((low & kHasNext) == 0) break;
  }
  return places;
}

}  // namespace allocprof::runtimes::ocaml
