#include "daemon/recorder.h"

#include <fmt/core.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <thread>

#include "base/clock.h"
#include "daemon/heap/peaks.h"
#include "daemon/ingest/page_recorder.h"
#include "daemon/ingest/timeline.h"
#include "daemon/inspect/explain.h"
#include "daemon/mailbox.h"
#include "daemon/own_memory.h"
#include "daemon/select/selection.h"
#include "daemon/snapshot/heap_stats_builder.h"
#include "daemon/snapshot/profile_builder.h"

namespace allocprof {
namespace {

using capture::Mechanism;

Result<std::optional<Mechanism>> forced_mechanism(const std::string& name, const capture::Placer& placer) {
  if (name == "auto") return std::nullopt;
  if (name == "perf") return Mechanism::kPerf;
  if (name == "sessions") {
    if (placer.can_use_sessions()) return Mechanism::kSessions;
    return fail("this kernel has no uprobe sessions (Linux 6.13); leave out --mechanism");
  }
  if (placer.can_inherit()) return Mechanism::kInherit;
  return fail(placer.why_no_inherit() + "; leave out --mechanism");
}

stacks::Stacks::Options stack_options() {
  const char* urls = getenv("DEBUGINFOD_URLS");
  return {.worker_command = {"/proc/self/exe", "--symbol-worker"},
          .debuginfod_urls = urls != nullptr ? urls : ""};
}

// Events are lost, and watchpoints late, if this thread waits behind the very targets that it follows.
// From Linux 6.12, a short time slice lets it run as soon as it is woken.
void get_ahead_of_targets() {
  struct {
    uint32_t size = 48, policy = SCHED_OTHER;
    uint64_t flags = 0;
    int32_t niceness = -15;
    uint32_t priority = 0;
    uint64_t slice_nanos = 100'000, deadline = 0, period = 0;
  } const attributes;
  if (sched_getscheduler(0) != SCHED_OTHER || syscall(SYS_sched_setattr, 0, &attributes, 0) != 0)
    setpriority(PRIO_PROCESS, gettid(), attributes.niceness);
}

// A process can stop being dumpable, or change its user, without any event.
template <class ImageList>
void note_present_state(ImageList& images) {
  for (wire::Image& image : images) {
    if (image.end() != wire::Image::RUNNING) continue;
    if (const auto status = process::read_status(image.pid())) image.set_rss_bytes(status->rss_bytes);
    if (image.owner() != 0 && process::read_owner(image.pid()).value_or(image.owner()) != image.owner())
      image.clear_owner();
  }
}

}  // namespace

class Recorder::Parts {
 public:
  Parts(std::unique_ptr<capture::Kernel> kernel, std::optional<Mechanism> forced,
        const RecorderOptions& options)
      : kernel_(std::move(kernel)),
        ledger_(options.max_live_blocks),
        catalog_(kernel_->programs(), options.only_files),
        prober_(*kernel_, modules_, catalog_, forced),
        stacks_(stack_options()),
        images_(ledger_, {}),
        targets_(images_, ledger_, !options.only_files.empty()),
        throttle_(*kernel_, targets_, prober_, ledger_),
        collectors_(catalog_, stacks_, ledger_),
        gate_(*kernel_, targets_, prober_, throttle_, catalog_, ledger_, [this] { tracker_.catch_up(); }),
        tracker_(*kernel_, modules_, targets_, prober_, throttle_, gate_, collectors_, ledger_),
        targeting_(*kernel_, modules_, targets_, tracker_, prober_, throttle_, gate_,
                   [this] { mailbox_.ring(); }),
        pages_(*kernel_, targets_, tracker_, options.profiles),
        thread_([this](const std::stop_token& stop) { run(stop); }) {}
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  ~Parts() {
    thread_.request_stop();
    mailbox_.ring();
  }

