// Finds where a loaded CPython keeps its allocator tables and its reference tracer. No symbol names them, so
// they are found as the addresses that its exported functions load. The gate's constructor runs this on its
// own process and the daemon on another's.
//
// The gate has no room for a disassembler, so any four bytes of a function are tried as a displacement. An
// address is accepted only if several functions each use the word of it that they should.
#pragma once

#include <cstdint>

#include "gate/loaded_object.h"
#include "gate/python_state.h"

namespace allocprof::gate {

template <class Memory>
class PythonFinder {
 public:
  using Object = LoadedObject<Memory>;

  // `program` is the process's first object, which may hold copies of the variables of `python`.
  PythonFinder(Memory& memory, const Object& program, const Object& python)
      : memory_(memory), program_(program), python_(python) {}

  // The result is empty unless the object is CPython 3.9 to 3.14.
  PythonPlaces find() {
    if (!python_.find("PyObject_Malloc") || !has_known_version()) return {};
    const Definition runtime = variable("_PyRuntime");
    runtime_ = {runtime.address, runtime.address + runtime.size};
    uint64_t raw = find_table({"PyMem_RawMalloc", "PyMem_RawCalloc", "PyMem_RawRealloc", "PyMem_RawFree"}, 0);
    // Optimised builds have pymalloc inlined in these, and so use the raw table too.
    const uint64_t memory = find_table({"PyMem_Malloc", "PyMem_Calloc", "PyMem_Realloc", "PyMem_Free"}, raw);
    const uint64_t object =
        find_table({"PyObject_Malloc", "PyObject_Calloc", "PyObject_Realloc", "PyObject_Free"}, raw);
    // From 3.12 the three lie in a row, and the first may be near enough for a displacement of one byte.
    if (runtime_.contains(memory) && object == memory + sizeof(AllocatorTable))
      raw = memory - sizeof(AllocatorTable);
    if (raw == 0 || memory == 0 || object == 0 || memory == object) return {};
    PythonPlaces places{};
    places.code = python_.code();
    places.runtime = runtime_.start;
    places.tables[PythonPlaces::kMemory] = memory;
    places.tables[PythonPlaces::kObject] = object;
    places.tables[PythonPlaces::kRaw] = raw;
    if (const uint64_t tracer = find_tracer(); tracer != 0 && find_listed_types(places))
      places.tracer = tracer;
    return places;
  }

 private:
  // The loads in question come first in their functions, which inlining can make long.
  static constexpr uint64_t kMostCodeBytes = 256;
  using TableUsers = const char* const (&)[AllocatorTable::kFunctions];

  struct Code {
    uint64_t address = 0;
    uint64_t size = 0;
    uint8_t bytes[kMostCodeBytes] = {};
  };

  uint64_t word(uint64_t address) const { return memory_.template read<uint64_t>(address); }

  Definition variable(const char* name) const {
    const Definition copy = program_.find(name);
    return copy ? copy : python_.find(name);
  }

  bool has_known_version() const {
    const Definition version = variable("Py_Version");
    // That came with 3.11, and this function with 3.9.
    if (!version) return static_cast<bool>(python_.find("PyObject_CallNoArgs"));
    const uint64_t major_and_minor = word(version.address) >> 16 & 0xffff;
    return major_and_minor >= 0x30b && major_and_minor <= 0x30e;
  }

  Code code_of(const char* name) const {
    const Definition function = python_.find(name);
    Code code{function.address, function.is_function ? std::min(function.size, kMostCodeBytes) : 0};
    for (uint64_t i = 0; i < code.size; ++i) code.bytes[i] = memory_.template read<uint8_t>(code.address + i);
    return code;
  }

  // The first address that the code may use, relative to itself or to _PyRuntime, of which `accepts` is true.
  template <class Accept>
  uint64_t first_address(const Code& code, Accept accepts) const {
    for (uint64_t end = sizeof(int32_t); end <= code.size; ++end) {
      const uint8_t* bytes = code.bytes + end - sizeof(int32_t);
      const auto displacement =
          static_cast<int32_t>(bytes[0] | bytes[1] << 8 | bytes[2] << 16 | uint32_t{bytes[3]} << 24);
      if (const uint64_t address = code.address + end + displacement; accepts(address)) return address;
      if (const uint64_t field = runtime_.start + displacement; runtime_.contains(field) && accepts(field))
        return field;
    }
    return 0;
  }

