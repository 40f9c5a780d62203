#include "daemon/inject/target_survey.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cstring>
#include <set>
#include <sstream>

#include "base/files.h"

namespace allocprof::inject {
namespace {

constexpr uint64_t kMostScannedPerSegment = 4 << 20;
constexpr size_t kMostBypasses = 8;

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
  const auto switches = memory.read<gate::Switches>(address + layout.state + offsetof(gate::State, switches));
  return MappedGate{
      .address = address,
      .is_ours = theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino,
      .is_in_use = switches.sampling != 0 && code[layout.allocated] == kBreakpoint,
      .routes = memory.read<gate::Routes>(address + layout.state + offsetof(gate::State, routes))};
}

std::optional<MappedGate> find_gate(RemoteMemory& memory, const GateFile& file) {
  std::istringstream mappings(read_file(memory.proc_folder() + "/maps").value_or(""));
  for (std::string line; std::getline(mappings, line);) {
    if (!GateFile::is_gate_path(line) || line.find(" r-xp 00000000 ") == std::string::npos) continue;
    if (auto gate = read_gate(memory, file, std::strtoull(line.c_str(), nullptr, 16))) return gate;
  }
  return {};
}

}  // namespace

Result<std::unique_ptr<TargetSurvey>> TargetSurvey::take(pid_t pid, const GateFile& file,
                                                         const TargetSurvey* earlier) {
  auto memory = RemoteMemory::open(pid);
  if (!memory) return fail(memory.error());
  auto survey = std::make_unique<TargetSurvey>();
  survey->memory = std::move(*memory);
  auto objects = list_objects(survey->memory);
  if (!objects) return fail(objects.error());
  survey->objects = std::move(*objects);
  if (earlier == nullptr) {
    survey->gate = find_gate(survey->memory, file);
  } else if (earlier->gate) {
    survey->gate = read_gate(survey->memory, file, earlier->gate->address);
  }
  const MappedGate* mapped = survey->gate ? &*survey->gate : nullptr;
  survey->redirector.emplace(survey->memory, gate::Arrival::kPlaced,
                             mapped ? mapped->address + file.layout().stubs : 0,
                             mapped ? &mapped->routes : nullptr);
  for (const NamedObject& named : survey->objects) survey->redirector->survey(named.object);
  return survey;
}

std::vector<std::string> TargetSurvey::find_bypasses() const {
  std::set<std::string> found;
  for (const NamedObject& named : objects) {
    if (redirector->is_allocator_only(named.object) || GateFile::is_gate_path(named.name)) continue;
    named.object.for_each_segment([&](const Elf64_Phdr& segment, const gate::Range& range) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) return;
      const std::string bytes =
          memory.read_now(range.start & -uint64_t{8}, std::min(segment.p_memsz + 7, kMostScannedPerSegment));
      for (size_t at = 0; at + sizeof(uint64_t) <= bytes.size() && found.size() < kMostBypasses;
           at += sizeof(uint64_t)) {
        uint64_t word = 0;
        std::memcpy(&word, &bytes[at], sizeof word);
        const size_t row = redirector->row_of_function(word);
        if (row != gate::kRows)
          found.insert(fmt::format("{} in {}", gate::kEntryPoints[row].name, named.name));
      }
    });
  }
  return {found.begin(), found.end()};
}

}  // namespace allocprof::inject
