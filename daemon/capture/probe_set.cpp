#include "daemon/capture/probe_set.h"

#include <algorithm>
#include <map>

namespace allocprof::capture {
namespace {

ap_role kernel_role(runtimes::Role role) {
  switch (role) {
    case runtimes::Role::kAllocate:
      return AP_ROLE_ALLOCATE;
    case runtimes::Role::kResize:
      return AP_ROLE_RESIZE;
    case runtimes::Role::kReportAllocation:
      return AP_ROLE_REPORT_ALLOCATION;
    case runtimes::Role::kReportFree:
      return AP_ROLE_REPORT_FREE;
    case runtimes::Role::kBackPool:
      return AP_ROLE_BACK_POOL;
    case runtimes::Role::kReleaseHeap:
      return AP_ROLE_RELEASE_HEAP;
    case runtimes::Role::kReturn:
      return AP_ROLE_RETURN;
    case runtimes::Role::kHandOver:
      return AP_ROLE_HAND_OVER;
    case runtimes::Role::kFree:
      break;
  }
  return AP_ROLE_FREE;
}

}  // namespace

Probe make_probe(const binary::ElfFile& file, const runtimes::ProbePoint& point, uint8_t allocator) {
  const runtimes::Signature& signature = point.signature;
  const binary::AddressRange code = file.code_range();
  const uint64_t address = file.address_of_code_offset(point.file_offset).value_or(code.start);
  const int flags = (signature.is_leaf ? 0 : AP_CALLS_OTHERS) | (signature.whole_pages ? AP_WHOLE_PAGES : 0) |
                    (point.emulated ? 0 : AP_SINGLE_STEPPED) | (signature.may_throw ? AP_RETURNS_PROBED : 0) |
                    (signature.is_pool ? AP_POOL : 0) | (signature.log_alignment ? AP_LOG_ALIGNMENT : 0) |
                    (signature.returns_size ? AP_RETURNS_SIZE : 0) |
                    (signature.returns_string ? AP_RETURNS_STRING : 0);
  const auto operand = [&](size_t number) {
    const runtimes::Operand& one = point.operands[number];
    return ap_operand{static_cast<uint8_t>(one.kind), one.bytes, one.register_offset, one.value};
  };
  return {point.file_offset,
          {.role = static_cast<uint8_t>(kernel_role(signature.role)),
           .allocator = allocator,
           .flags = static_cast<uint8_t>(flags),
           .size_argument = signature.size,
           .count_argument = signature.count,
           .address_argument = signature.address,
           .result_argument = signature.result,
           .alignment_argument = signature.alignment,
           .fixed_size = signature.fixed_size,
           .code_before = static_cast<uint32_t>(address - code.start),
           .code_after = static_cast<uint32_t>(code.end - address),
           .operands = {operand(0), operand(1), operand(2)}},
          point.semaphore_offset};
}

Result<std::vector<Probe>> make_probes(const binary::ElfFile& file, const runtimes::Collector& collector,
                                       const std::shared_ptr<CollectorPrograms>& programs,
                                       uint8_t allocator) {
  std::vector<Probe> probes;
  for (const runtimes::CollectorPoint& point : collector.points) {
    const auto offset = file.offset_of_address(point.address);
    if (!offset) return fail("a probe point lies outside the file");
    Probe probe{.file_offset = *offset,
                .collector = programs,
                .for_collector = {.role = point.role,
                                  .allocator = allocator,
                                  .traps = static_cast<uint8_t>(point.emulated ? 1 : 2),
                                  .wants_return = point.wants_return,
                                  .address = point.address}};
    std::ranges::copy(point.parameters, probe.for_collector.own);
    std::ranges::copy(collector.parameters, probe.for_collector.file);
    probes.push_back(std::move(probe));
  }
  return probes;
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
  // A native OCaml program has thousands. The nth at an address in a page joins its programs' nth group.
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
