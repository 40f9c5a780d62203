// A program or library as the dynamic linker left it in memory: this process's, or another's.
//
// Memory has `template <class T> T read(uint64_t address)`, which gives zeros for what cannot be read.
// Another process's bytes are untrusted, so every loop has a bound.
#pragma once

#include <elf.h>

#include <algorithm>
#include <cstdint>

#include "gate/state.h"

namespace allocprof::gate {

struct ObjectPlace {
  uint64_t bias;
  uint64_t headers;  // The address of the program headers.
  uint64_t header_count;
};

struct Definition {
  uint64_t value_address;  // Of the symbol's st_value; 0 if there is no such symbol.
  uint64_t address;
  uint64_t size;
  bool is_function;
  explicit operator bool() const { return value_address != 0; }
};

template <class Memory>
class LoadedObject {
 public:
  LoadedObject(Memory& memory, const ObjectPlace& place) : memory_(memory), place_(place) {
    for_each_segment([&](const Elf64_Phdr& segment, const Range& range) {
      if (segment.p_type == PT_DYNAMIC) dynamic_ = range.start;
      if (segment.p_type == PT_GNU_RELRO) relro_ = range;
      if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0) {
        code_ = {code_.end == 0 ? range.start : code_.start, range.end};
      }
    });
    for (uint64_t i = 0; dynamic_ != 0 && i < kMostTags; ++i) {
      const auto tag = read<Elf64_Dyn>(dynamic_, i);
      if (tag.d_tag == DT_NULL) break;
      if (tag.d_tag > 0 && tag.d_tag <= DT_JMPREL) tags_[tag.d_tag] = tag.d_un.d_val;
      if (tag.d_tag == DT_GNU_HASH) gnu_hash_ = pointer(tag.d_un.d_ptr);
      if (tag.d_tag == DT_VERSYM) versions_ = pointer(tag.d_un.d_ptr);
      if (tag.d_tag == DT_FLAGS_1) starts_first_ = (tag.d_un.d_val & DF_1_INITFIRST) != 0;
      if (tag.d_tag == DT_RELACOUNT) relative_count_ = tag.d_un.d_val;
      if (tag.d_tag == kMarkedPltTag) has_marked_plt_ = true;
    }
  }

  uint64_t bias() const { return place_.bias; }
  uint64_t dynamic() const { return dynamic_; }
  uint64_t debug_record() const { return tags_[DT_DEBUG]; }
  bool asks_to_start_first() const { return starts_first_; }
  bool has_marked_plt() const { return has_marked_plt_; }
  const Range& code() const { return code_; }
  const Range& relro() const { return relro_; }

  template <class Visit>
  void for_each_segment(Visit visit) const {
    for (uint64_t i = 0; i < std::min(place_.header_count, kMostSegments); ++i) {
      const auto segment = read<Elf64_Phdr>(place_.headers, i);
      visit(segment, Range{bias() + segment.p_vaddr, bias() + segment.p_vaddr + segment.p_memsz});
    }
  }

  // Leaves out the leading relative relocations, which are most of them and name no symbol.
  template <class Visit>
  void for_each_relocation(Visit visit) const {
    const auto visit_table = [&](int table_tag, int size_tag, uint64_t first) {
      const uint64_t count = std::min(tags_[size_tag] / sizeof(Elf64_Rela), kMostRelocations);
      for (uint64_t i = first; i < count; ++i) visit(read<Elf64_Rela>(pointer(tags_[table_tag]), i));
    };
    visit_table(DT_RELA, DT_RELASZ, relative_count_);
    visit_table(DT_JMPREL, DT_PLTRELSZ, 0);
  }

  Elf64_Sym symbol(uint64_t index) const { return read<Elf64_Sym>(pointer(tags_[DT_SYMTAB]), index); }

  bool soname_contains(const char* part) const {
    char soname[64] = {};
    for (uint64_t i = 0; tags_[DT_SONAME] != 0 && i + 1 < sizeof soname; ++i) {
      soname[i] = read<char>(pointer(tags_[DT_STRTAB]) + tags_[DT_SONAME], i);
      if (soname[i] == 0) break;
    }
    return has_part(soname, part);
  }

  // This reads every relocation, so it is slow for a large object.
  bool imports(const char* name) const {
    bool found = false;
    for_each_relocation([&](const Elf64_Rela& relocation) {
      const Elf64_Sym named = symbol(ELF64_R_SYM(relocation.r_info));
      found = found || (named.st_shndx == SHN_UNDEF && is_named(named, name));
    });
    return found;
  }

