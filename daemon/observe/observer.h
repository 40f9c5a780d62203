// The one owner of how each process is observed, and the only part of the daemon that writes to targets.
// Each event changes a process's State, and apply() then takes the steps that plan.h asks for.
//
// Its methods are divided among files by the kind of event; the list of private ones says which is where.
#pragma once

#include <absl/container/node_hash_map.h>

#include <deque>
#include <random>

#include "daemon/inject/exec_hold.h"
#include "daemon/observe/gate_jobs.h"
#include "daemon/observe/machine_budget.h"
#include "daemon/observe/observed.h"
#include "daemon/process/modules.h"
#include "daemon/runtimes/sampler.h"

namespace allocprof::observe {

using process::Image;
using process::ImagePointer;

// What the Observer needs from the side that counts.
class Accounts {
 public:
  virtual ~Accounts() = default;
  // Opens a record for a process that is running already.
  virtual ImagePointer adopt(Pid pid, Pid parent) = 0;
  virtual void end(Image& image, Image::End how, uint64_t time) = 0;
  // Has a random sample of about `most` of those blocks stand for them all, if there are more.
  virtual void thin_out(Image& image, const std::set<uint8_t>& allocators, size_t most) = 0;
  virtual std::vector<uint64_t> live_blocks(const Image& image, const std::set<uint8_t>& allocators) = 0;
  // The frees of that allocator's live blocks will not be seen.
  virtual void lose_track(const Image& image, uint8_t allocator) = 0;
};

class Observer {
 public:
  struct Options {
    std::optional<capture::Mechanism> mechanism;
    std::vector<std::string> only_files;  // If there are any, no other file is probed.
    Post post;
    std::function<void(const std::string&)> announce;  // Tells the user what was done to a process.
  };

  Observer(capture::Kernel& kernel, process::Modules& modules, runtimes::Registry& registry,
           Accounts& accounts, Options options);
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  ~Observer();

  // ---- Choosing processes

  // Begins to follow a running process, and touches nothing in it until set_policy(). False if it is followed
  // already, and its fork is still in the ring.
  Result<bool> add(Pid pid, const PolicyPointer& policy, bool awaits_launch);
  void set_policy(Pid pid, const PolicyPointer& policy);
  // Takes a while, since the gate must come out first. One that never had set_policy() leaves no record.
  void remove(Pid pid);
  // Turns --all on or, with null, off.
  Result<> set_machine_policy(PolicyPointer policy);
  // For the process that `allocprof run` has waiting. The first returns the file to preload.
  Result<std::string> prepare_preload(Pid launcher);
  Result<> hold_opens(Pid launcher);

  PolicyPointer policy_of(Pid pid) const;  // Null unless it is observed and is not leaving.
  const Image* image_of(Pid pid) const;
  std::vector<Pid> pids() const;
  // Whether all that was asked for it has been done, or has failed.
  bool is_settled(Pid pid) const;
  bool has_leavers() const { return !leaving_.empty(); }
  bool is_empty() const { return observed_.empty() && gate_jobs_.is_idle(); }
  std::string gate_announcement(Pid pid) const;
  // Whether the first `files` that the catalog was asked about have been examined and acted on.
  bool has_taken_in(uint64_t files) const { return files_taken_in_ >= files; }
  Catalog& catalog() { return catalog_; }

  // ---- What the ring's reader has found: see ingest/facts.h

  void on_fork(const ImagePointer& parent_image, const ImagePointer& image, const ap_fork& event);
  void on_exec(const ImagePointer& former, const ImagePointer& image, const ap_header& header,
               const ap_usage& former_usage, bool has_mappings);
  void on_exit(const Image& image, const ap_usage& usage, uint64_t time);
  void on_main_thread_exit(const Image& image);
  void on_mapping(const Image& image, const process::Mapping& mapping, uint64_t time);
  void on_usage(const Image& image, const ap_report& report);
  void on_gate_notice(const Image& image, const ap_gate_notice& notice);
  void on_sampler_report(const Image& image, uint32_t module, runtimes::Sampler& sampler,
                         std::span<const std::byte> record);
  void on_probes_retired(const Image& image, uint32_t module, uint64_t roles);

  // ---- Repairs after lost events

  // Takes up an image from /proc, if the kernel programs still track it.
  void recover(Pid pid, uint32_t generation, uint64_t time);
  // Ends an image whose exit was never reported.
  void end_unseen(Pid pid, uint32_t generation, uint64_t time);
  void rescan_all(uint64_t time);

  // ---- Time and reports

  // Returns when to call again; UINT64_MAX if there is no need.
  uint64_t run_timers(uint64_t now);
  // Four times a second.
  void tick(uint64_t now);
  void release_unused(uint64_t now);
  // New processes are starting unprobed, so the daemon need not wake for each of their mappings.
  bool is_limiting_starts() const { return kernel_.programs().globals().is_limiting_starts != 0; }
  // Brings a running image's cost, mode and losses up to date.
  void describe(const Image& image);
  std::set<capture::Mechanism> mechanisms() const;

 private:
  struct HeldOpen {
    inject::ExecHold* hold = nullptr;
    inject::ExecHold::Open open;
    ModulePointer module;
  };

