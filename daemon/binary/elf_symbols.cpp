// The part of ElfFile that reads symbols, relocations and the dynamic section. What the loader uses is found
// through the program headers, as the loader finds it, so it needs no section table.
#include <elf.h>

#include <algorithm>
#include <map>

#include "daemon/binary/byte_reader.h"
#include "daemon/binary/elf_file.h"

namespace allocprof::binary {
namespace {

using Bytes = std::vector<uint8_t>;

// This is 4,096 entries; a real dynamic section has a few dozen.
constexpr size_t kMaxDynamicBytes = 64 << 10;
// Mangled template names can run to many kilobytes. A longer one is skipped.
constexpr size_t kMaxSymbolNameBytes = 64 << 10;
constexpr uint16_t kHiddenVersionBit = 0x8000;

Bytes read_or_nothing(const ElfFile& file, uint64_t address, size_t size) {
  return file.read(address, size).value_or(Bytes{});
}

// Streams a table through a small buffer, until `visit` returns false.
template <class Record, class Visit>
void for_each_record(const ElfFile& file, std::optional<uint64_t> offset, uint64_t size, Visit visit) {
  if (!offset || *offset > file.size()) return;
  uint64_t left = std::min({size, file.size() - *offset, ElfFile::kMaxReadBytes}) / sizeof(Record);
  std::vector<Record> chunk;
  while (left > 0) {
    chunk.resize(std::min<uint64_t>(left, 2048));
    if (!file.read_into(*offset, std::as_writable_bytes(std::span(chunk)))) return;
    if (!std::ranges::all_of(chunk, std::ref(visit))) return;
    left -= chunk.size();
    *offset += chunk.size() * sizeof(Record);
  }
}

class DynamicSection {
 public:
  explicit DynamicSection(const ElfFile& file) : file_(file) {
    const auto segment = file.find_segment(PT_DYNAMIC);
    if (!segment) return;
    for_each_record<Elf64_Dyn>(file, segment->offset, std::min(segment->file_size, kMaxDynamicBytes),
                               [&](const Elf64_Dyn& entry) {
                                 entries_.emplace(entry.d_tag, entry.d_un.d_val);
                                 return entry.d_tag != DT_NULL;
                               });
  }

  uint64_t value(int64_t tag) const {
    const auto found = entries_.find(tag);
    return found == entries_.end() ? 0 : found->second;
  }
  std::optional<uint64_t> table_offset(int64_t tag) const {
    return entries_.contains(tag) ? file_.offset_of_address(value(tag)) : std::nullopt;
  }
  Bytes string_table() const { return read_or_nothing(file_, value(DT_STRTAB), value(DT_STRSZ)); }

  std::vector<std::string> strings(int64_t tag) const {
    std::vector<std::string> found;
    for (auto [entry, end] = entries_.equal_range(tag); entry != end && entry->second < value(DT_STRSZ);
         ++entry) {
      const size_t size = std::min<uint64_t>(value(DT_STRSZ) - entry->second, 4096);
      found.emplace_back(string_at(read_or_nothing(file_, value(DT_STRTAB) + entry->second, size), 0));
    }
    return found;
  }

  // Only the hash tables tell where the symbols end.
  uint64_t symbol_count() const {
    if (entries_.contains(DT_HASH)) return word(value(DT_HASH) + 4);
    if (!entries_.contains(DT_GNU_HASH)) return 0;
    const uint64_t table = value(DT_GNU_HASH);
    const uint64_t bucket_bytes = word(table) * 4;
    const uint64_t first_hashed = word(table + 4);
    const uint64_t buckets = table + 16 + word(table + 8) * 8;
    uint64_t count = 0;
    for_each_record<uint32_t>(file_, file_.offset_of_address(buckets), bucket_bytes, [&](uint64_t start) {
      count = std::max(count, start);
      return true;
    });
    if (count < first_hashed) return first_hashed;
    const uint64_t last_chain = buckets + bucket_bytes + (count - first_hashed) * 4;
    for_each_record<uint32_t>(file_, file_.offset_of_address(last_chain), UINT64_MAX, [&](uint32_t hash) {
      ++count;
      return (hash & 1) == 0;
    });
    return count;
  }

 private:
  uint64_t word(uint64_t address) const {
    return ByteReader(read_or_nothing(file_, address, 4)).read<uint32_t>();
  }

