#include "daemon/binary/unwind_table.h"

#include <dwarf.h>
#include <elf.h>

#include <algorithm>
#include <map>

#include "daemon/binary/byte_reader.h"
#include "daemon/binary/cfi_program.h"

namespace allocprof::binary {
namespace {

using Area = UnwindTable::Area;

// One function's entry is rarely above a few kilobytes.
constexpr size_t kMaxCfiRecordBytes = 256 << 10;
// A section without an index is read whole while events wait, so a larger one is left unused.
constexpr size_t kMaxIndexedSectionBytes = 64 << 20;

// `base` is the address of the reader's first byte.
uint64_t read_encoded(ByteReader& reader, uint8_t encoding, uint64_t base) {
  const uint64_t origin = (encoding & 0x70) == DW_EH_PE_pcrel ? base + reader.position() : 0;
  switch (encoding & 0x0f) {
    case DW_EH_PE_absptr:
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
      return origin + reader.read<uint64_t>();
    case DW_EH_PE_udata4:
      return origin + reader.read<uint32_t>();
    case DW_EH_PE_sdata4:
      return origin + reader.read<int32_t>();
    case DW_EH_PE_udata2:
      return origin + reader.read<uint16_t>();
    case DW_EH_PE_sdata2:
      return origin + reader.read<int16_t>();
    case DW_EH_PE_uleb128:
      return origin + reader.uleb();
    case DW_EH_PE_sleb128:
      return origin + reader.sleb();
    default:
      reader.invalidate();
      return 0;
  }
}

// A CIE, which holds what functions have in common, or an FDE, which describes one function.
struct CfiRecord {
  std::optional<uint64_t> common_position;  // An FDE's CIE.
  std::span<const uint8_t> body;
  uint64_t body_address = 0;
};

// Reads the record at `position` of the area. `reader` stands at its start.
std::optional<CfiRecord> parse_record(ByteReader& reader, const Area& area, uint64_t position) {
  const auto length = reader.read<uint32_t>();
  const auto id = reader.read<uint32_t>();
  if (length < 4 || length > kMaxCfiRecordBytes) return std::nullopt;
  CfiRecord record{{}, reader.take(length - 4), area.address + position + 8};
  if (area.format == UnwindTable::Format::kEhFrame && id != 0) record.common_position = position + 4 - id;
  if (area.format == UnwindTable::Format::kDebugFrame && id != UINT32_MAX) record.common_position = id;
  return reader.ok() ? std::optional(record) : std::nullopt;
}

std::optional<CfiRecord> load_record(const ElfFile& file, const Area& area, uint64_t position,
                                     std::vector<uint8_t>& storage) {
  uint32_t length = 0;
  if (!file.read_into(area.offset + position, std::as_writable_bytes(std::span(&length, 1))) ||
      length > kMaxCfiRecordBytes) {
    return std::nullopt;
  }
  storage = file.read_at_offset(area.offset + position, length + 4).value_or(std::vector<uint8_t>{});
  ByteReader reader(storage);
  return parse_record(reader, area, position);
}

struct CommonEntry {
  CfiProgram program;
  uint8_t address_encoding = DW_EH_PE_absptr;
  bool has_augmentation_data = false;
  bool is_signal_frame = false;
};

std::optional<CommonEntry> parse_common(const CfiRecord& record) {
  ByteReader reader(record.body);
  CommonEntry common;
  const auto version = reader.read<uint8_t>();
  const std::string_view augmentation = reader.c_string();
  if (version == 4) reader.take(2);  // The sizes of addresses and segments.
  common.program.code_alignment = reader.uleb();
  common.program.data_alignment = reader.sleb();
  if (record.common_position || reader.uleb() != kRip) return std::nullopt;

  common.has_augmentation_data = augmentation.starts_with('z');
  ByteReader data(reader.take(common.has_augmentation_data ? reader.uleb() : 0));
  for (const char letter : augmentation.substr(common.has_augmentation_data ? 1 : 0)) {
    switch (letter) {
      case 'R':
        common.address_encoding = data.read<uint8_t>();
        break;
      case 'P':
        read_encoded(data, data.read<uint8_t>(), 0);
        break;
      case 'L':
        data.take(1);
        break;
      case 'S':
        common.is_signal_frame = true;
        break;
      default:
        return std::nullopt;
    }
  }
  common.program.common_instructions = reader.take(reader.remaining());
  return reader.ok() && data.ok() ? std::optional(common) : std::nullopt;
}

struct FunctionEntry {
  uint64_t start = 0;
  uint64_t size = 0;
  std::span<const uint8_t> instructions;
};

std::optional<FunctionEntry> parse_function(const CfiRecord& record, const CommonEntry& common) {
  ByteReader reader(record.body);
  FunctionEntry function;
  function.start = read_encoded(reader, common.address_encoding, record.body_address);
  function.size = read_encoded(reader, common.address_encoding & 0x0f, 0);
  if (common.has_augmentation_data) reader.take(reader.uleb());
  function.instructions = reader.take(reader.remaining());
  // Linkers leave the functions that they discard at address zero.
  return reader.ok() && function.start != 0 && function.size != 0 ? std::optional(function) : std::nullopt;
}

}  // namespace

UnwindTable::UnwindTable(const ElfFile& file, Format format) : file_(file), area_{format} {
  if (format == Format::kEhFrame && use_search_table()) return;
  const auto section = file.find_section(format == Format::kEhFrame ? ".eh_frame" : ".debug_frame");
  if (section && !(section->flags & SHF_COMPRESSED) && section->size <= kMaxIndexedSectionBytes) {
    index_section(*section);
  }
}

bool UnwindTable::use_search_table() {
  const auto segment = file_.find_segment(PT_GNU_EH_FRAME);
  if (!segment) return false;
  const auto header = file_.read_at_offset(segment->offset, std::min<uint64_t>(segment->file_size, 32));
  if (!header) return false;
  ByteReader reader(*header);
  const auto [version, frames_encoding, count_encoding, table_encoding] =
      reader.read<std::array<uint8_t, 4>>();
  const uint64_t frames = read_encoded(reader, frames_encoding, segment->address);
  const uint64_t count = read_encoded(reader, count_encoding, segment->address);
  const auto frames_offset = file_.offset_of_address(frames);
  if (!reader.ok() || version != 1 || table_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4) ||
      !frames_offset || count == 0 || count > file_.size() / 8) {
    return false;
  }
  // The table counts from the header, which need not be in the segment that holds the entries.
  area_.address = segment->address;
  area_.offset = *frames_offset + (segment->address - frames);
  search_table_offset_ = segment->offset + reader.position();
  count_ = count;
  return true;
}