  Result<profile::Profile> profile(serve::Detail detail) {
    HeapStatsSnapshot stats;
    std::vector<profile::TimelinePoint> timeline;
    auto snapshot = mailbox_.call([&]() -> Result<RecorderSnapshot> {
      RecorderSnapshot taken = take_snapshot();
      if (detail.peaks) stats.peaks = ledger_.peaks().snapshot();
      if (detail.lifetimes) stats.lifetimes = ledger_.lifetimes().snapshot();
      stats.time = monotonic_nanos();
      timeline = timeline_.points();
      return taken;
    });
    if (!snapshot) return fail(snapshot.error());
    note_present_state(snapshot->images);
    const auto built =
        detail.peaks || detail.lifetimes ? build_heap_stats(std::move(stats), *snapshot) : nullptr;
    profile::Profile profile = builder_.build(std::move(*snapshot), stacks_.names());
    profile.stats = built;
    profile.timeline = std::move(timeline);
    explain::note_other_growth(profile);
    return profile;
  }

  Result<wire::Explanation> explain(Pid named) {
    explain::Records records;
    const auto pid = process::check_target(named);
    if (!pid) return fail(pid.error());
    auto snapshot = mailbox_.call([&]() -> Result<RecorderSnapshot> {
      RecorderSnapshot all = take_snapshot();
      const Target* target = targets_.find(*pid);
      if (target != nullptr) records = {target->heap, all.ledger, targets_.pages().mapped};
      return all;
    });
    if (!snapshot) return fail(snapshot.error());
    snapshot->ledger = {};
    return explain::explain(*pid, builder_.build(std::move(*snapshot), stacks_.names()), records);
  }

  Result<wire::Status> status() {
    auto status = mailbox_.call([this]() -> Result<wire::Status> { return take_status(); });
    if (status) note_present_state(*status->mutable_processes());
    return status;
  }

  Result<wire::AttachReply> attach(const wire::AttachRequest& request) {
    return mailbox_.call([&] {
      auto reply = targeting_.attach(request);
      has_had_targets_ |= reply.has_value();
      return reply;
    });
  }

  Result<wire::AttachReply> set_rules(const std::vector<wire::AttachRequest>& rules) {
    return mailbox_.call([&] {
      auto reply = targeting_.set_rules(rules);
      has_had_targets_ |= reply && !rules.empty();
      return reply;
    });
  }

  Result<wire::DetachReply> detach(const wire::DetachRequest& request) {
    auto reply = mailbox_.call([&] { return targeting_.detach(request); });
    kernel_->background().wait_for_earlier_jobs();
    return reply;
  }

  Result<> wait_for_a_turn() {
    return mailbox_.call([] { return Result<>(); });
  }

  int finished_descriptor() const { return finished_.get(); }
  int oom_descriptor() const { return tracker_.oom_descriptor(); }

 private:
  void run(const std::stop_token& stop) {
    get_ahead_of_targets();
    constexpr uint64_t kTickNanos = 250 * kMillisecond;
    for (uint64_t next_tick = monotonic_nanos() + kTickNanos; !stop.stop_requested();) {
      const bool has_more = tracker_.read_some();
      mailbox_.run_jobs();
      targeting_.serve_held_opens();
      targeting_.match_changed_processes();
      gate_.place_requested();
      const uint64_t now = monotonic_nanos();
      if (now >= next_tick) {
        tick(now);
        next_tick = now + kTickNanos;
      }
      const uint64_t wake_at = std::min({next_tick, throttle_.run_timers(now), targeting_.expire(now)});
      if (has_had_targets_ && !targeting_.is_active()) eventfd_write(finished_.get(), 1);
      if (!has_more && !stop.stop_requested()) sleep_until(wake_at);
    }
    mailbox_.run_jobs(true);
    (void)targeting_.detach({});
  }

  void sleep_until(uint64_t time) {
    const uint64_t nanos = time - std::min(time, monotonic_nanos());
    const timespec timeout{static_cast<time_t>(nanos / kSecond), static_cast<long>(nanos % kSecond)};
    std::atomic_ref asleep(kernel_->programs().globals().daemon_asleep);
    asleep = 1;
    std::array<epoll_event, 16> events{};
    epoll_pwait2((throttle_.is_crowded() ? urgent_sources_ : sources_).get(), events.data(), events.size(),
                 &timeout, nullptr);
    asleep = 0;
  }

