#include "daemon/runtimes/ocaml/bytecode_file.h"

#include <absl/container/flat_hash_map.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "daemon/runtimes/ocaml/marshal.h"

namespace allocprof::runtimes::ocaml {
namespace {

enum Opcode : int32_t {
  kReturn = 40,
  kGrab = 42,
  kClosure = 43,
  kRecursiveClosure = 44,
  kSetGlobal = 57,
  kMakeBlock = 62,
  kMakeFloatBlock = 66,
  kGetFloatField = 72,
  kSwitch = 87,
};

bool allocates(int32_t opcode) {
  return (opcode >= kGrab && opcode <= kRecursiveClosure) ||
         (opcode >= kMakeBlock && opcode <= kMakeFloatBlock) || opcode == kGetFloatField;
}

// Each opcode has a digit here, which is how many operands always follow it.
constexpr std::string_view kOperandCounts =
    "000000001000000000111000010000111000211110122000100011122101012111100001100"
    "00110000011110100011111200001000010000000000000000001100222222002220000000";

std::string_view as_text(std::span<const uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// The linker's table of globals is a balanced tree from identifiers to slots.
std::map<int64_t, std::string> modules_by_slot(const Marshalled& symbols) {
  enum { kLeft, kIdentifier, kSlot, kRight };
  constexpr uint8_t kGlobalTag = 2;
  std::map<int64_t, std::string> modules;
  std::vector<Marshalled::Value> nodes = {symbols.root().field(1)};
  for (size_t visits = 0; !nodes.empty() && visits < symbols.object_count(); visits++) {
    const Marshalled::Value node = nodes.back();
    nodes.pop_back();
    const auto slot = node.field(kSlot).integer();
    if (slot && node.field(kIdentifier).tag() == kGlobalTag)
      modules[*slot] = source_name(node.field(kIdentifier).field(0).text());
    for (const size_t side : {kLeft, kRight}) {
      if (node.field(side).is_block()) nodes.push_back(node.field(side));
    }
  }
  return modules;
}

}  // namespace

// Gives nothing unless the whole extent is in the file.
std::vector<uint8_t> BytecodeFile::read(Extent extent) const {
  if (extent.size > kMaxSectionBytes) return {};
  std::vector<uint8_t> bytes(extent.size);
  const ssize_t got = pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(extent.offset));
  if (got != static_cast<ssize_t>(bytes.size())) bytes.clear();
  return bytes;
}

Result<BytecodeFile> BytecodeFile::open(Fd file) {
  constexpr uint64_t kTrailerBytes = 16, kEntryBytes = 8, kMaxSections = 64;
  struct stat status{};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return fail("it is not a regular file");
  BytecodeFile result;
  result.file_ = std::move(file);

  // The sections lie end to end before their table, which lies before the trailer.
  uint64_t end = static_cast<uint64_t>(status.st_size) - kTrailerBytes;
  const std::vector<uint8_t> trailer = result.read({end, kTrailerBytes});
  if (!as_text(trailer).ends_with("Caml1999X030")) return fail("it is not OCaml 4.13 bytecode");
  const uint64_t table_bytes = std::min(big_endian(std::span(trailer).first(4)), kMaxSections) * kEntryBytes;
  end -= table_bytes;
  const std::vector<uint8_t> table = result.read({end, table_bytes});
  std::map<std::string_view, Extent> sections;
  for (size_t at = table.size(); at > 0; at -= kEntryBytes) {
    const auto entry = std::span(table).subspan(at - kEntryBytes, kEntryBytes);
    const uint64_t size = big_endian(entry.last(4));
    if (size > end) break;
    end -= size;
    sections[as_text(entry.first(4))] = {end, size};
  }

  const std::vector<uint8_t> code = result.read(sections["CODE"]);
  result.code_.resize(code.size() / sizeof(int32_t));
  if (result.code_.empty()) return fail("its code section is damaged");
  std::memcpy(result.code_.data(), code.data(), result.code_bytes());
  result.index_code(sections["SYMB"]);
  if (sections.contains("DBUG")) result.index_units(sections["DBUG"]);
  return result;
}

// The debug section has a count, and then for each unit its code offset, its events and its source folders.
void BytecodeFile::index_units(Extent section) {
  // The count comes from the target. Large programs have a few thousand modules.
  constexpr uint64_t kMaxUnits = 1 << 16;
  const uint64_t end = section.offset + section.size;
  uint64_t at = section.offset;
  const auto take_number = [&] { return big_endian(read({std::exchange(at, at + 4), 4})); };
  const auto skip_value = [&]() -> std::optional<Extent> {
    const auto length = Marshalled::length(read({at, Marshalled::kHeaderBytes}));
    if (!length || at + *length > end) return std::nullopt;
    return Extent{std::exchange(at, at + *length), *length};
  };
  for (uint64_t left = std::min(take_number(), kMaxUnits); left > 0; left--) {
    const uint64_t start = take_number() / sizeof(int32_t);
    const auto events = skip_value();
    if (!events || !skip_value()) break;
    units_[start].marshalled = *events;
  }
  is_damaged_ = at != end;
}

uint64_t BytecodeFile::end_of_instruction(uint64_t position) const {
  const int32_t opcode = word_at(position);
  const auto operand = static_cast<uint32_t>(word_at(position + 1));
  const uint64_t end = position + 1 + kOperandCounts[opcode] - '0';
  if (opcode == kRecursiveClosure) return end + operand;
  return opcode == kSwitch ? end + (operand & 0xffff) + (operand >> 16) : end;
}

// A module's code ends by storing the module in its global slot.
void BytecodeFile::index_code(Extent symbols) {
  const std::vector<uint8_t> bytes = read(symbols);
  const auto table = Marshalled::read(bytes);
  const auto names = table ? modules_by_slot(*table) : std::map<int64_t, std::string>();
  for (uint64_t at = 0; static_cast<uint32_t>(word_at(at)) < kOperandCounts.size();
       at = end_of_instruction(at)) {
    if (allocates(word_at(at))) allocations_.push_back(static_cast<uint32_t>(at));
    if (word_at(at) == kSetGlobal && names.contains(word_at(at + 1)))
      modules_[end_of_instruction(at)] = names.at(word_at(at + 1));
  }
}

void BytecodeFile::read_events(uint64_t start, Unit& unit) {
  enum { kPosition = 0, kLocation = 2, kDefinition = 4 };
  // This is PATH_MAX.
  constexpr size_t kLongestPath = 4096;
  unit.was_read = true;
  const std::vector<uint8_t> bytes = read(unit.marshalled);
  const auto list = Marshalled::read(bytes);
  if (!list) {
    is_damaged_ = true;
    return;
  }
  absl::flat_hash_map<std::string_view, uint32_t> numbers;
  const auto number_of = [&](std::string_view text) {
    const auto [known, is_new] = numbers.try_emplace(text.substr(0, kLongestPath), unit.texts.size());
    if (is_new) unit.texts.emplace_back(known->first);
    return known->second;
  };
  Marshalled::Value cell = list->root();
  for (size_t left = list->object_count(); cell.is_block() && left > 0; left--, cell = cell.field(1)) {
    const Marshalled::Value event = cell.field(0), from = event.field(kLocation).field(0);
    const auto offset = event.field(kPosition).integer(), line = from.field(1).integer();
    if (!offset || !line) {
      is_damaged_ = true;
    } else if (*line > 0 && from.field(0).text() != "_none_") {
      unit.events.push_back({start + static_cast<uint64_t>(*offset) / sizeof(int32_t),
                             number_of(event.field(kDefinition).text()), number_of(from.field(0).text()),
                             static_cast<uint32_t>(*line)});
    }
  }
  std::ranges::sort(unit.events, {}, &Event::position);
}

// An event follows the instruction that it describes, sometimes at the distance of an operand or a push.
// Code that the compiler made up has none, and gets the next one in its module.
std::optional<SourcePosition> BytecodeFile::event_near(uint64_t position) {
  auto found = units_.lower_bound(position);
  if (found == units_.begin()) return std::nullopt;
  auto& [start, unit] = *--found;
  // Modules without debug information lie between the units.
  if (modules_.upper_bound(start) != modules_.lower_bound(position)) return std::nullopt;
  if (!unit.was_read) read_events(start, unit);
  if (unit.events.empty()) return std::nullopt;
  const auto next = std::ranges::lower_bound(unit.events, position, {}, &Event::position);
  const Event& event = next != unit.events.end() ? *next : unit.events.back();
  constexpr uint64_t kFarthest = 2;
  return SourcePosition{source_name(unit.texts[event.function]), unit.texts[event.file],
                        event.position - position <= kFarthest ? event.line : 0};
}

SourcePosition BytecodeFile::place_of_return(uint64_t offset) {
  const uint64_t position = offset / sizeof(int32_t);
  SourcePosition place = place_near(position);
  // The compiler wraps an `external` that is used as a value in a function with no event. Any other call
  // before a return would be a tail call.
  const bool is_wrapper = word_at(position) == kReturn && place.line == 0 && !place.file.empty();
  return is_wrapper ? SourcePosition{"caml_c_call"} : place;
}

SourcePosition BytecodeFile::place_of_allocation(uint64_t offset) {
  const auto after = std::ranges::lower_bound(allocations_, offset / sizeof(int32_t) - 1);
  if (after == allocations_.begin()) return place_of_return(offset);
  const uint64_t start = *std::prev(after);
  // As in native code, the closure of a partial application belongs to the caller.
  if (word_at(start) == kGrab) return {"caml_curry"};
  if (word_at(start) != kRecursiveClosure) return place_near(end_of_instruction(start));
  // `let rec` has no event. The body of its first function has, but on a line that makes other blocks.
  SourcePosition place = place_near(start + 3 + word_at(start + 3));
  place.line = 0;
  return place;
}

SourcePosition BytecodeFile::place_near(uint64_t position) {
  std::optional<SourcePosition> place = event_near(position);
  if (place && !place->function.empty() && place->function != "<unknown>") return *place;
  const auto module = modules_.lower_bound(position);
  if (!place) place.emplace();
  place->function = module != modules_.end() ? module->second : "[bytecode]";
  return *place;
}

}  // namespace allocprof::runtimes::ocaml
