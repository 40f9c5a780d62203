#include "daemon/binary/symbolizer.h"

#include "daemon/binary/demangle.h"
#include "daemon/binary/dwarf_file.h"
#include "daemon/binary/dwarf_lines.h"
#include "daemon/binary/symbol_table.h"

namespace allocprof::binary {

struct Symbolizer::Parts {
  Result<> open_dwarf(bool may_map) {
    const ElfFile& holder = debug_files.separate ? *debug_files.separate : *file;
    if (!has_dwarf(holder)) return {};
    auto opened = DwarfFile::open(holder, may_map);
    if (!opened) return fail(opened.error());
    dwarf = std::move(*opened);
    if (debug_files.supplement) {
      if (auto shared = DwarfFile::open(*debug_files.supplement, may_map)) supplement = std::move(*shared);
      dwarf_setalt(dwarf.get(), supplement.get());
    }
    lines.emplace(dwarf.get());
    if (!supplement.get() && supplement_link(holder)) return fail("its dwz supplement is missing or damaged");
    return {};
  }

  std::shared_ptr<ElfFile> file;
  DebugFiles debug_files;
  std::optional<SymbolTable> symbols;
  DwarfFile supplement;
  DwarfFile dwarf;
  std::optional<DwarfLines> lines;
  std::string problem;
};

Symbolizer::Symbolizer(std::shared_ptr<ElfFile> file, DebugFiles debug_files, Options options)
    : parts_(std::make_unique<Parts>()) {
  std::vector<const ElfFile*> with_symbols = {file.get()};
  if (debug_files.separate) with_symbols.push_back(debug_files.separate.get());
  parts_->file = std::move(file);
  parts_->debug_files = std::move(debug_files);
  parts_->symbols.emplace(with_symbols);
  if (!options.use_dwarf) return;
  if (const auto opened = parts_->open_dwarf(options.may_map); !opened)
    parts_->problem = opened.error().message;
}

Symbolizer::~Symbolizer() = default;

std::vector<SourceLine> Symbolizer::find(uint64_t file_offset) {
  const auto address = parts_->file->address_of_code_offset(file_offset);
  return address ? find_address(*address) : std::vector<SourceLine>(1);
}

std::vector<SourceLine> Symbolizer::find_address(uint64_t address) {
  std::vector<SourceLine> lines;
  if (parts_->lines) lines = parts_->lines->find(address);
  if (lines.empty()) lines.emplace_back();

  // The symbol is the better name: always qualified, and the public one where DWARF has an internal alias.
  if (const std::string_view symbol = parts_->symbols->find(address); !symbol.empty()) {
    lines.back().function = display_name(symbol);
    lines.back().system_name = symbol;
  }
  for (SourceLine& line : lines) {
    for (std::string* text : {&line.function, &line.system_name, &line.file}) {
      text->resize(std::min(text->size(), kMaxNameBytes));
    }
  }
  return lines;
}

const std::string& Symbolizer::problem() const { return parts_->problem; }

bool Symbolizer::was_overwritten() const {
  const auto changed = [](const std::shared_ptr<ElfFile>& file) { return file && file->was_overwritten(); };
  return changed(parts_->file) || changed(parts_->debug_files.separate) ||
         changed(parts_->debug_files.supplement);
}

}  // namespace allocprof::binary
