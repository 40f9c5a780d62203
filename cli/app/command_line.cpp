#include "cli/app/command_line.h"

#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>
#include <clocale>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/choices.h"
#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/parse.h"
#include "cli/run/run.h"
#include "cli/symbolize/symbolize.h"
#include "cli/top/top.h"
#include "profile/formats/exports.h"
#include "profile/model/page_profiles.h"
#include "profile/views/moment.h"

namespace allocprof::cli {
namespace {

constexpr const char* kExamples = R"(Examples:
  sudo allocprof run -o heap.pb.gz -- make    profile a command and all that it starts
  allocprof top heap.pb.gz                    browse the result
  sudo allocprof top --pid 1234               watch a running process
  sudo allocprofd --pid 1234 &                keep recording it, and then:
  sudo allocprof export -o heap.pb.gz         save a profile for 'go tool pprof'

'allocprof COMMAND --help' describes a command.)";

class CommandLine {
 public:
  explicit CommandLine(const char* version) {
    app_.set_version_flag("-V,--version", fmt::format("allocprof {}", version), "Print the version and exit");
    flags::lay_out_help(app_);
    app_.require_subcommand(0, 1);
    add_socket(app_);
    add_run();
    add_views();
    add_explain();
    add_inspect();
    add_questions();
    add_symbolize();
    add_controls();
    app_.footer(kExamples);
  }

  int run(int argc, char** argv) {
    // The profiled command's words bypass CLI11, which would take "[a,b]" for a list.
    char** const end = argv + argc;
    char** const dashes = std::find(argv, end, std::string_view("--"));
    if (std::find(argv, dashes, std::string_view("run")) != dashes && dashes != end) {
      program_words_.assign(dashes, end);
      argc = static_cast<int>(dashes - argv);
    }
    if (const auto status = flags::parse_command_line(app_, argc, argv)) return *status;
    if (!command_) {
      fmt::print(stderr, "{}", app_.help());
      return flags::kExitUsage;
    }
    options_.socket = flags::socket_path(options_.socket);
    const Result<int> status = command_(options_);
    if (!status) fmt::print(stderr, "allocprof: {}\n", printable(status.error().message));
    return status.value_or(flags::kExitFailed);
  }

 private:
  using Command = Result<int> (*)(const Options&);
  using OnText = std::function<void(const std::string&)>;

  CLI::App& add_command(const char* name, const char* help, const char* examples, Command command) {
    CLI::App& app = *app_.add_subcommand(name, help)->group("Commands");
    app.footer(std::string("Examples:\n") + examples);
    app.preparse_callback([this, command](size_t) { command_ = command; });
    return app;
  }

  // The option text is what --help calls the value. The type name tells a shell what to offer for it, as
  // cli/flags/description.h explains.
  static CLI::Option* add_text(CLI::App& app, const std::string& flag, const char* value_name,
                               const std::string& help, const OnText& on_text) {
    const auto each = [on_text](const CLI::results_t& values) {
      for (const std::string& value : values) on_text(value);
      return true;
    };
    return app.add_option(flag, each, help)->option_text(value_name)->type_name(value_name);
  }

  static CLI::Option* add_path(CLI::App& app, const char* flag, const char* value_name, const char* help,
                               std::string& path) {
    return add_text(app, flag, value_name, help, [flag, &path](const std::string& text) {
      if (text.empty()) throw CLI::ValidationError(flag, "the path is empty");
      path = text;
    });
  }

  template <class Enum>
  static void add_choice(CLI::App& app, const char* flag, const char* value_name,
                         std::span<const std::string_view> names, std::optional<Enum>& choice) {
    const std::string list = fmt::format("{}", fmt::join(names, ", "));
    add_text(app, flag, value_name, "One of " + list, [flag, list, names, &choice](const std::string& text) {
      const auto found = std::ranges::find(names, lowercase(text));
      if (found == names.end())
        throw CLI::ValidationError(flag, fmt::format("'{}' is not one of {}", text, list));
      choice = static_cast<Enum>(found - names.begin());
    })->type_name(fmt::format("{}", fmt::join(names, "|")));
  }

