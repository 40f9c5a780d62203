#include "cli/symbolize/frame_namer.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "profile/formats/pprof_symbols.h"

namespace allocprof::cli {
namespace {

using profile::Function;
using profile::Location;
using profile::Symbols;

size_t facts_in(const Function& function) {
  return (profile::is_named_by_address(function) ? 0 : 1) + (function.file.empty() ? 0 : 1);
}

bool lacks_name(const Symbols& symbols, const Location& location) {
  return std::ranges::any_of(location.lines, [&](const profile::Line& line) {
    return profile::is_named_by_address(symbols.functions[line.function]);
  });
}

// A frame that has its functions and its file was named from DWARF already.
bool is_complete(const Symbols& symbols, const Location& location) {
  return !lacks_name(symbols, location) && !symbols.functions[location.lines[0].function].file.empty();
}

std::optional<uint64_t> linkers_address(const profile::Mapping& mapping, const FrameNamer::Module& module,
                                        uint64_t offset) {
  if (!mapping.code.empty()) return code_address(mapping.code, offset);
  return profile::spans_all_memory(mapping) ? offset : code_address(module.code, offset);
}

class LineReplacer {
 public:
  explicit LineReplacer(Symbols& symbols) : symbols_(symbols) {}

  // Returns whether the new lines said more than the old, and so took their place.
  bool replace(Location& location, const std::vector<binary::SourceLine>& lines, bool has_module) {
    const Function outermost = symbols_.functions[location.lines.back().function];
    const bool was_named = !profile::is_named_by_address(outermost);
    std::vector<Function> functions;
    functions.reserve(lines.size());
    for (const binary::SourceLine& line : lines) {
      Function& function =
          functions.emplace_back(Function{printable(line.function), printable(line.system_name),
                                          printable(line.file), line.has_allocator_type});
      if (function.name.empty())
        function.name = function.system_name =
            was_named ? name_by_address(symbols_, location) : outermost.name;
    }
    // A debug file does not say which of a function's aliases the module exports, and that is the better
    // name.
    if (was_named && (!has_module || profile::is_named_by_address(functions.back()))) {
      functions.back().name = outermost.name;
      functions.back().system_name = outermost.system_name;
    }

    size_t old_facts = 0, new_facts = 0;
    for (const profile::Line& line : location.lines) old_facts += facts_in(symbols_.functions[line.function]);
    for (const Function& function : functions) new_facts += facts_in(function);
    if (new_facts <= old_facts) return false;
    location.lines.clear();
    for (size_t at = 0; at < lines.size(); ++at)
      location.lines.push_back({number_of(std::move(functions[at])), lines[at].line});
    return true;
  }

 private:
  uint32_t number_of(Function function) {
    const auto [entry, is_new] = numbers_.try_emplace(
        function.name + '\0' + function.system_name + '\0' + function.file, symbols_.functions.size());
    if (is_new) symbols_.functions.push_back(std::move(function));
    return entry->second;
  }

  Symbols& symbols_;
  absl::flat_hash_map<std::string, uint32_t> numbers_;
};

}  // namespace

FrameNamer::Module& FrameNamer::module_for(const profile::Mapping& mapping) {
  Module*& known = by_path_and_id_[{mapping.path, mapping.build_id}];
  if (known == nullptr) known = modules_.emplace_back(std::make_unique<Module>(Module{mapping})).get();
  if (known->match) return *known;
  // A match by name goes by a mapping's size, and a module may have several.
  known->match = files_.match(mapping);
  if (known->match) known->code = known->match->file->code_segments();
  return *known;
}

profile::Renamed FrameNamer::rename(Symbols& symbols) {
  LineReplacer replacer(symbols);
  std::vector<Module*> modules(symbols.mappings.size());
  std::set<const Module*> changed;
  for (Location& location : symbols.locations) {
    if (location.mapping == Location::kNoMapping) continue;
    const profile::Mapping& mapping = symbols.mappings[location.mapping];
    if (modules[location.mapping] == nullptr) modules[location.mapping] = &module_for(mapping);
    Module& module = *modules[location.mapping];
    const uint64_t offset = location.address - mapping.start;
    FrameOutcome& outcome = module.frames[offset];
    const auto address = linkers_address(mapping, module, offset);
    if (module.match && address && !is_complete(symbols, location)) {
      if (!module.symbolizer) {
        module.symbolizer = std::make_unique<binary::Symbolizer>(
            module.match->file, module.match->debug_files, binary::Symbolizer::Options{.may_map = true});
      }
      if (replacer.replace(location, module.symbolizer->find_address(*address), module.match->has_module)) {
        outcome.has_gained = true;
        changed.insert(&module);
      }
    }
    outcome.lacks_name = lacks_name(symbols, location);
  }

  profile::Renamed renamed;
  for (const auto& module : modules_) {
    if (!changed.contains(module.get())) continue;
    if (module->symbolizer->problem().empty()) renamed.completed_paths.push_back(module->mapping.path);
    if (module->match->is_by_name) {
      renamed.warnings.push_back(
          "the profile has no build id for " + std::string(base_name(module->mapping.path)) +
          ", so its names are right only if " + module->match->file->path() + " is the build that ran");
    }
  }
  return renamed;
}

}  // namespace allocprof::cli
