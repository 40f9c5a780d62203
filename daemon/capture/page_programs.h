// Loads the kernel programs that report mappings and page faults (bpf/pages/). They are apart from the core
// so that a kernel that refuses them still has its heap profiled, but they share its ring and its table of
// processes.
#pragma once

#include <memory>
#include <vector>

#include "daemon/capture/programs.h"

struct pages_bpf;

namespace allocprof::capture {

class PagePrograms {
 public:
  // Mappings are reported from now on; faults only through open_fault_event().
  static Result<std::unique_ptr<PagePrograms>> load(Programs& core, bool mappings, bool faults);
  int fault_program() const;

 private:
  using Skeleton = std::unique_ptr<pages_bpf, void (*)(pages_bpf*)>;
  explicit PagePrograms(Skeleton skeleton) : skeleton_(std::move(skeleton)) {}

  Skeleton skeleton_;
  std::vector<Fd> links_;
};

// Before Linux 6.4 every page fault takes the lock on the mappings, and so would pass our tracepoints.
bool faults_bypass_mapping_lock();

// Runs `program` at the faults of `thread` and of the threads and, with `children`, the processes that it
// starts, or with a thread of -1 at all those on `cpu`.
Result<Fd> open_fault_event(int program, int thread, int cpu, bool children);

}  // namespace allocprof::capture