  void add_socket(CLI::App& app) {
    add_path(app, "--socket", "PATH",
             "The daemon's socket; else $ALLOCPROF_SOCKET, else /run/allocprof/allocprofd.sock",
             options_.socket);
  }

  void add_json(CLI::App& app) {
    app.add_flag_callback("--json", [this] { options_.json = true; }, "Print one JSON object");
  }

  void add_size(CLI::App& app) {
    add_text(app, "--size", "requested|real", "Count the bytes asked for, or those given, and show the waste",
             [this](const std::string& text) {
               const std::string word = lowercase(text);
               if (word != "real" && word != "requested")
                 throw CLI::ValidationError("--size",
                                            fmt::format("'{}' is neither requested nor real", text));
               options_.selection.set_real_sizes(word == "real");
             });
  }

  void add_source(CLI::App& app) {
    add_size(app);
    add_path(app, "file", " ", "A saved heap profile, or - for stdin; without one, the daemon",
             options_.file);
    add_selection(app);
  }

  void add_selection(CLI::App& app) {
    add_socket(app);
    add_text(app, "--profile", "NAME",
             "heap, mapped (anonymous mmap and brk) or resident (pages first touched)",
             [this](const std::string& text) {
               const auto* found = std::ranges::find(profile::kKindNames, lowercase(text));
               if (found == profile::kKindNames.end())
                 throw CLI::ValidationError("--profile",
                                            fmt::format("'{}' is not one of heap, mapped, resident", text));
               options_.selection.set_profile(
                   static_cast<wire::Selection::Kind>(found - profile::kKindNames.begin()));
             })
        ->type_name(fmt::format("{}", fmt::join(profile::kKindNames, "|")));
    add_text(app, "--at", "MOMENT", "now, peak, oom, a time ago such as 10m, or a clock time such as 14:05",
             [this](const std::string& text) {
               const auto moment = profile::parse_moment(text, to_unix_nanos(monotonic_nanos()));
               if (!moment) throw CLI::ValidationError("--at", moment.error().message);
               options_.at = *moment;
             })
        ->type_name("now|peak|oom|TIME");
    add_text(
        app, "-p,--pid", "PID", "That process alone",
        [this](const std::string& text) { options_.selection.add_pids(flags::pid_argument("--pid", text)); })
        ->take_all()
        ->delimiter(',');
    add_text(app, "--tree", "PID", "That process and its descendants",
             [this](const std::string& text) {
               options_.selection.add_trees(flags::pid_argument("--tree", text));
             })
        ->take_all()
        ->delimiter(',');
  }

  void add_site_flags(CLI::App& app) {
    const auto checked = [](const char* flag, const std::string& text) {
      if (text.empty()) throw CLI::ValidationError(flag, "it is empty; give a function, a file or a module");
      return printable(text);
    };
    add_text(
        app, "--skip", "GLOB", "Step over these functions, files or modules when choosing a site; repeatable",
        [this, checked](const std::string& text) { options_.selection.add_skip(checked("--skip", text)); })
        ->take_all();
    add_text(
        app, "--focus", "TEXT",
        "Count only the stacks that pass through a function, file or module with this text",
        [this, checked](const std::string& text) { options_.selection.set_focus(checked("--focus", text)); });
    app.add_flag_callback(
        "--cumulative", [this] { options_.selection.set_cumulative(true); },
        "A row counts all that is allocated beneath it");
  }

  void add_limit(CLI::App& app, const char* help) {
    add_text(app, "-n,--limit", "N", help, [this](const std::string& text) {
      const auto [end, error] =
          std::from_chars(text.data(), text.data() + text.size(), options_.limit.emplace());
      if (error != std::errc() || end != text.data() + text.size()) {
        throw CLI::ValidationError("--limit", fmt::format("'{}' is not a number of rows", text));
      }
    });
  }

