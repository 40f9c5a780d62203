// How a preloaded gate puts itself in front of the allocator. It exports no symbol, so it changes no lookup
// and no test for a weak symbol; it runs before every other constructor, while there is one thread.
// None of this runs in a gate that the daemon placed, so only here may anything be imported.
#include <link.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <optional>

#include "gate/exec_environment.h"
#include "gate/memory_limits.h"
#include "gate/own_mapping.h"
#include "gate/own_memory.h"
#include "gate/python_places.h"
#include "gate/python_tables.h"
#include "gate/redirector.h"
#include "gate/symbols.h"

#pragma weak dl_iterate_phdr
#pragma weak _r_debug
#pragma weak environ
extern "C" __attribute__((weak, visibility("default"))) void __sanitizer_get_allocated_size();  // NOLINT

const char* allocprof_gate_path;

namespace allocprof::gate {
namespace {

using OwnObject = LoadedObject<OwnMemory>;

// Writes words of one object, opening a read-only part for as long as writes stay within it.
class ObjectWriter {
 public:
  explicit ObjectWriter(const OwnObject& object) : object_(object) {}
  ObjectWriter(const ObjectWriter&) = delete;
  ObjectWriter& operator=(const ObjectWriter&) = delete;
  ~ObjectWriter() { close(); }

  bool write(uint64_t address, uint64_t value) {
    if (!open_.contains(address) && !open(address)) return false;
    *reinterpret_cast<uint64_t*>(address) = value;
    return true;
  }

 private:
  bool open(uint64_t address) {
    Range part{object_.relro().start & -kPageBytes, object_.relro().end & -kPageBytes};
    int protection = PROT_READ;
    if (!part.contains(address)) {
      bool is_writable = false;
      object_.for_each_segment([&](const Elf64_Phdr& segment, const Range& range) {
        if (segment.p_type != PT_LOAD || !range.contains(address)) return;
        is_writable = (segment.p_flags & PF_W) != 0;
        if ((segment.p_flags & PF_X) != 0) protection |= PROT_EXEC;
        part = {range.start & -kPageBytes, range.end};
      });
      if (is_writable) return true;
    }
    close();
    if (!part.contains(address) || !protect(part, protection | PROT_WRITE)) return false;
    open_ = part;
    protection_ = protection;
    return true;
  }

  void close() {
    if (open_.end != 0) protect(open_, protection_);
    open_ = {};
  }

  static bool protect(const Range& part, int protection) {
    return system_call(SYS_mprotect, part.start, part.end - part.start, protection) == 0;
  }

  const OwnObject& object_;
  Range open_{};
  int protection_ = 0;
};

template <class Visit>
void for_each_object(OwnMemory& memory, Visit visit) {
  auto visit_one = [&](const dl_phdr_info& info) {
    visit(OwnObject(memory, {info.dlpi_addr, reinterpret_cast<uint64_t>(info.dlpi_phdr), info.dlpi_phnum}),
          info.dlpi_name);
  };
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* visitor) {
        (*static_cast<decltype(visit_one)*>(visitor))(*info);
        return 0;
      },
      &visit_one);
}

// A sanitizer has its own allocator and intercepts the C library before it is ready. AddressSanitizer also
// insists on being the first library that has a name.
void hide_from_sanitizer(char** environment) {
  for (link_map* object = &_r_debug != nullptr ? _r_debug.r_map : nullptr; object != nullptr;
       object = object->l_next) {
    if (object->l_ld != _DYNAMIC) continue;
    forget_gate(object->l_name, environment);
    object->l_name[0] = 0;
  }
}

// Go starts programs with its own system calls, which no hook sees, and would pass the gate's name on
// unchecked.
bool is_go_program(const OwnObject& program) {
  constexpr uint32_t kGoOwner = 'G' | 'o' << 8;
  bool found = false;
  program.for_each_segment([&](const Elf64_Phdr& segment, const Range& range) {
    if (segment.p_type != PT_NOTE) return;
    const uint64_t padding = segment.p_align == 8 ? 7 : 3;
    for (uint64_t at = range.start; at + sizeof(Elf64_Nhdr) + sizeof kGoOwner <= range.end;) {
      const auto* note = reinterpret_cast<const Elf64_Nhdr*>(at);
      found = found || *reinterpret_cast<const uint32_t*>(note + 1) == kGoOwner;
      at = (at + sizeof *note + note->n_namesz + padding) & ~padding;
      at = (at + note->n_descsz + padding) & ~padding;
    }
  });
  return found;
}

bool may_lock_any_amount() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct sets[2] = {};
  system_call(SYS_capget, &header, sets);
  return (sets[0].effective >> CAP_IPC_LOCK & 1) != 0;
}

