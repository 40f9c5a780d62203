#include "daemon/binary/code_movers.h"

#include <elf.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "daemon/binary/exits.h"

namespace allocprof::binary {
namespace {

// A call that is given a constant as its third or fourth argument.
struct ConstantCall {
  std::string_view function;  // Also with "64" after it.
  uint8_t load = 0;           // The opcode that puts the constant in its register.
  uint32_t value = 0;
  uint32_t mask = ~0U;
};
constexpr uint8_t kLoadThird = 0xba, kLoadFourth = 0xb9;
constexpr size_t kLoadBytes = 5;

// Allocators ask for huge pages, and compilers make pages executable. A mover does both in one place.
constexpr ConstantCall kMakingExecutable[] = {{"mprotect", kLoadThird, PROT_READ | PROT_EXEC},
                                              {"mprotect", kLoadThird, PROT_READ | PROT_WRITE | PROT_EXEC}};
constexpr ConstantCall kReplacingPages[] = {{"madvise", kLoadThird, MADV_HUGEPAGE},
                                            {"mmap", kLoadFourth, MAP_HUGETLB, MAP_HUGETLB},
                                            {"mremap", kLoadFourth, MREMAP_MAYMOVE | MREMAP_FIXED}};
constexpr uint64_t kOnePlaceBytes = 2048;

class MoverSearch {
 public:
  explicit MoverSearch(const ElfFile& file)
      : file_(file),
        branches_(file),
        linked_in_(file.find_symbols({"mprotect", "madvise", "mmap", "mmap64", "mremap"})) {}

  bool finds_one_in(const Segment& segment) {
    constexpr uint64_t kPieceBytes = 256 << 10;
    const AddressRange code{segment.address, segment.address + std::min(segment.file_size, file_.size())};
    for (uint64_t at = code.start; at < code.end && bytes_left_ >= kPieceBytes; at += kPieceBytes) {
      bytes_left_ -= kPieceBytes;
      const auto piece = file_.read(at, std::min(code.end - at, kPieceBytes + kLoadBytes));
      if (!piece) return false;
      const auto is_in_piece = [&](const ConstantCall& call) { return finds_one_by(call, *piece, at, code); };
      if (std::ranges::any_of(kMakingExecutable, is_in_piece)) return true;
    }
    return false;
  }

 private:
  bool finds_one_by(const ConstantCall& call, std::span<const uint8_t> piece, uint64_t start,
                    AddressRange code) {
    std::array<uint8_t, kLoadBytes> load{call.load};
    std::memcpy(&load[1], &call.value, sizeof call.value);
    for (size_t at = 0; at < piece.size() && tries_left_ > 0; at++) {
      const void* found = memmem(&piece[at], piece.size() - at, load.data(), load.size());
      if (found == nullptr) break;
      at = static_cast<size_t>(static_cast<const uint8_t*>(found) - piece.data());
      if (leads_to(start + at, call.function) && replaces_pages_near(start + at, code)) return true;
    }
    return false;
  }

  bool replaces_pages_near(uint64_t address, AddressRange code) {
    const uint64_t start = address - std::min(address - code.start, kOnePlaceBytes);
    const auto near = file_.read(start, std::min(code.end, address + kOnePlaceBytes) - start);
    for (size_t at = 0; near && at + kLoadBytes <= near->size(); at++) {
      uint32_t value = 0;
      std::memcpy(&value, &(*near)[at + 1], sizeof value);
      const auto is_here = [&](const ConstantCall& call) {
        return (*near)[at] == call.load && (value & call.mask) == call.value &&
               leads_to(start + at, call.function);
      };
      if (std::ranges::any_of(kReplacingPages, is_here)) return true;
    }
    return false;
  }

  // Whether the first call after `address`, once the other arguments are loaded, is to `function`.
  bool leads_to(uint64_t address, std::string_view function) {
    constexpr int kMostSteps = 12;
    if (tries_left_-- <= 0) return false;
    for (int step = 0; step < kMostSteps; step++) {
      const auto next = branches_.instruction_at(address);
      if (!next) return false;
      if (next->is(ZYDIS_MNEMONIC_CALL) || next->is(ZYDIS_MNEMONIC_JMP)) {
        const std::string name = callee_of(*next);
        return name == function || name == std::string(function) + "64";
      }
      address = next->next();
    }
    return false;
  }

  std::string callee_of(const Instruction& call) {
    const auto own = std::ranges::find(linked_in_, call.branch_target().value_or(0), &Symbol::address);
    return own != linked_in_.end() ? own->name : branches_.import_name(call).value_or("");
  }

  const ElfFile& file_;
  ExitFinder branches_;
  const std::vector<Symbol> linked_in_;
  // These bound the work on a hostile file.
  uint64_t bytes_left_ = ElfFile::kMaxReadBytes;
  int64_t tries_left_ = 100'000;
};

// BOLT's mover makes its own system calls, but the command line is kept in a note.
bool was_hugified_by_bolt(const ElfFile& file) {
  constexpr std::string_view kFlag = "-hugify";
  const auto section = file.find_section(".note.bolt_info");
  const auto note =
      section ? file.read_section(*section).value_or(std::vector<uint8_t>()) : std::vector<uint8_t>();
  return !note.empty() && memmem(note.data(), note.size(), kFlag.data(), kFlag.size()) != nullptr;
}

}  // namespace

bool is_code_mover(std::string_view library) {
  return library.starts_with("liblppreload.") || library.starts_with("libhugetlbfs.") ||
         library.starts_with("libvespa_load_as_huge.");
}

bool may_move_own_code(const ElfFile& file) {
  // Node and iodlr keep their routine in this section, which stays where it is.
  if (file.has_section("lpstub") || was_hugified_by_bolt(file) ||
      std::ranges::any_of(file.needed_libraries(), is_code_mover)) {
    return true;
  }
  MoverSearch search(file);
  return std::ranges::any_of(file.segments(), [&](const Segment& segment) {
    return segment.type == PT_LOAD && (segment.flags & PF_X) != 0 && search.finds_one_in(segment);
  });
}

}  // namespace allocprof::binary
