#include "daemon/observe/gate_standing.h"

#include <algorithm>

#include "daemon/ingest/images.h"

namespace allocprof {

bool exports_symbol(const process::Module& module, std::string_view name) {
  return module.file && std::ranges::any_of(module.file->find_symbols({name}), &binary::Symbol::is_exported);
}

bool GateStanding::stands_in_for(const process::Module& module) const {
  if (phase == Phase::kAwaited) return !module.is_program && exports_symbol(module, "malloc");
  return std::ranges::count(covered_modules, module.id) != 0;
}

bool GateStanding::will_stand_in_for(const process::Module& module) const {
  // musl is its own dynamic linker, so it is opened before it is known whether the next program has the gate.
  return stands_in_for(module) && !exports_symbol(module, "_dl_debug_addr");
}

void GateStanding::describe(wire::Image& image, bool is_wanted) const {
  constexpr std::string_view kNotYet =
      "It is under uprobes, since the gate was not preloaded into it; the gate is tried once it is busy.";
  remove_note(image, kNotYet);
  if (is_active()) image.set_mode("gate");
  if (is_wanted && phase == Phase::kAbsent && !was_tried && !image.allocators().empty())
    add_note(image, kNotYet);
}

}  // namespace allocprof
