#include "daemon/observe/throttle.h"

#include <fmt/core.h>

#include "base/clock.h"

namespace allocprof {
namespace {

using Phase = Allowance::Phase;
constexpr uint64_t kWindowNanos = 5 * kMillisecond;

uint64_t cpu_nanos(Pid pid) {
  clockid_t clock = 0;
  return clock_getcpuclockid(static_cast<pid_t>(pid), &clock) == 0 ? clock_nanos(clock) : 0;
}

double nanos_between(uint64_t from, uint64_t to) { return to > from ? static_cast<double>(to - from) : 0; }

double recent_share(const Allowance& allowance, uint64_t now) {
  const auto [since, cost_then] = allowance.cost_marks[0];
  return (allowance.cost - cost_then) / std::max(nanos_between(since, now), 1.0);
}

}  // namespace

Throttle::Throttle(capture::Kernel& kernel, Targets& targets, Prober& prober, heap::Ledger& ledger)
    : kernel_(kernel), targets_(targets), prober_(prober), ledger_(ledger) {}

Throttle::~Throttle() { kernel_.background().wait_for_earlier_jobs(); }

void Throttle::calibrate_once() {
  if (std::exchange(has_calibrated_, true)) return;
  kernel_.background().run([this] {
    std::vector<Fd> links;
    if (const auto cost = capture::measure_trap_cost(kernel_.programs(), kernel_.anchor(), links)) {
      entry_nanos_ = cost->entry_nanos;
      return_nanos_ = cost->return_nanos;
    }
  });
}

void Throttle::set_machine_budget(double share_per_core) {
  const auto cores = static_cast<double>(sysconf(_SC_NPROCESSORS_ONLN));
  machine_ = {share_per_core, cores, monotonic_nanos()};
}

void Throttle::start(Target& target, uint64_t now) {
  Allowance& allowance = target.allowance;
  if (allowance.budget.share() != target.policy->budget) {
    allowance.budget = {target.policy->budget, capture::Budget::kBurstNanos, now};
    if (allowance.is_paused()) schedule(target, now);
  }
  if (allowance.phase_began != 0) return;
  allowance.phase_began = now;
  allowance.cost_marks.fill({now, 0});
  if (target.image->origin() != wire::Image::FORK && allowance.budget.share() > 0) {
    allowance.cpu_at_phase_start = cpu_nanos(target.pid);
  }
}

void Throttle::welcome(Target& target, uint64_t time) {
  start(target, time);
  if (target.policy->may_wait()) target.allowance.new_until = time + capture::MachineBudget::kNewForNanos;
}

void Throttle::on_fork(const Target& parent, Target& child, bool born_paused, uint64_t time) {
  welcome(child, time);
  if (born_paused && parent.allowance.phase == Phase::kWaiting) {
    child.allowance.breakpoints = parent.allowance.breakpoints;
    return begin_waiting(child, time);
  }
  // It waits only from its first report of usage: most children exec or exit before they make one.
  child.allowance.was_forked_in_crowd = child.policy->may_wait() && is_crowded();
  if (!born_paused && !parent.allowance.breakpoints.was_ever_disarmed()) return;
  // Its memory may have been copied at a moment when the breakpoints were out.
  if (!child.shares_heap() && !prober_.breakpoint_sites(child).empty()) {
    child.allowance.breakpoints = parent.allowance.breakpoints;
    if (const auto now = kernel_.programs().process(child.pid); now && now->generation == child.generation) {
      (void)child.allowance.breakpoints.arm(child.pid);
    }
  }
  if (born_paused) (void)kernel_.programs().set_paused(child.pid, false);
  add_gap(*child.image,
          "It was forked by a process whose probes were paused, so its first allocations may be missing.");
}

void Throttle::on_exec(Target& target, bool born_paused, uint64_t time) {
  target.allowance = {.budget = target.allowance.budget};
  welcome(target, time);
  if (born_paused) begin_waiting(target, time);
}

void Throttle::charge(Target& target, const ap_usage& usage, uint64_t time) {
  Allowance& allowance = target.allowance;
  const ap_usage& old = allowance.usage;
  // Reports wait in the ring while the map is also read directly, so they can be behind.
  const ap_usage now{std::max(usage.entries, old.entries), std::max(usage.returns, old.returns),
                     std::max(usage.lost, old.lost)};
  const double cost = capture::TrapCost{entry_nanos_, return_nanos_}.of(
      {now.entries - old.entries, now.returns - old.returns});
  target.image->set_lost_events(target.image->lost_events() + now.lost - old.lost);
  if (usage.passed_over_at != 0) note_sampling(*target.image, usage.passed_over_at);
  if (time < allowance.new_until) {
    // Nearly every call of a new process is recorded, and its stack takes longer than its traps.
    constexpr double kTrapsForAStack = 6;
    const double stacks = static_cast<double>(now.returns - old.returns) * kTrapsForAStack * entry_nanos_;
    machine_.charge_start(allowance.start_cost, allowance.start_cost + cost + stacks, time);
    allowance.start_cost += cost + stacks;
  }
  allowance.usage = now;
  allowance.cost += cost;
  allowance.budget.charge(cost, time);
  if (target.policy->budget > 0) machine_.charge(cost, time);
  if (time >= allowance.cost_marks[1].first + kSecond)
    allowance.cost_marks = {allowance.cost_marks[1], {time, allowance.cost}};
}

void Throttle::charge_now(Target& target) {
  const auto process = kernel_.programs().process(target.pid);
  if (!process || process->generation != target.generation) return;
  charge(target, process->usage, monotonic_nanos());
  if (!target.gate.is_active())
    target.image->set_sample_bytes(target.policy->interval.value_or(process->pace.interval));
}

void Throttle::update_image(Target& target, uint64_t now) {
  const Allowance& allowance = target.allowance;
  wire::Image& image = *target.image;
  image.set_overhead_percent(100 * recent_share(allowance, now));
  if (allowance.phase == Phase::kWaiting) {
    image.set_mode("waiting");
    image.set_coverage(0);
    return;
  }
  image.set_mode(image.allocators().empty()              ? "none"
                 : allowance.phase == Phase::kContinuous ? "uprobes"
                                                         : "windows");
  if (allowance.phase == Phase::kContinuous) {
    target.gate.describe(image, target.policy->fast && !target.policy->everywhere);
  }

  const double current = nanos_between(allowance.phase_began, now);
  const double represented = allowance.time_represented + current + static_cast<double>(allowance.last_gap);
  const double seen = allowance.time_seen + (allowance.phase == Phase::kOff ? 0 : current);
  if (represented > 0) image.set_coverage(seen / represented);
}

void Throttle::describe(Target& target) {
  charge_now(target);
  update_image(target, monotonic_nanos());
}

void Throttle::settle(Target& target, const ap_usage& usage, uint64_t time) {
  charge(target, usage, time);
  update_image(target, time);
}

bool Throttle::is_over_budget(const Target& target) const {
  const capture::Budget& own = target.allowance.budget;
  return own.share() > 0 &&
         (own.is_overdrawn() || machine_.must_pause(recent_share(target.allowance, monotonic_nanos())));
}

// The gate's own probes cannot be paused; a collector's beside it can.
bool Throttle::has_probes_to_pause(const Target& target) const {
  if (target.shares_heap()) return false;
  return !target.gate.is_active() || prober_.has_probes_beside_gate(target);
}

void Throttle::on_report(Target& target, const ap_report& report) {
  Allowance& allowance = target.allowance;
  if (report.header.kind == AP_PAUSED) {
    ledger_.close_window(target.heap, std::exchange(allowance.closing_scale, 1));
    ledger_.lose_track(target.heap);
  } else if (report.header.kind == AP_RESUMED) {
    if (allowance.phase != Phase::kContinuous) ledger_.open_window(target.heap);
  } else {
    charge(target, report.usage, report.header.time);
    if (allowance.is_paused() && report.header.time > allowance.disarmed_at) {
      // Any new registration on the file puts the breakpoints back.
      (void)disarm(target);
    } else if (allowance.phase == Phase::kContinuous && std::exchange(allowance.was_forked_in_crowd, false)) {
      make_wait(target);
    } else if (allowance.phase == Phase::kContinuous && is_over_budget(target) &&
               has_probes_to_pause(target)) {
      schedule(target, 0);
    }
  }
}

void Throttle::end_windows(Target& target) {
  Allowance& allowance = target.allowance;
  const uint64_t now = monotonic_nanos();
  if (allowance.phase == Phase::kWindow) ledger_.close_window(target.heap, 1);
  if (allowance.is_paused()) {
    (void)allowance.breakpoints.arm(process::live_thread(target.pid));
    (void)kernel_.programs().set_paused(target.pid, false);
  }
  allowance.breakpoints = {};
  // Its debt was run up without the gate.
  allowance.budget = {allowance.budget.share(), capture::Budget::kBurstNanos, now};
  const double length = nanos_between(allowance.phase_began, now);
  allowance.time_seen += allowance.phase == Phase::kOff ? 0 : length;
  allowance.time_represented += length;
  begin_phase(target, Phase::kContinuous, now);
}

Result<> Throttle::disarm(Target& target) {
  // The main thread nearly always serves, and finding another means reading /proc.
  const auto sites = prober_.breakpoint_sites(target);
  auto done = target.allowance.breakpoints.disarm(target.pid, sites);
  if (!done) done = target.allowance.breakpoints.disarm(process::live_thread(target.pid), sites);
  target.allowance.disarmed_at = monotonic_nanos();
  return done;
}

// It is disarmed when it first traps.
void Throttle::begin_waiting(Target& target, uint64_t time) {
  Allowance& allowance = target.allowance;
  allowance.phase = Phase::kWaiting;
  allowance.phase_began = time;
  add_gap(*target.image,
          "It began among more new processes than the budget allows, so its first second was not probed; "
          "`allocprof run` or --max-overhead off sees it.");
  // Rounded, so that one wake-up serves many.
  constexpr uint64_t kStep = 100 * kMillisecond;
  schedule(target, allowance.new_until / kStep * kStep);
}

void Throttle::make_wait(Target& target) {
  const uint64_t now = monotonic_nanos();
  if (now >= target.allowance.new_until || !has_probes_to_pause(target)) return;
  const auto process = kernel_.programs().process(target.pid);
  if (!process || process->generation != target.generation ||
      !kernel_.programs().set_paused(target.pid, true))
    return;
  begin_waiting(target, now);
  (void)disarm(target);
}

// From here on it is as if it had been attached to late.
void Throttle::stop_waiting(Target& target, uint64_t now) {
  Allowance& allowance = target.allowance;
  const auto process = kernel_.programs().process(target.pid);
  if (!process || process->generation != target.generation) return;
  if (!allowance.breakpoints.arm(process::live_thread(target.pid)) ||
      !kernel_.programs().set_paused(target.pid, false)) {
    return schedule(target, now + 10 * kWindowNanos);
  }
  allowance.new_until = 0;
  if (const auto status = process::read_status(target.pid))
    target.image->set_before_attach_bytes(status->anonymous_bytes);
  begin_phase(target, Phase::kContinuous, now);
}

void Throttle::count_spenders(uint64_t now) {
  if (!machine_.is_limited() || now < spenders_counted_at_ + kSecond) return;
  spenders_counted_at_ = now;
  machine_.set_spenders(std::ranges::count_if(targets_.all(), [&](const auto& entry) {
    const Allowance& allowance = entry.second.allowance;
    const bool has_spent_lately = allowance.cost > 0 && now < allowance.cost_marks[1].first + 2 * kSecond;
    return has_spent_lately || allowance.phase == Phase::kOff;
  }));
}

void Throttle::schedule(const Target& target, uint64_t at) {
  timers_.insert({at, {target.pid, target.allowance.phase_began}});
}

void Throttle::begin_phase(Target& target, Phase phase, uint64_t now) {
  Allowance& allowance = target.allowance;
  allowance.last_gap = phase == Phase::kWindow ? now - allowance.phase_began : 0;
  allowance.phase = phase;
  allowance.phase_began = now;
  allowance.cpu_at_phase_start = cpu_nanos(target.pid);
  allowance.cost_at_phase_start = allowance.cost;
}

void Throttle::end_probed_time(Target& target) {
  Allowance& allowance = target.allowance;
  charge_now(target);
  const uint64_t now = monotonic_nanos();
  const double length = std::max(nanos_between(allowance.phase_began, now), 1.0);
  const double cost = allowance.cost - allowance.cost_at_phase_start;
  const bool is_quiet = allowance.budget.share() == 0 ||
                        (cost < allowance.budget.share() * length && !machine_.must_pause(cost / length));
  const bool stays_on = allowance.phase == Phase::kWindow && is_quiet;
  if (!stays_on) {
    // With the ring full there is no room to say so; try again shortly.
    if (!kernel_.programs().set_paused(target.pid, true)) return schedule(target, now + kMillisecond);
  }

  allowance.scale.add_probed_time(nanos_between(allowance.cpu_at_phase_start, cpu_nanos(target.pid)), cost);
  const double scale = allowance.scale.scale(length, static_cast<double>(allowance.last_gap));
  allowance.time_seen += length;
  allowance.time_represented += length * scale;
  if (scale > 1 && !allowance.scale.is_measurable()) {
    add_gap(*target.image,
            "Probes slow it so much that what it allocates between windows cannot be estimated: its totals "
            "are lower bounds, though the shares of its sites hold.");
  }
  if (stays_on) {
    ledger_.close_window(target.heap, scale);
    begin_phase(target, Phase::kContinuous, now);
  } else {
    allowance.closing_scale = scale;
    switch_off(target, now);
  }
}

void Throttle::switch_off(Target& target, uint64_t now) {
  Allowance& allowance = target.allowance;
  const auto disarmed = disarm(target);
  begin_phase(target, Phase::kOff, std::max(now, monotonic_nanos()));
  if (!disarmed) {
    add_gap(*target.image,
            fmt::format(
                "It went over its budget and is no longer profiled, since its probes cannot be paused: {}.",
                disarmed.error().message));
    std::erase_if(target.attachments, [](const auto& attachment) { return attachment->set != nullptr; });
    return;
  }
  // Random, so that the windows cannot fall in step with the program.
  const double repayment = std::max(allowance.budget.repayment_time(), machine_.repayment_time());
  const double gap = (repayment + kWindowNanos) * std::uniform_real_distribution(0.5, 1.5)(random_);
  schedule(target, now + static_cast<uint64_t>(gap));
}

void Throttle::open_window(Target& target) {
  const auto process = kernel_.programs().process(target.pid);
  if (!process || process->generation != target.generation || prober_.breakpoint_sites(target).empty())
    return;
  const uint64_t now = monotonic_nanos();
  machine_.charge(0, now);
  if (machine_.is_overdrawn() && target.policy->budget > 0) {
    const double wait =
        (machine_.repayment_time() + kWindowNanos) * std::uniform_real_distribution(1.0, 2.0)(random_);
    return schedule(target, now + static_cast<uint64_t>(wait));
  }
  if (!target.allowance.breakpoints.arm(process::live_thread(target.pid)) ||
      !kernel_.programs().set_paused(target.pid, false)) {
    return schedule(target, now + 10 * kWindowNanos);
  }
  charge_now(target);
  begin_phase(target, Phase::kWindow, monotonic_nanos());
  schedule(target, target.allowance.phase_began + kWindowNanos);
}

uint64_t Throttle::run_timers(uint64_t now) {
  count_spenders(now);
  while (!timers_.empty() && timers_.begin()->first <= now) {
    const Timer timer = timers_.extract(timers_.begin()).mapped();
    Target* target = targets_.find(timer.pid);
    if (target == nullptr || target->allowance.phase_began != timer.phase_began) continue;
    if (target->allowance.phase == Phase::kOff) {
      open_window(*target);
    } else if (target->allowance.phase == Phase::kWaiting) {
      stop_waiting(*target, now);
    } else {
      end_probed_time(*target);
    }
  }
  const uint64_t next = timers_.empty() ? UINT64_MAX : timers_.begin()->first;
  kernel_.programs().globals().is_crowded = !machine_.admits_new_process(now);
  // Neither reports of usage nor, in a crowd, forks and mappings wake the daemon.
  constexpr uint64_t kCrowdedPollNanos = 20 * kMillisecond;
  return is_crowded() ? std::min(next, now + kCrowdedPollNanos) : next;
}

}  // namespace allocprof
