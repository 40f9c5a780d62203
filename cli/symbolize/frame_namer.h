// Names a saved profile's frames from the files that match its modules, as the daemon would have named them.
// A frame changes only if it gains something, so a stripped copy of a program can take no name away.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <memory>

#include "cli/symbolize/symbol_files.h"
#include "daemon/binary/symbolizer.h"
#include "profile/formats/renaming.h"

namespace allocprof::cli {

class FrameNamer {
 public:
  struct FrameOutcome {
    bool has_gained = false;
    bool lacks_name = false;
  };
  // What became of one module, over the heap's profile and the page profiles.
  struct Module {
    profile::Mapping mapping;
    std::optional<SymbolMatch> match;
    std::unique_ptr<binary::Symbolizer> symbolizer;
    std::vector<CodeSegment> code;                       // Of the matching file.
    absl::flat_hash_map<uint64_t, FrameOutcome> frames;  // By offset.
  };

  explicit FrameNamer(SymbolFiles& files) : files_(files) {}

  profile::Renamed rename(profile::Symbols& symbols);
  // In the order in which frames first referred to them.
  const std::vector<std::unique_ptr<Module>>& modules() const { return modules_; }

 private:
  Module& module_for(const profile::Mapping& mapping);

  SymbolFiles& files_;
  std::vector<std::unique_ptr<Module>> modules_;
  std::map<std::pair<std::string, std::string>, Module*> by_path_and_id_;
};

}  // namespace allocprof::cli
