// The commands that ask one question and print the answer.
#include "cli/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "base/text.h"
#include "cli/compared_html.h"
#include "cli/invoker.h"
#include "cli/json.h"
#include "cli/private_daemon.h"
#include "cli/reports.h"
#include "cli/source.h"
#include "profile/formats/exports.h"

namespace allocprof::cli {
namespace {

Result<int> exit_after(const Result<>& printed, int status = 0) {
  if (!printed) return fail(printed.error());
  return status;
}

std::string pids_text(const google::protobuf::RepeatedField<uint32_t>& pids) {
  constexpr int kMaxListed = 10;
  if (pids.size() > kMaxListed) return fmt::format("{} processes", pids.size());
  return fmt::format("{} {}", pids.size() == 1 ? "process" : "processes", fmt::join(pids, ", "));
}

wire::Check socket_check(const std::string& socket) {
  wire::Check check;
  check.set_name("daemon");
  const auto status = Source::of_daemon(socket)->status();
  if (status) {
    check.set_detail(fmt::format("allocprofd {} (pid {}) answers at {}, and profiles {}", status->version(),
                                 status->daemon_pid(), printable(socket),
                                 count_of(status->processes_size(), "process", "processes")));
  } else if (status.error().code == kNoDaemon) {
    check.set_detail(
        fmt::format("none is running at {}; 'run' and 'top --pid' start their own", printable(socket)));
  } else {
    check.set_verdict(status.error().code == EACCES ? wire::Check::LIMITED : wire::Check::FAILED);
    check.set_detail(printable(status.error().message));
  }
  return check;
}

}  // namespace

Result<int> export_command(const Options& options) {
  wire::ExportRequest request;
  *request.mutable_selection() = options.selection;
  request.set_format(options.format.value_or(profile::format_for(options.output)));
  if (options.order) request.set_measure(*options.order);
  if (!options.base.empty()) {
    const bool is_now = options.at.kind() == wire::Moment::NOW;
    request.set_base_name(printable(base_name(options.base)));
    request.set_name((options.file.empty() ? "the daemon" : printable(base_name(options.file))) +
                     (is_now                                    ? ""
                      : options.at.kind() == wire::Moment::PEAK ? " at its peak"
                                                                : " in the past"));
  }
  auto output = create_output(options.output);
  if (!output) return fail(output.error());
  if (output->is_terminal() && request.format() == wire::ExportRequest::PPROF) {
    return fail("pprof is binary, and this is a terminal; give -o a file, or use --format folded");
  }
  const auto source = Source::open(options.file, options.socket, options.moment());
  if (!source) return fail(source.error());
  const auto file = options.base.empty() ? (*source)->export_file(request)
                                         : export_compared_html(**source, request, options.base);
  if (!file) return fail(file.error());
  if (auto saved = output->commit(file->contents()); !saved) return fail(saved.error());
  if (options.by || options.limit.value_or(0) != 0)
    print_quietly({TextLine("note: an export holds every stack; --by and --limit shape only tables")});
  const bool has_sites =
      request.format() == wire::ExportRequest::HTML || request.format() == wire::ExportRequest::PROFILEGC;
  if ((options.selection.skip_size() > 0 && !has_sites) ||
      (options.selection.cumulative() && request.format() != wire::ExportRequest::HTML))
    print_quietly({TextLine(
        "note: this format keeps whole stacks; --skip and --cumulative shape the table of a page")});
  print_quietly(caveat_lines(file->summary(), output_width(STDERR_FILENO)));
  return 0;
}

Result<int> tree_command(const Options& options) {
  const auto source = Source::open(options.file, options.socket, options.moment());
  if (!source) return fail(source.error());
  const auto lineage = (*source)->lineage(options.selection);
  if (!lineage) return fail(lineage.error());
  return exit_after(options.json ? print(lineage_json(*lineage))
                                 : print(lineage_report(*lineage, output_width(STDOUT_FILENO))));
}

Result<int> status_command(const Options& options) {
  const auto status = Source::of_daemon(options.socket)->status();
  if (!status) return fail(status.error());
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  return exit_after(options.json ? print(status_json(*status))
                                 : print(status_report(*status, now.count(), output_width(STDOUT_FILENO))));
}

Result<int> attach_command(const Options& options) {
  wire::AttachRequest request;
  *request.mutable_targets() = options.targets;
  *request.mutable_capture() = options.capture;
  const auto reply = Source::of_daemon(options.socket)->attach(request);
  if (!reply) return fail(reply.error());
  if (options.json) return exit_after(print(attach_json(*reply)));
  for (const std::string& warning : reply->warnings())
    print_quietly({TextLine("warning: " + printable(warning), Style::kWarning)});
  return exit_after(print(reply->pids().empty()
                              ? "no process matches yet; those that do will be profiled as they start\n"
                              : fmt::format("attached to {}\n", pids_text(reply->pids()))));
}

Result<int> detach_command(const Options& options) {
  const auto reply = Source::of_daemon(options.socket)->detach(options.targets);
  if (!reply) return fail(reply.error());
  if (options.json) return exit_after(print(detach_json(*reply)));
  return exit_after(print(reply->pids().empty()
                              ? "no process was attached\n"
                              : fmt::format("detached from {}\n", pids_text(reply->pids()))));
}

Result<int> doctor_command(const Options& options) {
  std::vector<std::string> arguments{"--doctor"};
  for (const uint32_t pid : options.targets.pids())
    arguments.insert(arguments.end(), {"--pid", std::to_string(pid)});
  wire::Diagnosis diagnosis;
  if (const auto output = daemon_output(arguments); !output || !diagnosis.ParseFromString(*output)) {
    diagnosis.Clear();
    wire::Check& check = *diagnosis.add_checks();
    check.set_name("allocprofd");
    check.set_verdict(wire::Check::FAILED);
    check.set_detail(output ? "its report cannot be read; use both programs of one release"
                            : printable(output.error().message));
  }
  *diagnosis.add_checks() = socket_check(options.socket);
  const bool passed = std::ranges::count(diagnosis.checks(), wire::Check::FAILED, &wire::Check::verdict) == 0;
  return exit_after(options.json ? print(diagnosis_json(diagnosis, passed))
                                 : print(diagnosis_report(diagnosis, output_width(STDOUT_FILENO))),
                    passed ? 0 : 1);
}

}  // namespace allocprof::cli
