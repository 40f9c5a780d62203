// Decides how each module's frames are named: from DWARF if possible, else from symbols, else as
// module+offset. A file that crashes or stalls the symbol worker is asked for less the next time, so it
// cannot cost other modules their names.
#pragma once

#include <map>
#include <set>

#include "daemon/stacks/frame_interner.h"
#include "daemon/stacks/name_client.h"

namespace allocprof::stacks {

using NamedFrames = std::vector<std::pair<FrameId, std::shared_ptr<const NamedFrame>>>;

// Only the naming thread uses it.
class ModuleNamer {
 public:
  // Asks for a module's debug files, and returns true if finish_download() will be called for it.
  using StartDownload = std::function<bool(const process::Module&)>;

  ModuleNamer(NameClient& client, StartDownload start_download)
      : client_(client), start_download_(std::move(start_download)) {}

  void name(const ModuleFrames& frames, NamedFrames& named);
  // Names again, with the downloaded files, the frames that were named while the download ran.
  void finish_download(uint32_t module_id, const Result<binary::DebugFiles>& files, NamedFrames& named);
  void forget_unused_modules();
  size_t downloads_running() const { return downloads_running_; }
  const std::set<std::string>& warnings() const { return warnings_; }

 private:
  // How much is still read from a file. Each failure of the worker lowers it by a step.
  enum class Detail { kEverything, kSymbols, kNothing };
  struct State {
    std::weak_ptr<const process::Module> module;
    std::shared_ptr<const ModuleName> name;
    Detail detail = Detail::kEverything;
    bool download_was_started = false;
    ModuleFrames awaiting_download;
    binary::DebugFiles downloaded;
  };
  std::vector<std::vector<SourceLine>> look_up(const process::Module& module, State& state,
                                               std::span<const uint64_t> offsets);
  binary::DebugFiles find_debug_files(const process::Module& module, State& state);
  void warn(const ModuleName& module, std::string_view cause);

  NameClient& client_;
  StartDownload start_download_;
  std::map<uint32_t, State> states_;
  std::set<std::string> warnings_;
  size_t downloads_running_ = 0;
};

}  // namespace allocprof::stacks
