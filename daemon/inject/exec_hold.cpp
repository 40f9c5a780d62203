#include "daemon/inject/exec_hold.h"

#include <elf.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <mntent.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/fanotify.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "daemon/inject/stopped_process.h"

namespace allocprof::inject {
namespace {

constexpr uint64_t kHeldOpens = FAN_OPEN_PERM | FAN_OPEN_EXEC_PERM;

// The kernel denies an open if it cannot open the file for us as well, as on NFS or FUSE it may not.
bool is_local_file_system(std::string_view type) {
  constexpr std::string_view kTypes[] = {"ext2",    "ext3",     "ext4",  "xfs",     "btrfs",
                                         "f2fs",    "zfs",      "tmpfs", "ramfs",   "rootfs",
                                         "overlay", "squashfs", "erofs", "bcachefs"};
  return std::ranges::count(kTypes, type) != 0;
}

uint64_t mount_namespace_of(const std::string& pid) {
  struct stat mounts{};
  stat(fmt::format("/proc/{}/ns/mnt", pid).c_str(), &mounts);
  return mounts.st_ino;
}

}  // namespace

Result<std::unique_ptr<ExecHold>> ExecHold::start(uint32_t pid, std::function<void()> wake) {
  const uint64_t mounts = mount_namespace_of(std::to_string(pid));
  if (mounts == mount_namespace_of("self") ||
      mounts == mount_namespace_of(status_field(static_cast<pid_t>(pid), "PPid"))) {
    return fail("the command has no mount namespace of its own");
  }
  Fd group(fanotify_init(FAN_CLASS_CONTENT | FAN_CLOEXEC | FAN_NONBLOCK | FAN_UNLIMITED_QUEUE,
                         O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!group) return fail_errno("cannot use fanotify");
  const int marks = group.get();
  auto hold = std::make_unique<ExecHold>(std::move(group), std::move(wake));

  const std::unique_ptr<FILE, int (*)(FILE*)> table(
      setmntent(fmt::format("/proc/{}/mounts", pid).c_str(), "re"), endmntent);
  std::vector<char> line(65536);
  std::vector<std::string> local;
  for (mntent entry{};
       table && getmntent_r(table.get(), &entry, line.data(), static_cast<int>(line.size())) != nullptr;) {
    std::erase(local, entry.mnt_dir);  // A later mount hides an earlier one.
    if (is_local_file_system(entry.mnt_type)) local.emplace_back(entry.mnt_dir);
  }
  const auto marked = std::ranges::count_if(local, [&](const std::string& folder) {
    const std::string path = fmt::format("/proc/{}/root{}", pid, folder);
    return fanotify_mark(marks, FAN_MARK_ADD | FAN_MARK_MOUNT, kHeldOpens, AT_FDCWD, path.c_str()) == 0;
  });
  if (marked == 0) return fail("fanotify cannot hold opens on these file systems");
  return hold;
}

ExecHold::ExecHold(Fd group, std::function<void()> wake)
    : group_(std::move(group)),
      stop_(eventfd(0, EFD_CLOEXEC)),
      wake_(std::move(wake)),
      listener_([this] { listen(); }) {}

ExecHold::~ExecHold() {
  eventfd_write(stop_.get(), 1);
  listener_.join();
}

void ExecHold::listen() {
  std::array<pollfd, 2> sources{{{group_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
  while (sources[1].revents == 0) {
    // An event read with no descriptor to spare would be denied; it is better left to wait.
    const bool has_spare = static_cast<bool>(Fd(fcntl(stop_.get(), F_DUPFD_CLOEXEC, 0)));
    if (!has_spare) {
      fanotify_mark(group_.get(), FAN_MARK_FLUSH | FAN_MARK_MOUNT, 0, AT_FDCWD, nullptr);
      poll(&sources[1], 1, 10);
    } else if (!sort_next_open()) {
      poll(sources.data(), sources.size(), -1);
    }
  }
}

bool ExecHold::sort_next_open() {
  fanotify_event_metadata event{};
  if (read(group_.get(), &event, sizeof event) != sizeof event) return false;
  Open open{static_cast<uint32_t>(event.pid), Fd(event.fd)};
  Elf64_Ehdr header{};
  const ssize_t size = pread(event.fd, &header, sizeof header, 0);
  const bool is_code = size == sizeof header && std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
                       (header.e_type == ET_EXEC || header.e_type == ET_DYN);
  if (event.pid == getpid() || !is_code) {
    // A linker may be filling an empty or zeroed file through a mapping, which does not count as a write.
    release(open, !is_code && size > 0 && header.e_ident[0] != 0);
    return true;
  }
  {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(std::move(open));
  }
  wake_();
  return true;
}

std::vector<ExecHold::Open> ExecHold::take_waiting() {
  const std::lock_guard lock(mutex_);
  return std::exchange(waiting_, {});
}

void ExecHold::release(const Open& open, bool for_good) const {
  if (for_good) {
    fanotify_mark(group_.get(), FAN_MARK_ADD | FAN_MARK_IGNORED_MASK | FAN_MARK_EVICTABLE, kHeldOpens,
                  open.file.get(), nullptr);
  }
  const fanotify_response answer{open.file.get(), FAN_ALLOW};
  // Fails only if the process has been killed meanwhile.
  [[maybe_unused]] const ssize_t written = write(group_.get(), &answer, sizeof answer);
}

}  // namespace allocprof::inject
