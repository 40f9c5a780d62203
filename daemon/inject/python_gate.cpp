#include "daemon/inject/python_gate.h"

#include <algorithm>
#include <vector>

#include "gate/python_places.h"
#include "gate/python_tables.h"

namespace allocprof::inject {
namespace {

using RemoteTables = gate::PythonTables<RemoteMemory>;

gate::PythonRoutes read_python_routes(RemoteMemory& memory, const GateLayout& layout, uint64_t address) {
  return memory.read<gate::PythonRoutes>(address + layout.python_state);
}

PythonStatus status_of_tables(const RemoteTables& tables, const gate::PythonPlaces& places) {
  using Tables = PythonStatus::Tables;
  return {.tables = !tables.are_found()    ? Tables::kHidden
                    : !tables.need_stubs() ? Tables::kUseMalloc
                    : tables.have_stubs()  ? Tables::kGated
                                           : Tables::kOpen,
          .code = places.code.start};
}

// Until the dynamic linker has relocated a library, its tables hold no addresses.
bool has_tables(RemoteMemory& memory, const gate::PythonPlaces& places) {
  return places && std::ranges::all_of(places.tables, [&](uint64_t address) {
           const auto table = memory.read<gate::AllocatorTable>(address);
           const uint64_t bytes_of_code = places.code.end - places.code.start;
           return std::ranges::all_of(table.functions, [&](uint64_t function) {
             return places.code.contains(function) || function > 2 * bytes_of_code;
           });
         });
}

bool is_loaded(const TargetSurvey& target, const gate::PythonPlaces& places) {
  return std::ranges::any_of(target.objects, [&](const NamedObject& named) {
    return named.object.code().start == places.code.start && named.object.code().end == places.code.end;
  });
}

// The interpreter tests the tracer's pointer and then calls it, and a compiler may load it anew for the call.
// A thread between the two is near an instruction that names the pointer.
bool may_be_calling_tracer(RemoteMemory& memory, const gate::PythonPlaces& places, uint64_t instruction) {
  constexpr uint64_t kNearBytes = 48;
  if (!places.code.contains(instruction)) return false;
  for (uint64_t end = instruction - kNearBytes; end < instruction + kNearBytes; ++end) {
    const uint64_t base = places.tracer - memory.read<int32_t>(end - sizeof(int32_t));
    // A comparison has one more byte after its displacement.
    if (base == end || base == end + 1 || base == places.runtime) return true;
  }
  return false;
}

}  // namespace

gate::PythonPlaces find_python(TargetSurvey& target) {
  for (const NamedObject& named : target.objects) {
    const auto places = gate::PythonFinder(target.memory, target.objects.front().object, named.object).find();
    if (places) return places;
  }
  return {};
}

Result<PythonStatus> enter_python(TargetSurvey& target, const GateLayout& layout,
                                  const gate::PythonPlaces& places) {
  RemoteMemory& memory = target.memory;
  if (!is_loaded(target, places) || !has_tables(memory, places)) return PythonStatus{};
  const uint64_t address = target.gate.value().address, state = address + layout.python_state;
  const RemoteTables tables(memory, places, address + layout.python_stubs,
                            read_python_routes(memory, layout, address), RemoteTables::kMostWrappers);
  PythonStatus status = status_of_tables(tables, places);
  Result<> result;
  const auto write = [&](uint64_t slot, uint64_t value) {
    if (result) result = memory.write_value(slot, value);
  };
  // The routes stay as they are, since a wrapper that hides the tables may be calling the stubs.
  if (!tables.are_found()) return status;
  result = memory.write_value(state + offsetof(gate::PythonState, routes), tables.routes());
  if (!tables.need_stubs()) {
    tables.leave(write);
  } else {
    const std::vector<std::byte> initial(sizeof(gate::ObjectSampling));
    if (result) result = memory.write(state + offsetof(gate::PythonState, sampling), initial);
    tables.enter(write);
    status.tables = PythonStatus::Tables::kGated;
  }
  return result.map([&] { return status; });
}

Result<> leave_python(TargetSurvey& target, const GateLayout& layout,
                      const process::StoppedProcess& process) {
  const uint64_t address = target.gate.value().address;
  const gate::PythonRoutes routes = read_python_routes(target.memory, layout, address);
  if (!routes.places || !is_loaded(target, routes.places)) return {};
  Result<> result;
  const auto write = [&](uint64_t slot, uint64_t value) {
    if (result) result = target.memory.write_value(slot, value);
  };
  const RemoteTables tables(target.memory, routes.places, address + layout.python_stubs, routes,
                            RemoteTables::kMostWrappers);
  for (const process::StoppedThread& thread : process.threads()) {
    if (tables.have_tracer() && may_be_calling_tracer(target.memory, routes.places, thread.registers.rip))
      return fail("a thread was about to call the gate", EAGAIN);
  }
  tables.leave(write);
  return result;
}

Result<PythonStatus> look_at_python(pid_t pid, const GateLayout& layout, uint64_t address) {
  auto memory = RemoteMemory::open(pid);
  if (!memory) return fail(memory.error());
  const gate::PythonRoutes routes = read_python_routes(*memory, layout, address);
  PythonStatus status;
  if (has_tables(*memory, routes.places)) {
    const RemoteTables tables(*memory, routes.places, address + layout.python_stubs, routes,
                              RemoteTables::kMostWrappers);
    status = status_of_tables(tables, routes.places);
  }
  // What cannot be read gives zeros, so this tells a process that has ended from one without tables.
  if (memory->read_now(address, 1).empty()) return fail("the gate is not there", ESRCH);
  return status;
}

}  // namespace allocprof::inject
