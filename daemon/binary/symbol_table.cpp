#include "daemon/binary/symbol_table.h"

#include <lzma.h>
#include <sys/mman.h>

#include <array>

#include "base/files.h"

namespace allocprof::binary {
namespace {

// A few compressed bytes can unpack to any size.
constexpr size_t kMaxMiniDebugBytes = 256 << 20;
// Positions in the names are kept in 32 bits.
constexpr size_t kMaxSymbolTableNameBytes = 1 << 30;

// MiniDebugInfo is an xz-compressed ELF file, holding the symbols that .dynsym lacks.
std::shared_ptr<ElfFile> open_mini_debug_info(const ElfFile& file) {
  const auto section = file.find_section(".gnu_debugdata");
  if (!section) return nullptr;
  const auto packed = file.read_section(*section);
  Fd unpacked(memfd_create("minidebuginfo", MFD_CLOEXEC));
  lzma_stream stream{};
  if (!packed || !unpacked || lzma_stream_decoder(&stream, kMaxMiniDebugBytes, 0) != LZMA_OK) return nullptr;
  const std::unique_ptr<lzma_stream, decltype(&lzma_end)> decoder(&stream, &lzma_end);

  stream.next_in = packed->data();
  stream.avail_in = packed->size();
  std::array<char, 1 << 16> chunk;
  lzma_ret status = LZMA_OK;
  while (status == LZMA_OK && stream.total_out < kMaxMiniDebugBytes) {
    stream.next_out = reinterpret_cast<uint8_t*>(chunk.data());
    stream.avail_out = chunk.size();
    status = lzma_code(&stream, LZMA_FINISH);
    if (!write_all(unpacked.get(), {chunk.data(), chunk.size() - stream.avail_out})) return nullptr;
  }
  if (status != LZMA_STREAM_END) return nullptr;
  return ElfFile::open(std::move(unpacked), file.path()).value_or(nullptr);
}

// Prefers current, exported and global names, then fewer underscores, then shorter ones. So `free` wins over
// `cfree` and `__libc_free`, and `fopen` over `fopen64`.
uint32_t alias_rank(const Symbol& symbol) {
  const size_t underscores = std::min<size_t>(symbol.name.find_first_not_of('_'), 3);
  const size_t length = std::min<size_t>(symbol.name.size(), 0xffff);
  const size_t flags =
      (symbol.is_old_version ? 0 : 4) | (symbol.is_exported ? 2 : 0) | (symbol.is_local ? 0 : 1);
  return static_cast<uint32_t>(flags << 18 | (3 - underscores) << 16 | (0xffff - length));
}

}  // namespace

SymbolTable::SymbolTable(std::span<const ElfFile* const> files) {
  for (const ElfFile* file : files) {
    add(*file);
    if (const auto mini = open_mini_debug_info(*file)) add(*mini);
  }
  index_.sort();
}

void SymbolTable::add(const ElfFile& file) {
  file.for_each_symbol([&](const Symbol& symbol) {
    if (!(symbol.is_function || symbol.is_indirect) || names_.size() > kMaxSymbolTableNameBytes) return;
    index_.add(symbol.address, symbol.address + symbol.size,
               {alias_rank(symbol), static_cast<uint32_t>(names_.size())});
    names_.append(symbol.name).push_back('\0');
  });
}

std::string_view SymbolTable::find(uint64_t address) const {
  const Name* name = index_.find(address);
  return name ? &names_[name->position] : "";
}

}  // namespace allocprof::binary
