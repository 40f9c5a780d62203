// The note that says how to get names for the modules that a view shows as offsets. The client words it,
// since finding a file's package reads the package database, which a query should not make the daemon do.
#pragma once

#include <map>
#include <string>

#include "proto/requests.pb.h"

namespace allocprof::cli {

class SymbolAdvice {
 public:
  explicit SymbolAdvice(std::string package_lists = "/var/lib/dpkg/info")
      : package_lists_(std::move(package_lists)) {}

  // Adds one note for all of the view's unnamed modules, if it has any.
  void add_to(wire::View& view);

 private:
  // Returns an empty name for a file that no package here has installed.
  const std::string& debug_package(const std::string& path);

  std::string package_lists_;
  std::map<std::string, std::string> debug_packages_;  // A live screen asks at every refresh.
};

}  // namespace allocprof::cli