  bool uses(const Code& code, uint64_t wanted) const {
    return first_address(code, [&](uint64_t address) { return address == wanted; }) != 0;
  }

  bool is_variable(uint64_t address, uint64_t bytes) const {
    bool is_inside = runtime_.contains(address) && runtime_.contains(address + bytes - 1);
    python_.for_each_segment([&](const Elf64_Phdr& segment, const Range& range) {
      is_inside = is_inside || (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) != 0 &&
                                range.contains(address) && range.contains(address + bytes - 1));
    });
    return is_inside && address % sizeof(uint64_t) == 0;
  }

  uint64_t find_table(TableUsers names, uint64_t excluded) const {
    const Code users[] = {code_of(names[0]), code_of(names[1]), code_of(names[2]), code_of(names[3])};
    const auto is_malloc_of_table = [&](uint64_t address) {
      if (address - sizeof(uint64_t) == excluded) return false;
      for (uint64_t i = 1; i < AllocatorTable::kFunctions; ++i) {
        if (address % sizeof(uint64_t) != 0 || !uses(users[i], address + i * sizeof(uint64_t))) return false;
      }
      return is_variable(address - sizeof(uint64_t), sizeof(AllocatorTable));
    };
    const uint64_t malloc_slot = first_address(users[0], is_malloc_of_table);
    return malloc_slot == 0 ? 0 : malloc_slot - offsetof(AllocatorTable, functions);
  }

  // The tracer is a function and its argument. Its getter loads both, and each new object the first.
  uint64_t find_tracer() const {
    const Code getter = code_of("PyRefTracer_GetTracer"), caller = code_of("_Py_NewReference");
    return first_address(getter, [&](uint64_t address) {
      const uint64_t argument = address + sizeof(uint64_t);
      return address != runtime_.start && runtime_.contains(address) && is_variable(address, 16) &&
             uses(getter, argument) && uses(caller, address);
    });
  }

  // False unless the types have the layout that is expected.
  bool find_listed_types(PythonPlaces& places) const {
    constexpr uint64_t kHasCollector = 1 << 14;  // Py_TPFLAGS_HAVE_GC
    // In a type, from its ob_type: tp_basicsize, tp_itemsize and tp_flags.
    constexpr uint64_t kBytes = 24, kItemBytes = 32, kFlags = 160;
    constexpr uint64_t kUsualOffset = 8, kFreeThreadedOffset = 24;
    static constexpr char kNames[PythonPlaces::kMostTypes][24] = {
        "PyFloat_Type",    "PyTuple_Type",     "PyList_Type",      "PyDict_Type",          "PyLong_Type",
        "PySlice_Type",    "PyContext_Type",   "PyMethod_Type",    "PyRange_Type",         "PyRangeIter_Type",
        "PyListIter_Type", "PyTupleIter_Type", "PyCFunction_Type", "_PyAsyncGenASend_Type"};
    const uint64_t metatype = variable("PyType_Type").address;
    const uint64_t offset = word(metatype + kUsualOffset) == metatype ? kUsualOffset : kFreeThreadedOffset;
    if (metatype == 0 || word(metatype + offset) != metatype) return false;
    places.type_offset = offset;
    if (offset == kUsualOffset) {
      places.interpreter_getters[0] = python_.find("PyInterpreterState_Head").address;
      places.interpreter_getters[1] = python_.find("PyInterpreterState_Main").address;
    }
    for (size_t i = 0; i < PythonPlaces::kMostTypes; ++i) {
      const uint64_t type = variable(kNames[i]).address;
      if (type == 0) continue;
      // A free-threaded build keeps the collector's data within the object.
      const uint64_t head =
          offset == kUsualOffset && (word(type + offset + kFlags) & kHasCollector) != 0 ? 16 : 0;
      uint64_t bytes = head + word(type + offset + kBytes), item_bytes = word(type + offset + kItemBytes);
      // An int's size is not in ob_size. Those that are reused have one digit, in a word.
      if (same_text(kNames[i], "PyLong_Type")) bytes += sizeof(uint64_t), item_bytes = 0;
      places.types[i] = {type, static_cast<uint16_t>(head), static_cast<uint16_t>(bytes),
                         static_cast<uint16_t>(item_bytes)};
    }
    return places.types[0].bytes == offset + sizeof(uint64_t) + sizeof(double);
  }

  Memory& memory_;
  const Object& program_;
  const Object& python_;
  Range runtime_{};
};

}  // namespace allocprof::gate