  void add_daemon_flags(CLI::App& app) {
    const auto pass_on = [&](const std::string& flag, const char* value_name, const char* help) {
      return add_text(app, flag, value_name, help,
                      [this, flag](const std::string& value) {
                        options_.daemon_arguments.insert(options_.daemon_arguments.end(), {flag, value});
                      })
          ->group("The private daemon");
    };
    pass_on("--mechanism", "NAME", "How to attach probes: auto, sessions, inherit or perf")
        ->type_name("auto|sessions|inherit|perf")
        ->check(CLI::IsMember({"auto", "sessions", "inherit", "perf"}, CLI::ignore_case).description(""));
    pass_on("--ring-size", "SIZE", "The kernel's buffer for events")->check([](const std::string& text) {
      const auto size = parse_size(text);
      return size ? "" : size.error().message;
    });
    pass_on("--probe-only", "FILE", "Probe no other file; repeatable")
        ->take_all()
        ->check(CLI::ExistingFile.description(""));
    pass_on("--log-level", "LEVEL", "Show the daemon's log from this level up: debug, info, warn or error")
        ->type_name("debug|info|warn|error")
        ->check(CLI::IsMember({"trace", "debug", "info", "warn", "warning", "error", "off"}, CLI::ignore_case)
                    .description(""));
    pass_on("--record", "PROFILE[,PROFILE]", "The profiles to keep: heap (always), mapped, resident")
        ->type_name("heap|mapped|resident")
        ->take_all()
        ->delimiter(',')
        ->check(CLI::IsMember({"heap", "mapped", "resident"}, CLI::ignore_case).description(""));
  }

  void add_run() {
    CLI::App& app = add_command("run", "Profile a command and its descendants from their first allocation",
                                "  sudo allocprof run -- ./server --port 8080\n"
                                "  sudo allocprof run --exact -o heap.pb.gz -- make -j2",
                                run_command);
    add_path(app, "-o,--output", "FILE", "Save the profile; its extension picks the format, as for export",
             options_.output);
    flags::add_capture_flags(app, options_.capture);
    add_daemon_flags(app);
    app.prefix_command();
    app.callback([this, &app] {
      std::vector<std::string>& command = options_.command = app.remaining();
      if (!command.empty() && command[0].starts_with('-')) throw CLI::ExtrasError({command[0]});
      const bool drop_dashes = command.empty() && !program_words_.empty();
      command.insert(command.end(), program_words_.begin() + (drop_dashes ? 1 : 0), program_words_.end());
      if (command.empty()) throw CLI::ValidationError("name a command to run, as in 'allocprof run -- make'");
    });
  }

  void add_views() {
    CLI::App& top =
        add_command("top", "Show where memory is allocated: full screen on a terminal, else one table",
                    "  sudo allocprof top --pid 1234\n"
                    "  allocprof top heap.pb.gz --once --sort alloc --by function\n"
                    "  sudo allocprof top --json --sort growth --limit 5",
                    top_command);
    add_source(top);
    add_site_flags(top);
    add_choice(top, "--sort", "ORDER", kOrderNames, options_.order);
    add_choice(top, "--by", "GROUP", kGroupingNames, options_.by);
    add_limit(top, "At most this many rows; 0 for all. A table has 30 by default, JSON all");
    add_text(top, "--filter", "TEXT", "Only rows with this text",
             [this](const std::string& text) { options_.filter = printable(text); });
    top.add_flag_callback("--once", [this] { options_.once = true; }, "Print one table");
    add_json(top);
    flags::add_capture_flags(top, options_.capture);
    add_daemon_flags(top);

    CLI::App& save =
        add_command("export", "Write a profile as pprof, a flame graph page, folded stacks or speedscope",
                    "  sudo allocprof export -o heap.pb.gz && go tool pprof -top heap.pb.gz\n"
                    "  allocprof export after.pb.gz --base before.pb.gz -o change.html\n"
                    "  allocprof export heap.pb.gz --format folded --sort alloc -o - | flamegraph.pl",
                    export_command);
    add_source(save);
    add_site_flags(save);
    add_path(save, "-o,--output", "FILE", "Where to write; - is stdout", options_.output)->required();
    add_choice(save, "--format", "FORMAT", profile::export_format_names(), options_.format);
    add_choice(save, "--sort", "FIGURE", kOrderNames, options_.order);
    save.get_option("--sort")
        ->description("The figure to show: live, live-count, alloc or alloc-count")
        ->type_name("live|live-count|alloc|alloc-count");
    add_path(save, "--base", "FILE", "Colour a page's frames by their change since this profile",
             options_.base);
    add_choice(save, "--by", "GROUP", kGroupingNames, options_.by);
    add_limit(save, "Taken as in top, but an export always holds every stack");
    save.get_option("--by")->description(save.get_option("--limit")->get_description());
    save.callback([this] {
      if (!options_.base.empty() &&
          options_.format.value_or(profile::format_for(options_.output)) != wire::ExportRequest::HTML) {
        throw CLI::ValidationError("--base",
                                   "only a page shows a change; use -o FILE.html, or 'allocprof diff'");
      }
      if (options_.order == wire::GROWTH || options_.order == wire::RATE) {
        throw CLI::ValidationError("--sort", "an export is of one moment, so it has no growth or rate");
      }
    });

    CLI::App& tree =
        add_command("tree", "Show which process started which, ended ones included",
                    "  allocprof tree heap.pb.gz\n  sudo allocprof tree --tree 1234 --json", tree_command);
    add_source(tree);
    add_json(tree);
  }

