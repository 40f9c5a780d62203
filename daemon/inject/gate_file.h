// The file from which processes map the gate, written out from a copy that is built into the daemon. Each
// recorder has its own, which only its targets map, so probes on it need no pid filter.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace allocprof::inject {

// Offsets from the gate's start, the same in the file as in memory as far as `code_bytes`.
struct GateLayout {
  uint64_t allocated = 0;  // The four probed nops.
  uint64_t resizing = 0;
  uint64_t freed = 0;
  uint64_t noticed = 0;
  uint64_t stubs = 0;
  uint64_t python_stubs = 0;
  uint64_t interval = 0;
  uint64_t code_bytes = 0;
  uint64_t state = 0;
  uint64_t python_state = 0;
  uint64_t total_bytes = 0;
};

// The mean bytes between samples; 0 is every call, and none lets the gate follow the rate.
using GateInterval = std::optional<uint64_t>;

class GateFile {
 public:
  // For placing in running processes.
  static Result<std::unique_ptr<GateFile>> create_in_memory();
  // For preloading too: a file that anyone can load, in the first of the folders that allows it. The file
  // is removed with this object; those of recorders that were killed are removed here.
  static Result<std::unique_ptr<GateFile>> create_on_disk(GateInterval interval,
                                                          const std::vector<std::string>& folders = {
                                                              "/run/allocprof-gate",
                                                              "/var/cache/allocprof-gate"});
  // Whether a path in a process's list of mappings is some recorder's gate.
  static bool is_gate_path(std::string_view path);

  GateFile() = default;
  GateFile(const GateFile&) = delete;
  GateFile& operator=(const GateFile&) = delete;
  ~GateFile();

  int fd() const { return fd_.get(); }
  const std::string& path() const { return path_; }  // Empty if the file is in memory.
  const GateLayout& layout() const { return layout_; }
  // Whether the first `code_bytes` of a mapped gate are this build's, whatever its interval and breakpoints.
  bool has_same_code(std::string code) const;

 private:
  Result<> fill(int fd, GateInterval interval);
  Result<> create_in(const std::string& folder, GateInterval interval);

  Fd fd_;    // Read-only or sealed: targets are handed this.
  Fd lock_;  // Tells other recorders that the file is in use.
  std::string path_;
  GateLayout layout_;
};

}  // namespace allocprof::inject
