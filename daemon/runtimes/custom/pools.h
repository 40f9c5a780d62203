// The pools that --probe has named, and the files that they are in. They are kept for as long as the daemon
// runs, since a file may be loaded long after the attach.
#pragma once

#include <string>
#include <vector>

#include "daemon/process/modules.h"
#include "daemon/runtimes/custom/spec.h"
#include "daemon/runtimes/runtime.h"

namespace allocprof {

class Pools {
 public:
  // Checks these specs against the files of `pids`, and keeps them if all are right. Gives warnings.
  // With `is_launch`, the one pid is about to exec, and files are found only as it would find them.
  Result<std::vector<std::string>> learn(const std::vector<std::string>& specs, bool is_launch,
                                         const std::vector<Pid>& pids, process::Modules& modules);
  // Adds those that are in this file.
  void recognise(const process::Module& module, runtimes::Findings& findings) const;
  // Changes whenever recognise() would find something else in the file.
  std::string description_for(const process::Module& module) const;

 private:
  struct Pool {
    std::string text;
    runtimes::PoolSpec spec;
    std::string resolved_path;  // Without links; empty if the file was not found by its path.

    bool is_in(const process::Module& module) const;
  };

  std::vector<Pool> pools_;
};

}  // namespace allocprof