  void extend_timeline(uint64_t now) {
    if (!timeline_.is_due(now, targets_.all().size())) return;
    std::vector<Pid> pids;
    for (const auto& [pid, target] : targets_.all()) {
      if (!targets_.is_hidden(target) && !target.shares_heap()) pids.push_back(pid);
    }
    timeline_.add(now, ledger_.peaks().live_bytes(), pids);
  }

  void tick(uint64_t now) {
    extend_timeline(now);
    stacks_.flush();
    if (!targets_.all().empty()) throttle_.calibrate_once();
    if (++ticks_ % 4 != 0) return;
    targeting_.tick();
    pages_.tick(now);
    prober_.release_unused(now);
    modules_.release_unused(now);
    catalog_.forget_closed_files();
    collectors_.forget_ended_images(targets_);
    if (ticks_ % 40 == 0) return_free_pages();
  }

  wire::Health health() {
    constexpr std::array<const char*, AP_LOSS_KINDS> kReasons{
        "allocations (ring full)",         "frees (ring full)",      "forks, execs and exits (ring full)",
        "allocations (thread table full)", "processes (table full)", "blocks of collectors (table full)"};
    wire::Health health;
    const auto count = [&](const char* reason, uint64_t events) {
      if (events == 0) return;
      (*health.mutable_losses())[reason] = events;
      health.set_lost_events(health.lost_events() + events);
    };
    for (size_t kind = 0; kind < kReasons.size(); kind++)
      count(kReasons[kind], kernel_->programs().globals().losses[kind]);
    count("batches of mappings (buffer full)", tracker_.lost_mapping_batches());
    count("allocations (the gate's table full)", gate_.dropped_samples());
    count("processes (could not attach)", targeting_.failed_attaches());
    if (const uint64_t stacks = kernel_->programs().globals().shortened_stacks) {
      health.add_warnings(fmt::format(
          "{} stacks were cut short because the ring was nearly full; raise --ring-size.", stacks));
    }
    if (const uint64_t stacks = stacks_.overflowed_stacks()) {
      health.add_warnings(
          fmt::format("{} stacks were cut short because the table of stacks is full.", stacks));
    }
    health.set_live_table_threshold_bytes(ledger_.thinning_bytes());
    return health;
  }

  enum class Ended { kLeftOut, kIncluded };

  std::vector<wire::Image> visible_images(Ended ended) {
    tracker_.catch_up();
    std::set<uint32_t> hidden;
    for (auto& [pid, target] : targets_.all()) {
      throttle_.describe(target);
      if (targets_.is_hidden(target)) hidden.insert(target.image->id());
    }
    std::vector<wire::Image> images = ended == Ended::kIncluded ? images_.all() : images_.running();
    std::erase_if(images, [&](const wire::Image& image) { return hidden.contains(image.id()); });
    for (wire::Image& image : images) {
      if (hidden.contains(image.parent())) image.set_parent(0);
    }
    return images;
  }

  RecorderSnapshot take_snapshot() {
    auto images = visible_images(Ended::kIncluded);
    stacks_.flush();
    return {ledger_.snapshot(),       stacks_.nodes(), std::move(images), catalog_.allocator_names(),
            collectors_.type_names(), health(),        started_at_,       to_unix_nanos(monotonic_nanos()),
            pages_.snapshot()};
  }

