#include "daemon/capture/probe_set.h"

#include <algorithm>
#include <map>

namespace allocprof::capture {

Probe make_probe(const binary::ElfFile& file, const runtimes::ProbePoint& point, uint8_t allocator) {
  const binary::AddressRange code = file.code_range();
  const uint64_t address = file.address_of_code_offset(point.file_offset).value_or(code.start);
  Probe probe{point.file_offset, point.meaning, point.semaphore_offset};
  probe.meaning.allocator = allocator;
  probe.meaning.code_before = static_cast<uint32_t>(address - code.start);
  probe.meaning.code_after = static_cast<uint32_t>(code.end - address);
  return probe;
}

Result<> ProbeSet::add(const runtimes::Collector& collector,
                       const std::shared_ptr<CollectorPrograms>& programs, uint8_t allocator) {
  auto frames = collector.layout.empty() ? ap_interpreter{} : programs->add_layout(collector.layout);
  if (!frames) return fail(frames.error());
  std::vector<Probe> added;
  for (const runtimes::CollectorPoint& point : collector.points) {
    const auto offset = file->offset_of_address(point.address);
    if (!offset) return fail("a probe point lies outside the file");
    Probe probe{.file_offset = *offset,
                .collector = programs,
                .for_collector = {.role = static_cast<uint8_t>(point.role),
                                  .walker_slot = frames->walker_slot,
                                  .layout = static_cast<uint16_t>(frames->layout),
                                  .allocator = allocator,
                                  .traps = static_cast<uint8_t>(point.emulated ? 1 : 2),
                                  .wants_return = point.wants_return,
                                  .address = point.address}};
    std::ranges::copy(point.parameters, probe.for_collector.own);
    std::ranges::copy(collector.parameters, probe.for_collector.file);
    added.push_back(std::move(probe));
  }
  probes.insert(probes.end(), added.begin(), added.end());
  allocators.push_back(collector.name);
  frames->allocator = allocator;
  if (!interpreter && frames->walker_slot != 0) interpreter = *frames;
  return {};
}

std::vector<uint64_t> ProbeSet::semaphores(const std::vector<uint64_t>& offsets) const {
  std::vector<uint64_t> found;
  for (const uint64_t offset : offsets) {
    const auto probe = std::ranges::find(probes, offset, &Probe::file_offset);
    found.push_back(probe == probes.end() ? 0 : probe->semaphore_offset);
  }
  return found;
}

std::vector<std::vector<Probe>> group_by_cookie(const std::vector<Probe>& probes) {
  std::vector<std::vector<Probe>> groups;
  // There may be thousands, so this is linear: the nth probe at an address in a page joins its programs' nth
  // group.
  std::map<std::pair<const CollectorPrograms*, uint64_t>, size_t> seen, group_numbers;
  for (const Probe& probe : probes) {
    const size_t earlier = seen[{probe.collector.get(), ap_probe_key(0, probe.file_offset)}]++;
    const auto [number, is_new] = group_numbers.try_emplace({probe.collector.get(), earlier}, groups.size());
    if (is_new) groups.emplace_back();
    groups[number->second].push_back(probe);
  }
  return groups;
}

}  // namespace allocprof::capture