  const ElfFile& file_;
  std::multimap<int64_t, uint64_t> entries_;
};

struct SymbolTableBytes {
  std::optional<uint64_t> offset;
  uint64_t size = 0;
  Bytes names;
  Bytes versions;
  bool is_dynamic = false;
};

void visit_symbols(const ElfFile& file, const SymbolTableBytes& table,
                   const std::function<void(const Symbol&)>& visit) {
  ByteReader versions(table.versions);
  Symbol symbol;
  // Names may share bytes, so a small file could otherwise name terabytes.
  uint64_t name_bytes_left = 4 * table.names.size() + kMaxSymbolNameBytes * 256;
  for_each_record<Elf64_Sym>(file, table.offset, table.size, [&](const Elf64_Sym& entry) {
    const auto version = versions.read<uint16_t>();
    const int type = ELF64_ST_TYPE(entry.st_info);
    if (entry.st_shndx == SHN_UNDEF || type == STT_FILE || type == STT_SECTION) return true;
    const std::string_view name = string_at(table.names, entry.st_name, kMaxSymbolNameBytes);
    const size_t cost = name.empty() && entry.st_name != 0 ? kMaxSymbolNameBytes : name.size();
    if (cost > name_bytes_left) return false;
    name_bytes_left -= cost;
    const size_t at = name.find('@');
    symbol.name = name.substr(0, at);
    symbol.address = entry.st_value;
    symbol.size = entry.st_size;
    symbol.is_function = type == STT_FUNC;
    symbol.is_exported = table.is_dynamic;
    symbol.is_indirect = type == STT_GNU_IFUNC;
    symbol.is_thread_local = type == STT_TLS;
    symbol.is_local = ELF64_ST_BIND(entry.st_info) == STB_LOCAL;
    symbol.is_weak = ELF64_ST_BIND(entry.st_info) == STB_WEAK;
    symbol.is_old_version =
        (version & kHiddenVersionBit) || (at != std::string_view::npos && !name.substr(at).starts_with("@@"));
    if (!symbol.name.empty()) visit(symbol);
    return true;
  });
}

// Of several symbols with one name, keeps the one that a caller elsewhere would reach.
template <class Matches>
std::vector<Symbol> best_symbol_per_name(const ElfFile& file, Matches matches) {
  const auto rank = [](const Symbol& s) { return std::tuple(s.is_exported, !s.is_old_version, !s.is_local); };
  std::map<std::string, Symbol> best;
  file.for_each_symbol([&](const Symbol& symbol) {
    if (!matches(symbol.name)) return;
    const auto [entry, is_new] = best.try_emplace(symbol.name, symbol);
    if (!is_new && rank(symbol) > rank(entry->second)) entry->second = symbol;
  });
  std::vector<Symbol> symbols;
  symbols.reserve(best.size());
  for (auto& [name, symbol] : best) symbols.push_back(std::move(symbol));
  return symbols;
}

std::optional<Relocation::Kind> relocation_kind(uint64_t type) {
  if (type == R_X86_64_JUMP_SLOT) return Relocation::Kind::kJumpSlot;
  if (type == R_X86_64_GLOB_DAT) return Relocation::Kind::kGlobalData;
  if (type == R_X86_64_64) return Relocation::Kind::kAbsolute;
  return std::nullopt;
}

}  // namespace

std::string ElfFile::soname() const {
  const auto names = DynamicSection(*this).strings(DT_SONAME);
  return names.empty() ? "" : names[0];
}

std::vector<std::string> ElfFile::needed_libraries() const {
  return DynamicSection(*this).strings(DT_NEEDED);
}

std::string ElfFile::interpreter() const {
  const auto segment = find_segment(PT_INTERP);
  if (!segment) return {};
  const auto bytes = read_at_offset(segment->offset, std::min<uint64_t>(segment->file_size, 4096));
  return bytes ? std::string(string_at(*bytes, 0)) : "";
}

void ElfFile::for_each_symbol(const std::function<void(const Symbol&)>& visit) const {
  const DynamicSection dynamic(*this);
  if (const uint64_t count = dynamic.symbol_count(); count > 0) {
    const uint64_t versions = dynamic.value(DT_VERSYM);
    visit_symbols(*this,
                  {dynamic.table_offset(DT_SYMTAB), count * sizeof(Elf64_Sym), dynamic.string_table(),
                   versions != 0 ? read_or_nothing(*this, versions, count * 2) : Bytes{}, true},
                  visit);
  }
  const std::vector<Section> all = sections();
  const auto table = std::ranges::find(all, uint32_t{SHT_SYMTAB}, &Section::type);
  if (table == all.end() || table->link >= all.size()) return;
  if (auto names = read_section(all[table->link])) {
    visit_symbols(*this, {table->offset, table->size, std::move(*names)}, visit);
  }
}

std::vector<Symbol> ElfFile::find_symbols(const std::vector<std::string_view>& names) const {
  std::vector<std::string_view> sorted = names;
  std::ranges::sort(sorted);
  return best_symbol_per_name(
      *this, [&](std::string_view name) { return std::ranges::binary_search(sorted, name); });
}

std::vector<Symbol> ElfFile::find_symbols_by_prefix(std::string_view prefix) const {
  return best_symbol_per_name(*this, [&](std::string_view name) { return name.starts_with(prefix); });
}

std::vector<Relocation> ElfFile::find_relocations(const std::vector<std::string_view>& names) const {
  const DynamicSection dynamic(*this);
  // By address, because some linkers make the first table span the second.
  std::map<uint64_t, Elf64_Rela> entries;
  uint64_t symbol_count = 0;
  for (const auto& [table, size] : {std::pair(DT_RELA, DT_RELASZ), std::pair(DT_JMPREL, DT_PLTRELSZ)}) {
    for_each_record<Elf64_Rela>(*this, dynamic.table_offset(table), dynamic.value(size),
                                [&](const Elf64_Rela& entry) {
                                  if (!relocation_kind(ELF64_R_TYPE(entry.r_info))) return true;
                                  entries.emplace(entry.r_offset, entry);
                                  symbol_count = std::max(symbol_count, ELF64_R_SYM(entry.r_info) + 1);
                                  return true;
                                });
  }
  const Bytes symbols = read_or_nothing(*this, dynamic.value(DT_SYMTAB), symbol_count * sizeof(Elf64_Sym));
  const Bytes strings = dynamic.string_table();

  std::vector<Relocation> found;
  for (const auto& [address, entry] : entries) {
    ByteReader reader(symbols);
    reader.seek(ELF64_R_SYM(entry.r_info) * sizeof(Elf64_Sym));
    const std::string_view name = string_at(strings, reader.read<Elf64_Sym>().st_name);
    if (!names.empty() && std::ranges::find(names, name) == names.end()) continue;
    found.push_back(
        {std::string(name), address, *relocation_kind(ELF64_R_TYPE(entry.r_info)), entry.r_addend});
  }
  return found;
}

}  // namespace allocprof::binary
