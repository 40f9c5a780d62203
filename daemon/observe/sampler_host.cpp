// Does for a runtime's sampler what only the Observer may: sets watchpoints, and takes out breakpoints.
#include <algorithm>

#include "base/clock.h"
#include "daemon/observe/observer.h"

namespace allocprof::observe {
namespace {

const ProbedFile* file_of(const Observed& observed, uint32_t module) {
  const auto found =
      std::ranges::find_if(observed.files, [&](const ProbedFile& file) { return file.module->id == module; });
  return found == observed.files.end() ? nullptr : &*found;
}

class ProcessSamplerHost final : public runtimes::SamplerHost {
 public:
  ProcessSamplerHost(Observed& observed, uint32_t module) : observed_(observed), module_(module) {}

  Result<> open_watchpoints(uint64_t word) override {
    const ProbedFile* file = file_of(observed_, module_);
    if (file == nullptr) return fail("its runtime is no longer mapped");
    const auto& probes = file->entry->set->probes;
    const auto probe =
        std::ranges::find_if(probes, [](const capture::Probe& one) { return one.collector != nullptr; });
    if (probe == probes.end()) return fail("its runtime is not probed");
    auto opened = capture::Watchpoints::open(probe->collector->watchpoint_program(),
                                             list_threads(observed_.image->pid), word);
    if (!opened) return fail(opened.error());
    observed_.watchpoints.insert_or_assign(module_, std::move(*opened));
    return {};
  }

  Result<> move_watchpoint(size_t watchpoint, uint64_t word) override {
    const auto watchpoints = observed_.watchpoints.find(module_);
    if (watchpoints == observed_.watchpoints.end()) return fail("its watchpoints are closed");
    const uint64_t began = monotonic_nanos();
    auto moved = watchpoints->second.move(watchpoint, word);
    // The process is interrupted for about as long, unless the daemon was preempted.
    constexpr uint64_t kLongestMoveNanos = 25'000;
    const uint64_t now = monotonic_nanos();
    const auto cost = static_cast<double>(std::min(now - began, kLongestMoveNanos));
    observed_.spending.meter.add_other_cost(cost);
    observed_.spending.budget.charge(cost, now);
    return moved;
  }

  double budget() const override { return observed_.policy->budget; }

 private:
  Observed& observed_;
  uint32_t module_;
};

}  // namespace

void Observer::on_sampler_report(const Image& image, uint32_t module, runtimes::Sampler& sampler,
                                 std::span<const std::byte> record) {
  Observed* observed = find(image);
  if (observed == nullptr) return;
  ProcessSamplerHost host(*observed, module);
  sampler.on_report(record, *observed->image, host);
}

void Observer::on_probes_retired(const Image& image, uint32_t module, uint64_t roles) {
  Observed* observed = find(image);
  const ProbedFile* file = observed != nullptr ? file_of(*observed, module) : nullptr;
  if (file == nullptr) return;
  const AttachmentPointer attachment = observed->probes.find(*file->entry->set);
  if (!attachment) return;
  std::set<uint64_t> offsets;
  for (const capture::Probe& probe : attachment->set->probes) {
    const uint64_t role = probe.for_collector.role;
    if (probe.collector && role < 64 && (roles >> role & 1) != 0) offsets.insert(probe.file_offset);
  }
  auto sites = sites_of(*observed, *file);
  std::erase_if(sites,
                [&](const capture::BreakpointSite& site) { return !offsets.contains(site.file_offset); });
  // They are not noted as disarmed, so no window puts them back. If this fails they only cost time, which the
  // budget sees.
  std::set<uint64_t> removed;
  (void)capture::disarm(process::live_thread(image.pid), sites, removed);
  for (const capture::BreakpointSite& site : sites)
    observed->files[file - observed->files.data()].disarmed.erase(site.address);
}

}  // namespace allocprof::observe
