#include "daemon/capture/page_programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

#include <cstring>

#include "bpf/pages.skel.h"
#include "daemon/capture/attach_calls.h"

namespace allocprof::capture {

Result<std::unique_ptr<PagePrograms>> PagePrograms::load(Programs& core, bool mappings, bool faults) {
  Skeleton skeleton(pages_bpf__open(), pages_bpf__destroy);
  if (!skeleton) return fail_errno("cannot open the kernel programs");
  bpf_map* map = nullptr;
  bpf_object__for_each_map(map, skeleton->obj) {
    const int shared = bpf_map__is_internal(map) ? -1 : core.map_fd(bpf_map__name(map));
    if (shared >= 0 && bpf_map__reuse_fd(map, shared) != 0) return fail_errno("cannot share a kernel table");
  }
  // The one that opens a call comes last, so that no call is seen in part.
  const auto& all = skeleton->progs;
  const std::vector followers{all.on_unlock, all.on_area_stored, all.on_free_range, all.on_lock};
  for (bpf_program* program : followers) bpf_program__set_autoload(program, mappings);
  bpf_program__set_autoload(all.on_fault, faults);
  if (const int error = pages_bpf__load(skeleton.get()); error != 0)
    return fail_errno("the kernel refused the BPF programs (ALLOCPROF_BPF_LOG=1 shows why)", -error);
  if (auto added = core.walker_slots().add_tables(skeleton->obj); !added) return fail(added.error());

  std::unique_ptr<PagePrograms> programs(new PagePrograms(std::move(skeleton)));
  if (!mappings) return programs;
  for (const bpf_program* program : followers) {
    const char* tracepoint = bpf_program__section_name(program) + std::strlen("raw_tp/");
    programs->links_.emplace_back(bpf_raw_tracepoint_open(tracepoint, bpf_program__fd(program)));
    if (const int code = errno; !programs->links_.back())
      return fail_errno(std::string("cannot attach to the tracepoint ") + tracepoint, code);
  }
  return programs;
}

int PagePrograms::fault_program() const { return bpf_program__fd(skeleton_->progs.on_fault); }

bool faults_bypass_mapping_lock() {
  utsname system{};
  uname(&system);
  return strverscmp(system.release, "6.4") >= 0;
}

Result<Fd> open_fault_event(int program, int thread, int cpu, bool children) {
  // The program samples: a period here would miss huge pages, and start over in each short-lived child.
  perf_event_attr attributes{
      .type = PERF_TYPE_SOFTWARE, .size = sizeof attributes, .config = PERF_COUNT_SW_PAGE_FAULTS_MIN};
  attributes.sample_period = 1;
  attributes.sample_type = PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_PAGE_SIZE;
  attributes.inherit = thread > 0;
  attributes.inherit_thread = thread > 0 && !children;
  auto event = open_perf_event(attributes, thread, cpu);
  if (event && ioctl(event->get(), PERF_EVENT_IOC_SET_BPF, program) != 0)
    return fail_errno("cannot attach to page faults");
  return event;
}

}  // namespace allocprof::capture
