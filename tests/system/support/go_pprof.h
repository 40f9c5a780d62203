// `go tool pprof`, run as users run it: the reference for what a pprof file means.
#pragma once

#include <cstdint>
#include <string>

#include "tests/system/support/child.h"

namespace allocprof::test {

inline std::string go_pprof(const Args& args) { return output_of(Args{"go", "tool", "pprof"} + args); }

// The total of one sample type, in bytes or objects.
inline int64_t go_pprof_total(const std::string& file, const std::string& type) {
  const std::string report = go_pprof({"-top", "-unit=B", "-sample_index=" + type, file}), before = "% of ";
  return std::stoll(report.substr(report.find(before) + before.size()));
}

}  // namespace allocprof::test
