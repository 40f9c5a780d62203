#include "daemon/binary/debug_files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <zlib.h>

#include <algorithm>

#include "base/files.h"
#include "daemon/binary/byte_reader.h"

namespace allocprof::binary {
namespace {

constexpr uint64_t kMaxChecksummedBytes = uint64_t{2} << 30;
constexpr uint64_t kMaxLinkBytes = 8192;

// Opening a device or a FIFO, or reading some files of /proc and /sys, blocks or has effects.
bool is_plain_file(int fd) {
  struct stat status{};
  struct statfs system{};
  return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 &&
         fstatfs(fd, &system) == 0 && system.f_type != PROC_SUPER_MAGIC && system.f_type != SYSFS_MAGIC &&
         system.f_type != DEBUGFS_MAGIC && system.f_type != TRACEFS_MAGIC;
}

std::shared_ptr<ElfFile> open_in_root(const Fd* root, const std::string& path) {
  if (!root) return nullptr;
  open_how how{.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
  Fd place;
  // A rename anywhere on the machine makes the kernel ask for another try.
  for (int tries = 0; tries < 8 && !place && (tries == 0 || errno == EAGAIN); ++tries) {
    place = Fd(static_cast<int>(syscall(SYS_openat2, root->get(), path.c_str(), &how, sizeof how)));
  }
  if (!place || !is_plain_file(place.get())) return nullptr;
  auto fd = open_file(fmt::format("/proc/self/fd/{}", place.get()), O_RDONLY | O_NONBLOCK);
  return fd ? ElfFile::open(std::move(*fd), path).value_or(nullptr) : nullptr;
}

std::shared_ptr<ElfFile> open_with_build_id(const Fd* root, const std::string& path, const std::string& id) {
  auto file = open_in_root(root, path);
  return file && file->build_id() == id ? file : nullptr;
}

std::shared_ptr<ElfFile> find_by_build_id(const Fd* root, const std::string& id) {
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

// With its last slash.
std::string folder_of(const ElfFile& file) { return file.path().substr(0, file.path().rfind('/') + 1); }

std::shared_ptr<ElfFile> find_by_debug_link(const Fd* root, const ElfFile& file) {
  const auto link = read_link(file, ".gnu_debuglink");
  ByteReader reader(link);
  const std::string name(reader.c_string());
  reader.align(4);
  const auto sum = reader.read<uint32_t>();
  if (!reader.ok()) return nullptr;

  const std::string folder = folder_of(file);
  for (const std::string& place : {folder, folder + ".debug/", "/usr/lib/debug" + folder}) {
    auto found = open_in_root(root, place + name);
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

std::optional<SupplementLink> supplement_link(const ElfFile& file) {
  const auto link = read_link(file, ".gnu_debugaltlink");
  ByteReader reader(link);
  const std::string_view path = reader.c_string();
  if (reader.remaining() == 0) return std::nullopt;
  return SupplementLink{std::string(path),
                        fmt::format("{:02x}", fmt::join(reader.take(reader.remaining()), ""))};
}

DebugFiles find_debug_files(const ElfFile& file, const Fd* root) {
  const Fd host(open("/", O_PATH | O_CLOEXEC));
  DebugFiles found;
  if (!has_dwarf(file)) {
    found.separate = find_by_build_id(root, file.build_id());
    if (!found.separate) found.separate = find_by_debug_link(root, file);
    if (!found.separate) {
      found.separate = find_by_build_id(&host, file.build_id());
      root = &host;  // The host's own files may name the host's paths.
    }
  }
  const ElfFile& holder = found.separate ? *found.separate : file;
  const auto link = has_dwarf(holder) ? supplement_link(holder) : std::nullopt;
  if (!link) return found;
  const std::string path = link->path.starts_with('/') ? link->path : folder_of(holder) + link->path;
  found.supplement = open_with_build_id(root, path, link->build_id);
  if (!found.supplement) found.supplement = find_by_build_id(root, link->build_id);
  if (!found.supplement) found.supplement = find_by_build_id(&host, link->build_id);
  return found;
}

}  // namespace allocprof::binary
