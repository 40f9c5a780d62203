#include "daemon/inject/open_holder.h"

#include <elf.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <map>

#include "daemon/inject/hold_note.h"

namespace allocprof::inject {
namespace {

class OpenHolder {
 public:
  OpenHolder(int group, int channel, pid_t daemon, uint64_t longest_hold)
      : group_(group), channel_(channel), daemon_(daemon), longest_hold_(longest_hold) {}

  void run() {
    for (uint64_t next_beat = 0;;) {
      // An open that is read with no descriptor to spare would be denied.
      if (!Fd(fcntl(channel_, F_DUPFD, 0))) {
        if (held_.empty()) return;
        give_up();
      }
      if (held_.empty()) next_beat = 0;
      std::array<pollfd, 2> sources{{{channel_, POLLIN, 0}, {group_, POLLIN, 0}}};
      poll(sources.data(), sources.size(), held_.empty() ? -1 : static_cast<int>(kBeat / kMillisecond));
      if (sources[0].revents != 0 && !hear_daemon()) return;
      if (sources[1].revents != 0) sort_next_open();
      if (const uint64_t now = monotonic_nanos(); now >= next_beat && !held_.empty()) {
        if (std::exchange(next_beat, now + kBeat) != 0) beat();
      }
    }
  }

 private:
  // Beats are counted instead of time, so that a pause of the whole machine is no silence.
  static constexpr uint64_t kBeat = 250 * kMillisecond;

  void beat() {
    if (++silent_beats_ * kBeat >= kLongestSilence || ++waited_beats_ * kBeat >= longest_hold_)
      return give_up();
    send_note(channel_, {HoldNote::Kind::kPing});
  }

  bool hear_daemon() {
    Fd none;
    const auto note = receive_note(channel_, none);
    if (!note) return false;
    silent_beats_ = 0;
    if (note->kind == HoldNote::Kind::kPing) return true;
    waited_beats_ = 0;
    is_daemon_late_ = false;
    if (const auto open = held_.extract(note->number))
      allow(open.mapped().get(), note->kind == HoldNote::Kind::kReleaseForGood);
    return true;
  }

  void sort_next_open() {
    fanotify_event_metadata event{};
    if (read(group_, &event, sizeof event) != sizeof event) return;
    Fd file(event.fd);
    Elf64_Ehdr header{};
    const ssize_t size = pread(event.fd, &header, sizeof header, 0);
    const bool is_code = size == sizeof header && std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
                         (header.e_type == ET_EXEC || header.e_type == ET_DYN);
    const HoldNote note{HoldNote::Kind::kWaiting, static_cast<uint32_t>(event.pid), ++opens_,
                        monotonic_nanos()};
    if (is_code && event.pid != daemon_ && !is_daemon_late_ && send_note(channel_, note, event.fd)) {
      held_.emplace(note.number, std::move(file));
      return;
    }
    // A linker may be filling an empty or zeroed file through a mapping, which does not count as a write.
    allow(event.fd, !is_code && size > 0 && header.e_ident[0] != 0);
  }

  void give_up() {
    for (const auto& [number, file] : std::exchange(held_, {})) allow(file.get(), false);
    is_daemon_late_ = true;
  }

  void allow(int file, bool for_good) const {
    if (for_good)
      fanotify_mark(group_, FAN_MARK_ADD | FAN_MARK_IGNORED_MASK | FAN_MARK_EVICTABLE, kHeldOpens, file,
                    nullptr);
    const fanotify_response answer{file, FAN_ALLOW};
    // Fails only if the process has been killed meanwhile.
    [[maybe_unused]] const ssize_t written = write(group_, &answer, sizeof answer);
  }

  int group_;
  int channel_;
  pid_t daemon_;
  uint64_t longest_hold_;
  std::map<uint64_t, Fd> held_;
  uint64_t opens_ = 0;
  uint64_t silent_beats_ = 0;
  uint64_t waited_beats_ = 0;
  bool is_daemon_late_ = false;
};

}  // namespace

void hold_opens(int group, int channel, pid_t daemon, uint64_t longest_hold) {
  setsid();  // What stops the daemon's group must not stop this.
  prctl(PR_SET_NAME, "allocprof-hold");
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  // A copy of a probe's descriptor would keep the probe in place.
  const auto [low, high] = std::minmax(group, channel);
  if (low > 0) close_range(0, low - 1, 0);
  close_range(low + 1, high - 1, 0);
  close_range(high + 1, ~0U, 0);
  OpenHolder(group, channel, daemon, longest_hold).run();
  _exit(0);
}

}  // namespace allocprof::inject
