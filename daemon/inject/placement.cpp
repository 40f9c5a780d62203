#include "daemon/inject/placement.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <thread>

#include "base/clock.h"
#include "base/files.h"
#include "base/mapped_memory.h"
#include "daemon/binary/byte_reader.h"
#include "daemon/inject/gate_memory.h"
#include "daemon/inject/helper_process.h"
#include "daemon/inject/python_gate.h"
#include "daemon/inject/saved_pointers.h"
#include "daemon/process/procfs.h"

namespace allocprof::inject {
namespace {

using gate::State;
using Duration = StoppedProcess::Clock::duration;

// What an attempt meets, such as a fork or a wait for a processor, is mostly over within milliseconds. The
// process runs for kRetryDelay times the attempt's number in between, so that its pauses do not add up.
constexpr int kAttempts = 6;
constexpr auto kRetryDelay = std::chrono::milliseconds(10);
// By these shares of the allowance a step must be over, for the later ones to fit in the same pause.
constexpr double kShareForMapping = 0.4;
constexpr double kShareForAsking = 0.6;
// Passing a block on and putting it in the table takes about 0.15 us, so half of the allowance is enough for
// this many blocks a microsecond. A fixed interval asks for all that fit, however long the pause.
constexpr size_t kAdoptedPerMicrosecond = 3;
constexpr size_t kMostAdopted = 512 << 10;
constexpr size_t kMostAdoptedAtFixedInterval = 1 << 20;
// The size of a table is read from the process, which may have written anything there.
constexpr uint64_t kMostBuckets = gate::AddressTable::kFixedBuckets;

// An emulated machine does everything tens of times slower, its processes included, and could never finish
// within a real one's allowance.
Duration stretch_for_machine(Duration allowance) {
  constexpr uint64_t kSlowestRealRead = 50'000;  // Nanoseconds; 10,000 is usual.
  uint64_t quickest = UINT64_MAX;
  for (int read = 0; read < 3; ++read) {
    const uint64_t start = monotonic_nanos();
    (void)read_file("/proc/thread-self/status");
    quickest = std::min(quickest, monotonic_nanos() - start);
  }
  return allowance * static_cast<int64_t>(std::max<uint64_t>(quickest / kSlowestRealRead, 1));
}

Result<> redirect_all(const TargetSurvey& target, const StoppedProcess& process, gate::Direction direction) {
  Result<> result;
  for (const NamedObject& named : target.objects) {
    target.redirector->redirect(named.object, direction, [&](uint64_t address, uint64_t value) {
      if (result) result = process.write_word(address, value);
    });
  }
  return result;
}

// Brings in every page that the real pass reads, so that the stopped process does not wait for a disk.
void read_slots_ahead(const TargetSurvey& target) {
  for (const NamedObject& named : target.objects) {
    target.redirector->redirect(named.object, gate::Direction::kToGate, [](uint64_t, uint64_t) {});
  }
}

// Whether the dynamic linker may have looked up an allocator function, and be about to store it in a slot.
bool may_be_binding(const StoppedProcess& process, const TargetSurvey& target) {
  std::vector<uint64_t> biases{0};
  target.redirector->for_each_allocator([&](const gate::Range& code) {
    for (const NamedObject& named : target.objects) {
      if (named.object.code().start == code.start) biases.push_back(named.object.bias());
    }
  });
  const gate::Range linker = target.linker_code();
  for (const StoppedThread& thread : process.threads()) {
    const user_regs_struct& r = thread.registers;
    if (thread.is_in_system_call() || !linker.contains(r.rip)) continue;
    for (const uint64_t value : {r.rax, r.rbx, r.rcx, r.rdx, r.rsi, r.rdi, r.rbp, r.r8, r.r9, r.r10, r.r11,
                                 r.r12, r.r13, r.r14, r.r15}) {
      for (const uint64_t bias : biases) {
        if (target.redirector->row_of_function(value + bias) != gate::kRows) return true;
      }
    }
  }
  return false;
}

// What the helper process is given for one attempt.
struct Attempt {
  pid_t pid;
  const GateFile& file;
  const AskDaemon& ask;
  Duration allowance;
  Duration& pause;
};

class PlacementAttempt {
 public:
  PlacementAttempt(const Attempt& attempt, const PlacementOptions& options)
      : attempt_(attempt), options_(options) {}

  Result<PlacedGate> place();

