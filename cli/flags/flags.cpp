#include "cli/flags/flags.h"

#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>
#include <cstdlib>

#include "base/text.h"
#include "base/units.h"

namespace allocprof::flags {
namespace {

using OnValue = std::function<void(const std::string&)>;

CLI::Option* add_value(CLI::App& app, const std::string& flag, const std::string& value_name,
                       const std::string& help, const OnValue& on_value) {
  const auto each = [flag, on_value](const CLI::results_t& values) {
    for (const std::string& value : values) {
      if (value.empty()) throw CLI::ValidationError(flag, "the value is empty");
      on_value(value);
    }
    return true;
  };
  return app.add_option(flag, each, help)->option_text(value_name);
}

CLI::Option* repeatable(CLI::Option* option) { return option->take_all(); }

template <class T>
T usable(const std::string& flag, const Result<T>& parsed) {
  if (!parsed) throw CLI::ValidationError(flag, parsed.error().message);
  return *parsed;
}

double percent_argument(const std::string& text) {
  if (lowercase(text) == "off") return 0;
  std::string_view digits = text;
  if (digits.ends_with('%')) digits.remove_suffix(1);
  double percent = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), percent);
  if (error != std::errc() || end != digits.end() || !(percent > 0 && percent <= 100)) {
    throw CLI::ValidationError(
        "--max-overhead", fmt::format("'{}' is neither a percentage above 0 and up to 100 nor 'off'", text));
  }
  return percent;
}

}  // namespace

uint32_t pid_argument(const std::string& flag, const std::string& text) {
  int32_t pid = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), pid);
  if (error != std::errc() || end != text.data() + text.size() || pid <= 0) {
    throw CLI::ValidationError(flag, fmt::format("'{}' is not a process id", text));
  }
  return pid;
}

void add_target_flags(CLI::App& app, wire::Targets& targets) {
  const auto add_pids = [&targets](std::string list) {
    // Blanks separate too, for --pid "$(pidof name)".
    std::ranges::replace(list, ',', ' ');
    std::istringstream words(list);
    const int before = targets.pids_size();
    for (std::string word; words >> word;) targets.add_pids(pid_argument("--pid", word));
    if (targets.pids_size() == before) throw CLI::ValidationError("--pid", "the value is empty");
  };
  const std::array selectors{add_value(app, "-p,--pid", "PID[,PID]", "These processes", add_pids),
                             add_value(app, "--name", "GLOB", "Processes with this name, now or later",
                                       [&targets](const std::string& name) { targets.add_names(name); }),
                             add_value(app, "--cgroup", "PATH", "Processes in this cgroup or below it",
                                       [&targets](const std::string& path) { targets.add_cgroups(path); }),
                             add_value(app, "--unit", "NAME", "Processes of this systemd unit",
                                       [&targets](const std::string& unit) { targets.add_units(unit); })};
  auto* all = app.add_flag_callback("--all", [&targets] { targets.set_all(true); }, "Every process");
  all->group("Targets")->option_text(" ");
  for (CLI::Option* selector : selectors) repeatable(selector)->group("Targets")->excludes(all);
  app.add_flag_callback(
         "--no-children", [&targets] { targets.set_no_children(true); }, "Leave out the targets' descendants")
      ->group("Targets");
}

void add_capture_flags(CLI::App& app, wire::CaptureSettings& capture) {
  const auto flag = [&app](const char* name, const char* help, const std::function<void()>& on_set) {
    return app.add_flag_callback(name, on_set, help)->group("Capture")->option_text(" ");
  };
  const auto value = [&app](const char* name, const char* value_name, const char* help,
                            const OnValue& on_value) {
    return add_value(app, name, value_name, help, on_value)->group("Capture");
  };
  auto* exact =
      flag("--exact", "Record every allocation, whatever it costs", [&] { capture.set_exact(true); });
  value("--sample", "SIZE", "Sample once in this many bytes, on average", [&](const std::string& text) {
    capture.set_sample_bytes(usable("--sample", parse_size(text)));
    if (capture.sample_bytes() == 0 || capture.sample_bytes() > uint64_t{1} << 30) {
      throw CLI::ValidationError("--sample",
                                 "the interval must be from 1 byte to 1GiB; --exact records everything");
    }
  })->excludes(exact);
  auto* fast =
      flag("--fast", "Filter calls with a small gate inside the target", [&] { capture.set_fast(true); });
  flag("--no-fast", "Use uprobes alone: nothing runs in the target", [&] {
    capture.set_fast(false);
  })->excludes(fast);
  value("--max-overhead", "PCT|off", "The share of a core that probes may cost a process",
        [&capture, exact](const std::string& text) {
          capture.set_max_overhead_percent(percent_argument(text));
          if (exact->count() > 0 && capture.max_overhead_percent() > 0) {
            throw CLI::ValidationError("--exact excludes --max-overhead");
          }
        });
  value("--duration", "TIME", "Stop recording after this long", [&](const std::string& text) {
    capture.set_duration_seconds(usable("--duration", parse_seconds(text)));
    if (capture.duration_seconds() <= 0) throw CLI::ValidationError("--duration", "the time must be above 0");
  });
  repeatable(value("--probe", "SPEC", "Also profile a pool or arena of the program's own",
                   [&](const std::string& spec) { capture.add_probes(spec); }));
}

std::optional<int> parse_command_line(CLI::App& app, int argc, char** argv) {
  try {
    app.parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::string command = app.get_name();
    for (const CLI::App* subcommand : app.get_subcommands()) command += " " + subcommand->get_name();
    fmt::print(stderr, "{}: {} (see '{} --help')\n", app.get_name(), printable(error.what()), command);
    return kExitUsage;
  }
}

std::string socket_path(const std::string& flag) {
  if (!flag.empty()) return flag;
  const char* variable = std::getenv("ALLOCPROF_SOCKET");
  return variable && *variable ? variable : "/run/allocprof/allocprofd.sock";
}

bool names_any_target(const wire::Targets& targets) {
  return targets.all() ||
         targets.pids_size() + targets.names_size() + targets.cgroups_size() + targets.units_size() > 0;
}

}  // namespace allocprof::flags
