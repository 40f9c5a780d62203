#include "daemon/runtimes/ocaml/watcher.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/clock.h"
#include "daemon/ingest/images.h"

namespace allocprof {
namespace {

std::shared_ptr<const capture::ProbeSet> probes_in(const process::Mapping& mapping, uint32_t module,
                                                   const Target& target, Catalog& catalog) {
  return mapping.module->id == module ? catalog.look_up(mapping.module).set_for(!target.policy->interval)
                                      : nullptr;
}

Result<capture::Watchpoints> open_watchpoints(uint64_t word, const Target& target, uint32_t module,
                                              Catalog& catalog) {
  for (const process::Mapping& mapping : target.space->mappings()) {
    const auto set = probes_in(mapping, module, target, catalog);
    if (!set) continue;
    for (const capture::Probe& probe : set->probes) {
      if (probe.collector)
        return capture::Watchpoints::open(probe.collector->watch_program(), list_threads(target.pid), word);
    }
  }
  return fail("its runtime is no longer mapped");
}

}  // namespace

Watcher Watcher::fork(const Target& child) const {
  Watcher heir;
  heir.has_retired_probes_ = has_retired_probes_;
  if (has_retired_probes_ && !child.shares_heap())
    add_gap(*child.image,
            "Its small blocks are sampled with watchpoints, which it gets at its first collection.");
  return heir;
}

void Watcher::open(uint64_t word, Target& target, uint32_t module, Catalog& catalog) {
  auto opened = open_watchpoints(word, target, module, catalog);
  if (opened) {
    // The other half of a budget is left for the probes on collections, large blocks and malloc.
    constexpr double kShareWithoutBudget = 0.1;
    const double budget = target.policy->budget;
    plan_ = std::make_unique<capture::WatchPlan>(budget > 0 ? budget / 2 : kShareWithoutBudget,
                                                 std::random_device()());
    watchpoints_ = std::move(*opened);
    return;
  }
  const std::string why = fmt::format("there are no watchpoints to sample with ({})", opened.error().message);
  if (has_retired_probes_) {
    add_gap(*target.image, fmt::format("Its small blocks are not counted, since {}.", why));
  } else {
    add_note(*target.image, fmt::format("Each of its allocations costs a trap, since {}.", why));
  }
}

void Watcher::follow(const ap_watch_report& report, Target& target, uint32_t module, Catalog& catalog) {
  if (!std::exchange(has_tried_to_open_, true)) open(report.heap_start, target, module, catalog);
  if (!watchpoints_) return;
  if (report.cycle_bytes != 0) audit(report.cycle_bytes, *target.image);
  word_ = report.position;
  interval_ = plan_->follow(report, monotonic_nanos(), [&](size_t watchpoint, uint64_t word) {
    const uint64_t began = monotonic_nanos();
    if (const auto moved = watchpoints_->move(watchpoint, word); !moved)
      add_gap(*target.image, fmt::format("Its samples may be biased: {}.", moved.error().message));
    // The process is interrupted for about as long, unless the daemon was preempted.
    constexpr uint64_t kLongestMoveNanos = 25'000;
    const uint64_t now = monotonic_nanos();
    const auto cost = static_cast<double>(std::min(now - began, kLongestMoveNanos));
    target.allowance.cost += cost;
    target.allowance.budget.charge(cost, now);
    return now;
  });
}

void Watcher::add_estimate(const heap::Allocation& block) {
  constexpr uint64_t kLargestYoungBytes = uint64_t{257} * 8;
  if (cycles_ > 0 && block.size <= kLargestYoungBytes)
    estimated_bytes_ += static_cast<double>(block.size) / block.chance;
}

// Blocks that are mostly left unwritten are hit so seldom that a large site can have no sample, and so no
// error bar. Only the collector's own count shows that.
void Watcher::audit(uint64_t cycle_bytes, wire::Image& image) {
  constexpr std::string_view kGap =
      "Its samples add up to under half or over twice what its collector counted, as happens with many small "
      "strings or float arrays; --sample 64k sees those.";
  constexpr uint64_t kFewestCycles = 16;
  if (cycles_++ > 0) true_bytes_ += static_cast<double>(cycle_bytes);
  const bool is_far_off =
      cycles_ > kFewestCycles && (estimated_bytes_ < true_bytes_ / 2 || estimated_bytes_ > true_bytes_ * 2);
  if (std::exchange(is_far_off_, is_far_off) == is_far_off) return;
  if (is_far_off) return add_gap(image, kGap);
  remove_gap(image, kGap);
}

uint32_t Watcher::count_repeat(uint32_t stack) {
  // Only a few of these words are still watched.
  constexpr size_t kMostRemembered = 1024;
  if (recent_hits_.size() >= kMostRemembered) recent_hits_.clear();
  return recent_hits_[{word_, stack}]++;
}

void Watcher::retire_probes(uint64_t roles, Target& target, uint32_t module, Catalog& catalog) {
  for (const process::Mapping& mapping : target.space->mappings()) {
    const auto set = probes_in(mapping, module, target, catalog);
    if (!set) continue;
    std::vector<capture::BreakpointSite> sites;
    for (const capture::Probe& probe : set->probes) {
      const uint64_t into = probe.file_offset - mapping.file_offset, role = probe.for_collector.role;
      if (probe.collector && role < 64 && (roles >> role & 1) != 0 && into < mapping.end - mapping.start)
        sites.push_back({set.get(), probe.file_offset, mapping.start + into});
    }
    // If this fails they only cost time, which the budget sees.
    (void)capture::Breakpoints().disarm(process::live_thread(target.pid), sites);
    if (!std::exchange(has_retired_probes_, true) && !has_tried_to_open_)
      add_note(*target.image, "Its first small blocks came before the watchpoints that sample them.");
  }
}

}  // namespace allocprof
