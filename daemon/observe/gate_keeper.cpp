#include "daemon/observe/gate_keeper.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/binary/target_files.h"
#include "daemon/capture/attach_calls.h"
#include "gate/sampler.h"

namespace allocprof {

using GatePhase = GateStanding::Phase;

GateKeeper::GateKeeper(capture::Kernel& kernel, Targets& targets, Prober& prober, Throttle& throttle,
                       Catalog& catalog, heap::Ledger& ledger, std::function<void()> catch_up)
    : kernel_(kernel),
      targets_(targets),
      prober_(prober),
      throttle_(throttle),
      catalog_(catalog),
      ledger_(ledger),
      catch_up_(std::move(catch_up)) {}

Result<GateKeeper::ProbedFile> GateKeeper::probe(Result<std::unique_ptr<inject::GateFile>> file) {
  if (!file) return fail(file.error());
  ProbedFile probed{std::move(*file), kernel_.placer().new_placement()};
  const inject::GateLayout& layout = probed.file->layout();
  const std::vector<uint64_t> offsets{layout.freed, layout.resizing, layout.noticed, layout.allocated};
  const std::string path = capture::path_of_descriptor(probed.file->fd());
  const int program = kernel_.programs().gate_program();
  const bool in_one_link = kernel_.programs().has_sessions();
  for (const uint64_t offset : offsets) {
    auto link = in_one_link ? capture::link_uprobes(program, capture::kUprobeMulti, path, offsets, 0, 0)
                            : capture::link_perf_uprobe(program, path, offset, false, 0, 0);
    if (!link) return fail(link.error());
    probed.probes->descriptors.push_back(std::move(*link));
    if (in_one_link) break;
  }
  return probed;
}

Result<std::string> GateKeeper::prepare_launch(Target& target) {
  auto probed = probe(inject::GateFile::create_on_disk(target.policy->interval));
  if (!probed) {
    give_up(target, probed.error().message, 0);
    return fail(probed.error());
  }
  inject::make_room_to_lock(static_cast<pid_t>(target.pid), probed->file->layout());
  return preloaded_.emplace_back(std::move(*probed)).file->path();
}

void GateKeeper::request(const Target& target) {
  const bool is_in_place = target.gate.is_active() && target.gate.interval == target.policy->interval;
  if (!is_in_place && !target.awaits_launch) requests_.emplace(target.pid, target.generation);
}

void GateKeeper::place_requested() {
  while (!requests_.empty()) {
    catch_up_();
    const auto [pid, generation] = requests_.extract(requests_.begin()).value();
    const Target* target = targets_.find(pid);
    if (target != nullptr && target->generation == generation && !target->shares_heap()) place(pid);
  }
}

// Those of the libraries that the gate may cover.
std::vector<uint64_t> GateKeeper::live_blocks(const Target& target) {
  std::set<uint8_t> allocators;
  if (target.gate.is_active()) allocators.insert(target.gate.allocator);
  const GateStanding awaited{.phase = GatePhase::kAwaited};
  for (const auto& attachment : target.attachments) {
    if (!attachment->set ||
        !awaited.stands_in_for({.file = std::const_pointer_cast<binary::ElfFile>(attachment->set->file)}))
      continue;
    allocators.insert(attachment->set->probes.front().meaning.allocator);
  }
  return ledger_.live_addresses(target.heap, allocators);
}

void GateKeeper::place(Pid pid) {
  Target* target = targets_.find(pid);
  // Placing it reads the headers of every loaded file from the process's memory.
  for (const process::Mapping& mapping : target->space->mappings()) {
    if (mapping.module->problem == binary::kOnFuse) return give_up(*target, "it runs code from FUSE", 0);
  }
  if (!placed_.file) {
    auto probed = probe(inject::GateFile::create_in_memory());
    if (!probed) return give_up(*target, probed.error().message, 0);
    placed_ = std::move(*probed);
  }
  uint32_t generation = target->generation;
  const inject::GateInterval interval = target->policy->interval;
  // Whatever is read here happened before the gate, and whatever is read later, after it.
  const auto while_stopped = [&] {
    catch_up_();
    const Target* stopped = targets_.find(pid);
    if (stopped == nullptr) return std::vector<uint64_t>();
    generation = stopped->generation;
    return live_blocks(*stopped);
  };
  const auto placement =
      inject::place_gate(static_cast<pid_t>(pid), *placed_.file, {interval, while_stopped});
  target = targets_.find(pid);
  if (target == nullptr || target->generation != generation) return;
  if (!placement) return give_up(*target, placement.error().message, 0);

  add_note(*target->image,
           fmt::format("{} the gate paused it for {:.2f} ms.", placement->reused ? "Reusing" : "Placing",
                       static_cast<double>(placement->pause.count()) / 1000));
  target->gate = {};
  for (const uint64_t allocator : placement->allocators) cover(*target, allocator);
  begin(*target, 0);
  if (!placement->bypasses.empty()) {
    add_gap(
        *target->image,
        fmt::format("Pointers saved before the attach go around the gate ({}); --no-fast sees those calls.",
                    fmt::join(placement->bypasses, ", ")));
  }
  if (placement->untracked_blocks != 0) {
    add_gap(*target->image,
            fmt::format("{} older blocks did not fit in the gate, so their frees are not seen.",
                        placement->untracked_blocks));
  }
}

// The first library names the allocator; the others only fill in what it lacks.
void GateKeeper::cover(Target& target, uint64_t code_address) {
  const process::Mapping* mapping = target.space->find(code_address);
  GateStanding& gate = target.gate;
  if (gate.allocator == 0) {
    const auto set = mapping != nullptr ? catalog_.look_up(mapping->module).set : nullptr;
    const std::string name = set                  ? set->allocators.front()
                             : mapping != nullptr ? printable(base_name(mapping->module->path))
                                                  : "malloc";
    gate.allocator = set ? set->probes.front().meaning.allocator : catalog_.allocator_number(name);
    add_allocator(*target.image, name);
  }
  constexpr size_t kMostModules = 16;
  if (mapping != nullptr && gate.covered_modules.size() < kMostModules)
    gate.covered_modules.push_back(mapping->module->id);
}

void GateKeeper::begin(Target& target, uint64_t unprobed_since) {
  target.gate.phase = GatePhase::kActive;
  target.gate.was_tried = true;
  target.gate.interval = target.policy->interval;
  if (target.gate.interval) target.image->set_sample_bytes(*target.gate.interval);
  throttle_.end_windows(target);
  prober_.leave_to_gate(target);
  prober_.cover_all(target, unprobed_since);
}

void GateKeeper::give_up(Target& target, const std::string& reason, uint64_t unprobed_since) {
  target.gate = {.was_tried = true};
  add_note(*target.image, fmt::format("It is under uprobes and not the gate, because {}.", reason));
  prober_.cover_all(target, unprobed_since);
}

void GateKeeper::remove(Target& target) {
  // A preloaded gate stays: its exec hooks keep the name of a file that is about to go from other programs.
  if (!target.gate.is_active() || target.gate.is_preloaded || target.shares_heap()) return;
  if (const auto removed = inject::remove_gate(static_cast<pid_t>(target.pid), *placed_.file); !removed) {
    add_note(*target.image, fmt::format("The gate stays in it, where it does no harm, because {}.",
                                        removed.error().message));
  }
}

void GateKeeper::on_fork(const Target& parent, Target& child) {
  child.gate = parent.gate;
  if (child.gate.phase == GatePhase::kAwaited && !child.gate.is_preloaded) request(child);
}

// Stopping a process is not worth it for less than the gate would record in full anyway.
void GateKeeper::on_usage(const Target& target, const ap_usage& usage) {
  const bool may_try =
      target.policy->fast && target.gate.phase == GatePhase::kAbsent && !target.gate.was_tried;
  // --all stops no process that is within its budget.
  const bool is_due =
      !target.policy->everywhere || target.policy->budget == 0 || throttle_.is_over_budget(target);
  if (may_try && is_due && usage.entries >= 2 * gate::Pace::kBurstSamples) request(target);
}

void GateKeeper::on_notice(Target& target, const ap_gate_notice& event) {
  const bool is_starting = target.gate.is_preloaded && target.gate.phase == GatePhase::kAwaited;
  switch (static_cast<gate::Notice>(event.notice)) {
    case gate::Notice::kCovers:
      if (is_starting) cover(target, event.value);
      break;
    case gate::Notice::kStarted:
      if (is_starting) begin(target, event.header.time);
      break;
    case gate::Notice::kDeclined: {
      const auto refusal = static_cast<gate::Refusal>(event.value);
      // Under a sanitizer, nothing calls the libraries that were left unprobed.
      const bool is_overridden = refusal == gate::Refusal::kSanitizer;
      if (is_starting) give_up(target, inject::describe(refusal), is_overridden ? 0 : event.header.time);
      break;
    }
    case gate::Notice::kSampling:
      note_sampling(*target.image, event.value);
      break;
    case gate::Notice::kStartedLate:
      add_gap(*target.image,
              "One of its libraries insists on starting before the gate, so what libraries allocated as they "
              "started is missing; --no-fast sees it.");
      break;
    case gate::Notice::kStopped:
      add_gap(*target.image,
              "It gave up the time-stamp counter, so the gate stopped recording; --no-fast sees it all.");
      break;
    case gate::Notice::kDropped:
      dropped_samples_++;
      target.image->set_lost_events(target.image->lost_events() + 1);
      break;
    case gate::Notice::kHeapReleased:
      add_gap(*target.image, kHeapReleasedGap);
      break;
    case gate::Notice::kMissedFree:
      add_gap(*target.image,
              "A block was freed without passing the gate, so live figures may be too high; --no-fast sees "
              "every call.");
      break;
  }
}

std::optional<uint8_t> GateKeeper::allocator_of(Target& target, const ap_header& event) {
  const GateStanding& gate = target.gate;
  if (event.allocator == AP_GATE_ALLOCATOR)
    return gate.is_active() ? std::optional(gate.allocator) : std::nullopt;
  if (!gate.is_active() || event.allocator != gate.allocator || event.kind != AP_ALLOCATION)
    return event.allocator;
  // Any new registration on the file puts its breakpoints back.
  constexpr uint64_t kDisarmEvery = 10 * kMillisecond;
  if (event.time > gate.disarmed_at + kDisarmEvery) prober_.leave_to_gate(target);
  return std::nullopt;
}

}  // namespace allocprof
