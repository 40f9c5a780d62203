// What /proc says about a target: its status, owner, code mappings and command line. The process can exit at
// any moment, so every function may come back empty. They also work when only its main thread has exited,
// which leaves most of /proc/PID blank.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/proc.h"
#include "base/result.h"

namespace allocprof::process {

struct ProcessStatus {
  Pid pid = 0;  // The process's id, even if a thread was asked about.
  Pid parent = 0;
  uint32_t uid = 0;
  bool has_mixed_ids = false;  // Its real, effective and saved users, or groups, differ.
  bool has_capabilities = false;
  uint32_t threads = 0;
  bool leader_is_dead = false;
  bool has_memory = false;
  bool has_seccomp_filter = false;
  uint64_t rss_bytes = 0;
  uint64_t anonymous_bytes = 0;
  uint64_t swapped_bytes = 0;
};

// An executable mapping, from /proc or from a perf record.
struct MappedRange {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t file_offset = 0;
  uint64_t device = 0;
  uint64_t inode = 0;  // 0 if it is not a file.
  std::string path;
  uint64_t seen_at = 0;  // When it was mapped, on the monotonic clock; 0 if unknown.
};

ProcessStatus parse_status(std::string_view text);
std::vector<MappedRange> parse_executable_maps(std::string_view text);

// Parents come before their children. This process and its own descendants are left out.
std::vector<Pid> list_descendants(const std::set<Pid>& roots);
// Returns a thread through which the process's memory can be reached: the main one, unless it has exited.
Pid live_thread(Pid pid);
std::optional<ProcessStatus> read_status(Pid pid);
// Returns the user whom the kernel would let debug the process, 0 if that takes privileges, or nothing if it
// has ended.
std::optional<uint32_t> read_owner(Pid pid);
std::vector<MappedRange> read_executable_maps(Pid pid);
std::vector<MappedRange> read_all_maps(Pid pid);
// Returns the mappings in which the kernel would put a uprobe's breakpoint, executable or not.
std::vector<MappedRange> read_read_only_file_maps(Pid pid);
// Returns when the process was forked, to within a clock tick.
std::optional<int64_t> read_start_unix_nanos(Pid pid);
std::string read_comm(Pid pid);
std::string read_command_line(Pid pid);
// Returns the environment that the process was started with, each entry ended by a NUL.
std::string read_environment(Pid pid);
// The path is as the process itself would name it, from its own root.
std::string read_working_folder(Pid pid);
std::string read_program_path(Pid pid);
// Joins the arguments with spaces.
std::string join_arguments(std::string_view nul_separated);

// Returns the process that `pid` is or is a thread of, or says why it cannot be profiled.
Result<Pid> check_target(Pid pid);
Result<std::vector<Pid>> check_targets(const std::vector<Pid>& pids);

}  // namespace allocprof::process
