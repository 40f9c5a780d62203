// Processes that come and go: attaches, detaches, forks, execs and exits.
#include "daemon/observe/observer.h"

#include <fcntl.h>

#include <algorithm>

#include "base/clock.h"
#include "base/files.h"
#include "daemon/capture/features.h"
#include "daemon/observe/hazards.h"
#include "daemon/observe/report.h"

namespace allocprof::observe {

using capture::Mechanism;
using process::Remark;

Observer::Observer(capture::Kernel& kernel, process::Modules& modules, runtimes::Registry& registry,
                   Accounts& accounts, Options options)
    : kernel_(kernel),
      modules_(modules),
      registry_(registry),
      accounts_(accounts),
      options_(std::move(options)),
      return_probes_pass_shadow_stacks_(capture::return_probes_pass_shadow_stacks()),
      uprobes_(kernel, options_.mechanism),
      gate_jobs_(kernel, options_.post),
      catalog_(kernel.programs(), registry, options_.only_files,
               [this] { options_.post([this] { on_examined(); }); }) {}

// The calibration writes to a member.
Observer::~Observer() { kernel_.background().wait_for_earlier_jobs(); }

Observed* Observer::find(Pid pid) {
  const auto found = observed_.find(pid);
  return found == observed_.end() ? nullptr : &found->second;
}

Observed* Observer::find(const Image& image) {
  Observed* observed = find(image.pid);
  return observed != nullptr && observed->image.get() == &image ? observed : nullptr;
}

PolicyPointer Observer::policy_of(Pid pid) const {
  const auto found = observed_.find(pid);
  if (found == observed_.end()) return nullptr;
  return found->second.state.is_leaving ? found->second.next_policy : found->second.policy;
}

const Image* Observer::image_of(Pid pid) const {
  const auto found = observed_.find(pid);
  return found == observed_.end() ? nullptr : found->second.image.get();
}

std::vector<Pid> Observer::pids() const {
  std::vector<Pid> pids;
  for (const auto& [pid, observed] : observed_) {
    if (!observed.state.is_leaving || observed.next_policy) pids.push_back(pid);
  }
  return pids;
}

bool Observer::is_settled(Pid pid) const {
  const auto found = observed_.find(pid);
  if (found == observed_.end()) return true;
  const Observed& observed = found->second;
  const GatePhase gate = observed.state.gate;
  return !observed.state.is_leaving && !observed.needs_settings && observed.unexamined.empty() &&
         observed.spending.trial_ends == 0 &&
         (observed.image->shares_heap() || (gate != GatePhase::kPlacing && gate != GatePhase::kRemoving));
}

std::string Observer::gate_announcement(Pid pid) const {
  const auto found = observed_.find(pid);
  return found == observed_.end() ? "" : found->second.gate.announcement;
}

std::set<Mechanism> Observer::mechanisms() const {
  std::set<Mechanism> mechanisms;
  for (const auto& [pid, observed] : observed_) mechanisms.insert(observed.probes.mechanism);
  if (mechanisms.empty()) mechanisms.insert(uprobes_.mechanism_for({}));
  return mechanisms;
}

// Keeps what outlives an exec: its policy, its perf events and its budget.
void Observer::begin_image(Observed& observed, const ImagePointer& image, uint64_t time) {
  observed.image = image;
  image->is_hidden_unless_probed = !options_.only_files.empty() && observed.policy->everywhere;
  observed.state = {.gate_use = observed.policy->gate, .is_leaving = observed.state.is_leaving};
  observed.files.clear();
  observed.gate = {};
  observed.objects = {};
  observed.watchpoints.clear();
  observed.exempt_at = 0;
  observed.spending = {.meter = CostMeter(time), .budget = observed.spending.budget, .began = time};
  set_budgets(observed, time);
  if (observed.policy->may_wait() && image->origin != Image::Origin::kAttach)
    observed.spending.new_until = time + MachineBudget::kNewForNanos;
  if (!return_probes_pass_shadow_stacks_ && image->origin != Image::Origin::kFork)
    note_hazard(observed, hazard_of_shadow_stack(image->pid));
}

void Observer::end_image(Observed& observed, const ap_usage& usage, uint64_t time) {
  charge(observed, usage, time);
  report(observed, time);
  if (observed.state.gate == GatePhase::kPlacing &&
      std::ranges::any_of(observed.files, [](const ProbedFile& file) { return file.mapped_at != 0; }))
    observed.image->remarks.add(Remark::kEndedUnprobed);
  for (UnexaminedFile& file : std::exchange(observed.unexamined, {}))
    unexamined_of_ended_.emplace_back(observed.image, std::move(file));
}

void Observer::forget(Pid pid) {
  observed_.erase(pid);
  leaving_.erase(pid);
  if (!observed_.empty()) return;
  held_opens_.clear();
  holds_.clear();
}

Result<Observed*> Observer::adopt(Pid pid, uint32_t generation, const PolicyPointer& policy,
                                  bool awaits_launch) {
  // Had it exited just before it was tracked, no event would ever say so.
  const auto status = process::read_status(pid);
  if (!status || !status->has_memory) return fail("the process has ended", ESRCH);
  auto probes = uprobes_.start(pid, *policy, awaits_launch);
  if (!probes) return fail(probes.error());
  const uint64_t now = monotonic_nanos();
  if (const Observed* former = find(pid)) end_unseen(pid, former->image->generation, now);

  const ImagePointer image = accounts_.adopt(pid, status->parent);
  image->generation = generation;
  image->awaits_launch = awaits_launch;
  image->read_from_proc();
  Observed& observed = observed_[pid];
  observed.policy = policy;
  observed.probes = std::move(*probes);
  begin_image(observed, image, now);
  observed.state.awaits_preload = awaits_launch && policy->preloads;
  return &observed;
}

Result<bool> Observer::add(Pid pid, const PolicyPointer& policy, bool awaits_launch) {
  if (find(pid) != nullptr) return false;
  const auto generation = kernel_.programs().track(pid, policy->kernel_settings(0));
  if (!generation && generation.error().code == EEXIST) return false;
  if (!generation) return fail("too many processes are being profiled; detach some", generation.error().code);
  const auto adopted = adopt(pid, *generation, policy, awaits_launch);
  if (adopted) return true;
  kernel_.programs().untrack(pid);
  return fail(adopted.error());
}

void Observer::set_policy(Pid pid, const PolicyPointer& policy) {
  Observed* observed = find(pid);
  if (observed == nullptr) return;
  const Policy& old = *observed->policy;
  // Which functions get probes, and whether children inherit them, is fixed when they are placed.
  const bool needs_new_probes = observed->probes.mechanism != Mechanism::kEverywhere &&
                                (old.follow_children != policy->follow_children ||
                                 (!policy->pools.empty() && old.pools != policy->pools));
  if (needs_new_probes || observed->state.is_leaving) {
    remove(pid);
    observed->next_policy = policy;
    return;
  }
  latest_policy_ = observed->policy = policy;
  observed->needs_settings = true;
  observed->image->is_hidden_unless_probed = !options_.only_files.empty() && policy->everywhere;
  on_policy(observed->state, gate_use_of(*observed), observed->gate.interval != policy->interval);
  want_object_gate(*observed);
  const uint64_t now = monotonic_nanos();
  set_budgets(*observed, now);
  if (!std::exchange(observed->is_started, true)) {
    measure(*observed);
    rescan(*observed, 0);
  } else if (observed->state.window == WindowPhase::kBetweenWindows ||
             observed->state.window == WindowPhase::kInWindow) {
    observed->state.wants_gate |= has_costly_gateable_file(observed->state);
    if (!observed->spending.budget.is_overdrawn()) wake_at(*observed, observed->spending.phase_ends = now);
  }
  apply(*observed);
}

void Observer::remove(Pid pid) {
  Observed* observed = find(pid);
  if (observed == nullptr) return;
  observed->image->awaits_launch |= !observed->is_started;
  report(*observed, monotonic_nanos());
  observed->state.is_leaving = true;
  observed->image->growth.seen_until = monotonic_nanos();
  observed->next_policy = nullptr;
  leaving_.insert(pid);
  apply(*observed);
}

// They go together, so that probes which only they share are closed and need not be disarmed.
void Observer::finish_leaving() {
  const auto is_free = [&](Pid pid) {
    const Observed& observed = observed_.at(pid);
    const bool has_job = (gate_job_image_ && gate_job_image_->pid == pid) ||
                         observed.state.gate == GatePhase::kPlacing || observed.state.may_hold_gate;
    return observed.image->shares_heap() || !has_job;
  };
  // One that has just come to own its parent's memory owns the gate in it too.
  for (const Pid pid : leaving_) apply(observed_.at(pid));
  if (leaving_.empty() || is_ending_leavers_ || !std::ranges::all_of(leaving_, is_free)) return;
  std::vector<ImagePointer> images;
  for (const Pid pid : leaving_) {
    images.push_back(observed_.at(pid).image);
    describe(*images.back());
    kernel_.programs().untrack(pid);
  }
  // A last fork may still be in the ring. Its child is tracked, and leaves in the next round.
  is_ending_leavers_ = true;
  options_.post([this, images] {
    is_ending_leavers_ = false;
    end_leavers(images);
  });
}

void Observer::end_leavers(const std::vector<ImagePointer>& images) {
  std::vector<Observed*> leavers;
  std::map<const Attachment*, long> departures;
  for (const ImagePointer& image : images) {
    Observed* observed = find(*image);
    if (observed == nullptr) continue;
    leavers.push_back(observed);
    // Its old probes may still be closing when it is attached to again, and the kernel then puts none back.
    for (const ProbedFile& file : observed->files) has_disarmed_leaver_ |= !file.disarmed.empty();
    for (const AttachmentPointer& attachment : observed->probes.attachments) departures[attachment.get()]++;
  }
  const auto stays = [&](const AttachmentPointer& attachment) {
    return attachment->set && attachment.use_count() > departures[attachment.get()];
  };
  for (Observed* observed : leavers) {
    if (observed->image->shares_heap() || std::ranges::none_of(observed->probes.attachments, stays)) continue;
    has_disarmed_leaver_ = true;
    for (size_t file = 0; file < observed->files.size(); file++) {
      if (!disarm(*observed, file)) withdraw(*observed, observed->files[file].entry->set.get());
    }
  }
  for (Observed* observed : leavers) {
    const Pid pid = observed->image->pid;
    const PolicyPointer next_policy = observed->next_policy;
    accounts_.end(*observed->image, Image::End::kDetached, monotonic_nanos());
    forget(pid);
    if (next_policy && add(pid, next_policy, false).value_or(false)) set_policy(pid, next_policy);
  }
}

Result<> Observer::set_machine_policy(PolicyPointer policy) {
  if (policy == machine_policy_) return {};
  if (auto done = uprobes_.set_everywhere(policy != nullptr, policy && policy->budget > 0); !done)
    return done;
  machine_policy_ = std::move(policy);
  kernel_.programs().track_at_exec(
      machine_policy_ ? std::optional(machine_policy_->kernel_settings(AP_VIA_EVERYWHERE)) : std::nullopt);
  const auto cores = static_cast<double>(sysconf(_SC_NPROCESSORS_ONLN));
  machine_budget_ = {machine_policy_ ? machine_policy_->budget : 0, cores, monotonic_nanos()};
  if (!machine_policy_) {
    // Those that stay need probes of their own, or the machine's would go on costing everyone.
    for (const Pid pid : pids()) {
      const PolicyPointer own = policy_of(pid);
      if (find(pid)->probes.mechanism != Mechanism::kEverywhere) continue;
      remove(pid);
      find(pid)->next_policy = own;
    }
    return {};
  }
  // So that the first process to map one of them is covered from its first call.
  for (const std::string& path : options_.only_files) {
    auto file = open_file(path, O_RDONLY);
    if (!file) continue;
    const SetPointer set = catalog_.wait_for(modules_.of_descriptor(getpid(), std::move(*file), path))->set;
    if (set) (void)uprobes_.machine().probes(set);
  }
  return {};
}

void Observer::on_fork(const ImagePointer& parent_image, const ImagePointer& image, const ap_fork& event) {
  Observed* parent = find(*parent_image);
  if (parent == nullptr) return;
  if (!image) return uprobes_.on_unfollowed_fork(parent->probes);
  const uint64_t time = event.header.time;
  Observed& child = observed_[image->pid];
  child.policy = parent->policy;
  child.next_policy = parent->next_policy;
  child.probes = uprobes_.on_fork(parent->probes, *parent_image, *image, event.header.tid, time);
  begin_image(child, image, time);
  child.is_started = parent->is_started;
  // It has the settings that its parent had at the fork.
  child.needs_settings = parent->needs_settings || time < parent->configured_at;
  child.files = parent->files;
  child.unexamined = parent->unexamined;
  if (parent->exempt_at != 0) wake_at(child, child.exempt_at = time);
  child.gate = {parent->gate.interval, parent->gate.modules, parent->gate.refusal, parent->gate.address,
                parent->gate.is_paced};
  child.objects = parent->objects;
  child.objects.wants_entry = false;
  child.spending.meter = parent->spending.meter.for_child(time);
  image->awaits_launch = parent->state.is_leaving && !parent->is_started;

  const Mechanism mechanism = child.probes.mechanism;
  const bool inherits_probes = mechanism == Mechanism::kInherit || mechanism == Mechanism::kEverywhere;
  const bool raced = parent->probes_changed_at != 0 && time < parent->probes_changed_at + kLongestFork;
  child.state = state_of_child(parent->state, inherits_probes, raced);
  child.state.mutes_all |= raced && child.policy->may_wait() && (event.header.flags & AP_IS_PAUSED) != 0;
  child.probes_changed_at = raced ? monotonic_nanos() : 0;
  for (size_t at = 0; at < child.files.size(); at++) {
    const FileState& file = child.state.files[at];
    if (file.probes == Probes::kClosed && !file.is_gated && !child.needs_settings)
      child.files[at].mapped_at = time;
    const bool was_paused = !child.files[at].disarmed.empty() || file.muted == Known::kYes;
    if (was_paused && file.muted != Known::kNo && decide(child.state, file) == Method::kUprobes)
      image->remarks.add(Remark::kForkedWhilePaused);
  }
  if (child.state.gate == GatePhase::kRefused && parent->gate.retry_at != 0)
    child.state.gate = GatePhase::kAbsent;
  if (!child.unexamined.empty()) awaiting_files_.insert(image->pid);
  if (child.state.is_leaving) leaving_.insert(image->pid);
  if (child.state.window == WindowPhase::kWaiting) begin_waiting(child);
  // Most children exec or exit before they allocate much, and pausing each would cost more than it saves.
  child.spending.waits_if_it_allocates = child.policy->may_wait() && is_limiting_starts();
  apply(child);
}

void Observer::on_exec(const ImagePointer& former, const ImagePointer& image, const ap_header& header,
                       const ap_usage& former_usage, bool has_mappings) {
  Observed* observed = former ? find(*former) : nullptr;
  if (observed != nullptr) end_image(*observed, former_usage, header.time);
  if (!image) return forget(header.pid);
  if (observed == nullptr && !machine_policy_) {
    // --all has ended since the kernel programs took it on.
    kernel_.programs().untrack(header.pid);
    image->awaits_launch = true;
    return accounts_.end(*image, Image::End::kDetached, header.time);
  }
  if (observed == nullptr) {
    observed = &observed_[header.pid];
    observed->policy = machine_policy_;
    observed->probes = {header.pid, Mechanism::kEverywhere};
    observed->is_started = true;
    observed->needs_settings = false;
  }
  begin_image(*observed, image, header.time);
  image->awaits_launch = !observed->is_started;
  if ((header.flags & AP_IS_PAUSED) != 0) {
    observed->state.mutes_all = true;
    begin_waiting(*observed);
  }
  if ((header.flags & AP_NO_PERF_EVENTS) != 0) uprobes_.on_events_dropped(observed->probes, *image);
  if (!has_mappings) rescan(*observed, header.time);
  if (image->space->mappings().empty()) image->remarks.add(Remark::kEndedUnprobed);
  apply(*observed);
}

void Observer::on_exit(const Image& image, const ap_usage& usage, uint64_t time) {
  Observed* observed = find(image);
  if (observed == nullptr) return;
  end_image(*observed, usage, time);
  forget(image.pid);
}

void Observer::on_main_thread_exit(const Image& image) {
  Observed* observed = find(image);
  if (observed == nullptr) return;
  const auto old = uprobes_.on_main_thread_exit(observed->probes);
  if (old.empty()) return;
  for (size_t at = 0; at < observed->files.size(); at++) {
    FileState& file = observed->state.files[at];
    if (!file.is_held()) continue;
    file.probes = Probes::kClosed;
    observed->files[at].mapped_at = 0;
    observed->image->remarks.add(Remark::kProbesMoved);
  }
  observed->needs_settings = true;
  apply(*observed);
}

void Observer::end_unseen(Pid pid, uint32_t generation, uint64_t time) {
  Observed* observed = find(pid);
  if (observed == nullptr || observed->image->generation != generation || observed->state.is_leaving) return;
  observed->image->remarks.add(Remark::kEndLost);
  end_image(*observed, {}, time);
  accounts_.end(*observed->image, Image::End::kExited, time);
  forget(pid);
}

void Observer::recover(Pid pid, uint32_t generation, uint64_t time) {
  const Observed* known = find(pid);
  if (known != nullptr && (known->image->generation == generation || known->state.is_leaving)) return;
  const auto tracked = kernel_.programs().process(pid);
  if (!tracked || tracked->generation != generation) return;
  const Observed* relative =
      known != nullptr ? known : find(process::read_status(pid).value_or(process::ProcessStatus{}).parent);
  PolicyPointer policy = relative != nullptr ? relative->policy : machine_policy_;
  if (!policy && latest_policy_) {
    // Its own rule is unknown, and may have forbidden the gate.
    auto guess = std::make_shared<Policy>(*latest_policy_);
    guess->gate = std::min(guess->gate, GateUse::kUnasked);
    policy = guess;
  }
  if (!policy) return;
  const bool is_leaving = relative != nullptr && relative->state.is_leaving;
  const bool may_hold_gate = relative != nullptr && relative->state.may_hold_gate;
  has_disarmed_leaver_ |= relative != nullptr && relative->probes_changed_at != 0;
  const auto inherited =
      relative != nullptr ? relative->probes.attachments : std::vector<AttachmentPointer>();
  const auto adopted = adopt(pid, generation, policy, false);
  if (!adopted) return;
  Observed& observed = **adopted;
  observed.spending.began = time;
  observed.state.mutes_all = std::ranges::any_of(tracked->paused, std::identity());
  observed.image->remarks.add(Remark::kStartLost);
  set_policy(pid, policy);
  // A gate that it has is its parent's, and only placing it again tells which blocks it tracks.
  observed.state.may_hold_gate = may_hold_gate;
  observed.state.wants_gate |= may_hold_gate;
  if (is_leaving) remove(pid);
  apply(observed);
  // Its own children may have inherited these.
  observed.probes.attachments.insert(observed.probes.attachments.end(), inherited.begin(), inherited.end());
}

void Observer::release_unused(uint64_t now) {
  uprobes_.release_unused(now);
  catalog_.forget_closed_files();
  catalog_.forget_ended_images();
  if (!uprobes_.is_everywhere()) return;
  for (const Pid helper : list_own_children()) {
    if (helper != kernel_.anchor().pid()) uprobes_.machine().exempt(helper);
  }
}

}  // namespace allocprof::observe
