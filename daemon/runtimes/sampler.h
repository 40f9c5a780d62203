// A runtime's own way of choosing blocks, for one whose allocations are too frequent to take a trap each. Its
// kernel programs send it reports, from which it steers the processor's watchpoints, and it says what each
// block that they find stands for. There is one sampler for each process image.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "base/result.h"
#include "bpf/core/events.h"
#include "daemon/process/image.h"

namespace allocprof::runtimes {

// What a sampler may do to its process. The observer provides this, since nothing else may touch a target.
class SamplerHost {
 public:
  virtual ~SamplerHost() = default;
  // Puts all the watchpoints on `word`. A write then runs the runtime's program `on_watchpoint`.
  virtual Result<> open_watchpoints(uint64_t word) = 0;
  virtual Result<> move_watchpoint(size_t watchpoint, uint64_t word) = 0;
  virtual double budget() const = 0;  // A share of one core; 0 is no limit.
};

class Sampler {
 public:
  struct Draw {
    double chance = 1;      // That this block had of being sampled.
    uint64_t interval = 0;  // The mean bytes between samples at present.
  };

  virtual ~Sampler() = default;
  virtual std::unique_ptr<Sampler> fork(process::Image& child) const = 0;

  // Takes a whole AP_SAMPLER_REPORT, before any later record is read.
  virtual void on_report(std::span<const std::byte> record, process::Image& image, SamplerHost& host) = 0;
  // Takes a block with AP_BY_SAMPLER, and gives nothing if it does not count.
  virtual std::optional<Draw> weigh(const ap_block& block) = 0;
  // How many earlier samples with this stack came from the same draw as the latest, and so are not
  // independent.
  virtual uint32_t count_repeats(uint32_t stack) = 0;
  // Takes each block of the runtime that is counted, however it was chosen.
  virtual void on_block(uint64_t size, double chance) = 0;
  // The decoder has asked for the probes on each allocation to be taken out.
  virtual void on_probes_retired(process::Image& image) = 0;
};

}  // namespace allocprof::runtimes
