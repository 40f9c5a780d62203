#include "daemon/page_recorder.h"

#include <algorithm>

#include "base/clock.h"

namespace allocprof {

PageRecorder::PageRecorder(capture::Kernel& kernel, ingest::Images& images, Mailbox& mailbox,
                           const std::vector<std::string>& profiles)
    : images_(images), mailbox_(mailbox) {
  const auto why_not = [&](const char* name) {
    return profiles.empty() || std::ranges::count(profiles, name) > 0 ? "" : "--record leaves it out";
  };
  why_not_mapped_ = why_not("mapped");
  why_not_resident_ = why_not("resident");
  if (profiles.empty() && !capture::faults_bypass_mapping_lock()) {
    why_not_mapped_ =
        "before Linux 6.4 it slows every process's page faults; to accept that, give the daemon or 'run' "
        "--record mapped,resident";
  }
  if (!why_not_mapped_.empty() && !why_not_resident_.empty()) return;
  auto programs =
      capture::PagePrograms::load(kernel.programs(), why_not_mapped_.empty(), why_not_resident_.empty());
  if (!programs) {
    why_not_mapped_ = why_not_resident_ = programs.error().message;
    return;
  }
  programs_ = std::move(*programs);
  if (why_not_resident_.empty()) kernel.sideband().run_at_faults(programs_->fault_program());
}

void PageRecorder::tick(uint64_t now) {
  // The ring waits meanwhile, so a large process is swept only when it is asked about.
  constexpr size_t kMaxExtents = 8192;
  constexpr uint64_t kLongestSweep = 10 * kMillisecond;
  constexpr uint64_t kRestFactor = 500;  // Sweeps take at most 0.2% of a core.
  if (now < next_sweep_) return;
  heap::RangeLedger& ledger = images_.pages().resident;
  for (const auto& [pid, image] : images_.running()) {
    const heap::Extents& extents = ledger.extents(image->heap);
    if (extents.size() > kMaxExtents || monotonic_nanos() - now > kLongestSweep) continue;
    auto absent = absent_pages(pid, extents);
    if (absent.empty()) continue;
    // An exec or an mremap that is still in the ring would explain an absence, and a job sees those.
    mailbox_.post([&ledger, swept = image, heap = image->heap, gone = std::move(absent)] {
      if (swept->end == process::Image::End::kRunning && swept->heap == heap) drop_pages(ledger, heap, gone);
    });
  }
  next_sweep_ = now + (monotonic_nanos() - now) * kRestFactor;
}

}  // namespace allocprof