  void add_one_process(CLI::App& app) {
    add_text(app, "-p,--pid", "PID", "The process", [this](const std::string& text) {
      options_.selection.add_pids(flags::pid_argument("--pid", text));
    })->required();
    add_socket(app);
    add_json(app);
  }

  void add_inspect() {
    CLI::App& app =
        add_command("inspect", "Show what a running process's heap holds, who holds it, and what is lost",
                    "  sudo allocprof inspect --pid 1234\n"
                    "  sudo allocprof inspect --pid 1234 --contents --limit 5",
                    inspect_command);
    add_one_process(app);
    add_limit(app, "At most this many groups; 0 for all. A table has 15 by default, JSON all");
    app.add_flag_callback(
        "--contents", [this] { options_.contents = true; },
        "Show the first bytes of a few blocks of each group, which may be secrets");
  }

  void add_explain() {
    CLI::App& app = add_command("explain", "Show where a process's resident memory is",
                                "  sudo allocprof explain --pid 1234\n"
                                "  sudo allocprof explain --pid 1234 --duration 1m --json",
                                explain_command);
    add_one_process(app);
    flags::add_capture_flags(app, options_.capture);
    app.get_option("--fast")->description(
        "Place the gate, a small filter inside the target. Without this, explain places none");
    add_daemon_flags(app);
  }

  void add_questions() {
    CLI::App& leaks = add_command("leaks", "Say which sites leak, and why that is thought",
                                  "  sudo allocprof leaks --tree 1234 --duration 1m\n"
                                  "  allocprof leaks heap.pb.gz --by stack\n"
                                  "  sudo allocprof leaks --churn",
                                  top_command);
    add_source(leaks);
    leaks.add_flag_callback(
        "--churn", [this] { options_.question = wire::Query::CHURN; }, "Rank by objects freed within 1 ms");
    leaks.add_flag_callback(
        "--unreachable", [this] { options_.unreachable = true; },
        "Scan the processes, as inspect does, for the share of each site that nothing points to");
    flags::add_capture_flags(leaks, options_.capture);
    add_daemon_flags(leaks);
    leaks.callback([this] {
      if (options_.by == wire::BY_TYPE)
        throw CLI::ValidationError("--by", "ages are kept by stack, not by type");
      if (options_.unreachable && (!options_.file.empty() || options_.at.kind() != wire::Moment::NOW ||
                                   options_.selection.profile() != wire::Selection::HEAP)) {
        throw CLI::ValidationError("--unreachable",
                                   "only the heap of a running process can be scanned, as it is now");
      }
      if (options_.question != wire::Query::CHURN) options_.question = wire::Query::LEAKS;
      options_.order = options_.order.value_or(wire::GROWTH);
      options_.once = true;
    });

    CLI::App& diff =
        add_command("diff", "Show what changed from A to B, each a file or a moment of the daemon",
                    "  allocprof diff old.pb.gz new.pb.gz --at peak --fail-over 1m\n"
                    "  sudo allocprof diff 10m now -o change.html",
                    diff_command);
    diff.add_option("sides", options_.compared, "A and B: files, or now, peak, oom, 10m, 14:05")
        ->option_text(" ");
    add_selection(diff);
    add_size(diff);
    add_text(diff, "--fail-over", "SIZE", "Exit with 1 if live bytes grew by more",
             [this](const std::string& text) {
               const auto size = parse_size(text);
               if (!size) throw CLI::ValidationError("--fail-over", size.error().message);
               options_.fail_over_bytes = *size;
             });
    add_path(diff, "-o,--output", "FILE.html", "Also write a page of what grew and what shrank",
             options_.output);
    diff.callback([this] {
      if (!options_.output.empty() && profile::format_for(options_.output) != wire::ExportRequest::HTML)
        throw CLI::ValidationError("--output",
                                   "a diff is saved as a page; give FILE.html, or redirect --json");
      if (options_.compared.size() != 2)
        throw CLI::ValidationError("name two files or moments, as in 'allocprof diff 10m now'");
    });
    for (CLI::App* app : {&leaks, &diff}) {
      add_site_flags(*app);
      add_choice(*app, "--sort", "ORDER", kOrderNames, options_.order);
      add_choice(*app, "--by", "GROUP", kGroupingNames, options_.by);
      add_limit(*app, "At most this many rows; 0 for all. A table has 30 by default, JSON all");
      add_json(*app);
    }
  }

