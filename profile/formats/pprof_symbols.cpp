#include "profile/formats/pprof_symbols.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "profile/formats/profile_file.h"

namespace allocprof::profile {
namespace {

// Each frame's address is looked for among them. Linkers make one, and BOLT adds a second.
constexpr int kMaxCodeSegments = 16;

// Notes a bad reference and carries on with a harmless one; `read` then reports the damage.
class SymbolsReader {
 public:
  explicit SymbolsReader(const PprofTables& tables) : tables_(tables) {}

  Result<Symbols> read() && {
    for (const pprof::Mapping& mapping : tables_.file.mapping()) read_mapping(mapping);
    for (const pprof::Function& function : tables_.file.function()) {
      functions_[function.id()] = static_cast<uint32_t>(symbols_.functions.size());
      symbols_.functions.push_back(
          {copy_text(function.name() != 0 ? function.name() : function.system_name()),
           copy_text(function.system_name() != 0 ? function.system_name() : function.name()),
           copy_text(function.filename()), function.has_allocator_type()});
    }
    for (const pprof::Location& location : tables_.file.location()) {
      if (!damaged_) read_location(location);
    }
    if (damaged_) return fail(kDamagedTables);
    return std::move(symbols_);
  }

 private:
  struct KnownMapping {
    uint32_t number = 0;
    bool has_linkers_addresses = false;  // They must become the module's own again.
  };

  // Many entries may name one long string, so the copies that the profile keeps are bounded too.
  std::string copy_text(int64_t index) {
    copied_bytes_ += tables_.text(index).size();
    damaged_ |= !tables_.has_text(index) || copied_bytes_ > 2 * kMaxProfileBytes;
    return damaged_ ? "" : std::string(tables_.text(index));
  }

  template <class Value>
  Value find(const absl::flat_hash_map<uint64_t, Value>& index, uint64_t id) {
    const auto found = index.find(id);
    damaged_ |= found == index.end();
    return found == index.end() ? Value{} : found->second;
  }

  void read_mapping(const pprof::Mapping& written) {
    const auto next = static_cast<uint32_t>(symbols_.mappings.size());
    Mapping mapping{copy_text(written.filename()), copy_text(written.build_id()),
                    written.memory_start() - written.file_offset(), written.memory_limit(), next == 0};
    if (!written.has_extras()) {
      if (!written.has_functions()) mapping.mapped_offset = written.file_offset();
      mappings_[written.id()] = {next};
      symbols_.mappings.push_back(std::move(mapping));
      return;
    }
    const pprof::ModuleExtras& extras = written.extras();
    const auto [module, is_new] =
        modules_.try_emplace({extras.start(), written.filename(), written.build_id()}, next);
    mappings_[written.id()] = {module->second, written.memory_limit() == UINT64_MAX};
    if (!is_new) return;
    mapping.start = extras.start();
    mapping.limit = extras.limit();
    mapping.is_program = extras.is_program();
    damaged_ |= extras.code_size() > kMaxCodeSegments;
    for (const auto& code : extras.code())
      mapping.code.push_back({code.offset(), code.address(), code.size()});
    symbols_.mappings.push_back(std::move(mapping));
  }

  void read_location(const pprof::Location& written) {
    Location& location = symbols_.locations.emplace_back(Location{.address = written.address()});
    location.flow = CallFlow::from_bytes(written.call_flow());
    for (const pprof::Line& line : written.line()) {
      location.lines.push_back({find(functions_, line.function_id()),
                                static_cast<uint32_t>(std::clamp<int64_t>(line.line(), 0, UINT32_MAX))});
    }
    if (written.mapping_id() != 0) {
      const KnownMapping known = find(mappings_, written.mapping_id());
      if (damaged_) return;
      location.mapping = known.number;
      const Mapping& mapping = symbols_.mappings[known.number];
      if (const auto offset = code_offset(mapping.code, location.address);
          offset && known.has_linkers_addresses)
        location.address = mapping.start + *offset;
    }
    if (!location.lines.empty()) return;
    location.lines.push_back({static_cast<uint32_t>(symbols_.functions.size()), 0});
    symbols_.functions.push_back({.name = name_by_address(symbols_, location)});
  }

  const PprofTables& tables_;
  Symbols symbols_;
  absl::flat_hash_map<uint64_t, KnownMapping> mappings_;
  absl::flat_hash_map<std::tuple<uint64_t, int64_t, int64_t>, uint32_t> modules_;
  absl::flat_hash_map<uint64_t, uint32_t> functions_;
  size_t copied_bytes_ = 0;
  bool damaged_ = false;
};

class SymbolsWriter {
 public:
  SymbolsWriter(const Symbols& symbols, StringTable& strings, pprof::Profile& file)
      : symbols_(symbols),
        strings_(strings),
        file_(file),
        parts_(symbols.mappings.size()),
        function_ids_(symbols.functions.size()) {}

  void write(std::span<const uint32_t> locations) && {
    std::vector<uint32_t> modules;
    for (const uint32_t number : locations) {
      const Location& location = symbols_.locations[number];
      if (location.mapping == Location::kNoMapping) continue;
      Parts& parts = parts_[location.mapping];
      if (!parts.has_named && !parts.has_unnamed) modules.push_back(location.mapping);
      (address_for_pprof(location) ? parts.has_unnamed : parts.has_named) = true;
    }
    // pprof takes the first mapping for the program that is named on its command line.
    std::ranges::partition(modules, [&](uint32_t module) { return symbols_.mappings[module].is_program; });
    for (const uint32_t module : modules) write_module(symbols_.mappings[module], parts_[module]);
    for (const uint32_t number : locations) write_location(symbols_.locations[number]);
  }

