#include "daemon/inject/target_survey.h"

#include <fmt/format.h>
#include <linux/capability.h>
#include <sys/stat.h>

#include <cstring>
#include <set>

#include "base/files.h"
#include "base/proc.h"
#include "daemon/inject/placement.h"
#include "daemon/process/procfs.h"
#include "gate/memory_limits.h"

namespace allocprof::inject {
namespace {

std::optional<MappedGate> read_gate(RemoteMemory& memory, const GateFile& file, uint64_t address) {
  constexpr char kBreakpoint = '\xcc';
  const GateLayout& layout = file.layout();
  const std::string code = memory.read_now(address, layout.code_bytes);
  if (!file.has_same_code(code)) return {};
  const std::string mapping =
      fmt::format("{}/map_files/{:x}-{:x}", memory.proc_folder(), address, address + layout.code_bytes);
  struct stat theirs{};
  struct stat ours{};
  if (stat(mapping.c_str(), &theirs) != 0 || fstat(file.fd(), &ours) != 0) return {};
  const auto state = memory.read<gate::State>(address + layout.state);
  return MappedGate{.address = address,
                    .bytes = layout.total_bytes,
                    .is_ours = theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino,
                    .is_in_use = state.switches.sampling != 0 && code[layout.allocated] == kBreakpoint,
                    .state = state};
}

// Whether the code at this address is mapped a second time, from the same part of the same file.
bool is_loaded_twice(const RemoteMemory& memory, uint64_t address) {
  const auto mappings = process::read_executable_maps(memory.thread());
  const auto source_of = [](const process::MappedRange& range) {
    return std::tuple(range.device, range.inode, range.file_offset);
  };
  const auto first = std::ranges::find(mappings, address & -gate::kPageBytes, &process::MappedRange::start);
  return first != mappings.end() && std::ranges::count(mappings, source_of(*first), source_of) > 1;
}

// prlimit would need CAP_SYS_RESOURCE for another user's process.
uint64_t read_soft_limit(const std::string& limits, std::string_view name) {
  const size_t at = limits.find(name);
  if (at == std::string::npos) return UINT64_MAX;
  char* end = nullptr;
  const uint64_t limit = std::strtoull(&limits[at + name.size()], &end, 10);
  return end == &limits[at + name.size()] ? UINT64_MAX : limit;  // It says "unlimited".
}

std::optional<MappedGate> find_gate(RemoteMemory& memory, const GateFile& file) {
  for (const process::MappedRange& range : process::read_executable_maps(memory.thread())) {
    if (!GateFile::is_gate_path(range.path) || range.file_offset != 0) continue;
    if (auto gate = read_gate(memory, file, range.start)) return gate;
  }
  return {};
}

void take_constant_pages(TargetSurvey& survey, TargetSurvey& earlier) {
  for (size_t i = 0; i < std::min(survey.objects.size(), earlier.objects.size()); ++i) {
    const auto& [name, object] = survey.objects[i];
    const NamedObject& before = earlier.objects[i];
    // An allocator's symbols are not constant: another recorder may have placed its gate meanwhile.
    if (name != before.name || object.dynamic() != before.object.dynamic() || object.find("malloc")) continue;
    object.for_each_segment([&](const Elf64_Phdr& segment, const gate::Range& range) {
      // The tables lie in the first segment.
      if (segment.p_type == PT_LOAD && segment.p_offset == 0 && (segment.p_flags & PF_W) == 0)
        survey.memory.take_pages(earlier.memory, range.start, range.end);
    });
  }
}

}  // namespace

Result<std::unique_ptr<TargetSurvey>> TargetSurvey::take(pid_t pid, const GateFile& file,
                                                         TargetSurvey* earlier) {
  auto memory = RemoteMemory::open(pid);
  if (!memory) return fail(memory.error());
  auto survey = std::make_unique<TargetSurvey>();
  survey->memory = std::move(*memory);
  auto objects = list_objects(survey->memory);
  if (!objects) return fail(objects.error());
  survey->objects = std::move(*objects);
  if (earlier == nullptr) {
    survey->gate = find_gate(survey->memory, file);
    survey->has_locked_memory =
        std::strtoull(status_field(survey->memory.thread(), "VmLck").c_str(), nullptr, 10) != 0;
  } else {
    survey->has_locked_memory = earlier->has_locked_memory;
    take_constant_pages(*survey, *earlier);
    if (earlier->gate) survey->gate = read_gate(survey->memory, file, earlier->gate->address);
  }
  const MappedGate* mapped = survey->gate ? &*survey->gate : nullptr;
  survey->redirector.emplace(survey->memory, gate::Arrival::kPlaced,
                             mapped ? mapped->address + file.layout().stubs : 0,
                             mapped ? &mapped->state.routes : nullptr);
  for (const NamedObject& named : survey->objects) survey->redirector->survey(named.object);
  return survey;
}

std::vector<gate::Bypass> TargetSurvey::find_bypasses() const {
  std::set<gate::Bypass> found;
  for (const NamedObject& named : objects)
    redirector->for_each_bypass(named.object, [&](gate::Bypass bypass) { found.insert(bypass); });
  if (is_loaded_twice(memory, redirector->libc_code().start)) found.insert(gate::Bypass::kNamespace);
  return {found.begin(), found.end()};
}

Result<uint64_t> TargetSurvey::choose_buckets(GateInterval interval) const {
  const std::string limits = read_file(memory.proc_folder() + "/limits").value_or("");
  const auto limit_of = [&](std::string_view name, std::string_view usage) {
    return gate::MemoryLimit{read_soft_limit(limits, name),
                             std::strtoull(status_field(memory.thread(), usage).c_str(), nullptr, 10) << 10};
  };
  const uint64_t buckets =
      gate::affordable_buckets(interval.value_or(gate::kAdaptive), limit_of("Max address space", "VmSize"),
                               limit_of("Max data size", "VmData"));
  if (buckets == 0) return fail(describe(gate::Refusal::kMemoryLimit));
  const bool may_lock_any_amount =
      (std::strtoull(status_field(memory.thread(), "CapEff").c_str(), nullptr, 16) >> CAP_IPC_LOCK & 1) != 0;
  const auto locks = [](const NamedObject& named) { return named.object.imports("mlockall"); };
  if (!may_lock_any_amount && gate::could_fail_mlockall(limit_of("Max locked memory", "VmSize"), buckets) &&
      std::ranges::any_of(objects, locks)) {
    return fail(describe(gate::Refusal::kLockLimit));
  }
  return buckets;
}

gate::Range TargetSurvey::linker_code() const {
  for (const NamedObject& named : objects) {
    if (named.object.bias() == memory.auxiliary_value(AT_BASE)) return named.object.code();
  }
  return {};
}

process::CallRepair::Code TargetSurvey::code_for_repairs() const {
  constexpr uint64_t kNeeded = process::CallRepair::kSpareBytes;
  const gate::Range libc = redirector->libc_code();
  process::CallRepair::Code code{libc.start, libc.end};
  // These are never unloaded.
  for (const uint64_t start : {libc.start, linker_code().start, objects.front().object.code().start}) {
    for (const NamedObject& named : objects) {
      if (code.spare != 0 || named.object.code().start != start) continue;
      if (const gate::Range spare = spare_code(named.object); spare.end - spare.start >= kNeeded)
        code.spare = spare.end - kNeeded;
    }
  }
  return code;
}

}  // namespace allocprof::inject