  void add_symbolize() {
    CLI::App& app =
        add_command("symbolize", "Name a saved profile's frames from programs and debug files",
                    "  allocprof symbolize heap.pb.gz --symbols build/server -o named.pb.gz\n"
                    "  allocprof symbolize heap.pb.gz --symbols debug/ /usr/lib/debug -o heap.html",
                    symbolize_command);
    add_path(app, "file", " ", "A saved heap profile, or - for stdin", options_.file);
    add_text(app, "--symbols", "PATH", "Programs, debug files or folders of them, matched by build id",
             [this](const std::string& path) { options_.symbols.push_back(path); })
        ->expected(1, CLI::detail::expected_max_vector_size)
        ->allow_extra_args()
        ->take_all()
        ->required();
    add_path(app, "-o,--output", "FILE", "Where to write; its extension picks the format, as for export",
             options_.output)
        ->required();
    app.callback([this] {
      if (options_.file.empty())
        throw CLI::ValidationError(
            "name the profile first, as in 'allocprof symbolize FILE --symbols PATH -o FILE'");
    });
  }

  void add_controls() {
    CLI::App& attach =
        add_command("attach", "Have the daemon profile more processes",
                    "  sudo allocprof attach --pid 1234\n  sudo allocprof attach --unit nginx --sample 1m",
                    attach_command);
    flags::add_target_flags(attach, options_.targets);
    flags::add_capture_flags(attach, options_.capture);
    attach.callback([this] {
      if (!flags::names_any_target(options_.targets)) {
        throw CLI::ValidationError("name what to attach to with --pid, --name, --cgroup, --unit or --all");
      }
    });
    CLI::App& detach =
        add_command("detach", "Have the daemon stop profiling some processes, or all",
                    "  sudo allocprof detach --pid 1234\n  sudo allocprof detach", detach_command);
    flags::add_target_flags(detach, options_.targets);
    CLI::App& status = add_command("status", "Show what the daemon profiles, and at what cost",
                                   "  sudo allocprof status --json", status_command);
    CLI::App& doctor = add_command("doctor", "Check what this kernel and a process support",
                                   "  sudo allocprof doctor --pid 1234", doctor_command);
    add_text(doctor, "-p,--pid", "PID", "Check this process too", [this](const std::string& text) {
      options_.targets.add_pids(flags::pid_argument("--pid", text));
    });
    for (CLI::App* app : {&attach, &detach, &status, &doctor}) {
      add_socket(*app);
      add_json(*app);
    }
  }

  CLI::App app_{"allocprof shows where programs allocate memory, and what they keep.", "allocprof"};
  Options options_;
  Command command_ = nullptr;
  std::vector<std::string> program_words_;  // For `run`: "--" and what follows it.
};

}  // namespace

int run_command_line(int argc, char** argv, const char* version) {
  std::setlocale(LC_CTYPE, "");
  return CommandLine(version).run(argc, argv);
}

}  // namespace allocprof::cli
