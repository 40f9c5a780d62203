#include "daemon/observe/report.h"

#include <fmt/format.h>

#include <algorithm>

namespace allocprof::observe {
namespace {

using Mode = process::Observation::Mode;

Mode mode_of(const Observed& observed) {
  const State& state = observed.state;
  if (state.window == WindowPhase::kWaiting) return Mode::kWaiting;
  if (state.window != WindowPhase::kContinuous) return Mode::kWindows;
  if (state.gate == GatePhase::kActive || std::ranges::any_of(state.files, &FileState::is_gated))
    return Mode::kGate;
  return observed.image->allocators.empty() ? Mode::kUnobserved : Mode::kUprobes;
}

std::string why_not_gated(const Observed& observed, size_t file) {
  constexpr std::string_view kWithoutBudget =
      "--max-overhead off would give the live heap, at the probes' full cost";
  if (!observed.state.files[file].is_gateable)
    return fmt::format("the gate serves only a malloc in a shared library; {}", kWithoutBudget);
  if (observed.state.gate_use == GateUse::kForbidden)
    return "the gate is forbidden; --fast in place of --no-fast would give the live heap";
  if (observed.state.gate_use == GateUse::kUnasked)
    return "only a process that was named gets the gate; its --pid, or --fast, would give the live heap";
  return fmt::format("it has no gate because {}; {}", observed.gate.refusal, kWithoutBudget);
}

}  // namespace

void report(const Observed& observed, uint64_t now) {
  const State& state = observed.state;
  const Spending& spending = observed.spending;
  process::Image& image = *observed.image;
  process::Observation& observation = image.observation;
  // A detached image keeps the mode that its figures were taken in.
  if (!state.is_leaving) observation.mode = mode_of(observed);
  observation.overhead_percent =
      100 * (spending.meter.recent_trap_share(now) + spending.meter.recent_fixed_share(now));

  const bool is_in_gap = state.window == WindowPhase::kBetweenWindows && now > spending.phase_began;
  const double open_gap = is_in_gap ? static_cast<double>(now - spending.phase_began) : 0;
  const double unseen = spending.scale.total_gaps() + open_gap;
  const double lifetime =
      std::max(now > spending.began ? static_cast<double>(now - spending.began) : 0, unseen + 1);
  observation.coverage = state.window == WindowPhase::kWaiting ? 0 : 1 - unseen / lifetime;
  observation.totals_are_lower_bounds = spending.scale.gives_lower_bounds(open_gap);

  image.remarks.remove(process::Remark::kGateNotYet);
  if (state.gate_use == GateUse::kFromStart && state.gate == GatePhase::kAbsent && !state.is_leaving &&
      observation.mode == Mode::kUprobes) {
    image.remarks.add(process::Remark::kGateNotYet);
  }
}

void note_windows(const Observed& observed, size_t file) {
  process::Image& image = *observed.image;
  const Catalog::Entry& entry = *observed.files[file].entry;
  std::vector<std::string> names = entry.set->allocators;
  for (size_t at = 0; entry.collectors && at < entry.collectors->size(); at++) {
    if (const std::string& tagged = (*entry.collectors)[at].tagged_name; !tagged.empty())
      names.push_back(tagged);
  }
  std::vector<std::string>& unknown = image.observation.unknown_live_allocators;
  for (const std::string& name : names) {
    if (std::ranges::count(unknown, name) == 0) unknown.push_back(name);
  }
  image.observation.why_windows =
      fmt::format("Probing every call of {} would pass the overhead budget, and {}.",
                  fmt::join(entry.set->allocators, " and "), why_not_gated(observed, file));
  if (entry.has_pool) image.remarks.add(process::Remark::kPoolPaused);
}

std::string windows_announcement(const process::Image& image) {
  return fmt::format("Process {} ({}) is now probed in windows. {}", image.pid, image.comm,
                     image.observation.why_windows);
}

std::string gate_announcement(const process::Image& image, double pause_millis) {
  return fmt::format(
      "Process {} ({}) is busy, so the sampling gate was placed in it, which paused it for {:.1f} ms; "
      "--no-fast "
      "forbids that.",
      image.pid, image.comm, pause_millis);
}

}  // namespace allocprof::observe