  // observer.cpp
  Observed* find(Pid pid);
  Observed* find(const Image& image);
  Result<Observed*> adopt(Pid pid, uint32_t generation, const PolicyPointer& policy, bool awaits_launch);
  void begin_image(Observed& observed, const ImagePointer& image, uint64_t time);
  void end_image(Observed& observed, const ap_usage& usage, uint64_t time);
  void forget(Pid pid);
  void finish_leaving();
  void end_leavers(const std::vector<ImagePointer>& images);

  // files.cpp
  void rescan(Observed& observed, uint64_t since);
  void note_mapping(Observed& observed, const process::Mapping& mapping, uint64_t mapped_at);
  void note_moved_code(Observed& observed, uint64_t since);
  void note_hazard(Observed& observed, const std::string& hazard);
  void add_file(Observed& observed, const UnexaminedFile& file, const Catalog::EntryPointer& entry);
  void on_examined();

  // steps.cpp
  void apply(Observed& observed);
  bool take(Observed& observed, const Step& step);
  bool open(Observed& observed, ProbedFile& file);
  void withdraw(Observed& observed, const capture::ProbeSet* set);
  bool arm(Observed& observed, const ProbedFile& file);
  bool disarm(Observed& observed, size_t index);
  bool mute(Observed& observed, size_t index);
  bool unmute(Observed& observed, size_t index);
  bool set_paused(const Observed& observed, uint8_t allocator, bool paused, uint16_t flags);
  std::optional<ap_process> kernel_entry(const Observed& observed) const;
  static std::vector<capture::BreakpointSite> sites_of(const Observed& observed, const ProbedFile& file);

  // budgeting.cpp
  static void set_budgets(Observed& observed, uint64_t now);
  void charge(Observed& observed, const ap_usage& usage, uint64_t time);
  void measure(Observed& observed);
  void review(Observed& observed);
  void calibrate_once();
  void look_for_slowed(Observed& observed, uint64_t now);
  void begin_trial(Observed& observed);
  void end_trial(Observed& observed, uint64_t now);
  void begin_phase(Observed& observed, WindowPhase phase, uint64_t ends);
  void begin_waiting(Observed& observed);
  void begin_gap(Observed& observed);
  void end_phase(Observed& observed, uint64_t now);
  void end_window(Observed& observed, uint64_t now);
  void on_timer(Observed& observed, uint64_t now);
  void wake_at(const Observed& observed, uint64_t time) { timers_.insert({time, observed.image->pid}); }
  void count_spenders(uint64_t now);

  // gating.cpp
  void queue_gate_job(Observed& observed);
  void start_gate_job();
  std::vector<uint64_t> blocks_for_gate(Pid pid);
  void on_placement(Pid pid, const Result<inject::PlacedGate>& placement);
  void on_removal(Pid pid, const Result<>& removal);
  void pace_gate(Observed& observed, uint64_t now);
  void note_gated(Observed& observed, uint64_t code_address);
  void begin_gate(Observed& observed);
  void refuse_gate(Observed& observed, const Error& reason);

  // object_gating.cpp
  static GateUse gate_use_of(const Observed& observed);
  void note_object_heap(Observed& observed);
  void want_object_gate(Observed& observed);
  void on_python_status(Observed& observed, const inject::PythonStatus& status);
  void begin_objects(Observed& observed, uint64_t code_address);
  void end_objects(Observed& observed);
  static void retire_pool_probes(Observed& observed);
  std::vector<uint64_t> objects_for_gate(const Observed& observed);
  void drop_costly_probes(Observed& observed, size_t index, uint64_t now);
  void check_objects(Observed& observed, uint64_t now);
  void start_python_job(Observed& observed);
  void announce_objects(Observed& observed, double pause_millis) const;

  // held_opens.cpp
  void serve_held_opens();
  bool prepare_for(const HeldOpen& held);
  bool will_be_gated(const Observed& observed, const ModulePointer& module, const Catalog::Entry& entry);

  capture::Kernel& kernel_;
  process::Modules& modules_;
  runtimes::Registry& registry_;
  Accounts& accounts_;
  const Options options_;
  const bool return_probes_pass_shadow_stacks_;

  Uprobes uprobes_;
  absl::node_hash_map<Pid, Observed> observed_;
  PolicyPointer machine_policy_;
  PolicyPointer latest_policy_;
  std::set<Pid> awaiting_files_;
  uint64_t files_taken_in_ = 0;
  std::vector<std::pair<ImagePointer, UnexaminedFile>> unexamined_of_ended_;
  std::set<Pid> leaving_;
  bool is_ending_leavers_ = false;
  bool has_disarmed_leaver_ = false;

  MachineBudget machine_budget_;
  uint64_t spenders_counted_at_ = 0;
  std::multimap<uint64_t, Pid> timers_;
  std::minstd_rand random_{std::random_device()()};
  bool has_calibrated_ = false;
  std::atomic<double> least_trap_nanos_ = 500;  // That of recent processors, until it is measured.

  std::vector<std::unique_ptr<inject::ExecHold>> holds_;
  Fd launch_mounts_;
  std::vector<HeldOpen> held_opens_;
  std::deque<Pid> gate_queue_;
  ImagePointer gate_job_image_;
  GateJobs gate_jobs_;
  Catalog catalog_;
};

}  // namespace allocprof::observe
