// Works out which words of a process must change for its allocator's calls to pass through the gate. The
// gate's constructor runs this on its own process and the daemon on another's.
//
// Two kinds of word change, and no code does:
// - Slots that the dynamic linker has already filled with an allocator function, recognised by their value.
// - The function's value in the allocator's dynamic symbol table. From then on the dynamic linker itself
//   hands out the stub: to lazy slots, to libraries loaded later and to dlsym.
// Each word is right on its own, so the process runs correctly after any prefix of the changes.
#pragma once

#include <cstdint>

#include "gate/loaded_object.h"
#include "gate/notices.h"

namespace allocprof::gate {

enum class Arrival : uint8_t { kPreloaded, kPlaced };
enum class Direction : uint8_t { kToGate, kToAllocator };

template <class Memory>
class Redirector {
 public:
  using Object = LoadedObject<Memory>;
  static constexpr size_t kMostAllocators = 4;

  // `stubs` is where the gate's stubs are. `earlier` is what they already lead to, if anything.
  Redirector(Memory& memory, Arrival arrival, uint64_t stubs, const Routes* earlier)
      : memory_(memory), arrival_(arrival), stubs_(stubs), earlier_(earlier) {}

  // First, call this on every object in the dynamic linker's order.
  void survey(const Object& object) {
    const bool is_program = surveyed_++ == 0;
    if (routes_.clock_gettime == 0) routes_.clock_gettime = object.find("__vdso_clock_gettime").address;
    if (!past_libc_ && object.find("malloc")) survey_allocator(object, is_program);
    if (!past_libc_ || refusal_ != Refusal::kNone) return;
    if (!definitions_[row_of("dlmopen")]) take(object, row_of("dlmopen"), false);
    // An unknown allocator may call the C library's itself, so only the flag tells of a plugin that does.
    if (allocator_count_ > 1 && !replaces_libc_ && !definitions_[row_of("dlopen")])
      take(object, row_of("dlopen"), false);
  }

  Refusal refusal() const {
    if (refusal_ != Refusal::kNone) return refusal_;
    if (!past_libc_) return Refusal::kNoLibc;
    return routes_.clock_gettime == 0 ? Refusal::kNoClock : Refusal::kNone;
  }

  // For a preloaded gate that will not sample. The program's children still need the exec hooks.
  void keep_only_hooks() {
    for (size_t row = 0; row < kRows; ++row) {
      if (kEntryPoints[row].shape == Shape::kHook) continue;
      routes_.real[row] = 0;
      definitions_[row] = {};
    }
  }

  // Calls visit(Bypass) for each way in which the object's calls go around the gate.
  template <class Visit>
  void for_each_bypass(const Object& object, Visit visit) const {
    if (is_allocator_only(object)) {
      const bool is_named_so = object.soname_contains("alloc") || object.soname_contains("scudo") ||
                               object.soname_contains("hoard");
      if (!is_named_so || object.code().end - object.code().start > kLargestAllocator)
        visit(Bypass::kInnerCalls);
    } else if (object.has_marked_plt() && has_direct_jump(object)) {
      visit(Bypass::kRewrittenPlt);
    }
  }

  const Range& libc_code() const { return libc_code_; }
  const Routes& routes() const { return routes_; }
  // A survey does not depend on where a new gate will be mapped.
  void set_stubs(uint64_t stubs) { stubs_ = stubs; }

  // Calls visit(code range) for each library whose allocator is covered.
  template <class Visit>
  void for_each_allocator(Visit visit) const {
    for (size_t i = 0; i < allocator_count_; ++i) visit(allocators_[i].code);
  }

  // From the lowest address to the highest for which row_of_function() gives a row.
  Range function_span() const { return {lowest_real_, highest_real_ + 1}; }

