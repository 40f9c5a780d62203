#include "daemon/inject/borrowed_thread.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include "base/proc.h"
#include "daemon/process/sockets.h"
#include "gate/own_mapping.h"

extern "C" const char allocprof_borrowed_code[], allocprof_borrowed_cleanup[], allocprof_borrowed_saved[];

namespace allocprof::inject {
namespace {

using process::TraceStop;

// A thread that takes longer is frozen. By then the others have long been let go.
constexpr auto kLongestCall = std::chrono::seconds(1);
constexpr uint64_t kLongModeSegment = 0x33;
constexpr uint64_t kNoSystemCall = ~uint64_t{0};

using SavedWords = std::array<uint64_t, 12>;

// A page in the process for receiving a descriptor. borrowed_code.S closes the three that it names.
struct Mailbox {
  int sockets[2] = {-1, -1};
  struct {  // A cmsghdr, without its flexible array.
    size_t length;
    int level;
    int type;
  } control{};
  int received = -1;
  alignas(8) msghdr message{};
};
static_assert(offsetof(Mailbox, sockets) == 0 && offsetof(Mailbox, received) == 24);

std::string_view borrowed_code() { return {allocprof_borrowed_code, allocprof_borrowed_saved}; }

// A place where an earlier helper died is passed over: its thread may not have left yet.
uint64_t find_unused_code(RemoteMemory& memory, const std::vector<NamedObject>& objects) {
  const uint64_t size = borrowed_code().size() + sizeof(SavedWords);
  for (const auto& [name, object] : objects) {
    if (object.code().contains(memory.auxiliary_value(AT_SYSINFO_EHDR))) continue;
    // The very end is kept for finishing a transfer.
    const gate::Range spare = spare_code(object);
    for (uint64_t place = spare.start; place + size + process::CallRepair::kSpareBytes <= spare.end;
         place += size) {
      const std::string bytes = memory.read_now(place, size);
      if (bytes.size() == size && !bytes.starts_with(borrowed_code())) return place;
    }
  }
  return 0;
}

// The kernel aborts a restartable sequence when it resumes a thread inside one, and would not once the
// thread has been elsewhere.
void abort_restartable_sequence(StoppedThread& thread, RemoteMemory& memory) {
  struct Sequence {
    uint64_t version_and_flags, start, length, abort;
  };
  constexpr uint64_t kSequenceOffset = 8;  // Of rseq_cs in struct rseq.
  __ptrace_rseq_configuration area{};
  if (ptrace(PTRACE_GET_RSEQ_CONFIGURATION, thread.id, sizeof area, &area) < 0 || area.rseq_abi_pointer == 0)
    return;
  const auto sequence = memory.read<Sequence>(memory.read<uint64_t>(area.rseq_abi_pointer + kSequenceOffset));
  if (thread.registers.rip - sequence.start < sequence.length) thread.registers.rip = sequence.abort;
}

Result<> allow_system_calls(pid_t thread) {
  constexpr auto kGetUserDispatch = static_cast<__ptrace_request>(0x4211);
  uint64_t dispatch[4] = {};
  if (ptrace(kGetUserDispatch, thread, sizeof dispatch, dispatch) == 0 && dispatch[0] != 0) {
    return fail("it intercepts its own system calls");
  }
  const std::string mode = status_field(thread, "Seccomp");
  if (mode == "1") return fail("it is in strict seccomp mode");
  if (mode == "2" &&
      ptrace(PTRACE_SETOPTIONS, thread, 0L, long{PTRACE_O_TRACESYSGOOD | PTRACE_O_SUSPEND_SECCOMP}) != 0) {
    return fail_errno(
        "its seccomp filter cannot be suspended (that needs CAP_SYS_ADMIN and an unfiltered daemon)");
  }
  return {};
}

// What the kernel would make of an interrupted system call on the way back to the program.
SavedWords way_back(const StoppedThread& thread, uint64_t signal_mask) {
  constexpr int64_t kRestartSys = -512, kRestartNoHandler = -514, kRestartBlock = -516;
  constexpr uint64_t kSyscallBytes = 2;
  user_regs_struct r = thread.registers;
  const auto result = static_cast<int64_t>(r.rax);
  if (thread.is_in_system_call() &&
      ((result <= kRestartSys && result >= kRestartNoHandler) || result == kRestartBlock)) {
    r.rax = result == kRestartBlock ? SYS_restart_syscall : r.orig_rax;
    r.rip -= kSyscallBytes;
  }
  return {signal_mask, r.rax, r.rcx, r.rdx, r.rsi, r.rdi, r.r8, r.r9, r.r10, r.r11, r.r12, r.rip};
}

Result<> send_descriptor(pid_t thread, int their_socket, int fd) {
  const Fd socket = process::copy_descriptor(thread, their_socket);
  if (!socket) return fail_errno("cannot share a socket with the process");
  struct stat ours{};
  struct stat theirs{};
  if (fstat(socket.get(), &ours) != 0 ||
      stat(fmt::format("/proc/{}/fd/{}", thread, their_socket).c_str(), &theirs) != 0 ||
      ours.st_ino != theirs.st_ino || ours.st_dev != theirs.st_dev) {
    return fail("its threads do not share their descriptors");
  }
  Mailbox mail{.control = {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}, .received = fd};
  mail.message.msg_control = &mail.control;
  mail.message.msg_controllen = CMSG_SPACE(sizeof fd);
  if (sendmsg(socket.get(), &mail.message, MSG_DONTWAIT) < 0)
    return fail_errno("cannot send the gate to the process");
  return {};
}

}  // namespace

Result<std::unique_ptr<BorrowedThread>> BorrowedThread::borrow(StoppedProcess& process, RemoteMemory& memory,
                                                               const std::vector<NamedObject>& objects) {
  StoppedThread thread = process.threads().front();
  if (thread.registers.cs != kLongModeSegment) return fail("it is running 32-bit code");
  if (auto allowed = allow_system_calls(thread.id); !allowed) return fail(allowed.error());
  const uint64_t place = find_unused_code(memory, objects);
  if (place == 0) return fail("none of its libraries has room for the code that maps the gate");
  abort_restartable_sequence(thread, memory);
  auto borrowed = std::make_unique<BorrowedThread>(process, memory, thread);
  if (auto prepared = borrowed->prepare(place); !prepared) return fail(prepared.error());
  return borrowed;
}

Result<> BorrowedThread::prepare(uint64_t place) {
  if (ptrace(PTRACE_GETSIGMASK, thread_.id, sizeof signal_mask_, &signal_mask_) != 0) {
    return fail_errno("cannot read the signal mask of the process");
  }
  const SavedWords saved = way_back(thread_, signal_mask_);
  const std::string bytes =
      std::string(borrowed_code()).append(reinterpret_cast<const char*>(saved.data()), sizeof saved);
  overwritten_ = memory_.read_now(place, bytes.size());
  if (auto written = process_.write_words(place, bytes); !written) return written;
  // Signals are blocked only once the thread is on the way that unblocks them.
  user_regs_struct registers = thread_.registers;
  registers.rip = place + (allocprof_borrowed_cleanup - allocprof_borrowed_code);
  registers.orig_rax = kNoSystemCall;
  registers.r12 = 0;
  if (ptrace(PTRACE_SETREGS, thread_.id, 0L, &registers) != 0)
    return fail_errno("cannot set the registers of the process");
  code_ = place;
  const uint64_t all = ~uint64_t{0};
  if (ptrace(PTRACE_SETSIGMASK, thread_.id, sizeof all, &all) != 0)
    return fail_errno("cannot block signals in the process");
  return {};
}

// A thread that cannot even be interrupted, or still has our descriptors, is left to find its own way back.
BorrowedThread::~BorrowedThread() {
  if (code_ == 0 || mailbox_ != 0) return;
  // Only from this kind of stop does the kernel restart the system call that the thread was in. A thread that
  // was late may first report the entry to our call, and the return.
  std::optional<TraceStop> stop;
  bool is_stopped = !is_late_;
  do {
    if (ptrace(PTRACE_INTERRUPT, thread_.id, 0L, 0L) != 0) return;
    if (std::exchange(is_stopped, true) && ptrace(PTRACE_CONT, thread_.id, 0L, 0L) != 0) return;
    stop = wait_for_thread();
  } while (stop && stop->kind == TraceStop::Kind::kSystemCall);
  if (!stop || stop->kind != TraceStop::Kind::kInterrupted) return;
  if (ptrace(PTRACE_SETSIGMASK, thread_.id, sizeof signal_mask_, &signal_mask_) != 0) return;
  if (ptrace(PTRACE_SETREGS, thread_.id, 0L, &thread_.registers) != 0) return;
  (void)process_.write_words(code_, overwritten_);
}

// The thread may wait for a processor, or for a lock in the kernel. The others must not wait with it.
std::optional<TraceStop> BorrowedThread::wait_for_thread() {
  constexpr double kShareForCalls = 0.7;
  if (const auto stop = process::wait_for_stop(thread_.id, process_.deadline(kShareForCalls))) return stop;
  process_.release_all_but_first();
  return process::wait_for_stop(thread_.id, StoppedProcess::Clock::now() + kLongestCall);
}

Result<> BorrowedThread::run_system_calls(int count) {
  long signal = 0;
  for (int stops_left = 2 * count; stops_left > 0;) {  // One on entry and one on return.
    ptrace(PTRACE_SYSCALL, thread_.id, 0L, std::exchange(signal, 0));
    const auto stop = wait_for_thread();
    if (!stop) {
      is_late_ = true;
      return fail("the process does not respond", EAGAIN);
    }
    if (stop->kind == TraceStop::Kind::kEnded) return fail("the process has ended", ESRCH);
    if (stop->kind == TraceStop::Kind::kSystemCall) --stops_left;
    if (stop->kind != TraceStop::Kind::kSignal) continue;
    // Every other signal is blocked, so it is a fault of ours, which the program must not see.
    if (stop->signal != SIGSTOP) return fail(fmt::format("mapping the gate raised signal {}", stop->signal));
    signal = SIGSTOP;
  }
  return {};
}

Result<uint64_t> BorrowedThread::call(const char* name, long number, std::array<uint64_t, 6> arguments) {
  constexpr uint64_t kLargestErrno = 4095;
  if (is_late_) return fail("the process does not respond", EAGAIN);
  user_regs_struct r = thread_.registers;
  std::tie(r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9) = std::tuple_cat(arguments);
  r.rip = code_;
  r.rax = number;
  r.orig_rax = kNoSystemCall;
  r.r12 = mailbox_;
  if (ptrace(PTRACE_SETREGS, thread_.id, 0L, &r) != 0)
    return fail_errno("cannot set the registers of the process");
  if (auto ran = run_system_calls(1); !ran) return fail(ran.error());
  if (ptrace(PTRACE_GETREGS, thread_.id, 0L, &r) != 0)
    return fail_errno("cannot read the registers of the process");
  if (r.rax >= -kLargestErrno)
    return fail_errno(fmt::format("{} failed in the process", name), static_cast<int>(-r.rax));
  return r.rax;
}

Result<uint64_t> BorrowedThread::map_anonymous(uint64_t size, uint64_t flags) {
  return call("mmap", SYS_mmap,
              {0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags,
               static_cast<uint64_t>(gate::kOwnMappingMark)});
}

Result<> BorrowedThread::map_code(int fd, uint64_t address, uint64_t size) {
  const auto page = map_anonymous(gate::kPageBytes);
  if (!page) return fail(page.error());
  Mailbox mail;
  mail.message.msg_control = reinterpret_cast<void*>(*page + offsetof(Mailbox, control));
  mail.message.msg_controllen = CMSG_LEN(sizeof mail.received);
  if (auto written = memory_.write_value(*page, mail); !written) return written;
  mailbox_ = *page;
  auto mapped = send_and_map(fd, address, size);
  if (auto closed = close_descriptors(); !closed) return closed;
  (void)call("munmap", SYS_munmap, {*page, gate::kPageBytes});
  return mapped;
}

Result<> BorrowedThread::send_and_map(int fd, uint64_t address, uint64_t size) {
  const auto read_descriptor = [&](size_t offset) {
    int value = -1;
    memory_.read_now(mailbox_ + offset, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  };
  auto done = call("socketpair", SYS_socketpair, {AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, mailbox_});
  if (!done) return fail(done.error());
  if (auto sent = send_descriptor(thread_.id, read_descriptor(0), fd); !sent) return sent;
  const uint64_t receiver = read_descriptor(sizeof(int));
  done = call("recvmsg", SYS_recvmsg,
              {receiver, mailbox_ + offsetof(Mailbox, message), MSG_DONTWAIT | MSG_CMSG_CLOEXEC});
  if (!done) return fail(done.error());
  const int received = read_descriptor(offsetof(Mailbox, received));
  if (received < 0) return fail("it has no free descriptor, or may not receive one");
  done =
      call("mmap", SYS_mmap,
           {address, size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, static_cast<uint64_t>(received)});
  if (!done) return fail(done.error());
  return {};
}

// The thread stands just before the clean-up. Letting it go on closes each exactly once, whenever we die.
Result<> BorrowedThread::close_descriptors() {
  if (is_late_) return fail("the process does not respond", EAGAIN);
  auto ran = run_system_calls(3);
  if (ran) mailbox_ = 0;
  return ran;
}

}  // namespace allocprof::inject
