#include "daemon/process/modules.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include <algorithm>
#include <filesystem>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "daemon/binary/target_files.h"

namespace allocprof::process {
namespace {

// This bounds memory on a machine that keeps building new programs. A forgotten file only gets a new id.
constexpr size_t kMaxRememberedIds = 1 << 16;
// A file that nothing maps stays open briefly, since a script often runs the same programs again. Holding it
// also holds a descriptor, and the disk space of a deleted file.
constexpr size_t kMaxIdleFiles = 128;
constexpr uint64_t kIdleNanos = 10 * kSecond;

int64_t nanos_of(const timespec& time) { return time.tv_sec * static_cast<int64_t>(kSecond) + time.tv_nsec; }

std::string path_of(const MappedRange& range) {
  constexpr std::string_view kDeleted = " (deleted)";
  return range.path.substr(0, range.path.size() - (range.path.ends_with(kDeleted) ? kDeleted.size() : 0));
}

// An overlay copies a file up when it is changed in any way, as by chmod. stat then gives the same numbers
// for what is another file to the kernel's probes, and only the time of the change tells. Elsewhere, 0.
int64_t overlay_change_of(int file) {
  struct stat stats{};
  return is_on_overlay(file) && fstat(file, &stats) == 0 ? nanos_of(stats.st_ctim) : 0;
}

// For a file that was copied up, a record may have the number of the copy, where stat has the original's.
bool is_copied_up(int handle, const MappedRange& range) {
  std::error_code ignored;
  return is_on_overlay(handle) &&
         base_name(
             std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", handle), ignored).native()) ==
             base_name(range.path);
}

// Overlays of one image are different mounts of the same files.
bool are_one_file(int first, int second) {
  struct stat one{}, other{};
  if (fstat(first, &one) != 0 || fstat(second, &other) != 0) return false;
  return (one.st_dev == other.st_dev && one.st_ino == other.st_ino) ||
         (is_on_overlay(first) && is_on_overlay(second) && one.st_size == other.st_size &&
          nanos_of(one.st_mtim) == nanos_of(other.st_mtim));
}

// Whether the file behind `handle` is the one that was mapped, with the bytes that it had then.
bool is_mapped_file(int handle, const MappedRange& range, bool is_from_mapping = false) {
  struct stat file{};
  if (fstat(handle, &file) != 0 || !S_ISREG(file.st_mode)) return false;
  if (file.st_ino != range.inode && !(is_from_mapping && is_copied_up(handle, range))) return false;
  if (range.seen_at == 0) return true;
  // A deleted file's inode number is reused at once, so the file must also be older than the mapping. `touch`
  // or `chmod` moves one time without changing the bytes, so either time being old enough will do.
  const int64_t mapped_at = to_unix_nanos(range.seen_at) + static_cast<int64_t>(kMillisecond);
  return nanos_of(file.st_mtim) <= mapped_at || nanos_of(file.st_ctim) <= mapped_at;
}

std::shared_ptr<binary::ElfFile> copy_own_vdso() {
  for (const MappedRange& range : read_executable_maps(getpid())) {
    if (range.path != "[vdso]") continue;
    Fd copy(memfd_create("vdso", MFD_CLOEXEC));
    if (!write_all(copy.get(), {reinterpret_cast<const char*>(range.start), range.end - range.start})) break;
    return binary::ElfFile::open(std::move(copy), range.path).value_or(nullptr);
  }
  return nullptr;
}

}  // namespace

bool is_on_overlay(int file) {
  struct statfs system{};
  return fstatfs(file, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC;
}

Modules::Modules()
    : own_root_(root_of(getpid())),
      vdso_(std::make_shared<Module>(Module{.id = ++last_id_, .path = "[vdso]", .file = copy_own_vdso()})) {}

uint32_t Modules::id_of(Version version) {
  if (ids_.size() >= kMaxRememberedIds) ids_.clear();
  const auto [entry, is_new] = ids_.try_emplace(std::move(version), last_id_ + 1);
  last_id_ += is_new;
  return entry->second;
}

std::shared_ptr<const Fd> Modules::root_of(Pid pid) {
  auto folder = open_file(proc_path(pid, "root"), O_PATH | O_DIRECTORY);
  struct statx place{};
  if (!folder || binary::is_on_fuse(folder->get()) ||
      statx(folder->get(), "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &place) != 0)
    return nullptr;
  std::weak_ptr<const Fd>& known = roots_[{place.stx_mnt_id, place.stx_ino}];
  auto root = known.lock();
  if (!root) known = root = std::make_shared<const Fd>(std::move(*folder));
  return root;
}

std::shared_ptr<const Module> Modules::find(uint64_t inode, uint64_t device) {
  const auto entries = by_inode_.find(inode);
  if (entries == by_inode_.end()) return nullptr;
  // The held descriptor keeps the inode number from being reused.
  for (Entry& entry : entries->second) {
    const binary::ElfFile& file = *entry.module->file;
    if (entry.is_from_record || entry.device != device || file.was_overwritten()) continue;
    if (entry.overlay_change != 0 && entry.overlay_change != overlay_change_of(file.fd())) continue;
    entry.used_at = monotonic_nanos();
    return entry.module;
  }
  return nullptr;
}

std::shared_ptr<const Module> Modules::without_file(const std::string& path, std::string problem) {
  return std::make_shared<Module>(
      Module{.id = id_of({0, 0, 0, 0, 0, path}), .path = path, .problem = std::move(problem)});
}

std::shared_ptr<const Module> Modules::add(Pid pid, Fd fd, std::string path) {
  struct stat stats{};
  if (fstat(fd.get(), &stats) != 0) return without_file(path, "it cannot be read");
  if (auto known = find(stats.st_ino, stats.st_dev)) return known;
  const int64_t overlay_change = overlay_change_of(fd.get());
  auto file = binary::ElfFile::open(std::move(fd), path);
  if (!file) return without_file(path, file.error().code == ENOEXEC ? "" : file.error().message);
  const bool is_program =
      !(*file)->is_position_independent() || ((*file)->soname().empty() && !(*file)->interpreter().empty());
  const uint32_t id = id_of({stats.st_dev, stats.st_ino, stats.st_size, nanos_of(stats.st_mtim),
                             overlay_change, (*file)->build_id()});
  auto module =
      std::make_shared<const Module>(Module{.id = id,
                                            .path = std::move(path),
                                            .file = *file,
                                            .root = root_of(pid),
                                            .is_program = is_program,
                                            .is_profiler_code = (*file)->has_section(kProfilerCodeSection),
                                            .first_pid = pid});
  by_inode_[stats.st_ino].push_back({.module = module,
                                     .device = stats.st_dev,
                                     .overlay_change = overlay_change,
                                     .used_at = monotonic_nanos()});
  return module;
}

void Modules::remember_record(const MappedRange& range, const std::shared_ptr<const Module>& module) {
  std::vector<Entry>& entries = by_inode_[range.inode];
  const auto is_same = [&](const Entry& entry) {
    return entry.module == module && entry.device == range.device;
  };
  if (std::ranges::none_of(entries, is_same))
    entries.push_back(
        {.module = module, .device = range.device, .is_from_record = true, .used_at = monotonic_nanos()});
}

// The process is gone. A file that had the same record before, or one under a relative's root or ours, may be
// the one, provided that there is no other.
Result<Fd> Modules::open_for_ended(const MappedRange& range) {
  std::vector<Fd> candidates;
  if (const auto entries = by_inode_.find(range.inode); entries != by_inode_.end()) {
    for (const Entry& entry : entries->second) {
      const binary::ElfFile& file = *entry.module->file;
      if (entry.is_from_record && entry.device == range.device && is_mapped_file(file.fd(), range, true) &&
          base_name(entry.module->path) == base_name(path_of(range))) {
        candidates.emplace_back(fcntl(file.fd(), F_DUPFD_CLOEXEC, 0));
      }
    }
  }
  // Ours is among these.
  for (const auto& known : roots_) {
    const auto root = known.second.lock();
    Fd handle = root ? binary::find_in_root(root->get(), range.path) : Fd();
    if (!handle || !is_mapped_file(handle.get(), range)) continue;
    struct stat file{};
    if (fstat(handle.get(), &file) != 0) continue;
    if (file.st_dev == range.device) return binary::open_plain_file(handle.get());
    // A target can choose a path and an inode number, to pass its file off as one that it may not read.
    if ((file.st_mode & S_IROTH) != 0) candidates.push_back(std::move(handle));
  }
  if (candidates.empty()) return fail("it was deleted or replaced before it could be opened");
  const auto is_first = [&](const Fd& other) { return are_one_file(candidates.front().get(), other.get()); };
  if (!std::ranges::all_of(candidates, is_first))
    return fail("the process had ended, and several files have its path and number");
  return binary::open_plain_file(candidates.front().get());
}

Result<Fd> Modules::open_mapped(Pid pid, const MappedRange& range) {
  const std::string name = fmt::format("map_files/{:x}-{:x}", range.start, range.end);
  auto mapped = open_file(proc_path(pid, name), O_PATH);
  if (!mapped && (mapped.error().code == EMFILE || mapped.error().code == ENFILE))
    return fail("the daemon had too many open files");
  // A main thread that has exited shows no mappings.
  if (!mapped) mapped = open_file(proc_path(live_thread(pid), name), O_PATH);
  if (mapped && binary::is_on_fuse(mapped->get())) return fail(std::string(binary::kOnFuse));
  if (mapped && is_mapped_file(mapped->get(), range, true)) return binary::open_plain_file(mapped->get());
  const auto root = root_of(pid);
  const Fd handle = root ? binary::find_in_root(root->get(), range.path) : Fd();
  if (handle && is_mapped_file(handle.get(), range)) return binary::open_plain_file(handle.get());
  return open_for_ended(range);
}

std::shared_ptr<const Module> Modules::of_mapping(Pid pid, const MappedRange& range) {
  constexpr uint64_t kFirstAddressPast32Bits = uint64_t{1} << 32;
  if (range.path == "[vdso]" && range.start >= kFirstAddressPast32Bits) return vdso_;
  if (range.inode == 0) return without_file(range.path.starts_with("[uprobes") ? range.path : "[anon]", "");
  if (auto known = find(range.inode, range.device); known && is_mapped_file(known->file->fd(), range))
    return known;

  auto fd = open_mapped(pid, range);
  if (!fd) return without_file(path_of(range), fd.error().message);
  auto module = add(pid, std::move(*fd), path_of(range));
  if (module->file) remember_record(range, module);
  return module;
}

std::shared_ptr<const Module> Modules::of_descriptor(Pid pid, Fd fd, std::string path) {
  return add(pid, std::move(fd), std::move(path));
}

void Modules::release_unused(uint64_t now) {
  absl::flat_hash_map<const Module*, long> own_uses;
  for (const auto& [inode, entries] : by_inode_) {
    for (const Entry& entry : entries) own_uses[entry.module.get()]++;
  }
  std::vector<uint64_t> idle_since;
  for (auto& [inode, entries] : by_inode_) {
    for (Entry& entry : entries) {
      if (entry.module.use_count() == own_uses[entry.module.get()]) {
        idle_since.push_back(entry.used_at);
      } else {
        entry.used_at = now;
      }
    }
  }
  uint64_t oldest_kept = now - std::min(now, kIdleNanos);
  if (idle_since.size() > kMaxIdleFiles) {
    std::ranges::sort(idle_since, std::greater<>());
    oldest_kept = std::max(oldest_kept, std::min(now, idle_since[kMaxIdleFiles] + 1));
  }
  absl::erase_if(by_inode_, [&](auto& same_inode) {
    std::erase_if(same_inode.second, [&](const Entry& entry) { return entry.used_at < oldest_kept; });
    return same_inode.second.empty();
  });
  std::erase_if(roots_, [](const auto& root) { return root.second.expired(); });
}

}  // namespace allocprof::process
