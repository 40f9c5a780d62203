// Names the frames of modules as well as each module allows.
#pragma once

#include <map>
#include <set>

#include "daemon/stacks/frame_table.h"
#include "daemon/stacks/name_client.h"

namespace allocprof::stacks {

using NamedFrames = std::vector<std::pair<FrameId, std::shared_ptr<const NamedFrame>>>;

// For one thread.
class ModuleNamer {
 public:
  // Asks for a module's debug files. True if finish_download() will be called for it.
  using StartDownload = std::function<bool(const process::Module&)>;

  ModuleNamer(NameClient& client, StartDownload start_download)
      : client_(client), start_download_(std::move(start_download)) {}

  void name(const ModuleFrames& frames, NamedFrames& named);
  // Names again what was named while the download ran.
  void finish_download(uint32_t module_id, const Result<binary::DebugFiles>& files, NamedFrames& named);
  void forget_unused_modules();
  size_t downloads_running() const { return downloads_running_; }
  const std::set<std::string>& warnings() const { return warnings_; }

 private:
  // What is still read from a file. Each failure of the worker takes it a step down.
  enum class Trust { kEverything, kSymbols, kNothing };
  struct State {
    std::weak_ptr<const process::Module> module;
    std::shared_ptr<const ModuleName> name;
    Trust trust = Trust::kEverything;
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
