#include "daemon/ingest/ring_reader.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "base/clock.h"
#include "base/text.h"
#include "bpf/core/size_hints.h"
#include "daemon/ingest/page_recorder.h"
#include "daemon/ingest/records.h"
#include "profile/model/profile.h"

namespace allocprof {

Tracker::Tracker(capture::Kernel& kernel, process::Modules& modules, Targets& targets, Prober& prober,
                 Throttle& throttle, GateKeeper& gate, Collectors& collectors, heap::Ledger& ledger)
    : kernel_(kernel),
      targets_(targets),
      prober_(prober),
      throttle_(throttle),
      gate_(gate),
      collectors_(collectors),
      ledger_(ledger),
      mappings_(modules, prober, targets) {}

// `end` and `time` were noted before the mappings are drained, so every mapping that an event needs is there.
bool Tracker::read_up_to(uint64_t position, uint64_t end, uint64_t time) {
  if (!mappings_.add(kernel_.sideband().drain())) {
    lost_mapping_batches_++;
    mappings_need_repair_ = true;
  }
  const bool reached =
      kernel_.ring().consume(position, [this](std::span<const std::byte> record) { handle(record); });
  if (!reached || position != end) return false;
  mappings_.advance_all(time);
  repair_all();
  return true;
}

bool Tracker::read_some() {
  constexpr uint64_t kBatchBytes = uint64_t{1} << 20;
  const uint64_t time = monotonic_nanos(), start = kernel_.ring().start(), end = kernel_.ring().end();
  if (read_up_to(std::min(end, start + kBatchBytes), end, time)) return mappings_.has_recent(time);
  // A record is still being written, by a thread that may need this CPU to finish it.
  if (kernel_.ring().start() == start) std::this_thread::sleep_for(std::chrono::microseconds(50));
  return true;
}

void Tracker::catch_up() {
  const uint64_t time = monotonic_nanos(), end = kernel_.ring().end();
  while (!read_up_to(end, end, time)) std::this_thread::sleep_for(std::chrono::microseconds(50));
}

void Tracker::handle(std::span<const std::byte> record) {
  const auto* header = record_as<ap_header>(record);
  if (header == nullptr) return;
  if (header->kind == AP_STRANGER) {
    changed_.insert(header->pid);
    return;
  }
  if (const auto* exec = record_as<ap_exec>(record); exec != nullptr && header->kind == AP_EXEC)
    return on_exec(*exec);
  Target* target = target_of(*header);
  if (target == nullptr) return;

  if ((header->flags & AP_GUARDED) != 0) target->image->clear_owner();
  ledger_.set_time(header->time);
  switch (header->kind) {
    case AP_ALLOCATION:
      if (const auto* event = record_as<ap_allocation>(record))
        on_allocation(*target, *event, record.subspan(sizeof *event));
      break;
    case AP_FREE:
      if (const auto* event = record_as<ap_free>(record))
        ledger_.free(target->heap, gate_.allocator_of(*target, *header).value_or(0), event->address,
                     event->born_before);
      break;
    case AP_RELEASE:
      if (const auto* event = record_as<ap_release>(record))
        record_release(targets_.pages(), target->heap, *event);
      break;
    case AP_FORK:
      if (const auto* event = record_as<ap_fork>(record)) on_fork(*target, *event);
      break;
    case AP_EXIT:
      if (const auto* event = record_as<ap_exit>(record)) on_exit(*target, *event);
      break;
    case AP_USAGE:
    case AP_PAUSED:
    case AP_RESUMED:
      mappings_.advance(*target, header->time);
      if (const auto* event = record_as<ap_report>(record)) {
        throttle_.on_report(*target, *event);
        gate_.on_usage(*target, event->usage);
      }
      break;
    case AP_GATE_NOTICE:
      mappings_.advance(*target, header->time);
      if (const auto* event = record_as<ap_gate_notice>(record)) gate_.on_notice(*target, *event);
      break;
    case AP_HEAP_RELEASED:
      add_gap(*target->image, kHeapReleasedGap);
      break;
    case AP_LEADER_EXIT:
      prober_.on_leader_exit(*target);
      break;
    default:
      mappings_.advance(*target, header->time);
      collectors_.handle(*target, *header, record);
      break;
  }
}

void Tracker::on_allocation(Target& target, const ap_allocation& event,
                            std::span<const std::byte> stack_bytes) {
  if (target.awaits_launch) return;
  mappings_.advance(target, event.header.time);
  const RecordedStack stack(event.stack, stack_bytes);

  if (is_page_source(event.header.allocator)) {
    if (is_in_gate(*target.space, event.block.address)) return;
    heap::Allocation pages{.address = event.block.address, .size = event.block.size};
    collectors_.describe(target, event.header, stack.get(), pages);
    return record_pages(targets_.pages(), target.heap, event, pages.site.stack);
  }
  const ap_block& block = event.block;
  const auto allocator = gate_.allocator_of(target, event.header);
  const auto real_size = allocator ? real_size_of(target, *allocator, block) : runtimes::RealSize{};
  if (block.old_address != 0)
    ledger_.free(target.heap, allocator.value_or(event.header.allocator), block.old_address, block.started);
  if (!allocator) return;
  heap::Allocation allocation{.site = {.allocator = *allocator},
                              .address = block.address,
                              .size = block.size,
                              .real_size = real_size.bytes,
                              .chance = chance_of(block),
                              .time = event.header.time};
  if (collectors_.describe(target, event.header, stack.get(), allocation)) {
    if (real_size.is_estimate) allocation.site.type = collectors_.intern_type(profile::kEstimatedSizeType);
    ledger_.allocate(target.heap, allocation);
  }
  target.image->set_sample_bytes(block.interval);
}

runtimes::RealSize Tracker::real_size_of(const Target& target, uint8_t allocator,
                                         const ap_block& block) const {
  const runtimes::SizeRule rule = prober_.catalog().size_rule(allocator);
  if (rule == nullptr) return {};
  if ((block.alignment & AP_SIZE_IS_GIVEN) != 0) return {block.alignment & ~AP_SIZE_HINTS};
  return rule({.address = block.address,
               .size = block.size,
               .alignment = block.alignment & ~AP_SIZE_HINTS,
               .word_before = block.word_before,
               .old_address = block.old_address,
               .old_real_size =
                   block.old_address == 0 ? 0 : ledger_.real_size(target.heap, allocator, block.old_address),
               .was_resized = block.old_address != 0 || (block.alignment & AP_WAS_RESIZED) != 0});
}

void Tracker::on_fork(Target& parent, const ap_fork& event) {
  const uint64_t time = event.header.time;
  if ((event.header.flags & AP_UNFOLLOWED) != 0) {
    changed_.insert(event.child_pid);
    return prober_.on_unfollowed_fork(parent);
  }
  if (Target* former = targets_.find(event.child_pid)) {
    if (former->generation == event.child_generation) return;
    end_unseen(*former, time);
  }
  mappings_.advance(parent, time);
  mappings_.discard_before(event.child_pid, time);
  Target& child = targets_.fork(parent, event.child_pid, event.child_generation,
                                (event.header.flags & AP_SHARES_MEMORY) != 0, time);
  gate_.on_fork(parent, child);
  collectors_.on_fork(parent, child);
  prober_.on_fork(parent, child, event.header.tid, time);
  // It has the settings that its parent had at the fork.
  if (time < parent.configured_at) prober_.activate(child);
  throttle_.on_fork(parent, child, (event.header.flags & AP_BORN_PAUSED) != 0, time);
}

void Tracker::on_exec(const ap_exec& event) {
  const ap_header& header = event.header;
  Target* target = targets_.find(header.pid);
  if (target == nullptr && event.old_generation == 0 && stranger_policy_) {
    target = &targets_.adopt(header.pid, 0, stranger_policy_);
    target->awaits_launch = true;
    target->mechanism = capture::Mechanism::kEverywhere;
    targets_.link_to_parent(*target, event.parent_pid);
  }
  if (target == nullptr) target = repair(header.pid, header.generation, header.time);
  if (target == nullptr || target->generation == header.generation) return;

  mappings_.advance(*target, header.time);
  throttle_.settle(*target, event.old_usage, header.time);
  changed_.insert(header.pid);
  if ((header.flags & AP_UNFOLLOWED) != 0) return targets_.end(*target, wire::Image::EXECUTED, header.time);

  targets_.exec(*target, header.generation, header.time);
  wire::Image& image = *target->image;
  image.set_comm(printable({event.comm, strnlen(event.comm, sizeof event.comm)}));
  image.set_command_line(printable(process::join_arguments(
      {event.command_line, std::min<size_t>(event.command_line_length, sizeof event.command_line)})));
  image.set_uid(event.uid);
  image.set_owner((header.flags & AP_GUARDED) != 0 ? 0 : event.uid);
  Targets::note_cgroup(*target);
  throttle_.on_exec(*target, (header.flags & AP_BORN_PAUSED) != 0, header.time);

  const bool lost_perf_events = (header.flags & AP_NO_PERF_EVENTS) != 0;
  prober_.on_exec(*target, lost_perf_events);
  if (mappings_.advance_past_exec(*target, header.time)) return;
  prober_.rescan(*target, header.time);
  if (target->space->mappings().empty()) add_gap(image, "It ended before it could be probed.");
}

void Tracker::on_exit(Target& target, const ap_exit& event) {
  mappings_.advance(target, event.header.time);
  throttle_.settle(target, event.usage, event.header.time);
  target.image->set_wait_status(event.wait_status);
  target.image->set_oom_killed((event.header.flags & AP_OOM_KILLED) != 0);
  if (target.image->oom_killed()) eventfd_write(oom_kills_.get(), 1);
  targets_.end(target, wire::Image::EXITED, event.header.time);
}

Target* Tracker::target_of(const ap_header& header) {
  Target* target = targets_.find(header.pid);
  if (target != nullptr && target->generation == header.generation) return target;
  return repair(header.pid, header.generation, header.time);
}

void Tracker::end_unseen(Target& target, uint64_t time) {
  add_gap(*target.image, "The event for its end was lost, so the time and manner of it are unknown.");
  targets_.end(target, wire::Image::EXITED, time);
}

// Null for a process that was detached or has ended since.
Target* Tracker::repair(Pid pid, uint32_t generation, uint64_t time) {
  const auto tracked = kernel_.programs().process(pid);
  if (!tracked || tracked->generation != generation) return nullptr;
  Target* target = targets_.find(pid);
  const auto status = process::read_status(pid);
  Target* parent = status ? targets_.find(status->parent) : nullptr;
  const Target* relative = target != nullptr ? target : parent;
  const auto policy = relative != nullptr ? relative->policy
                      : stranger_policy_  ? stranger_policy_
                                          : latest_policy_;
  if (!policy) return nullptr;

  const auto inherited = relative != nullptr ? relative->attachments : decltype(Target::attachments){};
  if (target != nullptr) end_unseen(*target, time);
  target = &targets_.adopt(pid, generation, policy);
  if (status) targets_.link_to_parent(*target, status->parent);
  Targets::describe_from_proc(*target);
  mappings_.discard_before(pid, monotonic_nanos());
  if (prober_.attach(*target)) prober_.activate(*target);
  // Its own children may have inherited these.
  target->attachments.insert(target->attachments.end(), inherited.begin(), inherited.end());
  throttle_.start(*target, time);
  if (tracked->paused != 0) (void)kernel_.programs().set_paused(pid, false);
  add_gap(
      *target->image,
      "The event for its fork or exec was lost, so it was taken up from /proc, without its earlier blocks.");
  return target;
}

void Tracker::repair_all() {
  const uint64_t now = monotonic_nanos();
  if (std::exchange(mappings_need_repair_, false)) {
    for (auto& [pid, target] : targets_.all()) prober_.rescan(target, now);
  }
  const uint64_t losses = kernel_.programs().globals().losses[AP_LOST_LINEAGE];
  if (losses == repaired_losses_) return;
  std::map<Pid, uint32_t> tracked;
  for (const Pid pid : kernel_.programs().tracked_pids()) {
    if (const auto process = kernel_.programs().process(pid)) tracked[pid] = process->generation;
  }
  // Whatever the ring holds now may still explain a difference.
  const uint64_t end = kernel_.ring().end();
  std::vector<std::pair<Pid, uint32_t>> known;
  for (const auto& [pid, target] : targets_.all()) known.emplace_back(pid, target.generation);
  mappings_need_repair_ = !mappings_.add(kernel_.sideband().drain());
  if (!kernel_.ring().consume(end, [this](std::span<const std::byte> record) { handle(record); })) return;

  repaired_losses_ = losses;
  for (const auto& [pid, generation] : known) {
    Target* target = targets_.find(pid);
    if (target != nullptr && target->generation == generation && !tracked.contains(pid))
      end_unseen(*target, now);
  }
  for (const auto& [pid, generation] : tracked)
    target_of({.pid = pid, .generation = generation, .time = now});
}

Result<Target*> Tracker::adopt(Pid pid, const std::shared_ptr<const Policy>& policy, bool awaits_launch) {
  const auto generation = kernel_.programs().track(pid, policy->kernel_settings(0));
  if (!generation && generation.error().code == EEXIST) return nullptr;
  if (!generation) return fail("too many processes are being profiled; detach some", generation.error().code);
  // Had it exited just before that, no event would ever say so.
  const auto status = process::read_status(pid);
  if (!status || !status->has_memory) {
    kernel_.programs().untrack(pid);
    return fail("the process has ended", ESRCH);
  }
  if (Target* former = targets_.find(pid)) end_unseen(*former, monotonic_nanos());

  latest_policy_ = policy;
  mappings_.discard_before(pid, monotonic_nanos());
  Target& target = targets_.adopt(pid, *generation, policy);
  target.awaits_launch = awaits_launch;
  if (policy->fast && !prober_.is_everywhere()) target.gate.phase = GateStanding::Phase::kAwaited;
  targets_.link_to_parent(target, status->parent);
  Targets::describe_from_proc(target);
  throttle_.start(target, monotonic_nanos());
  if (auto attached = prober_.attach(target); !attached) {
    target.awaits_launch = true;  // So that it leaves no record.
    detach({&pid, 1});
    return fail(attached.error());
  }
  return &target;
}

void Tracker::detach(std::span<const Pid> pids) {
  std::vector<Target*> leaving;
  for (const Pid pid : pids) {
    leaving.push_back(targets_.find(pid));
    throttle_.describe(*leaving.back());
    gate_.remove(*leaving.back());
    kernel_.programs().untrack(pid);
  }
  prober_.detach(leaving);
  for (Target* target : leaving) targets_.end(*target, wire::Image::DETACHED, monotonic_nanos());
}

void Tracker::set_stranger_policy(std::shared_ptr<const Policy> policy) {
  stranger_policy_ = std::move(policy);
  kernel_.programs().adopt_strangers(
      stranger_policy_ ? std::optional(stranger_policy_->kernel_settings(AP_VIA_EVERYWHERE)) : std::nullopt);
}

}  // namespace allocprof
