#include "daemon/app/daemon.h"

#include <poll.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/sinks/systemd_sink.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

#include <array>
#include <climits>
#include <csignal>

#include "base/clock.h"
#include "base/output_file.h"
#include "base/text.h"
#include "cli/flags/flags.h"
#include "daemon/app/config.h"
#include "daemon/app/service_manager.h"
#include "daemon/capture/features.h"
#include "daemon/select/settings.h"
#include "daemon/serve/http_server.h"
#include "daemon/serve/socket_server.h"
#include "profile/formats/exports.h"

namespace allocprof {
namespace {

// Before any thread starts, so that all of them inherit the mask.
Fd take_over_signals() {
  (void)signal(SIGPIPE, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return Fd(signalfd(-1, &signals, SFD_CLOEXEC));
}

void raise_descriptor_limit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// The journal keeps the time and the level itself.
spdlog::sink_ptr log_sink(const DaemonOptions& options) {
  if (!options.is_private && stderr_is_the_journal())
    return std::make_shared<spdlog::sinks::systemd_sink_mt>();
  return std::make_shared<spdlog::sinks::stderr_sink_mt>();
}

// Targets end with their --duration, and that ends a recording. One with no targets of its own needs a clock.
class DurationTimer {
 public:
  // Counts from the daemon's start, also after a reload.
  void set(const Settings& settings) {
    const uint64_t end =
        settings.rules.empty() ? select::policy_of(settings.options.attach, false, started_at_).ends_at : 0;
    const itimerspec when{{}, {static_cast<time_t>(end / kSecond), static_cast<long>(end % kSecond)}};
    timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &when, nullptr);
  }
  int descriptor() const { return timer_.get(); }

 private:
  Fd timer_{timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)};
  uint64_t started_at_ = monotonic_nanos();
};

// Returns the signal, or 0 if one of `endings` became readable. Meanwhile it feeds the watchdog, each time
// that the event thread has answered.
int wait_for_signal(const Fd& signals, std::array<int, 2> endings, const ServiceManager& manager,
                    Recorder& recorder) {
  const auto interval = manager.feeding_interval();
  const int timeout = interval ? static_cast<int>(std::min<int64_t>(interval->count(), INT_MAX)) : -1;
  std::array<pollfd, 3> sources{
      {{signals.get(), POLLIN, 0}, {endings[0], POLLIN, 0}, {endings[1], POLLIN, 0}}};
  for (int ready = 0; ready == 0 || (ready < 0 && errno == EINTR);) {
    if (interval && recorder.wait_for_a_turn()) manager.feed_watchdog();
    ready = poll(sources.data(), sources.size(), timeout);
  }
  signalfd_siginfo received{};
  if (sources[0].revents == 0 || read(signals.get(), &received, sizeof received) < 0) return 0;
  return static_cast<int>(received.ssi_signo);
}

Result<wire::AttachReply> apply_settings(const Settings& settings, Recorder& recorder, DurationTimer& timer) {
  auto reply = recorder.set_rules(settings.rules);
  if (!reply) return reply;
  recorder.set_capture_defaults(settings.options.attach.capture());
  timer.set(settings);
  return reply;
}

void reload(const std::vector<std::string>& command_line, const Settings& at_start, Recorder& recorder,
            DurationTimer& timer, spdlog::logger& log) {
  const auto settings = load_settings(command_line);
  const auto applied =
      settings.and_then([&](const Settings& loaded) { return apply_settings(loaded, recorder, timer); });
  if (!applied) return log.error("{}; the running settings stay", printable(applied.error().message));
  log.set_level(spdlog::level::from_str(settings->options.log_level));
  log.info("reloaded {}", at_start.options.config);
  for (const std::string& warning : applied->warnings()) log.warn("{}", warning);
  if (settings->start_up_flags != at_start.start_up_flags) {
    log.warn("only targets, capture settings and log-level change on SIGHUP; restart for the rest");
  }
}

Result<> write_profile(Recorder& recorder, OutputFile& output, spdlog::logger& log) {
  const auto profile = recorder.profile({});
  if (!profile) return fail(profile.error());
  if (profile->health.lost_events() > 0)
    log.warn("{} events were lost; try a larger --ring-size", profile->health.lost_events());
  wire::ExportRequest request;
  request.mutable_selection()->set_with_ended(true);
  request.set_format(profile::format_for(output.path()));
  return profile::export_profile(*profile, request)
      .and_then([&](const wire::ExportReply& file) { return output.commit(file.contents()); })
      .map([&] { log.info("wrote {}", output.path()); });
}

}  // namespace

Result<> run_daemon(const std::vector<std::string>& command_line) {
  const auto settings = load_settings(command_line);
  if (!settings) return fail(settings.error());
  const DaemonOptions& options = settings->options;
  spdlog::logger log("allocprofd", log_sink(options));
  log.set_pattern(options.is_private ? "allocprofd: %v" : "%Y-%m-%d %H:%M:%S.%e %l: %v");
  log.set_level(spdlog::level::from_str(options.log_level));
  if (auto privileged = capture::check_privileges(); !privileged) return privileged;

  std::optional<OutputFile> output;
  if (!options.output.empty()) {
    auto file = OutputFile::create(options.output);
    if (!file) return fail(file.error());
    output = std::move(*file);
  }
  const Fd signals = take_over_signals();
  raise_descriptor_limit();
  // The recorder is declared first because it must outlive the server, but a second daemon must be turned
  // away before it probes anything.
  std::unique_ptr<Recorder> recorder;
  Result<std::unique_ptr<serve::History>> history;
  const std::string socket = flags::socket_path(options.socket);
  const auto server = serve::SocketServer::listen(socket);
  if (!server) return fail(server.error());
  const auto http = options.http.address.host.empty() ? nullptr : serve::HttpServer::listen(options.http);
  if (!http) return fail(http.error());
  if (auto started = Recorder::start(options.recorder)) {
    recorder = std::move(*started);
  } else {
    return fail(started.error());
  }

  history = serve::History::start(options.history, *recorder, recorder->oom_descriptor(),
                                  [&log](const std::string& text) { log.warn("{}", printable(text)); });
  if (!history) return fail(history.error());
  recorder->set_history(history->get());
  DurationTimer timer;
  const auto attached = apply_settings(*settings, *recorder, timer);
  if (!attached) return fail(attached.error());
  (*server)->start(*recorder);
  if (*http) (*http)->start(*recorder);
  if (!options.is_private) {
    // Whatever the log level: scripts wait for this line. It comes first since a path could hold the word.
    log.set_level(spdlog::level::info);
    log.info("ready: profiling {} process{}; socket {}{}", attached->pids_size(),
             attached->pids_size() == 1 ? "" : "es", socket, *http ? "; " + (*http)->url() : "");
    log.set_level(spdlog::level::from_str(options.log_level));
  }
  if (*http && !(*http)->is_loopback())
    log.warn("HTTP is not encrypted, so the token crosses the network as it is; use a tunnel or a TLS proxy");
  for (const std::string& warning : attached->warnings()) log.warn("{}", warning);
  recorder->set_log([&log](const std::string& line) { log.warn("{}", line); });

  const ServiceManager manager(options.is_private);
  manager.say_ready();
  const auto endings =
      output ? std::array{recorder->finished_descriptor(), timer.descriptor()} : std::array{-1, -1};
  while (wait_for_signal(signals, endings, manager, *recorder) == SIGHUP && !options.config.empty()) {
    reload(command_line, *settings, *recorder, timer, log);
  }
  manager.say_stopping();
  return output ? write_profile(*recorder, *output, log) : Result<>();
}

}  // namespace allocprof