  // The row that stands in front of this function, or kRows.
  size_t row_of_function(uint64_t address) const {
    if (address < lowest_real_ || address > highest_real_) return kRows;
    for (size_t i = 0; i < used_count_; ++i) {
      if (routes_.real[used_rows_[i]] == address) return used_rows_[i];
    }
    return kRows;
  }

  // Then, once the gate has the routes, call this on every object. It calls write(address, new value).
  template <class Write>
  void redirect(const Object& object, Direction direction, Write write) const {
    const auto redirect_slot = [&](uint64_t slot) {
      const uint64_t value = word(slot);
      const uint64_t function = function_behind(value);
      if (row_of_function(function) == kRows) return;
      const uint64_t wanted = direction == Direction::kToGate ? stub_for(function) : function;
      if (wanted != value) write(slot, wanted);
    };
    if (is_allocator_only(object)) {
      if (direction == Direction::kToGate) bind_own_calls(object, write);
    } else {
      for_each_slot(object, redirect_slot);
    }
    for (const Definition& definition : definitions_) {
      if (!definition || !object.code().contains(definition.address)) continue;
      const uint64_t wanted =
          direction == Direction::kToGate ? stub_for(definition.address) : definition.address;
      // The dynamic linker adds the bias again, and wraps round as this does.
      const uint64_t value = wanted - object.bias();
      if (word(definition.value_address) != value) write(definition.value_address, value);
    }
  }

  // A library that is an allocator and nothing else, unlike the C library.
  bool is_allocator_only(const Object& object) const {
    for (size_t i = 0; i < allocator_count_; ++i) {
      if (allocators_[i].code.start == object.code().start) return !allocators_[i].is_libc;
    }
    return false;
  }

 private:
  struct Allocator {
    Range code;
    bool is_libc;
  };
  static constexpr uint64_t kLargestCopy = 4096;            // A table of hooks is small; more is other data.
  static constexpr uint64_t kLargestLinkerData = 64 << 10;  // glibc's is about 16 KiB.
  static constexpr uint64_t kLargestAllocator = 4 << 20;    // jemalloc, the largest, has under 1 MiB of code.
  // offsetof(struct pthread, tid). The id only seeds the sampler, so a wrong offset does no harm.
  static constexpr uint64_t kGlibcThreadId = 0x2d0;
  static constexpr uint64_t kMuslThreadId = 0x30;

  void survey_allocator(const Object& object, bool is_program) {
    const bool is_libc = !is_program && object.find("__libc_start_main");
    past_libc_ = is_libc;
    if (is_libc) libc_code_ = object.code();
    // Calls within the program do not pass through any slot.
    if (is_program) refuse(Refusal::kOwnAllocator);
    if (object.find("__sanitizer_get_allocated_size")) refuse(Refusal::kSanitizer);
    if (allocator_count_ == kMostAllocators) refuse(Refusal::kOwnAllocator);
    if (!is_relocated(object)) refuse(Refusal::kStarting);
    const bool is_musl = is_libc && !object.find("gnu_get_libc_version");
    routes_.thread_id_offset = is_musl ? kMuslThreadId : kGlibcThreadId;
    if (allocator_count_ == 0)
      replaces_libc_ = object.find("mallocx") || object.find("tc_malloc") || object.find("mi_malloc");
    for (size_t row = 0; row < kRows; ++row) {
      if (is_in_scope(kEntryPoints[row].scope, is_libc, is_musl)) take(object, row, is_libc);
    }
    if (refusal_ != Refusal::kNone) return;
    if (!is_libc) add_allocator_code(object.code());
    allocators_[allocator_count_++] = {object.code(), is_libc};
  }

