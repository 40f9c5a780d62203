#include "cli/symbolize/symbolize.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "cli/invoker.h"
#include "cli/source.h"
#include "cli/symbolize/frame_namer.h"
#include "cli/wording.h"
#include "profile/formats/exports.h"
#include "profile/formats/profile_file.h"

namespace allocprof::cli {
namespace {

// A profile of a whole machine has hundreds of stripped modules.
constexpr size_t kMaxUnnamedModulesListed = 8;

bool is_same_file(const std::string& one, const std::string& other) {
  std::error_code missing;
  return one != "-" && other != "-" && std::filesystem::equivalent(one, other, missing);
}

// The output is replaced whole or not at all, so it may be the profile itself if it keeps all that that had.
Result<> check_output(const Options& options, const FrameNamer& namer) {
  std::vector<std::string> inputs = options.symbols;
  if (profile::format_for(options.output) != wire::ExportRequest::PPROF) inputs.push_back(options.file);
  for (const auto& module : namer.modules()) {
    if (!module->match) continue;
    const SymbolMatch& match = *module->match;
    for (const auto& file : {match.file, match.debug_files.separate, match.debug_files.supplement}) {
      if (file) inputs.push_back(file->path());
    }
  }
  if (std::ranges::none_of(inputs,
                           [&](const std::string& path) { return is_same_file(path, options.output); }))
    return {};
  return fail(
      fmt::format("{} is one of the inputs, and would be lost; give -o another name", options.output));
}

Result<std::string> in_format_of(const std::string& path, std::string pprof) {
  wire::ExportRequest request;
  request.set_format(profile::format_for(path));
  if (request.format() == wire::ExportRequest::PPROF) return pprof;
  auto named = profile::decode_pprof(pprof);
  if (!named) return fail(named.error());
  auto file = Source::of_profile(std::move(*named))->export_file(request);
  if (!file) return fail(file.error());
  return std::move(*file->mutable_contents());
}

size_t count_frames(const FrameNamer::Module& module, bool FrameNamer::FrameOutcome::* outcome) {
  return std::ranges::count_if(module.frames, [outcome](const auto& frame) { return frame.second.*outcome; });
}

// The modules that files could still be found for, those with most unnamed frames first.
std::vector<profile::Mapping> modules_by_need(const FrameNamer& namer) {
  std::multimap<std::pair<size_t, bool>, const profile::Mapping*, std::greater<>> sorted;
  for (const auto& module : namer.modules()) {
    sorted.emplace(
        std::pair(count_frames(*module, &FrameNamer::FrameOutcome::lacks_name), module->mapping.is_program),
        &module->mapping);
  }
  std::vector<profile::Mapping> modules;
  modules.reserve(sorted.size());
  for (const auto& [need, mapping] : sorted) modules.push_back(*mapping);
  return modules;
}

TextLines symbolize_report(const FrameNamer& namer, const std::vector<std::string>& mismatches) {
  TextLines lines, caveats;
  const auto add = [&caveats](const char* kind, const std::string& text, Style style) {
    append(caveats, wrap(kind, printable(text), style, output_width(STDERR_FILENO)));
  };
  for (const std::string& mismatch : mismatches) add("warning: ", mismatch, Style::kWarning);
  size_t unnamed_modules = 0;
  for (const auto& module : namer.modules()) {
    const std::string_view name = base_name(module->mapping.path);
    const size_t gained = count_frames(*module, &FrameNamer::FrameOutcome::has_gained);
    const size_t unnamed = count_frames(*module, &FrameNamer::FrameOutcome::lacks_name);
    std::string cause = module->mapping.build_id.empty()
                            ? "the profile has no build id for it"
                            : "no file has its build id, " + module->mapping.build_id;
    if (const auto& match = module->match) {
      const std::string& source =
          (match->debug_files.separate ? match->debug_files.separate : match->file)->path();
      cause = source + " has no symbols for them";
      if (gained > 0)
        lines.emplace_back(printable(
            fmt::format("named {} of {} from {}", count_of(gained, "frame", "frames"), name, source)));
      if (gained > 0 && match->is_by_name)
        add("warning: ",
            fmt::format("{} was matched by name alone, as the profile has no build id for it", name),
            Style::kWarning);
      if (module->symbolizer && !module->symbolizer->problem().empty())
        add("warning: ",
            fmt::format("the debug information in {} cannot be read ({})", source,
                        module->symbolizer->problem()),
            Style::kWarning);
    }
    if (unnamed > 0 && ++unnamed_modules <= kMaxUnnamedModulesListed)
      add("note: ",
          fmt::format("{} still has {}: {}", name, count_of(unnamed, "unnamed frame", "unnamed frames"),
                      cause),
          Style::kDim);
  }
  if (unnamed_modules > kMaxUnnamedModulesListed)
    add("note: ",
        fmt::format("{} more modules have unnamed frames", unnamed_modules - kMaxUnnamedModulesListed),
        Style::kDim);
  if (lines.empty()) lines.emplace_back("no frame gained a name or a line");
  append(lines, caveats);
  return lines;
}

}  // namespace

Result<int> symbolize_command(const Options& options) {
  auto output = create_output(options.output);
  if (!output) return fail(output.error());
  if (output->is_terminal()) return fail("pprof is binary, and this is a terminal; give -o a file");
  const auto bytes = profile::read_checked_profile(options.file);
  if (!bytes) return fail(bytes.error());
  auto files = SymbolFiles::search(options.symbols);
  if (!files) return fail(files.error());

  FrameNamer namer(*files);
  auto renamed =
      profile::rename_frames(*bytes, [&namer](profile::Symbols& symbols) { return namer.rename(symbols); });
  if (!renamed)
    return fail(fmt::format("cannot name {}: {}; save it again", options.file, renamed.error().message));
  const std::vector<std::string> mismatches = files->mismatches(modules_by_need(namer));
  if (!mismatches.empty() && mismatches.size() == options.symbols.size())
    return fail(mismatches[0] + "; give the files of the build that was profiled");
  const auto saved = check_output(options, namer)
                         .and_then([&] { return in_format_of(options.output, std::move(*renamed)); })
                         .and_then([&](const std::string& contents) { return output->commit(contents); });
  if (!saved) return fail(saved.error());
  print_quietly(symbolize_report(namer, mismatches));
  return 0;
}

}  // namespace allocprof::cli
