#include "daemon/observe/cost_meter.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/clock.h"

namespace allocprof::observe {
namespace {

// At 250 timer interrupts a second, a cost of 2% shows in ten of them in this time.
constexpr uint64_t kRecentNanos = 2 * kSecond;

double uprobe_traps(const ap_usage& usage) {
  return std::accumulate(std::begin(usage.traps), std::end(usage.traps), 0.0) -
         static_cast<double>(usage.traps[AP_GATE_SLOT]);
}

// Reports wait in the ring while the map is also read directly, so they can be behind.
uint64_t advance(__u64& total, uint64_t reported) {
  const uint64_t old = total;
  total = std::max(old, reported);
  return total - old;
}

}  // namespace

CostMeter CostMeter::for_child(uint64_t now) const {
  CostMeter child(now);
  child.cpu_nanos_ = cpu_nanos_;
  child.ticks_ = ticks_;
  child.trap_ticks_ = trap_ticks_;
  child.traps_ = traps_;
  return child;
}

double CostMeter::trap_nanos(double least) const {
  // Until a few interrupts have fallen in traps, one is taken to cost what it does in common servers.
  constexpr double kUsualTimesLeast = 2.5, kUsualWeightInTraps = 10'000;
  // A trap also evicts the program's own code and data. Servers were slowed by about this much more.
  constexpr double kWithEvictions = 1.15;
  const double measured = ticks_ > 0 ? kWithEvictions * trap_ticks_ * cpu_nanos_ / ticks_ : 0;
  const double weight = ticks_ > 0 ? traps_ : 0;
  return std::max(
      least, (kUsualTimesLeast * least * kUsualWeightInTraps + measured) / (kUsualWeightInTraps + weight));
}

CostMeter::Costs CostMeter::add(const ap_usage& usage, double least_trap_nanos, uint64_t now) {
  const double each = trap_nanos(least_trap_nanos);
  const double kept = now > added_at_ ? std::exp(-static_cast<double>(now - added_at_) / kSecond) : 1;
  added_at_ = std::max(added_at_, now);
  Costs costs{};
  for (uint32_t slot = 0; slot < AP_USAGE_SLOTS; slot++) {
    const auto traps = static_cast<double>(advance(usage_.traps[slot], usage.traps[slot]));
    if (slot == AP_GATE_SLOT) continue;
    costs[slot] = traps * each;
    recent_[slot] = recent_[slot] * kept + costs[slot];
    total_ += costs[slot];
    if (traps > 0) trapped_at_ = added_at_;
  }
  advance(usage_.ticks, usage.ticks);
  advance(usage_.trap_ticks, usage.trap_ticks);
  advance(usage_.gate_ticks, usage.gate_ticks);
  advance(usage_.lost, usage.lost);
  if (now < marks_[1].time + kRecentNanos) return costs;
  // After a long silence, only the last part of it is recent. Its cost is taken to have been spread evenly.
  const Mark last = marks_[1];
  const double old_part = 1 - static_cast<double>(kRecentNanos) / static_cast<double>(now - last.time);
  marks_[0] = {now - kRecentNanos, std::lerp(last.traps_cost, total_, old_part),
               std::lerp(last.fixed_cost, fixed_total_, old_part)};
  marks_[1] = {now, total_, fixed_total_};
  return costs;
}

void CostMeter::add_switches(const ap_usage& usage, double least_trap_nanos) {
  // Interrupts are off during a switch, so it cannot be sampled. PostgreSQL's grew by about a trap's time.
  fixed_total_ += static_cast<double>(advance(usage_.switches, usage.switches)) * least_trap_nanos;
}

void CostMeter::add_cpu_time(uint64_t cpu_nanos) {
  if (cpu_nanos < last_cpu_nanos_) return;
  const ap_usage before = std::exchange(at_last_clock_, usage_);
  const uint64_t cpu_before = std::exchange(last_cpu_nanos_, cpu_nanos);
  if (cpu_before == 0) return;
  cpu_nanos_ += static_cast<double>(cpu_nanos - cpu_before);
  ticks_ += static_cast<double>(usage_.ticks - before.ticks);
  trap_ticks_ += static_cast<double>(usage_.trap_ticks - before.trap_ticks);
  traps_ += uprobe_traps(usage_) - uprobe_traps(before);
  if (ticks_ > 0)
    fixed_total_ += static_cast<double>(usage_.gate_ticks - before.gate_ticks) * cpu_nanos_ / ticks_;

  // 400 interrupts in traps give their time to 5%. The other bound is for a process that seldom traps.
  constexpr double kMostTrapTicks = 400, kMostTicks = 20'000;
  const double kept = std::min({1.0, kMostTrapTicks / (trap_ticks_ + 1), kMostTicks / (ticks_ + 1)});
  for (double* sum : {&cpu_nanos_, &ticks_, &trap_ticks_, &traps_}) *sum *= kept;
}

void CostMeter::forget_recent(uint64_t now) {
  recent_ = {};
  marks_.fill({now, total_, fixed_total_});
}

bool CostMeter::is_costly(uint32_t slot) const {
  // What stays unpaused then leaves most of the budget for the windows.
  constexpr double kLeastPart = 1 / double{AP_USAGE_SLOTS};
  return recent_.at(slot) > kLeastPart * std::accumulate(recent_.begin(), recent_.end(), 0.0);
}

double CostMeter::recent_trap_share(uint64_t now) const {
  return now > marks_[0].time ? (total_ - marks_[0].traps_cost) / static_cast<double>(now - marks_[0].time)
                              : 0;
}

double CostMeter::recent_fixed_share(uint64_t now) const {
  return now > marks_[0].time
             ? (fixed_total_ - marks_[0].fixed_cost) / static_cast<double>(now - marks_[0].time)
             : 0;
}

bool CostMeter::has_cost_lately(uint64_t now) const {
  return trapped_at_ != 0 && now < trapped_at_ + kRecentNanos;
}

}  // namespace allocprof::observe