void UnwindTable::index_section(const Section& section) {
  const auto bytes = file_.read_section(section);
  if (!bytes) return;
  area_.address = section.address;
  area_.offset = section.offset;
  std::map<uint64_t, CommonEntry> commons;
  for (ByteReader reader(*bytes); reader.remaining() > 0;) {
    const uint64_t position = reader.position();
    const auto record = parse_record(reader, area_, position);
    if (!record) break;
    if (!record->common_position) {
      if (const auto common = parse_common(*record)) commons.emplace(position, *common);
    } else if (const auto common = commons.find(*record->common_position); common != commons.end()) {
      if (const auto function = parse_function(*record, common->second))
        index_.push_back({function->start, position});
    }
  }
  std::ranges::sort(index_, {}, &IndexEntry::function_start);
  count_ = index_.size();
}

UnwindTable::IndexEntry UnwindTable::index_entry(size_t number) const {
  if (!index_.empty()) return index_[number];
  std::array<int32_t, 2> entry{};
  if (!file_.read_into(search_table_offset_ + number * sizeof entry,
                       std::as_writable_bytes(std::span(entry)))) {
    return {UINT64_MAX};
  }
  return {area_.address + entry[0], static_cast<uint64_t>(entry[1])};
}

std::optional<UnwindRule> UnwindTable::find(uint64_t address) const {
  std::optional<uint64_t> position;
  for (size_t low = 0, high = count_; low < high;) {
    const size_t middle = low + (high - low) / 2;
    if (const IndexEntry entry = index_entry(middle); entry.function_start <= address) {
      position = entry.position;
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  std::vector<uint8_t> function_bytes;
  std::vector<uint8_t> common_bytes;
  const auto record = position ? load_record(file_, area_, *position, function_bytes) : std::nullopt;
  if (!record || !record->common_position) return std::nullopt;
  const auto common_record = load_record(file_, area_, *record->common_position, common_bytes);
  auto common = common_record ? parse_common(*common_record) : std::nullopt;
  const auto function = common ? parse_function(*record, *common) : std::nullopt;
  if (!function || address - function->start >= function->size) return std::nullopt;

  common->program.instructions = function->instructions;
  auto rule = run_cfi_program(common->program, address - function->start);
  if (rule) {
    rule->is_signal_frame = common->is_signal_frame;
    rule->function_start = function->start;
    rule->function_size = function->size;
  }
  return rule;
}

}  // namespace allocprof::binary
