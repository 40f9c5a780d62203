#include "daemon/event_loop.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/clock.h"

namespace allocprof {
namespace {

// Ordinary records wake nobody, so this is also the longest that they wait in the ring.
constexpr uint64_t kTickNanos = 250 * kMillisecond;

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

}  // namespace

EventLoop::EventLoop(std::unique_ptr<capture::Kernel> kernel, std::optional<capture::Mechanism> mechanism,
                     const RecorderOptions& options, std::function<void(const std::string&)> announce)
    : pipeline_(std::move(kernel), mechanism, options, mailbox_, std::move(announce)),
      sources_(watch_sources(pipeline_.kernel->sideband().descriptors())),
      urgent_sources_(watch_sources({})),
      next_tick_(monotonic_nanos() + kTickNanos),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

EventLoop::~EventLoop() {
  thread_.request_stop();
  mailbox_.ring();
}

// Edge-triggered, because the ring polls as readable whenever it holds anything, however little.
Fd EventLoop::watch_sources(std::vector<int> descriptors) {
  Fd sources(epoll_create1(EPOLL_CLOEXEC));
  descriptors.insert(descriptors.end(), {mailbox_.descriptor(), pipeline_.kernel->programs().ring_fd()});
  for (const int descriptor : descriptors) {
    epoll_event interest{EPOLLIN | EPOLLET, {}};
    epoll_ctl(sources.get(), EPOLL_CTL_ADD, descriptor, &interest);
  }
  return sources;
}

void EventLoop::run(const std::stop_token& stop) {
  get_ahead_of_targets();
  while (!stop.stop_requested()) turn();
  // A job that was posted before the end may still attach.
  do {
    (void)pipeline_.selection.detach({});
    mailbox_.ring();
    turn();
    while (pipeline_.observer.has_leavers()) turn();
  } while (!pipeline_.observer.is_empty());
  waiting_jobs_.clear();
  mailbox_.take(true);
}

void EventLoop::turn() {
  const bool has_more = pipeline_.read_some();
  pipeline_.selection.match_changed();
  const uint64_t now = monotonic_nanos();
  if (now >= next_tick_) {
    pipeline_.tick(now);
    next_tick_ = now + kTickNanos;
  }
  const uint64_t expires_at = pipeline_.selection.expire(now);
  const uint64_t wake_at = std::min({next_tick_, expires_at, pipeline_.observer.run_timers(now)});
  // After a job there may be new timers, or another job may be ready, so the next turn comes at once.
  const bool has_run_job = run_jobs();
  if (has_had_targets_ && !pipeline_.selection.is_active()) eventfd_write(finished_.get(), 1);
  if (!has_more && !has_run_job) sleep_until(wake_at);
}

// True if any ran, or the ring was read for them.
bool EventLoop::run_jobs() {
  std::vector<Mailbox::Job> posted = mailbox_.take();
  if (!posted.empty()) {
    pipeline_.catch_up();
    pipeline_.selection.match_changed();
  }
  std::ranges::move(posted, std::back_inserter(waiting_jobs_));
  const size_t ran = std::erase_if(waiting_jobs_, [](Mailbox::Job& job) {
    if (job.is_ready && !job.is_ready()) return false;
    std::exchange(job.run, nullptr)();
    return true;
  });
  return ran > 0 || !posted.empty();
}

void EventLoop::sleep_until(uint64_t time) {
  const uint64_t nanos = time - std::min(time, monotonic_nanos());
  const timespec timeout{static_cast<time_t>(nanos / kSecond), static_cast<long>(nanos % kSecond)};
  std::atomic_ref asleep(pipeline_.kernel->programs().globals().daemon_asleep);
  asleep = 1;
  std::array<epoll_event, 16> events{};
  epoll_pwait2((pipeline_.observer.is_limiting_starts() ? urgent_sources_ : sources_).get(), events.data(),
               events.size(), &timeout, nullptr);
  asleep = 0;
}

}  // namespace allocprof
