#include "daemon/process/interrupted_call.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/io_uring.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <vector>

#include "base/clock.h"
#include "base/files.h"
#include "base/proc.h"
#include "daemon/process/sockets.h"

extern "C" const char allocprof_finish_transfer[];

namespace allocprof::process {
namespace {

using CallArguments = std::array<uint64_t, 6>;

constexpr int64_t kRestartUnlessHandled = -514;  // The kernel's ERESTARTNOHAND.
constexpr uint64_t kRedZoneBytes = 128;
constexpr uint64_t kSystemCallBytes = 2;
constexpr uint64_t kLargestTransfer = 0x7ffff000;  // The kernel's MAX_RW_COUNT: a larger one is short anyway.

// What finish_transfer.S finds at its stack pointer.
struct TransferFrame {
  uint64_t done;
  // A vector is finished in two calls: the rest of one piece, of this size, and then the later pieces.
  uint64_t before_next;
  uint64_t next_rsi, next_rdx;
  uint64_t call;
  uint64_t rsi, rdx, rip, rsp;  // The program's.
  iovec piece;
  msghdr first_message, next_message;
};

// Those that fail with EINTR after a stop, having done nothing; see signal(7). The second group does so on a
// socket that has a timeout.
bool can_be_made_again(uint64_t call) {
  constexpr uint64_t kCalls[] = {SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_rt_sigtimedwait,
                                 SYS_semop,      SYS_semtimedop,  SYS_io_getevents, SYS_io_uring_enter,  //
                                 SYS_accept,     SYS_accept4,     SYS_connect,      SYS_read,
                                 SYS_readv,      SYS_preadv2,     SYS_recvfrom,     SYS_recvmsg,
                                 SYS_recvmmsg,   SYS_write,       SYS_writev,       SYS_pwritev2,
                                 SYS_sendto,     SYS_sendmsg,     SYS_sendmmsg,     SYS_sendfile,
                                 SYS_splice};
  return std::ranges::count(kCalls, call) != 0;
}

bool counts_milliseconds(uint64_t call) { return call == SYS_epoll_wait || call == SYS_epoll_pwait; }

// Which argument is the call's time limit, or -1.
int time_limit_position(uint64_t call) {
  if (call == SYS_rt_sigtimedwait) return 2;
  if (counts_milliseconds(call) || call == SYS_epoll_pwait2 || call == SYS_semtimedop) return 3;
  return call == SYS_io_getevents ? 4 : -1;
}

bool has_limit_argument(const ThreadWait& wait) {
  const int position = time_limit_position(wait.call);
  if (position < 0) return false;
  const uint64_t limit = wait.arguments[position];
  return counts_milliseconds(wait.call) ? static_cast<int>(limit) > 0 : limit != 0;
}

// The socket option that limits how long the call waits, or 0.
int timeout_option(uint64_t call) {
  constexpr uint64_t kReceives[] = {SYS_accept,  SYS_accept4,  SYS_read,    SYS_readv,
                                    SYS_preadv2, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg};
  constexpr uint64_t kSends[] = {SYS_connect, SYS_write,   SYS_writev,   SYS_pwritev2,
                                 SYS_sendto,  SYS_sendmsg, SYS_sendmmsg, SYS_sendfile};
  if (std::ranges::count(kReceives, call) != 0) return SO_RCVTIMEO;
  return std::ranges::count(kSends, call) != 0 ? SO_SNDTIMEO : 0;
}

template <class T>
std::vector<T> read_remote_array(const RemoteMemory& memory, uint64_t address, size_t count) {
  const std::string bytes = memory.read_now(address, count * sizeof(T));
  std::vector<T> values(bytes.size() == count * sizeof(T) ? count : 0);
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

// Whether the call waits until it has moved every byte. Transfers to files are not interrupted.
bool moves_all_bytes(pid_t thread, uint64_t call, const CallArguments& arguments) {
  const bool receives = call == SYS_recvfrom || call == SYS_recvmsg;
  const bool has_header = call == SYS_sendmsg || call == SYS_recvmsg;
  const bool has_flags = receives || has_header || call == SYS_sendto || call == SYS_sendmmsg;
  if (!has_flags && call != SYS_write && call != SYS_writev && call != SYS_pwritev2) return false;
  const uint64_t flags = has_flags ? arguments[has_header ? 2 : 3] : 0;
  if ((flags & MSG_DONTWAIT) != 0 || (receives && (flags & MSG_WAITALL) == 0)) return false;

  const int fd = static_cast<int>(arguments[0]);
  const std::string info = read_file(proc_path(thread, fmt::format("fdinfo/{}", fd))).value_or("");
  constexpr std::string_view kFlags = "flags:";
  const size_t at = info.find(kFlags);
  if (at == std::string::npos || (std::strtoul(&info[at + kFlags.size()], nullptr, 8) & O_NONBLOCK) != 0)
    return false;
  // The link's text is read first, because a stat of a file on a network could hang.
  const std::string path = proc_path(thread, fmt::format("fd/{}", fd));
  std::array<char, 32> text{};
  if (readlink(path.c_str(), text.data(), text.size() - 1) < 0) return false;
  const std::string_view link = text.data();
  if (link.starts_with("/dev/pts/") || link.starts_with("/dev/tty")) return true;
  if (!link.starts_with("socket:")) {
    struct statx status{};
    return statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE, &status) == 0 &&
           S_ISFIFO(status.stx_mode);
  }
  std::array<char, 32> name{};
  getxattr(path.c_str(), "system.sockprotoname", name.data(), name.size() - 1);
  const std::string_view protocol = name.data();
  return protocol.starts_with("TCP") || protocol.starts_with("MPTCP") || protocol == "UNIX-STREAM";
}

bool can_be_finished(uint64_t call, const CallArguments& arguments) {
  // With any other flag, two calls may not do what one does.
  constexpr uint64_t kPlainFlags = MSG_NOSIGNAL | MSG_MORE | MSG_WAITALL;
  if (call == SYS_sendto || call == SYS_recvfrom)
    return (static_cast<uint32_t>(arguments[3]) & ~kPlainFlags) == 0;
  if (call == SYS_sendmsg) return (static_cast<uint32_t>(arguments[2]) & ~kPlainFlags) == 0;
  return call == SYS_write || call == SYS_writev;
}

// Fills in the calls that move what follows the first `frame.done` bytes: the first in `next`, and any second
// in the frame, which is to lie at `next.rsp`. False if nothing is left.
bool plan_rest(const RemoteMemory& memory, TransferFrame& frame, user_regs_struct& next) {
  const bool is_message = frame.call == SYS_sendmsg;
  if (!is_message && frame.call != SYS_writev) {
    next.rsi += frame.done;
    next.rdx = std::min(frame.rdx, kLargestTransfer) - frame.done;
    return frame.done < std::min(frame.rdx, kLargestTransfer);
  }
  uint64_t vector = frame.rsi, count = frame.rdx;
  if (is_message) {
    const auto header = read_remote_array<msghdr>(memory, frame.rsi, 1);
    if (header.empty()) return false;
    vector = reinterpret_cast<uint64_t>(header[0].msg_iov);
    count = header[0].msg_iovlen;
  }
  const auto pieces = read_remote_array<iovec>(memory, vector, std::min<uint64_t>(count, IOV_MAX));
  uint64_t skipped = frame.done;
  size_t index = 0;
  for (; index < pieces.size() && skipped >= pieces[index].iov_len; ++index) skipped -= pieces[index].iov_len;
  if (index == pieces.size()) return false;
  frame.piece = {reinterpret_cast<void*>(reinterpret_cast<uint64_t>(pieces[index].iov_base) + skipped),
                 pieces[index].iov_len - skipped};
  next.rsi = next.rsp + offsetof(TransferFrame, piece);
  next.rdx = 1;
  frame.next_rsi = vector + (index + 1) * sizeof(iovec);
  frame.next_rdx = pieces.size() - index - 1;
  frame.before_next = frame.next_rdx != 0 ? frame.piece.iov_len : 0;
  if (is_message) {
    // Its control data went with the first byte.
    frame.first_message = {.msg_iov = reinterpret_cast<iovec*>(next.rsi), .msg_iovlen = 1};
    frame.next_message = {.msg_iov = reinterpret_cast<iovec*>(frame.next_rsi), .msg_iovlen = frame.next_rdx};
    next.rsi = next.rsp + offsetof(TransferFrame, first_message);
    frame.next_rsi = next.rsp + offsetof(TransferFrame, next_message);
    next.rdx = frame.next_rdx = frame.rdx;
  }
  return true;
}

}  // namespace

bool CallRepair::is_finishing(uint64_t address) const {
  return code_.spare != 0 && address == code_.spare + kSystemCallBytes;
}

bool CallRepair::would_cut_short(pid_t thread, const ThreadWait& wait) const {
  if (is_finishing(wait.instruction)) return false;
  if (code_.spare != 0 && is_in_libc(wait.instruction) && can_be_finished(wait.call, wait.arguments))
    return false;
  return moves_all_bytes(thread, wait.call, wait.arguments);
}

bool CallRepair::has_time_limit(const ThreadWait& wait) const {
  return has_limit_argument(wait) && is_in_libc(wait.instruction);
}

bool CallRepair::would_restart_limit(pid_t thread, const ThreadWait& wait) const {
  const CallArguments& arguments = wait.arguments;
  if (has_limit_argument(wait)) return !is_in_libc(wait.instruction);
  if (wait.call == SYS_io_uring_enter && (arguments[3] & IORING_ENTER_EXT_ARG) != 0) {
    const auto extra = read_remote_array<io_uring_getevents_arg>(memory_, arguments[4], 1);
    return extra.empty() || extra[0].ts != 0;
  }
  const auto has_timeout = [&](uint64_t fd, int option) {
    return socket_has_timeout(thread, static_cast<int>(fd), option);
  };
  if (wait.call == SYS_splice)
    return has_timeout(arguments[0], SO_RCVTIMEO) || has_timeout(arguments[2], SO_SNDTIMEO);
  const int option = timeout_option(wait.call);
  return option != 0 && has_timeout(arguments[0], option);
}

void CallRepair::repair(StoppedThread& thread, uint64_t waited_nanos) const {
  user_regs_struct& registers = thread.registers;
  const auto result = static_cast<int64_t>(registers.rax);
  if (!can_be_made_again(registers.orig_rax)) return;
  if (result > 0) return finish_transfer(thread);
  if (result != -EINTR) return;
  registers.rax = kRestartUnlessHandled;
  if (waited_nanos != 0) shorten_time_limit(registers, waited_nanos);
  ptrace(PTRACE_SETREGS, thread.id, 0L, &registers);
}

void CallRepair::shorten_time_limit(user_regs_struct& registers, uint64_t waited_nanos) const {
  const int position = time_limit_position(registers.orig_rax);
  auto& argument = position == 2 ? registers.rdx : position == 3 ? registers.r10 : registers.r8;
  if (counts_milliseconds(registers.orig_rax)) {
    const uint64_t limit = static_cast<uint32_t>(argument);
    argument = limit - std::min(limit, waited_nanos / kMillisecond);
    return;
  }
  // The program's own timespec must not change, so the new one goes below its stack.
  const auto limit = read_remote_array<timespec>(memory_, argument, 1);
  if (limit.empty() || static_cast<uint64_t>(limit[0].tv_sec) >= UINT64_MAX / kSecond) return;
  const uint64_t nanos = limit[0].tv_sec * kSecond + limit[0].tv_nsec;
  const uint64_t left = nanos - std::min(nanos, waited_nanos);
  const uint64_t place = (registers.rsp - kRedZoneBytes - sizeof(timespec)) & -uint64_t{16};
  if (memory_.write_value(place,
                          timespec{static_cast<time_t>(left / kSecond), static_cast<long>(left % kSecond)}))
    argument = place;
}

void CallRepair::finish_transfer(StoppedThread& thread) const {
  user_regs_struct& r = thread.registers;
  // An earlier stop has sent it here. It is first put back as if the program's own call had got this far.
  if (is_finishing(r.rip)) {
    const auto earlier = read_remote_array<TransferFrame>(memory_, r.rsp, 1);
    if (earlier.empty()) return;
    r.rax += earlier[0].done;
    r.rsi = earlier[0].rsi;
    r.rdx = earlier[0].rdx;
    r.rcx = r.rip = earlier[0].rip;
    r.rsp = earlier[0].rsp;
    ptrace(PTRACE_SETREGS, thread.id, 0L, &r);
  }
  const CallArguments arguments{r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9};
  if (code_.spare == 0 || !is_in_libc(r.rip) || !can_be_finished(r.orig_rax, arguments)) return;
  TransferFrame frame{
      .done = r.rax, .call = r.orig_rax, .rsi = r.rsi, .rdx = r.rdx, .rip = r.rip, .rsp = r.rsp};
  user_regs_struct next = r;
  next.rsp = (r.rsp - kRedZoneBytes - sizeof frame) & -uint64_t{16};
  if (!plan_rest(memory_, frame, next) || !moves_all_bytes(thread.id, r.orig_rax, arguments)) return;
  if (!memory_.write_value(next.rsp, frame) || !write_finishing_code(thread.id)) return;
  // The thread is made to look interrupted in that call, so that a signal's handler ends it with EINTR. The
  // code then returns the count so far, as the program's own call would have.
  next.rip = code_.spare + kSystemCallBytes;
  next.rax = kRestartUnlessHandled;
  if (ptrace(PTRACE_SETREGS, thread.id, 0L, &next) == 0) r = next;
}

// The code stays for good, since nobody can tell when the last thread has left it.
bool CallRepair::write_finishing_code(pid_t thread) const {
  for (uint64_t at = 0; at < kSpareBytes; at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, allocprof_finish_transfer + at, sizeof word);
    if (ptrace(PTRACE_POKEDATA, thread, code_.spare + at, word) != 0) return false;
  }
  return true;
}

}  // namespace allocprof::process
