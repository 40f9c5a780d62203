#include "daemon/binary/target_files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include <array>
#include <climits>
#include <optional>
#include <vector>

#include "base/files.h"

namespace allocprof::binary {
namespace {

// The kernel has the same limit.
constexpr int kMaxFollowedLinks = 40;
// Each folder on the way holds a descriptor, so that ".." cannot climb above the root.
constexpr size_t kMaxFolderDepth = 128;

std::optional<std::string> type_of_own_mount(const std::string& device) {
  const std::string mounts = read_file("/proc/self/mountinfo").value_or("");
  // Spaces in paths are escaped, so only a whole field can match.
  const size_t separator = mounts.find(" - ", mounts.find(" " + device + " /"));
  if (separator == std::string::npos) return std::nullopt;
  const size_t start = separator + 3;
  return mounts.substr(start, mounts.find(' ', start) - start);
}

// `right` is S_IROTH or S_IXOTH.
bool permits(const struct stat& status, Reader reader, mode_t right) {
  const int shift = status.st_gid == reader.gid ? 3 : 0;
  return reader.uid == 0 || status.st_uid == reader.uid || (status.st_mode & right << shift) != 0;
}

// The kernel's own walk cannot be told to stop at one kind of file system, so this goes name by name.
class PathWalk {
 public:
  PathWalk(int root, Reader reader) : root_(root), reader_(reader) {}

  Fd find(std::string_view path) && {
    push_names(path);
    if (struct stat status{}; !examine(root_, status)) return {};
    while (!names_.empty()) {
      const std::string name = std::move(names_.back());
      names_.pop_back();
      if (name == "..") {
        if (!folders_.empty()) folders_.pop_back();
        continue;
      }
      Fd next(openat(folders_.empty() ? root_ : folders_.back().get(), name.c_str(),
                     O_PATH | O_NOFOLLOW | O_CLOEXEC));
      struct stat status{};
      if (!next || !examine(next.get(), status)) return {};
      if (S_ISLNK(status.st_mode)) {
        if (!follow(next)) return {};
      } else if (S_ISDIR(status.st_mode) && folders_.size() < kMaxFolderDepth) {
        folders_.push_back(std::move(next));
      } else {
        return names_.empty() ? std::move(next) : Fd();
      }
    }
    return {};
  }

 private:
  bool examine(int handle, struct stat& status) const {
    return !is_on_fuse(handle) && fstat(handle, &status) == 0 &&
           permits(status, reader_, S_ISDIR(status.st_mode) ? S_IXOTH : S_IROTH);
  }

  // A magic link of /proc is followed by its text, like any other, so it cannot lead out of the root.
  bool follow(const Fd& link) {
    std::array<char, PATH_MAX> text{};
    const ssize_t size = readlinkat(link.get(), "", text.data(), text.size());
    if (size <= 0 || ++links_ > kMaxFollowedLinks) return false;
    if (text[0] == '/') folders_.clear();
    push_names({text.data(), static_cast<size_t>(size)});
    return true;
  }

  void push_names(std::string_view path) {
    path = path.substr(0, path.find('\0'));
    while (!path.empty()) {
      const size_t start = path.rfind('/') + 1;
      if (const auto name = path.substr(start); !name.empty() && name != ".") names_.emplace_back(name);
      path = path.substr(0, start - (start > 0));
    }
  }

  int root_;
  Reader reader_;
  std::vector<Fd> folders_;         // From below the root down to here.
  std::vector<std::string> names_;  // Those left to walk, the next one last.
  int links_ = 0;
};

}  // namespace

Reader Reader::owner_of(int fd) {
  constexpr uid_t kNoSuchId = UINT32_MAX;
  struct stat status{};
  return fstat(fd, &status) == 0 ? Reader{status.st_uid, status.st_gid} : Reader{kNoSuchId, kNoSuchId};
}

// statfs would ask the server, and the mount may be in no table that we can read. But each FUSE connection
// registers a backing device under its number, and gives it 1% of the page cache where NFS takes 100%.
bool is_on_fuse(int handle) {
  struct statx place{};
  if (statx(handle, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &place) != 0) return true;
  const std::string device = fmt::format("{}:{}", place.stx_dev_major, place.stx_dev_minor);
  const auto share =
      read_file(fmt::format("/sys/class/bdi/{}{}/max_ratio", device, place.stx_dev_major ? "-fuseblk" : ""));
  if (!share) return share.error().code != ENOENT;
  const auto type = type_of_own_mount(device);
  return type ? type->starts_with("fuse") : *share != "100\n";
}

// Opening a device or a FIFO, or reading some files of /proc and /sys, blocks or has effects.
Result<Fd> open_plain_file(int handle) {
  if (is_on_fuse(handle)) return fail(std::string(kOnFuse));
  struct stat status{};
  struct statfs system{};
  if (fstat(handle, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0 ||
      fstatfs(handle, &system) != 0 || system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC ||
      system.f_type == DEBUGFS_MAGIC || system.f_type == TRACEFS_MAGIC) {
    return fail("it is empty, or not a plain file");
  }
  // Without O_NONBLOCK, whoever holds a lease on the file could keep us waiting.
  Fd file(open(fmt::format("/proc/self/fd/{}", handle).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) return fail_errno("it cannot be opened");
  return file;
}

Fd find_in_root(int root, std::string_view path, Reader reader) { return PathWalk(root, reader).find(path); }

Fd open_in_root(int root, std::string_view path, Reader reader) {
  const Fd handle = find_in_root(root, path, reader);
  return handle ? open_plain_file(handle.get()).value_or(Fd()) : Fd();
}

}  // namespace allocprof::binary
