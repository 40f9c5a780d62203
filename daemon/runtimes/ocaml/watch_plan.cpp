#include "daemon/runtimes/ocaml/watch_plan.h"

#include <algorithm>

namespace allocprof::runtimes::ocaml {
namespace {

constexpr uint64_t kNoCycle = UINT64_MAX;

uint64_t bytes_in(binary::AddressRange range) { return range.end - range.start; }

}  // namespace

uint64_t WatchPlan::follow(const ap_watch_report& report, uint64_t now, const Move& move) {
  // Making a block writes each of its words only a few times.
  constexpr unsigned kMostHitsOnOneWord = 16;
  const uint64_t time = report.header.time;
  if (report.heap_start >= report.heap_end) return 0;
  now_ = now;
  std::erase_if(watches_, [&](const Watch& watch) {
    if (!watch.cycle) return watch.until < time;
    return watch.until != UINT64_MAX && (watch.cycle != report.cycle || watch.range.start > latest_.position);
  });
  const uint64_t weight = report.is_hit != 0 ? weigh(report) : 0;

  const auto hit = std::ranges::find_if(watches_, [&](const Watch& watch) {
    return watch.word == report.position && watch.until == UINT64_MAX;
  });
  const std::optional<Watch> watch =
      report.is_hit != 0 && hit != watches_.end() ? std::optional(*hit) : std::nullopt;
  // A loop is updating this word without allocating.
  if (watch && watch->hits >= kMostHitsOnOneWord)
    place(watch->watchpoint, heap_, watch->cycle ? std::optional(kNoCycle) : std::nullopt, move);

  if (report.cycle != cycle_ || report.heap_start != heap_.start) begin_cycle(report, move);
  // A report from far back in the ring says nothing of where the program is.
  const bool is_stale = report.cycle_nanos != 0 && now > time + report.cycle_nanos;
  if (!runs_ahead_ || is_stale || (report.is_hit != 0 && !(watch && watch->cycle))) return weight;
  note_progress({report.position, report.is_hit != 0 ? time : 0});
  run_ahead(move);
  return weight;
}

// Only the first write to a word in a cycle makes a block.
uint64_t WatchPlan::weigh(const ap_watch_report& report) {
  const uint64_t word = report.position, time = report.header.time;
  const Watch *stretch = nullptr, *first_hit = nullptr;
  uint64_t on_whole_heap = 0;
  for (Watch& watch : watches_) {
    if (!watch.range.contains(word)) continue;
    const bool counts =
        time >= watch.from && (watch.cycle ? watch.cycle == report.cycle : time < watch.until);
    if (counts && watch.cycle) stretch = &watch;
    if (counts && !watch.cycle) on_whole_heap++;
    if (watch.word != word) continue;
    if (std::exchange(watch.hit_in, report.cycle) != report.cycle) watch.hits = 0;
    if (++watch.hits == 1 && counts && (first_hit == nullptr || watch.cycle)) first_hit = &watch;
  }
  if (first_hit == nullptr) return 0;
  if (stretch == nullptr) return bytes_in(first_hit->range) / std::max<uint64_t>(on_whole_heap, 1);
  if (first_hit != stretch) return 0;
  covered_bytes_ += bytes_in(stretch->range);
  return bytes_in(stretch->range);
}

void WatchPlan::choose_mode(const ap_watch_report& report) {
  const auto covered = static_cast<double>(std::exchange(covered_bytes_, 0));
  if (const auto bytes = static_cast<double>(report.cycle_bytes); bytes > 0) {
    if (report.cycle_nanos != 0) mean_speed_ = bytes / static_cast<double>(report.cycle_nanos);
    if (runs_ahead_) missed_ += (std::max(0.0, 1 - covered / bytes) - missed_) / 8;
  }
  // These are measured only while running ahead, so they have to fade for that to be tried again.
  if (!runs_ahead_) {
    top_speed_ *= 0.9;
    missed_ *= 0.99;
  }
  top_speed_ = std::max(top_speed_, mean_speed_);
  // The variance of an estimate goes with the mean weight of its bytes.
  const auto heap_bytes = static_cast<double>(bytes_in(heap_));
  runs_ahead_ =
      !ap_is_hurried(report.cycle_nanos) &&
      static_cast<double>(stretch_bytes()) + missed_ * heap_bytes < heap_bytes / double{AP_WATCHPOINTS};
}

void WatchPlan::begin_cycle(const ap_watch_report& report, const Move& move) {
  heap_ = {report.heap_start, report.heap_end};
  cycle_ = report.cycle;
  frontier_ = heap_.end;
  latest_ = {heap_.end};
  choose_mode(report);
  const auto shortest_stay = std::max<uint64_t>(AP_SHORTEST_WATCH_NANOS,
                                                static_cast<uint64_t>(move_nanos_ / share_) * AP_WATCHPOINTS);
  for (size_t watchpoint = 0; watchpoint < (runs_ahead_ ? 1 : AP_WATCHPOINTS); watchpoint++) {
    const Watch* watch = watch_of(watchpoint);
    if (watch == nullptr || watch->cycle || watch->range.start != heap_.start ||
        now_ >= watch->from + shortest_stay)
      place(watchpoint, heap_, std::nullopt, move);
  }
}

void WatchPlan::note_progress(Progress progress) {
  if (progress.position > latest_.position) return;
  const uint64_t bytes = latest_.position - progress.position;
  // Over a shorter way, the time is mostly that of the hit.
  if (latest_.time != 0 && progress.time > latest_.time && bytes >= stretch_bytes() / 2) {
    const double speed = static_cast<double>(bytes) / static_cast<double>(progress.time - latest_.time);
    top_speed_ += (speed - top_speed_) / (speed > top_speed_ ? 4 : 32);
  }
  latest_ = progress;
}

void WatchPlan::run_ahead(const Move& move) {
  const uint64_t bytes = stretch_bytes();
  for (size_t watchpoint = 1; watchpoint < AP_WATCHPOINTS; watchpoint++) {
    const Watch* watch = watch_of(watchpoint);
    if (watch != nullptr && watch->cycle == cycle_ && watch->word < latest_.position) continue;
    // With every watchpoint behind the program, there would be no hit to go on from.
    const uint64_t unseen_nanos = latest_.time != 0 ? now_ - std::min(now_, latest_.time) : 0;
    const auto unseen_bytes = static_cast<uint64_t>(mean_speed_ * static_cast<double>(unseen_nanos));
    const uint64_t end =
        std::min(frontier_, latest_.position - std::min(latest_.position, unseen_bytes)) & ~uint64_t{7};
    if (end <= heap_.start) return;
    frontier_ = end - heap_.start < bytes * 3 / 2 ? heap_.start : end - bytes;
    place(watchpoint, {frontier_, end}, cycle_, move);
  }
}

// A stretch is long enough to keep the cost within the share, and for the daemon to wake before the program
// has crossed two.
uint64_t WatchPlan::stretch_bytes() const {
  // The first two are roughly what a hit costs the program, and how long the daemon takes to wake.
  constexpr double kHitNanos = 20'000, kWakingNanos = 60'000, kLargest = 1 << 30;
  constexpr double kSmallest = 8192;  // Four of the largest blocks, so that few are hit twice.
  const double bytes = std::max(mean_speed_ * (kHitNanos + move_nanos_) / share_, top_speed_ * kWakingNanos);
  return static_cast<uint64_t>(std::clamp(bytes, kSmallest, kLargest)) & ~uint64_t{7};
}

WatchPlan::Watch* WatchPlan::watch_of(size_t watchpoint) {
  const auto found = std::ranges::find_if(watches_, [&](const Watch& watch) {
    return watch.watchpoint == watchpoint && watch.until == UINT64_MAX;
  });
  return found != watches_.end() ? &*found : nullptr;
}

void WatchPlan::place(size_t watchpoint, binary::AddressRange range, std::optional<uint64_t> cycle,
                      const Move& move) {
  if (Watch* former = watch_of(watchpoint)) former->until = now_;
  const uint64_t word = std::uniform_int_distribution(range.start, range.end - 1)(random_) & ~uint64_t{7};
  const uint64_t began = std::exchange(now_, move(watchpoint, word));
  // The time of a move grows with the number of threads. A move that was preempted says little, so it is
  // capped.
  move_nanos_ += (std::min(static_cast<double>(now_ - began), 4 * move_nanos_ + 1000) - move_nanos_) / 32;
  watches_.push_back({watchpoint, range, cycle, word, now_});
}

}  // namespace allocprof::runtimes::ocaml
