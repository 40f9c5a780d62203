// Runs the plan against a model of the kernel and the process, over every order of events and every outcome
// of every step, until no new state turns up.
#include "daemon/observe/plan.h"

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <set>

namespace allocprof::observe {
namespace {

using Action = Step::Action;

// What is really so for one file, whatever the State believes. File 0 is a malloc, and file 1 a collector.
struct Truth {
  auto operator<=>(const Truth&) const = default;

  bool has_probe = false;
  bool has_breakpoint = false;
  bool is_muted = false;
  bool is_admitted = false;  // The profile says that calls are being missed now.
};

// The lines of the events, and the numbers of the steps, that led to a world. It takes no part in
// comparisons.
struct Trail {
  bool operator==(const Trail&) const { return true; }
  std::strong_ordering operator<=>(const Trail&) const { return std::strong_ordering::equal; }

  std::string text;
};

struct World {
  auto operator<=>(const World&) const = default;

  State state;
  std::vector<Truth> files;
  bool gate_samples = false;
  bool reader_counts_gate = false;
  bool is_before_ready = true;  // Nothing is promised until the first steps and jobs of an attach are done.
  bool may_have_gate = false;   // Some policy so far has allowed it.
  Trail trail;
};

// A second file multiplies the states by thousands, so with one, no step fails and the process does not fork.
class Explorer {
 public:
  explicit Explorer(bool with_collector) : with_collector_(with_collector) {}

  void explore(const World& start) {
    apply(start);
    while (!unexplored_.empty() && !testing::Test::HasFailure()) {
      const World world = std::move(unexplored_.front());
      unexplored_.pop_front();
      for_each_event(world);
    }
  }
  const std::set<World>& resting_states() const { return seen_; }

 private:
  static bool is_seen_by_uprobes(const Truth& file) {
    return file.has_probe && file.has_breakpoint && !file.is_muted;
  }

  // These hold between any two steps.
  static void check(const World& world) {
    EXPECT_TRUE(world.may_have_gate || !world.gate_samples);
    for (size_t at = 0; at < world.files.size(); at++) {
      const Truth& file = world.files[at];
      EXPECT_TRUE(file.has_probe || !file.has_breakpoint)
          << "a breakpoint without a probe:" << world.trail.text;
      const bool is_gates_turn = at == 0 && world.reader_counts_gate;
      const int times_counted = is_gates_turn ? world.gate_samples : is_seen_by_uprobes(file);
      const bool is_excused = file.is_admitted || world.is_before_ready || world.state.is_leaving ||
                              world.state.is_unsafe || (world.state.mutes_all && file.is_muted);
      EXPECT_TRUE(times_counted == 1 || is_excused)
          << "a call unseen without a gap, in file " << at << ":" << world.trail.text;
    }
  }

  // These hold once there is no step left to take.
  static void check_at_rest(const World& world) {
    const State& state = world.state;
    for (size_t at = 0; at < world.files.size() && !state.is_leaving; at++) {
      const Truth& file = world.files[at];
      const Method method = decide(state, state.files[at]);
      EXPECT_TRUE(method != Method::kUprobes || is_seen_by_uprobes(file)) << world.trail.text;
      const bool is_lazy = state.window == WindowPhase::kWaiting && !state.files[at].has_trapped;
      EXPECT_TRUE(method == Method::kUprobes || !file.has_breakpoint || is_lazy)
          << "traps that count for nothing:" << world.trail.text;
      EXPECT_FALSE(at == 0 && world.gate_samples && world.reader_counts_gate && is_seen_by_uprobes(file))
          << "a call seen twice:" << world.trail.text;
    }
    const bool has_job = state.gate == GatePhase::kPlacing || state.gate == GatePhase::kRemoving;
    if (!has_job && (state.is_leaving || state.gate_use == GateUse::kForbidden))
      EXPECT_FALSE(world.gate_samples) << world.trail.text;
  }

  static bool can_fail(Action action) {
    return action != Action::kWithdraw && action != Action::kWithdrawAll && action != Action::kPlaceGate &&
           action != Action::kRemoveGate;
  }

