// The few things that both programs read from /proc: lists of processes, threads and children. A process can
// exit at any moment, so that gives an empty result, not an error. daemon/process/procfs.h has the rest.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace allocprof {

using Pid = uint32_t;

std::string proc_path(Pid pid, std::string_view name);
std::vector<Pid> list_processes();
std::vector<Pid> list_threads(Pid pid);
// Lists the children of every thread of this process.
std::vector<Pid> list_own_children();
// Returns the value on one line of /proc/THREAD/status. It cannot read the first line, `Name`.
std::string status_field(Pid thread, std::string_view name);

}  // namespace allocprof
