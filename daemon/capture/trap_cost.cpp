#include "daemon/capture/trap_cost.h"

#include <link.h>

#include "base/files.h"
#include "daemon/binary/elf_file.h"
#include "daemon/capture/attach_calls.h"

namespace allocprof::capture {
namespace {

uint64_t own_load_bias() {
  uint64_t bias = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* program, size_t, void* answer) {
        *static_cast<uint64_t*>(answer) = program->dlpi_addr;
        return 1;
      },
      &bias);
  return bias;
}

}  // namespace

Result<TrapCost> measure_trap_cost(const Programs& programs, const Anchor& anchor, std::vector<Fd>& links) {
  // The anchor is not tracked, so the programs leave early; this is the share that their real work adds.
  constexpr double kWithWork = 1.15;
  const auto self = open_file("/proc/self/exe", O_RDONLY).and_then([](Fd fd) {
    return binary::ElfFile::open(std::move(fd), "allocprofd");
  });
  if (!self) return fail(self.error());
  const auto offset = (*self)->offset_of_address(Anchor::timed_function_address() - own_load_bias());
  if (!offset) return fail("cannot find the timed function");

  const auto time_with = [&](int program, bool at_return) {
    return link_perf_uprobe(program, path_of_descriptor((*self)->fd()), *offset, at_return, 0, anchor.pid())
        .and_then([&](Fd link) {
          links.push_back(std::move(link));
          return anchor.time_call();
        });
  };
  const auto entry = time_with(programs.entry_program(), false);
  if (!entry) return fail(entry.error());
  const auto both = time_with(programs.return_program(), true);
  if (!both) return fail(both.error());
  return TrapCost{*entry * kWithWork, std::max(*both - *entry, *entry / 4) * kWithWork};
}

}  // namespace allocprof::capture
