#include "daemon/runtimes/ocaml/watcher.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/clock.h"

namespace allocprof {

using process::Remark;

Watcher Watcher::fork(process::Image& child) const {
  Watcher heir;
  heir.has_retired_probes_ = has_retired_probes_;
  if (has_retired_probes_ && !child.shares_heap())
    child.remarks.add(
        Remark::kRuntimeGap,
        "Its small blocks are sampled with watchpoints, which it gets at its first collection.");
  return heir;
}

void Watcher::open(uint64_t word, process::Image& image, WatchpointHost& host) {
  const auto opened = host.open(word);
  if (opened) {
    // The other half of a budget is left for the probes on collections, large blocks and malloc.
    constexpr double kShareWithoutBudget = 0.1;
    const double budget = host.budget();
    plan_ = std::make_unique<capture::WatchPlan>(budget > 0 ? budget / 2 : kShareWithoutBudget,
                                                 std::random_device()());
    return;
  }
  const std::string why = fmt::format("there are no watchpoints to sample with ({})", opened.error().message);
  if (has_retired_probes_) {
    image.remarks.add(Remark::kRuntimeGap, fmt::format("Its small blocks are not counted, since {}.", why));
  } else {
    image.remarks.add(Remark::kRuntimeNote,
                      fmt::format("Each of its allocations costs a trap, since {}.", why));
  }
}

void Watcher::follow(const ap_watch_report& report, process::Image& image, WatchpointHost& host) {
  if (!std::exchange(has_tried_to_open_, true)) open(report.heap_start, image, host);
  if (!plan_) return;
  if (report.cycle_bytes != 0) audit(report.cycle_bytes, image);
  word_ = report.position;
  interval_ = plan_->follow(report, monotonic_nanos(), [&](size_t watchpoint, uint64_t word) {
    if (const auto moved = host.move(watchpoint, word); !moved)
      image.remarks.add(Remark::kRuntimeGap,
                        fmt::format("Its samples may be biased: {}.", moved.error().message));
    return monotonic_nanos();
  });
}

void Watcher::add_estimate(uint64_t size, double chance) {
  constexpr uint64_t kLargestYoungBytes = uint64_t{257} * 8;
  if (cycles_ > 0 && size <= kLargestYoungBytes) estimated_bytes_ += static_cast<double>(size) / chance;
}

// Blocks that are mostly left unwritten are hit so seldom that a large site can have no sample, and so no
// error bar. Only the collector's own count shows that.
void Watcher::audit(uint64_t cycle_bytes, process::Image& image) {
  constexpr std::string_view kGap =
      "Its samples add up to under half or over twice what its collector counted, as happens with many small "
      "strings or float arrays; --sample 64k sees those.";
  constexpr uint64_t kFewestCycles = 16;
  if (cycles_++ > 0) true_bytes_ += static_cast<double>(cycle_bytes);
  const bool is_far_off =
      cycles_ > kFewestCycles && (estimated_bytes_ < true_bytes_ / 2 || estimated_bytes_ > true_bytes_ * 2);
  if (std::exchange(is_far_off_, is_far_off) == is_far_off) return;
  if (is_far_off) return image.remarks.add(Remark::kRuntimeGap, kGap);
  image.remarks.remove(Remark::kRuntimeGap, kGap);
}

uint32_t Watcher::count_repeat(uint32_t stack) {
  // Only a few of these words are still watched.
  constexpr size_t kMostRemembered = 1024;
  if (recent_hits_.size() >= kMostRemembered) recent_hits_.clear();
  return recent_hits_[{word_, stack}]++;
}

void Watcher::on_probes_retired(process::Image& image) {
  if (!std::exchange(has_retired_probes_, true) && !has_tried_to_open_)
    image.remarks.add(Remark::kRuntimeNote,
                      "Its first small blocks came before the watchpoints that sample them.");
}

}  // namespace allocprof
