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
#include "daemon/inject/remote_memory.h"
#include "gate/redirector.h"

namespace allocprof::inject {

struct MappedGate {
  uint64_t address = 0;
  bool is_ours = false;    // Mapped from this recorder's file.
  bool is_in_use = false;  // Sampling, and somebody's probe is on it.
  gate::Routes routes{};
};

struct TargetSurvey {
  // Reading a long list of mappings is slow, so the gate is sought only where an earlier survey had it.
  static Result<std::unique_ptr<TargetSurvey>> take(pid_t pid, const GateFile& file,
                                                    const TargetSurvey* earlier);

  // Variables, outside the allocator, that hold the address of one of its functions.
  std::vector<std::string> find_bypasses() const;

  RemoteMemory memory;
  std::vector<NamedObject> objects;
  std::optional<MappedGate> gate;
  std::optional<gate::Redirector<RemoteMemory>> redirector;
};

}  // namespace allocprof::inject