Refusal map_sampling_memory(OwnMemory& memory, State& state) {
  uint64_t used = 0;  // So early, the objects are nearly all that is mapped.
  for_each_object(memory, [&](const OwnObject& object, const char*) {
    object.for_each_segment([&](const Elf64_Phdr& segment, const Range&) {
      used += segment.p_type == PT_LOAD ? segment.p_memsz : 0;
    });
  });
  const uint64_t buckets =
      affordable_buckets(allocprof_gate_interval, own_limit(RLIMIT_AS, used), own_limit(RLIMIT_DATA, used));
  if (buckets == 0) return Refusal::kMemoryLimit;
  if (could_fail_mlockall(own_limit(RLIMIT_MEMLOCK, used), buckets)) {
    bool locks = false;
    for_each_object(
        memory, [&](const OwnObject& object, const char*) { locks = locks || object.imports("mlockall"); });
    if (locks && !may_lock_any_amount()) return Refusal::kLockLimit;
  }
  const uint64_t bytes = sampling_bytes(buckets);
  const long start = system_call(SYS_mmap, 0, bytes, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, kOwnMappingMark);
  if (start < 0) return Refusal::kMemoryLimit;
  system_call(SYS_madvise, start, bytes, MADV_NOHUGEPAGE);
  if (system_call(SYS_madvise, start, sizeof Workspace::countdowns, MADV_WIPEONFORK) != 0) {
    system_call(SYS_munmap, start, bytes);
    return Refusal::kWriteRefused;
  }
  state.workspace = start;
  state.table = {
      .buckets = start + sizeof(Workspace), .bucket_count = buckets, .adopted_blocks = 0, .is_unused = 0};
  return Refusal::kNone;
}

// The tables are initialised data, so this can come before the interpreter has run.
void enter_python(OwnMemory& memory) {
  std::optional<OwnObject> program;
  PythonPlaces places{};
  for_each_object(memory, [&](const OwnObject& object, const char*) {
    if (!program) program.emplace(object);
    if (!places) places = PythonFinder(memory, *program, object).find();
  });
  if (!places) return;
  PythonRoutes& routes = allocprof_gate_python.routes;
  const PythonTables tables(memory, places, reinterpret_cast<uint64_t>(allocprof_gate_python_stubs), routes,
                            0);
  if (!tables.are_found() || !tables.need_stubs()) return;
  routes = tables.routes();
  routes.awaits_configuration = 1;
  tables.enter(OwnMemory::write);
}

Refusal stand_in_front(State& state, char** environment) {
  OwnMemory memory;
  const auto stubs = reinterpret_cast<uint64_t>(allocprof_gate_stubs);
  Redirector redirector(memory, Arrival::kPreloaded, stubs, nullptr);
  bool started_late = false;
  bool is_first = true, is_go = false, is_glibc = false;
  for_each_object(memory, [&](const OwnObject& object, const char* name) {
    if (object.code().contains(stubs)) {
      allocprof_gate_path = name;
    } else if (object.asks_to_start_first()) {
      // glibc grants that to the last library that asks, as its libpthread did before 2.34.
      started_late = true;
    }
    is_go = is_go || (is_first && is_go_program(object));
    is_first = false;
    is_glibc = is_glibc || (is_go && object.find("gnu_get_libc_version"));
    redirector.survey(object);
  });
  // Go finds the auxiliary vector at the end of the environment, so an emptied variable keeps its place.
  // musl passes no arguments to a constructor, but has set `environ` by now.
  if (is_go) remove_from_preload(allocprof_gate_path, is_glibc ? environment : environ);
  Refusal refusal = redirector.refusal();
  if (refusal == Refusal::kNone) refusal = map_sampling_memory(memory, state);
  if (refusal != Refusal::kNone) redirector.keep_only_hooks();
  state.routes = redirector.routes();
  unsigned bypasses = 0;
  for_each_object(memory, [&](const OwnObject& object, const char*) {
    redirector.for_each_bypass(object,
                               [&](Bypass bypass) { bypasses |= 1U << static_cast<unsigned>(bypass); });
    ObjectWriter writer(object);
    redirector.redirect(object, Direction::kToGate, [&](uint64_t address, uint64_t value) {
      if (!writer.write(address, value)) refusal = Refusal::kWriteRefused;
    });
  });
  if (refusal != Refusal::kNone) return refusal;
  enter_python(memory);
  redirector.for_each_allocator(
      [](const Range& code) { allocprof_gate_noticed(Notice::kCovers, code.start); });
  allocprof_gate_noticed(Notice::kStarted, 0);
  if (started_late) allocprof_gate_noticed(Notice::kStartedLate, 0);
  for (; bypasses != 0; bypasses &= bypasses - 1)
    allocprof_gate_noticed(Notice::kBypassed, __builtin_ctz(bypasses));
  state.switches = {.sampling = 1, .interval = allocprof_gate_interval, .slowdown = 0};
  return Refusal::kNone;
}

// Only glibc passes these arguments, and only there are they used.
__attribute__((constructor)) void start(int, char**, char** environment) {
  Refusal refusal = Refusal::kNoLibc;
  if (__sanitizer_get_allocated_size != nullptr) {
    hide_from_sanitizer(environment);
    refusal = Refusal::kSanitizer;
  } else if (dl_iterate_phdr != nullptr) {
    refusal = stand_in_front(allocprof_gate_state, environment);
  }
  if (refusal != Refusal::kNone) allocprof_gate_noticed(Notice::kDeclined, static_cast<uint64_t>(refusal));
}

}  // namespace
}  // namespace allocprof::gate

// The compiler calls these even in freestanding code.
extern "C" void* memset(void* start, int value, size_t size) {
  void* out = start;
  asm volatile("rep stosb" : "+D"(out), "+c"(size) : "a"(value) : "memory");
  return start;
}

extern "C" void* memcpy(void* start, const void* from, size_t size) {
  void* out = start;
  asm volatile("rep movsb" : "+D"(out), "+S"(from), "+c"(size) : : "memory");
  return start;
}
