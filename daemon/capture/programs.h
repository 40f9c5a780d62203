// Loads the core kernel programs, attaches them to their tracepoints, and is the daemon's only way to their
// maps. Changes to a process's entry go through a kernel program, so that they cannot race with its probes.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/mapped_memory.h"
#include "base/proc.h"
#include "base/result.h"
#include "bpf/core/events.h"
#include "daemon/capture/walker_slots.h"

struct bpf_program;
struct core_bpf;

namespace allocprof::capture {

// The address and number of the inode that the kernel keys uprobes by. It holds only while the file is open.
using FileIdentity = std::pair<uint64_t, uint64_t>;

// Attach types that Debian 12's headers lack.
constexpr uint32_t kUprobeMulti = 48;
constexpr uint32_t kUprobeSession = 57;

// The descriptors of the programs that serve one kind of probe.
struct ProbePrograms {
  int entry = -1;
  int exit = -1;
  int linked_entry = -1;
  int session = -1;
};

Result<std::vector<Fd>> attach_tracepoints(const std::vector<const bpf_program*>& programs);

class Programs {
 public:
  static Result<std::unique_ptr<Programs>> load(size_t ring_bytes);

  bool has_sessions() const { return has_sessions_; }
  ProbePrograms probe_programs() const {
    return {entry_program(), return_program(), linked_entry_program(), session_program()};
  }
  int entry_program() const;
  int return_program() const;
  int linked_entry_program() const;
  int session_program() const;
  int gate_program() const;  // For multi-links if there are sessions, else for perf events.
  int ring_fd() const;
  ap_globals& globals() const { return globals_.as<ap_globals>(); }
  // For sharing maps with further kernel programs.
  int map_fd(const char* name) const;
  WalkerSlots& walker_slots() { return walker_slots_; }

  // Returns the process's generation. Fails with EEXIST if it is tracked already.
  Result<uint32_t> track(Pid pid, const ap_settings& settings);
  Result<> configure(Pid pid, const ap_settings& settings);
  // Has the programs ignore or heed one allocator of an image, or with 0 all. The ring gets `change` as an
  // AP_PAUSED or AP_RESUMED record; fails with ENOSPC while it is too full for that.
  Result<> set_paused(bool paused, const ap_window& change);
  // Where the gate's code lies, so that the time spent in it is measured.
  Result<> set_gate(Pid pid, uint64_t start, uint64_t bytes);
  Result<> set_interpreter(Pid pid, const ap_interpreter& interpreter);
  void untrack(Pid pid);
  std::optional<ap_process> process(Pid pid) const;
  std::vector<Pid> tracked_pids() const;

  Result<> add_probe(uint64_t key, const ap_probe& probe);
  void remove_probe(uint64_t key);
  Result<FileIdentity> identify(int file);

  // Reports untracked processes as they exec, are renamed or change cgroup.
  Result<> report_candidates(bool enabled);
  // Tracks them with these settings as they exec.
  void track_at_exec(const std::optional<ap_settings>& settings);

 private:
  using Skeleton = std::unique_ptr<core_bpf, void (*)(core_bpf*)>;
  explicit Programs(Skeleton skeleton) : skeleton_(std::move(skeleton)) {}
  Result<uint32_t> command(ap_command command, uint64_t operand);

  Skeleton skeleton_;
  WalkerSlots walker_slots_;
  MappedMemory globals_;
  bool has_sessions_ = false;
  std::vector<Fd> lineage_links_;
  std::vector<Fd> candidate_links_;
};

}  // namespace allocprof::capture
