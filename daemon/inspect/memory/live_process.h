// A running process as a MemorySource. It is read through /proc/PID/mem, so the kernel allows it to whoever
// may ptrace the process. process_vm_readv would be faster, but it pins pages, which gives a forked process
// its own copy of each one that it shared.
#pragma once

#include "daemon/inspect/memory/memory_source.h"

namespace allocprof::inspect {

class LiveProcess final : public MemorySource {
 public:
  // `named` may be a thread.
  static Result<std::unique_ptr<LiveProcess>> open(Pid named);

  Pid pid() const { return pid_; }

  Result<Layout> layout() override;
  bool is_alive() override { return memory_.resident(0, kPageSize).has_value(); }
  bool read(uint64_t address, std::span<std::byte> bytes) override { return memory_.read(address, bytes); }
  const std::vector<LoadedFile>& files() override { return files_; }
  bool read_constant(uint64_t address, std::span<std::byte> bytes) override;
  uint64_t processor_nanos() override;
  Result<Snapshot> take_snapshot(std::span<const RangeSet> pages) override;
  uint64_t longest_pause_nanos() override { return longest_pause_nanos_; }
  std::vector<uint64_t> words_in_kernel() override;

 private:
  LiveProcess(Pid pid, process::PageMap memory) : pid_(pid), memory_(std::move(memory)) {}

  Pid pid_;
  process::PageMap memory_;
  std::vector<LoadedFile> files_;
  uint64_t longest_pause_nanos_ = 0;
};

}  // namespace allocprof::inspect
