#include "daemon/inject/placement.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>
#include <sstream>
#include <thread>

#include "daemon/inject/borrowed_thread.h"
#include "daemon/inject/helper_process.h"
#include "daemon/inject/stopped_process.h"
#include "daemon/inject/target_survey.h"

namespace allocprof::inject {
namespace {

using gate::State;

constexpr int kAttempts = 4;

// One attempt, in the helper process.
class Placer {
 public:
  Placer(pid_t pid, const GateFile& file, const PlacementOptions& options, const AskDaemon& ask)
      : pid_(pid), file_(file), options_(options), ask_(ask) {}

  Result<Placement> place(bool is_last_attempt);

 private:
  Result<> survey();
  Result<> change(const StoppedProcess& process, bool is_last_attempt);
  Result<> map_gate(const StoppedProcess& process);
  Result<> write_routes();
  Result<> adopt_blocks();
  uint64_t state() const { return placement_.address + file_.layout().state; }

  pid_t pid_;
  const GateFile& file_;
  const PlacementOptions& options_;
  const AskDaemon& ask_;
  std::unique_ptr<TargetSurvey> target_;
  Placement placement_;
};

Result<> redirect_all(const TargetSurvey& target, const StoppedProcess& process, gate::Direction direction) {
  Result<> result;
  for (const NamedObject& named : target.objects) {
    target.redirector->redirect(named.object, direction, [&](uint64_t address, uint64_t value) {
      if (result) result = process.write_word(address, value);
    });
  }
  return result;
}

// Brings in every page that the real pass reads, so that the process does not wait for a disk.
void rehearse(const TargetSurvey& target) {
  for (const NamedObject& named : target.objects) {
    target.redirector->redirect(named.object, gate::Direction::kToGate, [](uint64_t, uint64_t) {});
  }
}

Result<> stop_sampling(const TargetSurvey& target, const GateFile& file) {
  return target.memory.write_value(
      target.gate->address + file.layout().state + offsetof(State, switches.sampling), uint64_t{0});
}

// Whether a thread may have looked up an allocator function and be about to store it in a slot.
bool may_be_binding(const StoppedProcess& process, const TargetSurvey& target) {
  std::vector<uint64_t> biases{0};
  target.redirector->for_each_allocator([&](const gate::Range& code) {
    for (const NamedObject& named : target.objects) {
      if (named.object.code().start == code.start) biases.push_back(named.object.bias());
    }
  });
  for (const StoppedThread& thread : process.threads()) {
    if (thread.is_in_system_call()) continue;
    const user_regs_struct& r = thread.registers;
    for (const uint64_t value : {r.rax, r.rbx, r.rcx, r.rdx, r.rsi, r.rdi, r.rbp, r.r8, r.r9, r.r10, r.r11,
                                 r.r12, r.r13, r.r14, r.r15}) {
      for (const uint64_t bias : biases) {
        if (target.redirector->row_of_function(value + bias) != gate::kRows) return true;
      }
    }
  }
  return false;
}

Result<Placement> Placer::place(bool is_last_attempt) {
  // First while it runs, so that a process that cannot have the gate is never stopped.
  if (auto surveyed = survey(); !surveyed) return fail(surveyed.error());
  rehearse(*target_);
  if (target_->gate) {
    if (auto stopped = stop_sampling(*target_, file_); !stopped) return fail(stopped.error());
  }
  const auto start = std::chrono::steady_clock::now();
  {
    StoppedProcess process(pid_);
    auto changed = process.stop().and_then([&] { return change(process, is_last_attempt); });
    if (!changed) return fail(changed.error());
  }
  placement_.pause =
      std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::steady_clock::now() - start);
  placement_.bypasses = target_->find_bypasses();
  target_->redirector->for_each_allocator(
      [&](const gate::Range& code) { placement_.allocators.push_back(code.start); });
  return placement_;
}

Result<> Placer::survey() {
  auto target = TargetSurvey::take(pid_, file_, target_.get());
  if (!target) return fail(target.error());
  target_ = std::move(*target);
  if (target_->gate && target_->gate->is_in_use && !target_->gate->is_ours) {
    return fail("another allocprof is using its gate", EBUSY);
  }
  const gate::Refusal refusal = target_->redirector->refusal();
  if (refusal == gate::Refusal::kNone) return {};
  return fail(describe(refusal),
              refusal == gate::Refusal::kStarting || refusal == gate::Refusal::kNoLibc ? EAGAIN : 0);
}

// Sampling begins last, when every free already passes through the gate.
Result<> Placer::change(const StoppedProcess& process, bool is_last_attempt) {
  if (auto surveyed = survey(); !surveyed) return surveyed;
  if (!is_last_attempt && may_be_binding(process, *target_))
    return fail("it is binding the allocator", EAGAIN);
  return map_gate(process)
      .and_then([&] { return write_routes(); })
      .and_then([&] { return adopt_blocks(); })
      .and_then([&] { return redirect_all(*target_, process, gate::Direction::kToGate); })
      .and_then([&] {
        const gate::Switches switches{.sampling = 1, .interval = options_.interval.value_or(gate::kAdaptive)};
        return target_->memory.write_value(state() + offsetof(State, switches), switches);
      });
}

Result<> Placer::map_gate(const StoppedProcess& process) {
  const GateLayout& layout = file_.layout();
  const auto borrowed = BorrowedThread::borrow(process, target_->memory, target_->objects);
  if (!borrowed) return fail(borrowed.error());
  BorrowedThread& thread = **borrowed;
  placement_.reused = target_->gate.has_value();
  if (!placement_.reused) make_room_to_lock(pid_, layout);
  const auto address = placement_.reused ? target_->gate->address
                                         : thread.call("mmap", SYS_mmap,
                                                       {0, layout.total_bytes, PROT_READ | PROT_WRITE,
                                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE});
  if (!address) return fail(address.error());
  placement_.address = *address;
  // Over another recorder's copy this swaps the file, and with it the probes, but no instruction.
  if (!placement_.reused || !target_->gate->is_ours) {
    auto mapped = thread.map_code(file_.fd(), *address, layout.code_bytes);
    if (!mapped && !placement_.reused)
      (void)thread.call("munmap", SYS_munmap, {*address, layout.total_bytes});
    if (!mapped) return mapped;
  }
  const uint64_t countdowns = state() + offsetof(State, countdowns);
  (void)thread.call("madvise", SYS_madvise, {state(), sizeof(State), MADV_NOHUGEPAGE});
  auto advised = thread.call("madvise", SYS_madvise, {countdowns, sizeof State::countdowns, MADV_WIPEONFORK});
  if (advised && placement_.reused) {
    // Blocks were freed unseen since the last time, so the table is stale.
    constexpr uint64_t kDontNeedLocked = 24;  // MADV_DONTNEED, even after mlockall.
    advised = thread.call("madvise", SYS_madvise,
                          {countdowns, sizeof(State) - offsetof(State, countdowns), kDontNeedLocked});
  }
  if (!advised) return fail(advised.error());
  return {};
}

Result<> Placer::write_routes() {
  target_->redirector->set_stubs(placement_.address + file_.layout().stubs);
  gate::Routes routes = target_->redirector->routes();
  // A gate that was preloaded has more routes than a placed one, and they may be in use.
  for (size_t row = 0; target_->gate && row < gate::kRows; ++row) {
    if (routes.real[row] == 0) routes.real[row] = target_->gate->routes.real[row];
  }
  return target_->memory.write_value(state() + offsetof(State, routes), routes).and_then([&] {
    return target_->memory.write_value(state() + offsetof(State, pace), gate::Pace{});
  });
}

Result<> Placer::adopt_blocks() {
  if (!options_.while_stopped) return {};
  const auto blocks = ask_();
  if (!blocks) return fail(blocks.error());
  if (blocks->empty()) return {};
  // The helper's exit unmaps it.
  void* pages =
      mmap(nullptr, sizeof(gate::AddressTable), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return fail_errno("cannot build the gate's table");
  auto& table = *static_cast<gate::AddressTable*>(pages);
  for (size_t at = 0; at < blocks->size(); at += sizeof(uint64_t)) {
    uint64_t block = 0;
    std::memcpy(&block, &(*blocks)[at], sizeof block);
    if (table.insert(block) == gate::AddressTable::Insertion::kFull) ++placement_.untracked_blocks;
  }
  std::vector<unsigned char> touched((sizeof table + gate::kPageBytes - 1) / gate::kPageBytes);
  if (mincore(pages, sizeof table, touched.data()) != 0) return fail_errno("cannot build the gate's table");
  for (size_t page = 0; page < touched.size(); ++page) {
    if ((touched[page] & 1) == 0) continue;
    const size_t offset = page * gate::kPageBytes;
    auto written = target_->memory.write(state() + offsetof(State, tracked) + offset,
                                         {static_cast<const std::byte*>(pages) + offset, gate::kPageBytes});
    if (!written) return written;
  }
  return {};
}

Result<std::string> take_gate_out(pid_t pid, const GateFile& file) {
  const auto running = TargetSurvey::take(pid, file, nullptr);
  // A process that cannot be surveyed for a lasting reason cannot have been given the gate either.
  if (!running) return running.error().code == 0 ? Result<std::string>() : fail(running.error());
  if (!(*running)->gate || !(*running)->gate->is_ours) return {};
  if (auto stopped = stop_sampling(**running, file); !stopped) return fail(stopped.error());
  rehearse(**running);
  StoppedProcess process(pid);
  if (auto stopped = process.stop(); !stopped) return fail(stopped.error());
  const auto target = TargetSurvey::take(pid, file, running->get());
  if (!target) return fail(target.error());
  if (!(*target)->gate) return {};
  return redirect_all(**target, process, gate::Direction::kToAllocator).map([] { return std::string(); });
}

std::string encode(const Placement& placement) {
  std::ostringstream text;
  text << placement.address << ' ' << placement.reused << ' ' << placement.pause.count() << ' '
       << placement.untracked_blocks << ' ' << placement.allocators.size();
  for (const uint64_t allocator : placement.allocators) text << ' ' << allocator;
  for (const std::string& bypass : placement.bypasses) text << '\n' << bypass;
  return text.str();
}

Placement decode(const std::string& encoded) {
  std::istringstream text(encoded);
  Placement placement;
  int64_t pause = 0;
  size_t allocator_count = 0;
  text >> placement.address >> placement.reused >> pause >> placement.untracked_blocks >> allocator_count;
  placement.pause = std::chrono::microseconds(pause);
  placement.allocators.resize(allocator_count);
  for (uint64_t& allocator : placement.allocators) text >> allocator;
  for (std::string bypass; std::getline(text >> std::ws, bypass);) placement.bypasses.push_back(bypass);
  return placement;
}

template <class Attempt>
Result<std::string> with_retries(Attempt attempt) {
  for (int count = 1;; ++count) {
    auto result = attempt(count == kAttempts);
    if (result || result.error().code != EAGAIN || count == kAttempts) return result;
    std::this_thread::sleep_for(std::chrono::milliseconds(count));
  }
}

}  // namespace

Result<Placement> place_gate(pid_t pid, const GateFile& file, const PlacementOptions& options) {
  const auto answer = [&] {
    const std::vector<uint64_t> blocks = options.while_stopped();
    return std::string(reinterpret_cast<const char*>(blocks.data()), blocks.size() * sizeof(uint64_t));
  };
  return with_retries([&](bool is_last) {
           return run_in_helper(
               [&](const AskDaemon& ask) {
                 return Placer(pid, file, options, ask).place(is_last).map(encode);
               },
               answer);
         })
      .map(decode);
}

Result<> remove_gate(pid_t pid, const GateFile& file) {
  const auto removed = with_retries(
      [&](bool) { return run_in_helper([&](const AskDaemon&) { return take_gate_out(pid, file); }); });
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
    default:
      return "the gate gave no reason";
  }
}

}  // namespace allocprof::inject