  static void carry_out(World& world, const Step& step, bool succeeds) {
    Truth unused;
    Truth& file = step.file < world.files.size() ? world.files[step.file] : unused;
    const auto close = [](Truth& one) { one.has_probe = one.has_breakpoint = false; };
    const bool is_gated = step.file == 0 && world.reader_counts_gate;
    switch (step.action) {
      case Action::kOpen:
        file.has_probe = file.has_breakpoint = succeeds;
        file.is_admitted = !succeeds || file.is_muted;
        break;
      case Action::kRelease:
        if (succeeds) close(file);
        break;
      case Action::kWithdraw:
        close(file);
        break;
      case Action::kArm:
        file.has_breakpoint |= succeeds;
        break;
      case Action::kDisarm:
        file.has_breakpoint &= !succeeds;
        file.is_admitted |= !succeeds && !is_gated;
        break;
      case Action::kMute:
        file.is_muted |= succeeds;
        file.is_admitted |= succeeds && decide(world.state, world.state.files[step.file]) == Method::kPaused;
        break;
      case Action::kUnmute:
        file.is_muted &= !succeeds;
        file.is_admitted &= !succeeds;
        break;
      case Action::kWithdrawAll:
        for (Truth& one : world.files) close(one);
        break;
      case Action::kUnmuteAll:
        for (Truth& one : world.files) one.is_muted &= !succeeds;
        break;
      case Action::kRemoveGate:
        world.reader_counts_gate &= world.state.is_leaving;
        break;
      case Action::kPlaceGate:
        break;
    }
  }

  void rest(World world, bool has_finished) {
    if (has_finished) check_at_rest(world);
    world.is_before_ready &= !has_finished || world.state.gate == GatePhase::kPlacing;
    if (seen_.insert(world).second) unexplored_.push_back(std::move(world));
  }

  void apply(const World& world, int steps = 0) {
    ASSERT_LT(steps, 20) << "the steps go round in a circle:" << world.trail.text;
    const auto step = next_step(world.state);
    if (!step) return rest(world, true);
    for (const bool succeeds : {true, false}) {
      if (!succeeds && (with_collector_ || !can_fail(step->action))) continue;
      World next = world;
      next.trail.text +=
          " step" + std::to_string(static_cast<int>(step->action)) + (succeeds ? "" : "(fails)");
      carry_out(next, *step, succeeds);
      const bool goes_on = note_outcome(next.state, *step, succeeds);
      check(next);
      goes_on ? apply(next, steps + 1) : rest(next, false);
    }
  }

  void try_event(World world, const std::function<void(World&)>& event, int line = __builtin_LINE()) {
    world.trail.text += " line" + std::to_string(line);
    event(world);
    check(world);
    apply(world);
  }

  void for_each_gate_event(const World& from) {
    if (from.state.gate == GatePhase::kRefused)
      try_event(from, [](World& world) { on_gate_retry(world.state); });
    if (from.state.gate == GatePhase::kRemoving) {
      try_event(from, [](World& world) {
        world.gate_samples = false;
        on_gate_removed(world.state);
      });
    }
    if (from.state.gate != GatePhase::kPlacing) return;
    if (!may_have_gate(from.state)) try_event(from, [](World& world) { on_gate_cancelled(world.state); });
    try_event(from, [](World& world) {
      world.gate_samples = world.reader_counts_gate = world.state.files[0].is_gated = true;
      world.files[0].is_admitted = world.state.files[0].probes == Probes::kFailed;
      on_gate_placed(world.state);
    });
    try_event(from, [](World& world) {
      // Placing it again has stopped the gate that was there.
      world.files[0].is_admitted |= std::exchange(world.reader_counts_gate, false);
      world.gate_samples = false;
      on_gate_refused(world.state);
    });
  }

  void for_each_budget_event(const World& from) {
    const auto move_to = [&](WindowPhase phase) {
      try_event(from, [phase](World& world) {
        world.state.window = phase;
        for (FileState& file : world.state.files) file.is_costly &= phase != WindowPhase::kContinuous;
      });
    };
    if (from.state.window == WindowPhase::kBetweenWindows) move_to(WindowPhase::kInWindow);
    if (from.state.window == WindowPhase::kInWindow) move_to(WindowPhase::kBetweenWindows);
    if (from.state.window != WindowPhase::kContinuous) move_to(WindowPhase::kContinuous);
    for (size_t at = 0; at < from.files.size(); at++) {
      if (from.files[at].has_breakpoint != from.files[at].has_probe &&
          from.state.files[at].muted == Known::kYes) {
        try_event(from, [at](World& world) {
          world.files[at].has_breakpoint = true;
          on_stray_trap(world.state.files[at]);
        });
      }
      if (from.state.window == WindowPhase::kWaiting || !can_pause(from.state, from.state.files[at]))
        continue;
      try_event(from, [at](World& world) {
        world.state.files[at].is_costly = true;
        if (world.state.window == WindowPhase::kContinuous) world.state.window = WindowPhase::kBetweenWindows;
      });
    }
  }

