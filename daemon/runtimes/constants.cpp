#include "daemon/runtimes/constants.h"

#include <elf.h>

#include <algorithm>
#include <cstring>

namespace allocprof::runtimes {
namespace {

// As offsets in the file. Without a table of sections, the constants may share a segment with the code.
std::vector<binary::AddressRange> constant_parts(const binary::ElfFile& file) {
  if (const auto section = file.find_section(".rodata"))
    return {{section->offset, section->offset + section->size}};
  std::vector<binary::AddressRange> parts;
  for (const binary::Segment& segment : file.segments()) {
    if (segment.type == PT_LOAD && (segment.flags & PF_W) == 0)
      parts.push_back({segment.offset, segment.offset + segment.file_size});
  }
  return parts;
}

}  // namespace

std::set<std::string> find_constants(const binary::ElfFile& file, const std::vector<std::string>& texts) {
  // Pieces overlap by more than any text is long.
  constexpr uint64_t kPieceBytes = 256 << 10, kOverlap = 256;
  // Chromium, among the largest programs, has a tenth of this.
  uint64_t bytes_left = binary::ElfFile::kMaxReadBytes;
  std::set<std::string> found;
  std::vector<std::byte> piece;
  for (const binary::AddressRange& part : constant_parts(file)) {
    const uint64_t end = std::min(part.end, file.size());
    for (uint64_t at = part.start; at < end && bytes_left >= kPieceBytes; at += kPieceBytes) {
      bytes_left -= kPieceBytes;
      piece.resize(std::min(end - at, kPieceBytes + kOverlap));
      if (!file.read_into(at, piece)) break;
      for (const std::string& text : texts) {
        if (memmem(piece.data(), piece.size(), text.data(), text.size()) != nullptr) found.insert(text);
      }
    }
  }
  return found;
}

}  // namespace allocprof::runtimes
