#include "daemon/binary/debug_files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zlib.h>

#include <algorithm>

#include "daemon/binary/byte_reader.h"
#include "daemon/binary/target_files.h"

namespace allocprof::binary {
namespace {

// A checksum reads the whole file while other names wait, so a larger one must match by build id.
constexpr uint64_t kMaxChecksummedBytes = uint64_t{2} << 30;
// A link is a path of up to PATH_MAX bytes, followed by a checksum or a build id.
constexpr uint64_t kMaxLinkBytes = 8192;

struct SearchRoot {
  const Fd* folder = nullptr;
  Reader reader;
};

std::shared_ptr<ElfFile> open_elf(SearchRoot root, const std::string& path) {
  Fd fd = root.folder ? open_in_root(root.folder->get(), path, root.reader) : Fd();
  return fd ? ElfFile::open(std::move(fd), path).value_or(nullptr) : nullptr;
}

std::shared_ptr<ElfFile> open_with_build_id(SearchRoot root, const std::string& path, const std::string& id) {
  auto file = open_elf(root, path);
  return file && debug_id(*file) == id ? file : nullptr;
}

std::shared_ptr<ElfFile> find_by_build_id(SearchRoot root, const std::string& id) {
  if (id.size() < 4) return nullptr;
  return open_with_build_id(
      root, fmt::format("/usr/lib/debug/.build-id/{}/{}.debug", id.substr(0, 2), id.substr(2)), id);
}

std::optional<uint32_t> checksum(const ElfFile& file) {
  if (file.size() > kMaxChecksummedBytes) return std::nullopt;
  uLong sum = 0;
  for (uint64_t offset = 0; offset < file.size();) {
    const auto chunk = file.read_at_offset(offset, std::min<uint64_t>(file.size() - offset, 1 << 16));
    if (!chunk) return std::nullopt;
    sum = crc32_z(sum, chunk->data(), chunk->size());
    offset += chunk->size();
  }
  return static_cast<uint32_t>(sum);
}

std::vector<uint8_t> read_link(const ElfFile& file, std::string_view section_name) {
  const auto section = file.find_section(section_name);
  if (!section || section->size > kMaxLinkBytes) return {};
  return file.read_section(*section).value_or(std::vector<uint8_t>{});
}

// Both the supplement and the files that use it have a .debug_sup section, with one checksum.
std::optional<SupplementLink> read_debug_sup(const ElfFile& file, bool of_supplement) {
  constexpr uint16_t kVersion = 5;
  const auto section = read_link(file, ".debug_sup");
  ByteReader reader(section);
  if (reader.read<uint16_t>() != kVersion || (reader.read<uint8_t>() != 0) != of_supplement)
    return std::nullopt;
  const std::string_view path = reader.c_string();
  const auto sum = reader.take(reader.read<uint8_t>());  // A LEB128 length, which for any hash is one byte.
  if (!reader.ok() || sum.empty()) return std::nullopt;
  return SupplementLink{std::string(path), fmt::format("{:02x}", fmt::join(sum, ""))};
}

// The result ends with a slash.
std::string folder_of(const ElfFile& file) { return file.path().substr(0, file.path().rfind('/') + 1); }

std::shared_ptr<ElfFile> find_by_debug_link(SearchRoot root, const ElfFile& file) {
  const auto link = read_link(file, ".gnu_debuglink");
  ByteReader reader(link);
  const std::string name(reader.c_string());
  reader.align(4);
  const auto sum = reader.read<uint32_t>();
  if (!reader.ok()) return nullptr;

  const std::string folder = folder_of(file);
  for (const std::string& place : {folder, folder + ".debug/", "/usr/lib/debug" + folder}) {
    auto found = open_elf(root, place + name);
    if (!found) continue;
    // Build ids are quicker to compare, and survive dwz and compression, which the checksum does not.
    const bool have_ids = !file.build_id().empty() && !found->build_id().empty();
    if (have_ids && found->build_id() != file.build_id()) continue;
    if ((have_ids && has_dwarf(*found)) || checksum(*found) == sum) return found;
  }
  return nullptr;
}

}  // namespace

bool has_dwarf(const ElfFile& file) {
  return file.has_section(".debug_info") || file.has_section(".zdebug_info");
}

std::string debug_id(const ElfFile& file) {
  const auto own = file.segments().empty() ? read_debug_sup(file, /*of_supplement=*/true) : std::nullopt;
  return own ? own->build_id : file.build_id();
}

std::optional<SupplementLink> supplement_link(const ElfFile& file) {
  const auto link = read_link(file, ".gnu_debugaltlink");
  ByteReader reader(link);
  const std::string_view path = reader.c_string();
  if (reader.remaining() == 0) return read_debug_sup(file, /*of_supplement=*/false);
  return SupplementLink{std::string(path),
                        fmt::format("{:02x}", fmt::join(reader.take(reader.remaining()), ""))};
}

DebugFiles find_debug_files(const ElfFile& file, const Fd* target_root) {
  const Fd host_root(open("/", O_PATH | O_CLOEXEC));
  // The file's owner chose its links and its build id, so the search has that user's permissions, not ours.
  SearchRoot root{target_root, Reader::owner_of(file.fd())};
  const SearchRoot host{&host_root, root.reader};
  DebugFiles found;
  if (!has_dwarf(file)) {
    found.separate = find_by_build_id(root, file.build_id());
    if (!found.separate) found.separate = find_by_debug_link(root, file);
    if (!found.separate) {
      found.separate = find_by_build_id(host, file.build_id());
      root = host;  // The host's own files may name the host's paths.
    }
  }
  const ElfFile& holder = found.separate ? *found.separate : file;
  const auto link = has_dwarf(holder) ? supplement_link(holder) : std::nullopt;
  if (!link) return found;
  const std::string path = link->path.starts_with('/') ? link->path : folder_of(holder) + link->path;
  found.supplement = open_with_build_id(root, path, link->build_id);
  if (!found.supplement) found.supplement = find_by_build_id(root, link->build_id);
  if (!found.supplement) found.supplement = find_by_build_id(host, link->build_id);
  return found;
}

}  // namespace allocprof::binary
