#include "daemon/inject/exec_hold.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <mntent.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/proc.h"
#include "daemon/inject/hold_note.h"

namespace allocprof::inject {
namespace {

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

Result<std::unique_ptr<ExecHold>> ExecHold::start(uint32_t pid, std::function<void()> wake,
                                                  uint64_t longest_hold) {
  const uint64_t mounts = mount_namespace_of(std::to_string(pid));
  if (mounts == mount_namespace_of("self") || mounts == mount_namespace_of(status_field(pid, "PPid"))) {
    return fail("the command has no mount namespace of its own");
  }
  const Fd group(fanotify_init(FAN_CLASS_CONTENT | FAN_CLOEXEC | FAN_NONBLOCK | FAN_UNLIMITED_QUEUE,
                               O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!group) return fail_errno("cannot use fanotify");
  const int marks = group.get();
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return fail_errno("cannot make a socket");
  Fd ours(ends[0]);
  const Fd theirs(ends[1]);
  const pid_t daemon = getpid(), holder = fork();
  if (holder < 0) return fail_errno("cannot start a helper process");
  if (holder == 0) hold_opens(marks, theirs.get(), daemon, longest_hold);
  auto hold = std::make_unique<ExecHold>(holder, std::move(ours), std::move(wake));

  const std::unique_ptr<FILE, int (*)(FILE*)> table(setmntent(proc_path(pid, "mounts").c_str(), "re"),
                                                    endmntent);
  std::vector<char> line(65536);
  std::vector<std::string> local;
  for (mntent entry{};
       table && getmntent_r(table.get(), &entry, line.data(), static_cast<int>(line.size())) != nullptr;) {
    std::erase(local, entry.mnt_dir);  // A later mount hides an earlier one.
    if (is_local_file_system(entry.mnt_type)) local.emplace_back(entry.mnt_dir);
  }
  const auto marked = std::ranges::count_if(local, [&](const std::string& folder) {
    const std::string path = proc_path(pid, "root" + folder);
    return fanotify_mark(marks, FAN_MARK_ADD | FAN_MARK_MOUNT, kHeldOpens, AT_FDCWD, path.c_str()) == 0;
  });
  if (marked == 0) return fail("fanotify cannot hold opens on these file systems");
  return hold;
}

ExecHold::ExecHold(pid_t holder, Fd channel, std::function<void()> wake)
    : holder_(holder),
      channel_(std::move(channel)),
      wake_(std::move(wake)),
      listener_([this] { listen(); }) {}

ExecHold::~ExecHold() {
  kill(holder_, SIGKILL);
  shutdown(channel_.get(), SHUT_RDWR);
  listener_.join();
  waitpid(holder_, nullptr, 0);
}

bool ExecHold::Open::is_surely_held() const { return monotonic_nanos() - since < kLongestSilence / 2; }

void ExecHold::listen() {
  for (Fd file; const auto note = receive_note(channel_.get(), file);) {
    if (note->kind == HoldNote::Kind::kPing) {
      send_note(channel_.get(), *note);
      continue;
    }
    Open open{note->pid, std::exchange(file, {}), note->number, note->since};
    if (!open.file) {
      release(open, false);
      continue;
    }
    {
      const std::lock_guard lock(mutex_);
      waiting_.push_back(std::move(open));
    }
    wake_();
  }
}

std::vector<ExecHold::Open> ExecHold::take_waiting() {
  const std::lock_guard lock(mutex_);
  return std::exchange(waiting_, {});
}

void ExecHold::release(const Open& open, bool for_good) const {
  const HoldNote note{for_good ? HoldNote::Kind::kReleaseForGood : HoldNote::Kind::kRelease, open.pid,
                      open.number};
  // A release that went missing would leave its open waiting.
  if (!send_note(channel_.get(), note)) {
    pollfd room{channel_.get(), POLLOUT, 0};
    poll(&room, 1, static_cast<int>(kLongestSilence / kMillisecond));
    if (!send_note(channel_.get(), note)) kill(holder_, SIGKILL);
  }
}

}  // namespace allocprof::inject
