// How a preloaded gate puts itself in front of the allocator. It exports no symbol, so it changes no lookup
// and no test for a weak symbol; it runs before every other constructor, while there is one thread.
// None of this runs in a gate that the daemon placed, so only here may anything be imported.
#include <link.h>
#include <sys/mman.h>

#include "gate/exec_environment.h"
#include "gate/redirector.h"
#include "gate/symbols.h"

#pragma weak dl_iterate_phdr
#pragma weak _r_debug
extern "C" __attribute__((weak, visibility("default"))) void __sanitizer_get_allocated_size();  // NOLINT

const char* allocprof_gate_path;

namespace allocprof::gate {
namespace {

struct OwnMemory {
  template <class T>
  T read(uint64_t address) const {
    return *reinterpret_cast<const T*>(address);
  }
};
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

Refusal stand_in_front(State& state) {
  OwnMemory memory;
  const auto stubs = reinterpret_cast<uint64_t>(allocprof_gate_stubs);
  Redirector redirector(memory, Arrival::kPreloaded, stubs, nullptr);
  bool started_late = false;
  for_each_object(memory, [&](const OwnObject& object, const char* name) {
    if (object.code().contains(stubs)) {
      allocprof_gate_path = name;
    } else if (object.asks_to_start_first()) {
      // glibc grants that to the last library that asks, as its libpthread did before 2.34.
      started_late = true;
    }
    redirector.survey(object);
  });
  state.routes = redirector.routes();
  // After a refusal the routes still hold the exec hooks, which the program's children need.
  Refusal refusal = redirector.refusal();
  for_each_object(memory, [&](const OwnObject& object, const char*) {
    ObjectWriter writer(object);
    redirector.redirect(object, Direction::kToGate, [&](uint64_t address, uint64_t value) {
      if (!writer.write(address, value)) refusal = Refusal::kWriteRefused;
    });
  });
  if (refusal != Refusal::kNone) return refusal;
  if (system_call(SYS_madvise, state.countdowns, sizeof state.countdowns, MADV_WIPEONFORK) != 0) {
    return Refusal::kWriteRefused;
  }
  system_call(SYS_madvise, &state, sizeof state, MADV_NOHUGEPAGE);
  redirector.for_each_allocator(
      [](const Range& code) { allocprof_gate_noticed(Notice::kCovers, code.start); });
  allocprof_gate_noticed(Notice::kStarted, 0);
  if (started_late) allocprof_gate_noticed(Notice::kStartedLate, 0);
  state.switches = {.sampling = 1, .interval = allocprof_gate_interval};
  return Refusal::kNone;
}

// Only glibc passes these arguments, and only there are they used.
__attribute__((constructor)) void start(int, char**, char** environment) {
  Refusal refusal = Refusal::kNoLibc;
  if (__sanitizer_get_allocated_size != nullptr) {
    hide_from_sanitizer(environment);
    refusal = Refusal::kSanitizer;
  } else if (dl_iterate_phdr != nullptr) {
    refusal = stand_in_front(allocprof_gate_state);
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
