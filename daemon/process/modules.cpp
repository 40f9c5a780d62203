#include "daemon/process/modules.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>

#include "base/clock.h"
#include "base/files.h"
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

// Whether the file behind `handle` is the one that was mapped, with the bytes that it had then.
bool is_mapped_file(int handle, const MappedRange& range) {
  struct stat file{};
  if (fstat(handle, &file) != 0 || !S_ISREG(file.st_mode) || file.st_ino != range.inode) return false;
  if (range.seen_at == 0) return true;
  // A deleted file's inode number is reused at once, so the file must also be older than the mapping. `touch`
  // or `chmod` moves one time without changing the bytes, so either time being old enough will do.
  const int64_t mapped_at = to_unix_nanos(range.seen_at) + static_cast<int64_t>(kMillisecond);
  return nanos_of(file.st_mtim) <= mapped_at || nanos_of(file.st_ctim) <= mapped_at;
}

// Tells whether a file that was found under another process's root may be used. A target can choose a path
// and an inode number, to pass its file off as one that it may not read. So the device must match too, or
// else, since on btrfs and overlayfs it never does, everybody must be allowed to read the file.
bool may_stand_in(int handle, const MappedRange& range) {
  struct stat file{};
  return fstat(handle, &file) == 0 && (file.st_dev == range.device || (file.st_mode & S_IROTH) != 0);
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
    if (entry.device != device || entry.module->file->was_overwritten()) continue;
    entry.used_at = monotonic_nanos();
    return entry.module;
  }
  return nullptr;
}

std::shared_ptr<const Module> Modules::without_file(const std::string& path, std::string problem) {
  return std::make_shared<Module>(
      Module{.id = id_of({0, 0, 0, 0, path}), .path = path, .problem = std::move(problem)});
}

// `device` is the number in mapping records, which on btrfs and overlayfs differs from the one that stat
// gives.
std::shared_ptr<const Module> Modules::add(Pid pid, Fd fd, std::string path, uint64_t device) {
  struct stat stats{};
  if (fstat(fd.get(), &stats) != 0) return without_file(path, "it cannot be read");
  std::shared_ptr<const Module> module = find(stats.st_ino, stats.st_dev);
  if (module && device == stats.st_dev) return module;
  if (!module) {
    auto file = binary::ElfFile::open(std::move(fd), path);
    if (!file) return without_file(path, file.error().code == ENOEXEC ? "" : file.error().message);
    const bool is_program =
        !(*file)->is_position_independent() || ((*file)->soname().empty() && !(*file)->interpreter().empty());
    const uint32_t id =
        id_of({stats.st_dev, stats.st_ino, stats.st_size, nanos_of(stats.st_mtim), (*file)->build_id()});
    module = std::make_shared<Module>(Module{.id = id,
                                             .path = std::move(path),
                                             .file = *file,
                                             .root = root_of(pid),
                                             .is_program = is_program,
                                             .is_profiler_code = (*file)->has_section(kProfilerCodeSection),
                                             .first_pid = pid});
    if (device != stats.st_dev) by_inode_[stats.st_ino].push_back({module, stats.st_dev, monotonic_nanos()});
  }
  by_inode_[stats.st_ino].push_back({module, device, monotonic_nanos()});
  return module;
}

Result<Fd> Modules::open_mapped(Pid pid, const MappedRange& range) {
  const std::string name = fmt::format("map_files/{:x}-{:x}", range.start, range.end);
  auto mapped = open_file(proc_path(pid, name), O_PATH);
  // A main thread that has exited shows no mappings.
  if (!mapped) mapped = open_file(proc_path(live_thread(pid), name), O_PATH);
  if (mapped && binary::is_on_fuse(mapped->get())) return fail(std::string(binary::kOnFuse));
  if (mapped && is_mapped_file(mapped->get(), range)) return binary::open_plain_file(mapped->get());
  // The process may be gone; then a relative's root, or ours, may lead to the same file.
  const auto own = root_of(pid);
  std::vector<std::shared_ptr<const Fd>> roots{own, own_root_};
  for (const auto& known : roots_) roots.push_back(known.second.lock());
  for (const auto& root : roots) {
    const Fd handle = root ? binary::find_in_root(root->get(), range.path) : Fd();
    if (handle && is_mapped_file(handle.get(), range) && (root == own || may_stand_in(handle.get(), range)))
      return binary::open_plain_file(handle.get());
  }
  return fail("it was deleted or replaced before it could be opened");
}

std::shared_ptr<const Module> Modules::of_mapping(Pid pid, const MappedRange& range) {
  constexpr uint64_t kFirstAddressPast32Bits = uint64_t{1} << 32;
  if (range.path == "[vdso]" && range.start >= kFirstAddressPast32Bits) return vdso_;
  if (range.inode == 0) return without_file(range.path.starts_with("[uprobes") ? range.path : "[anon]", "");
  if (auto known = find(range.inode, range.device); known && is_mapped_file(known->file->fd(), range))
    return known;

  constexpr std::string_view kDeleted = " (deleted)";
  std::string path = range.path;
  if (path.ends_with(kDeleted)) path.resize(path.size() - kDeleted.size());
  auto fd = open_mapped(pid, range);
  if (!fd) return without_file(path, fd.error().message);
  return add(pid, std::move(*fd), std::move(path), range.device);
}

std::shared_ptr<const Module> Modules::of_descriptor(Pid pid, Fd fd, std::string path) {
  struct stat stats{};
  fstat(fd.get(), &stats);
  return add(pid, std::move(fd), std::move(path), stats.st_dev);
}

void Modules::release_unused(uint64_t now) {
  const auto is_idle = [](const std::vector<Entry>& same_inode, const Entry& entry) {
    return entry.module.use_count() == std::ranges::count(same_inode, entry.module, &Entry::module);
  };
  std::vector<uint64_t> idle_since;
  for (auto& [inode, entries] : by_inode_) {
    for (Entry& entry : entries) {
      if (is_idle(entries, entry)) {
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
