// The part of ElfFile that reads headers, segments, sections and raw bytes.
#include "daemon/binary/elf_file.h"

#include <elf.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "daemon/binary/byte_reader.h"

namespace allocprof::binary {
namespace {

// These are far above what linkers write. They keep a hostile header from making us allocate gigabytes.
constexpr size_t kMaxSegments = 4096;
constexpr size_t kMaxSections = 1 << 17;
constexpr size_t kMaxSectionNameBytes = 16 << 20;

Failure damaged(const std::string& path, std::string_view what) {
  return fail(fmt::format("{} is damaged ({}); reinstall or rebuild it", path, what), ELIBBAD);
}

template <class T>
bool read_record(const ElfFile& file, uint64_t offset, T& record) {
  return file.read_into(offset, std::as_writable_bytes(std::span(&record, 1)));
}

bool is_code(const Segment& segment) { return segment.type == PT_LOAD && (segment.flags & PF_X); }

}  // namespace

Result<std::shared_ptr<ElfFile>> ElfFile::open(Fd fd, std::string path) {
  auto file = std::make_shared<ElfFile>();
  file->fd_ = std::move(fd);
  file->path_ = std::move(path);
  const std::string& name = file->path_;

  struct stat status{};
  if (fstat(file->fd(), &status) != 0) {
    const int code = errno;
    return fail_errno("cannot read " + name, code);
  }
  file->size_ = status.st_size;
  file->modified_ = status.st_mtim;

  Elf64_Ehdr header{};
  if (!S_ISREG(status.st_mode) || !read_record(*file, 0, header.e_ident) ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
    return fail(name + " is not an ELF file", ENOEXEC);
  }
  if (header.e_ident[EI_CLASS] == ELFCLASS32) {
    return fail(name + " is 32-bit; only x86-64 programs can be profiled", ELIBBAD);
  }
  if (!read_record(*file, 0, header)) return damaged(name, "its header is cut short");
  if (header.e_machine != EM_X86_64) {
    return fail(name + " is for another machine; only x86-64 programs can be profiled", ELIBBAD);
  }
  if (header.e_phnum > kMaxSegments || (header.e_phnum > 0 && header.e_phentsize != sizeof(Elf64_Phdr))) {
    return damaged(name, "bad program headers");
  }
  std::vector<Elf64_Phdr> segments(header.e_phnum);
  if (!file->read_into(header.e_phoff, std::as_writable_bytes(std::span(segments)))) {
    return damaged(name, "its program headers are cut short");
  }
  for (const Elf64_Phdr& s : segments) {
    file->segments_.push_back({s.p_type, s.p_flags, s.p_offset, s.p_vaddr, s.p_filesz, s.p_memsz, s.p_align});
  }
  file->entry_ = header.e_entry;
  file->is_position_independent_ = header.e_type == ET_DYN;

  // The loader ignores sections, so a program runs, and can be profiled, with a bad table.
  if (Elf64_Shdr first{}; header.e_shoff != 0 && read_record(*file, header.e_shoff, first)) {
    file->section_table_ = {header.e_shoff, header.e_shnum != 0 ? header.e_shnum : first.sh_size,
                            header.e_shstrndx != SHN_XINDEX ? header.e_shstrndx : first.sh_link};
  }
  file->build_id_ = file->read_build_id();
  return file;
}

bool ElfFile::was_overwritten() const {
  struct stat status{};
  if (fstat(fd(), &status) != 0 || static_cast<uint64_t>(status.st_size) != size_) return true;
  // A build id tells `touch` from a write, and sees through a copy that preserves the time.
  if (!build_id_.empty()) return read_build_id() != build_id_;
  return status.st_mtim.tv_sec != modified_.tv_sec || status.st_mtim.tv_nsec != modified_.tv_nsec;
}

std::optional<Segment> ElfFile::find_segment(uint32_t type) const {
  const auto found = std::ranges::find(segments_, type, &Segment::type);
  return found == segments_.end() ? std::nullopt : std::optional(*found);
}

std::vector<Section> ElfFile::sections() const {
  const auto& [offset, count, names_index] = section_table_;
  if (count > kMaxSections || names_index >= count) return {};
  std::vector<Elf64_Shdr> headers(count);
  if (!read_into(offset, std::as_writable_bytes(std::span(headers)))) return {};
  const Elf64_Shdr& names_header = headers[names_index];
  const auto names =
      read_at_offset(names_header.sh_offset, std::min(names_header.sh_size, kMaxSectionNameBytes));
  if (!names) return {};

  std::vector<Section> sections;
  sections.reserve(count);
  for (const Elf64_Shdr& s : headers) {
    sections.push_back({std::string(string_at(*names, s.sh_name, 255)), s.sh_type, s.sh_flags, s.sh_offset,
                        s.sh_addr, s.sh_size, s.sh_link});
  }
  return sections;
}

std::optional<Section> ElfFile::find_section(std::string_view name) const {
  for (Section& section : sections()) {
    if (section.name == name) return std::move(section);
  }
  return std::nullopt;
}

Result<std::vector<uint8_t>> ElfFile::read_section(const Section& section) const {
  if (section.type == SHT_NOBITS) return fail(fmt::format("{} holds no bytes for {}", path_, section.name));
  return read_at_offset(section.offset, section.size);
}

std::optional<uint64_t> ElfFile::address_of_code_offset(uint64_t file_offset) const {
  for (const Segment& segment : segments_) {
    if (is_code(segment) && file_offset - segment.offset < segment.file_size) {
      return segment.address + (file_offset - segment.offset);
    }
  }
  return std::nullopt;
}

std::optional<uint64_t> ElfFile::offset_of_address(uint64_t address) const {
  for (const Segment& segment : segments_) {
    if (segment.type == PT_LOAD && address - segment.address < segment.file_size) {
      return segment.offset + (address - segment.address);
    }
  }
  return std::nullopt;
}

AddressRange ElfFile::code_range() const {
  AddressRange range{UINT64_MAX, 0};
  for (const Segment& segment : segments_) {
    if (!is_code(segment)) continue;
    range = {std::min(range.start, segment.address),
             std::max(range.end, segment.address + segment.memory_size)};
  }
  return range.start < range.end ? range : AddressRange{};
}

// objcopy keeps a segment's address and size in a debug file, but not its offset. Linkers put each segment at
// the first offset, past the one before, that agrees with its address within its alignment.
std::vector<CodeSegment> ElfFile::code_segments() const {
  std::vector<CodeSegment> code;
  const bool has_lost_code = std::ranges::any_of(segments_, [](const Segment& s) {
    return is_code(s) && !(s.flags & PF_W) && s.file_size < s.memory_size;
  });
  uint64_t end = 0;
  for (const Segment& segment : segments_) {
    if (segment.type != PT_LOAD) continue;
    if (!has_lost_code) {
      if (is_code(segment)) code.push_back({segment.offset, segment.address, segment.file_size});
      continue;
    }
    // How much of a writable segment was in the file cannot be told, nor so where the next one was.
    if (segment.flags & PF_W) break;
    const uint64_t offset = end + (segment.address - end) % std::max<uint64_t>(segment.alignment, 1);
    if (is_code(segment)) code.push_back({offset, segment.address, segment.memory_size});
    end = offset + segment.memory_size;
  }
  return code;
}

Result<std::vector<uint8_t>> ElfFile::read(uint64_t address, size_t size) const {
  const auto offset = offset_of_address(address);
  if (!offset || (size > 0 && offset_of_address(address + size - 1) != *offset + size - 1)) {
    return fail(fmt::format("{} does not hold {} bytes at address {:#x}", path_, size, address), EFAULT);
  }
  return read_at_offset(*offset, size);
}

Result<std::vector<uint8_t>> ElfFile::read_at_offset(uint64_t offset, size_t size) const {
  if (offset > size_ || size > size_ - offset) return damaged(path_, "it is cut short");
  if (size > kMaxReadBytes) {
    return fail(fmt::format("{} has a table above the limit of {} MiB", path_, kMaxReadBytes >> 20), EFBIG);
  }
  std::vector<uint8_t> bytes(size);
  if (!read_into(offset, std::as_writable_bytes(std::span(bytes)))) return damaged(path_, "it is cut short");
  return bytes;
}

bool ElfFile::read_into(uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t got = pread(fd(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return false;
    bytes = bytes.subspan(got);
    offset += got;
  }
  return true;
}

}  // namespace allocprof::binary