 private:
  struct Parts {
    bool has_named = false;
    bool has_unnamed = false;
    uint32_t named_id = 0;
    uint32_t unnamed_id = 0;
  };

  // Returns nothing if the frame has a name, or if pprof could only give it a wrong one.
  std::optional<uint64_t> address_for_pprof(const Location& location) const {
    const Mapping& mapping = symbols_.mappings[location.mapping];
    if (!is_named_by_address(symbols_.functions[location.lines.back().function])) return std::nullopt;
    if (mapping.mapped_offset) return location.address;
    return keeps_code(mapping) ? code_address(mapping.code, location.address - mapping.start) : std::nullopt;
  }

  static bool keeps_code(const Mapping& mapping) { return mapping.code.size() <= size_t{kMaxCodeSegments}; }

  pprof::Mapping& add_mapping(const Mapping& mapping) {
    pprof::Mapping& written = *file_.add_mapping();
    written.set_id(file_.mapping_size());
    written.set_file_offset(mapping.mapped_offset.value_or(0));
    written.set_memory_start(mapping.start + written.file_offset());
    written.set_memory_limit(mapping.limit);
    written.set_filename(strings_.intern(mapping.path));
    written.set_build_id(strings_.intern(mapping.build_id));
    if (mapping.code.empty() || !keeps_code(mapping)) return written;
    pprof::ModuleExtras& extras = *written.mutable_extras();
    extras.set_start(mapping.start);
    extras.set_limit(mapping.limit);
    extras.set_is_program(mapping.is_program);
    for (const CodeSegment& segment : mapping.code) {
      auto& code = *extras.add_code();
      code.set_offset(segment.offset);
      code.set_address(segment.address);
      code.set_size(segment.size);
    }
    return written;
  }

  void write_module(const Mapping& mapping, Parts& parts) {
    // Another tool's mapping stays whole, and pprof is kept from replacing such names as it has.
    const bool stays_whole = mapping.mapped_offset && parts.has_named;
    if (parts.has_unnamed && !stays_whole) {
      pprof::Mapping& written = add_mapping(mapping);
      parts.unnamed_id = file_.mapping_size();
      if (!mapping.mapped_offset) {
        written.set_memory_start(0);
        written.set_memory_limit(UINT64_MAX);
      }
    }
    if (!parts.has_named) return;
    pprof::Mapping& written = add_mapping(mapping);
    parts.named_id = file_.mapping_size();
    if (stays_whole) parts.unnamed_id = parts.named_id;
    written.set_has_functions(true);
    written.set_has_filenames(true);
    written.set_has_line_numbers(true);
    written.set_has_inline_frames(true);
  }

  uint32_t write_function(const Function& function) {
    pprof::Function& written = *file_.add_function();
    written.set_id(file_.function_size());
    written.set_name(strings_.intern(function.name));
    // Where the two names are equal, pprof takes them for C++ and drops all that is in brackets.
    if (function.system_name != function.name) written.set_system_name(strings_.intern(function.system_name));
    written.set_filename(strings_.intern(function.file));
    written.set_has_allocator_type(function.has_allocator_type);
    return file_.function_size();
  }

  void write_location(const Location& location) {
    pprof::Location& written = *file_.add_location();
    written.set_id(file_.location_size());
    written.set_address(location.address);
    if (location.flow.has(CallFlow::kIsKnown)) written.set_call_flow(location.flow.to_bytes());
    if (location.mapping != Location::kNoMapping) {
      const Parts& parts = parts_[location.mapping];
      const std::optional<uint64_t> unnamed = address_for_pprof(location);
      written.set_mapping_id(unnamed ? parts.unnamed_id : parts.named_id);
      written.set_address(unnamed.value_or(location.address));
    }
    for (const Line& line : location.lines) {
      uint32_t& id = function_ids_[line.function];
      if (id == 0) id = write_function(symbols_.functions[line.function]);
      pprof::Line& written_line = *written.add_line();
      written_line.set_function_id(id);
      written_line.set_line(line.line);
    }
  }

  const Symbols& symbols_;
  StringTable& strings_;
  pprof::Profile& file_;
  std::vector<Parts> parts_;  // By mapping.
  std::vector<uint32_t> function_ids_;
};

}  // namespace

Result<Symbols> read_symbols(const PprofTables& tables) { return SymbolsReader(tables).read(); }

void write_symbols(const Symbols& symbols, std::span<const uint32_t> locations, StringTable& strings,
                   pprof::Profile& file) {
  SymbolsWriter(symbols, strings, file).write(locations);
}

std::string name_by_address(const Symbols& symbols, const Location& location) {
  if (location.mapping == Location::kNoMapping || symbols.mappings[location.mapping].path.empty())
    return fmt::format("{:#x}", location.address);
  const Mapping& mapping = symbols.mappings[location.mapping];
  return fmt::format("{:.255}+{:#x}", base_name(mapping.path), location.address - mapping.start);
}

bool is_named_by_address(const Function& function) {
  const std::string_view name = function.name;
  const size_t digits = name.find_last_not_of("0123456789abcdef") + 1;
  return digits < name.size() && (name.substr(0, digits) == "0x" || name.substr(0, digits).ends_with("+0x"));
}

}  // namespace allocprof::profile
