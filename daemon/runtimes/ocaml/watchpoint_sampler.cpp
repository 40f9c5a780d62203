#include "daemon/runtimes/ocaml/watchpoint_sampler.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/clock.h"
#include "daemon/runtimes/ocaml/watch_plan.h"

namespace allocprof::runtimes::ocaml {
namespace {

using process::Remark;

class WatchpointSampler final : public Sampler {
 public:
  std::unique_ptr<Sampler> fork(process::Image& child) const override;
  void on_report(std::span<const std::byte> record, process::Image& image, SamplerHost& host) override;
  std::optional<Draw> weigh(const ap_block& block) override;
  uint32_t count_repeats(uint32_t stack) override;
  void on_block(uint64_t size, double chance) override;
  void on_probes_retired(process::Image& image) override;

 private:
  void open(uint64_t word, process::Image& image, SamplerHost& host);
  void audit(uint64_t cycle_bytes, process::Image& image);

  bool has_tried_to_open_ = false;
  bool has_retired_probes_ = false;
  std::unique_ptr<WatchPlan> plan_;  // Null unless the watchpoints are open.
  // The word that was hit last, and among how many bytes it was drawn. That is 0 if the hit does not count.
  uint64_t word_ = 0;
  uint64_t interval_ = 0;
  absl::flat_hash_map<std::pair<uint64_t, uint32_t>, uint32_t> recent_hits_;  // By word and stack.
  // These count the minor heap, from the first collection under watchpoints.
  uint64_t cycles_ = 0;
  double true_bytes_ = 0;
  double estimated_bytes_ = 0;
  bool is_far_off_ = false;
};

// A child gets its parent's code, without the retired probes, but not its watchpoints.
std::unique_ptr<Sampler> WatchpointSampler::fork(process::Image& child) const {
  auto sampler = std::make_unique<WatchpointSampler>();
  sampler->has_retired_probes_ = has_retired_probes_;
  if (has_retired_probes_ && !child.shares_heap())
    child.remarks.add(
        Remark::kRuntimeGap,
        "Its small blocks are sampled with watchpoints, which it gets at its first collection.");
  return sampler;
}

void WatchpointSampler::open(uint64_t word, process::Image& image, SamplerHost& host) {
  const auto opened = host.open_watchpoints(word);
  if (opened) {
    // The other half of a budget is left for the probes on collections, large blocks and malloc.
    constexpr double kShareWithoutBudget = 0.1;
    const double budget = host.budget();
    plan_ =
        std::make_unique<WatchPlan>(budget > 0 ? budget / 2 : kShareWithoutBudget, std::random_device()());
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

void WatchpointSampler::on_report(std::span<const std::byte> record, process::Image& image,
                                  SamplerHost& host) {
  ap_watch_report report{};
  if (record.size() < sizeof report) return;
  std::memcpy(&report, record.data(), sizeof report);
  if (!std::exchange(has_tried_to_open_, true)) open(report.heap_start, image, host);
  if (!plan_) return;
  if (report.cycle_bytes != 0) audit(report.cycle_bytes, image);
  word_ = report.position;
  interval_ = plan_->follow(report, monotonic_nanos(), [&](size_t watchpoint, uint64_t word) {
    if (const auto moved = host.move_watchpoint(watchpoint, word); !moved)
      image.remarks.add(Remark::kRuntimeGap,
                        fmt::format("Its samples may be biased: {}.", moved.error().message));
    return monotonic_nanos();
  });
}

// The block's `interval` is how many of its bytes could have been hit.
std::optional<Sampler::Draw> WatchpointSampler::weigh(const ap_block& block) {
  const uint64_t interval = std::exchange(interval_, 0);
  if (interval == 0) return std::nullopt;
  return Draw{std::min(1.0, static_cast<double>(block.interval) / static_cast<double>(interval)), interval};
}

void WatchpointSampler::on_block(uint64_t size, double chance) {
  constexpr uint64_t kLargestYoungBytes = uint64_t{257} * 8;  // Max_young_wosize, and a header.
  if (cycles_ > 0 && size <= kLargestYoungBytes) estimated_bytes_ += static_cast<double>(size) / chance;
}

// Blocks that are mostly left unwritten are hit so seldom that a large site can have no sample, and so no
// error bar. Only the collector's own count shows that.
void WatchpointSampler::audit(uint64_t cycle_bytes, process::Image& image) {
  constexpr std::string_view kGap =
      "Its samples add up to under half or over twice what its collector counted, as happens with many small "
      "strings or float arrays; --sample 64k sees those.";
  // With fewer cycles, chance alone could put the estimate that far off.
  constexpr uint64_t kFewestCycles = 16;
  if (cycles_++ > 0) true_bytes_ += static_cast<double>(cycle_bytes);
  const bool is_far_off =
      cycles_ > kFewestCycles && (estimated_bytes_ < true_bytes_ / 2 || estimated_bytes_ > true_bytes_ * 2);
  if (std::exchange(is_far_off_, is_far_off) == is_far_off) return;
  if (is_far_off) return image.remarks.add(Remark::kRuntimeGap, kGap);
  image.remarks.remove(Remark::kRuntimeGap, kGap);
}

// A loop whose period divides the heap puts the same block under a watchpoint in every cycle.
uint32_t WatchpointSampler::count_repeats(uint32_t stack) {
  // Only a few of these words are still watched.
  constexpr size_t kMostRemembered = 1024;
  if (recent_hits_.size() >= kMostRemembered) recent_hits_.clear();
  return recent_hits_[{word_, stack}]++;
}

void WatchpointSampler::on_probes_retired(process::Image& image) {
  if (!std::exchange(has_retired_probes_, true) && !has_tried_to_open_)
    image.remarks.add(Remark::kRuntimeNote,
                      "Its first small blocks came before the watchpoints that sample them.");
}

}  // namespace

std::unique_ptr<Sampler> make_watchpoint_sampler() { return std::make_unique<WatchpointSampler>(); }

}  // namespace allocprof::runtimes::ocaml
