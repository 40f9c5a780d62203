// A copy of libc that only one test's processes map, so that it can be probed without a pid.
#pragma once

#include "tests/system/support/child.h"

namespace allocprof::test {

class PrivateLibc {
 public:
  PrivateLibc() : path_(folder_.copy(kSystemLibc, "libc.so.6")) {}

  Launch launch() const { return {.environment = {"LD_LIBRARY_PATH=" + folder_.path()}}; }
  Args all() const { return {"--all", "--probe-only", path_}; }
  // As a package manager does it.
  void upgrade() const { output_of({"mv", folder_.copy(kSystemLibc, "new"), path_}); }

 private:
  static constexpr const char* kSystemLibc = "/lib/x86_64-linux-gnu/libc.so.6";
  TempDir folder_;
  std::string path_;
};

}  // namespace allocprof::test
