#include "daemon/capture/walker_slots.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>

#include <string>

namespace allocprof::capture {

Result<> WalkerSlots::add_tables(const bpf_object* object) {
  for (bpf_program* program = nullptr; (program = bpf_object__next_program(object, program)) != nullptr;) {
    const std::string name = std::string(bpf_program__name(program)) + "_walkers";
    const int table = bpf_object__find_map_fd_by_name(object, name.c_str());
    if (table < 0 || !bpf_program__autoload(program)) continue;
    Fd copy(fcntl(table, F_DUPFD_CLOEXEC, 0));
    if (!copy) return fail_errno("cannot keep a kernel table");
    tables_[{bpf_program__type(program), bpf_program__expected_attach_type(program)}].push_back(
        std::move(copy));
  }
  return {};
}

Result<uint8_t> WalkerSlots::reserve() {
  if (reserved_ == AP_WALKER_SLOTS) return fail("there is no slot left for its frame walker");
  return ++reserved_;
}

Result<> WalkerSlots::fill(uint32_t slot, bpf_object* runtime) const {
  std::vector<std::pair<const bpf_program*, const std::vector<Fd>*>> copies;
  auto next = tables_.begin();
  for (bpf_program* program = nullptr; (program = bpf_object__next_program(runtime, program)) != nullptr;) {
    const bool is_wanted =
        std::string_view(bpf_program__name(program)).starts_with("walker_") && next != tables_.end();
    bpf_program__set_autoload(program, is_wanted);
    if (!is_wanted) continue;
    const auto& [kind, tables] = *next++;
    bpf_program__set_type(program, static_cast<bpf_prog_type>(kind.first));
    bpf_program__set_expected_attach_type(program, static_cast<bpf_attach_type>(kind.second));
    copies.emplace_back(program, &tables);
  }
  if (next != tables_.end()) return fail("it lacks a frame walker for some kind of probe");
  if (const int error = bpf_object__load(runtime); error != 0)
    return fail_errno("the kernel refused its frame walker (ALLOCPROF_BPF_LOG=1 shows why)", -error);

  for (const auto& [walker, tables] : copies) {
    const int program = bpf_program__fd(walker);
    for (const Fd& table : *tables) {
      if (bpf_map_update_elem(table.get(), &slot, &program, BPF_ANY) != 0)
        return fail_errno("cannot put its frame walker in place");
    }
  }
  return {};
}

}  // namespace allocprof::capture
