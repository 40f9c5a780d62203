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
  return app.add_option(flag, each, help)->option_text(value_name)->type_name(value_name);
}

CLI::Option* repeatable(CLI::Option* option) { return option->take_all(); }

template <class T>
T value_or_usage_error(const std::string& flag, const Result<T>& parsed) {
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
  const std::array selectors{
      add_value(app, "-p,--pid", "PID[,PID]", "These processes", add_pids),
      add_value(app, "--name", "GLOB", "Processes with this name, now or later",
                [&targets](const std::string& name) { targets.add_names(name); }),
      add_value(app, "--cgroup", "PATH", "Processes in this cgroup or below it",
                [&targets](const std::string& path) { targets.add_cgroups(path); })
          ->type_name("DIR"),
      add_value(app, "--unit", "NAME", "Processes of this systemd unit", [&targets](const std::string& unit) {
        targets.add_units(unit);
      })->type_name("UNIT")};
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
    capture.set_sample_bytes(value_or_usage_error("--sample", parse_size(text)));
    if (capture.sample_bytes() == 0 || capture.sample_bytes() > uint64_t{1} << 30) {
      throw CLI::ValidationError("--sample",
                                 "the interval must be from 1 byte to 1GiB; --exact records everything");
    }
  })->excludes(exact);
  auto* fast = flag(
      "--fast",
      "Place the gate, a small filter inside the target, from the start. This is the default for run. "
      "With neither --fast nor --no-fast, a process that you name gets uprobes while they are cheap, and "
      "then the gate; under --all, a slice, the root cgroup or a glob that matches everything, it gets "
      "uprobes alone, as PID 1 does",
      [&] { capture.set_fast(true); });
  flag("--no-fast",
       "Use uprobes alone. Nothing of ours runs in the target, none of its data is written, and a gate that "
       "is in place is taken out",
       [&] { capture.set_fast(false); })
      ->excludes(fast);
  value("--max-overhead", "PCT|off",
        "The share of one core that probes may cost a process. It is 5 by default, 2 with --all, and off for "
        "run. A process that would pass it gets the gate, whose own instructions are not held to it. If it "
        "may not or cannot, it is probed part of the time, and its live heap is unknown",
        [&capture, exact](const std::string& text) {
          capture.set_max_overhead_percent(percent_argument(text));
          if (exact->count() > 0 && capture.max_overhead_percent() > 0) {
            throw CLI::ValidationError("--exact excludes --max-overhead");
          }
        });
  value("--duration", "TIME", "Stop recording after this long", [&](const std::string& text) {
    capture.set_duration_seconds(value_or_usage_error("--duration", parse_seconds(text)));
    if (capture.duration_seconds() <= 0) throw CLI::ValidationError("--duration", "the time must be above 0");
  });
  repeatable(value("--probe", "SPEC", "Also profile a pool or arena of the program's own",
                   [&](const std::string& spec) { capture.add_probes(spec); }));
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
