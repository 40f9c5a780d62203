// The part of ElfFile that reads notes: the build id, and the USDT probes that sys/sdt.h records.
#include <elf.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "daemon/binary/byte_reader.h"
#include "daemon/binary/elf_file.h"

namespace allocprof::binary {
namespace {

// A build id is usually 20 bytes, in one of two or three small note segments. It is read again whenever a
// file is checked for changes, so a hostile file must not make that slow.
constexpr size_t kMaxBuildIdBytes = 64;
constexpr size_t kMaxBuildIdNoteBytes = 64 << 10;
constexpr int kMaxNoteSegments = 8;
constexpr uint32_t kUsdtNoteType = 3;

// Returns the contents of the notes of one owner and type.
std::vector<std::span<const uint8_t>> find_notes(std::span<const uint8_t> bytes, size_t alignment,
                                                 std::string_view owner, uint32_t type) {
  std::vector<std::span<const uint8_t>> found;
  for (ByteReader reader(bytes); reader.remaining() > 0;) {
    const auto header = reader.read<Elf64_Nhdr>();
    const auto name = reader.take(header.n_namesz);
    reader.align(alignment);
    const auto content = reader.take(header.n_descsz);
    reader.align(alignment);
    if (reader.ok() && header.n_type == type && string_at(name, 0) == owner) found.push_back(content);
  }
  return found;
}

std::string build_id_at(const ElfFile& file, uint64_t offset, uint64_t size, size_t alignment) {
  const auto bytes = file.read_at_offset(offset, std::min(size, kMaxBuildIdNoteBytes));
  if (!bytes) return {};
  const auto notes = find_notes(*bytes, alignment, "GNU", NT_GNU_BUILD_ID);
  if (notes.empty() || notes[0].size() > kMaxBuildIdBytes) return {};
  return fmt::format("{:02x}", fmt::join(notes[0], ""));
}

}  // namespace

std::string ElfFile::read_build_id() const {
  int notes = 0;
  for (const Segment& segment : segments_) {
    if (segment.type != PT_NOTE || ++notes > kMaxNoteSegments) continue;
    std::string id = build_id_at(*this, segment.offset, segment.file_size, segment.alignment == 8 ? 8 : 4);
    if (!id.empty()) return id;
  }
  // Go's linker, and files that hold only debug information, give the note no segment.
  const auto section = find_section(".note.gnu.build-id");
  return section ? build_id_at(*this, section->offset, section->size, 4) : "";
}

std::vector<UsdtProbe> ElfFile::usdt_probes() const {
  const auto section = find_section(".note.stapsdt");
  if (!section) return {};
  const auto bytes = read_section(*section);
  if (!bytes) return {};
  const auto base = find_section(".stapsdt.base");

  std::vector<UsdtProbe> probes;
  for (const auto note : find_notes(*bytes, 4, "stapsdt", kUsdtNoteType)) {
    ByteReader reader(note);
    UsdtProbe probe;
    probe.address = reader.read<uint64_t>();
    const auto linked_base = reader.read<uint64_t>();
    probe.semaphore = reader.read<uint64_t>();
    probe.provider = reader.c_string();
    probe.name = reader.c_string();
    probe.arguments = reader.c_string();
    if (base && linked_base != 0) {  // Prelinking moves sections without updating notes.
      probe.address += base->address - linked_base;
      if (probe.semaphore != 0) probe.semaphore += base->address - linked_base;
    }
    if (reader.ok()) probes.push_back(std::move(probe));
  }
  return probes;
}

}  // namespace allocprof::binary
