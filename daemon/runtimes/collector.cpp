#include "daemon/runtimes/collector.h"

#include <elf.h>

#include "daemon/binary/instruction.h"
#include "daemon/binary/probe_site.h"

namespace allocprof::runtimes {

Result<CollectorPoint> entry_point(const binary::ElfFile& file, const binary::Symbol& function, uint32_t role,
                                   unsigned arguments, bool wants_return) {
  return binary::choose_probe_site(file, function, {.arguments = arguments, .return_probe = wants_return})
      .map([&](const binary::ProbeSite& site) {
        return CollectorPoint{site.address, role, wants_return, site.emulated};
      });
}

Result<std::vector<CollectorPoint>> exit_points(const binary::ElfFile& file, const binary::Symbol& function,
                                                uint32_t role) {
  constexpr uint64_t kLargestFunction = uint64_t{1} << 20;
  if (function.size > kLargestFunction) return fail("it is too large");
  const auto code = file.read(function.address, function.size);
  if (!code) return fail(code.error());
  std::vector<CollectorPoint> points;
  for (size_t offset = 0; offset < code->size();) {
    const auto instruction = binary::decode(*code, offset);
    if (!instruction) return fail("its code cannot be decoded");
    if (instruction->is(ZYDIS_MNEMONIC_RET)) points.push_back({function.address + offset, role});
    offset = instruction->next();
  }
  if (points.empty()) return fail("it never returns");
  return points;
}

std::optional<uint64_t> bias_of(const process::Mapping& mapping) {
  if (!mapping.module->file) return std::nullopt;
  for (const binary::Segment& segment : mapping.module->file->segments()) {
    if (segment.type == PT_LOAD && (segment.flags & PF_X) != 0 &&
        segment.offset < mapping.file_offset + (mapping.end - mapping.start) &&
        mapping.file_offset < segment.offset + segment.file_size) {
      return mapping.start - mapping.file_offset + segment.offset - segment.address;
    }
  }
  return std::nullopt;
}

}  // namespace allocprof::runtimes
