// What is known of a process before the gate goes in or out: its libraries, its allocator and any gate
// that it already has. It can be acted on only if the process was stopped throughout.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "daemon/inject/gate_file.h"
#include "daemon/inject/remote_objects.h"
#include "daemon/process/interrupted_call.h"
#include "gate/redirector.h"

namespace allocprof::inject {

struct MappedGate {
  uint64_t address = 0;
  uint64_t bytes = 0;      // Of its code and State.
  bool is_ours = false;    // Mapped from this recorder's file.
  bool is_in_use = false;  // Sampling, and somebody's probe is on it.
  gate::State state{};
};

struct TargetSurvey {
  // With an earlier survey this is quick enough for a pause: it seeks the gate only where that one had it,
  // and takes over what that one read of the objects' constant tables.
  static Result<std::unique_ptr<TargetSurvey>> take(pid_t pid, const GateFile& file, TargetSurvey* earlier);

  std::vector<gate::Bypass> find_bypasses() const;
  // How many buckets the gate's table may have within the process's limits, or why it can have no gate.
  Result<uint64_t> choose_buckets(GateInterval interval) const;
  process::CallRepair::Code code_for_repairs() const;
  // The code of the dynamic linker.
  gate::Range linker_code() const;

  RemoteMemory memory;
  bool has_locked_memory = false;
  std::vector<NamedObject> objects;
  std::optional<MappedGate> gate;
  std::optional<gate::Redirector<RemoteMemory>> redirector;
};

}  // namespace allocprof::inject
