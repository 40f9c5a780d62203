// The programs and debug files that `symbolize` was given, by build id. A file's name and place say nothing,
// since debug packages, CI artifacts and symbol stores each have their own layout.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/binary/debug_files.h"
#include "profile/model/profile.h"

namespace allocprof::cli {

struct SymbolMatch {
  std::shared_ptr<binary::ElfFile> file;  // The module itself if it was given, and else its debug file.
  binary::DebugFiles debug_files;
  bool has_module = false;
  bool is_by_name = false;  // The profile has no build id for it, so the file may be of another build.
};

class SymbolFiles {
 public:
  // Each path is a file, or a folder to search to any depth. It fails only if one cannot be read at all.
  static Result<SymbolFiles> search(const std::vector<std::string>& paths);

  std::optional<SymbolMatch> match(const profile::Mapping& module);
  // Returns a sentence for each of the paths of which match() has used nothing.
  std::vector<std::string> mismatches(const std::vector<profile::Mapping>& modules) const;

 private:
  struct Given {
    std::string path;
    bool is_folder = false;
    std::string id;
    std::string problem;  // Why it is no ELF file.
    bool is_used = false;
  };
  struct Found {
    std::string path;
    size_t given = 0;
  };
  Result<> add_folder(size_t given);
  std::vector<std::shared_ptr<binary::ElfFile>> open_all(const std::string& id);
  std::shared_ptr<binary::ElfFile> open_by_name(const profile::Mapping& module);

  std::vector<Given> given_;
  std::multimap<std::string, Found> by_id_;
  size_t entries_ = 0;
};

}  // namespace allocprof::cli
