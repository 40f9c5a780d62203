// allocprof's commands, and the options that cli/app parses for them. Each returns its exit status, or the
// error to print. `top` and `run` are large enough to have folders of their own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "proto/requests.pb.h"

namespace allocprof::cli {

struct Options {
  std::string socket;
  std::string file;  // Empty for the daemon.
  std::string output;
  std::string base;  // The file that an exported page compares with.
  bool json = false;
  bool once = false;
  bool contents = false;     // For inspect: show some bytes of each group.
  bool unreachable = false;  // For leaks: scan the processes for what nothing points to.

  wire::Selection selection;
  std::optional<wire::Grouping> by;
  std::optional<wire::Order> order;
  std::optional<uint32_t> limit;
  std::string filter;
  std::optional<wire::ExportRequest::Format> format;

  wire::Moment at;
  wire::Query::Question question = wire::Query::TOTALS;
  std::vector<std::string> compared;  // For diff: each a file or a moment.
  std::optional<uint64_t> fail_over_bytes;

  std::vector<std::string> symbols;  // For symbolize: programs, debug files and folders of them.

  wire::Targets targets;
  wire::CaptureSettings capture;
  std::vector<std::string> command;
  std::vector<std::string> daemon_arguments;  // For a private daemon.

  wire::Moment moment() const {
    wire::Moment moment = at;
    *moment.mutable_subject() = selection;
    return moment;
  }
};

Result<int> diff_command(const Options& options);
Result<int> export_command(const Options& options);
Result<int> tree_command(const Options& options);
Result<int> explain_command(const Options& options);
Result<int> inspect_command(const Options& options);
Result<int> status_command(const Options& options);
Result<int> attach_command(const Options& options);
Result<int> detach_command(const Options& options);
Result<int> doctor_command(const Options& options);

}  // namespace allocprof::cli