 private:
  Result<std::unique_ptr<TargetSurvey>> survey(TargetSurvey* earlier) const;
  Result<> change(StoppedProcess& process);
  Result<std::vector<uint64_t>> ask_for_blocks(const StoppedProcess& process) const;
  Result<> map_draft(const TargetSurvey& target, int flags);
  Result<> start_sampling(const StoppedProcess& process, GateMemory& memory);

  const Attempt& attempt_;
  const PlacementOptions& options_;
  std::unique_ptr<TargetSurvey> target_;
  uint64_t buckets_ = 0;
  gate::PythonPlaces python_{};
  MappedMemory draft_;
  uint64_t draft_buckets_ = 0;
  PlacedGate placement_;
};

Result<PlacedGate> PlacementAttempt::place() {
  // It is first surveyed as it runs, so that a process that cannot have the gate is never stopped.
  const auto running = survey(nullptr);
  if (!running) return fail(running.error());
  const auto buckets = (*running)->choose_buckets(options_.interval);
  if (!buckets) return fail(buckets.error());
  buckets_ = *buckets;
  python_ = find_python(**running);
  // This is done first, because the daemon wants the result soon after the pause.
  for (const std::string& pointer : find_pointers_on_heap(**running, python_.code))
    placement_.bypasses.push_back(pointer);
  read_slots_ahead(**running);
  // An earlier attempt has made room for many blocks, and the pages to build their table in are got
  // beforehand.
  if (const auto& gate = (*running)->gate; gate && gate->is_ours && gate->state.table.is_unused != 0 &&
                                           gate->state.table.bucket_count > buckets_) {
    if (auto mapped = map_draft(**running, MAP_POPULATE); !mapped) return fail(mapped.error());
  }
  std::vector<uint64_t> stacks;
  {
    const process::CallRepair repair((*running)->memory, (*running)->code_for_repairs());
    StoppedProcess process(attempt_.pid, repair, attempt_.allowance, attempt_.pause);
    auto stopped = process.stop().and_then([&] { return survey(running->get()); });
    if (!stopped) return fail(stopped.error());
    target_ = std::move(*stopped);
    for (const StoppedThread& thread : process.threads()) stacks.push_back(thread.registers.rsp);
    if (auto changed = change(process); !changed) return fail(changed.error());
  }
  for (const std::string& pointer : find_pointers_in_globals(*target_))
    placement_.bypasses.push_back(pointer);
  for (const std::string& pointer : find_pointers_on_stacks(*target_, stacks))
    placement_.bypasses.push_back(pointer);
  placement_.other_bypasses = target_->find_bypasses();
  target_->redirector->for_each_allocator(
      [&](const gate::Range& code) { placement_.allocators.push_back(code.start); });
  return placement_;
}

Result<std::unique_ptr<TargetSurvey>> PlacementAttempt::survey(TargetSurvey* earlier) const {
  auto target = TargetSurvey::take(attempt_.pid, attempt_.file, earlier);
  if (!target) return target;
  const std::optional<MappedGate>& gate = (*target)->gate;
  if (gate && gate->is_in_use && !gate->is_ours) return fail("another allocprof is using its gate", EBUSY);
  const gate::Refusal refusal = (*target)->redirector->refusal();
  if (refusal == gate::Refusal::kNone) return target;
  return fail(describe(refusal),
              refusal == gate::Refusal::kStarting || refusal == gate::Refusal::kNoLibc ? EAGAIN : 0);
}

// A gate of ours that is already sampling goes on doing so until the last thing that commonly fails is past.
Result<> PlacementAttempt::change(StoppedProcess& process) {
  GateMemory memory(process, *target_, attempt_.file);
  if (may_be_binding(process, *target_)) return fail("it is binding the allocator", EAGAIN);
  if (memory.is_in_use()) return fail("a thread is inside its gate", EAGAIN);
  const MappedGate found = target_->gate.value_or(MappedGate{});
  placement_.reused = found.state.routes.clock_gettime != 0;
  const auto is_late = [&] { return StoppedProcess::Clock::now() > process.deadline(kShareForMapping); };
  const auto too_slow = [] { return fail("it was too slow to map the gate within one pause", EAGAIN); };

  gate::TableMapping table = found.state.table;
  if (!found.is_ours || table.buckets == 0) {
    if (auto prepared = memory.prepare(buckets_, false); !prepared) return prepared;
    // What is mapped stays, so the next attempt has a whole pause for the rest.
    if (!process.is_still() || is_late()) return too_slow();
    table = {.bucket_count = buckets_, .is_unused = 1};
  }
  const auto blocks = ask_for_blocks(process);
  if (!blocks) return fail(blocks.error());
  // Adopted blocks get room of their own, at twelve to a bucket of fifteen. A few fit in the table's slack.
  constexpr uint64_t kSlackBlocks = 4096, kBlocksPerBucket = 12;
  const bool needs_room = blocks->size() > kSlackBlocks && buckets_ == gate::AddressTable::kAdaptiveBuckets;
  const uint64_t wanted = buckets_ + (needs_room ? blocks->size() / kBlocksPerBucket : 0);
  if (table.is_unused == 0 || table.bucket_count < wanted) {
    // With some to spare, in case there are more blocks by the next attempt.
    if (auto prepared = memory.prepare(wanted + (wanted - buckets_) / 4, needs_room); !prepared)
      return prepared;
    if (!process.is_still() || needs_room) return too_slow();
  }
  if (auto mapped = map_draft(*target_, 0); !mapped) return mapped;
  const auto left_out = memory.fill(*blocks, draft_.data());
  if (!left_out) return fail(left_out.error());
  placement_.untracked_blocks = *left_out;
  return start_sampling(process, memory);
}

Result<std::vector<uint64_t>> PlacementAttempt::ask_for_blocks(const StoppedProcess& process) const {
  if (!options_.while_stopped) return {};
  // The daemon gets a quarter of the allowance at least, or a process with many libraries would never
  // succeed.
  const auto answer = attempt_.ask(
      std::max(process.deadline(kShareForAsking), StoppedProcess::Clock::now() + attempt_.allowance / 4));
  if (!answer) return fail(answer.error());
  std::vector<uint64_t> blocks(answer->bytes.size() / sizeof(uint64_t));
  if (!blocks.empty()) std::memcpy(blocks.data(), answer->bytes.data(), blocks.size() * sizeof(uint64_t));
  return blocks;
}

Result<> PlacementAttempt::map_draft(const TargetSurvey& target, int flags) {
  const uint64_t buckets = target.gate.value().state.table.bucket_count;
  if (buckets > kMostBuckets || buckets <= gate::AddressTable::kFirstBuckets)
    return fail("its gate is damaged");
  if (buckets == draft_buckets_) return {};
  draft_buckets_ = buckets;
  return MappedMemory::map(-1, 0, GateMemory::draft_bytes(buckets), PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | flags)
      .map([&](MappedMemory memory) { draft_ = std::move(memory); });
}

// Sampling begins last, when every free already passes through the gate.
Result<> PlacementAttempt::start_sampling(const StoppedProcess& process, GateMemory& memory) {
  const MappedGate& mapped = target_->gate.value();
  placement_.address = mapped.address;
  const std::set<std::string> in_registers = find_pointers_in_registers(process, *target_);
  placement_.bypasses.insert(placement_.bypasses.end(), in_registers.begin(), in_registers.end());
  auto& redirector = target_->redirector.value();
  redirector.set_stubs(mapped.address + attempt_.file.layout().stubs);
  gate::Routes routes = redirector.routes();
  // A gate that was preloaded has more routes than a placed one, and they may be in use.
  for (size_t row = 0; row < gate::kRows; ++row) {
    if (routes.real[row] == 0) routes.real[row] = mapped.state.routes.real[row];
  }
  return memory.store(&State::routes, routes)
      .and_then([&] { return memory.store(&State::sampler, {}); })
      .and_then([&] { return redirect_all(*target_, process, gate::Direction::kToGate); })
      .and_then([&] { return enter_python(*target_, attempt_.file.layout(), python_); })
      .and_then([&](const PythonStatus& python) {
        placement_.python = python;
        return memory.store(&State::switches, {.sampling = 1,
                                               .interval = options_.interval.value_or(gate::kAdaptive),
                                               .slowdown = options_.is_busy ? 1U : 0U});
      });
}

Result<> take_gate_out(const Attempt& attempt) {
  const auto running = TargetSurvey::take(attempt.pid, attempt.file, nullptr);
  // A process that cannot be surveyed for a lasting reason cannot have been given the gate either.
  if (!running) return running.error().code == 0 ? Result<>() : fail(running.error());
  TargetSurvey& before = **running;
  if (!before.gate || !before.gate->is_ours) return {};
  // Sampling ends at once, so that a process that cannot be stopped at least pays no more for it.
  const uint64_t state = before.gate->address + attempt.file.layout().state;
  if (auto ended = before.memory.write_value(state + offsetof(State, switches.sampling), uint64_t{0}); !ended)
    return ended;
  read_slots_ahead(before);
  const process::CallRepair repair(before.memory, before.code_for_repairs());
  StoppedProcess process(attempt.pid, repair, attempt.allowance, attempt.pause);
  const auto target =
      process.stop().and_then([&] { return TargetSurvey::take(attempt.pid, attempt.file, &before); });
  if (!target) return fail(target.error());
  const std::optional<MappedGate>& gate = (*target)->gate;
  if (!gate) return {};
  if (auto left = leave_python(**target, attempt.file.layout(), process); !left) return left;
  if (auto restored = redirect_all(**target, process, gate::Direction::kToAllocator); !restored)
    return restored;
  if (gate->state.table.buckets == 0) return {};
  // Only the memory is left to give back. If that cannot be done, it waits for the next placement.
  GateMemory memory(process, **target, attempt.file);
  if (!memory.is_in_use() && StoppedProcess::Clock::now() < process.deadline(kShareForAsking))
    (void)memory.release();
  return {};
}

Result<PlacedGate> put_gate_in_python(const Attempt& attempt) {
  const auto running = TargetSurvey::take(attempt.pid, attempt.file, nullptr);
  if (!running) return fail(running.error());
  TargetSurvey& before = **running;
  const gate::PythonPlaces places = find_python(before);
  if (!places) return fail("its allocator's tables were not found");
  const process::CallRepair repair(before.memory, before.code_for_repairs());
  StoppedProcess process(attempt.pid, repair, attempt.allowance, attempt.pause);
  const auto target =
      process.stop().and_then([&] { return TargetSurvey::take(attempt.pid, attempt.file, &before); });
  if (!target) return fail(target.error());
  // After an exec it has no gate, or one that has seen to its own Python.
  if (!(*target)->gate || !(*target)->gate->is_in_use) return fail("the gate is not there", ESRCH);
  return enter_python(**target, attempt.file.layout(), places).map([](const PythonStatus& python) {
    return PlacedGate{.python = python};
  });
}

// An attempt's outcome, as it comes back from the helper.
Message encode(Duration pause, const Result<PlacedGate>& result) {
  Message message;
  message.put(pause.count());
  message.put(result.has_value());
  if (!result) {
    message.put(result.error().code);
    message.put(result.error().message);
    return message;
  }
  message.put(result->address);
  message.put(result->reused);
  message.put(result->untracked_blocks);
  const auto put_all = [&](const auto& values) {
    message.put(values.size());
    for (const auto& value : values) message.put(value);
  };
  put_all(result->allocators);
  put_all(result->bypasses);
  put_all(result->other_bypasses);
  message.put(result->python.tables);
  message.put(result->python.code);
  return message;
}

Result<PlacedGate> decode(const Message& message, Duration& pause) {
  binary::ByteReader reader(message.bytes);
  pause = Duration(reader.read<Duration::rep>());
  if (!reader.read<bool>()) {
    const int code = reader.read<int>();
    return fail(std::string(reader.c_string()), code);
  }
  PlacedGate placement{.address = reader.read<uint64_t>(),
                       .reused = reader.read<bool>(),
                       .untracked_blocks = reader.read<uint64_t>()};
  for (auto left = reader.read<size_t>(); left > 0; --left)
    placement.allocators.push_back(reader.read<uint64_t>());
  for (auto left = reader.read<size_t>(); left > 0; --left)
    placement.bypasses.emplace_back(reader.c_string());
  for (auto left = reader.read<size_t>(); left > 0; --left)
    placement.other_bypasses.push_back(reader.read<gate::Bypass>());
  placement.python = {reader.read<PythonStatus::Tables>(), reader.read<uint64_t>()};
  return placement;
}

// Runs the job in a new helper each time, for as long as it fails with EAGAIN.
Result<PlacedGate> run_attempts(pid_t pid, const GateFile& file, const PauseOptions& options,
                                const std::function<Result<PlacedGate>(const Attempt&)>& job,
                                const std::function<Message()>& answer = {},
                                const std::function<void()>& on_retry = {}) {
  const Duration allowance = stretch_for_machine(options.allowance);
  std::chrono::microseconds longest{};
  for (int number = 1;; ++number) {
    Duration pause{};
    const auto in_helper = [&](const AskDaemon& ask) {
      const auto result = job({pid, file, ask, allowance, pause});
      return encode(pause, result);
    };
    auto result = run_in_helper(file.fd(), in_helper, answer).and_then([&](const Message& outcome) {
      return decode(outcome, pause);
    });
    const auto paused = std::chrono::ceil<std::chrono::microseconds>(pause);
    if (options.on_pause && paused.count() != 0) options.on_pause(paused);
    longest = std::max(longest, paused);
    if (result) result->pause = longest;
    if (result || result.error().code != EAGAIN || number == kAttempts) return result;
    if (on_retry) on_retry();
    std::this_thread::sleep_for(kRetryDelay * number);
  }
}

}  // namespace

Result<PlacedGate> place_gate(pid_t pid, const GateFile& file, const PlacementOptions& options) {
  size_t left_out = 0;
  const auto answer = [&] {
    const std::vector<uint64_t> blocks = options.while_stopped();
    const size_t in_time =
        std::min<size_t>(options.pause.allowance.count() * kAdoptedPerMicrosecond, kMostAdopted);
    const size_t count = std::min(blocks.size(), options.interval ? kMostAdoptedAtFixedInterval : in_time);
    left_out = blocks.size() - count;
    const auto* bytes = reinterpret_cast<const uint8_t*>(blocks.data());
    return Message{.bytes = {bytes, bytes + count * sizeof(uint64_t)}};
  };
  const auto job = [&](const Attempt& attempt) { return PlacementAttempt(attempt, options).place(); };
  auto placement = run_attempts(pid, file, options.pause, job, answer, options.on_retry);
  if (placement) placement->untracked_blocks += left_out;
  return placement;
}

Result<PythonStatus> place_python_gate(pid_t pid, const GateFile& file, const PauseOptions& pause) {
  return run_attempts(pid, file, pause, put_gate_in_python).map([](const PlacedGate& gate) {
    return gate.python;
  });
}

Result<> slow_gate(pid_t pid, const GateFile& file, uint64_t address, uint64_t slowdown,
                   const std::function<bool()>& is_same_image) {
  const auto memory = open_file(proc_path(process::live_thread(pid), "mem"), O_RDWR);
  if (!memory) return fail(memory.error());
  // An exec replaces the memory a moment before it is reported, so the switches must be recognised too.
  const auto at = static_cast<off_t>(address + file.layout().state + offsetof(State, switches));
  gate::Switches switches{};
  if (!is_same_image() || pread(memory->get(), &switches, sizeof switches, at) != sizeof switches ||
      switches.sampling != 1 || switches.interval != gate::kAdaptive || switches.slowdown == 0) {
    return fail("the gate is not there", ESRCH);
  }
  constexpr off_t kField = offsetof(gate::Switches, slowdown);
  if (pwrite(memory->get(), &slowdown, sizeof slowdown, at + kField) == sizeof slowdown) return {};
  return fail_errno("cannot write to the gate");
}

Result<> remove_gate(pid_t pid, const GateFile& file, const PauseOptions& pause) {
  const auto job = [](const Attempt& attempt) {
    return take_gate_out(attempt).map([] { return PlacedGate(); });
  };
  const auto removed = run_attempts(pid, file, pause, job);
  if (!removed && removed.error().code != ESRCH) return fail(removed.error());
  return {};
}

std::string describe(gate::Refusal refusal) {
  switch (refusal) {
    case gate::Refusal::kOwnAllocator:
      return "its allocator is linked into the program";
    case gate::Refusal::kNoLibc:
      return "it has no shared C library";
    case gate::Refusal::kStarting:
      return "it is still starting";
    case gate::Refusal::kOtherGate:
      return "something else already stands in front of its allocator";
    case gate::Refusal::kSanitizer:
      return "it is built with a sanitizer";
    case gate::Refusal::kWriteRefused:
      return "it may not change its own memory protection";
    case gate::Refusal::kNoClock:
      return "it has no vDSO, from which the gate reads the time";
    case gate::Refusal::kMemoryLimit:
      return "its limit on address space or data leaves too little room for the gate";
    case gate::Refusal::kLockLimit:
      return "it may lock all its memory, and its limit on that leaves too little room for the gate";
    default:
      return "the gate gave no reason";
  }
}

std::string describe(gate::Bypass bypass) {
  switch (bypass) {
    case gate::Bypass::kNamespace:
      return "it has loaded libraries with dlmopen, which have an allocator of their own";
    case gate::Bypass::kShadowedLibc:
      return "some of its code binds to the C library's malloc, though another allocator comes first";
    case gate::Bypass::kInnerCalls:
      return "the library that provides malloc seems to do other work too, and may call it directly";
    case gate::Bypass::kRewrittenPlt:
      return "glibc.cpu.plt_rewrite has turned its calls to the allocator into direct jumps";
    case gate::Bypass::kUncounted:
      return "it has called mi_realpath, mi_reallocarr or another function whose blocks the gate cannot "
             "count";
  }
  return "the gate gave no reason";
}

}  // namespace allocprof::inject
