#include "daemon/inspect/memory/snapshot.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include <cstring>
#include <thread>

#include "base/mapped_memory.h"
#include "daemon/binary/byte_reader.h"
#include "daemon/inject/helper_process.h"
#include "daemon/process/stopped_process.h"

namespace allocprof::inspect {
namespace {

using process::CallRepair;
using process::StoppedProcess;

constexpr std::chrono::milliseconds kAllowedPause{40};
constexpr double kShareForCopying = 0.65;  // The rest is for letting the threads go.

// Cuts the first kMostSnapshotBytes of the sets into pieces, between which the time is checked.
std::vector<RangeSet::Run> plan_copies(std::span<const RangeSet> sets) {
  constexpr uint64_t kPieceBytes = 256 << 10;
  std::vector<RangeSet::Run> pieces;
  RangeSet planned;
  uint64_t room = kMostSnapshotBytes;
  for (const RangeSet& set : sets) {
    const RangeSet added = set.without(planned);
    for (const RangeSet::Run& run : added.runs()) {
      for (uint64_t at = run.start; at < run.end && room > 0; at = pieces.back().end) {
        pieces.push_back({at, at + std::min({run.end - at, kPieceBytes, room})});
        room -= pieces.back().end - at;
      }
    }
    planned = planned.with(added);
  }
  return pieces;
}

CallRepair::Code libc_code(const std::vector<LoadedFile>& files) {
  auto libc = std::ranges::find_if(
      files, [](const LoadedFile& file) { return file.is_libc() || file.name.starts_with("ld-musl"); });
  if (libc == files.end()) return {};
  const uint64_t spare = align_up(libc->code.end, kPageSize) - CallRepair::kSpareBytes;
  const auto overlaps_spare = [&](const binary::Segment& segment) {
    const uint64_t start = libc->bias + segment.address;
    return segment.type == PT_LOAD && start < spare + CallRepair::kSpareBytes &&
           start + segment.memory_size > spare;
  };
  const bool is_free =
      libc->elf() != nullptr && std::ranges::none_of(libc->elf()->segments(), overlaps_spare);
  return {libc->code.start, libc->code.end, is_free ? spare : 0};
}

// Finishing a transfer for a thread means writing code to the process. So it is not stopped during one, and
// that repair is left for a thread that begins one in the instant before the stop.
Result<> check_no_transfer(Pid pid, const process::RemoteMemory& memory) {
  const CallRepair without_code(memory, {});
  for (const Pid listed : list_threads(pid)) {
    const auto thread = static_cast<pid_t>(listed);
    if (const auto wait = process::read_wait(thread); wait && without_code.would_cut_short(thread, *wait))
      return fail("stopping it would cut short a write or a receive that it is waiting in", EAGAIN);
  }
  return {};
}

void put_thread(const process::StoppedThread& thread, Message& message) {
  constexpr size_t kGeneralWords = sizeof thread.registers / kWordBytes;
  constexpr size_t kVectorWords = 2688 / kWordBytes;  // The XSAVE area, up to the last AVX-512 register.
  std::array<uint64_t, kGeneralWords + kVectorWords> words{};
  std::memcpy(words.data(), &thread.registers, sizeof thread.registers);
  size_t count = kGeneralWords;
  // Vector registers do not survive a call, so in a system call they hold only what a copy left behind.
  iovec vectors{&words[kGeneralWords], kVectorWords * kWordBytes};
  if (!thread.is_in_system_call() && ptrace(PTRACE_GETREGSET, thread.id, long{NT_X86_XSTATE}, &vectors) == 0)
    count += vectors.iov_len / kWordBytes;
  message.put(static_cast<Pid>(thread.id));
  message.put(uint64_t{thread.registers.rsp});
  message.put(uint64_t{thread.registers.fs_base});
  message.put(count);
  for (const uint64_t word : std::span(words).first(count)) message.put(word);
}

// Runs in the helper. The message has the threads, and then a flag for each piece that was copied.
Result<Message> copy_while_stopped(Pid pid, const CallRepair::Code& code,
                                   std::span<const RangeSet::Run> pieces, std::span<std::byte> buffer,
                                   StoppedProcess::Clock::duration& pause) {
  const auto memory = process::RemoteMemory::open(static_cast<pid_t>(pid));
  if (!memory) return fail(memory.error());
  const auto reader = process::PageMap::open(pid);
  if (!reader) return fail(reader.error());
  std::ranges::fill(buffer, std::byte{});  // Its page faults come before the pause.
  if (const auto checked = check_no_transfer(pid, *memory); !checked) return fail(checked.error());

  const CallRepair repair(*memory, code);
  StoppedProcess stopped(static_cast<pid_t>(pid), repair, kAllowedPause, pause);
  if (const auto still = stopped.stop(); !still) return fail(still.error());
  if (stopped.threads().size() + 1 < list_threads(pid).size() ||
      (stopped.threads().size() < list_threads(pid).size() && process::live_thread(pid) == pid)) {
    return fail("one of its threads is blocked in the kernel, where its registers cannot be read", EAGAIN);
  }
  Message message;
  message.put(stopped.threads().size());
  for (const process::StoppedThread& thread : stopped.threads()) put_thread(thread, message);
  for (const RangeSet::Run& piece : pieces) {
    const bool has_time = StoppedProcess::Clock::now() < stopped.deadline(kShareForCopying);
    message.put(uint8_t{has_time && reader->read(piece.start, buffer.first(piece.end - piece.start))});
    buffer = buffer.subspan(piece.end - piece.start);
  }
  return message;
}

Snapshot unpack_snapshot(binary::ByteReader& message, std::span<const RangeSet::Run> pieces,
                         const std::byte* buffer) {
  Snapshot snapshot;
  snapshot.threads.resize(message.read<size_t>());
  for (ThreadState& thread : snapshot.threads) {
    thread.id = message.read<Pid>();
    thread.stack_pointer = message.read<uint64_t>();
    thread.thread_pointer = message.read<uint64_t>();
    thread.registers.resize(message.read<size_t>());
    for (uint64_t& word : thread.registers) word = message.read<uint64_t>();
  }
  std::vector<RangeSet::Run> copied;
  uint64_t offset = 0;
  for (const RangeSet::Run& piece : pieces) {
    if (message.read<uint8_t>() != 0) copied.push_back({piece.start, piece.end, offset});
    offset += piece.end - piece.start;
  }
  snapshot.pages = RangeSet::of(copied);
  const std::shared_ptr<Page[]> copies(new Page[snapshot.pages.bytes() / kPageSize]);
  for (const RangeSet::Run& piece : copied) {
    std::memcpy(copies.get() + snapshot.pages.bytes_in(0, piece.start) / kPageSize,
                buffer + piece.bytes_before, piece.end - piece.start);
  }
  snapshot.copies = copies;
  return snapshot;
}

}  // namespace

Result<Snapshot> stop_and_copy(Pid pid, const std::vector<LoadedFile>& files, std::span<const RangeSet> pages,
                               uint64_t& longest_pause_nanos) {
  // A thread that is in a transfer or waits for a disk is usually out of it a moment later.
  constexpr int kAttempts = 5;
  constexpr std::chrono::milliseconds kBetweenAttempts{50};
  const std::vector<RangeSet::Run> pieces = plan_copies(pages);
  const CallRepair::Code code = libc_code(files);
  const size_t bytes = RangeSet::of(pieces).bytes() + kPageSize;
  const auto buffer = MappedMemory::map(-1, 0, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS);
  if (!buffer) return fail(buffer.error());

  const auto job = [&](const inject::AskDaemon&) {
    StoppedProcess::Clock::duration pause{};
    const auto copied = copy_while_stopped(pid, code, pieces, {buffer->data(), bytes}, pause);
    Message message;
    message.put(static_cast<uint64_t>(std::chrono::nanoseconds(pause).count()));
    message.put(copied ? "" : copied.error().message);
    message.put(copied ? 0 : copied.error().code);
    if (copied) message.bytes.insert(message.bytes.end(), copied->bytes.begin(), copied->bytes.end());
    return message;
  };
  for (int attempt = 1;; attempt++) {
    const auto reply = inject::run_in_helper(STDERR_FILENO, job);
    if (!reply) return fail(reply.error());
    binary::ByteReader message(reply->bytes);
    longest_pause_nanos = std::max(longest_pause_nanos, message.read<uint64_t>());
    const std::string problem(message.c_string());
    const auto error_code = message.read<int>();
    if (problem.empty()) return unpack_snapshot(message, pieces, buffer->data());
    if (error_code != EAGAIN || attempt == kAttempts) return fail(problem, error_code);
    std::this_thread::sleep_for(kBetweenAttempts);
  }
}

}  // namespace allocprof::inspect
