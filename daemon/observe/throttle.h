// Keeps each process, and under --all their sum, within the overhead budget, by probing a process that is
// over it only in short, randomly timed windows.
#pragma once

#include <map>
#include <random>

#include "daemon/capture/trap_cost.h"
#include "daemon/observe/machine_budget.h"
#include "daemon/observe/targets.h"
#include "daemon/observe/uprobes.h"

namespace allocprof {

class Throttle {
 public:
  Throttle(capture::Kernel& kernel, Targets& targets, Prober& prober, heap::Ledger& ledger);
  Throttle(const Throttle&) = delete;
  Throttle& operator=(const Throttle&) = delete;
  ~Throttle();

  void set_machine_budget(double share_per_core);
  // Also after its policy has changed.
  void start(Target& target, uint64_t now);
  void on_fork(const Target& parent, Target& child, bool born_paused, uint64_t time);
  // The image is about to end, with this usage.
  void settle(Target& target, const ap_usage& usage, uint64_t time);
  void on_exec(Target& target, bool born_paused, uint64_t time);
  void on_report(Target& target, const ap_report& report);
  // For a target that now has the gate, which keeps its own pace.
  void end_windows(Target& target);
  bool is_over_budget(const Target& target) const;
  // Brings the image's figures about its capture up to date.
  void describe(Target& target);

  // Returns when to call again; UINT64_MAX if there is no need.
  uint64_t run_timers(uint64_t now);
  // New processes are starting unprobed, so the daemon need not wake for each of their mappings.
  bool is_crowded() const { return kernel_.programs().globals().is_crowded != 0; }
  void calibrate_once();

 private:
  void charge(Target& target, const ap_usage& usage, uint64_t time);
  bool has_probes_to_pause(const Target& target) const;
  void charge_now(Target& target);
  void welcome(Target& target, uint64_t time);
  void begin_waiting(Target& target, uint64_t time);
  void make_wait(Target& target);
  Result<> disarm(Target& target);
  void stop_waiting(Target& target, uint64_t now);
  void count_spenders(uint64_t now);
  void begin_phase(Target& target, Allowance::Phase phase, uint64_t now);
  void end_probed_time(Target& target);
  void switch_off(Target& target, uint64_t now);
  void open_window(Target& target);
  void schedule(const Target& target, uint64_t at);
  static void update_image(Target& target, uint64_t now);

  capture::Kernel& kernel_;
  Targets& targets_;
  Prober& prober_;
  heap::Ledger& ledger_;
  capture::MachineBudget machine_;
  uint64_t spenders_counted_at_ = 0;
  struct Timer {
    Pid pid = 0;
    uint64_t phase_began = 0;  // The timer is void once that phase is over.
  };
  std::multimap<uint64_t, Timer> timers_;
  std::minstd_rand random_{std::random_device()()};

  bool has_calibrated_ = false;
  std::atomic<double> entry_nanos_{capture::TrapCost{}.entry_nanos};
  std::atomic<double> return_nanos_{capture::TrapCost{}.return_nanos};
};

}  // namespace allocprof
