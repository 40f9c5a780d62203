// libdw reads only ELF files. So unless the file can be mapped as it is, the decompressed sections are put
// into an ELF image in memory.
#include "daemon/binary/dwarf_file.h"

#include <endian.h>
#include <fmt/format.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <array>

#include "daemon/binary/byte_reader.h"

namespace allocprof::binary {
namespace {

// This leaves libdw a quarter of the 4 GiB that the symbol worker may use.
constexpr uint64_t kMaxImageBytes = uint64_t{3} << 30;
constexpr uint32_t kNotPacked = 0;
constexpr uint32_t kPackedWithZstd = 2;  // ELFCOMPRESS_ZSTD

struct DebugSection {
  std::string name;
  uint32_t packing = kNotPacked;
  uint64_t stored_offset = 0;
  uint64_t stored_size = 0;
  uint64_t size = 0;
};

DebugSection describe(const ElfFile& file, const Section& section, std::string name) {
  const bool is_gnu_style = section.name.starts_with(".z");
  if (!is_gnu_style && !(section.flags & SHF_COMPRESSED)) {
    return {std::move(name), kNotPacked, section.offset, section.size, section.size};
  }
  const auto bytes = file.read_at_offset(section.offset, sizeof(Elf64_Chdr)).value_or(std::vector<uint8_t>{});
  ByteReader reader(bytes);
  Elf64_Chdr header{ELFCOMPRESS_ZLIB};
  if (is_gnu_style) {
    reader.take(4);  // "ZLIB"
    header.ch_size = be64toh(reader.read<uint64_t>());
  } else {
    header = reader.read<Elf64_Chdr>();
  }
  return {std::move(name), header.ch_type, section.offset + reader.position(),
          section.size - reader.position(), header.ch_size};
}

std::vector<DebugSection> needed_sections(const ElfFile& file) {
  const std::vector<Section> all = file.sections();
  std::vector<DebugSection> needed;
  for (const std::string kind :
       {"info", "abbrev", "str", "line", "line_str", "str_offsets", "addr", "ranges", "rnglists"}) {
    const std::string name = ".debug_" + kind;
    const auto found = std::ranges::find_if(all, [&](const Section& section) {
      return section.type != SHT_NOBITS && (section.name == name || section.name == ".zdebug_" + kind);
    });
    if (found != all.end()) needed.push_back(describe(file, *found, name));
  }
  return needed;
}

bool unpack(const ElfFile& file, const DebugSection& section, char* into) {
  if (section.packing == kNotPacked) {
    return file.read_into(section.stored_offset, std::as_writable_bytes(std::span(into, section.size)));
  }
  const auto packed = file.read_at_offset(section.stored_offset, section.stored_size);
  if (!packed) return false;
  if (section.packing == kPackedWithZstd) {
    return ZSTD_decompress(into, section.size, packed->data(), packed->size()) == section.size;
  }
  uLongf size = section.size;
  return section.packing == ELFCOMPRESS_ZLIB &&
         uncompress(reinterpret_cast<Bytef*>(into), &size, packed->data(), packed->size()) == Z_OK &&
         size == section.size;
}

struct ElfImage {
  std::unique_ptr<char[]> bytes;
  size_t size = 0;
};

// The image holds the ELF header, the section headers, the sections and their names, in that order.
Result<ElfImage> build_image(const ElfFile& file, const std::vector<DebugSection>& sections) {
  std::vector<Elf64_Shdr> headers(1);
  std::string names(1, '\0');
  uint64_t end = sizeof(Elf64_Ehdr) + (sections.size() + 2) * sizeof(Elf64_Shdr);
  for (const DebugSection& section : sections) {
    if (section.size > kMaxImageBytes - end)
      return fail(fmt::format("it is above {} GiB", kMaxImageBytes >> 30));
    headers.push_back({.sh_name = static_cast<uint32_t>(names.size()),
                       .sh_type = SHT_PROGBITS,
                       .sh_offset = end,
                       .sh_size = section.size});
    names.append(section.name).push_back('\0');
    end += section.size;
  }
  headers.push_back({.sh_type = SHT_STRTAB, .sh_offset = end, .sh_size = names.size()});
  const Elf64_Ehdr header{
      .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
      .e_type = ET_DYN,
      .e_machine = EM_X86_64,
      .e_version = EV_CURRENT,
      .e_shoff = sizeof(Elf64_Ehdr),
      .e_ehsize = sizeof(Elf64_Ehdr),
      .e_shentsize = sizeof(Elf64_Shdr),
      .e_shnum = static_cast<uint16_t>(headers.size()),
      .e_shstrndx = static_cast<uint16_t>(headers.size() - 1)};

  ElfImage image{std::unique_ptr<char[]>(new (std::nothrow) char[end + names.size()]), end + names.size()};
  if (!image.bytes) return fail("it does not fit in memory");
  std::memcpy(image.bytes.get(), &header, sizeof header);
  std::memcpy(&image.bytes[header.e_shoff], headers.data(), std::span(headers).size_bytes());
  std::ranges::copy(names, &image.bytes[end]);
  for (size_t i = 0; i < sections.size(); ++i) {
    if (!unpack(file, sections[i], &image.bytes[headers[i + 1].sh_offset]))
      return fail(sections[i].name + " is damaged");
  }
  return image;
}

}  // namespace

Result<DwarfFile> DwarfFile::open(const ElfFile& file, bool may_map) {
  elf_version(EV_CURRENT);
  const auto sections = needed_sections(file);
  DwarfFile opened;
  if (may_map &&
      std::ranges::all_of(sections, [](const DebugSection& s) { return s.packing == kNotPacked; })) {
    opened.elf_.reset(elf_begin(file.fd(), ELF_C_READ_MMAP, nullptr));
  } else {
    auto image = build_image(file, sections);
    if (!image) return fail(image.error());
    opened.image_ = std::move(image->bytes);
    opened.elf_.reset(elf_memory(opened.image_.get(), image->size));
  }
  if (!opened.elf_) return fail(elf_errmsg(-1));
  opened.dwarf_.reset(dwarf_begin_elf(opened.elf_.get(), DWARF_C_READ, nullptr));
  if (!opened.dwarf_) return fail(dwarf_errmsg(-1));
  return opened;
}

}  // namespace allocprof::binary