  // With -z mark-plt, a slot's addend is its PLT entry, which glibc.cpu.plt_rewrite may have replaced.
  bool has_direct_jump(const Object& object) const {
    constexpr uint32_t kEndBranch = 0xfa1e0ff3;
    constexpr uint8_t kJump = 0xe9, kAbsoluteJump = 0xd5;
    bool found = false;
    object.for_each_relocation([&](const Elf64_Rela& relocation) {
      if (ELF64_R_TYPE(relocation.r_info) != R_X86_64_JUMP_SLOT || relocation.r_addend == 0) return;
      const size_t row = row_of_function(function_behind(word(object.bias() + relocation.r_offset)));
      if (row == kRows || kEntryPoints[row].shape > Shape::kFree) return;
      uint64_t code = word(object.bias() + relocation.r_addend);
      if (static_cast<uint32_t>(code) == kEndBranch) code >>= 32;
      found = found || static_cast<uint8_t>(code) == kJump || static_cast<uint8_t>(code) == kAbsoluteJump;
    });
    return found;
  }

  uint64_t word(uint64_t address) const { return memory_.template read<uint64_t>(address); }

  void refuse(Refusal refusal) {
    if (refusal_ == Refusal::kNone) refusal_ = refusal;
  }

  bool is_in_scope(Scope scope, bool is_libc, bool is_musl) const {
    if (scope == Scope::kPreloadOnly) return is_libc && arrival_ == Arrival::kPreloaded;
    if (scope == Scope::kLoader || (scope == Scope::kShadowedLibc && !(is_libc && replaces_libc_)))
      return false;
    return refusal_ == Refusal::kNone && !(scope == Scope::kNotMusl && is_musl) &&
           !(scope == Scope::kNotLibc && is_libc);
  }

  // The dynamic linker adds the bias to whatever a lazy slot holds, so it must have been there before us.
  bool is_relocated(const Object& object) const {
    bool relocated = true;
    object.for_each_relocation([&](const Elf64_Rela& relocation) {
      if (ELF64_R_TYPE(relocation.r_info) != R_X86_64_JUMP_SLOT) return;
      const uint64_t value = word(object.bias() + relocation.r_offset);
      if (value != 0 && object.code().contains(value + object.bias()) && !object.code().contains(value)) {
        relocated = false;
      }
    });
    return relocated;
  }

  Definition find_function(const Object& object, const char* name) {
    Definition definition = object.find(name);
    if (!definition.is_function) return {};
    definition.address = function_behind(definition.address);
    if (object.code().contains(definition.address)) return definition;
    refuse(Refusal::kOtherGate);
    return {};
  }

  void take(const Object& object, size_t row, bool is_libc) {
    const EntryPoint& entry = kEntryPoints[row];
    if (definitions_[row]) return;  // An earlier library overrides this one.
    const Definition definition = find_function(object, entry.name);
    if (!definition) return;
    if (row_of_function(definition.address) == kRows) {
      if (entry.scope == Scope::kAlias || !choose_twin(object, row)) return;
      routes_.real[row] = definition.address;
      used_rows_[used_count_++] = static_cast<uint8_t>(row);
      lowest_real_ = std::min(lowest_real_, definition.address);
      highest_real_ = std::max(highest_real_, definition.address);
      if (is_libc && entry.shape <= Shape::kFree) {
        add_allocator_code({definition.address, definition.address + definition.size});
      }
    }
    definitions_[row] = definition;
  }

  // False if the function needs a twin and has none.
  bool choose_twin(const Object& object, size_t row) {
    const EntryPoint& entry = kEntryPoints[row];
    if (arrival_ == Arrival::kPreloaded || entry.twin[0] == 0) return true;
    // A nothrow form would call the new-handler, and the real function then again. So where the allocator is
    // known to let its own delete free them, blocks come from its C functions.
    const bool is_mimalloc = static_cast<bool>(object.find("mi_malloc"));
    const bool is_tcmalloc = static_cast<bool>(object.find("tc_malloc"));
    Definition twin{};
    if (is_mimalloc || is_tcmalloc || object.find("mallocx")) {
      const char* plain = is_mimalloc ? "mi_malloc" : is_tcmalloc ? "tc_malloc_skip_new_handler" : "malloc";
      if (entry.shape == Shape::kSize) twin = find_function(object, plain);
      if (entry.shape == Shape::kSizeAlign) {
        twin = find_function(object, is_mimalloc ? "mi_malloc_aligned" : "aligned_alloc");
        routes_.twin_takes_alignment_first = twin && !is_mimalloc ? 1 : 0;
      }
    }
    routes_.twin[row] = (twin ? twin : find_function(object, entry.twin)).address;
    return routes_.twin[row] != 0;
  }

