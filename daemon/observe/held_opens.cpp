// Under `run`, a process is held as it opens a program or a library, until that file has been examined and
// probed. So even an allocator that the daemon has never met is seen from its first call.
#include <fcntl.h>

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "daemon/binary/code_movers.h"
#include "daemon/capture/attach_calls.h"
#include "daemon/observe/hazards.h"
#include "daemon/observe/observer.h"

namespace allocprof::observe {

Result<> Observer::hold_opens(Pid launcher) {
  // Debug files are looked for through the command's root, often after its end. Its mounts would go with it.
  if (auto mounts = open_file(proc_path(launcher, "ns/mnt"), O_RDONLY)) launch_mounts_ = std::move(*mounts);
  auto hold = inject::ExecHold::start(launcher, [this] { options_.post([this] { serve_held_opens(); }); });
  if (!hold) return fail(hold.error());
  holds_.push_back(std::move(*hold));
  return {};
}

// The dynamic linker maps each library before it opens the next, in the order that the gate surveys them.
bool Observer::will_be_gated(const Observed& observed, const ModulePointer& module,
                             const Catalog::Entry& entry) {
  // musl is its own dynamic linker, so it is opened before it is known whether the next program has the gate.
  if (observed.image->awaits_launch || entry.is_dynamic_linker) return false;
  if (observed.state.gate != GatePhase::kStarting)
    return std::ranges::count(observed.gate.modules, module->id) != 0;
  return entry.is_gateable &&
         std::ranges::none_of(observed.image->space->mappings(), [&](const process::Mapping& earlier) {
           return earlier.module->id != module->id && catalog_.wait_for(earlier.module)->ends_gates_search;
         });
}

// False while the open must go on waiting.
bool Observer::prepare_for(const HeldOpen& held) {
  Observed* observed = find(held.open.pid);
  bool needs_no_more_holds = false;
  if (observed != nullptr && held.module) {
    const auto entry = catalog_.find(held.module);
    if (!entry || !observed->unexamined.empty()) return false;
    if (const std::string hazard = hazard_of_loading(held.open.pid, *held.module); !hazard.empty()) {
      note_hazard(*observed, hazard);
      apply(*observed);
      // The breakpoints are out only once the probes have closed.
      kernel_.background().wait_for_earlier_jobs();
    }
    // A failure is reported if the file is then mapped.
    if (entry->set && !observed->state.is_unsafe && !will_be_gated(*observed, held.module, *entry))
      (void)uprobes_.open(observed->probes, entry->set_for(!observed->policy->interval),
                          held.open.is_surely_held());
    needs_no_more_holds =
        !entry->set && held.module->file && !binary::is_code_mover(base_name(held.module->path));
  }
  held.hold->release(held.open, needs_no_more_holds);
  return true;
}

void Observer::serve_held_opens() {
  for (const auto& hold : holds_) {
    for (inject::ExecHold::Open& open : hold->take_waiting()) {
      // What led up to this open may not have been read yet.
      options_.post(
          [this, from = hold.get(), waiting = std::make_shared<inject::ExecHold::Open>(std::move(open))] {
            if (std::ranges::count(holds_, from, &std::unique_ptr<inject::ExecHold>::get) == 0) return;
            HeldOpen held{from, std::move(*waiting)};
            if (find(held.open.pid) != nullptr) {
              std::error_code ignored;
              const int file = held.open.file.get();
              held.module = modules_.of_descriptor(
                  held.open.pid, Fd(fcntl(file, F_DUPFD_CLOEXEC, 0)),
                  std::filesystem::read_symlink(capture::path_of_descriptor(file), ignored));
            }
            if (!prepare_for(held)) held_opens_.push_back(std::move(held));
          });
    }
  }
  std::erase_if(held_opens_, [&](const HeldOpen& held) { return prepare_for(held); });
}

}  // namespace allocprof::observe
