// Gives a saved profile's frames other names, for `allocprof symbolize`. Only the tables of names are written
// anew. The samples are copied as bytes, so no figure can change, and what another tool or a later release
// has put beside them is kept.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/result.h"
#include "profile/model/profile.h"

namespace allocprof::profile {

struct Renamed {
  std::vector<std::string> completed_paths;  // Warnings that these modules lack names no longer hold.
  std::vector<std::string> warnings;         // To be kept in another tool's file.
};

// It may change the locations' lines and add functions. It is called for each page profile too.
using Rename = std::function<Renamed(Symbols&)>;

// Takes any file that can be read, and returns gzipped pprof.
Result<std::string> rename_frames(std::string_view bytes, const Rename& rename);

}  // namespace allocprof::profile