  void add_allocator_code(const Range& code) {
    if (code_count_ < Routes::kMostRanges) routes_.allocator_code[code_count_++] = code;
  }

  uint64_t stub_for(uint64_t value) const {
    const size_t row = row_of_function(value);
    return row == kRows ? value : stubs_ + row * GATE_STUB_BYTES;
  }

  uint64_t function_behind(uint64_t value) const {
    const uint64_t row = (value - stubs_) / GATE_STUB_BYTES;
    const bool is_stub = earlier_ != nullptr && row < kRows && value == stubs_ + row * GATE_STUB_BYTES;
    return is_stub && earlier_->real[row] != 0 ? earlier_->real[row] : value;
  }

  template <class Visit>
  void for_each_slot(const Object& object, Visit visit) const {
    const auto visit_words = [&](uint64_t start, uint64_t bytes) {
      for (uint64_t offset = 0; start % 8 == 0 && offset + 8 <= bytes; offset += 8) visit(start + offset);
    };
    // glibc's dynamic linker keeps its allocator in variables that have no relocation.
    if (object.find("_rtld_global")) {
      return object.for_each_segment([&](const Elf64_Phdr& segment, const Range& range) {
        if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) return;
        visit_words(range.start, std::min(segment.p_memsz, kLargestLinkerData));
      });
    }
    object.for_each_relocation([&](const Elf64_Rela& relocation) {
      const uint64_t slot = object.bias() + relocation.r_offset;
      const uint64_t type = ELF64_R_TYPE(relocation.r_info);
      if (type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || type == R_X86_64_64)
        visit_words(slot, 8);
      if (type == R_X86_64_COPY) {
        visit_words(slot, std::min(object.symbol(ELF64_R_SYM(relocation.r_info)).st_size, kLargestCopy));
      }
    });
  }

  // An allocator's calls to itself must not reach a stub, as its lazy slots would on their first use.
  template <class Write>
  void bind_own_calls(const Object& object, Write write) const {
    object.for_each_relocation([&](const Elf64_Rela& relocation) {
      if (ELF64_R_TYPE(relocation.r_info) != R_X86_64_JUMP_SLOT) return;
      const Elf64_Sym symbol = object.symbol(ELF64_R_SYM(relocation.r_info));
      const uint64_t slot = object.bias() + relocation.r_offset;
      const uint64_t function = function_behind(object.bias() + symbol.st_value);
      const bool is_unbound = object.code().contains(word(slot)) && word(slot) != function;
      if (symbol.st_shndx != SHN_UNDEF && is_unbound && row_of_function(function) != kRows)
        write(slot, function);
    });
  }

  Memory& memory_;
  Arrival arrival_;
  uint64_t stubs_;
  const Routes* earlier_;

  Routes routes_{};
  size_t code_count_ = 0;
  Definition definitions_[kRows] = {};
  uint8_t used_rows_[kRows] = {};
  size_t used_count_ = 0;
  uint64_t lowest_real_ = ~uint64_t{0};
  uint64_t highest_real_ = 0;
  Allocator allocators_[kMostAllocators] = {};
  size_t allocator_count_ = 0;
  size_t surveyed_ = 0;
  bool past_libc_ = false;
  Range libc_code_{};
  bool replaces_libc_ = false;  // The first allocator is known never to call the C library's.
  Refusal refusal_ = Refusal::kNone;
};

static_assert(kRows < 256);

}  // namespace allocprof::gate
