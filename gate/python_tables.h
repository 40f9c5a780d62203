// Works out which words of a CPython must change for its objects to pass through the gate, and to stop doing
// so. The gate runs this on its own process and the daemon on another's.
//
// tracemalloc, memray and Python's debug hooks each wrap a table: they keep a copy of it, give the copy's
// address as their context, and put the copy back when they stop. So the stubs go into the innermost copy,
// over CPython's own functions. There they stay whichever tool starts or stops, in any order, and no tool
// sees anything change. Each word is right on its own, so the process runs correctly after any of the writes.
#pragma once

#include <cstdint>

#include "gate/python_state.h"

namespace allocprof::gate {

template <class Memory>
class PythonTables {
 public:
  // Nobody stacks more tools than this.
  static constexpr int kMostWrappers = 8;

  // `earlier` is where the stubs at `stubs` already lead, if anywhere. A wrapper's context may be anything,
  // so only a Memory that cannot fault may follow any.
  PythonTables(Memory& memory, const PythonPlaces& places, uint64_t stubs, const PythonRoutes& earlier,
               int most_wrappers)
      : memory_(memory), places_(places), stubs_(stubs) {
    for (int domain = 0; domain < PythonPlaces::kDomains; ++domain) descend(domain, earlier, most_wrappers);
  }

  // False if another allocator has taken the place of CPython's, or a wrapper hides it.
  bool are_found() const {
    return addresses_[kMemory] != 0 && addresses_[kObject] != 0 && addresses_[kRaw] != 0;
  }
  // Under PYTHONMALLOC=malloc, malloc's stubs see every block.
  bool need_stubs() const { return largest() != 0 || can_trace(); }
  bool have_stubs() const {
    bool have_all = true;
    for_each_slot([&](uint64_t slot, size_t row) { have_all = have_all && word(slot) == stub(row); });
    return have_all;
  }
  bool have_tracer() const { return places_.tracer != 0 && word(places_.tracer) == stub(PYTHON_TRACER_ROW); }

  PythonRoutes routes() const {
    PythonRoutes routes{};
    routes.largest = largest();
    routes.wants_tracer = can_trace() ? 1 : 0;
    routes.places = places_;
    for (size_t row = 0; row < PYTHON_TRACER_ROW; ++row)
      routes.real[row] = own_[domain_of(row)].functions[function_of(row)];
    return routes;
  }

  // Both call write(address, new value). The gate must have the routes before it enters.
  template <class Write>
  void enter(Write write) const {
    for_each_slot([&](uint64_t slot, size_t row) { write(slot, stub(row)); });
    if (!can_trace()) return remove_tracer(write);
    if (word(places_.tracer) == 0) write(places_.tracer, stub(PYTHON_TRACER_ROW));
  }

  template <class Write>
  void leave(Write write) const {
    remove_tracer(write);
    for_each_slot([&](uint64_t slot, size_t row) {
      if (word(slot) == stub(row)) write(slot, own_[domain_of(row)].functions[function_of(row)]);
    });
  }

  template <class Write>
  void remove_tracer(Write write) const {
    if (have_tracer()) write(places_.tracer, uint64_t{0});
  }

 private:
  static constexpr int kMemory = PythonPlaces::kMemory, kObject = PythonPlaces::kObject,
                       kRaw = PythonPlaces::kRaw;

  static size_t domain_of(size_t row) { return row / AllocatorTable::kFunctions; }
  static size_t function_of(size_t row) {
    return row == PYTHON_RAW_REALLOC_ROW ? size_t{AllocatorTable::kRealloc}
                                         : row % AllocatorTable::kFunctions;
  }

  uint64_t word(uint64_t address) const { return memory_.template read<uint64_t>(address); }
  uint64_t stub(size_t row) const { return stubs_ + row * PYTHON_STUB_BYTES; }

  void descend(int domain, const PythonRoutes& earlier, int most_wrappers) {
    constexpr uint64_t kDebugNames[] = {'m', 'o', 'r'};
    uint64_t address = places_.tables[domain];
    for (int wrappers = 0; wrappers <= most_wrappers; ++wrappers) {
      // The debug hooks keep a letter before their copy.
      if (wrappers != 0 && word(address) == kDebugNames[domain]) {
        address += sizeof(uint64_t);
        has_debug_hooks_ = true;
      }
      auto table = memory_.template read<AllocatorTable>(address);
      if (table.context != 0) {
        address = table.context;
        continue;
      }
      for (uint64_t& function : table.functions) {
        const uint64_t row = (function - stubs_) / PYTHON_STUB_BYTES;
        if (row < PYTHON_TRACER_ROW && function == stub(row)) function = earlier.real[row];
        if (!places_.code.contains(function)) return;
      }
      addresses_[domain] = address;
      own_[domain] = table;
      return;
    }
  }

  // pymalloc serves both tables with the same functions. mimalloc does not, and never calls malloc.
  uint64_t largest() const {
    const auto malloc_of = [&](int domain) { return own_[domain].functions[AllocatorTable::kMalloc]; };
    if (malloc_of(kObject) == malloc_of(kRaw)) return 0;
    return malloc_of(kObject) == malloc_of(kMemory) ? kLargestOfPymalloc : ~uint64_t{0};
  }

  // Debug hooks put a header before each block, so that an object's address does not tell the block's.
  bool can_trace() const { return places_.tracer != 0 && !has_debug_hooks_; }

  // Frees come before allocations, so that no block is sampled whose free would be missed.
  template <class Visit>
  void for_each_slot(Visit visit) const {
    for (size_t row = PYTHON_TRACER_ROW; row-- != 0;) {
      const uint64_t table = addresses_[domain_of(row)];
      if (table != 0)
        visit(table + offsetof(AllocatorTable, functions) + function_of(row) * sizeof(uint64_t), row);
    }
  }

  Memory& memory_;
  PythonPlaces places_;
  uint64_t stubs_;
  uint64_t addresses_[PythonPlaces::kDomains] = {};  // Of the innermost copies.
  AllocatorTable own_[PythonPlaces::kDomains] = {};  // What those hold without the stubs.
  bool has_debug_hooks_ = false;
};

}  // namespace allocprof::gate
