// Decides how each allocator of a process is observed, and which step leads there. Pure, so that it can be
// tested over every order of events.
//
// The states of observation
//
// Each mapped file that has an allocator is observed in one of four ways:
//
//   uprobes   Every call traps. This is exact and puts nothing of ours in the process, so it comes first. At
//             a microsecond or more a call, it is affordable only while the process is quiet.
//   gate      Only sampled calls trap, and the live heap stays known. Placing it stops the process for a few
//             milliseconds and writes to its memory, so it waits until the process is busy, and is used only
//             where the user named the process or asked for it. It serves a shared library's malloc, and
//             Python's objects. Uprobes cannot see those, so a Python does not wait to be busy.
//   paused    The breakpoints are out, between the windows of a process that is over its budget. Frees are
//             missed, so that allocator's live heap is lost. It is the last resort: only the costly files
//             are paused, and never one that the gate is about to take over.
//   nothing   The probes could not be placed, would harm the process, or could not be paused. There is a gap.
//
//                      busy, and may have the gate
//            uprobes  ----------------------------->  gate
//             |   ^   <-----------------------------
//        over |   | a window,     --no-fast, or placing it again failed
//      budget v   | or quiet again
//            paused
//
// The Observer turns each event into a change of State, and then takes next_step() until there is none. Steps
// come in an order that keeps three promises, whenever the process forks or the daemon dies between them:
//
// - No breakpoint without a probe. One is put back only while the file's probes are held.
// - No call unseen without a gap. The ring is told of a pause before the breakpoints go, and of its end after
//   they are back. The gate comes out only once the uprobes work again.
// - No call seen twice. Where both report, the ring's reader counts one of them: see ingest/ring_reader.h.
//
// Probes that relatives share cannot be closed for one process. It is disarmed instead, and muted, so that it
// is heard of at once when another tracer's registration puts the breakpoints back.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "daemon/observe/policy.h"

namespace allocprof::observe {

enum class Method : uint8_t { kNothing, kUprobes, kGate, kPaused };

// A child's memory and settings were copied at an instant that the daemon knows only roughly.
enum class Known : uint8_t { kNo, kYes, kUnknown };

enum class Probes : uint8_t {
  kClosed,
  kHeld,
  kShared,  // Held, and found to be needed by other processes too.
  kFailed,  // Not held, and not to be tried again.
};

enum class GatePhase : uint8_t {
  kAbsent,
  kStarting,  // It was preloaded, and has not yet said what it covers.
  kPlacing,
  kActive,
  kRemoving,
  kRefused,
};

enum class WindowPhase : uint8_t {
  kContinuous,
  kBetweenWindows,
  kInWindow,
  kWaiting,  // It is new, and the machine's budget has no room for it yet.
};

struct FileState {
  bool is_held() const { return probes == Probes::kHeld || probes == Probes::kShared; }
  auto operator<=>(const FileState&) const = default;

  bool is_gateable = false;
  bool is_gated = false;   // The active gate stands in front of it.
  bool is_costly = false;  // It is paused between windows.
  Probes probes = Probes::kClosed;
  Known armed = Known::kNo;  // Its breakpoints are in.
  Known muted = Known::kNo;  // The kernel programs ignore its traps.
  bool has_trapped = false;  // While muted.
  bool has_open_window = false;
  bool cannot_disarm = false;
  // The gate samples this interpreter's objects, so its probes only add detail. They are never paused between
  // windows, which would lose the live heap; if they are costly they are dropped.
  bool is_optional = false;
  bool is_dropped = false;
};

struct State {
  auto operator<=>(const State&) const = default;

  GateUse gate_use = GateUse::kUnasked;
  GatePhase gate = GatePhase::kAbsent;
  bool wants_gate = false;    // It is busy, or the user asked; also when the gate's interval has changed.
  bool is_gate_late = false;  // It has been waited for so long that the budget comes first.
  bool is_preloaded = false;
  bool may_hold_gate = false;  // Its slots may lead to a placed gate, whatever the phase.

  WindowPhase window = WindowPhase::kContinuous;
  bool mutes_all = false;  // The kernel programs ignore every allocator, as they do for a waiting process.

  bool awaits_preload = false;  // It is `allocprof run`, whose command will start with the gate.
  bool shares_heap = false;     // Its memory is its parent's, and so are the breakpoints in it.
  bool is_unsafe = false;       // Any breakpoint or gate might kill it.
  bool has_withdrawn = false;
  bool is_leaving = false;
  std::vector<FileState> files;
};

struct Step {
  enum class Action : uint8_t {
    kOpen,
    kRelease,   // Closes the probes, and fails if others need them.
    kWithdraw,  // Closes them even so, giving the others probes of their own.
    kArm,
    kDisarm,
    kMute,
    kUnmute,  // Also ends the window that is open.
    // The rest are about the whole process.
    kWithdrawAll,
    kUnmuteAll,
    kPlaceGate,   // Starts a background job, which on_gate_placed() or on_gate_refused() ends.
    kRemoveGate,  // The same, with on_gate_removed().
  };
  Action action = Action::kOpen;
  size_t file = 0;
};

Method decide(const State& state, const FileState& file);
bool may_have_gate(const State& state);
// Whether the budget may pause the file now.
bool can_pause(const State& state, const FileState& file);
// Whether unmuting it begins a window, whose allocations are to be scaled.
bool opens_window(const State& state, const FileState& file);
bool has_costly_gateable_file(const State& state);
std::optional<Step> next_step(const State& state);
// False if the step failed and is to be tried again later.
bool note_outcome(State& state, const Step& step, bool succeeded);

// Events. `interval_changed` is against the interval that the gate was placed with.
void on_policy(State& state, GateUse use, bool interval_changed);
FileState& on_new_file(State& state, bool is_gateable, bool is_gated);
void on_stray_trap(FileState& file);
void on_gate_placed(State& state);  // Once `is_gated` is set in each file.
void on_gate_refused(State& state);
void on_gate_cancelled(State& state);  // Before its job began.
void on_gate_retry(State& state);
void on_gate_removed(State& state);
void on_objects_gated(FileState& file);
void on_objects_ungated(FileState& file);  // Once the pools' breakpoints are noted as disarmed.
// With `raced`, the parent's breakpoints or muting may have changed since the fork.
State state_of_child(const State& parent, bool inherits_probes, bool raced);

}  // namespace allocprof::observe
