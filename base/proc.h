// Lists and fields of /proc, as text. All are empty for a process that has just gone.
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
// Of any thread of this process.
std::vector<Pid> list_own_children();
// The value on one line of a thread's `status`, other than its name.
std::string status_field(Pid thread, std::string_view name);

}  // namespace allocprof
