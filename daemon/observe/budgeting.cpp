// Keeps each process, and under --all their sum, within the overhead budget: by asking for the gate when it
// is busy, and otherwise by probing its costly files only in short, randomly timed windows.
#include <algorithm>
#include <numeric>

#include "base/clock.h"
#include "daemon/capture/trap_cost.h"
#include "daemon/inject/gate_footprint.h"
#include "daemon/observe/observer.h"
#include "daemon/observe/report.h"

namespace allocprof::observe {
namespace {

// Long enough that switching, some 50 µs each way, is a small part of it; short enough that no request of a
// server is held up for long, and that ten or more fit in a second's budget.
constexpr uint64_t kWindowNanos = 5 * kMillisecond;
// Windows lose the live heap, so a start-up's worth of traps is allowed first. Over 20 s it adds one point.
constexpr double kBurstNanos = 250e6;
// The gate loses only exactness, so it comes much sooner: after about 10,000 allocations in a row.
constexpr double kBurstBeforeGate = 40e6;
// What the gate would record in full anyway is not worth stopping a process for.
constexpr uint64_t kTrapsBeforeGate = 8192;
// A server under load makes thousands of calls in this time, and an attach takes ten times as long.
constexpr uint64_t kTrialNanos = 20 * kMillisecond;

uint64_t cpu_nanos(Pid pid) {
  clockid_t clock = 0;
  return clock_getcpuclockid(static_cast<pid_t>(pid), &clock) == 0 ? clock_nanos(clock) : 0;
}

double nanos_between(uint64_t from, uint64_t to) { return to > from ? static_cast<double>(to - from) : 0; }

// Sums one figure of each usage slot over the files that the gate could take over.
template <class Figures>
double sum_of_gateable(const Observed& observed, const Figures& by_slot) {
  double sum = 0;
  for (const ProbedFile& file : observed.files) {
    if (file.entry->is_gateable)
      sum += static_cast<double>(by_slot[ap_usage_slot(file.entry->allocators[0])]);
  }
  return sum;
}

bool is_busy(const Observed& observed) {
  if (observed.policy->busy_share > 0) return observed.spending.until_busy.is_overdrawn();
  const auto& traps = observed.spending.meter.usage().traps;
  return std::accumulate(std::begin(traps), std::end(traps), uint64_t{0}) >= kTrapsBeforeGate;
}

// Whether traps that the gate would save have taken much of the process's CPU time since the last look.
bool look_again(Observed& observed) {
  constexpr double kSlowdown = 0.015;  // The gate would cost about half of this.
  constexpr double kFewestTraps = 50;  // Fewer may be a timer's, or one request to an idle server.
  Spending& spending = observed.spending;
  const Spending::Look look{sum_of_gateable(observed, spending.meter.usage().traps), spending.gateable_cost,
                            spending.meter.cpu_time()};
  const Spending::Look before = std::exchange(spending.last_look, look);
  return look.traps - before.traps >= kFewestTraps &&
         look.cost - before.cost > kSlowdown * nanos_between(before.cpu_time, look.cpu_time);
}

bool has_much_of_the_cost(const Observed& observed, size_t file) {
  return std::ranges::any_of(observed.files[file].entry->allocators, [&](uint8_t allocator) {
    return observed.spending.meter.is_costly(ap_usage_slot(allocator));
  });
}

}  // namespace

void Observer::calibrate_once() {
  if (observed_.empty() || std::exchange(has_calibrated_, true)) return;
  kernel_.background().run([this] {
    std::vector<Fd> links;
    if (const auto cost = capture::measure_trap_cost(kernel_.programs(), kernel_.anchor(), links))
      least_trap_nanos_ = (cost->entry_nanos + cost->return_nanos) / 2;
  });
}

void Observer::set_budgets(Observed& observed, uint64_t now) {
  const Policy& policy = *observed.policy;
  Spending& spending = observed.spending;
  if (spending.budget.share() != policy.budget) spending.budget = {policy.budget, kBurstNanos, now};
  if (spending.until_busy.share() != policy.busy_share)
    spending.until_busy = {policy.busy_share, kBurstBeforeGate, now};
}

void Observer::charge(Observed& observed, const ap_usage& usage, uint64_t time) {
  Spending& spending = observed.spending;
  const uint64_t lost_before = spending.meter.usage().lost;
  if (observed.probes.mechanism != capture::Mechanism::kEverywhere)
    spending.meter.add_switches(usage, least_trap_nanos_);
  const CostMeter::Costs costs = spending.meter.add(usage, least_trap_nanos_, time);
  observed.image->lost_events += spending.meter.usage().lost - lost_before;
  if (usage.passed_over_at != 0) observed.image->note_sampling(usage.passed_over_at);

  const double cost = std::accumulate(costs.begin(), costs.end(), 0.0);
  spending.budget.charge(cost, time);
  const double gateable_cost = sum_of_gateable(observed, costs);
  spending.gateable_cost += gateable_cost;
  spending.until_busy.charge(gateable_cost, time);
  if (observed.policy->budget > 0) machine_budget_.charge(cost, time);
  if (time >= spending.new_until) return;
  machine_budget_.charge_start(spending.start_cost, spending.start_cost + cost, time);
  spending.start_cost += cost;
}

void Observer::measure(Observed& observed) {
  const auto entry = kernel_entry(observed);
  if (!entry) return;
  Spending& spending = observed.spending;
  spending.measured_at = monotonic_nanos();
  charge(observed, entry->usage, spending.measured_at);
  spending.meter.add_cpu_time(cpu_nanos(observed.image->pid));
  if (observed.state.gate != GatePhase::kActive && !observed.state.is_leaving)
    observed.image->sample_bytes = observed.policy->interval.value_or(entry->pace.interval);
}

void Observer::describe(const Image& image) {
  Observed* observed = find(image);
  if (observed == nullptr) return;
  measure(*observed);
  report(*observed, monotonic_nanos());
  const uint64_t address = observed->objects.gate_address;
  if (address != 0 && observed->state.gate == GatePhase::kActive) {
    observed->image->observation.gate_bytes =
        inject::resident_gate_bytes(static_cast<pid_t>(image.pid), gate_jobs_.any_file(), address);
  }
}

// Each of a server's many workers may cost less than its share of a core, and still be much slowed.
void Observer::look_for_slowed(Observed& observed, uint64_t now) {
  // Most of a second, so that one request does not count.
  constexpr int kLooksInARow = 3;
  Spending& spending = observed.spending;
  if (!observed.policy->heeds_slowdown || observed.state.gate != GatePhase::kAbsent ||
      spending.trial_ends != 0 || !spending.meter.has_cost_lately(now)) {
    return;
  }
  measure(observed);
  spending.slowed_looks = look_again(observed) ? spending.slowed_looks + 1 : 0;
  if (spending.slowed_looks < kLooksInARow) return;
  observed.state.wants_gate = true;
  apply(observed);
}

void Observer::tick(uint64_t now) {
  calibrate_once();
  for (auto& [pid, observed] : observed_) {
    look_for_slowed(observed, now);
    pace_gate(observed, now);
    check_objects(observed, now);
  }
}

void Observer::on_usage(const Image& image, const ap_report& report) {
  // Several timer interrupts fall in this time, and reading the CPU clock takes longer with each thread.
  constexpr uint64_t kMeasureEvery = 20 * kMillisecond;
  Observed* observed = find(image);
  if (observed == nullptr) return;
  const ap_header& header = report.header;
  charge(*observed, report.usage, header.time);
  if (header.time > observed->spending.measured_at + kMeasureEvery) measure(*observed);
  // Any new registration on a file puts its breakpoints back.
  const bool is_stray = (header.flags & AP_IS_PAUSED) != 0 && header.time > observed->probes_changed_at;
  for (size_t file = 0; is_stray && file < observed->files.size(); file++) {
    if (std::ranges::count(observed->files[file].entry->allocators, header.allocator) != 0)
      on_stray_trap(observed->state.files[file]);
  }
  Spending& spending = observed->spending;
  if (std::exchange(spending.waits_if_it_allocates, false) && header.time < spending.new_until &&
      observed->state.window == WindowPhase::kContinuous && observed->state.gate != GatePhase::kActive) {
    for (FileState& file : observed->state.files) file.has_trapped = true;
    begin_waiting(*observed);
  }
  review(*observed);
  apply(*observed);
}

// Decides what its cost so far calls for.
void Observer::review(Observed& observed) {
  State& state = observed.state;
  const Spending& spending = observed.spending;
  if (state.window == WindowPhase::kWaiting || state.is_leaving) return;
  if (state.gate == GatePhase::kAbsent && is_busy(observed)) state.wants_gate = true;
  const bool is_over_budget =
      spending.budget.share() > 0 &&
      (spending.budget.is_overdrawn() ||
       machine_budget_.must_pause(spending.meter.recent_trap_share(monotonic_nanos())));
  if (!is_over_budget) return;

  // A third of a second is worth waiting for the gate, to keep the live heap. The first few tries fit in it.
  constexpr uint64_t kLongestWaitForGate = 300 * kMillisecond;
  constexpr uint32_t kQuickTries = 4;
  state.is_gate_late = state.gate == GatePhase::kPlacing &&
                       (observed.gate.failures > kQuickTries ||
                        monotonic_nanos() > observed.gate.queued_at + kLongestWaitForGate);
  const bool is_gate_retried_soon = observed.gate.retry_at != 0 && observed.gate.failures <= kQuickTries;
  bool has_costly_file = false;
  for (size_t at = 0; at < state.files.size(); at++) {
    FileState& file = state.files[at];
    if (!has_much_of_the_cost(observed, at)) continue;
    state.wants_gate |= file.is_gateable && state.gate == GatePhase::kAbsent;
    file.is_costly |= can_pause(state, file) && !(file.is_gateable && is_gate_retried_soon);
    has_costly_file |= file.is_costly;
  }
  if (has_costly_file && state.window == WindowPhase::kContinuous) begin_gap(observed);
}

// A burst is allowed in the hope that it ends. One that was under way before the attach is not waited for.
void Observer::begin_trial(Observed& observed) {
  Spending& spending = observed.spending;
  if (observed.policy->budget == 0 || observed.policy->everywhere || observed.image->awaits_launch) return;
  const uint64_t cpu_before = spending.meter.cpu_time();
  const uint64_t since = spending.measured_at;
  measure(observed);
  // A process that slept through the attach is not busy, and the attach need not wait to find that out.
  if (spending.meter.cpu_time() == cpu_before && spending.measured_at > since + kTrialNanos) return;
  look_again(observed);
  spending.trial_began = spending.measured_at;
  wake_at(observed, spending.trial_ends = spending.trial_began + kTrialNanos);
}

void Observer::end_trial(Observed& observed, uint64_t now) {
  Spending& spending = observed.spending;
  spending.trial_ends = 0;
  measure(observed);
  const double share = spending.meter.total() / nanos_between(spending.trial_began, now);
  const bool is_slowed = look_again(observed);
  if (observed.state.gate == GatePhase::kAbsent && is_slowed &&
      (observed.policy->heeds_slowdown || share > observed.policy->busy_share)) {
    observed.state.wants_gate = true;
  }
  // A collector's probes may be costly only until its runtime has begun to sample.
  const auto has_collector = [](const ProbedFile& file) { return file.entry->collectors != nullptr; };
  if (share > 2 * spending.budget.share() && std::ranges::none_of(observed.files, has_collector))
    spending.budget.forfeit_burst();
  review(observed);
}

void Observer::begin_phase(Observed& observed, WindowPhase phase, uint64_t ends) {
  Spending& spending = observed.spending;
  const uint64_t now = monotonic_nanos(), cpu = cpu_nanos(observed.image->pid);
  if (observed.state.window == WindowPhase::kBetweenWindows)
    spending.scale.add_gap(
        {nanos_between(spending.phase_began, now), nanos_between(spending.cpu_at_phase_start, cpu)});
  observed.state.window = phase;
  spending.phase_began = now;
  spending.phase_ends = ends;
  spending.cpu_at_phase_start = cpu;
  spending.cost_at_phase_start = spending.meter.total();
  if (phase != WindowPhase::kBetweenWindows) spending.closing = {};
  if (phase != WindowPhase::kContinuous) return wake_at(observed, ends);
  for (FileState& file : observed.state.files) file.is_costly = false;
}

void Observer::begin_waiting(Observed& observed) {
  // Rounded, so that one wake-up serves many.
  constexpr uint64_t kStep = 100 * kMillisecond;
  observed.state.window = WindowPhase::kWaiting;
  wake_at(observed,
          observed.spending.phase_ends = std::max(observed.spending.new_until / kStep * kStep, kStep));
  observed.image->remarks.add(process::Remark::kWaited);
  observed.image->growth.seen_from = process::Growth::kNotYet;
}

void Observer::begin_gap(Observed& observed) {
  const double repayment =
      std::max(observed.spending.budget.repayment_time(), machine_budget_.repayment_time());
  // Random, so that the windows cannot fall in step with the program.
  const double gap = (repayment + kWindowNanos) * std::uniform_real_distribution(0.5, 1.5)(random_);
  begin_phase(observed, WindowPhase::kBetweenWindows, monotonic_nanos() + static_cast<uint64_t>(gap));
}

void Observer::end_window(Observed& observed, uint64_t now) {
  Spending& spending = observed.spending;
  const double length = std::max(nanos_between(spending.phase_began, now), 1.0);
  const double cost = spending.meter.total() - spending.cost_at_phase_start;
  const double share = spending.budget.share();
  if (share == 0 || (cost < share * length && !machine_budget_.must_pause(cost / length)))
    return begin_phase(observed, WindowPhase::kContinuous, 0);
  const double cpu = nanos_between(spending.cpu_at_phase_start, spending.meter.cpu_time());
  spending.closing = spending.scale.close_window({length, cpu}, cost);
  begin_gap(observed);
}

void Observer::end_phase(Observed& observed, uint64_t now) {
  Spending& spending = observed.spending;
  measure(observed);
  if (observed.state.window == WindowPhase::kInWindow) return end_window(observed, monotonic_nanos());
  if (observed.state.window == WindowPhase::kWaiting) {
    // From here on it is as if it had been attached to late.
    spending.new_until = 0;
    observed.image->growth.seen_from = now;
    if (const auto status = process::read_status(observed.image->pid))
      observed.image->before_attach_bytes = status->anonymous_bytes;
    return begin_phase(observed, WindowPhase::kContinuous, 0);
  }
  machine_budget_.charge(0, now);
  if (!machine_budget_.is_overdrawn() || observed.policy->budget == 0)
    return begin_phase(observed, WindowPhase::kInWindow, monotonic_nanos() + kWindowNanos);
  const double wait =
      (machine_budget_.repayment_time() + kWindowNanos) * std::uniform_real_distribution(1.0, 2.0)(random_);
  wake_at(observed, spending.phase_ends = now + static_cast<uint64_t>(wait));
}

void Observer::on_timer(Observed& observed, uint64_t now) {
  const auto is_due = [now](uint64_t time) { return time != 0 && time <= now; };
  if (is_due(observed.exempt_at)) {
    // No event tells of the mappings in question. A translator makes them as it starts, and seldom later.
    const bool is_starting = now < observed.spending.began + 3 * kSecond;
    uprobes_.machine().exempt(observed.image->pid);
    wake_at(observed, observed.exempt_at = now + (is_starting ? kMillisecond / 2 : 20 * kMillisecond));
  }
  if (observed.state.is_leaving) return;
  if (is_due(observed.gate.retry_at)) {
    observed.gate.retry_at = 0;
    if (observed.state.gate == GatePhase::kRefused) on_gate_retry(observed.state);
  }
  if (is_due(observed.spending.trial_ends)) end_trial(observed, now);
  if (is_due(observed.spending.phase_ends)) end_phase(observed, now);
  apply(observed);
}

void Observer::count_spenders(uint64_t now) {
  if (!machine_budget_.is_limited() || now < spenders_counted_at_ + kSecond) return;
  spenders_counted_at_ = now;
  machine_budget_.set_spenders(std::ranges::count_if(observed_, [&](const auto& entry) {
    return entry.second.spending.meter.has_cost_lately(now) ||
           entry.second.state.window == WindowPhase::kBetweenWindows;
  }));
}

uint64_t Observer::run_timers(uint64_t now) {
  count_spenders(now);
  while (!timers_.empty() && timers_.begin()->first <= now) {
    if (Observed* observed = find(timers_.extract(timers_.begin()).mapped())) on_timer(*observed, now);
  }
  finish_leaving();
  const uint64_t next = timers_.empty() ? UINT64_MAX : timers_.begin()->first;
  kernel_.programs().globals().is_limiting_starts = !machine_budget_.admits_new_process(now);
  // Meanwhile, forks and mappings do not wake the daemon.
  constexpr uint64_t kPollNanos = 20 * kMillisecond;
  return is_limiting_starts() ? std::min(next, now + kPollNanos) : next;
}

}  // namespace allocprof::observe
