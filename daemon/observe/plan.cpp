#include "daemon/observe/plan.h"

#include <algorithm>

namespace allocprof::observe {
namespace {

using Action = Step::Action;

bool must_place_gate(const State& state) {
  return state.wants_gate && may_have_gate(state) && !state.awaits_preload && !state.is_preloaded &&
         (state.gate == GatePhase::kAbsent || state.gate == GatePhase::kActive);
}

// A preloaded gate stays: its exec hooks keep the name of a file that is about to go from other programs. One
// that is merely no longer asked for stays too, since taking it out would gain nothing.
bool must_remove_gate(const State& state) {
  return state.may_hold_gate && state.gate != GatePhase::kPlacing && state.gate != GatePhase::kRemoving &&
         (state.is_leaving || state.gate_use == GateUse::kForbidden);
}

bool is_gate_coming(const State& state) {
  return state.awaits_preload || state.gate == GatePhase::kStarting || state.gate == GatePhase::kPlacing ||
         must_place_gate(state);
}

std::optional<Action> towards_uprobes(const State& state, const FileState& file) {
  if (file.probes == Probes::kClosed) return Action::kOpen;
  if (file.armed != Known::kYes) return Action::kArm;
  if (state.mutes_all) return {};
  const bool ends_window = file.has_open_window && state.window != WindowPhase::kInWindow;
  if (file.muted != Known::kNo || ends_window) return Action::kUnmute;
  return {};
}

std::optional<Action> towards_silence(const State& state, const FileState& file) {
  if (file.muted != Known::kYes) return Action::kMute;
  // Most waiting processes end before they call the allocator, and writing to each would cost the most.
  const bool can_wait = state.window == WindowPhase::kWaiting && !file.has_trapped;
  if (file.armed != Known::kNo && !can_wait) return Action::kDisarm;
  return {};
}

std::optional<Action> next_action(const State& state, const FileState& file) {
  switch (decide(state, file)) {
    case Method::kUprobes:
      return towards_uprobes(state, file);
    case Method::kPaused:
      return file.probes == Probes::kClosed ? Action::kOpen : towards_silence(state, file);
    case Method::kGate:
      if (file.has_open_window) return Action::kUnmute;
      // An interpreter's frame walker must know that these are out, so they are muted and not closed.
      if (file.is_dropped && file.muted != Known::kYes) return Action::kMute;
      if (file.is_dropped)
        return file.is_held() && !file.cannot_disarm ? towards_silence(state, file) : std::nullopt;
      if (file.probes == Probes::kHeld) return Action::kRelease;
      if (file.probes != Probes::kShared) return {};
      return file.cannot_disarm ? Action::kWithdraw : towards_silence(state, file);
    case Method::kNothing:
      break;
  }
  if (file.is_held()) return Action::kWithdraw;
  return {};
}

void note_closed(FileState& file, Probes probes) {
  file.probes = probes;
  file.armed = Known::kNo;
  file.cannot_disarm = false;
}

void note_file_outcome(State& state, FileState& file, Action action, bool succeeded) {
  switch (action) {
    case Action::kOpen:
      file.probes = succeeded ? Probes::kHeld : Probes::kFailed;
      file.armed = succeeded ? Known::kYes : Known::kNo;
      // The gate needs no uprobes on the allocator, and so may work where they do not.
      state.wants_gate |= !succeeded && file.is_gateable && state.gate == GatePhase::kAbsent;
      break;
    case Action::kRelease:
      if (succeeded) return note_closed(file, Probes::kClosed);
      file.probes = Probes::kShared;
      break;
    case Action::kWithdraw:
      return note_closed(file, decide(state, file) == Method::kGate ? Probes::kClosed : Probes::kFailed);
    case Action::kArm:
      file.armed = succeeded ? Known::kYes : Known::kUnknown;
      break;
    case Action::kDisarm:
      file.armed = succeeded ? Known::kNo : Known::kUnknown;
      file.cannot_disarm = !succeeded;
      break;
    default:
      if (!succeeded) break;
      file.has_open_window = action == Action::kUnmute && opens_window(state, file);
      file.muted = action == Action::kMute ? Known::kYes : Known::kNo;
  }
}

}  // namespace

bool may_have_gate(const State& state) {
  return state.gate_use >= GateUse::kWhenBusy && !state.is_unsafe && !state.is_leaving;
}

bool can_pause(const State& state, const FileState& file) {
  return !state.shares_heap && file.is_held() && !file.is_gated && !file.is_optional &&
         !(file.is_gateable && is_gate_coming(state) && !state.is_gate_late);
}

Method decide(const State& state, const FileState& file) {
  if (state.is_unsafe) return Method::kNothing;
  if ((file.is_gated || file.is_dropped) && !must_remove_gate(state)) return Method::kGate;
  const bool awaits_gate = file.is_gateable && is_gate_coming(state);
  if (awaits_gate && file.probes == Probes::kClosed) return Method::kGate;
  if (file.probes == Probes::kFailed || file.cannot_disarm) return Method::kNothing;
  if (state.window == WindowPhase::kWaiting) return Method::kPaused;
  // A window stays open for a gate that is coming, so that the blocks allocated in it stay known.
  const bool is_between_windows =
      state.window == WindowPhase::kBetweenWindows && file.is_costly && !state.mutes_all;
  if (is_between_windows && !(awaits_gate && !state.is_gate_late && file.muted == Known::kNo))
    return Method::kPaused;
  return Method::kUprobes;
}

bool opens_window(const State& state, const FileState& file) {
  return state.window == WindowPhase::kInWindow && file.is_costly && decide(state, file) == Method::kUprobes;
}

bool has_costly_gateable_file(const State& state) {
  return std::ranges::any_of(state.files,
                             [](const FileState& file) { return file.is_costly && file.is_gateable; });
}

std::optional<Step> next_step(const State& state) {
  if (state.shares_heap) return {};
  if (state.is_unsafe && !state.has_withdrawn) return Step{Action::kWithdrawAll};
  for (size_t file = 0; file < state.files.size() && !state.is_leaving; file++) {
    if (const auto action = next_action(state, state.files[file])) return Step{*action, file};
  }
  if (state.mutes_all && state.window != WindowPhase::kWaiting) return Step{Action::kUnmuteAll};
  if (must_remove_gate(state)) return Step{Action::kRemoveGate};
  if (must_place_gate(state)) return Step{Action::kPlaceGate};
  return {};
}

bool note_outcome(State& state, const Step& step, bool succeeded) {
  switch (step.action) {
    case Action::kWithdrawAll:
      state.has_withdrawn = true;
      for (FileState& file : state.files) note_closed(file, Probes::kFailed);
      return true;
    case Action::kUnmuteAll:
      if (!succeeded) return false;
      state.mutes_all = false;
      for (FileState& file : state.files) file.muted = Known::kNo;
      return true;
    case Action::kPlaceGate:
      state.gate = GatePhase::kPlacing;
      state.wants_gate = state.is_gate_late = false;
      return true;
    case Action::kRemoveGate:
      state.gate = GatePhase::kRemoving;
      for (FileState& file : state.files) file.is_gated = false;
      return true;
    default:
      note_file_outcome(state, state.files[step.file], step.action, succeeded);
      return succeeded ||
             (step.action != Action::kArm && step.action != Action::kMute && step.action != Action::kUnmute);
  }
}

void on_policy(State& state, GateUse use, bool interval_changed) {
  state.gate_use = use;
  if (state.gate == GatePhase::kRefused) state.gate = GatePhase::kAbsent;
  const bool has_gate = state.gate == GatePhase::kActive || state.gate == GatePhase::kPlacing;
  state.wants_gate = has_gate ? interval_changed : use == GateUse::kFromStart;
  // Its interval can be changed only by placing it again, which is no longer allowed.
  if (has_gate && interval_changed && use == GateUse::kUnasked) state.gate_use = GateUse::kForbidden;
}

FileState& on_new_file(State& state, bool is_gateable, bool is_gated) {
  return state.files.emplace_back(FileState{
      .is_gateable = is_gateable, .is_gated = is_gated, .muted = state.mutes_all ? Known::kYes : Known::kNo});
}

void on_stray_trap(FileState& file) {
  if (!file.is_held() || file.muted != Known::kYes) return;
  file.armed = Known::kYes;
  file.has_trapped = true;
}

void on_gate_placed(State& state) {
  state.gate = GatePhase::kActive;
  state.may_hold_gate = !state.is_preloaded;
  for (FileState& file : state.files) file.is_costly &= !file.is_gated;
}

void on_gate_refused(State& state) {
  state.gate = GatePhase::kRefused;
  state.is_preloaded = false;
  for (FileState& file : state.files) file.is_gated = false;
}

void on_gate_cancelled(State& state) {
  state.gate =
      std::ranges::any_of(state.files, &FileState::is_gated) ? GatePhase::kActive : GatePhase::kAbsent;
}

void on_gate_retry(State& state) {
  state.gate = GatePhase::kAbsent;
  state.wants_gate = true;
}

void on_gate_removed(State& state) {
  state.gate = GatePhase::kAbsent;
  state.may_hold_gate = false;
}

void on_objects_gated(FileState& file) {
  file.is_optional = true;
  file.is_costly = false;
}

void on_objects_ungated(FileState& file) {
  file.is_optional = file.is_dropped = false;
  if (file.is_held()) file.armed = Known::kUnknown;
}

State state_of_child(const State& parent, bool inherits_probes, bool raced) {
  State child = parent;
  // A job on the parent does nothing for the child, which needs its own.
  if (child.gate == GatePhase::kPlacing || child.gate == GatePhase::kRemoving) {
    child.wants_gate |= child.gate == GatePhase::kPlacing;
    on_gate_cancelled(child);
  }
  if (child.window != WindowPhase::kWaiting) child.window = WindowPhase::kContinuous;
  for (FileState& file : child.files) {
    file.is_costly = file.has_open_window = file.has_trapped = false;
    if (raced) file.muted = Known::kUnknown;
    if (raced && file.is_held()) file.armed = Known::kUnknown;
    if (!inherits_probes && file.is_held()) note_closed(file, Probes::kClosed);
  }
  return child;
}

}  // namespace allocprof::observe
