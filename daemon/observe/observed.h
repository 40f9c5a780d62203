// What the Observer keeps for one process. Nothing outside this folder sees it.
#pragma once

#include <map>
#include <set>

#include "daemon/capture/watchpoints.h"
#include "daemon/observe/budget.h"
#include "daemon/observe/cost_meter.h"
#include "daemon/observe/plan.h"
#include "daemon/observe/uprobes.h"
#include "daemon/observe/window_scale.h"

namespace allocprof::observe {

// A mapped file that has something to probe.
struct ProbedFile {
  ModulePointer module;
  Catalog::EntryPointer entry;
  // Calls since then are missed unless its probes are older. 0 if none were to be seen, as before the attach.
  uint64_t mapped_at = 0;
  std::set<uint64_t> disarmed;  // The addresses whose breakpoints were taken out.
};

struct UnexaminedFile {
  process::Mapping mapping;
  uint64_t mapped_at = 0;
};

// What it has cost, and when its windows fall.
struct Spending {
  CostMeter meter;
  Budget budget;
  Budget until_busy;  // Charged only with what the gate would save.
  double gateable_cost = 0;
  struct Look {
    double traps = 0;
    double cost = 0;
    uint64_t cpu_time = 0;
  } last_look;
  int slowed_looks = 0;  // In a row.
  uint64_t began = 0;
  uint64_t measured_at = 0;

  WindowScale scale;
  WindowScale::Scale closing;  // For the window that has just ended.
  uint64_t phase_began = 0;
  uint64_t phase_ends = 0;  // 0 while it is probed continuously.
  uint64_t cpu_at_phase_start = 0;
  double cost_at_phase_start = 0;

  uint64_t trial_began = 0;
  uint64_t trial_ends = 0;  // Until then, it is watched for being busy already.
  uint64_t new_until = 0;   // Until then, it is bound by the budget for new processes.
  double start_cost = 0;
  bool waits_if_it_allocates = false;
};

struct GateRecord {
  std::optional<uint64_t> interval;
  std::vector<uint32_t> modules;  // Those that it stands in front of.
  std::string refusal;
  uint64_t address = 0;   // Of a gate that was placed; 0 for a preloaded one.
  bool is_paced = false;  // The daemon sets its rate.
  uint64_t slowdown = 0;
  uint64_t paced_at = 0;
  uint64_t cpu_when_paced = 0;
  uint64_t queued_at = 0;
  uint64_t retry_at = 0;
  uint32_t failures = 0;
  std::string announcement;
};

// The gate's part in a Python. Whether its objects count is in the image's HandOver.
struct ObjectRecord {
  uint64_t gate_address = 0;
  bool was_seen_starting = false;  // So objects from before the gate went in are missing.
  bool wants_entry = false;        // A job that puts the gate in the tables is queued.
  uint32_t entries = 0;            // How many such jobs there have been.
  uint64_t check_at = 0;
  std::set<uint64_t> retired;  // The addresses of the pools' breakpoints that were taken out.
};

struct Observed {
  process::ImagePointer image;
  PolicyPointer policy;
  PolicyPointer next_policy;  // To attach with once it has left.
  ProcessProbes probes;

  State state;
  std::vector<ProbedFile> files;  // In step with `state.files`.
  std::vector<UnexaminedFile> unexamined;
  Spending spending;
  GateRecord gate;
  ObjectRecord objects;
  std::map<uint32_t, capture::Watchpoints> watchpoints;  // By module.

  bool is_started = false;         // Until then, its attach may yet be undone.
  bool needs_settings = true;      // The kernel programs do not have its policy yet.
  uint64_t configured_at = 0;      // When they last got it.
  uint64_t probes_changed_at = 0;  // When it was last armed, disarmed, muted or unmuted.
  uint64_t exempt_at = 0;          // When next to take the machine's breakpoints out of it; 0 is never.
};

}  // namespace allocprof::observe