  // The default version of the name, or else an old one.
  Definition find(const char* name) const {
    Definition found{};
    for_each_candidate(name, [&](uint64_t index) {
      const Elf64_Sym candidate = symbol(index);
      if (candidate.st_shndx == SHN_UNDEF || !is_named(candidate, name)) return;
      if (found && versions_ != 0 && (read<uint16_t>(versions_, index) & kOldVersion) != 0) return;
      found = {pointer(tags_[DT_SYMTAB]) + index * sizeof candidate + offsetof(Elf64_Sym, st_value),
               bias() + candidate.st_value, candidate.st_size, ELF64_ST_TYPE(candidate.st_info) == STT_FUNC};
    });
    return found;
  }

  bool is_named(const Elf64_Sym& candidate, const char* name) const {
    const uint64_t text = pointer(tags_[DT_STRTAB]) + candidate.st_name;
    for (uint64_t i = 0; read<char>(text, i) == name[i]; ++i) {
      if (name[i] == 0) return true;
    }
    return false;
  }

 private:
  static constexpr uint64_t kMostSegments = 64;
  static constexpr uint64_t kMostTags = 4096;
  static constexpr uint64_t kMostRelocations = 16 << 20;
  static constexpr unsigned kLongestChain = 4096;
  static constexpr int64_t kMarkedPltTag = 0x70000000;  // DT_X86_64_PLT
  static constexpr uint16_t kOldVersion = 0x8000;

  template <class T>
  T read(uint64_t array, uint64_t index) const {
    return memory_.template read<T>(array + index * sizeof(T));
  }

  // glibc adds the bias to the dynamic section in place; musl does not.
  uint64_t pointer(uint64_t value) const { return value < bias() ? value + bias() : value; }

  template <class Visit>
  void for_each_candidate(const char* name, Visit visit) const {
    if (gnu_hash_ != 0) {
      walk_gnu_chain(name, visit);
    } else if (tags_[DT_HASH] != 0) {
      walk_system_v_chain(name, visit);
    }
  }

  template <class Visit>
  void walk_gnu_chain(const char* name, Visit visit) const {
    uint32_t hash = 5381;
    for (; *name != 0; ++name) hash = hash * 33 + static_cast<uint8_t>(*name);
    const uint64_t bucket_count = read<uint32_t>(gnu_hash_, 0);
    const uint64_t first_symbol = read<uint32_t>(gnu_hash_, 1);
    const uint64_t buckets = gnu_hash_ + 16 + uint64_t{read<uint32_t>(gnu_hash_, 2)} * 8;
    if (bucket_count == 0) return;
    uint64_t index = read<uint32_t>(buckets, hash % bucket_count);
    for (unsigned step = 0; index != 0 && step < kLongestChain; ++step, ++index) {
      const auto link = read<uint32_t>(buckets, bucket_count + index - first_symbol);
      if ((link | 1) == (hash | 1)) visit(index);
      if ((link & 1) != 0) break;
    }
  }

  template <class Visit>
  void walk_system_v_chain(const char* name, Visit visit) const {
    uint32_t hash = 0;
    for (; *name != 0; ++name) {
      hash = (hash << 4) + static_cast<uint8_t>(*name);
      hash = (hash ^ ((hash >> 24) & 0xf0)) & 0x0fffffff;
    }
    const uint64_t table = pointer(tags_[DT_HASH]);
    const uint64_t bucket_count = read<uint32_t>(table, 0);
    if (bucket_count == 0) return;
    uint64_t index = read<uint32_t>(table, 2 + hash % bucket_count);
    for (unsigned step = 0; index != 0 && step < kLongestChain; ++step) {
      visit(index);
      index = read<uint32_t>(table, 2 + bucket_count + index);
    }
  }

  Memory& memory_;
  ObjectPlace place_;
  uint64_t dynamic_ = 0;
  Range code_{};
  Range relro_{};
  uint64_t tags_[DT_JMPREL + 1] = {};
  uint64_t gnu_hash_ = 0;
  uint64_t versions_ = 0;
  uint64_t relative_count_ = 0;
  bool starts_first_ = false;
  bool has_marked_plt_ = false;
};

}  // namespace allocprof::gate
