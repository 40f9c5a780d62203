#include "daemon/stacks/module_namer.h"

#include <fmt/format.h>

#include <algorithm>

#include "daemon/process/program_name.h"

namespace allocprof::stacks {
namespace {

// Warnings are kept for good, and every profile repeats them.
constexpr size_t kMaxWarnings = 100;

std::shared_ptr<const NamedFrame> make_frame(const std::shared_ptr<const ModuleName>& module, uint64_t offset,
                                             std::vector<SourceLine> lines) {
  for (SourceLine& line : lines) {
    if (!line.function.empty()) continue;
    line.function = fmt::format("{}+{:#x}", module->path.substr(module->path.rfind('/') + 1), offset);
    line.system_name = line.function;
  }
  return std::make_shared<const NamedFrame>(NamedFrame{module, offset, std::move(lines)});
}

}  // namespace

void ModuleNamer::name(const ModuleFrames& frames, NamedFrames& named) {
  const process::Module& module = *frames.module;
  State& state = states_[module.id];
  if (!state.name) {
    state.module = frames.module;
    state.name = std::make_shared<const ModuleName>(ModuleName{
        module.id, process::shown_path(module), module.file ? module.file->build_id() : "", module.is_program,
        module.file ? module.file->code_segments() : std::vector<CodeSegment>()});
    if (!module.file) state.detail = Detail::kNothing;
    if (!module.file && !holds_generated_code(module) && module.path.starts_with('/')) {
      warn(*state.name, "it could not be read as an ELF file");
    }
  }

  for (std::span left = frames.frames; !left.empty();) {
    const auto batch = left.first(std::min(left.size(), NameRequest::kMaxOffsets));
    left = left.subspan(batch.size());
    std::vector<uint64_t> offsets(batch.size());
    std::ranges::transform(batch, offsets.begin(), &NativeFrame::offset);
    auto lines = look_up(module, state, offsets);
    for (size_t i = 0; i < batch.size(); ++i) {
      named.emplace_back(batch[i].id, make_frame(state.name, offsets[i], std::move(lines[i])));
    }
  }
  if (auto& [held, waiting] = state.awaiting_download; held) {
    waiting.insert(waiting.end(), frames.frames.begin(), frames.frames.end());
  }
}

std::vector<std::vector<SourceLine>> ModuleNamer::look_up(const process::Module& module, State& state,
                                                          std::span<const uint64_t> offsets) {
  while (state.detail != Detail::kNothing) {
    auto answer = client_.ask({module, offsets, state.detail == Detail::kEverything,
                               [&] { return find_debug_files(module, state); }});
    if (module.file->was_overwritten()) {
      warn(*state.name, "it was overwritten while in use; replace files by renaming instead");
      state.detail = Detail::kNothing;
    } else if (answer) {
      if (!answer->problem.empty()) warn(*state.name, answer->problem);
      return std::move(answer->lines);
    } else {
      warn(*state.name, answer.error().message);
      if (answer.error().code == EAGAIN || answer.error().code == ECANCELED) break;
      state.detail = state.detail == Detail::kEverything ? Detail::kSymbols : Detail::kNothing;
    }
  }
  return {offsets.size(), std::vector<SourceLine>(1)};
}

binary::DebugFiles ModuleNamer::find_debug_files(const process::Module& module, State& state) {
  if (state.downloaded.separate) return state.downloaded;
  auto files = binary::find_debug_files(*module.file, module.root.get());
  if (!state.download_was_started && !binary::has_dwarf(files.separate ? *files.separate : *module.file) &&
      !module.file->build_id().empty() && start_download_(module)) {
    state.download_was_started = true;
    ++downloads_running_;
    state.awaiting_download.module = state.module.lock();
  }
  return files;
}

void ModuleNamer::finish_download(uint32_t module_id, const Result<binary::DebugFiles>& files,
                                  NamedFrames& named) {
  --downloads_running_;
  State& state = states_.at(module_id);
  const ModuleFrames frames = std::exchange(state.awaiting_download, {});
  if (!files) return warn(*state.name, files.error().message);
  if (!files->separate || frames.module->file->was_overwritten()) return;
  state.downloaded = *files;
  client_.forget(module_id);
  name(frames, named);
}

void ModuleNamer::forget_unused_modules() {
  std::erase_if(states_, [&](const auto& entry) {
    if (!entry.second.module.expired()) return false;
    client_.forget(entry.first);
    return true;
  });
}

void ModuleNamer::warn(const ModuleName& module, std::string_view cause) {
  warnings_.insert(warnings_.size() < kMaxWarnings
                       ? fmt::format("names or lines are missing for {}: {}", module.path, cause)
                       : "names or lines are missing for more files than are listed");
}

}  // namespace allocprof::stacks