  // The exploration goes on in the child, which may have been copied before the parent's last steps.
  void for_each_fork(const World& from) {
    for (const bool inherits : {true, false}) {
      for (const bool is_stale : {true, false}) {
        try_event(from, [&](World& world) {
          world.state = state_of_child(world.state, inherits, true);
          for (size_t at = 0; at < world.files.size(); at++) {
            Truth& file = world.files[at];
            const bool is_gated = at == 0 && world.reader_counts_gate;
            if (is_stale && file.has_probe && is_gated) file = {true, true, false, file.is_admitted};
            file.is_admitted |= !inherits && !is_gated;
            if (!inherits) file.has_probe = file.has_breakpoint = false;
          }
        });
      }
    }
  }

  void for_each_event(const World& from) {
    apply(from);
    for_each_gate_event(from);
    if (from.state.is_leaving) return;
    for_each_budget_event(from);
    if (!with_collector_) for_each_fork(from);
    for (const GateUse use :
         {GateUse::kForbidden, GateUse::kUnasked, GateUse::kWhenBusy, GateUse::kFromStart}) {
      for (const bool interval_changed : {false, true}) {
        try_event(from, [&](World& world) {
          world.may_have_gate |= use >= GateUse::kWhenBusy;
          on_policy(world.state, use, interval_changed);
        });
      }
    }
    if (from.state.gate == GatePhase::kAbsent)
      try_event(from, [](World& world) { world.state.wants_gate = true; });
    if (from.state.gate == GatePhase::kPlacing && with_collector_)
      try_event(from, [](World& world) { world.state.is_gate_late = true; });
    try_event(from, [](World& world) { world.state.is_leaving = true; });
    if (!with_collector_ || from.files.size() > 1) return;
    try_event(from, [](World& world) {
      on_new_file(world.state, false, false);
      world.files.push_back({.is_muted = world.state.mutes_all, .is_admitted = true});
    });
  }

  bool with_collector_;
  std::set<World> seen_;
  std::deque<World> unexplored_;
};

World with_malloc(State state) {
  World world{std::move(state), {{}}};
  world.files[0].is_muted = world.state.mutes_all;
  world.may_have_gate = world.state.gate_use >= GateUse::kWhenBusy;
  on_new_file(world.state, true, false);
  return world;
}

// Returns the ways in which the files were observed together.
std::set<std::vector<Method>> explore(bool with_collector) {
  Explorer explorer(with_collector);
  explorer.explore(with_malloc({.gate_use = GateUse::kForbidden}));
  explorer.explore(with_malloc({.gate_use = GateUse::kFromStart, .wants_gate = true}));
  explorer.explore(with_malloc({.window = WindowPhase::kWaiting, .mutes_all = true}));
  std::set<std::vector<Method>> reached;
  for (const World& world : explorer.resting_states()) {
    std::vector<Method> methods;
    methods.reserve(world.files.size());
    for (const FileState& file : world.state.files) methods.push_back(decide(world.state, file));
    reached.insert(methods);
  }
  testing::Test::RecordProperty("states", static_cast<int>(explorer.resting_states().size()));
  return reached;
}

TEST(Plan, KeepsItsPromisesOverEveryOrderOfEventsForksAndFailures) { EXPECT_EQ(explore(false).size(), 4U); }

TEST(Plan, KeepsThemForAMallocAndACollectorTogether) {
  const auto reached = explore(true);
  EXPECT_TRUE(reached.contains({Method::kGate, Method::kPaused}));
  EXPECT_TRUE(reached.contains({Method::kUprobes, Method::kPaused}));
  EXPECT_TRUE(reached.contains({Method::kPaused, Method::kUprobes}));
}

TEST(Plan, GivesAnUnsafeProcessNeitherProbesNorTheGate) {
  State state{.gate_use = GateUse::kFromStart, .wants_gate = true, .is_unsafe = true};
  on_new_file(state, true, false);
  const Step step = next_step(state).value();
  EXPECT_EQ(step.action, Action::kWithdrawAll);
  note_outcome(state, step, true);
  on_new_file(state, false, false);
  EXPECT_FALSE(next_step(state));
}

}  // namespace
}  // namespace allocprof::observe
