#include "cli/inspect/profiling_daemon.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <set>

#include "base/files.h"
#include "daemon/process/procfs.h"

namespace allocprof::cli {
namespace {

std::vector<std::string> words_of(Pid pid) {
  return absl::StrSplit(read_file(proc_path(pid, "cmdline")).value_or(""),
                        absl::ByAnyChar(absl::string_view("\0", 1)));
}

// The process and its ancestors.
std::set<std::string> line_of(Pid pid) {
  std::set<std::string> line;
  while (pid > 1 && line.insert(std::to_string(pid)).second)
    pid = process::read_status(pid).value_or(process::ProcessStatus()).parent;
  return line;
}

// Whether the command started one of these processes, as `run` does, or was given its pid.
bool is_about(Pid command, const std::set<std::string>& line) {
  if (line.contains(std::to_string(command))) return true;
  return std::ranges::any_of(words_of(command), [&](const std::string& word) {
    const std::vector<std::string> parts =
        absl::StrSplit(word.starts_with("-p") ? word.substr(2) : word, absl::ByAnyChar("=,"));
    return std::ranges::any_of(parts, [&](const std::string& part) { return line.contains(part); });
  });
}

// Anyone can give a program this name and these arguments, so only root's are believed.
std::vector<std::string> private_sockets(Pid pid) {
  std::vector<std::string> sockets;
  const std::set<std::string> line = line_of(pid);
  for (const Pid other : list_processes()) {
    if (process::read_comm(other) != "allocprofd") continue;
    const auto status = process::read_status(other);
    const std::vector<std::string> words = words_of(other);
    if (status && status->uid == 0 && words.size() > 3 && words[1] == "--socket" && words[3] == "--private" &&
        is_about(status->parent, line)) {
      sockets.push_back(words[2]);
    }
  }
  return sockets;
}

}  // namespace

std::unique_ptr<Source> find_profiling_daemon(const std::string& usual_socket, Pid named) {
  const auto found = process::read_status(named);
  if (!found) return nullptr;
  const auto if_profiling = [&](const std::string& socket) -> std::unique_ptr<Source> {
    auto source = Source::of_daemon(socket);
    const auto status = source->status();
    if (!status || std::ranges::count(status->processes(), found->pid, &wire::Image::pid) == 0)
      return nullptr;
    return source;
  };
  if (auto source = if_profiling(usual_socket)) return source;
  for (const std::string& socket : private_sockets(found->pid)) {
    if (auto source = if_profiling(socket)) return source;
  }
  return nullptr;
}

}  // namespace allocprof::cli