  wire::Status take_status() {
    wire::Status status;
    for (wire::Image& image : visible_images(Ended::kLeftOut)) *status.add_processes() = std::move(image);
    std::set<std::string_view> mechanisms;
    for (const auto& [pid, target] : targets_.all()) mechanisms.insert(name_of(target.mechanism));
    if (mechanisms.empty()) mechanisms.insert(name_of(prober_.mechanism_for({})));
    for (const std::string_view name : mechanisms) {
      status.set_mechanism(
          fmt::format("{}{}{}", status.mechanism(), status.mechanism().empty() ? "" : ", ", name));
    }
    status.set_version(ALLOCPROF_VERSION);
    status.set_daemon_pid(getpid());
    status.set_start_unix_nanos(started_at_);
    status.set_ended_images(images_.ends());
    *status.mutable_health() = health();
    *status.mutable_targets() = targeting_.current();
    return status;
  }

  // Edge-triggered, because the ring polls as readable whenever it holds anything, however little.
  Fd watch_sources(std::vector<int> descriptors) {
    Fd sources(epoll_create1(EPOLL_CLOEXEC));
    descriptors.insert(descriptors.end(), {mailbox_.descriptor(), kernel_->programs().ring_fd()});
    for (const int descriptor : descriptors) {
      epoll_event interest{EPOLLIN | EPOLLET, {}};
      epoll_ctl(sources.get(), EPOLL_CTL_ADD, descriptor, &interest);
    }
    return sources;
  }

  std::unique_ptr<capture::Kernel> kernel_;
  Mailbox mailbox_;
  Fd sources_ = watch_sources(kernel_->sideband().descriptors());
  Fd urgent_sources_ = watch_sources({});
  Fd finished_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  const int64_t started_at_ = to_unix_nanos(monotonic_nanos());
  bool has_had_targets_ = false;
  uint64_t ticks_ = 0;

  heap::Ledger ledger_;
  process::Modules modules_;
  Catalog catalog_;
  Prober prober_;
  stacks::Stacks stacks_;
  Images images_;
  Targets targets_;
  Throttle throttle_;
  Collectors collectors_;
  GateKeeper gate_;
  Tracker tracker_;
  Targeting targeting_;
  PageRecorder pages_;
  ProfileBuilder builder_;
  Timeline timeline_;
  std::jthread thread_;
};

Result<std::unique_ptr<Recorder>> Recorder::start(const RecorderOptions& options) {
  unmap_large_blocks_when_freed();
  auto kernel = capture::Kernel::open(options.ring_bytes, options.mechanism != "perf");
  if (!kernel) return fail(kernel.error());
  const auto forced = forced_mechanism(options.mechanism, (*kernel)->placer());
  if (!forced) return fail(forced.error());
  return std::unique_ptr<Recorder>(
      new Recorder(std::make_unique<Parts>(std::move(*kernel), *forced, options)));
}

Recorder::Recorder(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Recorder::~Recorder() = default;

Result<wire::Explanation> Recorder::explain(uint32_t pid) { return parts_->explain(pid); }
Result<profile::Profile> Recorder::profile() { return parts_->profile({false, false}); }
Result<profile::Profile> Recorder::detailed_profile(serve::Detail detail) { return parts_->profile(detail); }
int Recorder::oom_descriptor() const { return parts_->oom_descriptor(); }
Result<wire::Status> Recorder::status() { return parts_->status(); }
Result<wire::AttachReply> Recorder::attach(const wire::AttachRequest& request) {
  wire::AttachRequest whole = request;
  {
    const std::scoped_lock lock(defaults_mutex_);
    *whole.mutable_capture() = with_defaults(request.capture(), capture_defaults_);
  }
  return parts_->attach(whole);
}
void Recorder::set_capture_defaults(const wire::CaptureSettings& defaults) {
  const std::scoped_lock lock(defaults_mutex_);
  capture_defaults_ = defaults;
}
Result<wire::DetachReply> Recorder::detach(const wire::DetachRequest& request) {
  return parts_->detach(request);
}
Result<wire::AttachReply> Recorder::set_rules(const std::vector<wire::AttachRequest>& rules) {
  return parts_->set_rules(rules);
}
Result<> Recorder::wait_for_a_turn() { return parts_->wait_for_a_turn(); }
int Recorder::finished_descriptor() const { return parts_->finished_descriptor(); }

}  // namespace allocprof
