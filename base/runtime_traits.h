// What runtimes say about their own frames and heaps, so that choosing a site or explaining memory needs no
// knowledge of any one of them. Each runtime fills in its part, and the sum travels in every profile. It is
// here because the daemon's runtimes write it and the profile's views read it.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace allocprof {

struct RuntimeTraits {
  using List = std::vector<std::string>;

  // A wrapper allocates on its caller's behalf, and so is never a site.
  List wrapper_prefixes;  // Of function names.
  List wrapper_names;
  List malloc_prefixes;  // "je_" makes wrappers of je_malloc, je_callocx and their like.
  List wrapper_sources;  // Parts of the paths of source files.
  List libraries;        // Prefixes of the names of libraries whose every function is a wrapper.

  // An interpreted frame is preferred as a site, unless the interpreter itself is written in its file.
  List internal_files;  // Prefixes of such files' names.
  List ordinary_files;  // Longer prefixes that are exceptions to those.
  // The user's own line goes before an installed package's, and that before the standard library's.
  List package_sources;  // Parts of paths. They are tried first.
  List standard_sources;

  // `explain` tells a collector's memory from a malloc's by these.
  List collected_heaps;      // Values of the `allocator` label.
  List uncovered_heaps;      // The sentences of the gaps that report a collected heap as not profiled.
  List collector_functions;  // Prefixes of the functions that map memory for a collector.
  List collector_libraries;  // The names of libraries whose every mapping is a collector's.
  List malloc_functions;     // Prefixes of the functions that map memory for a malloc.

  bool operator==(const RuntimeTraits&) const = default;
};

// Each list under its name in a profile's file. The names are released, so they may only be added to.
inline constexpr auto kTraitLists =
    std::to_array<std::pair<std::string_view, RuntimeTraits::List RuntimeTraits::*>>({
        {"wrapper_prefixes", &RuntimeTraits::wrapper_prefixes},
        {"wrapper_names", &RuntimeTraits::wrapper_names},
        {"malloc_prefixes", &RuntimeTraits::malloc_prefixes},
        {"wrapper_sources", &RuntimeTraits::wrapper_sources},
        {"libraries", &RuntimeTraits::libraries},
        {"internal_files", &RuntimeTraits::internal_files},
        {"ordinary_files", &RuntimeTraits::ordinary_files},
        {"package_sources", &RuntimeTraits::package_sources},
        {"standard_sources", &RuntimeTraits::standard_sources},
        {"collected_heaps", &RuntimeTraits::collected_heaps},
        {"uncovered_heaps", &RuntimeTraits::uncovered_heaps},
        {"collector_functions", &RuntimeTraits::collector_functions},
        {"collector_libraries", &RuntimeTraits::collector_libraries},
        {"malloc_functions", &RuntimeTraits::malloc_functions},
    });

}  // namespace allocprof
