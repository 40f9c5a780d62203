// Places and removes the gate in the background, one process at a time, and owns the gate's files and the
// probes on them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "daemon/capture/kernel.h"
#include "daemon/inject/gate_file.h"
#include "daemon/inject/placement.h"

namespace allocprof::observe {

// Has the event thread run a job, once the ring has been read up to now. Any thread may call.
using Post = std::function<void(std::function<void()>)>;

class GateJobs {
 public:
  // Both are called on the event thread.
  struct PlaceCalls {
    // The target is stopped, and the ring has been read to its end. If this is called, no more of the ring is
    // read before `on_done`, which makes that moment the hand-over.
    std::function<std::vector<uint64_t>()> live_blocks;
    std::function<void(const Result<inject::PlacedGate>&)> on_done;
  };

  GateJobs(capture::Kernel& kernel, Post post) : kernel_(kernel), post_(std::move(post)) {}

  // Makes a file to preload into the command that `launcher` is about to become, and returns its path.
  Result<std::string> prepare_preload(inject::GateInterval interval);

  const inject::GateFile& placed_file() const { return *placed_.file; }  // Once it has been placed.
  // All have one layout. Some process must have had the gate.
  const inject::GateFile& any_file() const { return placed_.file ? *placed_.file : *preloaded_.front().file; }
  // The longest that the latest job stopped its process, in attempts that failed too.
  uint64_t pause_nanos() const { return pause_nanos_; }
  bool is_idle() const { return is_idle_; }
  // Only while it is idle.
  void place(Pid pid, inject::PlacementOptions options, PlaceCalls calls);
  void remove(Pid pid, std::function<void(const Result<>&)> on_done);
  void enter_python(Pid pid, std::function<void(const Result<inject::PythonStatus>&)> on_done);

 private:
  struct ProbedFile {
    std::unique_ptr<inject::GateFile> file;
    std::shared_ptr<capture::ProbeHandles> probes;
  };
  inject::PauseOptions begin_job();
  Result<ProbedFile> probe(Result<std::unique_ptr<inject::GateFile>> file);

  capture::Kernel& kernel_;
  Post post_;
  ProbedFile placed_;
  std::vector<ProbedFile> preloaded_;
  bool is_idle_ = true;
  std::atomic<uint64_t> pause_nanos_ = 0;
  capture::Background worker_{1};  // Last, so that its job ends first.
};

}  // namespace allocprof::observe
