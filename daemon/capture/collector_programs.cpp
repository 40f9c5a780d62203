#include "daemon/capture/collector_programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include <algorithm>

namespace allocprof::capture {
namespace {

void forget_regions(int regions, ap_region_key key) {
  for (ap_region region{}; bpf_map_lookup_and_delete_elem(regions, &key, &region) == 0;)
    key.number = region.next;
}

}  // namespace

Result<CollectorPrograms::Object> CollectorPrograms::open(std::span<const std::byte> bytes,
                                                          const std::function<int(const char*)>& shared_map) {
  Object object(bpf_object__open_mem(bytes.data(), bytes.size(), nullptr), bpf_object__close);
  if (!object) return fail_errno("cannot open its kernel programs");
  for (bpf_map* map = nullptr; (map = bpf_object__next_map(object.get(), map)) != nullptr;) {
    const int shared = bpf_map__is_internal(map) ? -1 : shared_map(bpf_map__name(map));
    if (shared >= 0 && bpf_map__reuse_fd(map, shared) != 0) return fail_errno("cannot share a kernel map");
  }
  return object;
}

Result<std::shared_ptr<CollectorPrograms>> CollectorPrograms::load(Programs& core,
                                                                   std::span<const std::byte> bytes) {
  auto opened = open(bytes, [&](const char* name) { return core.map_fd(name); });
  if (!opened) return fail(opened.error());
  Object object = std::move(*opened);
  std::vector<const bpf_program*> tracers;
  for (bpf_program* program = nullptr;
       (program = bpf_object__next_program(object.get(), program)) != nullptr;) {
    if (bpf_program__type(program) == BPF_PROG_TYPE_RAW_TRACEPOINT) tracers.push_back(program);
  }
  for (const auto& [name, type] :
       {std::pair{"on_session", kUprobeSession}, {"on_linked_entry", kUprobeMulti}}) {
    bpf_program* program = bpf_object__find_program_by_name(object.get(), name);
    bpf_program__set_expected_attach_type(program, static_cast<bpf_attach_type>(type));
    bpf_program__set_autoload(program, core.has_sessions());
  }
  if (const int error = bpf_object__load(object.get()); error != 0)
    return fail_errno("the kernel refused its BPF programs (ALLOCPROF_BPF_LOG=1 shows why)", -error);

  auto links = attach_tracepoints(tracers);
  if (!links) return fail(links.error());
  std::shared_ptr<CollectorPrograms> programs(new CollectorPrograms(std::move(object)));
  programs->tracepoint_links_ = std::move(*links);
  if (programs->map_fd("layouts") < 0) return programs;

  const auto slot = core.walker_slots().reserve();
  if (!slot) return fail(slot.error());
  programs->walker_slot_ = *slot;
  // The walkers are a second load of the same object, so that a refusal of them leaves the probes working.
  programs->walker_status_ =
      open(bytes, [&](const char* name) {
        return programs->map_fd(name);
      }).and_then([&](const Object& walkers) { return core.walker_slots().fill(*slot, walkers.get()); });
  return programs;
}

Result<ap_interpreter> CollectorPrograms::add_layout(const std::vector<std::byte>& layout) {
  const auto number = static_cast<uint32_t>(std::ranges::find(layouts_, layout) - layouts_.begin());
  if (number == layouts_.size()) {
    if (bpf_map_update_elem(map_fd("layouts"), &number, layout.data(), BPF_ANY) != 0)
      return fail("this daemon has met too many builds of it; restart it");
    layouts_.push_back(layout);
  }
  return ap_interpreter{.walker_slot = walker_slot_, .layout = number};
}

ProbePrograms CollectorPrograms::probe_programs() const {
  const auto fd = [this](const char* name) {
    return bpf_program__fd(bpf_object__find_program_by_name(object_.get(), name));
  };
  return {fd("on_entry"), fd("on_return"), fd("on_linked_entry"), fd("on_session")};
}

int CollectorPrograms::watchpoint_program() const {
  const bpf_program* program = bpf_object__find_program_by_name(object_.get(), "on_watchpoint");
  return program != nullptr ? bpf_program__fd(program) : -1;
}

int CollectorPrograms::map_fd(const char* name) const {
  return bpf_object__find_map_fd_by_name(object_.get(), name);
}

Result<> CollectorPrograms::add_probe(uint64_t key, const ap_collector_probe& probe) {
  if (bpf_map_update_elem(map_fd("runtime_probes"), &key, &probe, BPF_ANY) == 0) return {};
  return fail_errno("the table of probes is full");
}

void CollectorPrograms::remove_probe(uint64_t key) { bpf_map_delete_elem(map_fd("runtime_probes"), &key); }

void CollectorPrograms::forget_ended_images(const Programs& core) {
  const int heaps = map_fd("tracked_heaps");
  std::vector<uint32_t> generations;
  for (uint32_t next = 0;
       bpf_map_get_next_key(heaps, generations.empty() ? nullptr : &generations.back(), &next) == 0;) {
    generations.push_back(next);
  }
  for (const uint32_t generation : generations) {
    ap_heap heap{};
    if (bpf_map_lookup_elem(heaps, &generation, &heap) != 0 || heap.pid == 0) continue;
    if (const auto process = core.process(heap.pid); process && process->generation == generation) continue;
    if (bpf_map_lookup_and_delete_elem(heaps, &generation, &heap) != 0) continue;
    for (uint32_t space = 0; space < AP_SPACES; space++)
      forget_regions(map_fd("tracked_regions"), {generation, space, heap.first_region[space]});
  }
}

}  // namespace allocprof::capture
